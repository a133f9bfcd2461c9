"""Routes, repair and budgets, seen in whole runs."""

import numpy as np
import pytest

from streamtree.protocol import find_protocol
from streamtree.protocol.budget import wait_for_parts
from streamtree.protocol.routing.spanning import shuffled_rank
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world


def play(protocol, /, **settings):
    usual = {"rows": 10_000, "sharing": "label-skew", "tree": {"leaf_prediction": "mc", "tau": 0.1}}
    world = build_world(make_scenario(usual | {"protocols": [protocol], "personal": False} | settings))
    return Run(world, find_protocol(protocol)).play()


def places(run):
    return [node.spanning_tree for node in run.network.nodes]


def accuracy(run):
    return run.sample_correct.sum() / run.sample_rows.sum()


def test_without_loss_routes_are_shortest_paths():
    run = play("central", nodes=30, rows=2000)
    topology = run.world.topology
    assert [place.hops for place in places(run)] == topology.hops_from(topology.centre).tolist()


@pytest.mark.parametrize("bad", [[0, 1], [0, 2], [1, 2]])
def test_a_needless_bad_link_is_left_alone(bad):
    triangle = {"nodes": 3, "topology": "complete"}
    run = play("exact", radio={"link_losses": [{"between": bad, "loss": 0.9}]}, **triangle)
    assert set(bad) not in [{index, place.parent} for index, place in enumerate(places(run))]
    calm = play("exact", **triangle)
    assert np.ptp(run.sent_bytes[5:].sum(axis=1)) < 3 * np.ptp(calm.sent_bytes[5:].sum(axis=1))


@pytest.mark.parametrize("protocol", ["exact", "central"])
def test_only_a_lost_root_starts_an_election(protocol):
    ring = {"nodes": 12, "topology": "ring", "rows": 15_000}
    (root,) = [index for index, place in enumerate(places(play(protocol, **ring))) if place.is_root]
    mended = play(protocol, faults=[{"kind": "crash", "nodes": [(root + 2) % 12], "at": 4.3}], **ring)
    beyond = places(mended)[(root + 3) % 12]
    assert (beyond.stamp.term, beyond.hops) == (0, 9)
    elected = play(protocol, faults=[{"kind": "crash", "root": True, "at": 4.3}], **ring)
    assert {place.stamp.term for index, place in enumerate(places(elected)) if index != root} == {1}


@pytest.mark.parametrize("protocol", ["exact", "consensus"])
def test_bursts_of_loss_do_not_stop_the_tree(protocol):
    calm = play(protocol, nodes=25)
    hurt = play(protocol, nodes=25, radio={"loss": 0.3, "burst_frames": 20})
    assert len(set(hurt.tree_ids[-1])) == 1
    assert accuracy(hurt) > accuracy(calm) - 0.02


def test_spare_segments_keep_the_cost_of_consensus_down_under_scattered_loss():
    settings = {"nodes": 8, "topology": "complete", "source": "agrawal", "rows": 4000}
    calm, hurt = play("consensus", **settings), play("consensus", radio={"loss": 0.2}, **settings)
    assert hurt.sent_bytes[-1].sum() < 4 * calm.sent_bytes[-1].sum()


def test_consensus_stays_in_step_where_one_missed_proposal_would_part_it():
    run = play("consensus", nodes=8, topology="line", radio={"loss": 0.3, "burst_frames": 10})
    assert (run.tree_ids != run.tree_ids[:, :1]).any(axis=1).sum() <= 1


def test_rows_do_not_circle_in_a_loop_after_the_sink_has_died():
    crash = {"kind": "crash", "root": True, "at": 4}
    run = play("central", rows=5000, radio={"loss": 0.3, "burst_frames": 4}, faults=[crash])
    sent = np.diff(run.sent_bytes.sum(axis=1))
    # The rows of the periods without a sink all go at once when there is a new one.
    assert sent[3:].max() < 20 * sent[:3].mean()


def test_a_long_message_gets_through_a_radio_that_gives_up_soon():
    led = {"source": "led", "nodes": 8}
    hurt = play("exact", radio={"loss": 0.3, "max_tries": 4, "first_frame_tries": 4}, **led)
    assert hurt.leaves[-1].min() >= play("exact", **led).leaves[-1].min() - 1 > 3


def test_beacons_back_off_across_a_lasting_partition():
    cut = {"kind": "partition", "at": 2}
    run = play("exact", nodes=8, topology="line", rows=1000, settle_periods=520, faults=[cut])
    sent = run.sent_bytes.sum(axis=1)
    assert (sent[520] - sent[270]) / 250 < (sent[40] - sent[10]) / 30 / 3


@pytest.mark.parametrize("protocol", ["exact", "consensus", "central"])
def test_nodes_need_no_shared_clock(protocol):
    skewed = play(protocol, nodes=10, clocks={"offset_s": 1e6, "drift_ppm": 200})
    calm = play(protocol, nodes=10)
    assert len(set(skewed.tree_ids[-1])) == 1
    assert skewed.leaves[-1, 0] >= 0.7 * calm.leaves[-1, 0]
    assert skewed.sent_bytes[-1].sum() < 2.5 * calm.sent_bytes[-1].sum()


@pytest.mark.parametrize("protocol, budget", [("exact", 40), ("consensus", 250)])
def test_a_budget_is_kept_and_still_grows_a_tree(protocol, budget):
    settings = {"nodes": 10, "rows": 30_000, "period": 200}
    free, frugal = play(protocol, **settings), play(protocol, budget=budget, **settings)
    periods = frugal.world.n_periods
    assert frugal.sent_bytes[-1].max() / periods <= budget < free.sent_bytes[-1].mean() / periods
    assert frugal.leaves[-1, 0] > 3


def test_consensus_saves_for_its_first_episode():
    settings = {"nodes": 10, "rows": 30_000, "period": 200}
    frugal = play("consensus", budget=10, **settings | {"protocol": {"guard": False}})
    busiest_bytes = frugal.sent_bytes.max(axis=1)
    assert busiest_bytes[9] <= 10 * 10
    assert frugal.leaves[-1, 0] > 1


def test_a_collection_of_more_parts_is_saved_for_longer():
    assert [wait_for_parts(10, 4, n_next) for n_next in (0, 5, 10)] == [10, 10, 20]
    assert wait_for_parts(10, 0, 3) == 10
    assert wait_for_parts(0, 1, 30) == 0


def test_a_million_nodes_have_distinct_ranks():
    indices = [*range(70_000), *range(990_000, 1_000_000)]
    assert len({shuffled_rank(index) for index in indices} - {0}) == len(indices)
