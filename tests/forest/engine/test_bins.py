import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from streamtree.forest.engine.bins import MAX_EDGES, MISSING_BIN, RARE_BIN, Edges, bin_pieces, bin_rows

pytestmark = pytest.mark.kernels

values = st.floats(width=32, allow_infinity=False) | st.sampled_from([0.0, 1.0, -1.0])
matrices = arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=values)


def edges_of(data, feature):
    return data.edges[data.edge_starts[feature] : data.edge_starts[feature + 1]]


def bins_of(data, feature):
    if not data.is_sparse:
        return data.bins[int(data.starts[feature]) :][: data.n_rows]
    stored = slice(data.starts[feature], data.starts[feature + 1])
    column = np.full(data.n_rows, data.zero_bins[feature])
    column[data.rows[stored]] = data.bins[stored]
    return column


@given(matrices, st.sampled_from([np.asarray, sparse.csr_array]))
def test_each_of_few_values_gets_its_own_bin(X, form):
    data = bin_rows(form(X))
    for feature, column in enumerate(X.T):
        ranks = np.unique(column, return_inverse=True)[1]
        assert bins_of(data, feature).tolist() == np.where(np.isnan(column), MISSING_BIN, ranks).tolist()


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csc_array])
def test_a_bin_is_the_number_of_edges_below(form):
    random = np.random.default_rng(0)
    X = (random.normal(size=(3000, 3)) * (random.random((3000, 3)) < [1, 0.5, 0.2])).astype(np.float32)
    data = bin_rows(form(X))
    for feature, column in enumerate(X.T):
        edges = edges_of(data, feature)
        assert len(edges) == MAX_EDGES
        assert np.array_equal(edges, edges_of(bin_rows(X), feature))
        assert np.array_equal(bins_of(data, feature), np.searchsorted(edges, column))
    assert np.array_equal(bins_of(data, 1) == np.searchsorted(edges_of(data, 1), 0), X[:, 1] == 0)


def test_a_wild_reading_costs_no_resolution_and_the_tails_are_finest():
    column = np.append(np.random.default_rng(0).normal(20, 1, 50_000), 1e9)
    sizes = np.bincount(bins_of(bin_rows(column[:, None]), 0))
    assert sizes.max() < 50_000 / 150
    assert max(sizes[0], sizes[-1]) < 10


def test_unseen_and_late_categories_share_a_bin():
    data = bin_rows(np.array([[0], [253], [254], [9000], [-1], [np.nan]]), [True])
    assert bins_of(data, 0).tolist() == [0, 253, RARE_BIN, RARE_BIN, RARE_BIN, MISSING_BIN]


def test_the_copy_in_row_order_holds_the_same_bins():
    X = np.random.default_rng(0).integers(9, size=(4001, 150))
    data = bin_rows(X, n_jobs=2)
    assert data.has_row_copy
    assert np.array_equal(data.bins, np.append(X.T, X))


@pytest.mark.parametrize("n_rows", [50, 200_000])
def test_pieces_binned_at_the_edges_of_the_whole_are_the_whole(n_rows):
    X = np.random.default_rng(0).standard_normal((n_rows, 3), np.float32)
    X[:, 1] = np.arange(n_rows) % 300
    X[:, 2] *= X[:, 2] > 1
    X[::7, :2] = np.nan
    whole = bin_rows(X, [False, True, False])
    joined = bin_pieces(np.split(X, [1, 30]), Edges(whole.edges, whole.edge_starts), whole.categorical)
    assert all(map(np.array_equal, joined, whole))
