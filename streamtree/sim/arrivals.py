"""Decide which node observes each row, and in which period.

Rows that name their node are simply replayed. Other rows are dealt out in two steps. Picture the nodes side
by side on a line, one unit each, in a random order. The `sharing` gives each row a stretch of that line: all
of it if rows are shared evenly, or a part that depends on the row's label or a feature if they are skewed.
The `arrivals` process then picks a point within the stretch, and the node at that point gets the row.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Rows
from streamtree.sim.periods import Period, cut_periods
from streamtree.sim.topology.graph import Topology
from streamtree.sim.topology.names import find_names

ARRIVALS = ("poisson", "bursts", "steady")
SHARINGS = ("even", "label-skew", "feature-skew")
DEFAULT_SKEW = 0.9

_BURST_ROW_SHARE = 0.5
_NODES_FOR_EACH_BURST = 10
_BURST_PERIODS = 5
_SEED_TAG = 0xA221  # keeps these draws apart from those of a stream that has the same seed

_log = logging.getLogger("streamtree")


@dataclass(frozen=True, eq=False)
class Arrivals:
    """Row r is observed by `node[r]`, and period p holds the rows `period_starts[p]:period_starts[p + 1]`.

    Rows keep their order, and a period may be empty. `period_s` is None unless the period is a duration.

    >>> Arrivals(np.array([0, 1, 0]), period_starts=np.array([0, 2, 2, 3]), period_s=60.0).n_periods
    3
    """

    node: np.ndarray
    period_starts: np.ndarray
    period_s: float | None

    @property
    def n_periods(self) -> int:
        return len(self.period_starts) - 1


def plan_arrivals(
    rows: Rows,
    topology: Topology,
    *,
    period: Period = None,
    arrivals: str = "poisson",
    sharing: str = "even",
    skew: float = DEFAULT_SKEW,
    seed: int = 0,
) -> Arrivals:
    """Assign each row to a period and a node. Rows that name their node keep it."""
    arrivals = _choice("arrivals", arrivals, ARRIVALS)
    sharing = _choice("sharing", sharing, SHARINGS)
    if not 0 <= skew <= 1:
        raise InputError(f"skew must be from 0 to 1, not {skew}.")
    if not len(rows.y):
        raise InputError("There are no rows to simulate.")
    starts, period_s = cut_periods(period, len(rows.y), rows.time_s)
    if rows.node is not None:
        if sharing != "even" or arrivals != "poisson":
            asked = arrivals if sharing == "even" else sharing
            raise InputError(f"The node column already says who observes each row, so {asked} cannot apply.")
        return Arrivals(topology.indices_of(rows.node_names or ())[rows.node], starts, period_s)

    rng = np.random.default_rng([seed % 2**64, _SEED_TAG])
    n = len(topology)
    group, low, width = _stretches(_skewed_values(rows, sharing), skew, n, rng)
    if arrivals == "steady":
        within = _in_turn(group, width, rng)
    else:
        within = _in_bursts(starts, n, rng) if arrivals == "bursts" else rng.random(len(group))
    place = np.minimum((low + within * width).astype(np.int64), n - 1)
    return Arrivals(rng.permutation(n).astype(np.int32)[place], starts, period_s)


def without_left_out_nodes(rows: Rows, topology: Topology) -> Rows:
    """Drop the rows of the nodes that were left out of the topology as unreachable."""
    if rows.node is None or rows.node_names is None or not topology.left_out:
        return rows
    found = find_names(rows.node_names, topology.names + topology.left_out)
    stays = np.array([index is not None and index < len(topology) for index in found])
    kept = stays[rows.node]
    if not kept.all():
        _log.warning("With the unreachable nodes go %s of the rows.", f"{np.count_nonzero(~kept):,}")
    new_code = np.cumsum(stays, dtype=np.int32) - 1
    known_from = rows.label_known_from
    return replace(
        rows[kept],
        node=new_code[rows.node[kept]],
        node_names=tuple(compress(rows.node_names, stays)),
        label_known_from=None
        if known_from is None
        else np.searchsorted(np.flatnonzero(kept), known_from[kept]),
    )


def side_by_side(rows: Rows) -> Rows:
    """Interleave a log that has no times and lists one node after another: first rows first, and so on.

    Replayed as it stands, it would have each node start from a model of all its predecessors' rows.
    """
    node = rows.node
    if node is None or rows.time_s is not None:
        return rows
    n_blocks = 1 + np.count_nonzero(np.diff(node))
    n_nodes = np.count_nonzero(np.bincount(node))
    if n_nodes == 1 or n_blocks > 2 * n_nodes or 2 * n_blocks > len(node):
        return rows
    _log.info("The rows come in one block for each node, and have no --time, so the nodes take turns.")
    by_node = np.argsort(node, kind="stable")
    turn = np.arange(len(node)) - np.searchsorted(node[by_node], node[by_node])
    order = by_node[np.argsort(turn, kind="stable")]
    if rows.label_known_from is None:
        return rows[order]
    new_place = np.append(np.argsort(order), len(node))
    return replace(rows[order], label_known_from=new_place[rows.label_known_from[order]])


def _choice(option: str, given: str, choices: Sequence[str]) -> str:
    """Return the one of `choices` that a user's spelling names, or refuse it."""
    if (choice := re.sub(r"[_\s]", "-", str(given).strip().casefold())) not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not '{given}'.")
    return choice


