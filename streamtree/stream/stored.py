"""A tree as it lies in a model file.

The file has named arrays with a row for each leaf, and no spare room. Loading grows a new tree by
the usual edits, so that no stored number is ever taken as an index.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.stream.drift.detection import DRIFT_NAMES
from streamtree.stream.encoded_tree import EncodedTree, check_limits
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.growth.splitting import Offspring, Split
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    MAX_CATEGORIES,
    LeafLayout,
    count_features,
    layout_of,
    predictor_size,
    roomy_layout,
    statistics_of,
    statistics_size,
    summary_of,
    terms_of,
)
from streamtree.stream.leaves.relayout import Relayout
from streamtree.stream.leaves.statistics import FINEST_WIDTH, LARGEST
from streamtree.stream.settings import Settings
from streamtree.tree.validation import require, require_array

State = dict[str, Any]

_NEVER_NEGATIVE = ("class_weights", "hits", "counts", "seen", "squares", "category_counts", "half_precisions")


def state_of(model: EncodedTree) -> State:
    tree, tight = model.tree, _tight_layout(model.features, model.labels)
    nodes = list(tree.walk(alternatives=True))
    slots = tree.child[tree.leaves(alternatives=True)]
    move = Relayout.appending(tree.layout, tight)
    leaves = (
        move.statistics(tree.statistics[slots]),
        *map(move.predictors, (tree.predictors[slots], tree.inherited[slots])),
    )
    state = {
        "features": model.features._state(),
        "classes": list(model.labels.classes),
        "forked": model.forked,
        # Each node comes before its alternative, its left subtree and its right one.
        "splits": [None if tree.is_leaf(node) else _split_state(tree, node) for node in nodes],
        "has_alternative": tree.alternative[nodes] != NO_ALTERNATIVE,
        "weight_until_check": tree.weight_until_check[nodes],
        "leaves": {name: np.ascontiguousarray(part.T) for name, part in _parts(tight, *leaves)},
    }
    if tree.settings.adaptive:
        state["watch"] = dict(zip(DRIFT_NAMES, tree.drift_stats[nodes].T.copy(), strict=True))
    return state


def model_from(state: State, settings: Settings, seed: int | None) -> EncodedTree:
    features, labels = FeatureEncoder._from_state(state["features"]), LabelEncoder(state["classes"])
    require(len(labels.classes) == len(state["classes"]), "a label is repeated")
    check_limits(len(labels.classes), len(features.names))
    splits = [None if stored is None else _split_from(stored, features) for stored in state["splits"]]
    tight = _tight_layout(features, labels)
    statistics, predictors, inherited = _leaves_from(state["leaves"], tight, splits.count(None))
    require(labels.classes or not predictors[:, 0].any(), "a leaf has rows of no class")

    tree = GrowingTree(roomy_layout(len(labels.classes), features.categories), settings)
    tree.reserve(len(statistics))
    nodes = _regrow(
        tree, splits, require_array(state["has_alternative"], "has_alternative", bool, len(splits))
    )
    move, slots = Relayout.appending(tight, tree.layout), tree.child[tree.leaves(alternatives=True)]
    tree.statistics[slots] = move.statistics(statistics)
    tree.predictors[slots], tree.inherited[slots] = move.predictors(predictors), move.predictors(inherited)
    waits = require_array(state["weight_until_check"], "weight_until_check", np.float64, len(nodes))
    require(not np.isnan(waits).any(), "a leaf's wait is not a number")
    tree.weight_until_check[nodes] = waits
    for column, name in enumerate(DRIFT_NAMES if settings.adaptive else ()):
        tree.drift_stats[nodes, column] = _finite(state["watch"][name], name, len(nodes))

    model = EncodedTree(tree, features, labels, seed)
    if state["forked"]:
        model.hold_structure()
    return model


def _tight_layout(features: FeatureEncoder, labels: LabelEncoder) -> LeafLayout:
    rooms = [0 if known is None else min(max(len(known), 1), MAX_CATEGORIES) for known in features.categories]
    return layout_of(len(labels.classes), rooms)


def _parts(
    layout: LeafLayout, statistics: np.ndarray, predictors: np.ndarray, inherited: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each part's name in the file, and a view of it with a column for each leaf."""
    for group, views in (
        ("statistics", statistics_of(layout, statistics.T)),
        ("summary", summary_of(layout, predictors.T)),
        ("tables", terms_of(layout, predictors.T)),
        ("inherited", summary_of(layout, inherited.T)),
    ):
        yield from ((f"{group}.{name}", view) for name, view in views._asdict().items())


