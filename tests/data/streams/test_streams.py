import numpy as np
import pytest
from numpy.testing import assert_array_equal
from river.datasets import synth

from streamtree._errors import InputError
from streamtree.data.streams.drift import Drift
from streamtree.data.streams.generators import LED, SEA, Agrawal, Hyperplane, RandomRBF

every_stream = pytest.mark.parametrize("kind", [SEA, Hyperplane, LED, Agrawal, RandomRBF])


def changed(stream, **options):
    """Which rows differ from those of the same stream without drift."""
    X, y = stream.arrays(**options)
    X_still, y_still = type(stream)(rows=stream.rows).arrays()
    return (y != y_still) | (X_still != X).any(axis=1)


@every_stream
def test_rows_do_not_depend_on_how_they_are_read(kind):
    stream = kind(rows=5000, seed=3, drift="mixed")
    X, y = stream.arrays()
    assert_array_equal(np.vstack([stream.arrays(at, at + 777)[0] for at in range(0, 5000, 777)]), X)
    alone = [(dict(enumerate(values)), label) for values, label in zip(X, y, strict=True)]
    assert list(zip(stream, stream, strict=True)) == list(zip(alone, alone, strict=True))
    assert (kind(rows=5000, seed=4).arrays()[0] != X).any()


def test_noise_is_as_set():
    for kind, noise in [(SEA, 0.1), (Hyperplane, 0.05), (Agrawal, 0.05)]:
        assert np.mean(kind().arrays()[1] != kind(noise=0).arrays()[1]) == pytest.approx(noise, abs=0.004)
    assert np.mean((LED().arrays()[0] != LED(noise=0).arrays()[0])[:, :7]) == pytest.approx(0.1, abs=0.002)


def test_the_seed_does_not_pick_the_hyperplane():
    def rises_with_first(seed):
        X, y = Hyperplane(rows=20_000, n_features=2, noise=0, seed=seed).arrays()
        return X[y == 1, 0].mean()

    assert np.ptp([rises_with_first(seed) for seed in range(4)]) < 0.01


@every_stream
def test_a_narrow_drift_late_in_the_stream(kind):
    differs = changed(kind(drift=Drift("abrupt", at=(25_000,), width=100)))
    assert not differs[:24_950].any() and differs[25_050:].mean() > 0.05


def test_kinds_of_drift():
    def shares(drift):
        return changed(LED(rows=40_000, drift=drift)).reshape(8, -1).mean(axis=1)

    assert shares("abrupt") == pytest.approx([0, 0, 0, 0, 1, 1, 1, 1], abs=0.01)
    assert shares("recurring") == pytest.approx([0, 0, 1, 1, 0, 0, 1, 1], abs=0.01)
    assert shares(Drift("gradual", width=40_000)) == pytest.approx((np.arange(8) + 0.5) / 8, abs=0.02)
    assert [Drift("mixed")._width(change, 1000) for change in range(3)] == [0, 100, 0]


def test_a_lagging_observer_meets_the_drift_later():
    lag = np.arange(1000) % 2 * 200
    differs = changed(LED(rows=1000, drift="abrupt"), lag=lag)
    assert_array_equal(differs, np.arange(1000) >= 500 + lag)


@pytest.mark.parametrize(
    "options", [{"rows": 0}, {"noise": 10}, {"drift": "slow"}, {"drift": Drift(at=(50_000,))}, {"seed": -1}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError):
        SEA(**options)


# River's fifth function compares the salary with the loan's limits, so it is no witness for ours.
@pytest.mark.parametrize("function", [1, 2, 3, 4])
def test_agrawal_labels_are_rivers(function):
    X, y = Agrawal(rows=2000, noise=0, function=function).arrays()
    rule = synth.Agrawal()._classification_functions[function - 1]
    assert [rule(*row) for row in X * [1000, 1000, 1, 1, 1, 1, 1000, 1, 1000]] == y.tolist()


def test_agrawal_drifts_to_the_next_function():
    _, y = Agrawal(rows=2000, function=5, drift="abrupt").arrays()
    assert_array_equal(y[:1000], Agrawal(rows=1000, function=5).arrays()[1])
    assert_array_equal(y[1000:], Agrawal(rows=2000, function=1).arrays(1000)[1])


@pytest.mark.parametrize("kind", [Agrawal, RandomRBF])
def test_a_tree_beats_a_line_on_rows_of_another_seed(kind):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.tree import DecisionTreeClassifier

    train = kind(rows=10_000).arrays()
    test = kind(rows=2000, seed=1).arrays()
    tree = DecisionTreeClassifier(min_samples_leaf=5, random_state=0).fit(*train)
    assert tree.score(*test) > LinearDiscriminantAnalysis().fit(*train).score(*test) + 0.1


@pytest.mark.parametrize(
    ("kind", "options"),
    [(Agrawal, {"function": 0}), (RandomRBF, {"n_classes": 31}), (RandomRBF, {"n_features": 0})],
)
def test_a_stream_refuses_what_it_cannot_make(kind, options):
    with pytest.raises(InputError, match=r"function|n_classes|feature"):
        kind(**options)
