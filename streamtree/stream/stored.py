"""Writing a Hoeffding tree into a model file, and reading it back.

The file has named arrays with a row for each leaf, and no spare room. Loading grows a new tree by the usual
edits, so that no number from a file is ever used as an index. Every key is part of the file format, even
where the code now has another name: "watch" holds the drift statistics, and "tables" the `BayesTerms`.

Format 1 had no linear models, usual ranges or class weights. Its trees open with those parts blank. A file
without fences and target ranges is given ones with which it predicts as it did. So is one whose
linear models took only the first `FORMER_WIDTH` features: they get slopes of 0 for the others.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.stream.drift.detection import DRIFT_NAMES
from streamtree.stream.encoded import EncodedModel
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.growth.splits.splitting import Offspring, Split
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.inputs import check_limits
from streamtree.stream.leaves.counting.blocks import FORMER_WIDTH, blocks_size
from streamtree.stream.leaves.counting.grids import FINEST_WIDTH, LARGEST
from streamtree.stream.leaves.counting.ranges import widest_fences
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    MAX_CATEGORIES,
    N_COLUMNS,
    LeafLayout,
    count_features,
    count_linear,
    fitted_of,
    layout_of,
    model_size,
    predictor_size,
    roomy_layout,
    starts_of,
    statistics_of,
    statistics_size,
    summary_of,
    terms_of,
)
from streamtree.stream.leaves.numbers.regression import N_LEVELS, WEIGHT, assume_target_range
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.stream.leaves.relayout import Relayout
from streamtree.stream.settings import Settings
from streamtree.tree.validation import require, require_array

State = dict[str, Any]

_NEVER_NEGATIVE = ("class_weights", "hits", "counts", "seen", "squares", "category_counts", "half_precisions")
_SINCE_FORMAT_2 = ("statistics.linear_sums", "fitted.", "inherited_fitted.")
_CAME_WITH_FENCES = (".wild_lows", ".wild_highs", ".target_range")


def state_of(tree: GrowingTree, model: EncodedModel, forked: bool = False) -> State:
    """Return a copy of all that one tree needs to go on learning, as plain values and arrays."""
    tight = _tight_layout(model.features, model.labels, tree.settings)
    nodes = list(tree.walk(alternatives=True))
    slots = tree.child[tree.leaves(alternatives=True)]
    move = Relayout.appending(tree.layout, tight)
    parts = _parts(
        tight,
        statistics=move.statistics(tree.statistics[slots]),
        predictors=move.predictors(tree.predictors[slots]),
        inherited=move.predictors(tree.inherited[slots]),
    )
    state: State = {
        "features": model.features._state(),
        "classes": list(model.labels.classes),
        "forked": forked,
        # Each node comes before its alternative, its left subtree and its right one.
        "splits": [None if tree.is_leaf(node) else _split_state(tree, node) for node in nodes],
        "has_alternative": tree.alternative[nodes] != NO_ALTERNATIVE,
        "weight_until_check": tree.weight_until_check[nodes],
        "leaves": {name: np.ascontiguousarray(part.T) for name, part in parts},
        "whole_tree": {
            "retired": move.linear_sums(tree.retired[None]),
            "trunk": move.models(tree.trunk[None]),
            "class_factors": tree.class_factors[FACTORS, : tight.n_classes].copy(),
            "weight_until_review": tree.weight_until_review.item(),
            "n_rows": tree.n_rows,
            "swaps": list(tree.swaps),
        },
    }
    if tight.regression:
        state["whole_tree"]["error_ratios"] = tree.error_ratios.copy()
    if tree.settings.adaptive:
        state["watch"] = dict(zip(DRIFT_NAMES, tree.drift_stats[nodes].T.copy(), strict=True))
    return state


def tree_from(
    state: State, settings: Settings, seed: int | None, layout: LeafLayout | None = None
) -> EncodedTree:
    """Rebuild the tree that `state_of` described. A state that kernels could not safely run on is refused."""
    features = FeatureEncoder._from_state(state["features"])
    labels = LabelEncoder(state["classes"])
    require(len(labels.classes) == len(state["classes"]), "a label is repeated")
    check_limits(len(labels.classes), len(features.names))
    splits = [None if stored is None else _split_from(stored, features) for stored in state["splits"]]
    tight = _tight_layout(features, labels, settings)
    is_format_1 = "whole_tree" not in state
    require(not (is_format_1 and (settings.linear or tight.regression)), "its linear leaves have no sums")
    if count_linear(tight) > FORMER_WIDTH:
        state = _widened(state, tight, splits.count(None))
    statistics, predictors, inherited = _leaves_from(state["leaves"], tight, splits.count(None), is_format_1)
    class_weights = summary_of(tight, predictors.T).class_weights
    require(labels.classes or tight.regression or not class_weights.any(), "a leaf has rows of no class")

    tree = GrowingTree(
        layout or roomy_layout(len(labels.classes), features.categories, settings.linear, settings.task),
        settings,
    )
    tree.reserve(len(statistics))
    has_alternative = require_array(state["has_alternative"], "has_alternative", bool, len(splits))
    nodes = _regrow(tree, splits, has_alternative)
    move = Relayout.appending(tight, tree.layout)
    slots = tree.child[tree.leaves(alternatives=True)]
    tree.statistics[slots] = move.statistics(statistics)
    tree.predictors[slots] = move.predictors(predictors)
    tree.inherited[slots] = move.predictors(inherited)
    waits = require_array(state["weight_until_check"], "weight_until_check", np.float64, len(nodes))
    require(not np.isnan(waits).any(), "a leaf's weight until its next check is not a number")
    tree.weight_until_check[nodes] = waits
    for column, name in enumerate(DRIFT_NAMES if settings.adaptive else ()):
        tree.drift_stats[nodes, column] = _finite(state["watch"][name], name, len(nodes))
    if not is_format_1:
        _restore_whole_tree(tree, state["whole_tree"], move)

    return EncodedTree(tree, features, labels, seed, bool(state["forked"]))


def _widened(state: State, layout: LeafLayout, n_leaves: int) -> State:
    """Return a state whose linear sums and models cover all features, if the stored ones are narrower."""
    rooms = np.diff(layout.first_category)[:FORMER_WIDTH].tolist()
    narrow = layout_of(layout.n_classes, rooms, True, layout.task)
    leaves, whole_tree = dict(state["leaves"]), dict(state["whole_tree"])
    if np.shape(whole_tree["trunk"]) != (1, model_size(narrow)):
        return state
    move = Relayout.appending(narrow, layout)
    n_sums = blocks_size(layout.n_classes, FORMER_WIDTH)
    for parts, name, n_rows in (leaves, "statistics.linear_sums", n_leaves), (whole_tree, "retired", 1):
        parts[name] = move.linear_sums(_finite(parts[name], name, n_rows, n_sums))
    for name in "fitted.model", "inherited_fitted.model":
        leaves[name] = move.models(_finite(leaves[name], name, n_leaves, model_size(narrow)))
    whole_tree["trunk"] = move.models(_finite(whole_tree["trunk"], "trunk", 1, model_size(narrow)))
    return state | {"leaves": leaves, "whole_tree": whole_tree}


def _restore_whole_tree(tree: GrowingTree, stored: State, move: Relayout) -> None:
    """Check and restore the parts of a tree that belong to no single leaf."""
    layout = move.old
    n_sums = blocks_size(layout.n_classes, count_linear(layout))
    tree.retired[:] = move.linear_sums(_finite(stored["retired"], "retired", 1, n_sums))
    tree.trunk[:] = move.models(_finite(stored["trunk"], "trunk", 1, model_size(layout)))
    factors = _finite(stored["class_factors"], "class_factors", layout.n_classes)
    require((factors > 0).all(), "a class's factor is not above 0")
    tree.set_class_factors(factors)
    tree.weight_until_review[0] = stored["weight_until_review"]
    if layout.regression:
        tree.error_ratios[:] = _finite(stored["error_ratios"], "error_ratios", len(tree.error_ratios))
        require((tree.error_ratios >= 0).all(), "error_ratios has a negative number")
    tree.n_rows = int(stored.get("n_rows", 0))
    tree.swaps = [int(row) for row in stored.get("swaps", ())]


def _tight_layout(features: FeatureEncoder, labels: LabelEncoder, settings: Settings) -> LeafLayout:
    """Return the layout of the leaves in a file, which has no spare room."""
    rooms = [0 if known is None else min(max(len(known), 1), MAX_CATEGORIES) for known in features.categories]
    return layout_of(len(labels.classes), rooms, settings.linear, settings.task)


def _parts(
    layout: LeafLayout, statistics: np.ndarray, predictors: np.ndarray, inherited: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each part's name in the file, and a view of it with a column for each leaf."""
    for group, views in (
        ("statistics", statistics_of(layout, statistics.T)),
        ("summary", summary_of(layout, predictors.T)),
        ("tables", terms_of(layout, predictors.T)),
        ("inherited", summary_of(layout, inherited.T)),
        ("fitted", fitted_of(layout, predictors.T)),
        ("inherited_fitted", fitted_of(layout, inherited.T)),
    ):
        yield from ((f"{group}.{name}", view) for name, view in views._asdict().items())


