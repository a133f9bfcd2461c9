"""Adding the rows that one tree has counted to another tree with the same splits.

The two may have met their labels, features and categories in different orders. So these are matched by name,
and the other tree's leaves are moved into our layout before they are added.
"""

import copy
from dataclasses import replace

import numpy as np

from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.task import Task
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.growth.shape import most_leaves
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.inputs import check_limits
from streamtree.stream.leaves.counting.statistics import add_scaled
from streamtree.stream.leaves.layout import N_COLUMNS, count_weights, roomy_layout, summary_size
from streamtree.stream.leaves.predicting.summaries import combined, predictor_from, refitted
from streamtree.stream.leaves.relayout import Relayout


def merge_trees(ours: EncodedTree, theirs: EncodedTree) -> None:
    """Add their leaves to ours. If the trees do not match, raise `InputError` and change nothing."""
    if ours.tree.settings.leaf_prediction != theirs.tree.settings.leaf_prediction:
        raise InputError("the trees have different kinds of leaves (leaf_prediction)")
    if _named_structure(ours.tree, ours.features) != _named_structure(theirs.tree, theirs.features):
        raise InputError("the trees have different splits; use fork() to get trees that keep one structure")
    task = ours.task
    labels = LabelEncoder([*ours.labels.classes, *theirs.labels.classes])
    features = copy.deepcopy(ours.features)
    feature_codes, category_codes = _adopt_features(features, theirs.features)
    check_limits(len(labels.classes), len(features.names))
    layout = roomy_layout(len(labels.classes), features.categories, ours.tree.layout.linear, task)
    if ours.tree.n_slots > most_leaves(layout, ours.tree.settings):
        raise InputError("with the other tree's labels and features, this one would outgrow its max_size")

    class_codes = np.array([labels.codes[label] for label in theirs.labels.classes], int)
    if task is Task.REGRESSION:
        class_codes = np.arange(N_COLUMNS)
    ours.features = features
    ours.adopt(labels, len(features.names))
    move = Relayout(theirs.tree.layout, ours.tree.layout, class_codes, feature_codes, category_codes)
    _merge_leaves(ours.tree, theirs.tree, move)
    ours.tree.retire(*move.linear_sums(theirs.tree.retired[None]))
    ours.tree.error_ratios += theirs.tree.error_ratios
    # A fork lacks the rows from before it was made, so it keeps the trunk that was fitted to those.
    if not ours.forked:
        ours.tree.review()


def _named_structure(tree: GrowingTree, encoder: FeatureEncoder) -> list[object]:
    """Return a tree's splits in terms of names, so that trees with different codes can be compared."""
    named: list[object] = []
    for split in tree.structure():
        if split is None:
            named.append(None)
        else:
            categories = {(encoder.categories[split.feature] or [])[code] for code in split.categories}
            named.append((encoder.names[split.feature], categories, replace(split, feature=0, categories=())))
    return named


def _adopt_features(ours: FeatureEncoder, theirs: FeatureEncoder) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Teach our encoder all that theirs knows, and return our codes for their features and categories."""
    features = []
    categories = {}
    for place, (name, values) in enumerate(zip(theirs.names, theirs.categories, strict=True)):
        categorical = None if place in theirs.undecided else values is not None
        feature = ours.add_feature(name, categorical)
        features.append(feature)
        if categorical is not None and categorical != (ours.codes[feature] is not None):
            raise InputError(f"feature {name!r} holds numbers in one tree and categories in the other")
        if values is not None:
            categories[place] = np.array([ours.add_category(feature, value) for value in values], int)
    return np.array(features, int), categories


def _merge_leaves(ours: GrowingTree, theirs: GrowingTree, move: Relayout) -> None:
    """Add each of their leaves to the matching one of ours, after `move` has brought it into our layout."""
    layout = ours.layout

    def weight_then_bytes(predictor: np.ndarray) -> tuple[float, bytes]:
        # The bytes break a tie, so that the order of merging cannot.
        return predictor[: count_weights(layout)].sum(), predictor[: summary_size(layout)].tobytes()

    slots = theirs.child[theirs.leaves()]
    incoming = zip(
        ours.leaves(),
        move.statistics(theirs.statistics[slots]),
        move.predictors(theirs.predictors[slots]),
        move.predictors(theirs.inherited[slots]),
        strict=True,
    )
    for leaf, statistics, predictor, inherited in incoming:
        slot = ours.child[leaf]
        add_scaled(layout, ours.statistics[slot], statistics, 1.0)
        ours.weight_until_check[leaf] -= statistics[: count_weights(layout)].sum()
        # What both leaves inherited must count only once. A fork "inherits" its origin's counted rows too,
        # so the lighter of the two is the true inheritance.
        kept, repeated = sorted((ours.inherited[slot].copy(), inherited), key=weight_then_bytes)
        ours.inherited[slot] = kept
        if layout.regression:
            ours.predictors[slot] = predictor_from(layout, ours.statistics[slot], kept, ours.predictors[slot])
        else:
            together = combined(layout, (ours.predictors[slot], 1), (predictor, 1), (repeated, -1))
            ours.predictors[slot] = refitted(layout, ours.statistics[slot], together, kept)
