"""Trees that learn without the network. A simulation has one at each node, and each gets a few rows a call.

Unpacking a tree's arrays would then take as long as learning the rows, so they are pinned.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import numpy as np

from streamtree._jit.addresses import Pinned, unpinned
from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.data.task import Task
from streamtree.models.base import Structure
from streamtree.models.tree.keyed import structure_of
from streamtree.stream.growth.learner import full_mode, handle_pending, learn_until_due
from streamtree.stream.growth.tree import GrowingTree


class LoneTree:
    """A whole tree that shares nothing with a pool, and grows by itself."""

    def __init__(self, tree: GrowingTree, tie_ranks: np.ndarray) -> None:
        self.tree = tree
        self.tie_ranks = tie_ranks
        self.pinned = self.pin()
        self._structure = (b"", Structure(b"", 0))  # the bytes of the tree's nodes, and their digest

    def pin(self) -> Pinned:
        """Pin the tree's arrays anew. That is needed whenever the tree has replaced them."""
        tree = self.tree
        arrays = tree.prediction_arrays, tree.learning_arrays, tree.upkeep, self.tie_ranks
        self.pinned = Pinned((*arrays, full_mode(tree), tree.settings.adaptive or None))
        return self.pinned

    def structure(self) -> Structure:
        # Walking the tree is slow, so it is done only when the bytes of its arrays have changed.
        nodes = b"".join(cast(Any, self.tree.nodes))
        if nodes != self._structure[0]:
            self._structure = (nodes, structure_of(self.tree))
        return self._structure[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return LoneTree, (self.tree, self.tie_ranks)


def learn_in_runs(
    runs: Sequence[tuple[LoneTree, slice]],
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    details: np.ndarray,
) -> np.ndarray:
    """Do `predict_then_learn` for each tree and its rows. A row without a label must have a weight of 0."""
    settings = runs[0][0].tree.settings
    learn = _entry(settings.task, settings.adaptive)
    has_label = settings.task.is_label(y)
    y = np.where(has_label, y, 0)
    predicted = np.empty_like(y)
    for lone, own in runs:
        tree = lone.tree
        start = own.start
        while start < own.stop:
            pinned = lone.pinned if lone.pinned.values[0] is tree.prediction_arrays else lone.pin()
            done, n_pending = learn(pinned, X, y, weights, predicted, details, start, own.stop)
            tree.n_rows += int(np.count_nonzero(has_label[start:done]))
            start = done
            if n_pending:
                handle_pending(tree, n_pending, lone.tie_ranks)
    return predicted


@cache
def _entry(task: Task, adaptive: bool) -> Callable[..., tuple[int, int]]:
    """Return the compiled pass. Each kind of tree passes different types, and so needs its own."""
    return fixed_types(_learn_until_due)


@lean_kernel
def _learn_until_due(
    pinned: Pinned,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    details: np.ndarray,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Call `learn_until_due` on some rows. Return where it stopped, and the number of pending entries."""
    arrays, learning, upkeep, tie_ranks, mode, adaptive = unpinned(pinned)
    n_rows, n_pending = learn_until_due(
        arrays,
        learning,
        upkeep,
        tie_ranks,
        X[start:stop],
        y[start:stop],
        weights[start:stop],
        out[start:stop],
        details[start:stop],
        mode,
        adaptive,
    )
    return start + n_rows, n_pending