def _skewed_values(rows: Rows, sharing: str) -> np.ndarray:
    """Return the value by which each row is dealt: its label or a feature. NaN lets it go to any node."""
    if sharing == "even":
        return np.full(len(rows.y), np.nan)
    if sharing == "label-skew":
        return np.where(rows.labelled, rows.y, np.nan)
    feature = _feature_to_skew(rows)
    _log.info("Rows are shared out by the feature %s.", rows.schema.features[feature])
    return rows.X[:, feature]


def _feature_to_skew(rows: Rows) -> int:
    """Return the first feature that both rises and falls, preferring numbers; or else any that varies.

    A feature that only rises is a clock or a counter, and would hand the stream to one node after another.
    """
    varying = []
    for feature in sorted(range(rows.X.shape[1]), key=lambda f: rows.schema.categories[f] is not None):
        column = rows.X[:, feature]
        steps = np.diff(column[~np.isnan(column)])
        if (steps > 0).any() and (steps < 0).any():
            return feature
        if steps.any():
            varying.append(feature)
    if not varying:
        raise InputError("feature-skew needs a feature that varies, and all are constant.")
    return varying[0]


def _stretches(
    values: np.ndarray, skew: float, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's group, and the start and the width of that group's stretch of the line.

    A share `skew` of the rows is grouped by value. These groups divide the line in the order of their values
    and in proportion to their sizes, so all nodes expect equally many rows. The remaining rows form one more
    group, whose stretch is the whole line.
    """
    skewed = (rng.random(len(values)) < skew) & ~np.isnan(values)
    _, by_value, sizes = np.unique(values[skewed], return_inverse=True, return_counts=True)
    group = np.full(len(values), len(sizes))
    group[skewed] = by_value
    widths = sizes * n / max(1, sizes.sum())
    return group, np.append(np.cumsum(widths) - widths, 0)[group], np.append(widths, n)[group]


def _in_turn(group: np.ndarray, width: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's point in its stretch, from 0 to 1, so that the nodes there take turns."""
    order = np.argsort(group, kind="stable")
    turn = np.empty_like(order)
    turn[order] = np.arange(len(group))
    stops = np.ceil(width)
    return (turn % stops + rng.random(len(group))) / stops


def _in_bursts(starts: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return each row's point in its stretch, from 0 to 1, so that half of the rows come in bursts.

    A few bursts are active at once, and each stays at one point for a few periods.
    """
    period = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    at_once = max(1, n // _NODES_FOR_EACH_BURST)
    lane = rng.integers(at_once, size=len(period))
    # Adding the lane staggers the bursts, so that they do not all move on in the same period.
    bursts, burst = np.unique((period + lane) // _BURST_PERIODS * at_once + lane, return_inverse=True)
    joins = rng.random(len(period)) < _BURST_ROW_SHARE
    return np.where(joins, rng.random(len(bursts))[burst], rng.random(len(period)))
