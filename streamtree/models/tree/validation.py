"""Checks a received update or snapshot before the tree is changed, because the kernels check nothing."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamtree.models.messages import MalformedMessage
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import (
    Change,
    Grow,
    PackedPredictor,
    PackedSplit,
    Refresh,
    Rest,
    SnapshotNode,
    Trunk,
    Verdict,
    child_keys,
    decode_changes,
    decode_nodes,
)
from streamtree.models.tree.keyed import KeyedTree
from streamtree.stream.drift.detection import DROP, SPROUT, SWAP
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.leaves.layout import count_categories, count_levels


def checked_changes(keyed: KeyedTree, blueprint: Blueprint, payload: bytes) -> tuple[Change, ...]:
    """Return an update's changes if `keyed.after` can make them all. Otherwise raise `MalformedMessage`."""
    changes = _decoded(decode_changes, payload)
    changed_leaves = [change.key for change in changes if isinstance(change, Grow | Refresh)]
    _require(len(set(changed_leaves)) == len(changed_leaves), "a leaf is changed twice")
    _require(all(key in keyed.leaves for key in changed_leaves), "a change names an unknown leaf")
    leaves = set(keyed.leaves)
    for change in changes:
        if isinstance(change, Rest):
            _require(change.key in leaves, "a change names an unknown leaf")
        elif isinstance(change, Grow):
            leaves ^= {change.key, *child_keys(change.key, change.split)}
            _check_split(blueprint, change.split)
            _check_leaf(blueprint, change.widths, (change.left, change.right))
            _require(keyed.node_of.keys().isdisjoint(child_keys(change.key, change.split)), "a key is taken")
        elif isinstance(change, Refresh):
            _check_leaf(blueprint, b"", [change.predictor])
        elif isinstance(change, Trunk):
            _check_trunk(blueprint, change)
    if verdicts := [change for change in changes if isinstance(change, Verdict)]:
        _require(list(changes[-len(verdicts) :]) == verdicts, "a verdict comes before another change")
        _check_verdicts(keyed, verdicts)
    return changes


def checked_nodes(blueprint: Blueprint, payload: bytes) -> tuple[SnapshotNode, ...]:
    """Return a snapshot's nodes if they form a valid tree. Otherwise raise `MalformedMessage`."""
    nodes = _decoded(decode_nodes, payload)
    _require(len({node.key for node in nodes}) == len(nodes), "a key is repeated")
    _require(all(node.key >= 0 for node in nodes), "a key is negative")
    expected = 1
    for node in nodes:
        _require(expected > 0 and (node.split is None) != (node.leaf is None), "the nodes form no tree")
        _require(blueprint.settings.adaptive or not node.has_alternative, "this tree has no alternatives")
        expected += node.has_alternative + (-1 if node.split is None else 1)
        if node.split is not None:
            _check_split(blueprint, node.split)
        if node.leaf is not None:
            _check_leaf(blueprint, node.leaf.widths, (node.leaf.inherited, node.leaf.predictor))
        if node.trunk is not None:
            _check_trunk(blueprint, node.trunk)
    _require(expected == 0, "the nodes form no tree")
    return nodes


def _check_verdicts(keyed: KeyedTree, verdicts: list[Verdict]) -> None:
    """Check that verdicts come deepest first, so that no swap removes a node that a later verdict names."""
    tree = keyed.shape
    place_of = {node: place for place, node in enumerate(tree.walk())}
    last_place = len(place_of)
    for change in verdicts:
        node = keyed.node_of.get(change.key, -1)
        _require(
            tree.settings.adaptive and place_of.get(node, last_place) < last_place, "a verdict is misplaced"
        )
        last_place = place_of[node]
        can_swap = change.verdict == SWAP and tree.alternative.item(node) != NO_ALTERNATIVE
        _require(can_swap or change.verdict in (SPROUT, DROP), "a verdict cannot be carried out")


def _check_split(blueprint: Blueprint, split: PackedSplit) -> None:
    _require(0 <= split.feature < len(blueprint.schema.features), "a split tests an unknown feature")
    n_categories = count_categories(blueprint.layout, split.feature)
    _require(bool(n_categories) == bool(split.categories), "a split does not suit its feature")
    _require(all(0 <= code < n_categories for code in split.categories), "a split tests an unknown category")
    _require(split.importance >= 0, "a split has a negative importance")
    _require(not math.isnan(split.threshold), "a threshold is not a number")


def _check_leaf(blueprint: Blueprint, widths: bytes, predictors: Iterable[PackedPredictor]) -> None:
    _decoded(blueprint.predictors.decode_widths, widths)
    for predictor in predictors:
        weights, hits = predictor.quarter_weights, predictor.hits
        _require(len(weights) in (0, blueprint.n_weights), "a predictor has other classes")
        _require(len(hits) in (0, count_levels(blueprint.layout)), "a predictor has other levels")
        _require(min(0, *weights, *hits, predictor.errors) == 0, "a predictor has a negative count")
        _require(
            not np.isnan(_decoded(blueprint.predictors.decode, predictor)).any(), "a predictor is damaged"
        )


def _check_trunk(blueprint: Blueprint, trunk: Trunk) -> None:
    fits = len(trunk.class_rows) == blueprint.n_weights and min(trunk.class_rows) >= 0
    _require(fits, "the trunk has other classes")
    if trunk.model:
        _require(
            np.isfinite(_decoded(blueprint.predictors.decode_trunk, trunk.model)).all(), "a trunk is damaged"
        )


def _decoded(decode: Callable[[Any], Any], packed: Any) -> Any:
    """Decode, and turn any failure into `MalformedMessage`. Decoders cache, so no work is repeated."""
    try:
        with np.errstate(all="ignore"):
            return decode(packed)
    except (ValueError, IndexError, ArithmeticError, TypeError) as error:
        raise MalformedMessage(str(error)) from None


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise MalformedMessage(fault)
