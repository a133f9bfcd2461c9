import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.datasets import make_classification

from streamtree import load, save
from streamtree.forest import DeepForestClassifier, DRITReducer, WindowScanner, parquet
from streamtree.forest.deep.blocks import disk
from streamtree.forest.deep.blocks.mixing import Dealer
from streamtree.forest.deep.cascade.layer import LayerLearner
from streamtree.forest.deep.cascade.training import choose_reach
from streamtree.forest.engine.bins import bin_rows
from streamtree.shuffle import LocalExecutor

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

ALL, LABELS = make_classification(2400, 6, n_informative=5, n_redundant=0, n_classes=3, random_state=0)
BY_LABEL = np.argsort(LABELS[:1800], kind="stable")
X, y = ALL[BY_LABEL], LABELS[BY_LABEL]
X_TEST, Y_TEST = ALL[1800:], LABELS[1800:]
TABLE = pa.table({f"x{at}": column for at, column in enumerate(X.T)} | {"label": y})


def small(preset="gcforest", **changes):
    settings = {"block_rows": 300, "n_estimators": 6, "max_layers": 2, "random_state": 0}
    return DeepForestClassifier(preset, **settings | changes)


@pytest.fixture
def file(tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=250)
    return tmp_path / "rows.parquet"


@pytest.mark.parametrize("preset", ["auto", "ipdfit"])
def test_a_file_sorted_by_label_is_learned_and_the_model_saved(preset, file, tmp_path):
    model = small(preset, n_estimators=18).fit(file, "label")
    assert model.score(X_TEST, Y_TEST) > 0.68
    assert list(model.feature_names_in_) == TABLE.column_names[:-1]
    save(model, tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict_proba(X_TEST), model.predict_proba(X_TEST))


def test_the_model_is_the_same_however_the_rows_are_stored(file, tmp_path, monkeypatch):
    def proba(rows, label="label", **changes):
        return small("ipdfit", **changes).fit(rows, label).predict_proba(X_TEST)

    expected = proba(file)
    (tmp_path / "parts").mkdir()
    for number in range(12):
        frame = TABLE.slice(150 * number, 150).to_pandas().set_axis(np.arange(150) ** 2)
        frame.to_parquet(tmp_path / "parts" / f"part.{number}.parquet")
    pq.write_to_dataset(TABLE, tmp_path / "hive", partition_cols=["label"], use_threads=False)
    monkeypatch.setattr(parquet, "_BATCH_VALUES", 700)
    assert np.array_equal(proba(tmp_path / "parts", n_jobs=2), expected)
    assert np.array_equal(proba(tmp_path / "hive"), expected)
    assert np.array_equal(proba(TABLE.drop_columns("label"), y), expected)
    assert not np.array_equal(proba(file, random_state=1), expected)


def test_every_block_gets_its_share_of_every_stretch_and_pattern():
    rows = np.arange(10_003)
    dealer = Dealer(n_blocks=10, seed=0)
    homes = dealer.blocks_of(rows)
    assert np.array_equal(dealer.blocks_of(rows[4567:]), homes[4567:])
    assert np.ptp(np.bincount(homes[3000:3500])) == 0 and np.ptp(np.bincount(homes)) == 1
    assert np.bincount(homes[::10]).max() < 140
    assert np.array_equal(dealer.positions_of(rows[homes == 3]), np.arange((homes == 3).sum()))


@pytest.mark.parametrize(("asked", "grown"), [(1, 12), (14, 14)])
def test_trees_are_counted_over_all_blocks_and_few_blocks_judge_a_row(asked, grown):
    model = small(block_rows=150, n_estimators=asked, max_layers=1).fit(X, y)
    assert [len(forest) for forest in model._cascade.layers[0].forests] == [grown] * 4
    assert model.layer_shuffled_bytes_[0] == len(y) * disk.VOTED_BLOCKS * 4 * 3 * 4


@pytest.mark.parametrize(
    ("n_trees", "n_blocks", "block_rows", "reach"),
    [
        (60, 2, 100, 1),
        (60, 4, 100, 2),
        (60, 50, 100, 5),
        (4, 10, 100, 2),
        (4, 100, 100, 1),
        (60, 50, 10**6, 1),
    ],
)
def test_a_tree_reaches_as_many_blocks_as_it_can_afford(n_trees, n_blocks, block_rows, reach):
    assert choose_reach(n_trees, n_blocks, block_rows) == reach


def test_trees_learn_from_several_blocks_and_all_cut_at_the_same_edges():
    forest = small(max_layers=1).fit(X, y)._cascade.layers[0].forests[0]
    nodes = forest.nodes
    assert forest.class_weights(0)[0].sum() == 3 * 300
    # This summary holds every row.
    whole = bin_rows(X.astype(np.float32))
    assert np.isin(nodes.threshold[nodes.feature == 0], whole.edges[: whole.edge_starts[1]]).all()


