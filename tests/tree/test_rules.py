import re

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


def test_a_leaf_with_a_linear_model_shows_only_a_mean_that_its_labels_have():
    """Collinear features have large slopes of opposite sign, so what a parent hands down is far off."""
    random = np.random.default_rng(0)
    a = random.lognormal(size=6000)
    X = np.column_stack([a, a + random.normal(0, 0.05, len(a)), random.random(len(a))])
    y = 100 + 400 * (X[:, 0] - X[:, 1]) + 30 * np.sin(3 * a) + 20 * (X[:, 2] > 0.5)
    model = HoeffdingTreeRegressor(leaf_prediction="linear", grace_period=50, tau=0.3)
    model.learn_many(X, y)
    tree = freeze(model).tree()
    reached = np.array([tree.path(row)[-1] for row in X])
    means = {node: re.search(r"mean (\S+)", verdict(tree, node)) for node in np.unique(reached)}
    shown = {node: float(found[1]) for node, found in means.items() if found}
    assert len(shown) > 10
    for node, mean in shown.items():
        assert y[reached == node].min() - 0.5 <= mean <= y[reached == node].max() + 0.5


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
