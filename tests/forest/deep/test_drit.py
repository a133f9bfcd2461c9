import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics import mutual_info_score
from sklearn.preprocessing import StandardScaler

from streamtree._errors import InputError
from streamtree.forest import DRITReducer
from streamtree.forest.deep.blocks import source
from streamtree.forest.deep.drit.information import bin_codes, complementarity, quantile_edges
from streamtree.shuffle import LocalExecutor

CELLS = st.sampled_from([0.0, 0.0, 1.0, -2.5, 7.0, float("nan")]) | st.floats(-9, 9, width=32)
TABLES = st.integers(1, 40).flatmap(
    lambda n: st.tuples(
        arrays(np.float32, (n, 4), elements=CELLS), arrays(int, n, elements=st.integers(0, 2))
    )
)


def bits(a, b):
    return mutual_info_score(a, b) / np.log(2)


def two_factors(n_rows=600):
    """Three noisy copies of each of two causes, and two columns of noise."""
    random = np.random.default_rng(0)
    causes = random.normal(size=(n_rows, 2))
    copies = causes[:, [0, 1, 0, 1, 0, 1]] + 0.05 * random.normal(size=(n_rows, 6))
    return np.column_stack([copies, random.normal(size=(n_rows, 2))]), causes.sum(axis=1) > 0


@given(TABLES, st.sampled_from([np.asarray, sparse.csr_array]))
def test_gains_match_scikit_learns_mutual_information(table, container):
    X, y = table
    expected = [bits(codes, y) for codes in bin_codes(X, quantile_edges(X))]
    np.testing.assert_allclose(DRITReducer().fit(container(X), y).gains_, expected, atol=1e-9)


@pytest.mark.kernels
@given(TABLES)
def test_complementarity_matches_its_definition(table):
    X, y = table
    codes = bin_codes(X, quantile_edges(X))

    def given_other(a, b):
        return sum(np.mean(b == value) * bits(a[b == value], y[b == value]) for value in np.unique(b))

    slow = np.array([given_other(a, b) + given_other(b, a) for a, b in itertools.combinations(codes, 2)])
    if slow.sum() > 1e-6:
        np.testing.assert_allclose(complementarity(codes, y), slow / slow.sum(), atol=1e-7)


def test_a_rare_low_value_keeps_its_information():
    y = np.arange(200) < 6
    assert DRITReducer().fit(np.where(y, 1.0, 5.0)[:, None], y).gains_[0] == pytest.approx(bits(y, y))


def test_sources_that_take_turns_all_shape_the_bins():
    source = np.arange(8000) % 4
    readings = 10 * source + np.random.default_rng(0).random(len(source))
    assert DRITReducer().fit(readings[:, None], source).gains_[0] > 1.7


def test_noise_is_dropped_and_copies_merge():
    drit = DRITReducer(gain_share=0.95, n_clusters=2).fit(*two_factors())
    assert drit.kept_features_.tolist() == [0, 1, 2, 3, 4, 5]
    assert drit.clusters_.tolist() in ([0, 1] * 3 + [-1, -1], [1, 0] * 3 + [-1, -1])
    assert drit.n_components_ == 2


def test_components_match_scikit_learns_pca_across_blocks(monkeypatch):
    monkeypatch.setattr(source, "_PART_VALUES", 500)
    X, y = two_factors()
    X = (X + 1000).astype(np.float32)
    found = DRITReducer(gain_share=1.0, n_clusters=1, variance=0.9).fit_transform(X, y)
    expected = PCA(0.9).fit_transform(StandardScaler().fit_transform(X.astype(float)))
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-4)


def test_sparse_input_is_never_made_dense():
    n_rows, n_features = 20_000, 500_000  # 40 GB if dense
    y = np.arange(n_rows) % 2
    columns = np.column_stack([y, np.random.default_rng(0).integers(2, n_features, n_rows)]).ravel()
    X = sparse.csr_array((np.ones(2 * n_rows), columns, np.arange(n_rows + 1) * 2), (n_rows, n_features))
    drit = DRITReducer(max_features=2).fit(X, y)
    assert drit.kept_features_.tolist() == [0, 1]
    assert drit.transform(X).shape == (n_rows, 2)


def test_a_parquet_data_set_gives_what_its_rows_give(tmp_path):
    X, y = two_factors()
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(town=np.where(X[:, 0] > 0, "Ayr", "Ely"))
    frame.loc[::7, "b"] = np.nan
    table = pa.Table.from_pandas(frame.assign(label=np.where(y, "yes", "no")))
    for start in 0, 300:
        pq.write_table(table.slice(start, 300), tmp_path / f"{start}.parquet", row_group_size=64)
    from_files = DRITReducer(executor=LocalExecutor(2, memory_budget=0)).fit(tmp_path, "label")
    in_memory = DRITReducer().fit(frame, y)
    np.testing.assert_allclose(from_files.gains_, in_memory.gains_)
    np.testing.assert_allclose(from_files.transform(frame), in_memory.transform(frame), atol=1e-5)
    assert from_files.get_feature_names_out()[-1] == "town"
    with pytest.raises(InputError, match="label column's name"):
        DRITReducer().fit(tmp_path, "class")


def test_a_parquet_row_without_a_label_is_refused(tmp_path):
    pq.write_table(pa.table({"x": [1, 2], "y": ["a", None]}), tmp_path / "rows.parquet")
    with pytest.raises(InputError, match=r"rows\.parquet has a row with no label"):
        DRITReducer().fit(tmp_path, "y")