def test_a_summary_smaller_than_the_rows_covers_a_file_sorted_by_a_feature(monkeypatch):
    monkeypatch.setattr(disk, "MOST_EDGE_ROWS", 200)
    x = np.linspace(0, 1, 2000)[:, None]
    label = x[:, 0] * 10 % 2 > 1
    assert small(block_rows=50, n_estimators=40, max_layers=1).fit(x, label).score(x, label) > 0.95


@pytest.mark.parametrize("block_rows", [10_000, 600, 200])
def test_no_row_is_judged_by_trees_that_saw_it(block_rows):
    noise = np.random.default_rng(0).integers(2, size=len(y))
    model = small(block_rows=block_rows, shape=(6,)).fit(X, noise)
    assert model.layer_scores_.max() < 0.55


def test_drit_and_scanning_learn_from_all_blocks(file, monkeypatch):
    monkeypatch.setattr(disk, "_BATCH_VALUES", 6 * 100)
    model = small(block_rows=258, reduction=True, scanning=WindowScanner(windows=[2], n_estimators=7)).fit(
        file, "label"
    )
    assert np.allclose(model.reducer_.transform(X), DRITReducer().fit_transform(X, y), atol=1e-4)
    assert [len(forest) for forest in model.scanner_._grains[0].forests] == [7, 7]


def test_tsws_retires_rows_within_blocks():
    model = small("auto", screening=True, reduction=False, max_layers=3, n_estimators=1, random_state=2)
    confusion = model._fit(X, y)
    assert model.layer_rows_[2] < model.layer_rows_[1] == len(y)
    assert np.trace(confusion) / len(y) == pytest.approx(model.layer_scores_[-1])


def test_categories_gaps_and_a_class_that_most_blocks_lack(tmp_path):
    kind = np.resize(["a", "b", "c"], 600)
    label = np.where(kind == "a", "yes", "no").astype(object)
    label[7] = "zebra"
    table = pa.table({"kind": pa.array(kind).dictionary_encode(), "gap": [None, 1.5] * 300, "label": label})
    pq.write_table(table, tmp_path / "rows.parquet")
    model = small("ipdfit", block_rows=100).fit(tmp_path, "label")
    assert model.classes_.tolist() == ["no", "yes", "zebra"]
    assert model.score(table.drop_columns("label"), label) > 0.99


@pytest.mark.parametrize("preset", ["auto", "gcforest"])
def test_class_weight_favours_its_class(preset):
    plain, weighted = (small(preset, class_weight=w, max_leaf_nodes=8).fit(X, y) for w in (None, {0: 9}))
    assert (weighted.predict(X_TEST) == 0).sum() > 1.3 * (plain.predict(X_TEST) == 0).sum()


def test_a_stopped_fit_grows_only_the_blocks_that_are_left(file, tmp_path, monkeypatch):
    expected = small().fit(file, "label").predict_proba(X_TEST)
    grow = LayerLearner.training
    grown = []

    def watched(*arguments):
        if len(grown) == limit:
            raise RuntimeError("stopped")
        grown.append(1)
        return grow(*arguments)

    monkeypatch.setattr(LayerLearner, "training", watched)
    limit = 8 * 4
    with pytest.raises(RuntimeError, match="stopped"):
        small(checkpoint=tmp_path / "kept").fit(file, "label")
    limit = None
    resumed = small(checkpoint=tmp_path / "kept").fit(file, "label")
    assert len(grown) == 2 * 6 * 4  # layers, blocks and forests
    assert np.array_equal(resumed.predict_proba(X_TEST), expected)
    assert {path.suffix for path in (tmp_path / "kept").iterdir()} == {".npz"}


def test_what_blocks_cannot_do_is_refused_and_leaves_no_files(file, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    model = small(executor=LocalExecutor(spill_dir=scratch))
    for message, fit in {
        "set block_rows": lambda: small(block_rows=None).fit(file, "label"),
        "label column's name": lambda: model.fit(file, "class"),
        "cv must be None": lambda: small(cv=3).fit(X, y),
        "neither sample_weight nor groups": lambda: model.fit(X, y, groups=y),
        "dense rows": lambda: model.fit(sparse.csr_array(X), y),
        "at least two rows": lambda: model.fit(X[:1], y[:1]),
        "raise block_rows to 3": lambda: small(block_rows=2).fit(np.ones((5000, 1)), np.ones(5000)),
    }.items():
        with pytest.raises(ValueError, match=message):
            fit()
    assert not list(scratch.iterdir())


def test_files_must_agree_on_their_columns(tmp_path):
    pq.write_table(pa.table({"x": [1, 2], "label": [0, 1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"label": [0, 1], "x": [0.5, 2.5]}), tmp_path / "b.parquet")
    (part,) = parquet.parquet_parts(parquet.open_table(tmp_path), 10)
    assert next(part.tables())["x"].to_pylist() == [1, 2, 0.5, 2.5]
    pq.write_table(pa.table({"label": [0, 1]}), tmp_path / "c.parquet")
    with pytest.raises(ValueError, match=r"c\.parquet lacks columns"):
        small().fit(tmp_path, "label")
