"""Divide a mote's RAM among the tree's leaves, their statistics, and the buffers for messages.

The sizes here are upper bounds on those of the structs in `mote/`, for any processor of up to 64 bits. The
generated `st_config.c` checks the total as it compiles.
"""

import math
import re
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.models import find_model, model_name
from streamtree.models.decider import Room
from streamtree.models.tree.blueprint import Blueprint
from streamtree.protocol.deployment import Deployment
from streamtree.stream.leaves.counting.blocks import FORMER_WIDTH
from streamtree.stream.leaves.layout import MAX_BINS, count_linear

_KILOBYTE = 1024
_MOST_RAM_BYTES = 16 * _KILOBYTE**2
# The C keeps these in 8 or 16 bits.
_MOST_CLASSES = 200
_MOST_TREE_BYTES = 65535
_MOST_MESSAGE_BYTES = 30000
_LEAST_MESSAGE_BYTES = 256
# Of the memory beyond the least, these shares go to more leaves and to longer messages, and the rest to
# statistics.
_TREE_SHARE = 0.25
_MESSAGE_SHARE = 0.1
# A histogram has the first of these numbers of bins that leaves room for so many counting leaves. With the
# first, motes find the same splits as Python nodes would.
_COUNTING_LEAVES_BY_BINS = {MAX_BINS: 8, 16: 2, 8: 1}


class MemoryPlan(NamedTuple):
    """How a mote's memory is divided. Its `st_node` takes at most `node_bytes`."""

    room: Room
    bins: int
    neighbours: int
    node_bytes: int


class _Choice(NamedTuple):
    """The numbers from which a plan follows."""

    leaves: int
    counting: int  # the leaves that have statistics
    polled: int  # and those in one poll
    bins: int


_LEAST = _Choice(leaves=4, counting=1, polled=1, bins=min(_COUNTING_LEAVES_BY_BINS))


def parse_ram(size: str | int) -> int:
    """Return the bytes in a size of memory. A kilobyte has 1,024, as on a microcontroller's data sheet.

    >>> parse_ram("64k"), parse_ram("1.5 KiB"), parse_ram(20000)
    (65536, 1536, 20000)
    """
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *(?:([km])i?)?b?", str(size).strip().lower())
    if match is None:
        raise InputError(f"{size!r} is not a size of memory; give one such as 64k")
    n_bytes = int(float(match[1]) * {None: 1, "k": _KILOBYTE, "m": _KILOBYTE**2}[match[2]])
    if n_bytes > _MOST_RAM_BYTES:
        raise InputError(f"a mote's memory can be at most 16M, not {size}")
    return n_bytes


def mote_blueprint(deployment: Deployment) -> Blueprint:
    """Return the blueprint of a deployment's tree, or refuse by name what a mote cannot learn."""
    schema = deployment.schema
    if (name := model_name(find_model(deployment.model))) != "tree":
        raise InputError(f"a mote learns one tree, and cannot run the model {name!r}")
    blueprint = Blueprint(schema, deployment._factory.settings)
    if blueprint.settings.adaptive:
        raise InputError("a mote cannot learn an adaptive tree; turn `adaptive` off")
    if count_linear(blueprint.layout) > FORMER_WIDTH:
        raise InputError(
            f"a mote's linear leaves take at most {FORMER_WIDTH} features, not {len(schema.features):,}; "
            f'drop some, or set the tree\'s leaf_prediction to "{_plain_leaves(blueprint)}"'
        )
    if len(schema.classes) > _MOST_CLASSES:
        raise InputError(f"a mote can learn at most {_MOST_CLASSES} classes, not {len(schema.classes):,}")
    if deployment.float64_columns:
        column = (*schema.features, "the label")[deployment.float64_columns[0]]
        raise InputError(
            f"{column!r} varies too little for a mote's 32-bit floats; subtract its offset, or drop it"
        )
    return blueprint


def plan_memory(deployment: Deployment, ram_bytes: int, most_neighbours: int) -> MemoryPlan:
    """Divide a mote's memory. Too little is refused, with the least that works."""
    blueprint = mote_blueprint(deployment)
    sizes = _Sizes(blueprint, most_neighbours, has_guard(deployment))
    least = sizes.plan(_LEAST)
    if not _is_addressable(least.room):
        raise InputError("a leaf with so many features, categories and classes is too large for a mote")
    if ram_bytes < least.node_bytes:
        advice = (
            f'; leaf_prediction "{_plain_leaves(blueprint)}" needs less' if blueprint.layout.linear else ""
        )
        raise InputError(
            f"a mote needs at least {math.ceil(least.node_bytes / _KILOBYTE)}k of memory for this model, and "
            f"{ram_bytes:,} bytes are too few{advice}"
        )
    spare = ram_bytes - least.node_bytes
    choice = sizes.with_most("leaves", _LEAST, least.node_bytes + _TREE_SHARE * spare)
    for bins, counting in _COUNTING_LEAVES_BY_BINS.items():
        choice = choice._replace(counting=counting, polled=1, bins=bins)
        allowed_bytes = sizes.plan(choice).node_bytes + _MESSAGE_SHARE * spare
        if allowed_bytes <= ram_bytes and _is_addressable(sizes.plan(choice).room):
            break
    choice = sizes.with_most("polled", choice, allowed_bytes)
    counting = min(sizes.with_most("counting", choice, ram_bytes).counting, choice.leaves)
    choice = choice._replace(counting=counting, polled=min(choice.polled, counting))
    return sizes.plan(sizes.with_most("leaves", choice, ram_bytes))


