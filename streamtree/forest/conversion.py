"""Converting a forest to scikit-learn's classes, for tools such as SHAP that read only those."""

from itertools import compress
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

# scikit-learn has no public way to build a tree. This is the state that its pickles hold.
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.forest.engine.trees import Trees
from streamtree.forest.inputs import TableReader
from streamtree.tree.criteria import GINI
from streamtree.tree.nodes import LEAF, MISSING_LEFT, Nodes


def sklearn_forest(
    trees: Trees, reader: TableReader, classes: np.ndarray, parameters: dict[str, Any], random_splits: bool
) -> Any:
    """Return a fitted scikit-learn model that predicts as `trees` do, with the `parameters` that it knows."""
    if names := list(compress(reader.names, reader.categorical)):
        raise InputError(
            f"scikit-learn's trees cannot split on categories: one-hot code {listed(names)} first"
        )
    if np.ptp(trees.weights):
        raise InputError("scikit-learn's forests cannot weight votes: fit again with voting='uniform'")
    forest = ExtraTreesClassifier() if random_splits else RandomForestClassifier()
    forest.set_params(**{name: parameters[name] for name in parameters.keys() & forest.get_params().keys()})
    if forest.criterion == "gain_ratio":
        forest.set_params(criterion="entropy")
    _fill(forest, trees, classes)
    first_step = _origin_subtractor(reader) if reader.origins else forest
    if all(isinstance(name, str) for name in reader.names):
        first_step.feature_names_in_ = np.array(reader.names, object)
    return Pipeline([("origins", first_step), ("forest", forest)]) if reader.origins else forest


def _origin_subtractor(reader: TableReader) -> StandardScaler:
    """Return a fitted scaler that subtracts the reader's origins, and changes nothing else."""
    origins = np.zeros((1, reader.n_features))
    origins[0, list(reader.origins)] = list(reader.origins.values())
    return StandardScaler(with_std=False).fit(origins)


def _fill(forest: Any, trees: Trees, classes: np.ndarray) -> None:
    """Make an unfitted scikit-learn forest hold `trees`, which have numeric splits and equal votes."""
    shared = {"n_features_in_": trees.n_features, "n_outputs_": 1, "n_classes_": len(classes)}
    template = clone(forest.estimator).set_params(
        **{name: getattr(forest, name) for name in forest.estimator_params if name != "random_state"}
    )
    estimators = [clone(template) for _ in range(len(trees))]
    for number, estimator in enumerate(estimators):
        # A forest's trees know the classes by their positions.
        vars(estimator).update(shared, classes_=np.arange(len(classes), dtype=float))
        estimator.tree_ = _converted(trees.take([number]))
    vars(forest).update(shared, classes_=classes.copy(), estimator_=template, estimators_=estimators)


def _converted(tree: Trees) -> Tree:
    """Convert a forest of one tree to scikit-learn's low-level `Tree`."""
    nodes = tree.nodes
    is_leaf = nodes.feature == LEAF
    class_weights = tree.class_weights(0)
    weights = class_weights.sum(axis=1)
    shares = class_weights / weights[:, None]

    records = np.zeros(len(is_leaf), NODE_DTYPE)
    records["left_child"] = np.where(is_leaf, TREE_LEAF, nodes.child)
    records["right_child"] = np.where(is_leaf, TREE_LEAF, nodes.child + 1)
    records["feature"] = np.where(is_leaf, TREE_UNDEFINED, nodes.feature)
    records["threshold"] = np.where(is_leaf, TREE_UNDEFINED, nodes.threshold)
    records["missing_go_to_left"] = (nodes.rule & MISSING_LEFT) != 0
    records["weighted_n_node_samples"] = weights
    records["n_node_samples"] = np.ceil(weights)  # our trees keep no count of rows
    if tree.impurity_criterion == GINI:
        records["impurity"] = 1 - (shares**2).sum(axis=1)
    else:
        records["impurity"] = entr(shares).sum(axis=1) / np.log(2)

    converted = Tree(tree.n_features, np.array([tree.n_classes], np.intp), 1)
    converted.__setstate__(
        {"max_depth": _depth(nodes), "node_count": len(records), "nodes": records, "values": shares[:, None]}
    )
    return converted


def _depth(nodes: Nodes) -> int:
    """Return the greatest number of splits on a path from node 0."""
    depth = 0
    level = np.zeros(1, np.int32)
    while len(splits := level[nodes.feature[level] != LEAF]):
        level = np.concatenate([nodes.child[splits], nodes.child[splits] + 1])
        depth += 1
    return depth
