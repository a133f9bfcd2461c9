import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamtree.data.rows import Schema
from streamtree.protocol.algorithms.averaging import Averaging, steps
from streamtree.protocol.model import Summary
from streamtree.protocol.models.tree.model import SharedHoeffdingTree
from streamtree.sim.topology.graph import build_topology
from streamtree.sim.topology.spectrum import spectrum
from streamtree.sim.topology.weights import mixing_weights

MODEL = SharedHoeffdingTree.factory(Schema(("x",), (None,), (0, 1)), {})()
shapes = st.sampled_from(["ring", "star", "grid", "geometric"])


def average(weights, values, schedule, is_lost=lambda round_, sender, hearer: False):
    """Nodes joined in memory, in lock step."""
    links = [{j: w for j, w in enumerate(row) if w and j != i} for i, row in enumerate(weights.toarray())]
    nodes = [
        Averaging(MODEL, link, Summary((), np.array([value]), np.empty((0, 0))))
        for link, value in zip(links, values, strict=True)
    ]
    for round_, step in enumerate(schedule, 1):
        sent = [node.advance(step) for node in nodes]
        for sender, link in enumerate(links):
            for hearer in link:
                if not is_lost(round_, sender, hearer):
                    nodes[hearer].hear(sender, round_, sent[sender])
    return np.array([node.estimate().tallies[0] for node in nodes])


def network(shape, nodes, seed=0):
    weights = mixing_weights(build_topology(shape, nodes=nodes, seed=seed))
    return weights, np.random.default_rng(seed).uniform(0, 100, nodes)


@given(shapes, st.integers(2, 10), st.integers(1, 8))
def test_without_loss_the_running_sums_give_powers_of_the_weights(shape, nodes, rounds):
    weights, values = network(shape, nodes)
    expected = np.linalg.matrix_power(weights.toarray(), rounds) @ values
    np.testing.assert_allclose(average(weights, values, steps(rounds, None)), expected)


@given(shapes, st.integers(2, 10), st.integers(0, 99), st.booleans())
def test_one_good_round_makes_good_all_the_mass_that_was_lost(shape, nodes, seed, accelerated):
    (weights, values), random = network(shape, nodes, seed), np.random.default_rng(seed)
    schedule = steps(8, spectrum(weights) if accelerated else None)
    means = average(weights, values, schedule, lambda round_, *_: round_ < 8 and random.random() < 0.4)
    np.testing.assert_allclose(means.sum(), values.sum())


def test_nodes_reach_the_true_mean_through_loss():
    (weights, values), random = network("grid", 9), np.random.default_rng(1)
    means = average(weights, values, steps(300, None), lambda *_: random.random() < 0.3)
    np.testing.assert_allclose(means, values.mean(), rtol=1e-4)


def test_the_weight_of_a_silent_neighbour_stays_with_the_node():
    weights, values = network("ring", 6)
    means = average(weights, values, steps(200, None), lambda _, sender, hearer: 0 in (sender, hearer))
    np.testing.assert_allclose(means[1:], values[1:].mean())


def test_acceleration_mixes_a_ring_far_faster():
    weights, values = network("ring", 16)
    plain, fast = (average(weights, values, steps(16, s)).std() for s in (None, spectrum(weights)))
    assert fast < plain / 10
