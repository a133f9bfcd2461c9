"""The fitted stages ahead of the cascade, and the columns that each of them contributes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.matrices import side_by_side
from streamtree.forest.deep.scanning.grains import scan
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.inputs import TableReader
from streamtree.tree.validation import require


@dataclass(frozen=True)
class FrontEnd:
    """Turns encoded rows into the cascade's input: the *base* columns, and then any scanned features.

    Without a reducer, the base is the input. With one, it is DRIT's output, or, if `keeps_input`, the input
    followed by DRIT's components. The scanner reads the numeric base columns.
    """

    reader: TableReader
    reducer: DRITReducer | None = None
    keeps_input: bool = True
    scanner: WindowScanner | None = None

    def base(self, X: Any) -> Any:
        """Return the base columns of rows that the reader has encoded."""
        if self.reducer is None:
            return X
        reduced = self.reducer._transform(X)
        return side_by_side([X, reduced[:, : self.reducer.n_components_]]) if self.keeps_input else reduced

    def base_categorical(self) -> np.ndarray:
        """Return a mask of the base columns that are categorical."""
        given = self.reader.categorical
        if self.reducer is None:
            return given
        components = np.zeros(self.reducer.n_components_, bool)
        return np.append(given, components) if self.keeps_input else np.append(components, given[given])

    def scannable(self, base: Any) -> Any:
        """Return the numeric ones of the base columns."""
        categorical = self.base_categorical()
        return base[:, ~categorical] if categorical.any() else base

    def transform(self, X: Any, n_jobs: int | None) -> Any:
        """Return the columns that the cascade sees, for new rows."""
        base = self.base(X)
        if self.scanner is None:
            return base
        return side_by_side([base, scan(self.scanner._grains, self.scannable(base), n_jobs)])

    @property
    def n_added(self) -> int:
        """The number of dense columns that the stages compute."""
        n_components = 0 if self.reducer is None else self.reducer.n_components_
        return n_components + (0 if self.scanner is None else self.scanner._n_outputs)

    @property
    def n_outputs(self) -> int:
        """The number of columns that the cascade sees."""
        if self.keeps_input:
            return self.reader.n_features + self.n_added
        return int(self.reader.categorical.sum()) + self.n_added

    def describe(self, input_names: list[str]) -> tuple[list[str], list[Sequence[Hashable] | None]]:
        """Return the name and the categories of each column that the cascade sees."""
        names = input_names
        categories = list(self.reader.categories)
        if self.reducer is not None:
            reduced = list(self.reducer.get_feature_names_out())
            n_components = self.reducer.n_components_
            if self.keeps_input:
                names = names + reduced[:n_components]
            else:
                names = reduced
                categories = [None] * n_components + [known for known in categories if known is not None]
        if self.scanner is not None:
            names = names + list(self.scanner.get_feature_names_out())
        return names, categories + [None] * (len(names) - len(categories))

    def state(self) -> dict[str, Any]:
        """Return the stages as a model file holds them."""
        return {"reducer": self.reducer, "keeps_input": self.keeps_input, "scanner": self.scanner}

    @classmethod
    def from_state(cls, state: dict[str, Any], reader: TableReader) -> Self:
        """Rebuild the stages of a model file, and check that each fits the one before."""
        front = cls(reader, **state)
        if front.reducer is None:
            require(front.keeps_input, "the cascade has no input")
        else:
            require(isinstance(front.reducer, DRITReducer), "the reducer")
            require(front.reducer._reader._state() == reader._state(), "the reducer's features")
        if front.scanner is not None:
            require(isinstance(front.scanner, WindowScanner), "the scanner")
            require(
                front.scanner.n_features_in_ == (~front.base_categorical()).sum(), "the scanner's features"
            )
        return front
