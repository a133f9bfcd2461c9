"""Hands what was learned under one deployment over to the replicas of another.

That happens when a fleet gains a category or a class, and when it starts from a saved model. Each node does
it for itself, and the result depends only on the shared model. So nodes that had one version still do.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import convert, to_builtins
from msgspec.structs import replace

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.models import model_name
from streamtree.models.base import Factory, SharedModel
from streamtree.models.correction.experts import blank_state
from streamtree.models.forest import SharedHoeffdingForest
from streamtree.models.messages import Version
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import PackedPredictor, SharedLeaf, Trunk, alternative_key
from streamtree.models.tree.model import SharedHoeffdingTree
from streamtree.stream.class_weights import BALANCED
from streamtree.stream.encoded import encoders_for
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.ensemble.votes import LEARNED_SKILL, LONG_MEMORY, vote_weights
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.passes import COUNT
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.growth.trunk import fit_trunk
from streamtree.stream.leaves.layout import fitted_of, starts_of, statistics_size
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.stream.leaves.relayout import Relayout
from streamtree.stream.stored import state_of, tree_from

State = dict[str, Any]

# Neighbours must agree on these, but they only say how counts are used, so a state outlasts their change.
_REVISABLE_SETTINGS = ("nb_threshold", "max_share_to_split", "class_weight")
# A vote hardly tells smaller losses apart.
_LEAST_LOSS = 0.01


def fixed_settings(factory: Factory) -> dict[str, Any]:
    """Return the settings that give a replica's state its meaning."""
    agreed = factory.agreed_settings()
    fixed = {name: agreed[name] for name in agreed if name not in _REVISABLE_SETTINGS}
    return {"model": model_name(factory._kind)} | fixed


# A new category or class.


def carried_over(node_state: State, former: Factory, current: Factory) -> State:
    """Return a node's state for other settings, and for categories and classes that were added at the end.

    Only trees and forests have counts for each category. The state of any other model is left as it is.
    """
    old, new = former(), current()
    if not _trees_of(new):
        return node_state
    if old.schema == new.schema and former.agreed_settings() == current.agreed_settings():
        return node_state

    def replica(state: State) -> State:
        # A forest's correction has a single tree, with the same layout.
        trees = [
            _carried_tree(tree, was.keyed.blueprint, now.keyed.blueprint)
            for tree, was, now in zip(
                state.get("trees", [state]), _trees_of(old), _trees_of(new), strict=False
            )
        ]
        return state | {"trees": trees} if "trees" in state else trees[0]

    if (correction := node_state["correction"]) is not None:
        correction = correction | {
            "arrays": _carried_experts(correction["arrays"], old.schema, new.schema),
            "alone": correction["alone"] and replica(correction["alone"]),
        }
    return node_state | {"replica": replica(node_state["replica"]), "correction": correction}


def _carried_tree(state: State, old: Blueprint, new: Blueprint) -> State:
    """Move a tree's state to a new layout: the node's own leaves, and the packed ones that all share."""
    if new.settings.class_weight != BALANCED:
        factors = new.blank_tree().class_factors[FACTORS, : old.layout.n_classes]
        whole_tree = state["tree"]["whole_tree"] | {"class_factors": factors}
        state = state | {"tree": state["tree"] | {"whole_tree": whole_tree}}
    if all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in zip(old.layout, new.layout, strict=True)):
        return state
    move = Relayout.appending(old.layout, new.layout)
    own = EncodedTree(_tree_for(new, state["tree"]), *encoders_for(new.schema), None)

    def moved(packed: PackedPredictor) -> np.ndarray:
        return move.predictors(old.predictors.decode(packed)[None])[0]

    def repacked(packed: PackedPredictor) -> PackedPredictor:
        if not packed.weight:
            return packed
        return replace(new.predictors.encode(moved(packed), keep_level=True), errors=packed.errors)

    leaves = {key: convert(leaf, SharedLeaf) for key, leaf in state["keys"]["leaves"]}
    trunk = convert(state["keys"]["trunk"], Trunk | None)
    if trunk is not None and new.n_weights > old.n_weights:
        class_rows = trunk.class_rows + (0,) * (new.n_weights - old.n_weights)
        trunk = replace(trunk, class_rows=class_rows)
        if trunk.model:
            [model] = move.models(old.predictors.decode_trunk(trunk.model)[None])
            predictors = [moved(leaf.predictor) for leaf in leaves.values()]
            trunk = replace(trunk, model=_packed_trunk(new, model, predictors))
    for key, leaf in leaves.items():
        refreshed = leaf.refreshed and repacked(leaf.refreshed)
        leaves[key] = replace(leaf, inherited=repacked(leaf.inherited), refreshed=refreshed)
    collected = state["collected"]
    # An earlier release kept narrower sums of a wide row. The decider drops those as it reads them.
    if collected["sums"].shape[1:] == (statistics_size(old.layout) - starts_of(old.layout).linear_sums,):
        collected = collected | {"sums": move.linear_sums(collected["sums"])}
    return state | {
        "keys": state["keys"] | _stored(leaves, trunk),
        "collected": collected,
        "tree": state_of(own.tree, own),
    }


def _carried_experts(arrays: Mapping[str, np.ndarray], old: Schema, new: Schema) -> dict[str, np.ndarray]:
    """Return a correction's arrays, with zeros for the new classes and for the new categories' inputs."""
    was, now = (blank_state(schema, ()) for schema in (old, new))
    shifts = np.repeat((now.first_input - was.first_input)[:-1], np.diff(was.first_input))
    places = np.arange(was.first_input[-1]) + np.append(0, shifts)  # the first input is the constant
    carried = dict(arrays)
    for name in arrays.keys() & {"weights", "weight_squares"}:
        carried[name] = np.zeros((len(arrays[name]), *now.weights.shape[:-1]))
        carried[name][:, : len(was.weights), places] = arrays[name]
    if "class_rows" in arrays:
        carried["class_rows"] = np.pad(arrays["class_rows"], (0, len(new.classes) - len(old.classes)))
    return carried


