"""The cascade's layers by blocks. Each block's standing stays on disk, and the driver adds up scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamtree.forest.deep.by_blocks.crossfit import cross_fit_blocks
from streamtree.forest.deep.by_blocks.edges import merged_edges
from streamtree.forest.deep.by_blocks.store import LABELS, Block, BlockStore
from streamtree.forest.deep.cascade.model import ActiveRows, Cascade
from streamtree.forest.deep.cascade.standing import Scores, Standing
from streamtree.forest.deep.cascade.training import GrownLayer
from streamtree.forest.deep.crossfit import CrossFitPlan, ForestPart, as_shares
from streamtree.forest.deep.examples import side_by_side, take_rows
from streamtree.forest.engine.bins import Edges, bin_pieces
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees

_STANDING_ARRAYS = (*ActiveRows._fields, "truth_before", "verdicts", "exited")
# Limits on the blocks that one tree learns from. Its task holds them as bins, which are a byte a value.
_MOST_REACHED = 5
_MOST_REACHED_ROWS = 2**20


def choose_reach(n_trees: int, n_blocks: int, block_rows: int) -> int:
    """How many blocks each tree learns from, if a forest is asked to have `n_trees`.

    Averaging cannot make up for trees that had too few rows to grow deep. In memory a tree sees about half
    of the rows, so here it gets up to half of the blocks. But every block must have a tree. Where that makes
    more trees than were asked for, each gets fewer blocks, which keeps down the time and the model's size.
    """
    affordable = _MOST_REACHED * min(n_trees, n_blocks) // n_blocks
    return max(min(math.ceil(n_blocks / 2), affordable, _MOST_REACHED_ROWS // block_rows), 1)


class RowsInBlocks:
    """`CascadeRows` for a store, whose arrays `columns` are the features."""

    def __init__(
        self, store: BlockStore, columns: list[str], categorical: np.ndarray, class_weights: np.ndarray
    ) -> None:
        self._store = store
        prior = store.source.class_sizes * class_weights
        self._learner = _LayerLearner(columns, categorical, class_weights, prior)

    def grow(self, plan: CrossFitPlan, depth: int, blend: bool) -> GrownLayer:
        store = self._store
        edges = merged_edges(store, self._learner.labelled, self._learner.kinds(store.blocks[0]))
        self._learner = replace(self._learner, depth=depth, blend=blend, edges=edges)
        reach = choose_reach(plan.n_trees, store.dealer.n_blocks, store.block_rows)
        if reach > 1:
            # Each tree's blocks are its bag already, and a bootstrap would waste a third of them.
            plan = plan._replace(forests=[replace(forest, bootstrap=False) for forest in plan.forests])
        forests, scores, shuffled_bytes = cross_fit_blocks(
            f"layer {depth}", plan, self._learner, store, reach
        )
        return GrownLayer(forests, Scores.total(scores), shuffled_bytes)

    def accept(self) -> None:
        self._move_to(self._learner.proposal)

    def retire(self, score: float, last_score: float) -> bool:
        screened = f"screened{self._learner.depth}"
        any_retired = any(self._store.each(partial(_retire, self._learner, screened, score, last_score)))
        if any_retired:
            self._move_to(screened)
        return any_retired

    def confusion(self, cascade: Cascade) -> np.ndarray:
        """True x predicted classes, of all rows by their held-out class vectors."""
        # The tasks need the cascade's class weights, and none of its trees.
        counts = self._store.each(partial(_confusion, self._learner, replace(cascade, layers=[])))
        return np.sum(counts, axis=0)

    def _move_to(self, standing: str) -> None:
        if (old := self._learner.standing) is not None:
            self._store.each(partial(_delete, old))
        self._learner = replace(self._learner, standing=standing)


@dataclass(frozen=True)
class _LayerLearner:
    """Grows the layer at `depth`, on bins that all blocks share."""

    columns: list[str]
    categorical: np.ndarray
    class_weights: np.ndarray
    prior: np.ndarray
    standing: str | None = None  # the name under which the blocks keep theirs, once there is a layer
    depth: int = 1
    blend: bool = False
    edges: Edges | None = None  # of the features and class vectors that this layer sees

    @property
    def proposal(self) -> str:
        """The name of the standing after this layer."""
        return f"layer{self.depth}"

    def inputs(self, blocks: list[Block]) -> list[Any]:
        assert self.edges is not None
        binned = bin_pieces(map(self._seen, blocks), self.edges, self.kinds(blocks[0]))
        return [binned, np.concatenate([self._labels(block) for block in blocks]), self.class_weights]

    def grow(self, parts: Sequence[ForestPart], inputs: list[Any]) -> list[Trees]:
        binned, y, class_weights = inputs
        weights = class_weights[y]
        return [
            Training(binned, y, len(class_weights), part.settings, part.seed, weights).grow(part.numbers)
            for part in parts
        ]

    def judge(self, forests: list[Trees], block: Block) -> np.ndarray:
        seen = self._seen(block)
        return np.stack([forest.votes(seen) for forest in forests], axis=1, dtype=np.float32)

    def finish(self, block: Block, votes: np.ndarray) -> Scores:
        y = block.load(LABELS)
        before = Standing.start(len(y), len(self.prior)) if self.standing is None else self.load(block)
        after = before.after(as_shares(votes, self.prior), y, self.depth, self.blend)
        _save(block, self.proposal, after)
        return after.scores(y, self.class_weights[y])

    def load(self, block: Block) -> Standing:
        """A block's standing after the last layer that was kept."""
        arrays = {field: block.load(f"{self.standing}.{field}") for field in _STANDING_ARRAYS}
        active = ActiveRows(*(arrays.pop(field) for field in ActiveRows._fields))
        return Standing(active, **arrays)

    def kinds(self, block: Block) -> np.ndarray:
        """A mask of the categorical ones among the columns that the layer sees."""
        if self.standing is None:
            return self.categorical
        n_vector_columns = block.load_rows(f"{self.standing}.vectors", slice(0)).shape[1]
        return np.append(self.categorical, np.zeros(n_vector_columns, bool))

    def labelled(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """What the layer sees of a block's active rows, and their labels."""
        return self._seen(block), self._labels(block)

    def _seen(self, block: Block) -> np.ndarray:
        """The features and class vectors of a block's active rows."""
        features = [block.load(name) for name in self.columns]
        if self.standing is None:
            return side_by_side(features)
        rows = block.load(f"{self.standing}.rows")
        vectors = block.load(f"{self.standing}.vectors")
        return side_by_side([*(take_rows(some, rows) for some in features), vectors])

    def _labels(self, block: Block) -> np.ndarray:
        """The labels of a block's active rows."""
        labels = block.load(LABELS)
        return labels if self.standing is None else labels[block.load(f"{self.standing}.rows")]


def _save(block: Block, name: str, standing: Standing) -> None:
    arrays = standing._asdict() | standing.active._asdict()
    for field in _STANDING_ARRAYS:
        block.save(f"{name}.{field}", arrays[field])


def _delete(name: str, block: Block) -> None:
    for field in _STANDING_ARRAYS:
        block.delete(f"{name}.{field}")


def _retire(learner: _LayerLearner, screened: str, score: float, last_score: float, block: Block) -> bool:
    """Apply TSWS to one block, and say whether any of its rows retired."""
    standing = learner.load(block)
    retiring = standing.retiring(block.load(LABELS), score, last_score)
    _save(block, screened, standing.screened(retiring, score))
    return bool(retiring.any())


def _confusion(learner: _LayerLearner, cascade: Cascade, block: Block) -> np.ndarray:
    n_classes = len(learner.prior)
    predicted = cascade.weighted(block.load(f"{learner.standing}.verdicts")).argmax(axis=1)
    pairs = block.load(LABELS).astype(np.int64) * n_classes + predicted
    return np.bincount(pairs, minlength=n_classes**2).reshape(n_classes, n_classes)
