"""What must hold of a standard's radios, checked against a trace of their frames.

The trace comes from the frames' own starts and ends, and the time in each state from the meter's books,
so each is evidence against the other.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from streamtree.sim.radio.link_layer import RadioState
from streamtree.sim.radio.standard import Activity, StandardLinkLayer
from tests.fault_checks.checkers import Violation

_HOUR_S = 3600.0
_ROUNDING = 1e-9  # of the run's length


def check_radios(link_layer: StandardLinkLayer, duty_cycle: float = 1.0) -> None:
    """Raise a `Violation` unless all is well so far. The link layer must have been made with `traces`."""
    seconds = {state: np.asarray(link_layer.seconds_in(state)) for state in RadioState}
    trace = [*link_layer.trace, *link_layer.frames_on_air()]
    check_trace(trace, seconds, link_layer.clock.now, duty_cycle)


def check_trace(
    trace: Sequence[Activity], seconds: Mapping[RadioState, np.ndarray], run_s: float, duty_cycle: float
) -> None:
    """Of each node:

    - its times in all states add up to the run's length;
    - it sends or receives one frame at a time;
    - its frames fit the time that it has booked to them;
    - it keeps to the duty cycle in every hour, and from the start of the run.
    """
    slack_s = _ROUNDING * run_s
    by_node: list[list[Activity]] = [[] for _ in seconds[RadioState.OFF]]
    for activity in sorted(trace, key=lambda activity: activity.began_s):
        by_node[activity.node].append(activity)

    for node, activities in enumerate(by_node):
        booked_s = {state: float(of_all[node]) for state, of_all in seconds.items()}
        if min(booked_s.values()) < -slack_s or abs(sum(booked_s.values()) - run_s) > slack_s:
            raise Violation(f"the states of node {node} do not add up to {run_s:g} s: {booked_s}")

        began_s = np.array([activity.began_s for activity in activities])
        ended_s = np.array([activity.ended_s for activity in activities])
        sends = np.array([activity.is_sending for activity in activities], bool)
        if (overlaps := began_s[1:] < ended_s[:-1] - slack_s).any():
            raise Violation(f"node {node} does two things at once at {began_s[1:][overlaps][0]:g} s")

        lengths_s = ended_s - began_s
        # A reception that is broken off is booked, but not traced.
        hearing_s = booked_s[RadioState.RECEIVING] + booked_s[RadioState.OVERHEARING]
        unbooked_s = abs(lengths_s[sends].sum() - booked_s[RadioState.SENDING])
        if max(unbooked_s, lengths_s[~sends].sum() - hearing_s) > slack_s:
            raise Violation(f"the frames of node {node} do not fit the time that it has booked: {booked_s}")

        if sends.any() and _excess_s(began_s[sends], ended_s[sends], duty_cycle) > slack_s:
            raise Violation(f"node {node} passes its duty cycle of {duty_cycle:.2%}")


def _excess_s(began_s: np.ndarray, ended_s: np.ndarray, duty_cycle: float) -> float:
    """The most airtime above the limit. The fullest hour is one that ends with a frame."""
    so_far_s = np.cumsum(ended_s - began_s)
    times_s = np.column_stack([began_s, ended_s]).ravel()
    totals_s = np.column_stack([so_far_s - (ended_s - began_s), so_far_s]).ravel()
    in_last_hour_s = so_far_s - np.interp(ended_s - _HOUR_S, times_s, totals_s)
    return float((in_last_hour_s - duty_cycle * np.minimum(ended_s, _HOUR_S)).max())
