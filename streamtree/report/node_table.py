"""The page's table of nodes, with the least accurate node and the busiest one."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree.report import gains, radios, words

if TYPE_CHECKING:
    from streamtree.sim import Result

NodeRow = dict[str, Any]

MOST_NODES = 500


class Column(NamedTuple):
    """A column of `result.nodes` as the page shows it."""

    heading: str
    spell: Callable[[Any], str]  # turns a value into text


COLUMNS = {
    "accuracy": Column("own rows", words.percent),
    "shared_accuracy": Column("shared model", words.percent),
    "global_accuracy": Column("network's rows", words.percent),
    "mae": Column("own rows", partial(words.score, measure="mae")),
    "shared_mae": Column("shared model", partial(words.score, measure="mae")),
    "global_mae": Column("network's rows", partial(words.score, measure="mae")),
    "rows": Column("rows", "{:,}".format),
    "leaves": Column("leaves", "{:,}".format),
    "bytes": Column("sent", words.size),
    "energy_j": Column("energy", words.joules),
    "lifetime_days": Column("lifetime", words.days),
}


class NodeTable(NamedTuple):
    """The rows of `result.nodes` that the page shows for one protocol."""

    rows: list[NodeRow]  # the worst first; in a large network, only the worst and the busiest
    worst: NodeRow | None  # the least accurate on its own rows, over the whole run
    busiest: NodeRow | None  # the one that spent most energy or, on the ideal link, sent most


def columns_of(result: "Result") -> dict[str, Column]:
    """Return the columns that have something to show for this result."""
    nodes = result.nodes
    shown = {key for key in COLUMNS if key in nodes.column_names and pc.count(nodes[key]).as_py()}
    shown.add(result._aim().own.score)
    if not radios.is_real(result):
        shown.discard("energy_j")
    columns = {key: column for key, column in COLUMNS.items() if key in shown}
    protocols = result.summary["protocol"].to_pylist()
    if gains.ALONE in protocols and len(protocols) > 1:
        gain = Column(f"gain over {gains.ALONE}", partial(gains.spelled_gain, aim=gains.aim_of_gains(result)))
        return dict([*list(columns.items())[:1], ("gain", gain)]) | columns
    return columns


def node_table(result: "Result", protocol: str) -> NodeTable:
    """Return one protocol's nodes, sorted from the worst score on their own rows to the best."""
    own = result._aim().own
    worst_first = [(own.score, "descending" if own.metric.lower_is_better else "ascending")]
    nodes = result.nodes.filter(pc.field("protocol") == protocol)
    gain = pa.array(gains.gains_of(result, protocol), from_pandas=True)
    nodes = nodes.append_column("gain", gain).sort_by(worst_first)
    load = "energy_j" if radios.is_real(result) else "bytes"
    busiest_first = np.argsort(-nodes[load].to_numpy(), kind="stable")
    [busiest] = nodes.take(busiest_first[:1]).to_pylist()
    if len(nodes) > MOST_NODES:
        nodes = nodes.take(np.union1d(np.arange(MOST_NODES // 2), busiest_first[: MOST_NODES // 2]))
    rows = nodes.to_pylist()
    worst = rows[0] if rows[0][own.score] is not None else None
    return NodeTable(rows, worst, busiest if busiest["bytes"] else None)
