import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from streamtree._errors import InputError
from streamtree.sim.topology.graph import build_topology
from streamtree.sim.topology.shapes import SHAPE_NAMES
from streamtree.sim.topology.weights import mixing_weights, spectral_gap, spectrum

RULES = ["metropolis", "max-degree", "best-constant", "fastest"]
LINE = build_topology("line", names="abc")
OWN = np.array([[0.75, 0.25, 0], [0.25, 0.25, 0.5], [0, 0.5, 0.5]])


def gap(topology, rule):
    return spectral_gap(mixing_weights(topology, rule))


@given(st.sampled_from(SHAPE_NAMES), st.integers(1, 16), st.integers(0, 99))
def test_every_rule_mixes_and_the_optimised_ones_mix_faster(name, n, seed):
    topology = build_topology(name, nodes=n, seed=seed)
    gaps = {}
    for rule in RULES:
        weights = mixing_weights(topology, rule)
        dense = weights.toarray()
        assert dense.min() >= 0
        np.testing.assert_array_equal(dense, dense.T)
        np.testing.assert_allclose(dense.sum(axis=1), 1, atol=1e-14)
        assert not dense[topology.adjacency.toarray() + np.eye(n) == 0].any()
        np.testing.assert_allclose(mixing_weights(topology, dense).toarray(), dense, atol=1e-14)
        gaps[rule] = spectral_gap(weights)
        assert gaps[rule] == pytest.approx(1 - np.linalg.norm(dense - 1 / n, 2))
    assert min(gaps.values()) > 0.01
    assert gaps["best-constant"] >= gaps["max-degree"] - 1e-12
    assert gaps["fastest"] >= max(gaps.values()) - 1e-4


def test_metropolis_and_max_degree_by_hand():
    topology = build_topology(nx.Graph([(0, 1), (0, 2), (0, 3), (3, 4)]))
    np.testing.assert_allclose(mixing_weights(topology).toarray()[3], [1 / 4, 0, 0, 5 / 12, 1 / 3])
    np.testing.assert_allclose(
        mixing_weights(topology, "Max_Degree").toarray()[3], [1 / 4, 0, 0, 1 / 2, 1 / 4]
    )


@pytest.mark.parametrize("rule", ["best-constant", "fastest"])
@pytest.mark.parametrize(
    ("graph", "best_gap"),
    [
        (nx.path_graph(30), 1 - np.cos(np.pi / 30)),
        (nx.cycle_graph(12), 2 * (1 - np.cos(np.pi / 6)) / (3 - np.cos(np.pi / 6))),
        (nx.star_graph(9), 1 / 9),
        (nx.hypercube_graph(4), 2 / 5),
        (nx.petersen_graph(), 4 / 7),
    ],
)
def test_known_optima(graph, best_gap, rule):
    assert gap(build_topology(graph), rule) == pytest.approx(best_gap, rel=2e-5)


def test_fastest_beats_every_constant_where_links_differ():
    # With weights a across and b within the two cliques, the Laplacian has eigenvalues 2a, 4b and 2a + 4b.
    # They are best placed at 2/3, 2/3 and 4/3.
    topology = build_topology(nx.cartesian_product(nx.complete_graph(2), nx.complete_graph(4)))
    assert gap(topology, "best-constant") == pytest.approx(1 / 2)
    assert gap(topology, "fastest") == pytest.approx(2 / 3, rel=2e-5)


@pytest.mark.parametrize("rule", RULES)
def test_the_order_of_edges_changes_no_weight(rule):
    one, other = (build_topology(nx.Graph(edges)) for edges in ([(2, 0), (0, 1)], [(1, 0), (0, 2)]))
    np.testing.assert_array_equal(mixing_weights(one, rule).toarray(), mixing_weights(other, rule).toarray())
    assert mixing_weights(one, rule)[1, 2] == 0


@pytest.mark.parametrize("name", SHAPE_NAMES)
def test_the_spectrum_of_a_large_matrix_matches_the_dense_one(name):
    weights = mixing_weights(build_topology(name, nodes=400))
    values = np.linalg.eigvalsh(weights.toarray())
    assert spectrum(weights) == pytest.approx((values[-2], values[0]), abs=1e-10)


