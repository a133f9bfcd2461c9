"""What went wrong in a run, in sentences: which nodes failed, when, and whether the network healed."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamtree._words import counted, listed
from streamtree.report import series, words

if TYPE_CHECKING:
    from streamtree.sim import Result

_MOST_NAMES = 6
_MOST_FAULTS = 6
_ROWS_A_SCORE = 3000  # behind each of the scores that are compared before and after a fault
# What each kind of event says of its nodes.
_FAULTS = {
    "crash": "{nodes} crashed",
    "restart": "{nodes} restarted",
    "join": "{nodes} joined",
    "link": "a link failed at {nodes}",
    "partition": "the network split in two, at {nodes}",
    "heal": "the links came back at {nodes}",
    "sensor": "a sensor went wrong at {nodes}",
    "mend": "a sensor was mended at {nodes}",
}
_FAILURES = ("crash", "link", "partition", "battery")


class Event(NamedTuple):
    """Something that happened to some nodes, under one protocol or several."""

    period: float
    date: str  # empty if the rows have no dates
    kind: str
    nodes: tuple[str, ...]
    protocols: list[str]

    @property
    def when(self) -> str:
        return f"period {int(self.period):,}" + (f" ({self.date})" if self.date else "")


def events_of(result: "Result") -> list[Event]:
    """Return each event once, in order, with the protocols under which it happened."""
    dates = dict(enumerate(series.period_dates(result)))
    under = defaultdict(list)
    for event in result.events.to_pylist():
        under[event["period"], event["kind"], tuple(event["nodes"])].append(event["protocol"])
    return [
        Event(period, dates.get(int(period), ""), kind, nodes, protocols)
        for (period, kind, nodes), protocols in sorted(under.items())
    ]


def incidents_of(result: "Result") -> list[str]:
    """Return sentences on the injected faults, on each protocol's empty batteries, and on its recovery."""
    events = events_of(result)
    protocols = series.protocols_of(result)
    faults = [event for event in events if event.kind in _FAULTS and event.nodes]
    sentences = [_on_fault(event, protocols) for event in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        sentences.append(f"The list of events, further down, has {len(faults) - _MOST_FAULTS:,} more.")
    for protocol in protocols:
        failures = [event for event in events if event.kind in _FAILURES and protocol in event.protocols]
        if drained := [event for event in failures if event.kind == "battery"]:
            sentences.append(_on_batteries(drained, protocol))
        # Nodes that never talk have no network that could heal.
        if failures and not series.is_silent(result, protocol):
            sentences.append(_on_recovery(result, protocol, failures))
    if any(event.kind == "sensor" for event in events):
        sentences += filter(None, (on_healthy_nodes(result, row) for row in result.summary.to_pylist()))
    return sentences


def _on_fault(event: Event, protocols: list[str]) -> str:
    names = listed((words.shortened(node, 30) for node in event.nodes), _MOST_NAMES, quoted=False)
    what = _FAULTS[event.kind].format(nodes=f"node{'s' * (len(event.nodes) > 1)} {names}")
    under = "" if event.protocols == protocols else f" under {', '.join(event.protocols)}"
    return f"In {event.when}, {what}{under}."


def on_healthy_nodes(result: "Result", summary: dict[str, Any]) -> str | None:
    """Give one protocol's scores at the nodes that have no sensor fault, if there are any."""
    aim = result._aim()
    metric = aim.metric
    scores = [summary.get(f"healthy_{kind}{aim.own.score}") for kind in ("", "shared_")]
    if None in scores:
        return None
    own, shared = (words.score(score, aim.own.score) for score in scores)
    return (
        f"Under {summary['protocol']}, the {metric.noun} at the nodes with sound sensors is {own}, "
        f"and {shared} without their corrections."
    )


def _on_batteries(drained: list[Event], protocol: str) -> str:
    who = (f"node {words.shortened(event.nodes[0], 30)} in {event.when}" for event in drained)
    count = "1 battery" if len(drained) == 1 else f"{len(drained):,} batteries"
    return f"Under {protocol}, {count} ran out: {listed(who, _MOST_NAMES, quoted=False)}."


def _on_recovery(result: "Result", protocol: str, failures: list[Event]) -> str:
    """Say whether the live nodes end with one model, and how their score has changed since the failures."""
    n_alive = int(series.by_protocol(result.periods, protocol, "live_nodes")[-1])
    if not n_alive:
        return f"Under {protocol} the network did not heal: no node is left."
    distinct = series.distinct_trees(result, protocol)
    alive = f"{n_alive:,} of {counted(len(result.positions), 'node')} end up running"
    if distinct[-1] == 1:
        outcome = f"healed: {alive}, with one model"
    else:
        outcome = f"did not heal: {alive}, with {distinct[-1]:,} different models"

    aim = result._aim().overall
    if aim == aim.own:  # anomaly detectors have no score on the whole network's rows
        return f"Under {protocol} the network {outcome}."
    window = series.window_for(result, aim.score, _ROWS_A_SCORE, each_node=False)
    scores = series.recent_accuracy(result, protocol, aim.score, window)[: series.count_busy_periods(result)]
    first = int(failures[0].period)
    if not 0 < first < len(scores) or np.isnan(scores[[first - 1, -1]]).any():
        return f"Under {protocol} the network {outcome}."
    before, after = (words.score(scores[period], aim.score) for period in (first - 1, -1))
    return (
        f"Under {protocol} the network {outcome}. Its {aim.metric.noun} on {aim.rows} was {before} "
        f"before the first failure, and {after} at the end."
    )
