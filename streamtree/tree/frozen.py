"""The frozen form of a model: a read-only description that `show`, `export` and the reports all use.

Every tree and forest returns its own from `_freeze()`. It is a snapshot that later learning leaves alone.
Trees and leaves are built on demand, so it is cheap to look at one tree of a large forest.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.tree.conditions import CategoricalSplit, Condition, NumericSplit, Relation
from streamtree.tree.leaves import Leaf
from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes, child_for, unpack_categories

ROOT = 0
NO_PARENT = -1


class Visit(NamedTuple):
    """A node, with its parent and depth, as `FrozenTree.walk` yields it."""

    node: int
    parent: int
    depth: int


class Alternative(NamedTuple):
    """A subtree that has recently done better than the one at its node, and so predicts in its place."""

    root: int
    streak: float  # how far it is ahead of the subtree that it challenges


@dataclass(frozen=True, eq=False)
class FrozenTree:
    """One binary tree. A node is an index, starting from `ROOT`, and is either a split or a leaf.

    A row's values are rounded to `dtype`, and the row goes down from the root to the leaf that predicts it.
    If it passes nodes that have `alternatives`, the first with the greatest streak predicts it instead.
    """

    schema: Schema  # what this tree reads and predicts
    nodes: Nodes
    leaf: Callable[[int], Leaf]  # returns the contents of a leaf node
    dtype: type[np.floating]
    alternatives: Mapping[int, Alternative] = field(default_factory=dict)
    needs_float64: bool = False  # whether training found a feature that float32 would flatten

    def is_leaf(self, node: int) -> bool:
        return bool(self.nodes.feature[node] == LEAF)

    def children(self, node: int) -> tuple[int, int]:
        """Return the left and the right child of a split."""
        left = int(self.nodes.child[node])
        return left, left + 1

    def split(self, node: int) -> NumericSplit | CategoricalSplit:
        """Return the exact test at a split."""
        feature = int(self.nodes.feature[node])
        missing_left = bool(self.nodes.rule[node] & MISSING_LEFT)
        if self.nodes.rule[node] & CATEGORICAL:
            codes = unpack_categories(self.nodes.category_sets, int(self.nodes.threshold[node]))
            return CategoricalSplit(feature, tuple(codes), missing_left)
        return NumericSplit(feature, float(self.nodes.threshold[node]), missing_left)

    def condition(self, parent: int, child: int) -> Condition:
        """Return the condition that holds for the rows that go from `parent` to `child`."""
        split = self.split(parent)
        name = self.schema.features[split.feature]
        is_left = child == self.nodes.child[parent]
        or_missing = split.missing_left == is_left

        if isinstance(split, NumericSplit):
            if split.threshold == math.inf:
                relation = Relation.PRESENT if is_left else Relation.MISSING
                return Condition(name, relation, or_missing=or_missing and is_left)
            # Go through the type's shortest decimal form, or a float32 of 4.35 would print as 4.3499999.
            threshold = float(str(self.dtype(split.threshold)))
            relation = Relation.AT_MOST if is_left else Relation.ABOVE
            return Condition(name, relation, threshold=threshold, or_missing=or_missing)

        if not split.codes and split.missing_left:
            return Condition(name, Relation.MISSING if is_left else Relation.PRESENT)
        known = self.schema.categories[split.feature] or ()
        categories = tuple(known[code] for code in split.codes)
        if len(categories) == 1:
            relation = Relation.EQUAL if is_left else Relation.NOT_EQUAL
        else:
            relation = Relation.IN if is_left else Relation.NOT_IN
        return Condition(name, relation, categories=categories, or_missing=or_missing)

    def walk(self, max_depth: int | None = None) -> Iterator[Visit]:
        """Yield the nodes down to `max_depth`, depth first and left first, without the alternatives."""
        waiting = [Visit(ROOT, NO_PARENT, 0)]
        while waiting:
            visit = waiting.pop()
            yield visit
            if not self.is_leaf(visit.node) and visit.depth != max_depth:
                for child in reversed(self.children(visit.node)):
                    waiting.append(Visit(child, visit.node, visit.depth + 1))

    def path(self, row: np.ndarray, start: int = ROOT) -> list[int]:
        """Return the nodes that an encoded row passes from `start` to a leaf, ignoring alternatives."""
        rounded = np.array(row, self.dtype)
        path = [start]
        while not self.is_leaf(path[-1]):
            path.append(int(child_for(self.nodes, path[-1], rounded)))
        return path

    def overruled_at(self, path: list[int]) -> int | None:
        """Return the node on a row's path whose alternative predicts the row, or None if there is none."""
        challenged = [node for node in path if node in self.alternatives]
        return max(challenged, key=lambda node: self.alternatives[node].streak, default=None)


class ModelKind(Enum):
    """How a model gets from its input, through its trees, to a prediction."""

    TREE = auto()  # one tree reads the row, and its leaf predicts
    FOREST = auto()  # every tree reads the row, and their leaves' predictions are averaged by vote weight
    DEEP_FOREST = auto()  # trees also read what scanners and earlier layers make of the row
    TEXT_FOREST = auto()  # trees read features that are computed from a text


@dataclass(frozen=True, eq=False)
class FrozenModel:
    """A model's trees, and how they vote.

    For a `TREE` or a `FOREST` this is the whole model. For the other kinds it holds the trees, each with
    a schema of its own, and not the stages that compute their features.
    """

    kind: ModelKind
    schema: Schema  # the columns that the model takes, none for a text, and the classes that it gives
    vote_weights: np.ndarray  # for each tree, within its own forest
    build_tree: Callable[[int], FrozenTree]
    layer_scores: tuple[float, ...] = ()  # a deep forest's held-out accuracy after each layer

    @property
    def n_trees(self) -> int:
        return len(self.vote_weights)

    def tree(self, index: int = 0) -> FrozenTree:
        """Return one tree, counting from 0. An index that the model lacks is an `InputError`."""
        if 0 <= index < self.n_trees:
            return self.build_tree(index)
        if self.kind is ModelKind.TREE:
            raise InputError(f"there is no tree {index}: the model is a single tree")
        raise InputError(f"there is no tree {index}: the trees are numbered from 0 to {self.n_trees - 1}")


@runtime_checkable
class Freezable(Protocol):
    """Any of streamtree's trees and forests."""

    def _freeze(self) -> FrozenModel: ...


def freeze(model: Any) -> FrozenModel:
    """Return the frozen form of a tree or forest. Any other object is an `InputError`."""
    if not isinstance(model, Freezable):
        raise InputError(f"a {type(model).__name__} is not one of streamtree's trees or forests")
    return model._freeze()
