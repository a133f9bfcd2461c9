"""The cascade's layers by blocks. Each block's standing stays on disk, and the driver adds up scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamtree.forest.deep.by_blocks.crossfit import cross_fit_blocks
from streamtree.forest.deep.by_blocks.store import LABELS, Block, BlockStore
from streamtree.forest.deep.cascade.model import ActiveRows, Cascade
from streamtree.forest.deep.cascade.standing import Scores, Standing
from streamtree.forest.deep.cascade.training import GrownLayer
from streamtree.forest.deep.crossfit import CrossFitPlan, ForestPart, as_shares
from streamtree.forest.deep.examples import side_by_side, take_rows
from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees

_STANDING_ARRAYS = (*ActiveRows._fields, "truth_before", "verdicts", "exited")


class RowsInBlocks:
    """`CascadeRows` for a store, whose arrays `columns` are the features."""

    def __init__(
        self, store: BlockStore, columns: list[str], categorical: np.ndarray, class_weights: np.ndarray
    ) -> None:
        self._store = store
        prior = store.source.class_sizes * class_weights
        self._learner = _LayerLearner(columns, categorical, class_weights, prior)

    def grow(self, plan: CrossFitPlan, depth: int, blend: bool) -> GrownLayer:
        self._learner = replace(self._learner, depth=depth, blend=blend)
        forests, scores, shuffled_bytes = cross_fit_blocks(f"layer {depth}", plan, self._learner, self._store)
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
    """Grows the layer at `depth`. Each block is binned by itself, as a grown tree needs no bins."""

    columns: list[str]
    categorical: np.ndarray
    class_weights: np.ndarray
    prior: np.ndarray
    standing: str | None = None  # the name under which the blocks keep theirs, once there is a layer
    depth: int = 1
    blend: bool = False

    @property
    def proposal(self) -> str:
        """The name of the standing after this layer."""
        return f"layer{self.depth}"

    def inputs(self, block: Block) -> list[Any]:
        seen, rows = self._seen(block)
        return [seen, block.load(LABELS)[rows], self.categorical, self.class_weights]

    def grow(self, parts: Sequence[ForestPart], inputs: list[Any]) -> list[Trees]:
        seen, y, categorical, class_weights = inputs
        kinds = np.append(categorical, np.zeros(seen.shape[1] - len(categorical), bool))
        binned = bin_rows(seen, kinds, y=y)
        weights = class_weights[y]
        return [
            Training(binned, y, len(class_weights), part.settings, part.seed, weights).grow(part.numbers)
            for part in parts
        ]

    def judge(self, forests: list[Trees], block: Block) -> np.ndarray:
        seen, _ = self._seen(block)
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

    def _seen(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The features and class vectors of a block's active rows, and which rows those are."""
        features = [block.load(name) for name in self.columns]
        if self.standing is None:
            return side_by_side(features), np.arange(len(features[0]))
        rows = block.load(f"{self.standing}.rows")
        vectors = block.load(f"{self.standing}.vectors")
        return side_by_side([*(take_rows(some, rows) for some in features), vectors]), rows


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
