import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from streamtree import load, save
from streamtree.forest import DeepForestClassifier, ExtraTreesClassifier, RandomForestClassifier
from streamtree.forest.origins import find_origins

random = np.random.default_rng(0)
DETAIL = random.uniform(0, 10, 5000)
X = np.column_stack([random.normal(size=5000), 1.7e9 + DETAIL])
y = DETAIL > 4


def deep(preset="auto", **settings):
    return DeepForestClassifier(preset, n_estimators=4, max_layers=2, random_state=0, **settings)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10, random_state=0),
        ExtraTreesClassifier(30, random_state=0),
        deep(),
        deep("ipdfit"),
        deep(block_rows=2000),
    ],
)
def test_a_large_column_that_varies_little_is_learned_and_saved(model, tmp_path):
    save(model.fit(X[:4000], y[:4000]), tmp_path / "model")
    assert model.score(X[4000:], y[4000:]) >= 0.99
    assert np.array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(-X, id="negative"),
        pytest.param((10**15 + 10 * DETAIL // 1).astype(np.int64)[:, None], id="microseconds"),
        pytest.param(pd.DataFrame({"at": pd.to_datetime(X[:, 1], unit="s"), "kind": "a"}), id="times"),
        pytest.param(np.where((DETAIL < 3)[:, None], np.nan, X), id="gaps"),
        pytest.param(np.where(DETAIL < 3, 0, X[:, 1])[:, None], id="zero for no reading"),
        pytest.param(sparse.csr_array(np.where((DETAIL < 2)[:, None], 0, X)), id="sparse"),
    ],
)
def test_other_columns_of_the_kind(rows):
    forest = RandomForestClassifier(10, random_state=0).fit(rows[:4000], y[:4000])
    assert forest.score(rows[4000:], y[4000:]) >= 0.99


def test_parquet_files_are_read_from_the_same_origin(tmp_path):
    table = pa.table({"noise": X[:, 0], "at": X[:, 1], "label": y})
    pq.write_table(table[:4000], tmp_path / "rows.parquet", row_group_size=100)
    assert deep(block_rows=2000).fit(tmp_path, "label").score(table[4000:], y[4000:]) >= 0.99


def test_ordinary_columns_have_no_origin():
    ordinary = [101_325 + 300 * X[:, 0], 2000 + DETAIL // 1, np.full(5000, 1.7e9), 1.7e9 + 1e6 * DETAIL]
    assert find_origins(np.column_stack(ordinary)) == {}


def test_converted_and_frozen_trees_read_the_users_own_values():
    frame = pd.DataFrame(X, columns=["noise", "at"])
    forest = RandomForestClassifier(5, random_state=0).fit(frame[:4000], y[:4000])
    np.testing.assert_allclose(forest.to_sklearn().predict_proba(frame), forest.predict_proba(frame))
    tree = forest._freeze().tree(0)
    assert [tree.path(row)[-1] for row in X[4000:]] == forest.apply(frame[4000:])[:, 0].tolist()