def test_the_tiny_gap_of_a_long_ring():
    expected = 2 / 3 * (1 - np.cos(2 * np.pi / 3000))
    assert gap(build_topology("ring", nodes=3000), "metropolis") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "matrix",
    [
        OWN.tolist(),
        sparse.coo_matrix(OWN),
        pd.DataFrame(OWN),
        pl.DataFrame(OWN),
        pd.DataFrame(OWN, index=list("abc"), columns=list("abc")).loc[list("bca"), list("cab")],
        pd.DataFrame(OWN[::-1, ::-1], columns=list("cba")),
        pl.DataFrame({"node": list("cba"), "a": OWN[::-1, 0], "b": OWN[::-1, 1], "c": OWN[::-1, 2]}),
    ],
)
def test_a_matrix_in_memory(matrix):
    np.testing.assert_array_equal(mixing_weights(LINE, matrix).toarray(), OWN)


@pytest.mark.parametrize(
    "text",
    [
        "7.5e-1 0.25 0\n0.25 0.25 0.5\n0 0.5 0.5\n",
        "c,b,a\n1/2,1/2,0\n1/2,1/4,1/4\n0,1/4,3/4\n",
        "\ufeff;a;b;c\nc;0;0,5;0,5\na;0,75;0,25;0\nb;0,25;0,25;0,5\n",
        '"c" "b" "a"\n"c" .5 .5 0\n"b" .5 .25 .25\n"a" 0 .25 .75\n',
        "# c b a\n.5 .5 0\n.5 .25 .25\n0 .25 .75\n",
        pd.DataFrame(OWN).to_csv(),
    ],
)
def test_a_matrix_in_a_file(tmp_path, text):
    (tmp_path / "w.csv").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(mixing_weights(LINE, str(tmp_path / "w.csv")).toarray(), OWN)


@pytest.mark.parametrize(
    ("text", "cause"), [("1,0\n0,1\n", "2 rows of 2"), ("1,0,0\n0,x,0\n0,0,1", "Line 2")]
)
def test_a_bad_file(tmp_path, text, cause):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        mixing_weights(LINE, tmp_path / "w.csv")


def test_rounded_figures_are_made_exact():
    weights = mixing_weights(build_topology("ring", nodes=3), np.full((3, 3), 0.333333))
    np.testing.assert_allclose(weights.sum(axis=0), 1, rtol=0, atol=1e-15)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (OWN * 0.9, "Row a of the weights sums to 0.9"),
        (OWN + np.diag([0, np.nan, 0]), "row b, column b is nan"),
        ([[1.5, -0.5, 0], [-0.5, 1, 0.5], [0, 0.5, 0.5]], "row a, column b is -0.5"),
        ([[0.5, 0.5, 0], [0.25, 0.25, 0.5], [0, 0.5, 0.5]], "row a, column b .* symmetric"),
        (np.full((3, 3), 1 / 3), "row a, column c .* no such edge"),
        ([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]], r"never mix.* \{c\}, \{a, b\}"),
        (np.eye(4), r"shape \(4, 4\)"),
        ([[1, 0], [1]], "not a matrix"),
        (pd.DataFrame(OWN, columns=list("abd")), "no column for node c"),
        ("metroplis", "neither a file nor one of metropolis"),
    ],
)
def test_mistakes_are_named(matrix, cause):
    with pytest.raises(InputError, match=cause):
        mixing_weights(LINE, matrix)


def test_only_a_bipartite_walk_is_periodic():
    even, odd = build_topology("ring", nodes=4), build_topology("ring", nodes=5)
    with pytest.raises(InputError, match="periodic"):
        mixing_weights(even, even.adjacency / 2)
    assert gap(odd, odd.adjacency / 2) == pytest.approx(1 - np.cos(np.pi / 5))


def test_fastest_converges_on_a_graph_with_bottlenecks_and_says_when_it_does_not(caplog, monkeypatch):
    topology = build_topology(nodes=80)
    best = gap(topology, "fastest")
    assert not caplog.text
    monkeypatch.setattr("streamtree.sim.topology.fastest_mixing._MOST_STEPS", 5)
    assert gap(topology, "fastest") < best
    assert "short" in caplog.text


def test_fastest_refuses_a_large_network():
    with pytest.raises(InputError, match="limited to 500 nodes"):
        mixing_weights(build_topology("ring", nodes=501), "fastest")
