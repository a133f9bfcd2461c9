"""The pages of `evaluate`, `forest` and `text`, and the section that shows a tree on any page."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamtree.report.figures import scores
from streamtree.report.figures.trees import plot_tree, tree_to_show
from streamtree.report.pages.markup import render, svg
from streamtree.report.words import against_baselines, predicting, source_name
from streamtree.sim.topology.names import natural_key
from streamtree.tree.frozen import freeze
from streamtree.tree.leaf_terms import method_of
from streamtree.tree.rules import to_rules

_MOST_RULES = 1000
_DEEPEST_RULE = 60
_MOST_CLASS_ROWS = 200
_MOST_MISTAKES = 4
_BASELINES = {
    "majority": "always predicting the commonest class",
    "mean": "always predicting the mean label",
    "repeat": "repeating the last label",
}


def evaluation_page(
    source: Sequence[str],
    label: str | None,
    horizon: str | None,
    table: pa.Table,
    model: Any,
    drifts: Sequence[int],
    confusion: np.ndarray | None = None,
    classes: Sequence[Any] = (),
) -> str:
    """Return the HTML of `evaluate`: scores over the stream, the confusion matrix if any, and the tree."""
    order = sorted(range(len(classes)), key=lambda place: natural_key(str(classes[place])))
    [last] = table[-1:].to_pylist()
    measure = "mae" if "mae" in last else "accuracy"
    baselines = {
        words: last[key] for name, words in _BASELINES.items() if (key := f"{name}_{measure}") in last
    }
    return render(
        "evaluation.html",
        warnings=json.loads((table.schema.metadata or {}).get(b"warnings", "[]")),
        verdict=against_baselines(last[measure], baselines, measure),
        title=source_name(source),
        predicting=predicting(label, horizon),
        model=type(model).__name__,
        last=last,
        accuracy=svg(scores.plot_evaluation, table, drifts),
        growth=svg(scores.plot_growth, table, drifts),
        confusion=None
        if confusion is None
        else svg(scores.plot_confusion, confusion[np.ix_(order, order)], [classes[place] for place in order]),
        n_classes=len(classes),
        tree=tree_section(model),
    )


def classifier_page(
    source: Sequence[str], model: Any, found: dict[str, Any], scored_on: str, label: Any = None
) -> str:
    """Return the HTML of `forest` and `text`. `found` is the object that the command prints with --json."""
    labels = [row["label"] for row in found["classes"]]
    commonest = max(row["rows"] for row in found["classes"]) / found["scored_rows"]
    return render(
        "classifier.html",
        warnings=found.get("warnings", ()),
        verdict=against_baselines(found["accuracy"], {_BASELINES["majority"]: commonest}, "accuracy"),
        commonest=commonest,
        title=source_name(source),
        predicting=predicting(label),
        model=type(model).__name__,
        found=found,
        scored_on=scored_on,
        most_rows=_MOST_CLASS_ROWS,
        confusion=svg(scores.plot_confusion, found["confusion"], labels),
        mistakes=_commonest_mistakes(found["confusion"], labels),
        layers=svg(scores.plot_layers, model) if found.get("layers") else None,
    )


def _commonest_mistakes(confusion: Any, labels: Sequence[Any]) -> list[tuple[Any, Any, int]]:
    """Return the largest cells off the diagonal, each as its true class, predicted class and count."""
    wrong = np.array(confusion)
    np.fill_diagonal(wrong, 0)
    cells = sorted(np.argwhere(wrong).tolist(), key=lambda cell: -wrong[tuple(cell)])[:_MOST_MISTAKES]
    return [(labels[true], labels[predicted], wrong[true, predicted]) for true, predicted in cells]


def tree_section(model: Any) -> dict[str, Any]:
    """Return what the template needs for a model's first tree: its picture, rules and kinds of leaf."""
    tree = tree_to_show(model)
    methods = Counter(method_of(tree.leaf(visit.node)) for visit in tree.walk() if tree.is_leaf(visit.node))
    listings = {"The tree as rules": to_rules(tree, _DEEPEST_RULE)}
    if any(methods):
        listings["The rules with each leaf's model"] = to_rules(tree, _DEEPEST_RULE, leaves=True)
    return {
        "picture": svg(plot_tree, model),
        "task": tree.schema.task,
        "leaves": methods.total(),
        "n_trees": freeze(model).n_trees,
        "methods": methods.most_common(),
        "listings": {title: text.split("\n") for title, text in listings.items()},
        "most_lines": _MOST_RULES,
    }
