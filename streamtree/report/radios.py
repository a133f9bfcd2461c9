"""What a result says of its radios: where energy goes, how long batteries last, and why frames are lost."""

import tomllib
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree.report import series, words

if TYPE_CHECKING:
    from streamtree.sim import Result

# Columns of the table `nodes`, and what a reader calls them.
STATES = {
    "sending_j": "sending",
    "receiving_j": "receiving",
    "overhearing_j": "overhearing",
    "processor_j": "computing",
    "listening_j": "listening",
    "sleep_j": "asleep",
}
CAUSES = {
    "lost_collision": "collision",
    "lost_busy_channel": "busy channel",
    "lost_half_duplex": "recipient sending",
    "lost_noise": "too weak",
    "lost_link": "lossy link",
    "lost_duty_cycle": "duty cycle",
    "lost_full_queue": "full queue",
    "lost_unreachable": "node or link down",
}
_IDLE_STATES = ("listening_j", "sleep_j")
# The protocol is said to make no difference if idling takes at least this share of the energy, and the
# protocols' lifetimes differ by at most this share.
_LEAST_IDLE_SHARE = 0.9
_MOST_LIFETIME_GAP = 0.05


class Lifetime(NamedTuple):
    """The time until the first battery is empty under a protocol, and the node that has that battery."""

    days: float
    protocol: str
    node: str


def is_real(result: "Result") -> bool:
    """Tell whether a run used a real radio.

    The ideal link counts only the energy of traffic, which is a tiny part of what any radio draws. Its
    joules would mislead, so they are not shown.
    """
    return tomllib.loads(result.scenario).get("radio", {}).get("preset", "ideal") != "ideal"


def on_batteries(result: "Result") -> pa.Table:
    """Return the rows of the table `nodes` for nodes that are not on the mains."""
    return result.nodes.filter(~pc.field("on_mains"))


def states_of(result: "Result") -> dict[str, str]:
    """Return the `STATES` that a run has measured. Computing is measured only for motes."""
    has_motes = pc.sum(result.nodes["processor_j"]).as_py()
    return {column: name for column, name in STATES.items() if has_motes or column != "processor_j"}


def totals(nodes: pa.Table, protocol: str, columns: dict[str, str]) -> dict[str, float]:
    """Return each column's sum over one protocol's nodes."""
    return {name: float(np.nansum(series.by_protocol(nodes, protocol, name))) for name in columns}


def first_empty(result: "Result") -> list[Lifetime]:
    """Return each protocol's shortest lifetime. A protocol with no battery nodes is left out."""
    names = result.positions["node"].to_pylist()
    found = []
    for protocol in series.protocols_of(result):
        days = series.by_protocol(result.nodes, protocol, "lifetime_days")
        if np.isfinite(days).any():
            found.append(Lifetime(float(np.nanmin(days)), protocol, names[np.nanargmin(days)]))
    return found


def lifetime_verdict(result: "Result") -> str:
    """Say, in a sentence or two, whether the choice of protocol matters to the batteries."""
    lifetimes = first_empty(result)
    if not lifetimes:
        return "No node draws on a battery."
    shortest = min(lifetimes)
    longest = max(lifetimes)
    energies = [totals(on_batteries(result), lifetime.protocol, STATES) for lifetime in lifetimes]
    idle_share = min(sum(used[name] for name in _IDLE_STATES) / sum(used.values()) for used in energies)
    idle = f"{np.floor(100 * idle_share):.0f}%"
    if len(lifetimes) == 1:
        return (
            f"The first battery, node {shortest.node}'s, is empty after {words.days(shortest.days)}. "
            f"Listening and sleep take {idle} of the energy."
        )
    if idle_share >= _LEAST_IDLE_SHARE and longest.days <= (1 + _MOST_LIFETIME_GAP) * shortest.days:
        return (
            f"The protocol makes no difference to lifetime: listening and sleep take {idle} or more of the "
            f"energy, and under each the first battery lasts about {words.days(shortest.days)}."
        )
    return (
        f"The first battery is empty after {words.days(longest.days)} under {longest.protocol}, "
        f"and after {words.days(shortest.days)} under {shortest.protocol}, at node {shortest.node}."
    )
