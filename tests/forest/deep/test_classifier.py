import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score

from streamtree import load, save
from streamtree._errors import InputError
from streamtree.forest import DeepForestClassifier, DRITReducer, WindowScanner
from streamtree.shuffle import LocalExecutor
from streamtree.tree.rules import to_rules

PRESETS = ["auto", "ipdfit", "gcforest"]
X, y = make_classification(200, 8, n_informative=4, class_sep=1.5, random_state=0)


def small(preset="auto", **parameters):
    return DeepForestClassifier(preset, **{"n_estimators": 4, "random_state": 0} | parameters)


def mixed_frame():
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(wind=np.where(y, "N", "SW"))
    frame.loc[::5, ["a", "wind"]] = None
    return frame


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        pytest.param(np.ones((12, 3)), [0, 1, 1] * 4, id="all rows equal"),
        pytest.param(X[:12], [7] * 12, id="one class"),
        pytest.param(X[:13], [0, 1] * 6 + [2], id="a class of one row"),
        pytest.param(X[:1], [3], id="one row"),
        pytest.param(np.full((6, 2), np.nan), [0, 1] * 3, id="all missing"),
        pytest.param([["a"], ["b"]] * 4, [0, 1] * 4, id="only categories"),
        pytest.param(sparse.csr_array((6, 5)), [0, 1] * 3, id="an empty sparse matrix"),
        pytest.param(np.sign(X[:12]) * 3e38, [0, 1] * 6, id="huge values"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_awkward_tables_fit_and_predict(preset, rows, labels):
    model = small(preset).fit(rows, labels)
    assert model.classes_.tolist() == sorted(set(labels))
    np.testing.assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_separable_rows_keep_one_layer():
    rows = y[:, None] + np.zeros(3)
    model = small().fit(rows, y)
    assert model.n_layers_ == 1 and model.score(rows, y) == 1


def test_rows_that_are_never_out_of_bag_get_finite_vectors():
    model = small("gcforest", n_estimators=2, cv="oob").fit(X[:20], y[:20])
    assert np.isfinite(model.layer_scores_).all() and np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_the_arrays_type_and_order_change_nothing(preset):
    flags = X > 0
    expected = small(preset).fit(flags.astype(float), y).predict_proba(flags.astype(float))
    for rows in flags, flags.astype(np.int64), np.asfortranarray(flags, float):
        assert np.array_equal(small(preset).fit(rows, y).predict_proba(rows), expected)


def test_roc_auc_and_a_second_fit():
    model = small()
    assert cross_val_score(model, X, y, scoring="roc_auc", cv=2).min() > 0.85
    model.fit(mixed_frame(), y).fit(X[:, :3], np.where(y, "b", "a"))
    assert model.classes_.tolist() == ["a", "b"] and not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("preset", PRESETS)
def test_threads_and_spilling_change_nothing(preset):
    expected = small(preset).fit(X, y).predict_proba(X)
    for parameters in {"n_jobs": 3}, {"executor": LocalExecutor(2, memory_budget=0)}:
        assert np.array_equal(small(preset, **parameters).fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_frame_with_gaps_and_categories_is_saved_and_shown(preset, tmp_path):
    frame = mixed_frame()
    model = small(preset).fit(frame, y)
    assert model.score(frame, y) > 0.95
    save(model, tmp_path / "model")
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict_proba(frame.iloc[:, ::-1]), model.predict_proba(frame))
        assert np.array_equal(copy.layer_scores_, model.layer_scores_)
    n_trees = model._summary()["trees"]
    assert any("wind" in to_rules(model._freeze().tree(tree)) for tree in range(n_trees))
    with pytest.raises(InputError, match=f"from 0 to {n_trees - 1}"):
        model._freeze().tree(n_trees)


@pytest.mark.parametrize("parameters", [{}, {"preset": "ipdfit"}, {"scanning": True}])
def test_sparse_rows_are_learned_from(parameters):
    rows = sparse.csr_array(X.clip(0))
    model = small(**parameters).fit(rows[:150], y[:150])
    assert model.score(rows[150:], y[150:]) > 0.75
    np.testing.assert_allclose(model.predict_proba(rows), model.predict_proba(rows.toarray()))


def test_presets_choose_their_stages():
    paper, baseline = small("ipdfit").fit(X, y), small("gcforest", shape=(8,)).fit(X, y)
    assert paper.scanner_.wrap and paper.kept_features_.tolist() == paper.reducer_.kept_features_.tolist()
    assert not baseline.scanner_.wrap and baseline.reducer_ is None
    assert small("ipdfit", shape=(2, 4)).fit(X, y).reducer_ is None
    own = small(reduction=DRITReducer(max_features=2), scanning=WindowScanner(windows=[1])).fit(X, y)
    assert len(own.kept_features_) == 2 and own.scanner_.windows == [1]


def test_auto_adds_components_only_where_they_help():
    random = np.random.default_rng(0)
    narrow, wide = random.normal(size=(2, 900, 1))
    slanted = wide + 0.05 * np.hstack([narrow, -narrow])
    labels = narrow[:, 0] > 0
    model = small().fit(slanted[:600], labels[:600])
    assert model.reducer_ is not None and model.score(slanted[600:], labels[600:]) > 0.96
    assert small().fit(np.hstack([narrow, random.normal(size=(900, 9))]), labels).reducer_ is None


def test_auto_grows_larger_leaves_on_noisy_labels(capsys):
    random = np.random.default_rng(0)
    rows = random.normal(size=(1500, 2))
    circle = np.hypot(*rows.T) < 1
    for labels, in_full in (circle, True), (circle ^ (random.random(len(rows)) < 0.3), False):
        small(verbose=True, max_layers=1).fit(rows, labels)
        assert ("min_samples_split is 2\n" in capsys.readouterr().err) == in_full


def test_weights_shift_the_verdict_and_zero_leaves_a_row_out():
    rows, labels = np.ones((40, 1)), np.arange(40) < 10
    assert small(class_weight={True: 9, False: 1}).fit(rows, labels).predict(rows).all()
    weighted = small().fit(X, y, sample_weight=np.arange(200) < 120)
    assert np.array_equal(weighted.predict_proba(X), small().fit(X[:120], y[:120]).predict_proba(X))


def test_verbose_tells_of_each_layer(capsys):
    model = small(verbose=True).fit(X, y)
    printed = capsys.readouterr()
    assert not printed.out and f"layer 1: held-out accuracy {model.layer_scores_[0]:.2%}" in printed.err


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"preset": "best"}, "'auto', 'ipdfit', 'gcforest'"),
        ({"cv": 1}, "cv must be"),
        ({"categorical_features": "wind"}, "a list of columns"),
        ({"shape": (3, 3)}, "9 values, but a row has 8"),
        ({"shape": (8,), "reduction": True}, "destroy"),
        ({"shape": (8,), "scanning": WindowScanner((2, 4))}, "the scanner's is"),
        ({"executor": "tcp://127.0.0.1:8786"}, "distributed.Client"),
    ],
)
def test_mistakes_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        small(**parameters).fit(X, y)


def test_balancing_finds_more_of_a_rare_class_and_ranks_rows_as_well(tmp_path):
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 3))
    rare = rows[:, 0] + random.normal(0, 0.5, len(rows)) > 2.3
    plain = small().fit(rows[::2], rare[::2]).predict_proba(rows[1::2])[:, 1]
    save(small(class_weight="balanced").fit(rows[::2], rare[::2]), tmp_path / "model")
    balanced = load(tmp_path / "model").predict_proba(rows[1::2])[:, 1]
    assert (np.diff(balanced[np.argsort(plain)]) > -1e-9).all()
    assert np.mean(balanced[rare[1::2]] > 0.5) > np.mean(plain[rare[1::2]] > 0.5) + 0.2