def _leaves_from(stored: State, layout: LeafLayout, n_leaves: int) -> list[np.ndarray]:
    # Before anything is allocated, the file must show that it really holds so much.
    n_counts = int(layout.first_bin[-1]) * layout.n_classes
    require_array(stored["statistics.counts"], "counts", np.float64, n_leaves, n_counts)
    sizes = statistics_size(layout), predictor_size(layout), predictor_size(layout)
    leaves = [np.zeros((n_leaves, size)) for size in sizes]
    for name, view in _parts(layout, *leaves):
        view[:] = _finite(stored[name], name, n_leaves, len(view)).T
        require(not name.endswith(_NEVER_NEGATIVE) or (view >= 0).all(), f"{name} has a negative number")
    _check_grids(layout, leaves[0])
    return leaves


def _check_grids(layout: LeafLayout, statistics: np.ndarray) -> None:
    grids, rooms = statistics_of(layout, statistics.T), np.diff(layout.first_category)
    most = np.where(rooms, rooms, MAX_BINS)[:, None]
    require((grids.used == np.clip(np.rint(grids.used), 0, most)).all(), "a feature has too many cells")
    powers_of_two = (np.frexp(grids.widths)[0] == 0.5) & (grids.widths >= FINEST_WIDTH)
    require(((grids.widths == 0) | powers_of_two).all(), "a cell's width is not a power of two")
    largest = max(grids.widths.max(initial=0), np.abs(grids.edges).max(initial=0))
    require(largest <= 4 * LARGEST, "a cell is out of range")
    feature = np.repeat(np.arange(len(rooms)), np.diff(layout.first_bin))
    place = np.arange(len(feature)) - layout.first_bin[feature]
    in_use = place[:, None] < grids.used[feature]
    later = in_use & ((place > 0) & (rooms[feature] == 0))[:, None]
    require((np.diff(grids.edges, axis=0)[later[1:]] > 0).all(), "a feature's cells are out of order")


def _finite(value: Any, name: str, *shape: int) -> np.ndarray:
    require(np.isfinite(require_array(value, name, np.float64, *shape)).all(), f"{name} is not finite")
    return value


def _split_state(tree: GrowingTree, node: int) -> State:
    split = tree.split_at(node)
    test = {"categories": list(split.categories)} if split.categories else {"threshold": split.threshold}
    gain = tree.importance.item(node)
    return {"feature": split.feature, **test, "missing_left": split.missing_left, "importance": gain}


def _split_from(stored: State, features: FeatureEncoder) -> tuple[Split, float]:
    feature, codes = stored["feature"], tuple(stored.get("categories", ()))
    require(type(feature) is int and 0 <= feature < len(features.names), "a node tests an unknown feature")
    known = features.categories[feature]
    require(bool(codes) == (known is not None), "a node's test does not suit its feature")
    require(
        all(type(code) is int and 0 <= code < len(known or ()) for code in codes),
        "a node tests an unknown category",
    )
    threshold = 0.0 if codes else float(stored["threshold"])
    return Split(feature, threshold, codes, bool(stored["missing_left"])), float(stored["importance"])


def _regrow(
    tree: GrowingTree, splits: list[tuple[Split, float] | None], has_alternative: np.ndarray
) -> list[int]:
    """Give a new tree the stored shape, and return its nodes in the stored order."""
    blank, widths = np.zeros(predictor_size(tree.layout)), np.zeros(count_features(tree.layout))
    expected = 1 + 2 * (len(splits) - splits.count(None)) + has_alternative.sum()
    require(len(splits) == expected, "the nodes form no tree")
    nodes, waiting = [], [0]
    for split, on_trial in zip(splits, has_alternative, strict=True):
        require(waiting, "the nodes form no tree")
        nodes.append(node := waiting.pop())
        if split is not None:
            left = tree.split(node, Offspring(*split, (blank, blank), widths))
            waiting += [left + 1, left]
        if on_trial:
            waiting.append(tree.sprout(node, blank, widths))
    return nodes