# A saved model.


def declaration_of(estimator: Any) -> tuple[Schema, str, dict[str, Any]]:
    """Return a saved model's schema, and the model and the fixed settings of replicas that can hold it."""
    if not hasattr(getattr(estimator, "_model", None), "trees"):
        raise InputError(f"nodes can start from a Hoeffding tree or forest, not a {type(estimator).__name__}")
    trees = estimator._model.trees
    settings = {name: getattr(trees[0].settings, name) for name in ("leaf_prediction", "adaptive")}
    if hasattr(estimator._model, "forest"):
        return estimator._model.schema, "forest", settings | {"n_models": len(trees)}
    return estimator._model.schema, "tree", settings


def start_from(replica: SharedModel, estimator: Any) -> None:
    """Give a blank replica a saved model's splits and predictors, and none of its counts.

    The replica's categories and classes must begin with the model's. The counts are left out because every
    node would report them, as if they were its own.
    """
    state = estimator._state()
    n_rows = 0
    for tree, stored in zip(_trees_of(replica), state.get("trees", [state]), strict=True):
        n_rows += _plant(tree, state | stored)
    if isinstance(replica, SharedHoeffdingForest):
        for name in LEARNED_SKILL:
            ours = getattr(replica._skill, name)
            ours[:] = state["skill"][name][: len(ours)]  # a replica has only the first of the memories
        # The forest may be voting by another memory, so set losses that give the trees the same shares.
        shares = vote_weights(estimator._model.forest.skill).clip(1e-100)
        if not np.allclose(vote_weights(replica._skill), shares):
            losses = replica._skill.tree_losses[0]
            losses[:] = max(losses.min(), _LEAST_LOSS) * (shares.max() / shares) ** (1 / LONG_MEMORY.power)
    replica.version = Version(n_rows, 1, zlib.crc32(replica.snapshot().state))


def _plant(replica: SharedHoeffdingTree, stored: State) -> int:
    """Make a stored tree the replica's, and return the number of rows behind it."""
    blueprint = replica.keyed.blueprint
    tree = _tree_for(blueprint, stored)
    tree.forget_counts()
    tree.n_rows = 0
    nodes = list(tree.walk(alternatives=True))
    keys = [alternative_key(blueprint.root_key, place, Version()) for place in range(len(nodes))]
    keys[0] = blueprint.root_key
    leaves = {}
    for key, node in zip(keys, nodes, strict=True):
        if tree.is_leaf(node):
            packed = blueprint.predictors.encode(tree.predictors[tree.child[node]], keep_level=True)
            widths = blueprint.predictors.encode_widths(tree.widths_at(node))
            leaves[key] = SharedLeaf(-1, widths, packed, packed if packed.weight else None)
    predictors = tree.predictors[tree.child[tree.leaves()]]
    class_rows = np.rint(predictors[:, : blueprint.n_weights].sum(axis=0)).astype(int)
    trunk = Trunk(tuple(class_rows.tolist()), _packed_trunk(blueprint, tree.trunk, list(predictors)))
    replica.own.load_state(tree, replica.own.state() | _stored(leaves, trunk) | {"in_order": keys})
    # What travels is rounded. Until the first update, the node predicts with the model's own numbers.
    replica.keyed.template.trunk[:] = tree.trunk
    replica.keyed.template.class_factors[:] = tree.class_factors
    return int(class_rows.sum())


# For both.


def _trees_of(replica: SharedModel) -> Sequence[SharedHoeffdingTree]:
    if isinstance(replica, SharedHoeffdingForest):
        return replica._trees
    return [replica] if isinstance(replica, SharedHoeffdingTree) else []


def _tree_for(blueprint: Blueprint, stored: State) -> GrowingTree:
    """Return a stored tree in the blueprint's layout, which may have room for more categories and classes."""
    tree = tree_from(stored, blueprint.settings, None).tree
    tree.relayout(Relayout.appending(tree.layout, blueprint.layout))
    return tree


def _stored(leaves: Mapping[int, SharedLeaf], trunk: Trunk | None) -> State:
    """Return leaves and a trunk in the form of `OwnLeaves.state`."""
    return to_builtins({"leaves": list(leaves.items()), "trunk": trunk}, builtin_types=[bytes])


def _packed_trunk(blueprint: Blueprint, model: np.ndarray, predictors: Sequence[np.ndarray]) -> bytes:
    """Encode a trunk whose sums are gone.

    The codec takes from the sums only each feature's scale. So those of two rows stand in for them, which
    lie at the ends of the leaves' usual ranges.
    """
    if not model.any():
        return b""
    layout = blueprint.layout
    known = [fitted_of(layout, leaf) for leaf in predictors if leaf[: blueprint.n_weights].any()]
    ends = [np.min([leaf.lows for leaf in known], axis=0), np.max([leaf.highs for leaf in known], axis=0)]
    X = np.array(ends) * (np.diff(layout.first_category) == 0)
    scratch = blueprint.blank_tree()
    y: np.ndarray = np.zeros(len(X), blueprint.schema.task.label_dtype)
    predict_then_learn(scratch, X, y, np.ones(len(X)), blueprint.tie_ranks, COUNT)
    sums = scratch.statistics[scratch.child[0], starts_of(layout).linear_sums :]
    fit_trunk(layout, sums)  # this moves the sums' origins to the means
    return blueprint.predictors.encode_trunk(model, sums)
