"""Choosing and fitting the stages ahead of the deep forest's cascade."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from streamtree._errors import InputError
from streamtree.forest.deep.by_blocks.stages import StagesByBlocks
from streamtree.forest.deep.cascade.training import CascadeSettings
from streamtree.forest.deep.context import FitContext
from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.examples import Examples
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.model_selection import CLEARLY, ModelSelector
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.deep.scanning.windows import check_shape
from streamtree.forest.deep.splits import names_splits
from streamtree.forest.inputs import TableReader


@dataclass(frozen=True)
class Preparation:
    """Fits the stages that a deep forest's parameters call for, and leaves any given stage unfitted.

    With `by_blocks`, the examples are only a sample for the trials, and the stages learn from all blocks.
    """

    preset: str
    shape: tuple[int, ...] | None
    reduction: bool | DRITReducer | None
    scanning: bool | WindowScanner | None
    context: FitContext
    by_blocks: StagesByBlocks | None

    def fit(
        self, examples: Examples, reader: TableReader, settings: CascadeSettings
    ) -> tuple[FrontEnd, Examples, CascadeSettings]:
        """The fitted stages, the examples as the cascade sees them, and its settings.

        1. DRIT replaces the features, if it is asked for.
        2. `auto` chooses its kinds of forest, and tries principal components beside the features.
        3. Scanning adds its features, unless `auto` finds that they do harm.
        """
        shape = self._checked_shape(examples)
        front = FrontEnd(reader)
        if self.reduction or (self.reduction is None and self.preset == "ipdfit" and shape is None):
            front = self._reduce(examples, reader)
            examples = examples._replace(X=front.base(examples.X), categorical=front.base_categorical())

        selector = ModelSelector(examples, self.context) if self.preset == "auto" else None
        if selector is not None:
            settings = settings._replace(
                forests=selector.forests, min_samples_split=selector.min_samples_split
            )
            if self.reduction is None and shape is None and not self.scanning:
                front, examples = _try_components(front, examples, selector, self.context)

        scans = self.scanning or (self.scanning is None and (shape is not None or self.preset == "ipdfit"))
        if scans and not examples.categorical.all():
            scanner, scanned = self._scan(front, examples, shape)
            # The user has said that the rows have a shape, so only clear harm overrules that.
            if selector is None or self.scanning or selector.helps("scanning", scanned, margin=-1.0):
                front = replace(front, scanner=scanner)
                examples = examples.widened(scanned)
        return front, examples, settings

    def _checked_shape(self, examples: Examples) -> tuple[int, ...] | None:
        """The rows' shape, as given here or to the scanner, once it is known to fit them."""
        own = self.scanning.shape if isinstance(self.scanning, WindowScanner) else None
        if self.shape is not None and own is not None and tuple(self.shape) != tuple(own):
            raise InputError(f"shape is {self.shape}, but the scanner's is {own}")
        shape = self.shape or own
        if shape is not None and self.reduction:
            raise InputError("DRIT would destroy the rows' shape: give `shape` or `reduction`, not both")
        if shape is not None:
            check_shape(shape, int((~examples.categorical).sum()))
        return shape

    def _reduce(self, examples: Examples, reader: TableReader) -> FrontEnd:
        """Fit DRIT, whose output takes the place of the input."""
        reducer = clone(self.reduction) if isinstance(self.reduction, DRITReducer) else DRITReducer()
        if self.by_blocks is None:
            reducer._fit(examples.X, examples.y, reader, self.context.executor)
        else:
            self.by_blocks.reduce(reducer, reader)
        kept = f"{len(reducer.kept_features_):,} of {reader.n_features:,}"
        self.context.log(f"DRIT: kept {kept} features, and made {reducer.n_components_} components")
        return FrontEnd(reader, reducer, keeps_input=False)

    def _scan(
        self, front: FrontEnd, examples: Examples, shape: tuple[int, ...] | None
    ) -> tuple[WindowScanner, np.ndarray]:
        """Fit a scanner on the examples' numeric columns, and return it with their held-out features."""
        scanner = self._new_scanner(shape)
        X = front.scannable(examples.X)
        numbers = TableReader()
        numbers.n_features = X.shape[1]
        if front.reducer is None:
            positions = np.cumsum(~examples.categorical) - 1
            numbers.origins = {int(positions[at]): origin for at, origin in front.reader.origins.items()}
        if self.by_blocks is not None:
            return scanner, self.by_blocks.scan(scanner, front, numbers)
        return scanner, scanner._fit_transform(X, examples.y, numbers, self.context, examples.splits)

    def _new_scanner(self, shape: tuple[int, ...] | None) -> WindowScanner:
        """A copy of the scanner that was given, or else the preset's."""
        if isinstance(self.scanning, WindowScanner):
            scanner = clone(self.scanning).set_params(shape=shape)
            scanner._check_parameters()
            if names_splits(scanner.cv):
                raise InputError("give the splits to the deep forest's cv, which its scanner then follows")
            return scanner
        scanner = WindowScanner(
            shape, pool=None if self.preset == "auto" else 1, wrap=self.preset != "gcforest"
        )
        if self.by_blocks is not None:
            # With no folds to multiply them, the trees are needed in one go.
            scanner.n_estimators *= scanner.cv
        return scanner


def _try_components(
    front: FrontEnd, examples: Examples, selector: ModelSelector, context: FitContext
) -> tuple[FrontEnd, Examples]:
    """Principal components beside the input let trees cut along a slant, which some data needs."""
    n_rows = len(examples.y)
    n_numeric = int((~examples.categorical).sum())
    # From many more features than rows DRIT picks some by luck, and held-out rows would share that luck.
    if not 2 <= n_numeric <= n_rows / 2:
        return front, examples
    reducer = DRITReducer(max_features=64, gain_share=1.0, n_clusters=1, variance=1.0)
    reducer._fit(examples.X, examples.y, front.reader, context.executor)
    components = reducer._projection.apply(examples.X)
    if not selector.helps("DRIT", components, margin=CLEARLY):
        return front, examples
    return replace(front, reducer=reducer), examples.widened(components)
