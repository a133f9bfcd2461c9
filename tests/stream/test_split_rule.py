"""The default split rule, beside the Hoeffding rule that a given `tau` selects."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtree import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier
from streamtree.data import Agrawal, Hyperplane
from streamtree.sim import simulate
from streamtree.sim.migrations import migrated


def learned(X, y, kind=HoeffdingTreeClassifier, **arguments):
    """Return the prequential accuracy and the number of leaves."""
    tree = kind(**arguments)
    return (tree.prequential(X, y) == y).mean(), tree.n_leaves


@pytest.mark.parametrize("kind", [HoeffdingTreeClassifier, HoeffdingAdaptiveTreeClassifier])
def test_a_tree_splits_sooner_where_a_linear_model_fails(kind):
    X, y = Agrawal(rows=20_000, seed=5).arrays()
    assert learned(X, y, kind)[0] > learned(X, y, kind, tau=0.05)[0] + 0.05


def test_a_tree_splits_less_where_a_linear_model_is_right():
    X, y = Hyperplane(seed=5).arrays()
    (accuracy, leaves), (timid_accuracy, timid_leaves) = learned(X, y), learned(X, y, tau=0.05)
    assert leaves < 0.7 * timid_leaves
    assert accuracy > timid_accuracy - 0.002


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0.05, 0.25), st.sampled_from(["gini", "info_gain"]))
def test_noise_is_not_split_where_the_hoeffding_rule_calls_a_tie(seed, share, criterion):
    rng = np.random.default_rng(seed)
    X, y = rng.random((4000, 2)), (rng.random(4000) < share).astype(int)
    assert learned(X, y, split_criterion=criterion, delta=1e-12)[1] == 1
    assert learned(X, y, split_criterion=criterion, delta=1e-12, tau=0.1)[1] > 1


def test_features_that_matter_only_together_are_found():
    X = np.random.default_rng(0).integers(2, size=(8000, 2))
    y = X[:, 0] ^ X[:, 1]
    assert (HoeffdingTreeClassifier().prequential(X, y) == y)[4000:].all()


@pytest.mark.parametrize("seed", [100, 101, 105])
def test_a_leaf_without_any_gain_guesses_at_a_feature_that_has_mattered(seed):
    # With these seeds, a quarter of the rows reach a leaf where salary and age matter only together.
    result = simulate("agrawal", rows=30_000, seed=seed, protocols=["exact"], score_from=20_000)
    assert result.summary["accuracy"][0].as_py() > 0.87


def test_delta_and_the_grace_period_still_hold_a_leaf_back():
    X, y = Agrawal(rows=6000, seed=5).arrays()
    leaves = learned(X, y)[1]
    assert 1 < learned(X, y, grace_period=2000)[1] < leaves
    assert learned(X, y, delta=1e-40)[1] < leaves


def test_only_the_printed_protocol_keeps_the_hoeffding_rule():
    def accuracies(**tree):
        protocols = ["consensus-printed", "exact"]
        result = simulate("agrawal", rows=6000, nodes=3, period=100, protocols=protocols, tree=tree)
        return result.summary["global_accuracy"].to_pylist()

    (printed, exact), (printed_with_tau, exact_with_tau) = accuracies(), accuracies(tau=0.05)
    assert printed == printed_with_tau
    assert exact > exact_with_tau + 0.05


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_scenario_keeps_its_tau(version):
    assert migrated({"version": version, "source": "sea"})["tree"]["tau"] == 0.05
    assert migrated({"version": version, "source": "sea", "tree": {"tau": 0.2}})["tree"]["tau"] == 0.2
    assert "tree" not in migrated({"version": version, "source": "friedman"})
