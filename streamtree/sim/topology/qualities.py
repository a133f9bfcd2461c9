"""Reading delivery ratios and signal strengths from the columns or edge attributes that users write."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.data.io.values.numbers import as_number
from streamtree.sim.topology.files.headings import plays_role
from streamtree.sim.topology.measurements import Measurements

_PERCENT = re.compile(r"%|pct|percent", re.IGNORECASE)

_log = logging.getLogger("streamtree")


class QualityNames(NamedTuple):
    """The names of the columns or edge attributes that hold a link's quality."""

    share: str  # of frames that were delivered, or lost
    strength: str | None

    @classmethod
    def among(cls, names: Sequence[str]) -> "QualityNames | None":
        """Pick those out of `names`, or return None if none is a delivery ratio or a loss."""
        shares = [name for role in ("delivery", "loss") for name in names if plays_role(name, role)]
        strength = next((name for name in names if plays_role(name, "strength")), None)
        return cls(shares[0], strength) if shares else None

    @property
    def is_loss(self) -> bool:
        return plays_role(self.share, "loss")

    def __str__(self) -> str:
        share = f"{'loss' if self.is_loss else 'delivery'} from {self.share!r}"
        return share if self.strength is None else f"{share}, signal strength from {self.strength!r}"

    def deliveries(self, cells: Sequence[str], where: Callable[[int], str]) -> np.ndarray:
        """Convert the cells of the column `share` to delivery ratios. `where` names a cell's place."""
        shares = _numbers([cell.removesuffix("%") for cell in cells])
        in_percent = np.array([cell.endswith("%") for cell in cells], bool)
        # A loss above 1 may be in dB, but a delivery ratio that is mostly above 1 can only be in percent.
        bare = shares[~in_percent]
        mostly_above_one = not self.is_loss and 2 * (bare > 1).sum() > (bare > 0).sum()
        if _PERCENT.search(self.share) or mostly_above_one:
            in_percent[:] = True
        shares[in_percent] /= 100
        if len(bad := np.flatnonzero(~((shares >= 0) & (shares <= 1)))):
            raise InputError(
                f"{where(bad[0])} has {cells[bad[0]]!r} as its {self.share!r}, which should be a share from "
                "0 to 1. For percent, put % in the name. If it is no share of frames, rename it."
            )
        return 1 - shares if self.is_loss else shares


def strengths_dbm(cells: Sequence[str]) -> np.ndarray:
    """Return signal strengths in dBm, with NaN for a blank or for a chip's own positive index."""
    strengths = _numbers(cells)
    return np.where(strengths < 0, strengths, np.nan)


def _numbers(cells: Sequence[str]) -> np.ndarray:
    number_of = {cell: as_number(cell) for cell in set(cells)}
    return np.array([number_of[cell] for cell in cells], float)


def steady_measurements(pairs: np.ndarray, delivery: np.ndarray, strength_dbm: np.ndarray) -> Measurements:
    """Make constant measurements. Each holds both ways, unless some pair is listed in both directions."""
    listed_pairs = {(sender, receiver) for sender, receiver in pairs.tolist() if sender != receiver}
    if len(listed_pairs) < np.count_nonzero(pairs[:, 0] != pairs[:, 1]):
        _log.info("Links that were measured more than once have the mean of their figures.")
    if not any((receiver, sender) in listed_pairs for sender, receiver in listed_pairs):
        return _both_ways(pairs, delivery, strength_dbm)
    return Measurements.from_readings(pairs, np.zeros(len(pairs)), delivery, strength_dbm)


def _both_ways(pairs: np.ndarray, delivery: np.ndarray, strength_dbm: np.ndarray) -> Measurements:
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    return Measurements.from_readings(
        pairs, np.zeros(len(pairs)), np.tile(delivery, 2), np.tile(strength_dbm, 2)
    )


def measurements_in(graph: nx.Graph) -> Measurements | None:
    """Return the qualities in a graph's edge attributes, if any, with nodes numbered in the graph's order."""
    edges = list(graph.edges(data=True))
    names = QualityNames.among(sorted({key for *_, data in edges for key in data if isinstance(key, str)}))
    if names is None:
        return None
    _log.info("The topology's links take their %s.", names)
    has_figure = np.array([names.share in data for *_, data in edges])
    if not has_figure.all():
        _log.warning(
            "%s without %r will lose nothing.", counted(int((~has_figure).sum()), "edge"), names.share
        )
    ends = [(a, b) for a, b, data in edges if names.share in data]
    cells = [str(data[names.share]) for *_, data in edges if names.share in data]
    delivery = np.ones(len(edges))
    delivery[has_figure] = names.deliveries(cells, lambda at: f"The edge {ends[at]}")
    strength_dbm = strengths_dbm([str(data.get(names.strength)) for *_, data in edges])
    index = {name: i for i, name in enumerate(graph)}
    pairs = np.array([(index[a], index[b]) for a, b, _ in edges])
    return (steady_measurements if graph.is_directed() else _both_ways)(pairs, delivery, strength_dbm)
