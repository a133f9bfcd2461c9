"""One layer of the cascade: what its trees learn from, and what its votes change in each block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamtree.forest.deep.blocks.base import LABELS, TrainingRows, features_of
from streamtree.forest.deep.cascade.standing import Scores, Standing
from streamtree.forest.deep.crossfit import Block, CrossFitPlan, ForestPart, Labels, as_shares
from streamtree.forest.deep.matrices import side_by_side, take_rows
from streamtree.forest.engine.bins import BinnedRows, Edges, bin_pieces, bin_rows
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees


@dataclass(frozen=True)
class LayerLearner:
    """The `Learner` of a layer. Its rows are those still active, and each has its last class vectors too."""

    columns: tuple[str, ...]
    categorical: np.ndarray  # a mask of the features in `columns`
    class_weights: np.ndarray
    prior: np.ndarray
    n_jobs: int | None
    standing: str = "start"  # the name of each block's `Standing` before this layer
    n_vector_columns: int = 0
    edges: Edges | None = None  # if several blocks must be binned alike

    @classmethod
    def start(cls, rows: TrainingRows) -> Self:
        """Make every row active, and return the learner of the first layer."""
        rows.each(partial(_start, cls.standing, len(rows.classes)))
        return cls(rows.columns, rows.categorical, rows.class_weights, rows.prior, rows.context.n_jobs)

    def moved_to(self, standing: str, rows: TrainingRows) -> Self:
        """Delete each block's present standing, and return a learner that reads `standing` instead."""
        widths = rows.each(partial(_replace_standing, self.standing, standing))
        return replace(self, standing=standing, n_vector_columns=widths[0])

    @property
    def categorical_inputs(self) -> np.ndarray:
        """A mask of the categorical ones among the columns that `read` returns."""
        return np.append(self.categorical, np.zeros(self.n_vector_columns, bool))

    def read(self, block: Block) -> tuple[Any, Labels]:
        active, vectors = block[_inputs_of(self.standing)]
        features = [take_rows(block[name], active) for name in self.columns]
        return side_by_side([*features, vectors]), block[LABELS].take(active)

    def prepare(self, blocks: Sequence[Block]) -> tuple[BinnedRows, np.ndarray, np.ndarray]:
        y = np.concatenate([block[LABELS].y[block[_inputs_of(self.standing)][0]] for block in blocks])
        pieces = (self.read(block)[0] for block in blocks)
        if self.edges is None:
            (X,) = pieces
            binned = bin_rows(X, self.categorical_inputs, self.n_jobs, y)
        else:
            binned = bin_pieces(pieces, self.edges, self.categorical_inputs)
        return binned, y, self.class_weights

    def training(self, part: ForestPart, prepared: Any, weights: np.ndarray | float) -> Training:
        binned, y, class_weights = prepared
        return Training(binned, y, len(class_weights), part.settings, part.seed, weights * class_weights[y])

    def votes(self, forests: list[Trees], X: Any) -> np.ndarray:
        return np.stack([forest.votes(X) for forest in forests], axis=1, dtype=np.float32)

    def job_inputs(self, block: Block, plan: CrossFitPlan) -> list[Any]:
        labels = block[LABELS]
        active, vectors = block[_inputs_of(self.standing)]
        rows = [features_of(block, self.columns), labels.y, self._row_weights(labels), self.categorical]
        return [*rows, len(self.prior), plan, active, vectors, *(labels.take(active).splits or ())]

    def advance(self, name: str, depth: int, blend: bool, block: Block, votes: np.ndarray) -> Scores:
        """Store as `name` the block's standing after the layer at `depth`, and return its scores."""
        labels = block[LABELS]
        after = block[self.standing].after(as_shares(votes, self.prior), labels.y, depth, blend)
        _store(block, name, after)
        return after.scores(labels.y, self._row_weights(labels) * labels.scored)

    def retire(self, name: str, score: float, last_score: float, block: Block) -> bool:
        """Store as `name` the block's standing after TSWS, and return whether any of its rows retired."""
        standing = block[self.standing]
        y, _, splits = block[LABELS]
        retiring = standing.retiring(y, score, last_score)
        if splits is not None:
            retiring &= (splits.tested & ~splits.essential)[standing.active.rows]
        _store(block, name, standing.screened(retiring, score))
        return bool(retiring.any())

    def _row_weights(self, labels: Labels) -> np.ndarray:
        return labels.weights * self.class_weights[labels.y]


def _inputs_of(standing: str) -> str:
    """Return the name under which a block also keeps the little that map tasks need of a standing."""
    return f"{standing}-inputs"


def _store(block: Block, name: str, standing: Standing) -> None:
    block[name] = standing
    block[_inputs_of(name)] = standing.active.rows, standing.active.vectors


def _start(name: str, n_classes: int, block: Block) -> None:
    _store(block, name, Standing.start(len(block[LABELS].y), n_classes))


def _replace_standing(old: str, new: str, block: Block) -> int:
    """Delete the `old` standing, and return the number of class vector columns in the `new` one."""
    del block[old], block[_inputs_of(old)]
    _, vectors = block[_inputs_of(new)]
    return vectors.shape[1]
