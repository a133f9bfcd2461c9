"""Choosing and fitting the stages ahead of the deep forest's cascade."""

from dataclasses import dataclass, replace

from sklearn.base import clone

from streamtree._errors import InputError
from streamtree.forest.deep.blocks.base import TrainingRows
from streamtree.forest.deep.blocks.source import source_in_memory
from streamtree.forest.deep.cascade.training import CascadeSettings
from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.model_selection import CLEARLY, ModelSelector
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.deep.scanning.windows import check_shape
from streamtree.forest.deep.splits import names_splits
from streamtree.forest.inputs import TableReader


@dataclass(frozen=True)
class Preparation:
    """The deep forest's parameters that decide on its stages. A given stage is cloned before it is fitted."""

    preset: str
    shape: tuple[int, ...] | None
    reduction: bool | DRITReducer | None
    scanning: bool | WindowScanner | None

    def fit(
        self, rows: TrainingRows, reader: TableReader, settings: CascadeSettings
    ) -> tuple[FrontEnd, TrainingRows, CascadeSettings]:
        """Fit the stages. Return them, the rows with the features that the cascade sees, and its settings.

        1. DRIT replaces the features, if the preset or the user asks for it.
        2. `auto` chooses its kinds of forest, and tries principal components beside the features.
        3. Scanning adds its features, unless `auto` finds that they do harm.
        """
        shape = self._checked_shape(rows)
        front = FrontEnd(reader)
        if self.reduction or (self.reduction is None and self.preset == "ipdfit" and shape is None):
            front = self._reduce(rows, reader)
            rows = rows.transformed("reduced", front.base, front.base_categorical())

        selector = ModelSelector(rows) if self.preset == "auto" else None
        if selector is not None:
            settings = settings._replace(
                forests=selector.forests, min_samples_split=selector.min_samples_split
            )
            if self.reduction is None and shape is None and not self.scanning:
                front, rows = _try_components(front, rows, selector)

        scans = self.scanning or (self.scanning is None and (shape is not None or self.preset == "ipdfit"))
        if scans and not rows.categorical.all():
            scanner = self._new_scanner(shape, len(rows.blocks))
            scanned = _scan(scanner, front, rows)
            # The user has said that the rows have a shape, so only clear harm overrules that.
            if selector is None or self.scanning or selector.helps("scanning", rows.sample(scanned), -1.0):
                front = replace(front, scanner=scanner)
                rows = rows.widened(scanned, scanner._n_outputs)
        return front, rows, settings

    def _checked_shape(self, rows: TrainingRows) -> tuple[int, ...] | None:
        """Return the shape that was given here or to the scanner, after checking that it fits the rows."""
        own = self.scanning.shape if isinstance(self.scanning, WindowScanner) else None
        if self.shape is not None and own is not None and tuple(self.shape) != tuple(own):
            raise InputError(f"shape is {self.shape}, but the scanner's is {own}")
        shape = self.shape or own
        if shape is not None and self.reduction:
            raise InputError("DRIT would destroy the rows' shape: give `shape` or `reduction`, not both")
        if shape is not None:
            check_shape(shape, int((~rows.categorical).sum()))
        return shape

    def _reduce(self, rows: TrainingRows, reader: TableReader) -> FrontEnd:
        """Fit DRIT, and return a front end in which its output replaces the input."""
        reducer = clone(self.reduction) if isinstance(self.reduction, DRITReducer) else DRITReducer()
        reducer._check_parameters()
        reducer._fit(rows.source(), reader, rows.context.executor)
        kept = f"{len(reducer.kept_features_):,} of {reader.n_features:,}"
        rows.context.log(f"DRIT: kept {kept} features, and made {reducer.n_components_} components")
        return FrontEnd(reader, reducer, keeps_input=False)

    def _new_scanner(self, shape: tuple[int, ...] | None, n_blocks: int) -> WindowScanner:
        """Return an unfitted copy of the scanner that was given, or else the preset's scanner."""
        if isinstance(self.scanning, WindowScanner):
            scanner = clone(self.scanning).set_params(shape=shape)
            scanner._check_parameters()
            if names_splits(scanner.cv):
                raise InputError("give the splits to the deep forest's cv, which its scanner then follows")
            return scanner
        scanner = WindowScanner(
            shape, pool=None if self.preset == "auto" else 1, wrap=self.preset != "gcforest"
        )
        if n_blocks > 1:
            # Over several blocks, `n_estimators` counts all of a forest's trees, and not those of one fold.
            scanner.n_estimators *= scanner.cv
        return scanner


def _scan(scanner: WindowScanner, front: FrontEnd, rows: TrainingRows) -> list[str]:
    """Fit the scanner on the rows' numeric features. Return the names of the blocks' new entries."""
    numeric = ~rows.categorical
    reader = TableReader()
    reader.n_features = int(numeric.sum())
    if front.reducer is None:
        reader.origins = {int(numeric[:at].sum()): origin for at, origin in front.reader.origins.items()}
    if not numeric.all():
        rows = rows.transformed("numeric", front.scannable, reader.categorical)
    return scanner._fit(rows, reader)


def _try_components(
    front: FrontEnd, rows: TrainingRows, selector: ModelSelector
) -> tuple[FrontEnd, TrainingRows]:
    """Add principal components to the features if that clearly helps. They let trees make oblique splits."""
    y = rows.sample_labels().y
    # With many features and few rows, DRIT picks some that fit the labels by chance, held-out ones included.
    if not 2 <= (~rows.categorical).sum() <= len(y) / 2:
        return front, rows
    X = rows.sample(rows.columns)
    reducer = DRITReducer(max_features=64, gain_share=1.0, n_clusters=1, variance=1.0)
    reducer._fit(source_in_memory(X, y), front.reader, rows.context.executor)
    if not selector.helps("DRIT", reducer._projection.apply(X), margin=CLEARLY):
        return front, rows
    front = replace(front, reducer=reducer)
    return front, rows.transformed("with-components", front.base, front.base_categorical())