def _leaves_from(
    stored: State, layout: LeafLayout, n_leaves: int, is_format_1: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Check and return the statistics, predictors and inherited predictors, each with a row a leaf."""
    # Check the largest array first, so that a damaged file cannot make us allocate more than it holds.
    n_counts = int(layout.first_bin[-1]) * layout.n_classes
    require_array(stored["statistics.counts"], "counts", np.float64, n_leaves, n_counts)
    statistics = np.zeros((n_leaves, statistics_size(layout)))
    predictors = np.zeros((n_leaves, predictor_size(layout)))
    inherited = np.zeros((n_leaves, predictor_size(layout)))
    has_fences = "fitted.wild_lows" in stored
    for name, view in _parts(layout, statistics, predictors, inherited):
        if is_format_1 and name.startswith(_SINCE_FORMAT_2):
            continue
        if not has_fences and name.endswith(_CAME_WITH_FENCES):
            continue
        view[:] = _finite(stored[name], name, n_leaves, len(view)).T
        if name.endswith(_NEVER_NEGATIVE):
            # A regression leaf's totals and first targets may be negative, so check only its weights.
            weights = view[:N_LEVELS] if name.endswith("hits") else view[WEIGHT::N_COLUMNS]
            require(((weights if layout.regression else view) >= 0).all(), f"{name} has a negative number")
    _check_grids(layout, statistics)
    for predictor in () if has_fences else (*predictors, *inherited):
        fitted = fitted_of(layout, predictor)
        fitted.wild_lows[:], fitted.wild_highs[:] = widest_fences(fitted.lows, fitted.highs)
        if layout.regression:
            assume_target_range(starts_of(layout), predictor)
    return statistics, predictors, inherited


def _check_grids(layout: LeafLayout, statistics: np.ndarray) -> None:
    """Refuse bins that break the rules of `grids`, since the kernels index by those rules."""
    grids = statistics_of(layout, statistics.T)
    rooms = np.diff(layout.first_category)
    most = np.where(rooms, rooms, MAX_BINS)[:, None]
    require((grids.used == np.clip(np.rint(grids.used), 0, most)).all(), "a feature has too many bins")
    mantissas, _ = np.frexp(grids.widths)
    powers_of_two = (mantissas == 0.5) & (grids.widths >= FINEST_WIDTH)
    require(((grids.widths == 0) | powers_of_two).all(), "a bin's width is not a power of two")
    largest = max(grids.widths.max(initial=0), np.abs(grids.edges).max(initial=0))
    require(largest <= 4 * LARGEST, "a bin is out of range")
    # Each numeric bin in use, but for a feature's first, must lie above the one before it.
    feature = np.repeat(np.arange(len(rooms)), np.diff(layout.first_bin))
    place = np.arange(len(feature)) - layout.first_bin[feature]
    in_use = place[:, None] < grids.used[feature]
    later = in_use & ((place > 0) & (rooms[feature] == 0))[:, None]
    require((np.diff(grids.edges, axis=0)[later[1:]] > 0).all(), "a feature's bins are out of order")


def _finite(value: Any, name: str, *shape: int) -> np.ndarray:
    require(np.isfinite(require_array(value, name, np.float64, *shape)).all(), f"{name} is not finite")
    return value


def _split_state(tree: GrowingTree, node: int) -> State:
    split = tree.split_at(node)
    test = {"categories": list(split.categories)} if split.categories else {"threshold": split.threshold}
    gain = tree.importance.item(node)
    return {"feature": split.feature, **test, "missing_left": split.missing_left, "importance": gain}


def _split_from(stored: State, features: FeatureEncoder) -> tuple[Split, float]:
    """Check a stored split, and return it with its importance."""
    feature = stored["feature"]
    codes = tuple(stored.get("categories", ()))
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
    blank = np.zeros(predictor_size(tree.layout))
    widths = np.zeros(count_features(tree.layout))
    expected = 1 + 2 * (len(splits) - splits.count(None)) + has_alternative.sum()
    require(len(splits) == expected, "the nodes form no tree")
    nodes = []
    waiting = [0]
    for branch, on_trial in zip(splits, has_alternative, strict=True):
        require(waiting, "the nodes form no tree")
        node = waiting.pop()
        nodes.append(node)
        if branch is not None:
            split, importance = branch
            left = tree.split(node, Offspring(split, importance, (blank, blank), widths))
            waiting += [left + 1, left]
        if on_trial:
            waiting.append(tree.sprout(node, blank, widths))
    return nodes
