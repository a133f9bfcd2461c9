"""Settle the time of a log's rows, once, before any lag or label is made.

Training and `predict` both come through `settle`, so they agree. The steps are:

1. **Clocks.** The reader has converted each time by its zone. Two things need the order of the file as well:
   a time of day with no date starts a new day at midnight, and the hour that comes twice when summer time
   ends is split where the clock steps back.
2. **Order.** The rows are sorted by time. For a log with no lags or horizon, that is all.
3. **Cadence.** Each node's interval, working days and repeats are estimated (see `cadence`), unless a model
   already remembers them.
4. **One series for each node.** Sorting mends a log that is reversed, shuffled, or has late rows. It cannot
   mend one in which a clock was set back, or several nodes are mixed: two stretches would interleave, and
   labels would come from the past. Such a log is refused.

A log without a time column is taken in the order of the file, and `check_file_order` refuses it if one of its
columns shows that this is not the order of time, or that readings are repeated.
"""

import logging
import shlex
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.data.io.values.times import NEW_DAY_STEP_S, Times
from streamtree.data.series.cadence import Cadence, Readings, find_cadence, repeat_window_s, usual_gap
from streamtree.data.series.forecast import Forecast, rows_by_node
from streamtree.data.series.lengths import DAY_S, spelled_duration

log = logging.getLogger("streamtree")

# The order of a file says something about its clock only if this share of its steps go one way.
_ORDERED_SHARE = 0.8
_LEAST_ROWS = 8
# A stretch is crowded if it has this many times the rows that the node usually takes in so long.
_CROWDED = 1.3


class Log(NamedTuple):
    """A log's rows in the order of the file."""

    readings: Readings
    node: np.ndarray | None = None  # codes into `node_names`
    node_names: Sequence[Hashable] = ()


class Timeline(NamedTuple):
    """A log's rows in the order of time."""

    order: np.ndarray  # the rows of the file, earliest first, without those that cannot be placed
    time_s: np.ndarray  # the time of each row in `order`
    is_copy: np.ndarray  # whether each row in `order` only repeats an earlier reading
    forecast: Forecast | None  # with the nodes' cadences


