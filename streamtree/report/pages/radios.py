"""The section of a simulation's page on energy, lifetime and lost frames."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamtree.report import radios, series
from streamtree.report.figures.radios import plot_energy, plot_lifetimes, plot_lost_frames
from streamtree.report.pages.markup import svg

if TYPE_CHECKING:
    from streamtree.sim import Result

_MOST_NODES = 200


def radio_section(result: "Result") -> dict[str, Any] | None:
    """Return what `radios.html` shows, or None on the ideal link. A figure with nothing to draw is None."""
    if not radios.is_real(result):
        return None
    protocols = series.protocols_of(result)
    has_lifetimes = bool(radios.first_empty(result))
    lost = {name: radios.totals(result.nodes, name, radios.CAUSES) for name in protocols}
    causes = {key: label for key, label in radios.CAUSES.items() if any(row[key] for row in lost.values())}
    return {
        "verdict": radios.lifetime_verdict(result),
        "energy_figure": svg(plot_energy, result) if has_lifetimes else None,
        "lifetime_figure": svg(plot_lifetimes, result) if has_lifetimes else None,
        "lost_figure": svg(plot_lost_frames, result) if causes else None,
        "states": radios.states_of(result),
        "energy": {
            name: radios.totals(radios.on_batteries(result), name, radios.STATES) for name in protocols
        },
        "causes": causes,
        "lost": lost,
        "lifetimes": _shortest_lifetimes(result),
        "most_nodes": _MOST_NODES,
    }


def _shortest_lifetimes(result: "Result") -> dict[str, list[float | None]]:
    """Return each node's lifetime under each protocol, for the nodes that run out first."""
    names = result.positions["node"].to_pylist()
    protocols = series.protocols_of(result)
    days = np.column_stack([series.by_protocol(result.nodes, name, "lifetime_days") for name in protocols])
    first = np.argsort(np.fmin.reduce(days, axis=1), kind="stable")[:_MOST_NODES]
    return {names[node]: [None if np.isnan(value) else value for value in days[node]] for node in first}
