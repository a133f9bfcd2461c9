"""A frozen model as the flat arrays that a header's functions read."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streamtree._errors import InputError
from streamtree.export.leaves import LEAST_SPREAD, LOG_ODDS, Term, pack_leaf
from streamtree.export.literals import Array
from streamtree.tree.conditions import CategoricalSplit
from streamtree.tree.frozen import ROOT, FrozenModel, FrozenTree

MAX_NODES = 5_000_000
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
# A categorical split keeps the start of its set in a float32, which counts exactly up to here.
_MAX_SET_BYTES = 2**24
_LARGEST_WHOLE_FLOAT = 2**24  # beyond this, a float32 skips whole numbers

Value = TypeVar("Value", int, float)


class Rule(IntEnum):
    """The bits of a split's rule."""

    MISSING_LEFT = 1
    CATEGORICAL = 2
    # Not a test. The left child is the node itself, the right child is its alternative subtree, and the
    # threshold is the rank of that alternative's lead.
    ALTERNATIVE = 4


class Pool(Generic[Value]):
    """Runs of values, stored end to end. A run that is added twice is stored once."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._starts: dict[tuple[Value, ...], int] = {}

    def add(self, run: Sequence[Value]) -> int:
        """Store a run unless it is there already, and return where it starts."""
        key = tuple(run)
        if key not in self._starts:
            self._starts[key] = len(self.values)
            self.values += run
        return self._starts[key]


class LeafStarts(NamedTuple):
    """Where the parts of a `PackedLeaf` are in their pools."""

    shape: int
    numbers: int
    slopes: int


@dataclass(slots=True)
class Link:
    """A reference to a tree's root or a split's child. It is filled in when that node is packed."""

    is_leaf: bool = False
    index: int = 0  # among the leaves, or among the splits


class Split(NamedTuple):
    """One split: an entry in each of the header's `split_` arrays."""

    feature: int
    rule: int
    threshold: float
    left: Link
    right: Link


