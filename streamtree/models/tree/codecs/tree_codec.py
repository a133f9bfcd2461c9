"""The tree's `Codec`, which joins the count codec, the change codec and the merging of histograms."""

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.models.summary import Codec, Summary
from streamtree.models.tree.codecs.change_codec import ChangeCodec
from streamtree.models.tree.codecs.count_codec import CountCodec
from streamtree.models.tree.codecs.regression.change_codec import RegressionChangeCodec
from streamtree.models.tree.totals import scale_to_totals
from streamtree.stream.leaves.counting.statistics import add_scaled
from streamtree.stream.leaves.layout import LeafLayout, count_weights, statistics_size


class TreeCodec(Codec):
    """Adds up and encodes leaves' statistics. Merging two histograms moves both to the coarser grid."""

    def __init__(self, layout: LeafLayout) -> None:
        super().__init__(statistics_size(layout))
        self._layout = layout
        self._n_weights = count_weights(layout)
        self._counts = CountCodec(layout)
        self._changes = (RegressionChangeCodec if layout.regression else ChangeCodec)(layout)

    def merge(self, target: Summary, other: Summary, factor: float = 1.0) -> None:
        _add(self._layout, target.tallies, target.statistics, other.tallies, other.statistics, factor)

    def rows_in(self, summary: Summary) -> np.ndarray:
        return summary.statistics[:, : self._n_weights].sum(axis=1)

    def encode(self, summary: Summary) -> bytes:
        return self._counts.encode(summary)

    def decode(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        return self._counts.decode(payload, keys, n_tallies)

    def encode_change(self, change: Summary, level: Summary, rounding: float) -> bytes:
        return self._changes.encode(change, level, rounding)

    def decode_change(
        self, payload: bytes, keys: tuple[int, ...], n_tallies: int, rounding: float
    ) -> Summary:
        return self._changes.decode(payload, keys, n_tallies, rounding)

    def scale_to_totals(self, mean: Summary, n_nodes: int) -> None:
        scale_to_totals(self._layout, mean, n_nodes)

    def rows_by_class(self, summary: Summary) -> np.ndarray | None:
        return None if self._layout.regression else summary.statistics[:, : self._n_weights].sum(axis=0)


@fixed_types
@lean_kernel
def _add(
    layout: LeafLayout,
    tallies: np.ndarray,
    statistics: np.ndarray,
    other_tallies: np.ndarray,
    other_statistics: np.ndarray,
    factor: float,
) -> None:
    for place in range(len(tallies)):
        tallies[place] += factor * other_tallies[place]
    for leaf in range(len(statistics)):
        add_scaled(layout, statistics[leaf], other_statistics[leaf], factor)