def row_times(times: Times, rows: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's time in seconds, and whether it is certain which of two equal local times it is."""
    time_s = times.seconds.copy()
    is_placed = np.ones(len(time_s), bool)
    if times.are_clocks:
        # Nodes whose rows alternate pass midnight together. Nodes that follow one another each start afresh.
        alternate = rows.node is not None and np.count_nonzero(np.diff(rows.node)) > 2 * rows.node.max()
        for own in rows_by_node(len(time_s), None if alternate else rows.node):
            time_s[own] += _days_passed(time_s[own]) * DAY_S
    elif times.twice_s.any():
        for own in rows_by_node(len(time_s), rows.node):
            own = own if _runs_forward(time_s[own]) else own[::-1]
            time_s[own], is_placed[own] = _split_repeated_hours(own, times, rows.readings)
    return time_s, is_placed


def settle(times: Times, rows: Log, forecast: Forecast | None, limit: int | None = None) -> Timeline:
    """Put the earliest `limit` rows in time order. For a forecast, find the cadences and check the series.

    A `forecast` that already has an interval is a model's, and keeps the cadences that it knows.
    """
    time_s, is_placed = row_times(times, rows)
    order = np.argsort(time_s, kind="stable")[:limit]
    if forecast is None:
        return Timeline(order, time_s[order], np.zeros(len(order), bool), None)
    if len(unplaced := order[~is_placed[order]]):
        problem = (
            f"{times.describe(unplaced.min())} came twice when the clocks went back, and the order of the "
            "file does not show which one it is"
        )
        if len(unplaced) == len(order):
            raise InputError(f"{problem}; write the times with their offsets, such as +01:00")
        log.warning(
            "%s; no lags or labels are made for %s of that hour", problem, counted(len(unplaced), "row")
        )
        order = order[is_placed[order]]

    node = None if rows.node is None else rows.node[order]
    forecast = _with_cadences(forecast, [order[own] for own in rows_by_node(len(order), node)], time_s, rows)
    is_copy = np.zeros(len(order), bool)
    n_clashes = 0
    n_nodes = 0
    for forecast_of_node, own, firsts in forecast.each_node(len(order), node, time_s[order], rows.node_names):
        repeats, originals = own[own != firsts], firsts[own != firsts]
        is_copy[repeats] = rows.readings.are_same(order[repeats], order[originals])
        n_clashes += int((~is_copy[repeats]).sum())
        n_nodes += 1
        in_file_order = np.sort(order[own[~is_copy[own]]])
        _check_clock(in_file_order, time_s, times, forecast_of_node.repeat_s, has_nodes=node is not None)
    if 4 * n_clashes > len(order) - n_nodes:
        cure = "name the nodes with --node or --node-from-file" if node is None else "see --pivot"
        raise InputError(
            f"{n_clashes:,} of {len(order):,} rows have the time of the row before, so they are not one "
            f"series for each node; {cure}, or join date and time with --time twice"
        )
    if is_copy.any():
        log.info("a reading that was sent again counts once: %s", counted(int(is_copy.sum()), "repeat"))
    if n_clashes:
        log.warning(
            "%s with the time of the same node's row before, but other readings: the first counts%s",
            counted(n_clashes, "row"),
            ". If summer time ended there, pass --time-zone" if times.are_local else "",
        )
    return Timeline(order, time_s[order], is_copy, forecast)


def check_file_order(columns: Mapping[Hashable, Times], rows: Log) -> None:
    """Refuse lags or a horizon that count a file's rows, if its `columns` of times show that to be wrong."""
    problems = {}
    for name, times in columns.items():
        known = np.flatnonzero(~np.isnan(times.seconds))
        node = None if rows.node is None else rows.node[known]
        by_node = [known[own] for own in rows_by_node(len(known), node)]
        earlier = np.concatenate([own[:-1] for own in by_node])
        later = np.concatenate([own[1:] for own in by_node])
        steps = times.seconds[later] - times.seconds[earlier]
        # A time of day goes back at every midnight.
        if (steps < 0).sum() > ((steps > 0).sum() if times.are_clocks else 0):
            problems[name] = (
                f"{times.describe(later[steps < 0].min())} is earlier than that of the row before"
            )
            continue
        is_same = rows.readings.are_same(later, earlier)
        # A date that many rows share marks copies only if the readings change with it, and hardly otherwise.
        has_copies = (steps == 0).any() and (steps > 0).any()
        has_copies = has_copies and is_same[steps == 0].mean() >= 0.95 and is_same[steps > 0].mean() < 0.5
        if has_copies or any(repeat_window_s(own, times.seconds, rows.readings) for own in by_node):
            problems[name] = f"{times.files[0].origin}: column {name!r} shows that readings are repeated"
        elif (steps > 0).any() and not times.are_clocks:
            return
    for name, problem in problems.items():
        nodes = ", and --node if the rows are several nodes'" if rows.node is None else ""
        raise InputError(
            f"{problem}, but --horizon and --lags need each reading once, in time order; "
            f"pass --time {shlex.quote(str(name))}{nodes}"
        )


def _runs_forward(time_s: np.ndarray) -> bool:
    """Return whether most steps between these times go forward, as they do unless the newest row is first."""
    return bool(np.sign(np.diff(time_s)).sum() >= 0)


def _is_ordered(time_s: np.ndarray, share: float = _ORDERED_SHARE) -> bool:
    steps = np.diff(time_s)
    return bool(np.count_nonzero(steps > 0) >= share * np.count_nonzero(steps))


def _days_passed(clock_s: np.ndarray) -> np.ndarray:
    """Count the midnights before each time of day. A shuffled log is taken to be of one day."""
    round_the_clock_s = np.unwrap(clock_s, period=DAY_S)
    if not _runs_forward(round_the_clock_s):
        return _days_passed(clock_s[::-1])[::-1]
    if not _is_ordered(round_the_clock_s, share=0.6):
        return np.zeros(len(clock_s))
    steps = np.diff(clock_s, prepend=clock_s[0])
    # A row that comes a little late may step back over midnight, and so seem to jump a whole day ahead.
    return np.cumsum(steps < -NEW_DAY_STEP_S) - np.cumsum(steps > DAY_S - NEW_DAY_STEP_S)


def _split_repeated_hours(own: np.ndarray, times: Times, readings: Readings) -> tuple[np.ndarray, np.ndarray]:
    """Do the work of `row_times` for one node's rows, which are listed from the older end of the file."""
    first_s = times.seconds[own]
    time_s = first_s.copy()
    is_placed = np.ones(len(own), bool)
    twice = np.flatnonzero(times.twice_s[own])
    if not len(twice):
        return time_s, is_placed
    twice = twice[np.argsort(first_s[twice], kind="stable")]
    for hour in np.split(twice, 1 + np.flatnonzero(np.diff(first_s[twice]) > DAY_S)):
        hour = np.sort(hour)
        shift_s = times.twice_s[own[hour[0]]]
        steps = np.diff(first_s[hour])
        is_copy = (steps == 0) & readings.are_same(own[hour[1:]], own[hour[:-1]])
        steps_back = np.flatnonzero((steps <= 0) & ~is_copy)
        if len(steps_back) == 1:
            second_pass = hour[steps_back[0] + 1 :]
            time_s[second_pass] += shift_s
        start_s, end_s = first_s[hour].min(), first_s[hour].max() + shift_s
        is_inside = (first_s[: hour[0]][-1:] < start_s).all() and (first_s[hour[-1] + 1 :][:1] > end_s).all()
        is_whole = is_inside and hour[-1] - hour[0] < len(hour) and _is_ordered(first_s)
        # A file that was sorted by local time has no step back, but twice the rows of the hours around.
        n_around = np.count_nonzero((first_s >= start_s - shift_s) & (first_s <= end_s + shift_s)) - len(hour)
        is_merged = not len(steps_back) and len(hour) > max(1, _CROWDED * n_around / 2) and n_around > 0
        is_placed[hour] = is_whole and len(steps_back) <= 1 and not is_merged
    return time_s, is_placed


def _with_cadences(forecast: Forecast, by_node: list[np.ndarray], time_s: np.ndarray, rows: Log) -> Forecast:
    """Add the nodes' cadences to `forecast`. `by_node` lists each node's rows in time order."""
    is_fitted = forecast.interval_s is not None
    # A model whose nodes all had one cadence knows lags of that length only, so a new node must take it too.
    if is_fitted and not forecast.nodes:
        return forecast
    nodes = dict(forecast.nodes)
    for own in by_node:
        name = "" if rows.node is None else str(rows.node_names[rows.node[own[0]]])
        if name not in nodes and (cadence := find_cadence(own, time_s, rows.readings)) is not None:
            nodes[name] = cadence
    if is_fitted:
        return msgspec.structs.replace(forecast, nodes=nodes)
    if nodes:
        common = sorted(nodes.values(), key=lambda cadence: cadence.interval_s or 0)[(len(nodes) - 1) // 2]
    else:
        gaps = np.concatenate([np.diff(time_s[own]) for own in by_node])
        if not gaps.any():
            raise InputError(
                "no node has rows at two different times, so there is nothing to look back or ahead to"
            )
        common = Cadence(interval_s=usual_gap(gaps[gaps > 0]))
    if all(cadence.is_like(common) for cadence in nodes.values()):
        nodes = {}
    return msgspec.structs.replace(
        forecast, nodes=dict(sorted(nodes.items())), **msgspec.structs.asdict(common)
    )


def _check_clock(
    own: np.ndarray, time_s: np.ndarray, times: Times, repeat_s: float, *, has_nodes: bool
) -> None:
    """Refuse one node's rows, given in the order of the file, if they cover some stretch of time twice.

    Late rows also step back in time, but they fill a hole. After a clock is set back, the stretch that it
    steps over has more rows than the node takes in so long.
    """
    own = own if _runs_forward(time_s[own]) else own[::-1]
    if repeat_s:
        own = own[np.abs(np.diff(time_s[own], prepend=-np.inf)) > repeat_s]
    own_s = time_s[own]
    steps = np.diff(own_s)
    steps_back = np.flatnonzero(steps < 0)
    if not len(steps_back) or len(own) < _LEAST_ROWS or not _is_ordered(own_s):
        return
    gaps = steps[steps > 0]
    gaps = gaps[gaps <= 4 * np.median(gaps)]
    usual_s = usual_gap(gaps)
    is_regular = np.mean(np.abs(gaps / usual_s - np.maximum(np.round(gaps / usual_s), 1)) < 0.1) > 0.8
    in_order = np.sort(own_s)
    starts_s, ends_s = own_s[steps_back + 1], own_s[steps_back]
    n_rows = np.searchsorted(in_order, ends_s, side="right") - np.searchsorted(in_order, starts_s)
    is_crowded = n_rows >= _CROWDED * (1 + (ends_s - starts_s) / (usual_s if is_regular else gaps.mean()))
    if not is_regular:
        # Rows that come at random are often crowded by chance, so several rows must follow the step back.
        is_crowded &= (n_rows >= _LEAST_ROWS) & (own_s[np.minimum(steps_back + 3, len(own) - 1)] < ends_s)
    if not is_crowded.any():
        return
    step = steps_back[is_crowded.argmax()]
    cures = (
        ["If summer time ended, name the zone, as in --time-zone Europe/Berlin"] if times.are_local else []
    )
    if not has_nodes:
        cures.append("If these are another node's rows, pass --node or --node-from-file")
    cures.append("If a clock was wrong, mend its times; if all are right, sort the file by time")
    raise InputError(
        f"{times.describe(own[step + 1])} goes back by {spelled_duration(-steps[step])} into a stretch that "
        f"already has rows, so labels and lags would come from the wrong side. {'. '.join(cures)}"
    )
