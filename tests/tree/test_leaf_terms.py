import re

import numpy as np
import pytest

from streamtree import HoeffdingTreeClassifier

NUMBER = r"([-+]?[\d.]+(?:e[-+]\d+)?)"


def value_of(term, row):
    """What a reader gets by working out one printed term."""
    value = row[re.search(r"\[(\w+)\]", term)[1]]
    if term.startswith("by"):
        return float(re.search(rf"{NUMBER} if {value}", term)[1])
    if found := re.match(rf"{NUMBER} - min\({NUMBER} \* \(\S+ - {NUMBER}\)\^2, {NUMBER}", term):
        constant, weight, centre, most = map(float, found.groups())
        return constant - min(weight * (value - centre) ** 2, most)
    return float(term.split()[0]) * value


@pytest.mark.parametrize(("kind", "method"), [("nb", "naive Bayes"), ("linear", "a linear model")])
def test_the_printed_terms_give_the_leafs_probabilities(kind, method):
    random = np.random.default_rng(0)
    rows = [{"a": a, "b": b, "wind": "NS"[int(c > 0)]} for a, b, c in random.normal(size=(900, 3)).tolist()]
    tree = HoeffdingTreeClassifier(leaf_prediction=kind, max_depth=0)
    for row in rows:
        tree.learn_one(row, "wet" if row["a"] - row["b"] + (row["wind"] == "N") > random.normal() else "dry")
    verdict, *lines = map(str.strip, tree.to_rules(leaves=True).splitlines())
    assert verdict == tree.to_rules()
    assert verdict.endswith(f"but predicts by {method}")
    for row in rows[:20]:
        scores = {}
        for line in lines:
            if heading := re.match(r"score of (\w+) = (.*)", line):
                label = heading[1]
                scores[label] = float(heading[2])
            else:
                scores[label] += value_of(line, row)
        chance = 1 / (1 + np.exp(scores["dry"] - scores["wet"]))
        assert chance == pytest.approx(tree.predict_proba_one(row)["wet"], abs=1e-3)
