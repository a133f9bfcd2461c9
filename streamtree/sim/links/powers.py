"""How strongly each node hears each other, whether or not they are neighbours."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from streamtree._errors import InputError
from streamtree.sim.topology.geometry import link_lengths
from streamtree.sim.topology.graph import Topology

# A link of unknown strength is this far above the sensitivity: the fade margin that a planner would leave.
FADE_MARGIN_DB = 10.0
# A sender whose mean power is this far below the sensitivity disturbs nobody.
_NEGLIGIBLE_DB = 10.0
MAX_PAIRS = 10_000_000
_SEED_TAG = 0x5AD0


class PathLoss(NamedTuple):
    """The log-distance model: `reference_db + 10 * exponent * log10(d / reference_m)`, plus shadowing.

    Shadowing is normal in dB. It is drawn once for each pair of nodes, and is the same both ways.
    """

    reference_db: float
    reference_m: float
    exponent: float
    shadowing_db: float

    def mean_db(self, distance_m: np.ndarray) -> np.ndarray:
        """Return the mean loss. The model holds only in the far field, so it starts at one metre."""
        least_m = min(self.reference_m, 1.0)
        return self.reference_db + 10 * self.exponent * np.log10(distance_m.clip(least_m) / self.reference_m)

    def reach_m(self, loss_db: float) -> float:
        """Return the distance at which the mean loss is `loss_db`."""
        return self.reference_m * 10 ** min((loss_db - self.reference_db) / (10 * self.exponent), 100)


class Powers(NamedTuple):
    """Who hears each sender: the entries from `starts[sender]` up to `starts[sender + 1]`, by receiver.

    Every neighbour is among them. The others have the direction `NO_LINK`, and only get interference.
    """

    starts: np.ndarray
    receiver: np.ndarray
    power_dbm: np.ndarray
    direction: np.ndarray  # for `chains.passes`; the link's index is `direction // 2`


def received_powers(
    topology: Topology,
    path_loss: PathLoss,
    *,
    send_dbm: float,
    sensitivity_dbm: float,
    seed: int,
    longest_link_m: float | None = None,
) -> Powers:
    """Return the power at which each node hears each other, from the best data that the topology has.

    - Measured links have their measured strength, but no less than the fade margin above the sensitivity:
      their delivery ratios already hold what noise loses, so the error curve must add collisions only.
    - Positions give path loss. They are scaled if `longest_link_m` is given. Those of a generated topology
      have no unit, so by default its longest link has just the fade margin.
    - With neither, neighbours hear each other at the fade margin, and no others do.
    """
    reliable_dbm = sensitivity_dbm + FADE_MARGIN_DB
    if topology.measured is not None:
        pairs, strength_dbm = topology.measured.heard_pairs()
        return _by_sender(topology, pairs, np.fmax(strength_dbm, reliable_dbm))
    if topology.positions is None or not len(topology.links):
        if longest_link_m is not None and len(topology.links):
            raise InputError("radio.longest_link_m needs a topology whose nodes have positions")
        pairs = topology.links
        power_dbm = np.full(len(pairs), reliable_dbm)
    else:
        if longest_link_m is None and topology.metres is None:
            longest_link_m = path_loss.reach_m(send_dbm - reliable_dbm)
        points = _in_metres(topology, topology.positions, longest_link_m)
        reach_m = path_loss.reach_m(send_dbm - sensitivity_dbm + _NEGLIGIBLE_DB)
        pairs = _pairs_in_earshot(points, reach_m, topology.links)
        shadowing_db = np.random.default_rng([seed, _SEED_TAG]).normal(0, path_loss.shadowing_db, len(pairs))
        power_dbm = send_dbm - path_loss.mean_db(link_lengths(points, pairs)) - shadowing_db
    return _by_sender(topology, np.vstack([pairs, pairs[:, ::-1]]), np.tile(power_dbm, 2))


def _in_metres(topology: Topology, positions: np.ndarray, longest_link_m: float | None) -> np.ndarray:
    points = positions if topology.metres is None else topology.metres
    if longest_link_m is None:
        return points
    return points * longest_link_m / (link_lengths(points, topology.links).max() or math.inf)


def _pairs_in_earshot(points: np.ndarray, reach_m: float, links: np.ndarray) -> np.ndarray:
    """Return the links and all other pairs within reach, each once and sorted."""
    n = len(points)
    index = KDTree(points)
    if (count := (index.count_neighbors(index, reach_m) - n) // 2) > MAX_PAIRS:
        raise InputError(
            f"{count:,} pairs of nodes disturb each other, and the limit is {MAX_PAIRS:,}. "
            "Use fewer nodes, or the ideal radio."
        )
    near = index.query_pairs(reach_m, output_type="ndarray")
    return np.column_stack(np.divmod(np.union1d(near @ [n, 1], links @ [n, 1]), n))


def _by_sender(topology: Topology, pairs: np.ndarray, power_dbm: np.ndarray) -> Powers:
    order = np.argsort(pairs @ [len(topology), 1])
    sender, receiver = np.ascontiguousarray(pairs[order].T, np.int64)
    starts = np.searchsorted(sender, np.arange(len(topology) + 1))
    return Powers(starts, receiver, power_dbm[order], topology.direction(sender, receiver))
