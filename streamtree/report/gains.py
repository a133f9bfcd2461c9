"""Who gains by sharing, in sentences: which nodes and by how much, and how long a newcomer needs.

A node's *gain* is how much better it predicts its own rows than it does under `local`, where it learns alone.
A *newcomer* is a node that joins a network which is already running; `result.nodes` has the period.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from streamtree._words import counted, listed
from streamtree.report.words import score, shortened
from streamtree.sim.results.blocks import RATES
from streamtree.sim.results.choice import ERROR_MARGIN, MARGIN, Aim

if TYPE_CHECKING:
    from streamtree.sim import Result

ALONE = "local"
_MOST_NAMES = 3
# A newcomer has settled in once a stretch of this many rows scores this near to its later rows: in points of
# accuracy, or as a share of the error. A smaller gap would be lost in the noise of so few rows.
_STRETCH_ROWS = 100
_NEAR_ACCURACY = 0.05
_NEAR_ERROR = 0.15


def findings(result: "Result", protocol: str) -> tuple[str, ...]:
    """Return the sentences on what a protocol gives to single nodes, as far as the run shows it."""
    return tuple(filter(None, [_on_gains(result, protocol), _on_newcomers(result, protocol)]))


def aim_of_gains(result: "Result") -> Aim:
    """Return what a gain is measured in: the score on own rows or, with `class_weight`, their cost."""
    return result._aim().own.judged(result._summaries())


def gains_of(result: "Result", protocol: str) -> np.ndarray:
    """Return each node's gain, as a share of its rows, error or cost. It is NaN where that is unknown."""
    aim = aim_of_gains(result)
    ours, alone = (_of_nodes(result, name, aim.score) for name in (protocol, ALONE))
    if protocol == ALONE or not len(alone):
        return np.full(len(ours), np.nan)
    return 1 - ours / np.where(alone > 0, alone, np.nan) if aim.metric.lower_is_better else ours - alone


def spelled_gain(gain: float | None, aim: Aim) -> str:
    """Spell a gain, such as `+4.2 points` or `12% less error`."""
    if gain is None:
        return "–"
    if aim.metric.lower_is_better:
        return f"{abs(gain):.0%} {'less' if gain >= 0 else 'more'} {aim.metric.noun}"
    return f"{100 * gain:+z.1f} points"


def _on_gains(result: "Result", protocol: str) -> str | None:
    """Count the nodes that gain and lose, and name the foremost. Those without labels cannot learn alone."""
    aim = aim_of_gains(result)
    is_unlabelled = _of_nodes(result, protocol, "unlabelled") == 1
    gains = np.where(is_unlabelled, np.nan, gains_of(result, protocol))
    known = np.flatnonzero(~np.isnan(gains))
    if len(known) < 2 and not (len(known) and is_unlabelled.any()):
        return None
    names = result.positions["node"].to_pylist()
    margin = ERROR_MARGIN if aim.metric.lower_is_better else MARGIN
    best_first = known[np.argsort(-gains[known], kind="stable")].tolist()
    winners = [node for node in best_first if gains[node] > margin]
    losers = [node for node in reversed(best_first) if gains[node] < -margin]

    def named(nodes: list[int]) -> str:
        spelled = [f"{shortened(names[n], 30)} ({spelled_gain(gains[n], aim)})" for n in nodes[:_MOST_NAMES]]
        which = "most of all " if len(nodes) > _MOST_NAMES else ""
        return f"{which}node{'s' * (len(nodes) > 1)} {listed(spelled, quoted=False)}"

    among = counted(len(known), "node") + (" with labels" if is_unlabelled.any() else "")
    beats = f"learning alone by over {aim.metric.margin}"
    if winners:
        sentence = f"{protocol} beats {beats} at {len(winners):,} of the {among}: {named(winners)}."
    else:
        sentence = f"At none of the {among} does {protocol} beat {beats}."
    return sentence + (f" It loses as much at {len(losers):,} of them: {named(losers)}." if losers else "")


