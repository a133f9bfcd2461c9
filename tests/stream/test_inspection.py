import numpy as np
import pytest

from streamtree import HoeffdingTreeClassifier


@pytest.fixture(scope="module")
def tree():
    rng = np.random.default_rng(0)
    X = {
        "wind": rng.choice(["N", 'S"W'], 3000, p=[0.6, 0.4]),
        "temp": rng.integers(10, 30, 3000),
        "noise": rng.random(3000),
    }
    tree = HoeffdingTreeClassifier()
    tree.learn_many(X, np.where(X["wind"] != "N", "storm", np.where(X["temp"] < 16, "rain", "dry")))
    return tree


def test_rules(tree):
    assert [line.partition(", but predicts by ")[0] for line in tree.to_rules().splitlines()] == [
        'wind = S"W: storm (100%)',
        'wind != S"W or missing',
        "  temp <= 15.5: rain (100%)",
        "  temp > 15.5 or missing: dry (100%)",
    ]
    assert tree.to_rules(max_depth=1).endswith("or missing: ...")


def test_sizes(tree):
    assert (tree.n_leaves, tree.n_branches, tree.n_nodes, tree.height) == (3, 2, 5, 3)


def test_graphviz_quotes_the_users_text(tree):
    dot = tree.to_graphviz()
    assert dot.startswith("digraph")
    assert r'[label="wind = S\"W"]' in dot
    assert dot.count("->") == 4


def test_an_explanation_follows_the_row(tree):
    *path, verdict = tree.debug_one({"wind": "N"}).splitlines()
    assert path == ['wind != S"W', "temp is missing"]
    assert verdict.startswith("dry: 100.0%")


def test_importances_sum_to_one_and_leave_out_noise(tree):
    shares = tree.feature_importances
    assert sum(shares.values()) == pytest.approx(1)
    assert min(shares["wind"], shares["temp"]) > 0.4
    assert shares["noise"] == 0


def test_a_tree_with_no_rows_describes_itself(kind):
    tree = kind()
    assert tree.to_rules() == tree.debug_one({"a": 1}) == "no rows yet"
    assert (tree.n_leaves, tree.height, tree.feature_importances) == (1, 1, {})


def test_a_notebook_shows_a_picture(tree, kind):
    assert "<svg" in tree._repr_html_()
    assert "<svg" in kind()._repr_html_()
