"""Nodes that share memory and calls do just what nodes do that each run alone."""

import numpy as np
import pytest

from streamtree.data import SEA
from streamtree.models.decider import Pace
from streamtree.protocol import Deployment
from streamtree.protocol.node import node_state, replica_of
from streamtree.protocol.registry import find_protocol
from streamtree.sim import world as worlds
from streamtree.sim.results.tables import ledger_of
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

pytestmark = pytest.mark.kernels

QUICK = {"tau": 0.3, "grace_period": 50}
STORM = [
    {"kind": "join", "at": 5, "nodes": [7]},
    {"kind": "crash", "at": 12.5, "until": 20, "root": True},
    {"kind": "crash", "at": 15, "until": 18, "nodes": [2], "keep_memory": True},
    {"kind": "partition", "at": 30, "until": 60},
]
MEASURES = (
    "predicted",
    "observed",
    "sample_correct",
    "sample_absolute_error",
    "tree_ids",
    "leaves",
    "energy_j",
)


def drifting():
    X, y = SEA(rows=8000).arrays()
    return X, np.where(np.arange(8000) < 3000, y, 1 - y)


def partly_labelled():
    X, y = SEA(rows=8000).arrays()
    return X, [None if index % 7 == 0 else label for index, label in enumerate(y.tolist())]


CASES = {
    "calm": {"tree": QUICK | {"leaf_prediction": "nba"}, "personal": False, "settle_periods": 70},
    "storm": {"source": "agrawal", "faults": STORM, "radio": {"loss": 0.2}},
    "storm, nba": {"tree": QUICK | {"leaf_prediction": "nba"}, "faults": STORM},
    "many rows a period": {"period": 800, "tree": QUICK | {"class_weight": "balanced"}},
    "unlabelled rows": {"source": partly_labelled()},
    "late and scarce": {"label_delay": 7, "labelled": 0.8, "faults": STORM[:3], "rows": 4000},
    "scarce": {"labelled": 0.5, "period": 1600},
    "late numbers": {"source": "friedman", "label_delay": 3, "rows": 2000},
    "late, uncorrected": {"label_delay": 3, "rows": 3000, "personal": False, "adaptive": True},
    "clocks": {"clocks": {"offset_s": 500, "drift_ppm": 150_000}, "faults": STORM, "settle_periods": 50},
    "batteries": {"radio": {"battery_j": 0.03}},
    "budget": {"budget": 60.0},
    "adaptive": {"source": drifting(), "adaptive": True, "faults": STORM},
    "regression": {"source": "friedman", "regression": True, "rows": 4000, "faults": STORM[:2]},
    "forest": {"model": "forest", "tree": QUICK | {"n_models": 2}, "rows": 3000, "faults": STORM[:2]},
}


def world_of(**settings):
    return build_world(make_scenario({"rows": 8000, "nodes": 8, "period": 100, "tree": QUICK} | settings))


def one_event_at_a_time(kind):
    """A crowd calls the events of a class that overrides them, and never lets such nodes sleep."""

    class Overriding(kind):
        name = kind.name

        def predict(self, X):
            return super().predict(X)

    return Overriding


def play(world, protocol, alone):
    """The run, and every message that was given to the radio. Nodes that are `alone` share no memory."""
    kind = find_protocol(protocol)
    with pytest.MonkeyPatch.context() as patch:
        if alone:
            patch.setattr(Deployment, "_pooled", lambda deployment: deployment)
        run = Run(world, one_event_at_a_time(kind) if alone else kind)
    link_layer = run.network.link_layer
    send = link_layer.send
    trace = []

    def noting(sender, message):
        trace.append((link_layer.clock.now, sender, message))
        send(sender, message)

    link_layer.send = noting
    return run.play(), trace


@pytest.mark.parametrize(
    ("protocol", "case"),
    [("exact", case) for case in CASES]
    + [(protocol, "storm, nba") for protocol in ("central", "consensus", "sampled")]
    + [("local", case) for case in ("late and scarce", "late numbers", "late, uncorrected")]
    + [("gossip", "late and scarce")],
)
def test_a_crowd_has_the_trace_and_results_of_nodes_that_run_alone(protocol, case):
    world = world_of(**CASES[case])
    crowd, crowd_trace = play(world, protocol, alone=False)
    alone, alone_trace = play(world, protocol, alone=True)

    assert crowd.leaves.max() > 1 or protocol == "gossip"
    assert crowd_trace == alone_trace
    for name in MEASURES:
        np.testing.assert_array_equal(getattr(crowd, name), getattr(alone, name), name)
    assert ledger_of(crowd) == ledger_of(alone)
    for ours, theirs in zip(crowd.network.nodes, alone.network.nodes, strict=True):
        np.testing.assert_equal(node_state(ours), node_state(theirs))


def test_nodes_that_run_alone_share_no_leaves():
    run = play(world_of(rows=800), "exact", alone=True)[0]
    assert len({id(replica_of(node).own.pool) for node in run.network.nodes}) == 8


def test_a_node_has_leaves_of_its_own_only_where_it_has_had_rows():
    world = world_of(nodes=300, rows=3000, period=300, personal=False)
    replicas = [replica_of(node) for node in Run(world, find_protocol("exact")).play().network.nodes]
    with_rows = sum(rows > 0 for replica in replicas for rows in replica.own_rows().values())
    n_leaves = len(replicas[0].keys)

    assert len({id(replica.keyed) for replica in replicas}) == 1
    assert with_rows < 0.6 * 300 * n_leaves
    # The others are shared leaves, of this version and of those before it.
    assert with_rows < replicas[0].own.pool.n_used < with_rows + 10 * n_leaves


def test_a_lone_node_gives_back_the_leaves_of_old_versions():
    [node, *_] = play(world_of(), "exact", alone=True)[0].network.nodes
    replica = replica_of(node)
    assert replica.version.revision > 5
    assert replica.own.pool.n_used <= 2 * len(replica.keys) + 1


def test_a_large_network_scores_each_node_on_a_share_of_the_sample(monkeypatch):
    whole = Run(world_of(nodes=40), find_protocol("exact")).play()
    monkeypatch.setattr(worlds, "_MOST_SAMPLE_PREDICTIONS", 40 * 800)
    shared_out = Run(world_of(nodes=40), find_protocol("exact")).play()

    assert shared_out.sample_rows.sum() < 0.12 * whole.sample_rows.sum()
    accuracy = [run.sample_correct.sum() / run.sample_rows.sum() for run in (whole, shared_out)]
    assert accuracy[1] == pytest.approx(accuracy[0], abs=0.005)


def test_a_node_decides_on_its_own_tree_although_others_have_larger_ones():
    # Labels that are noise make a leaf consider a guess, for which it looks through its tree's nodes.
    random = np.random.default_rng(0)
    run = play(world_of(source="led", tree={"grace_period": 50}, rows=4000), "exact", alone=False)[0]
    behind = run.network.nodes[0].setup.deployment._factory()
    behind.observe(random.integers(0, 2, (100, 24)).astype(float), random.integers(0, 10, 100, np.int32))
    decision = behind.decider.decide(behind.summarise(behind.keys), 1, Pace(False, 1))
    assert run.leaves.max() > 1 and not decision.update.is_empty