def has_guard(deployment: Deployment) -> bool:
    """Return whether the nodes check their sensors, for which each needs two others to compare with."""
    return deployment.options.guard and deployment.n_nodes > 2


def _plain_leaves(blueprint: Blueprint) -> str:
    """Return the best `leaf_prediction` that needs no linear sums, which grow with the features squared."""
    return "mean" if blueprint.layout.regression else "nba"


def _is_addressable(room: Room) -> bool:
    return room.tree_bytes <= _MOST_TREE_BYTES and room.message_bytes <= _MOST_MESSAGE_BYTES


class _Sizes:
    """The bytes that the parts of a mote take, for one schema."""

    def __init__(self, blueprint: Blueprint, most_neighbours: int, has_guard: bool) -> None:
        layout = blueprint.layout
        rooms = np.diff(layout.first_category).tolist()
        self._is_regression = layout.regression
        self._has_guard = has_guard
        self._neighbours = 8 * math.ceil(max(most_neighbours, 1) / 8)
        self._groups = blueprint.n_weights
        self._columns = layout.n_classes
        # An array in C has at least one entry.
        self._numeric = max(rooms.count(0), 1)
        self._values = self._numeric if layout.linear else 1
        self._categories = max(sum(rooms), 1)
        self._most_categories = max(rooms)
        self._products = self._values * (2 * self._values + 1)

    def with_most(self, name: str, choice: _Choice, allowed_bytes: float) -> _Choice:
        """Raise one of the numbers of a choice that fits, for as long as it still does."""

        def is_too_many(count: int) -> bool:
            plan = self.plan(choice._replace(**{name: count}))
            return plan.node_bytes > allowed_bytes or not _is_addressable(plan.room)

        return choice._replace(**{name: bisect_right(range(1, _MOST_TREE_BYTES), False, key=is_too_many)})

    def plan(self, choice: _Choice) -> MemoryPlan:
        leaves, counting, polled, bins = choice
        # The trunk is smaller than a leaf.
        tree_bytes = (leaves + 1) * (self._predictor + self._numeric + 18)
        answer = 60 + leaves * (4 + self._groups // 2) + math.ceil((polled + 0.25) * self._summary(bins))
        update = (
            60 + 60 * polled + (2 * polled + 1) * self._predictor + 16 * self._numeric + self._most_categories
        )
        profiles = 40 + 32 * (self._numeric + 1) if self._has_guard else 0
        message_bytes = max(answer, update, profiles, _LEAST_MESSAGE_BYTES)
        tally = _aligned(12 + 4 * self._groups + (36 if self._is_regression else 4))
        model = 100 + 12 * self._groups + leaves * (48 + tally) + counting * self._counts(bins) + tree_bytes
        protocol = 3 * message_bytes + 2 * polled + 112 * self._neighbours + 700
        node_bytes = model + protocol + self._space + self._guard
        room = Room(leaves, tree_bytes, counting, polled, message_bytes)
        return MemoryPlan(room, bins, self._neighbours, node_bytes)

    # What usually travels. The root goes by the true sizes, and a mote halves its bins until an answer fits.

    @property
    def _predictor(self) -> int:
        """A packed predictor."""
        if self._is_regression:
            return 60 + 9 * self._values + 4 * self._categories
        gaussians = self._numeric * (5 + 2 * self._groups) + self._categories * self._groups
        return 30 + 3 * self._groups + gaussians + (self._groups - 1) * (5 + 2 * self._values)

    def _summary(self, bins: int) -> float:
        """A leaf's encoded statistics. All nodes' readings together fill more bins than one node's do."""
        histograms = self._numeric * (8 + min(bins, MAX_BINS / 2) * self._columns)
        histograms += self._categories * self._columns
        return 20 + histograms + 0.8 * self._products

    # The structs.

    @property
    def _sums(self) -> int:
        """An `st_sums`."""
        return 4 * (self._values * (1 + 2 * self._columns) + self._products)

    def _counts(self, bins: int) -> int:
        """An `st_counts`."""
        one_bin = 8 if self._is_regression else 2 * self._groups
        head = 44 + 8 * self._categories if self._is_regression else 68 + 4 * self._groups
        grid = _aligned(6 + (bins + 1) * (4 + one_bin), 4)
        return head + self._numeric * grid + _aligned(self._categories * one_bin, 4) + self._sums

    @property
    def _space(self) -> int:
        """An `st_space`, which is the larger of two."""
        histogram = 12 + 4 * MAX_BINS + 4 * self._columns * (max(MAX_BINS, self._most_categories) + 1)
        heads = 4 * (36 + 4 * self._groups)
        hints = 3 * (self._values + 1) * (8 + 4 * self._groups)
        summary = heads + 2 * histogram + self._sums + hints + 16 * self._values + 8
        linear = 4 * (1 + self._groups + self._values * (1 + 2 * self._groups))
        categories = self._categories * (8 if self._is_regression else self._groups)
        leaf = 70 + 28 * self._groups + self._numeric * (28 + 8 * self._groups) + categories + 2 * linear
        return max(summary, leaf)

    @property
    def _guard(self) -> int:
        """An `st_guard`."""
        return 120 + 148 * (self._numeric + 1) if self._has_guard else 8


def _aligned(n_bytes: int, step: int = 8) -> int:
    return step * math.ceil(n_bytes / step)
