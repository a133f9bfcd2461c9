"""The frozen form of a Hoeffding tree."""

import numpy as np

from streamtree.data.rows import Schema
from streamtree.stream.drift.detection import LEAST_STREAK, STREAK
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import TRUST, LeafLayout, count_features, starts_of, summary_of, terms_of
from streamtree.stream.leaves.naive_bayes import MOST_SURPRISE
from streamtree.stream.leaves.predictor import trust_level
from streamtree.stream.settings import Settings
from streamtree.tree.frozen import Alternative, FrozenModel, FrozenTree, ModelKind
from streamtree.tree.leaves import ClassSharesLeaf, Leaf, NaiveBayesLeaf
from streamtree.tree.nodes import Nodes


def freeze_tree(tree: GrowingTree, schema: Schema) -> FrozenModel:
    """A copy of all that the tree predicts with, and of none of the statistics that it splits by."""
    nodes = Nodes._make(map(_read_only_copy, tree.nodes))
    predictors = tree.predictors.copy()
    layout = tree.layout
    settings = tree.settings

    def leaf(node: int) -> Leaf:
        return _typed_leaf(predictors[nodes.child[node]], layout, settings, schema)

    only_tree = FrozenTree(schema, nodes, leaf, np.float64, _leading_alternatives(tree))
    return FrozenModel(ModelKind.TREE, schema, _read_only_copy(np.ones(1)), lambda _: only_tree)


def _leading_alternatives(tree: GrowingTree) -> dict[int, Alternative]:
    """The alternatives that are far enough ahead to answer in the tree's place."""
    if not tree.settings.adaptive:
        return {}
    streaks = tree.drift_stats[:, STREAK]
    return {
        node: Alternative(int(tree.alternative[node]), float(streaks[node]))
        for node in tree.walk()
        if tree.alternative[node] != NO_ALTERNATIVE and streaks[node] > LEAST_STREAK
    }


def _typed_leaf(predictor: np.ndarray, layout: LeafLayout, settings: Settings, schema: Schema) -> Leaf:
    """A leaf as it predicts now, without the layout's spare room for classes, features and categories."""
    n_classes = len(schema.classes)
    class_weights = _read_only_copy(summary_of(layout, predictor).class_weights[:n_classes])
    level = trust_level(starts_of(layout), predictor, settings.leaf_code, float(settings.nb_threshold))
    if TRUST[level] == 0 or not class_weights.any():
        return ClassSharesLeaf(class_weights)

    def by_class_and_feature(flat: np.ndarray) -> np.ndarray:
        roomy = flat.reshape(layout.n_classes, count_features(layout))
        return _read_only_copy(roomy[:n_classes, : len(schema.features)])

    terms = terms_of(layout, predictor)
    logs = terms.category_logs.reshape(-1, layout.n_classes)[:, :n_classes]
    logs_by_feature = np.split(logs, layout.first_category[1:-1])
    return NaiveBayesLeaf(
        class_weights,
        power=TRUST[level],
        log_priors=_read_only_copy(terms.log_priors[:n_classes]),
        centres=by_class_and_feature(terms.centres),
        half_precisions=by_class_and_feature(terms.half_precisions),
        log_scales=by_class_and_feature(terms.log_scales),
        max_penalty=MOST_SURPRISE,
        category_logs=tuple(
            None if known is None else _read_only_copy(logs_by_feature[feature][: len(known)])
            for feature, known in enumerate(schema.categories)
        ),
    )


def _read_only_copy(array: np.ndarray) -> np.ndarray:
    copy = array.copy()
    copy.flags.writeable = False
    return copy
