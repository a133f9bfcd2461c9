import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from streamtree._errors import InputError
from streamtree.forest import DeepForestClassifier, WindowScanner
from streamtree.forest.deep.scanning.windows import Windows, choose_windows


def coverage(windows):
    seen = np.concatenate([windows.features(window) for window in range(windows.count)])
    return np.bincount(seen, minlength=np.prod(windows.shape))


def bumps(n_rows, seed):
    """A rising or a falling edge, anywhere in noise."""
    random = np.random.default_rng(seed)
    X, y = 0.3 * random.normal(size=(n_rows, 60)), np.arange(n_rows) % 2
    for row, label, start in zip(X, y, random.integers(58, size=n_rows), strict=True):
        row[start : start + 2] += [2, -2] if label else [-2, 2]
    return X, y


@given(st.lists(st.integers(1, 7), min_size=1, max_size=3), st.data())
def test_every_feature_lies_in_equally_many_windows(shape, data):
    size = tuple(data.draw(st.integers(1, length)) for length in shape[:2])
    windows = Windows(tuple(shape), size, stride=1, pool=1, wrap=True)
    assert windows.count == np.prod(shape[:2])
    assert set(coverage(windows)) == {np.prod(size)}


@pytest.mark.parametrize("shape", [(150,), (1024,), (28, 28), (32, 32, 3)])
def test_the_default_windows_cover_evenly(shape):
    assert all(
        len(set(coverage(windows))) == 1 for windows in choose_windows(shape, None, None, None, wrap=True)
    )


def test_plain_scanning_slights_the_ends():
    assert coverage(Windows((6,), (3,), stride=1, pool=1, wrap=False)).tolist() == [1, 2, 3, 3, 2, 1]


def test_an_image_wraps_right_and_down():
    assert Windows((3, 3), (2, 2), stride=1, pool=1, wrap=True).features(8).tolist() == [8, 6, 2, 0]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_output_matches_window_by_window_prediction(container):
    X, y = bumps(30, 0)
    scanner = WindowScanner((6, 10), windows=[(2, 4)], stride=2, pool=2, random_state=0).fit(container(X), y)
    ((_, forests),) = scanner._grains
    tiled = np.tile(X.reshape(-1, 6, 10), (1, 2, 2))

    def cell(forest, tops, lefts):
        cuts = [tiled[:, top : top + 2, left : left + 4].reshape(30, -1) for top in tops for left in lefts]
        return np.mean([forest.predict_proba(cut) for cut in cuts], axis=0)

    slow = [
        cell(f, tops, lefts) for f in forests for tops in ([0, 2], [4]) for lefts in ([0, 2], [4, 6], [8])
    ]
    np.testing.assert_allclose(scanner.transform(container(X)), np.hstack(slow), atol=1e-6)
    assert len(scanner.get_feature_names_out()) == 24


def test_no_window_gives_its_rows_label_away():
    """Each row has a level of its own, so any of its windows would identify it."""
    random = np.random.default_rng(0)
    X, y = random.permutation(300)[:, None] + np.zeros(20), random.integers(2, size=300)
    scanner = WindowScanner(windows=[5], pool=20, random_state=0)
    held_out, seen = scanner.fit_transform(X, y), scanner.transform(X)
    assert np.mean(held_out[:, :2].argmax(axis=1) == y) < 0.6
    assert np.mean(seen[:, :2].argmax(axis=1) == y) > 0.9


def test_memory_stays_near_the_size_of_the_output():
    X, y = np.random.default_rng(0).random((200, 2000), np.float32), np.arange(200) % 2
    scanner = WindowScanner(windows=[500], stride=1, pool=1, n_estimators=1, cv=2, random_state=0)
    WindowScanner().fit(X[:, :8], y)
    tracemalloc.start()
    output = scanner.fit_transform(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert output.shape == (200, 2 * 2 * 2000)
    assert peak < 5 * output.nbytes  # all windows would take 125 times


def test_scanning_finds_a_pattern_wherever_it_lies():
    train, test = bumps(240, 0), bumps(200, 1)
    flat = DeepForestClassifier(random_state=0).fit(*train)
    scanned = DeepForestClassifier(shape=(60,), random_state=0).fit(*train)
    assert flat.scanner_ is None and scanned.reducer_ is None
    assert scanned.score(*test) > max(0.9, flat.score(*test) + 0.1)


@pytest.mark.parametrize(
    ("scanner", "message"),
    [
        (WindowScanner((8, 8)), "has 64 values, but a row has 60"),
        (WindowScanner(windows=[61]), "window of 61 does not fit"),
        (WindowScanner(windows=[(2, 2)]), "does not fit"),
        (WindowScanner(windows=4), "a list of sizes"),
        (WindowScanner(stride=0), "stride"),
    ],
)
def test_mistakes_are_named(scanner, message):
    with pytest.raises(InputError, match=message):
        scanner.fit(*bumps(10, 0))
