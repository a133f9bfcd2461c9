"""The stages ahead of the cascade, and which columns each contributes to it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.examples import side_by_side
from streamtree.forest.deep.scanning.grains import scan
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.inputs import TableReader
from streamtree.tree.validation import require


@dataclass(frozen=True)
class FrontEnd:
    """The cascade sees the base columns, and after them the scanner's features for those that are numeric.

    The base is the input, or DRIT's output; or, with `keeps_input`, the input and then DRIT's components.
    """

    reader: TableReader
    reducer: DRITReducer | None = None
    keeps_input: bool = True
    scanner: WindowScanner | None = None

    def base(self, X: Any) -> Any:
        """The base columns of the rows that the reader gave."""
        if self.reducer is None:
            return X
        reduced = self.reducer._transform(X)
        return side_by_side([X, reduced[:, : self.reducer.n_components_]]) if self.keeps_input else reduced

    def base_categorical(self) -> np.ndarray:
        """A mask of the base columns that are categorical."""
        given = self.reader.categorical
        if self.reducer is None:
            return given
        components = np.zeros(self.reducer.n_components_, bool)
        return np.append(given, components) if self.keeps_input else np.append(components, given[given])

    def scannable(self, base: Any) -> Any:
        """The numeric ones of the base columns."""
        categorical = self.base_categorical()
        return base[:, ~categorical] if categorical.any() else base

    def transform(self, X: Any, n_jobs: int | None) -> Any:
        """The columns that the cascade sees, for new rows."""
        base = self.base(X)
        if self.scanner is None:
            return base
        return side_by_side([base, scan(self.scanner._grains, self.scannable(base), n_jobs)])

    @property
    def n_added(self) -> int:
        """How many dense columns the stages make."""
        n_components = 0 if self.reducer is None else self.reducer.n_components_
        return n_components + (0 if self.scanner is None else self.scanner._n_outputs)

    @property
    def n_outputs(self) -> int:
        """How many columns the cascade sees."""
        if self.keeps_input:
            return self.reader.n_features + self.n_added
        return int(self.reader.categorical.sum()) + self.n_added

    def describe(self, input_names: list[str]) -> tuple[list[str], list[Sequence[Hashable] | None]]:
        """The name and the categories of each column that the cascade sees."""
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
        return {"reducer": self.reducer, "keeps_input": self.keeps_input, "scanner": self.scanner}

    @classmethod
    def from_state(cls, state: dict[str, Any], reader: TableReader) -> Self:
        """The stages of a model file, once each is known to fit the one before."""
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
