"""DRIT and scanning over all blocks, and the columns that they leave for the cascade."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamtree._threads import spans
from streamtree.forest.deep.blocks import random_rows
from streamtree.forest.deep.by_blocks.crossfit import cross_fit_blocks
from streamtree.forest.deep.by_blocks.store import LABELS, ROWS, Block, BlockStore
from streamtree.forest.deep.crossfit import ForestPart, as_shares
from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.examples import Examples, side_by_side
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.scanning.grains import Grain, grow_on_windows, plan_grain, pooled_votes
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.deep.scanning.windows import Windows
from streamtree.forest.engine.trees import Trees
from streamtree.forest.inputs import TableReader

_TRIAL_ROWS = 10_000
_DRIT_VALUES = 2**21  # in one task of DRIT, which needs some fifty bytes for each


class StagesByBlocks:
    """Fits the stages ahead of the cascade on a store. `examples` is the sample on which they are tried."""

    def __init__(self, store: BlockStore, reader: TableReader, class_weights: np.ndarray) -> None:
        source = store.source
        chosen = random_rows(len(source.sample_labels), _TRIAL_ROWS)
        y = source.sample_labels[chosen]
        self.examples = Examples(
            source.sample[chosen], y, class_weights[y], reader.categorical, len(class_weights)
        )
        self._trial_rows = source.sample_rows[chosen]
        self._store = store
        self._scanned: list[str] = []  # the name of each grain's held-out features

    def reduce(self, reducer: DRITReducer, reader: TableReader) -> None:
        """Fit DRIT on all blocks."""
        store = self._store
        stretches = spans(store.block_rows, _DRIT_VALUES // reader.n_features)
        tasks = [_Stretch(block, rows) for block in store.blocks for rows in stretches]
        reducer._check_parameters()
        reducer._fit_blocks(store.source._replace(blocks=tasks), reader, store.context.executor)

    def scan(self, scanner: WindowScanner, front: FrontEnd, numbers: TableReader) -> np.ndarray:
        """Fit a scanner on all blocks, and return the held-out features of `examples`."""
        store = self._store
        rows = ROWS
        if front.reducer is not None or front.reader.categorical.any():
            rows = store.derive("scannable", partial(_scannable, front), ROWS)
        scanner._grains = []
        for number, windows in enumerate(scanner._choose_windows(numbers.n_features)):
            what, plan = plan_grain(
                windows, number, scanner.n_estimators, store.dealer.n_blocks, store.context
            )
            learner = _WindowLearner(windows, rows, f"scanned{number}", store.source.class_sizes)
            scanner._grains.append(Grain(windows, cross_fit_blocks(what, plan, learner, store).forests))
            self._scanned.append(learner.output)
            store.context.log(f"{what}: {windows.count:,} a row, {scanner._grains[-1].n_outputs:,} features")
        scanner._adopt_reader(numbers)
        return side_by_side([store.gather(name, self._trial_rows) for name in self._scanned])

    def columns(self, front: FrontEnd) -> list[str]:
        """The names of the arrays that, side by side, are what the cascade sees."""
        base = ROWS if front.reducer is None else self._store.derive("base", partial(_base, front), ROWS)
        return [base] if front.scanner is None else [base, *self._scanned]


@dataclass(frozen=True)
class _Stretch:
    """Some rows of a block, as DRIT's jobs read them."""

    block: Block
    rows: slice

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return self.block.load_rows(ROWS, self.rows), self.block.load_rows(LABELS, self.rows)


@dataclass(frozen=True)
class _WindowLearner:
    """Grows the forests of one size of window on the array `rows`, and stores their vectors as `output`."""

    windows: Windows
    rows: str
    output: str
    class_sizes: np.ndarray

    def inputs(self, blocks: list[Block]) -> list[Any]:
        (block,) = blocks  # which has more windows than a task can use
        return [block.load(self.rows), block.load(LABELS), len(self.class_sizes), self.windows.state()]

    def grow(self, parts: Sequence[ForestPart], inputs: list[Any]) -> list[Trees]:
        X, y, n_classes, _ = inputs
        return [grow_on_windows(self.windows, part, np.arange(len(y)), X, y, n_classes) for part in parts]

    def judge(self, forests: list[Trees], block: Block) -> np.ndarray:
        return pooled_votes(Grain(self.windows, forests), block.load(self.rows), n_jobs=1)

    def finish(self, block: Block, votes: np.ndarray) -> None:
        vectors = as_shares(votes.reshape(len(votes), -1, len(self.class_sizes)), self.class_sizes)
        block.save(self.output, vectors.reshape(len(votes), -1))


def _base(front: FrontEnd, X: np.ndarray) -> np.ndarray:
    return np.asarray(front.base(X))


def _scannable(front: FrontEnd, X: np.ndarray) -> np.ndarray:
    return np.asarray(front.scannable(front.base(X)))
