"""What keeps a large network's set-up from being quadratic, beside the exact and slow ways."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import pdist, squareform

from streamtree._errors import InputError
from streamtree.sim import simulate
from streamtree.sim.topology import hops, spectrum
from streamtree.sim.topology.geometry import link_lengths
from streamtree.sim.topology.graph import build_topology
from streamtree.sim.topology.spanning import shortest_spanning_links
from streamtree.sim.topology.weights import mixing_weights

RANDOM = np.random.default_rng(0)
POINTS = {
    "one": np.zeros((1, 2)),
    "one place": np.ones((40, 2)),
    "even": RANDOM.random((400, 2)),
    "in space": RANDOM.random((300, 3)),
    "far clusters": RANDOM.random((400, 2)) + 100 * RANDOM.random((13, 2))[RANDOM.integers(13, size=400)],
    "ties and repeats": RANDOM.integers(15, size=(400, 2)).astype(float),
    "on a line": np.outer(RANDOM.exponential(size=200) ** 4, [1, 2]),
}


@pytest.mark.parametrize("kind", POINTS)
def test_the_spanning_tree_is_as_short_as_that_of_all_distances(kind):
    points = POINTS[kind]
    n = len(points)
    links = shortest_spanning_links(points)
    assert len(links) == n - 1
    assert csgraph.connected_components(sparse.csr_array((np.ones(n - 1), tuple(links.T)), (n, n)))[0] == 1
    # Adding 1 keeps a distance of zero from meaning no link.
    expected = csgraph.minimum_spanning_tree(squareform(pdist(points) + 1)).data - 1
    np.testing.assert_allclose(np.sort(link_lengths(points, links)), np.sort(expected), atol=1e-9)


@pytest.mark.parametrize("name", ["geometric", "small-world", "grid", "ring", "line", "star"])
def test_the_estimates_of_a_large_graph_are_near_the_exact_figures(name, monkeypatch):
    topology = build_topology(name, nodes=2000)
    weights = mixing_weights(topology)
    second_largest, smallest = spectrum.spectrum(weights)
    radius = topology.hops_from(topology.centre).max()
    monkeypatch.setattr(hops, "MOST_NODES_FOR_EXACT", 1000)
    monkeypatch.setattr(spectrum, "MOST_NODES_FOR_EXACT", 1000)
    monkeypatch.setattr(spectrum, "_SMOOTH_STEPS", 400)
    estimate = spectrum.spectrum(weights)
    assert 1 - estimate[0] == pytest.approx(1 - second_largest, rel=0.05)
    assert estimate[1] == pytest.approx(smallest, abs=1e-3)
    assert topology.hops_from(hops.find_centre(topology.adjacency)).max() <= radius + 1


def test_the_centre_of_a_long_ring_takes_few_searches(monkeypatch):
    sources = []
    search = hops.hops
    monkeypatch.setattr(hops, "hops", lambda graph, batch: sources.extend(batch) or search(graph, batch))
    assert build_topology("ring", nodes=12_000).centre == 0
    assert 0 < len(sources) <= 128


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"nodes": 200_001}, "limit is 200,000"),
        ({"nodes": 100_000, "topology": "complete"}, "limit is 1,000,000"),
        ({"nodes": 100_000, "weights": "fastest"}, "limited to 500 nodes"),
        ({"nodes": 100_000, "weights": "weights.csv"}, "limited to 10,000 nodes"),
    ],
)
def test_what_is_too_large_is_refused_before_the_rows_are_read(settings, cause):
    with pytest.raises(InputError, match=cause):
        simulate("no-such-file.csv", **settings)
