"""Time series taken from a result's tables, as NumPy arrays, and the smoothing that makes them readable."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.sim.results.blocks import RATES
from streamtree.sim.results.choice import GLOBAL, OWN

if TYPE_CHECKING:
    from streamtree.sim import Result


class Mark(NamedTuple):
    """An event that is marked on a time axis."""

    period: float
    label: str


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` that is not among `choices`, and list them. `what` names the kind of value."""
    if value not in choices:
        raise InputError(f"there is no {what} {value!r} here; choose from {', '.join(choices)}")


def score_column(result: "Result", measure: str) -> str:
    """Return the column that holds a measure. In regression, "accuracy" stands for the error, "mae"."""
    aim = result._aim()
    columns = {GLOBAL.score: aim.overall.score, OWN.score: aim.own.score}
    columns |= {column: column for column in columns.values()}
    check_choice("measure", measure, columns)
    return columns[measure]


def protocols_of(result: "Result") -> list[str]:
    """Return the names of the protocols, in the order in which they ran."""
    return result.summary["protocol"].to_pylist()


def count_periods(result: "Result") -> int:
    """Count all periods, including the last ones that have no rows."""
    return len(result.periods) // len(result.summary)


def count_busy_periods(result: "Result") -> int:
    """Count the periods up to the last one that has rows. After that, the network only settles."""
    busy = result.periods.filter(pc.field("rows") > 0)["period"]
    return (pc.max(busy).as_py() or 0) + 1


def count_warm_up_periods(result: "Result") -> int:
    """Count the periods that hold the first twentieth of the rows, which axes ignore when they are scaled."""
    seen = by_protocol(result.periods, protocols_of(result)[0], "rows").cumsum()
    return int(np.searchsorted(seen, seen[-1] / 20)) + 1


def by_protocol(table: pa.Table, protocol: str, name: str) -> np.ndarray:
    """Return one protocol's values in a column, with NaN for null."""
    return table[name].filter(pc.equal(table["protocol"], protocol)).to_numpy()


def by_node(result: "Result", protocol: str, name: str) -> np.ndarray:
    """Return a column of the table `history`, with a row for each period and a column for each node."""
    return by_protocol(result.history, protocol, name).reshape(-1, len(result.positions))


def is_silent(result: "Result", protocol: str) -> bool:
    """Tell whether a protocol sent nothing in the whole run."""
    return not by_protocol(result.summary, protocol, "bytes").any()


def trees_held(result: "Result", protocol: str) -> np.ndarray:
    """Return an id of the model that each node holds in each period, or NaN while the node is down.

    Nodes that never talk have a model each, even where two happen to have the same structure.
    """
    structures = by_node(result, protocol, "tree").astype(float)
    if not is_silent(result, protocol):
        return structures
    return np.where(np.isnan(structures), np.nan, np.arange(len(result.positions)))


def distinct_trees(result: "Result", protocol: str) -> np.ndarray:
    """Count the different models among the live nodes, in each period.

    Under a silent protocol that is every live node. The tables of earlier releases counted structures there.
    """
    return by_protocol(
        result.periods, protocol, "live_nodes" if is_silent(result, protocol) else "distinct_trees"
    )


def period_dates(result: "Result") -> list[str]:
    """Return when each period begins, to the day, minute or second as needed, or '' if it has no date."""
    starts = result.periods["start"][: count_periods(result)].to_numpy()
    known = starts[~np.isnat(starts)]
    unit: Any = next((unit for unit in "Dm" if (known.astype(f"datetime64[{unit}]") == known).all()), "s")
    return ["" if text == "NaT" else text.replace("T", " ") for text in np.datetime_as_string(starts, unit)]


def recent_accuracy(result: "Result", protocol: str, measure: str, window: int) -> np.ndarray:
    """Return the network's accuracy or error in each period, as a mean over the last `window` periods."""
    correct, rows = (by_protocol(result.periods, protocol, name) for name in RATES[measure])
    return _trailing_rate(correct, rows, window)


def recent_node_accuracy(result: "Result", protocol: str, measure: str, window: int) -> np.ndarray:
    """Return `recent_accuracy` for each node, with a row for each period and a column for each node.

    A period in which no node has rows repeats the values of the period before.
    """
    correct, rows = (by_node(result, protocol, name) for name in RATES[measure])
    rates = _trailing_rate(correct, rows, window)
    scored_periods = np.where(rows.any(axis=1), np.arange(len(rows)), 0)
    return rates[np.maximum.accumulate(scored_periods)]


def window_for(result: "Result", measure: str, rows_wanted: int, *, each_node: bool) -> int:
    """Return how many periods a moving mean needs in order to cover `rows_wanted` different rows.

    With `each_node`, every node's own mean must cover that many. The window is kept to a small part of
    the run, so that changes over time still show.
    """
    n_nodes = len(result.positions)
    busy = count_busy_periods(result)
    rows = pc.max(result.summary[RATES[measure].rows]).as_py()
    # Every node is tried on the same sample, so its rows count once.
    if each_node or measure.startswith("global"):
        rows /= n_nodes
    wanted = math.ceil(rows_wanted * busy / max(rows, 1))
    longest = busy // (4 if each_node else 12)
    return max(1, min(wanted, longest))


def marks_of(result: "Result", protocol: str | None = None) -> list[Mark]:
    """Return the faults and drifts in order, with the first empty battery of each protocol."""
    marks: dict[Mark, None] = {}
    drained = set()
    for event in result.events.select(["protocol", "period", "kind"]).to_pylist():
        owner, period, kind = event.values()
        if protocol not in (None, owner):
            continue
        if kind != "battery":
            marks[Mark(period, kind)] = None
        elif owner not in drained:
            drained.add(owner)
            marks[Mark(period, "battery" if protocol else f"battery ({owner})")] = None
    return sorted(marks)


def spaced(count: int, most: int) -> np.ndarray:
    """Return at most `most` evenly spaced indices of `range(count)`, including the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _trailing_rate(correct: np.ndarray, rows: np.ndarray, window: int) -> np.ndarray:
    """Return `correct / rows`, each summed over a sliding window on the first axis, or NaN for no rows."""

    def trailing(counts: np.ndarray) -> np.ndarray:
        totals = counts.cumsum(axis=0)
        totals[window:] -= totals[:-window].copy()
        return totals

    seen = trailing(rows)
    return np.divide(trailing(correct), seen, out=np.full(seen.shape, np.nan), where=seen > 0)
