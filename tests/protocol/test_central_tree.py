"""The network's tree beside that of one learner with all the rows."""

import numpy as np
import pytest

from streamtree import HoeffdingTreeClassifier
from streamtree.data import SEA
from streamtree.models.tree.blueprint import Blueprint
from streamtree.protocol.node import replica_of
from streamtree.protocol.registry import find_protocol
from streamtree.sim import simulate
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world
from streamtree.stream.growth.learner import predict_then_learn, try_split
from streamtree.stream.growth.passes import COUNT

TREE = {"tau": 0.1, "grace_period": 100}


def mixed_columns():
    random = np.random.default_rng(3)
    level, wind = random.normal(1000, 5, 12_000), random.choice(list("NESW"), 12_000)
    rain = (level < 1000) ^ (wind == "S") ^ (random.random(12_000) < 0.1)
    level[random.random(12_000) < 0.1] = np.nan
    return {"level": level, "wind": wind, "noise": random.lognormal(0, 3, 12_000)}, rain


SOURCES = {"sea": "sea", "hyperplane": "hyperplane", "led": "led", "mixed": mixed_columns()}


def play(name, **settings):
    """The run, and the leaves that were checked in each period."""
    checks = {}

    class Watched(find_protocol(name)):
        def _decide(self, totals, period):
            checks.setdefault(period, []).extend(replica_of(self).keyed.node_of[key] for key in totals.keys)
            return super()._decide(totals, period)

    world = build_world(make_scenario({"rows": 12_000, "tree": TREE, "settle_periods": 3} | settings))
    return Run(world, Watched).play(), checks


def central_learner(world, leaves_to_check):
    """It holds all the rows, and knows nothing of messages."""
    blueprint = Blueprint(world.deployment.schema, world.deployment.settings)
    tree = blueprint.blank_tree()
    for period in range(world.n_periods):
        rows = world.rows[np.flatnonzero(world.row_periods == period)]
        predict_then_learn(tree, rows.X, rows.y, np.ones(len(rows)), blueprint.tie_ranks, COUNT)
        for leaf in leaves_to_check(tree, period):
            try_split(tree, leaf, blueprint.tie_ranks)
    return tree


def assert_all_hold_the_central_tree(run, checks):
    expected = central_learner(run.world, lambda tree, period: checks.get(period, [])).structure()
    assert expected.count(None) >= 5
    assert {replica_of(node).tree.structure() for node in run.network.nodes} == {expected}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("nodes, sharing", [(1, "even"), (12, "even"), (12, "label-skew")])
def test_exact_grows_the_tree_of_a_learner_that_checks_at_the_same_moments(source, nodes, sharing):
    assert_all_hold_the_central_tree(*play("exact", source=SOURCES[source], nodes=nodes, sharing=sharing))


def test_exact_stays_exact_through_loss_duplicates_and_reordering():
    assert_all_hold_the_central_tree(*play("exact", radio={"loss": 0.2, "duplicate": 0.3, "reorder": 0.3}))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("lazy", [True, False])
def test_with_enough_rounds_consensus_grows_it_too(source, lazy):
    network = {"nodes": 5, "topology": "ring", "rounds": 20, "period": 1000, "period_s": 3600}
    assert_all_hold_the_central_tree(
        *play("consensus", source=SOURCES[source], protocol={"lazy": lazy, "rounding": 0}, **network)
    )


@pytest.mark.parametrize("name", ["central", "consensus", "consensus-printed", "exact"])
def test_one_node_grows_the_tree_of_a_learner_that_checks_after_each_period(name):
    def past_their_grace(tree, period):
        return [leaf for leaf in tree.leaves() if tree.weight_until_check[leaf] <= 0]

    run, _ = play(name, nodes=1)
    assert (
        replica_of(run.network.nodes[0]).tree.structure()
        == central_learner(run.world, past_their_grace).structure()
    )
    assert run.leaves[-1, 0] >= 5
    assert run.network.link_layer.traffic.sent_bytes == [0]


def test_one_local_node_is_the_classifier():
    X, y = SEA(rows=12_000).arrays()
    tree = HoeffdingTreeClassifier(**TREE)
    predicted = tree.prequential(X.astype(np.float32), y)
    result = simulate((X, y), nodes=1, protocols=["local"], tree=TREE, personal=False)
    assert result.trees["local"][0].to_rules() == tree.to_rules()
    assert result.summary["correct"][0].as_py() == (predicted == y).sum()


def test_as_printed_the_trees_part_ways_and_split_late():
    def summary(**options):
        protocol = {"lazy": False, "accelerate": False} | options
        result = simulate(rows=15_000, nodes=8, rounds=1, tree=TREE, protocols="consensus", protocol=protocol)
        return result.to_dict()["protocols"]["consensus"]

    mended, no_agreement, no_size = summary(), summary(agree=False), summary(network_size="ignored")
    assert mended["distinct_trees"] == 1 < no_agreement["distinct_trees"]
    assert no_size["leaves"] < mended["leaves"] / 3
