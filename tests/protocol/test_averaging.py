import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.data.rows import Schema
from streamtree.models.summary import Summary
from streamtree.models.tree.model import SharedHoeffdingTree
from streamtree.protocol.algorithms.averaging import Averaging
from streamtree.protocol.algorithms.rounds import steps
from streamtree.sim.topology.graph import build_topology
from streamtree.sim.topology.spectrum import spectrum
from streamtree.sim.topology.weights import mixing_weights

MODEL = SharedHoeffdingTree.factory(Schema(("x",), (None,), (0, 1)), {})()
shapes = st.sampled_from(["ring", "star", "grid", "geometric"])


def average(weights, values, schedule, arrives_in=lambda round_, sender, hearer: round_, rounding=0):
    """Nodes joined in memory, in lock step. A link's changes come in order, and any left come at the end."""
    schedule = list(schedule)
    links = [{j: w for j, w in enumerate(row) if w and j != i} for i, row in enumerate(weights.toarray())]
    nodes = [
        Averaging(MODEL.codec, link, Summary((), np.array([value]), np.empty((0, 0))), schedule)
        for link, value in zip(links, values, strict=True)
    ]
    told = [[] for _ in nodes]
    for now in range(1, len(schedule) + 1):
        for node, changes in zip(nodes, told, strict=True):
            changes.append(change := node.change_to_tell())
            if rounding:
                change.tallies[:] = rounding * np.rint(change.tallies / rounding)
            node.tell(change)
        for sender, link in enumerate(links):
            for hearer in link:
                heard = nodes[hearer].rounds_heard(sender)
                while heard < now and min(arrives_in(heard + 1, sender, hearer), len(schedule)) <= now:
                    if arrives_in(heard + 1, sender, hearer) == np.inf:
                        break
                    nodes[hearer].hear(sender, told[sender][heard])
                    heard += 1
    return np.array([node.estimate().tallies[0] for node in nodes])


def network(shape, nodes, seed=0):
    weights = mixing_weights(build_topology(shape, nodes=nodes, seed=seed))
    return weights, np.random.default_rng(seed).uniform(0, 100, nodes)


@given(shapes, st.integers(2, 10), st.integers(1, 8))
def test_without_loss_the_rounds_give_powers_of_the_weights(shape, nodes, rounds):
    weights, values = network(shape, nodes)
    expected = np.linalg.matrix_power(weights.toarray(), rounds) @ values
    np.testing.assert_allclose(average(weights, values, steps(rounds, None)), expected)


@given(shapes, st.integers(2, 10), st.integers(0, 99), st.booleans())
def test_the_total_is_kept_however_late_and_coarse_the_changes_are(shape, nodes, seed, accelerated):
    weights, values = network(shape, nodes, seed)
    delays = np.random.default_rng(seed).integers(0, 4, (9, nodes, nodes))
    schedule = steps(8, spectrum(weights) if accelerated else None)
    means = average(weights, values, schedule, lambda *which: which[0] + delays[which], rounding=7.0)
    np.testing.assert_allclose(means.sum(), values.sum())


def test_rounded_changes_bring_nodes_within_a_step_of_the_true_mean():
    weights, values = network("grid", 9)
    np.testing.assert_allclose(
        average(weights, values, steps(60, None), rounding=0.5), values.mean(), atol=0.5
    )


@pytest.mark.parametrize("last_round", [0, 3])
def test_the_weight_of_a_silent_neighbour_stays_with_the_node(last_round):
    def arrives_in(round_, sender, hearer):
        return np.inf if 0 in (sender, hearer) and round_ > last_round else round_

    weights, values = network("ring", 6)
    means = average(weights, values, steps(200, None), arrives_in)
    np.testing.assert_allclose(means[1:], (values.sum() - means[0]) / 5)
    assert (means[0] == values[0]) == (last_round == 0)


def test_acceleration_mixes_a_ring_far_faster():
    weights, values = network("ring", 16)
    plain, fast = (average(weights, values, steps(16, s)).std() for s in (None, spectrum(weights)))
    assert fast < plain / 10
