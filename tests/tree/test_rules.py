import numpy as np
import pytest

from streamtree import HoeffdingTreeRegressor
from streamtree.data.rows import Schema
from streamtree.tree.conditions import Condition, Relation
from streamtree.tree.frozen import FrozenTree, freeze
from streamtree.tree.leaves import ClassSharesLeaf
from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes, pack_categories
from streamtree.tree.rules import to_graphviz, to_rules, trace, verdict


def weather(threshold=4.35, winds=(0, 2), wind_rule=CATEGORICAL, heat="heat"):
    nodes = Nodes(
        feature=np.array([0, 1, LEAF, LEAF, LEAF], np.int32),
        threshold=np.array([threshold, 0, 0, 0, 0], np.float32),
        rule=np.array([MISSING_LEFT * (threshold < np.inf), wind_rule, 0, 0, 0], np.uint8),
        child=np.array([1, 3, 0, 0, 0], np.int32),
        category_sets=pack_categories(winds),
    )
    weights = np.array([[0, 0], [0, 0], [9, 1], [1, 3], [0, 0]])
    schema = Schema((heat, "wind"), (None, ("N", "E", "S")), ("dry", "wet"))
    return FrozenTree(schema, nodes, lambda node: ClassSharesLeaf(weights[node]), np.float32)


def test_a_large_threshold_keeps_the_digits_that_tell_readings_apart():
    assert Condition("clock", Relation.ABOVE, 1700000004.87).operand == "1700000004.87"


def test_a_leaf_with_a_linear_model_shows_the_mean_of_the_labels_since_it_was_made():
    X = np.random.default_rng(0).random((3000, 2))
    y = 100 + 30 * np.sin(9 * X[:, 0]) + 200 * X[:, 1]
    model = HoeffdingTreeRegressor(leaf_prediction="linear", grace_period=50, tau=0.3)
    model.learn_many(X, y)
    tree = freeze(model).tree()
    reached = np.array([tree.path(row)[-1] for row in X])
    shown = [node for node in np.unique(reached) if ", mean " in verdict(tree, node)]
    assert len(shown) > 5
    for node in shown:
        latest_first = y[reached == node][::-1]
        means = latest_first.cumsum() / np.arange(1, len(latest_first) + 1)
        assert np.isclose(means, tree.leaf(node).mean, rtol=1e-9).any()


def test_rules():
    assert to_rules(weather()).splitlines() == [
        "heat <= 4.35 or missing",
        "  wind in {N, S}: wet (75%)",
        "  wind not in {N, S} or missing: no rows yet",
        "heat > 4.35: dry (90%)",
    ]
    assert to_rules(weather(), max_depth=1) == "heat <= 4.35 or missing: ...\nheat > 4.35: dry (90%)"
    assert "  wind = E: " in to_rules(weather(winds=[1]))


def test_splits_that_only_part_the_missing_from_the_rest():
    lines = to_rules(weather(np.inf, winds=[], wind_rule=CATEGORICAL | MISSING_LEFT)).splitlines()
    conditions = [line.strip().partition(":")[0] for line in lines]
    assert conditions == ["heat is present", "wind is missing", "wind is present", "heat is missing"]


@pytest.mark.parametrize(
    ("row", "conditions"),
    [
        ([9, 0], ["heat > 4.35"]),
        ([np.nan, 2], ["heat is missing", "wind in {N, S}"]),
        ([4.35, -1], ["heat <= 4.35", "wind not in {N, S}"]),
    ],
)
def test_a_rows_path(row, conditions):
    assert trace(weather(), np.array(row, np.float32)) == conditions


def test_names_stay_text_in_graphviz():
    dot = to_graphviz(weather(heat='a"];\n&lt;\\N'), max_depth=1)
    assert dot.splitlines()[2:-1] == [
        r'  n0 [label="a\"];\n&amp;lt;\\N <= 4.35 or missing"];',
        '  n1 [label="...", style=rounded];',
        "  n0 -> n1 [label=yes];",
        '  n2 [label="dry (90%)", style=rounded];',
        "  n0 -> n2 [label=no];",
    ]