class Tables:
    """All of a model's trees. Splits are numbered before leaves, and equal leaves are stored once."""

    def __init__(self, model: FrozenModel) -> None:
        self.splits: list[Split] = []
        self.leaves: dict[LeafStarts, int] = {}
        self.has_alternatives = False
        self.terms: set[Term] = set()
        self.has_log_odds = False
        self.features: set[int] = set()  # the features that some split or leaf uses
        self.needs_double = False  # whether some feature varies too little for its size to fit a float32
        self._shapes: Pool[int] = Pool()
        self._numbers: Pool[float] = Pool()
        self._sets: Pool[int] = Pool()

        voters = np.flatnonzero(model.vote_weights > 0).tolist()
        trees = []
        n_nodes = 0
        for index in voters:
            trees.append(model.tree(index))
            n_nodes += len(trees[-1].nodes.feature)
            if n_nodes > MAX_NODES:
                raise InputError(
                    f"the model is past the limit of {MAX_NODES:,} nodes; use fewer or smaller trees"
                )
        self.roots = [self._add_tree(tree) for tree in trees]
        self.vote_weights = model.vote_weights[voters] / model.vote_weights.max()
        self.needs_double |= any(tree.needs_float64 for tree in trees)
        self.needs_double |= trees[0].dtype is np.float64 and self._thresholds_are_too_fine()

    def arrays(self) -> dict[str, Array]:
        """Return the arrays that the model needs, by their names in the header."""
        numbers = np.array(self._numbers.values)
        if not (np.abs(numbers) <= _LARGEST_FLOAT).all():
            raise InputError("the model holds numbers that are too large for a C float; rescale its inputs")
        unsigned = {
            "roots": [self._number(root) for root in self.roots],
            "split_inputs": [split.feature for split in self.splits],
            "split_rules": [split.rule for split in self.splits],
            "split_lefts": [self._number(split.left) for split in self.splits],
            "split_rights": [self._number(split.right) for split in self.splits],
            "sets": self._sets.values,
            "leaf_shapes": [leaf.shape for leaf in self.leaves],
            "leaf_numbers": [leaf.numbers for leaf in self.leaves],
            "leaf_slopes": [leaf.slopes for leaf in self.leaves] if Term.SLOPE in self.terms else [],
            "shapes": self._shapes.values,
        }
        reals = {
            "split_thresholds": [split.threshold for split in self.splits],
            "numbers": self._numbers.values or [0.0],  # C has no empty array
        }
        arrays = {name: Array.of_unsigned(values) for name, values in unsigned.items() if values}
        if np.ptp(self.vote_weights):
            arrays["vote_weights"] = Array.of_floats(self.vote_weights.tolist())
        of_reals = Array.of_doubles if self.needs_double else Array.of_floats
        return arrays | {name: of_reals(values) for name, values in reals.items() if values}

    def _thresholds_are_too_fine(self) -> bool:
        """Return whether some feature's thresholds all lie within a few steps of a float32.

        A lone threshold says nothing of the feature's spread, so it counts only if it is very large.
        """
        by_feature = defaultdict(list)
        for split in self.splits:
            if split.rule <= Rule.MISSING_LEFT and math.isfinite(split.threshold):
                by_feature[split.feature].append(split.threshold)
        for thresholds in by_feature.values():
            size = abs(thresholds[0])
            spread = max(thresholds) - min(thresholds)
            if spread < LEAST_SPREAD * size and (spread > 0 or size > _LARGEST_WHOLE_FLOAT):
                return True
        return False

    def _number(self, link: Link) -> int:
        """Return a node's number in the header, where leaves follow all the splits."""
        return len(self.splits) + link.index if link.is_leaf else link.index

    def _add_tree(self, tree: FrozenTree) -> Link:
        """Pack a tree breadth first, and return the link to its root."""
        streaks = sorted({alternative.streak for alternative in tree.alternatives.values()})
        unmet = dict(tree.alternatives)
        self.has_alternatives |= bool(unmet)
        root = Link()
        waiting = deque([(ROOT, root)])
        while waiting:
            node, link = waiting.popleft()
            if node in unmet:
                alternative = unmet.pop(node)
                split = Split(
                    0, Rule.ALTERNATIVE.value, 1 + streaks.index(alternative.streak), Link(), Link()
                )
                children = node, alternative.root
            elif tree.is_leaf(node):
                link.is_leaf = True
                link.index = self._add_leaf(tree, node)
                continue
            else:
                split = self._test_at(tree, node)
                children = tree.children(node)
            link.index = len(self.splits)
            self.splits.append(split)
            waiting += zip(children, (split.left, split.right), strict=True)
        return root

    def _test_at(self, tree: FrozenTree, node: int) -> Split:
        """Pack the test at a split. Its children are linked later."""
        split = tree.split(node)
        self.features.add(split.feature)
        rule = Rule.MISSING_LEFT.value if split.missing_left else 0
        if isinstance(split, CategoricalSplit):
            return Split(split.feature, rule | Rule.CATEGORICAL, self._add_set(split.codes), Link(), Link())
        threshold = split.threshold
        if math.isfinite(threshold):
            threshold = min(max(threshold, -_LARGEST_FLOAT), _LARGEST_FLOAT)
        return Split(split.feature, rule, threshold, Link(), Link())

    def _add_set(self, codes: tuple[int, ...]) -> int:
        """Store a set of categories as its length in bytes and then its bits. Return where it starts."""
        bits = sum(1 << code for code in codes)
        n_bytes = (bits.bit_length() + 7) // 8
        start = self._sets.add([n_bytes, *bits.to_bytes(n_bytes, "little")])
        if start > _MAX_SET_BYTES:
            raise InputError("the model's sets of categories are past the limit of 16 MiB; use fewer trees")
        return start

    def _add_leaf(self, tree: FrozenTree, node: int) -> int:
        """Pack a leaf, and return its index. A leaf that equals an earlier one gets that one's index."""
        leaf = pack_leaf(tree.leaf(node))
        self.terms |= leaf.terms
        self.features |= leaf.features
        self.needs_double |= leaf.needs_double
        self.has_log_odds |= leaf.shape[0] == LOG_ODDS
        starts = LeafStarts(
            self._shapes.add(leaf.shape), self._numbers.add(leaf.numbers), self._numbers.add(leaf.slopes)
        )
        return self.leaves.setdefault(starts, len(self.leaves))
