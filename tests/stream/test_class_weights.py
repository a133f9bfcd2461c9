import numpy as np
import pytest

from streamtree import HoeffdingTreeClassifier, load, save
from streamtree._errors import InputError


@pytest.fixture(scope="module")
def rare():
    """0.5% of the rows are positive, and all of those lie in a tenth of the range."""
    rng = np.random.default_rng(0)
    X = rng.random((30_000, 3))
    return X, ((X[:, 1] > 0.9) & (rng.random(len(X)) < 0.05)).astype(int)


@pytest.mark.parametrize("leaves", ["mc", "nba", "auto"])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 200}, {"1": 200}], ids=str)
def test_a_rare_class_is_found_once_it_matters(rare, leaves, class_weight):
    X, y = rare
    plain = HoeffdingTreeClassifier(leaf_prediction=leaves)
    assert plain.prequential(X, y)[y == 1].mean() < 0.1
    assert plain.n_leaves == 1

    weighted = HoeffdingTreeClassifier(leaf_prediction=leaves, class_weight=class_weight)
    predicted = weighted.prequential(X, y)[1:]
    assert predicted[y[1:] == 1].mean() > 0.7
    assert predicted[y[1:] == 0].mean() < 0.2
    assert weighted.feature_importances[1] > 0.9


def test_one_heavy_row_is_no_evidence_for_a_split():
    X = np.random.default_rng(0).random((2000, 3))
    tree = HoeffdingTreeClassifier(class_weight={True: 1e4})
    tree.learn_many(X, np.arange(2000) == 7)
    assert tree.n_leaves == 1


@pytest.mark.parametrize("class_weight", ["balanced", {1: 200}], ids=str)
def test_rows_one_by_one_and_a_file_change_nothing(kind, rare, row_by_row, tmp_path, class_weight):
    X, y = (column[:6000] for column in rare)
    expected = kind(class_weight=class_weight).prequential(X, y)
    tree = kind(class_weight=class_weight)
    tree.learn_many(X[:4000], y[:4000])
    save(tree, tmp_path / "tree.model")
    rows = [dict(enumerate(row)) for row in X[4000:].tolist()]
    assert row_by_row(load(tmp_path / "tree.model"), rows, y[4000:].tolist()) == expected[4000:].tolist()


@pytest.mark.parametrize("class_weight", ["even", [1, 2], {1: 0}, {1: "2"}, {1: np.nan}], ids=str)
def test_a_bad_class_weight_is_refused(class_weight):
    with pytest.raises(InputError, match="class_weight must"):
        HoeffdingTreeClassifier(class_weight=class_weight)