def _on_newcomers(result: "Result", protocol: str) -> str | None:
    """Say how newcomers score at first, and when they reach the level of their later rows."""
    aim = result._aim().own
    totals, rows = _by_age(result, protocol, aim)
    if len(rows) < 2 or not rows[0]:
        return None
    later = slice(min(int(np.searchsorted(rows.cumsum(), rows.sum() / 2)) + 1, len(rows) - 1), None)
    level = totals[later].sum() / rows[later].sum()

    def course(totals: np.ndarray, rows: np.ndarray) -> str:
        wait = _periods_to_reach(level, totals, rows, aim)
        # The start is scored on the same stretch as the wait, so that the two cannot disagree by chance.
        n_first = int(np.searchsorted(rows.cumsum(), _stretch_rows(rows.sum()))) + 1
        start = score(totals[:n_first].sum() / rows[:n_first].sum(), aim.score)
        first = (
            f"{aim.metric.verb} {start} in its first {f'{n_first:,} periods' if n_first > 1 else 'period'}"
        )
        if wait is None:
            return f"{first}, and never comes near that level"
        return f"{first}, and needs {counted(wait, 'period') if wait else 'no time'} to come near that level"

    is_newcomer = ~np.isnan(_of_nodes(result, protocol, "joined"))
    sentence = (
        f"{counted(int(is_newcomer.sum()), 'node')} joined late. Under {protocol}, a newcomer "
        f"{aim.metric.verb} {score(level, aim.score)} in the long run. It {course(totals, rows)}."
    )
    totals, rows = _by_age(result, ALONE, aim)
    can_learn_alone = not (_of_nodes(result, protocol, "unlabelled")[is_newcomer] == 1).any()
    if protocol != ALONE and can_learn_alone and len(rows) and rows[0]:
        sentence += f" Learning alone, it {course(totals, rows)}."
    return sentence


def _periods_to_reach(level: float, totals: np.ndarray, rows: np.ndarray, aim: Aim) -> int | None:
    """Return the first age from which the next `_STRETCH_ROWS` rows score near to `level`, or None."""
    totals, rows = (np.append(0, counts.cumsum()) for counts in (totals, rows))
    ends = np.searchsorted(rows, rows[:-1] + _stretch_rows(rows[-1]))
    starts = np.flatnonzero(ends < len(rows))
    scores = (totals[ends[starts]] - totals[starts]) / (rows[ends[starts]] - rows[starts])
    is_near = (
        scores <= level * (1 + _NEAR_ERROR)
        if aim.metric.lower_is_better
        else scores >= level - _NEAR_ACCURACY
    )
    return int(is_near.argmax()) if is_near.any() else None


def _stretch_rows(all_rows: float) -> float:
    return min(_STRETCH_ROWS, all_rows / 4)


def _by_age(result: "Result", protocol: str, aim: Aim) -> tuple[np.ndarray, np.ndarray]:
    """Return a score's two counts, summed over the newcomers, for each number of periods since joining."""
    joined = _of_nodes(result, protocol, "joined")
    if np.isnan(joined).all():
        return np.empty(0), np.empty(0)
    history = result.history.filter(pc.field("protocol") == protocol)
    totals, rows = (history[name].to_numpy().reshape(-1, len(joined)) for name in RATES[aim.score])
    ages = np.arange(len(rows))[:, None] - joined
    counts = (ages >= 0) & (rows > 0)
    return np.bincount(ages[counts].astype(int), totals[counts]), np.bincount(
        ages[counts].astype(int), rows[counts]
    )


def _of_nodes(result: "Result", protocol: str, column: str) -> np.ndarray:
    """Return a column of one protocol's nodes as floats, with NaN for null."""
    return result.nodes.filter(pc.field("protocol") == protocol)[column].cast("float64").to_numpy()
