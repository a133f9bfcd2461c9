"""Choose the one model that stands for a protocol, and the one that stands for a whole simulation.

A saved model is used away from its node, and without that node's correction. So models are compared on the
whole network's rows. A final model has no unseen rows left, and so it gets the score that its node had on
the last quarter of the global sample, each row of which was predicted before any node learned it.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree.sim.results.blocks import RATES
from streamtree.sim.results.choice import Aim

_LATE_SHARE = 0.25


class HeldTree(NamedTuple):
    """One node's final model, how many of the live nodes share it, and its score on the network's rows."""

    node: Hashable
    model: Any
    holders: int
    alive: int
    score: float | None


def representative(
    history: pa.Table, n_nodes: int, protocol: str, models: Mapping[Hashable, Any], aim: Aim
) -> HeldTree | None:
    """Return the model that most live nodes end with, or the best of those that are equally common.

    `models` may hold only some of the nodes' models. The result is None if none of those nodes is alive.
    """
    history = history.filter(pc.field("protocol") == protocol)
    names = history["node"][:n_nodes].to_pylist()
    structures = history["tree"][-n_nodes:].to_pylist()
    live = [index for index, structure in enumerate(structures) if structure is not None]
    if not pc.sum(history["bytes"]).as_py():
        structures = list(range(n_nodes))  # nodes that never talk share nothing
    holders = Counter(structures[index] for index in live)

    scores = _late_scores(history, n_nodes, aim.overall.score)
    merits = np.nan_to_num(-scores if aim.metric.lower_is_better else scores, nan=-np.inf)
    rows = history["rows"].to_numpy().reshape(-1, n_nodes).sum(axis=0)
    node_of = {str(node): node for node in models}
    candidates = [index for index in live if names[index] in node_of]
    if not candidates:
        return None
    best = max(candidates, key=lambda index: (holders[structures[index]], merits[index], rows[index]))
    node = node_of[names[best]]
    score = None if math.isnan(scores[best]) else float(scores[best])
    return HeldTree(node, models[node], holders[structures[best]], len(live), score)


def best_single(held: Mapping[str, HeldTree | None], aim: Aim, preferred: str) -> str | None:
    """Return the protocol whose model is best. `preferred` wins unless it is beaten by the aim's margin."""
    scores = {protocol: {aim.score: tree.score} for protocol, tree in held.items() if tree is not None}
    best = max(scores, key=lambda protocol: aim.merit_of(scores[protocol]), default=None)
    if best is None or preferred not in scores:
        return best
    return best if aim.beats(scores[best], scores[preferred], noise=lambda *_: None) else preferred


def _late_scores(history: pa.Table, n_nodes: int, measure: str) -> np.ndarray:
    """Return each node's global score over the last sampled periods, or NaN where it has none."""
    if measure not in RATES:  # anomaly detectors have no global score
        return np.full(n_nodes, np.nan)
    totals, rows = (history[column].to_numpy().reshape(-1, n_nodes) for column in RATES[measure])
    sampled = np.flatnonzero(rows.any(axis=1))
    late = sampled[int((1 - _LATE_SHARE) * len(sampled)) :]
    n_rows = rows[late].sum(axis=0)
    return totals[late].sum(axis=0) / np.where(n_rows > 0, n_rows, np.nan)
