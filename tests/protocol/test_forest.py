import numpy as np
import pytest
from msgspec.structs import replace

from streamtree import HoeffdingForestClassifier, HoeffdingForestRegressor
from streamtree._errors import InputError
from streamtree.models.decider import Pace
from streamtree.models.messages import MalformedMessage, Opaque, encode
from streamtree.protocol import Deployment, Schema, Setup, find_protocol
from streamtree.protocol.node import node_state, restore_node
from streamtree.sim import Result, simulate
from tests.fault_checks.seeds import check_seed

SCHEMA = Schema(("a", "b", "c"), (None, None, None), (0, 1))
SHARING = ("central", "sampled", "exact", "consensus")


def replica(**settings):
    return Deployment(SCHEMA, 2, model="forest", settings={"n_models": 3} | settings)._factory()


def rows(seed):
    X = np.random.default_rng(seed).random((1500, 3))
    return X, (X[:, 0] + X[:, 1] > 1).astype(np.int32)


def decided(model):
    model.observe(*rows(0))
    return model.decider.decide(model.summarise(model.decider.due_keys()), 1, Pace(True, 10))


@pytest.fixture(scope="module")
def result():
    return simulate(
        "sea",
        rows=5000,
        nodes=4,
        model="forest",
        tree={"n_models": 3},
        protocols=["local", *SHARING],
    )


def test_every_sharing_protocol_ends_with_one_grown_forest(result):
    for row in result.summary.to_pylist():
        assert row["accuracy"] > 0.8
        if row["protocol"] in SHARING:
            assert row["distinct_trees"] == 1
            assert row["leaves"] > 3


def test_a_forest_learns_from_late_labels_within_a_budget():
    late = simulate(
        "sea",
        rows=600,
        period=50,
        nodes=2,
        model="forest",
        tree={"n_models": 2},
        protocols=["exact"],
        label_delay=5,
        budget=500,
    )
    [row] = late.summary.to_pylist()
    assert row["accuracy"] > row["majority_accuracy"]


def test_a_saved_result_holds_each_nodes_forest(result, tmp_path):
    result.save(tmp_path / "result")
    stored = Result.load(tmp_path / "result")
    assert 'model = "forest"' in stored.scenario
    for node, forest in result.trees["exact"].items():
        assert type(forest) is HoeffdingForestClassifier
        assert stored.trees["exact"][node].vote_weights == forest.vote_weights


def test_an_update_a_snapshot_and_a_restart_give_the_same_forest():
    root, follower, late, restarted = (replica(adaptive=True) for _ in range(4))
    update = decided(root).update
    follower.decider.check(update)
    for model in root, follower:
        model.apply(update)
    late.restore(root.snapshot())
    restarted.load_state(root.state())
    assert len(set(root.keys)) == len(root.keys) > 3
    for model in follower, late, restarted:
        assert (model.version, model.structure(), model.keys) == (root.version, root.structure(), root.keys)
    np.testing.assert_array_equal(restarted.observe(*rows(1)), root.observe(*rows(1)))
    assert sum(root.account) == 3000


def test_a_forest_for_numbers_grows_alike_from_two_nodes_counts():
    schema = Schema(SCHEMA.features, SCHEMA.categories, (), regression=True)
    deployment = Deployment(schema, 2, model="forest", settings={"n_models": 3})
    root, other = deployment._factory(), deployment._factory()
    for period in range(1, 4):
        for index, model in enumerate((root, other)):
            X, _ = rows(2 * period + index)
            model.observe(X, np.abs(X[:, 0] - 0.5))
        totals = root.summarise(root.keys)
        sent = other.codec.encode(other.summarise(root.keys))
        root.codec.merge(totals, root.codec.decode(sent, totals.keys, len(totals.tallies)))
        update = root.decider.decide(totals, period, Pace(True, 10)).update
        other.decider.check(update)
        for model in root, other:
            model.apply(update)
    assert root.structure() == other.structure()
    assert type(other.estimator()) is HoeffdingForestRegressor
    assert np.abs(other.estimator().predict_many(X) - np.abs(X[:, 0] - 0.5)).mean() < 0.06


def test_messages_about_other_trees_are_refused():
    update = decided(replica()).update
    for changes in [(7, ())], [(0, ()), (0, ())], "text":
        with pytest.raises(MalformedMessage):
            replica().decider.check(replace(update, changes=Opaque(encode(changes))))
    with pytest.raises(MalformedMessage):
        replica().restore(replica(n_models=2).snapshot())


def test_an_unknown_setting_is_named_with_the_forests_own():
    with pytest.raises(InputError, match=r"no key `trees`.*n_models"):
        replica(trees=3)


@pytest.mark.parametrize("seed", range(3))
def test_faults(seed):
    check_seed(seed, 5, model="forest", tree={"n_models": 2})


def test_a_state_whose_correction_had_a_whole_forest_keeps_it():
    setup = Setup(0, (), (), Deployment(SCHEMA, 1, model="forest", settings={"n_models": 3}))
    earlier, restored = (find_protocol("exact")(setup) for _ in range(2))
    assert "trees" not in node_state(earlier)["correction"]["alone"]
    earlier._correction._alone = replica()
    earlier.observe(0, *rows(0))
    restore_node(restored, node_state(earlier))
    np.testing.assert_equal(node_state(restored)["correction"], node_state(earlier)["correction"])


def test_a_forest_of_more_segments_than_a_radio_can_queue_reaches_every_node():
    check_seed(0, model="forest")  # This seed has LoRa with 30% loss, and the snapshot takes about 90 frames.
