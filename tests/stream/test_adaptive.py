import numpy as np
import pytest

from streamtree import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier
from streamtree.data import LED, SEA, Hyperplane
from streamtree.stream.drift.detection import BATCH_COLUMNS, DRIFT_COLUMNS, DROP, SPROUT, SWAP, WAIT, judge

KINDS = HoeffdingTreeClassifier, HoeffdingAdaptiveTreeClassifier


@pytest.mark.parametrize("stream", [Hyperplane, LED])
def test_it_recovers_from_a_drift_where_the_plain_tree_lags(stream):
    X, y = stream(rows=40_000, drift="abrupt").arrays()
    plain, adaptive = (kind().prequential(X, y) == y for kind in KINDS)
    assert adaptive[21_000:24_000].mean() > adaptive[16_000:20_000].mean() - 0.03
    assert adaptive[21_000:24_000].mean() > plain[21_000:24_000].mean() + 0.1


@pytest.mark.parametrize("stream", [SEA, Hyperplane, LED])
def test_it_costs_little_without_drift(stream):
    X, y = stream().arrays()
    plain, adaptive = ((kind().prequential(X, y) == y).mean() for kind in KINDS)
    assert adaptive > plain - 0.005


def two_regions(n_rows, changed):
    """Region "a" is the larger, and only the small region "b" ever changes its rule."""
    rng = np.random.default_rng(n_rows)
    in_b, x = rng.random(n_rows) < 0.3, rng.random(n_rows)
    y = np.where(in_b, 2 + ((x > 0.5) ^ changed), x > 0.875)
    return {"region": np.where(in_b, "b", "a"), "x": x}, y


def test_only_the_part_that_drifted_is_replaced():
    tree = HoeffdingAdaptiveTreeClassifier(leaf_prediction="mc")
    tree.learn_many(*two_regions(20_000, changed=False))
    before = tree.to_rules()
    tree.learn_many(*two_regions(3000, changed=True))
    assert tree.to_rules() != before
    assert tree.to_rules().splitlines()[0] == before.splitlines()[0]
    X, y = two_regions(1000, changed=True)
    assert (tree.predict_many(X) == y).mean() > 0.98
    assert tree.n_leaves == tree.to_rules().count(":")


def test_an_alternative_answers_for_a_while_and_the_tree_is_kept():
    X, tree = np.random.default_rng(0).random((5000, 1)), HoeffdingAdaptiveTreeClassifier()
    y = X[:, 0] > 0.5
    tree.learn_many(X, y)
    structure = tree._tree.structure()
    tree.learn_many(X[:45], ~y[:45])
    assert tree.predict_one({0: 0.9}) is False
    assert "an alternative" in tree.debug_one({0: 0.9})
    tree.learn_many(X[:20], y[:20])
    assert tree.predict_one({0: 0.9}) is True
    assert tree._tree.structure() == structure


def test_endless_drift_leaks_no_memory(weather):
    tree, sizes = HoeffdingAdaptiveTreeClassifier(grace_period=50, tau=0.2), []
    for _ in range(30):
        tree.learn_many(*weather)
        assert tree._tree.n_slots == len(tree._tree.leaves(alternatives=True))
        sizes.append(len(tree._tree.feature) + len(tree._tree.category_sets))
    assert max(sizes) < 20_000


def verdicts(batches, on_trial):
    drift_stats, found = np.zeros(DRIFT_COLUMNS), []
    for batch in batches:
        drift_stats[:BATCH_COLUMNS] = batch
        found.append(judge(drift_stats, on_trial, 1.0))
    return found


@pytest.mark.kernels
@pytest.mark.parametrize("size", [40, 2000])
def test_the_alarm_takes_batches_of_any_size(size):
    steady = [(size, 0.1 * size, 0, 0)] * 20
    assert set(verdicts(steady + [(size, 0, 0, 0)] * 5, on_trial=False)) == {WAIT}
    assert verdicts([*steady, (size, 0.4 * size, 0, 0)], on_trial=False)[-1] == SPROUT


def test_a_trial_ends_in_a_swap_only_for_a_clear_lead():
    assert verdicts([(100, 30, 20, 5)] * 5, on_trial=True) == [WAIT] * 4 + [SWAP]
    assert verdicts([(1000, 300, 50, 50)] * 11, on_trial=True) == [WAIT] * 10 + [DROP]


def test_a_new_alarm_replaces_only_an_alternative_that_has_had_time_and_is_behind():
    def rising(wins):
        return [(500, errors, wins, 10) for errors in (50, 200, 200, 200)]

    assert verdicts(rising(wins=5), on_trial=True) == [WAIT] * 3 + [SPROUT]
    assert verdicts(rising(wins=15), on_trial=True) == [WAIT] * 4
