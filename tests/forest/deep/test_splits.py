import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from streamtree import load, save
from streamtree._errors import InputError
from streamtree.forest import CascadeClassifier, DeepForestClassifier, WindowScanner

# Each group's rows are near copies, and its label is a coin's toss: only a leak can score well.
random = np.random.default_rng(0)
GROUPS = np.repeat(np.arange(80), 5)
X = random.normal(size=(80, 8))[GROUPS] + random.normal(0, 0.01, (400, 8))
y = random.integers(2, size=80)[GROUPS]


def small(preset="auto", **settings):
    return DeepForestClassifier(preset, n_estimators=3, max_layers=3, random_state=0, **settings)


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        ({}, [f"site {group}" for group in GROUPS]),
        ({"cv": GroupKFold(4)}, GROUPS),
        ({"cv": list(KFold(4).split(X))}, None),
        ({"cv": TimeSeriesSplit(3)}, None),
        ({"cv": TimeSeriesSplit(3), "preset": "ipdfit"}, None),
        ({"shape": (8,), "scanning": True}, GROUPS),
    ],
)
def test_rows_held_out_together_cannot_give_each_other_away(settings, groups):
    assert small(**settings).fit(X, y, groups=groups).layer_scores_.max() < 0.7


def test_rows_held_out_at_random_do():
    assert small().fit(X, y).layer_scores_.max() > 0.95


def test_forward_splits_score_only_later_rows_and_the_model_learns_from_all(tmp_path):
    model = CascadeClassifier(5, forests=("extra",), cv=TimeSeriesSplit(3), max_layers=1, random_state=0)
    confusion = model._fit(X, y)
    assert confusion.sum(axis=1).tolist() == np.bincount(y[100:]).tolist()
    assert model.layer_scores_[0] == pytest.approx(np.trace(confusion) / 300)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").score(X, y) == 1


def test_a_checkpoint_tells_splits_apart(tmp_path):
    model = CascadeClassifier(2, max_layers=1, checkpoint=tmp_path, random_state=0)
    for seed in (0, 1, 0):
        model.set_params(cv=ShuffleSplit(2, random_state=seed)).fit(X, y)
    assert len(list(tmp_path.iterdir())) == 2


def test_the_scanner_holds_groups_out():
    def agreement(groups):
        scanner = WindowScanner(windows=[8], stride=8, n_estimators=5, random_state=0)
        return np.mean((scanner.fit_transform(X, y, groups)[:, 1] > 0.5) == y)

    assert agreement(GROUPS) < 0.7 < agreement(None)


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (3, GROUPS[1:], "groups has 399"),
        (3, np.zeros(400), "one group"),
        (3, [None, *GROUPS[1:]], "row 0 .* has no group"),
        ("oob", GROUPS, "would be ignored"),
        ([([0, 1], [1, 2])], None, "also learns from"),
        ([([0], [400])], None, "split 0 of cv"),
        ([3, 4], None, "split 0 of cv"),
        ([([0], [])], None, "no split"),
        ([([0], [1])] * 1001, None, "over 1,000 splits"),
    ],
)
def test_bad_splits(cv, groups, message):
    with pytest.raises(InputError, match=message):
        small(cv=cv).fit(X, y, groups=groups)
