import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streamtree import load
from streamtree.cli import by_blocks
from streamtree.forest import DeepForestClassifier, RandomForestClassifier, predict_parquet

X = np.random.default_rng(0).normal(size=(500, 2))
y = np.where(X[:, 0] > X[:, 1], "over", "under")
TABLE = pa.table({"id": np.arange(500), "a": X[:, 0], "b": X[:, 1], "side": y})


@pytest.fixture
def file(tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=40)
    return tmp_path / "rows.parquet"


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(4, random_state=0).fit(TABLE.select(["b", "a"]), y)


@pytest.mark.parametrize("name", ["out", "out.parquet", "out.csv"])
def test_blocks_predict_as_the_model_does(forest, file, name):
    out = file.with_name(name)
    seen = []
    settings = {"keep": ["ID"], "proba": True, "n_jobs": 2, "progress": lambda *counts: seen.append(counts)}
    assert predict_parquet(forest, file, out, block_rows=100, **settings) == 500
    found = pyarrow.csv.read_csv(out) if out.suffix == ".csv" else pq.read_table(out)
    assert found.column_names == ["id", "prediction", "p(over)", "p(under)"]
    assert found["id"].to_pylist() == list(range(500))
    assert found["prediction"].to_pylist() == forest.predict(TABLE).tolist()
    assert np.array_equal(found["p(under)"], forest.predict_proba(TABLE)[:, 1])
    assert seen[-1] == (5, 5)


def test_a_model_fitted_on_an_array_takes_the_columns_that_are_not_kept(file):
    model = RandomForestClassifier(4, random_state=0).fit(X, y)
    predict_parquet(model, file, file.with_name("out"), keep=["id", "side"])
    assert pq.read_table(file.with_name("out"))["prediction"].to_pylist() == model.predict(X).tolist()


@pytest.mark.parametrize(("names", "label"), [([0, 1, 2], 2), ([30, 10, 20], 20), (["a", 7, 0], 0)])
def test_a_dask_frame_with_numbers_for_names_is_learned_and_predicted(names, label, tmp_path):
    dataframe = pytest.importorskip("dask.dataframe")
    rows = TABLE.drop_columns("id").to_pandas().set_axis(names, axis=1)
    model = DeepForestClassifier("gcforest", n_estimators=4, block_rows=250, max_layers=1, random_state=0)
    model.fit(dataframe.from_pandas(rows, npartitions=3), label)
    expected = model.predict(rows.drop(columns=label))
    assert (expected == y).mean() > 0.95
    reordered = dataframe.from_pandas(rows[names[::-1]], npartitions=12)
    assert predict_parquet(model, reordered, tmp_path / "out.parquet", keep=[label]) == 500
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        str(label): [*y],
        "prediction": [*expected],
    }
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]


def test_rows_in_memory_are_refused_by_name(forest, tmp_path):
    with pytest.raises(ValueError, match="not a DataFrame"):
        predict_parquet(forest, TABLE.to_pandas(), tmp_path / "out")


def test_a_failure_writes_nothing_and_spares_the_input(forest, file):
    with pytest.raises(ValueError, match="also read"):
        predict_parquet(forest, file, file)
    with pytest.raises(ValueError, match="is not empty"):
        predict_parquet(forest, file, file.parent)
    pq.write_table(pa.table({"a": [0.0, np.inf], "b": [0, 1]}), file, row_group_size=1)
    for name in "out", "out.csv":
        with pytest.raises(ValueError, match="infinity"):
            predict_parquet(forest, file, file.with_name(name), block_rows=1)
    assert list(file.parent.iterdir()) == [file]


def test_blocks_are_not_scored_at_random_on_dated_rows():
    dated = TABLE.append_column("day", pa.array(np.arange(500).astype("datetime64[D]")))
    by_blocks.check_can_hold_out(TABLE)
    with pytest.raises(ValueError, match=r"'day' holds times.*--test"):
        by_blocks.check_can_hold_out(dated)


def test_the_commands_go_from_files_to_files(run_command, file):
    fit = ["--drop", "id", "--trees", 3, "--max-layers", 1, "--test", file, "--save", "model", "--json"]
    found = json.loads(run_command("forest", file, "--block-rows", 200, *fit).stdout)
    run_command("predict", "model", file, "--block-rows", 200, "--out", "out.parquet")
    predicted = pq.read_table(file.with_name("out.parquet"))["prediction"].to_numpy()
    assert found["rows"] == 500 and found["accuracy"] == (predicted == y).mean() > 0.9
    assert list(load(file.with_name("model")).feature_names_in_) == ["a", "b"]
