import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from streamtree._errors import InputError
from streamtree.sim.topology.graph import build_topology
from streamtree.sim.topology.shapes import SHAPE_NAMES


@pytest.mark.parametrize("name", SHAPE_NAMES)
@pytest.mark.parametrize("n", [1, 2, 3, 7, 20])
def test_every_named_topology_is_connected_and_drawable(name, n):
    topology = build_topology(name, nodes=n)
    graph = nx.Graph(topology.adjacency)
    assert list(graph) == list(range(n))
    assert nx.is_connected(graph)
    assert topology.neighbours == tuple(tuple(sorted(set(graph[i]) - {i})) for i in range(n))
    assert len(np.unique(topology.layout().round(6), axis=0)) == n
    np.testing.assert_array_equal(topology.layout(), topology.layout())


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("Ring", nx.cycle_graph(12)),
        ("LINE", nx.path_graph(12)),
        ("grid", nx.grid_2d_graph(3, 4)),
        ("star", nx.star_graph(11)),
        (" complete", nx.complete_graph(12)),
    ],
)
def test_shapes_match_networkx(name, twin):
    assert build_topology(name, nodes=12).neighbours == build_topology(twin).neighbours


@pytest.mark.parametrize("name", ["geometric", "Small_World"])
@pytest.mark.parametrize(("n", "degree"), [(20, None), (49, 4), (1000, None)])
def test_random_topologies_keep_their_degree_and_follow_the_seed(name, n, degree):
    first, again, other = (build_topology(name, nodes=n, degree=degree, seed=seed) for seed in (1, 1, 2))
    assert 2 * len(first.links) / n == (degree or 6)
    assert nx.is_connected(nx.Graph(first.adjacency))
    assert first == again != other


def test_geometric_links_are_a_shortest_spanning_tree_and_the_shortest_others():
    topology = build_topology(nodes=80, degree=3)
    distance = squareform(pdist(topology.positions))
    spanning = {tuple(sorted(edge)) for edge in nx.minimum_spanning_tree(nx.Graph(distance)).edges}
    others = sorted(set(nx.complete_graph(80).edges) - spanning, key=distance.__getitem__)
    assert set(map(tuple, topology.links.tolist())) == spanning | set(others[: 120 - 79])


@given(st.sampled_from(SHAPE_NAMES), st.integers(1, 90), st.integers(0, 99))
def test_centre_and_hops_match_all_pairs(name, n, seed):
    topology = build_topology(name, nodes=n, seed=seed)
    distance = nx.floyd_warshall_numpy(nx.Graph(topology.adjacency))
    assert topology.centre == min(range(n), key=lambda i: (distance[i].max(), distance[i].sum()))
    np.testing.assert_array_equal(topology.hops_from(seed % n), distance[seed % n])


@given(st.permutations([("s10", "s2"), ("s2", "S3"), ("s1", "s10"), ("s2", "s1")]))
def test_the_order_of_edges_changes_nothing(edges):
    topology = build_topology(nx.Graph(edges))
    assert topology.names == ("s1", "s2", "S3", "s10")
    assert topology.neighbours == ((1, 3), (0, 2, 3), (1,), (0, 1))


def test_a_named_topology_takes_the_names_of_the_data_in_any_order():
    assert build_topology(names=[10, 9, 2]) == build_topology(names=[2, 10, 9], nodes=3)
    assert build_topology(names=["10", "9", "2"]).names == ("2", "9", "10")


def test_names_match_as_text_and_further_nodes_relay():
    topology = build_topology(nx.path_graph(["7", "008", "relay", "Perth"]), names=[7, 8.0, "perth"])
    assert [topology.names[i] for i in topology.indices_of([7, 8.0, "perth"])] == ["7", "008", "Perth"]
    assert len(topology) == 4


def test_two_names_never_share_a_node():
    with pytest.raises(InputError, match="no node A"):
        build_topology(nx.path_graph(["a", "b"]), names=["A", "a"])


def test_directions_loops_and_repeats_are_set_aside(caplog):
    assert build_topology(nx.MultiDiGraph([(0, 1), (0, 1), (1, 1), (2, 1)])) == build_topology(
        "line", nodes=3
    )
    assert "both directions" in caplog.text


def test_positions_come_from_the_attribute_pos():
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, {0: (1, 2), 1: (3, 4)}, "pos")
    assert build_topology(graph).positions.tolist() == [[1, 2], [3, 4]]
    assert build_topology(nx.path_graph(3)).positions is None


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        (nx.Graph([(0, 1), (1, 2), (3, 4)]), {}, r"2 components, \{3, 4\}, \{0, 1, 2\}"),
        (nx.Graph(), {}, "at least one node"),
        (nx.Graph([(7, "7")]), {}, "same name"),
        (nx.path_graph(3), {"nodes": 4}, "topology has 3"),
        (nx.path_graph(3), {"names": [1, 5]}, "no node 5"),
        ("ring", {"nodes": 4, "names": "abc"}, "names 3"),
        ("ring", {"nodes": 0}, "at least one node"),
        ("ring", {"nodes": 2.5}, "whole number"),
        ("ring", {"nodes": 10**12}, "limit is 200,000"),
        ("complete", {"nodes": 5000}, "limit is 1,000,000"),
        ("geometric", {"nodes": 200_000, "degree": 12}, "limit is 1,000,000"),
        ("ring", {"degree": 4}, "degree applies only"),
        ("ring", {"radio_range": 4}, "file of positions"),
        ("geometric", {"degree": 1}, "at least 2"),
        ("geometric", {"degree": float("nan")}, "at least 2"),
        ("small-world", {"degree": 5}, "even degree"),
        ("rnig", {}, "neither a file nor one of geometric"),
        ([(0, 1)], {}, "not a list"),
    ],
)
def test_mistakes_are_named(spec, options, cause):
    with pytest.raises(InputError, match=cause):
        build_topology(spec, **options)
