"""Turn a finished run into Arrow tables. docs/reference/simulating.md describes each column."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamtree.protocol.node import replica_of
from streamtree.sim.faults.sensors import faulty_nodes
from streamtree.sim.results.radios import radio_columns
from streamtree.sim.results.scores import Scorer, nodes_without_predictions, scored_rows, unpredicted_rows
from streamtree.sim.results.suspects import rows_held_back
from streamtree.sim.run import NO_TREE, Run
from streamtree.sim.world import World

# A newcomer's score is that of its first so many periods. A node of a file is a newcomer if it starts later.
_FIRST_PERIODS = 5
_HEALTHY_SCORES = ("accuracy", "shared_accuracy", "mae", "shared_mae")

_EVENTS = pa.schema(
    {"protocol": pa.string(), "period": pa.float64(), "kind": pa.string(), "nodes": pa.list_(pa.string())}
)


class RunTables(NamedTuple):
    """One protocol's rows in each table of a `Result`."""

    summary: pa.Table
    nodes: pa.Table
    periods: pa.Table
    history: pa.Table
    classes: pa.Table
    confusion: pa.Table
    predictions: pa.Table
    events: pa.Table


class Ledger(NamedTuple):
    """What became of the labelled rows that the nodes counted. The four add up to all such rows."""

    rows_in_leaves: int
    rows_retired: int
    rows_lost_to_crashes: int
    rows_lost_to_rival_trees: int


def ledger_of(run: Run) -> Ledger | None:
    """Return a run's ledger, or None if its nodes do not keep counts of their own rows."""
    hosts = run.network.hosts
    if not getattr(hosts[0].node, "counts_own_rows", False):
        return None
    live = [replica_of(host.node).account for host in hosts if host.is_on]
    gone = [*(host.node for host in hosts if not host.is_on), *run.faults.wiped]
    dead = [replica_of(node).account for node in gone]
    return Ledger(
        rows_in_leaves=sum(account.held for account in live),
        rows_retired=sum(account.retired for account in live + dead),
        rows_lost_to_crashes=sum(account.held for account in dead),
        rows_lost_to_rival_trees=sum(account.discarded for account in live + dead),
    )


def tabulate(protocol: str, run: Run, scorer: Scorer) -> RunTables:
    """Build a run's tables. `history` has each node's counts in each period, and the others sum it."""
    world = run.world
    names = pa.array(map(str, world.topology.names), pa.string())
    n_periods, n_nodes = run.tree_ids.shape
    counts = _counts(run, scorer)
    by_node = {name: values.sum(axis=0) for name, values in counts.items()}
    by_period = {name: values.sum(axis=1) for name, values in counts.items()}
    alive = run.tree_ids != NO_TREE
    distinct = _distinct_models(run)
    mean_leaves = run.leaves.sum(axis=1) / np.maximum(alive.sum(axis=1), 1)

    history = {
        "node": names.take(np.tile(np.arange(n_nodes), n_periods)),
        "period": np.repeat(np.arange(n_periods, dtype=np.int32), n_nodes),
        "alive": alive.ravel(),
        **{name: values.ravel() for name, values in counts.items()},
        "backlog_s": run.backlog_s.ravel(),
        "leaves": run.leaves.ravel(),
        "tree": pa.array(run.tree_ids.ravel(), mask=~alive.ravel()),
    }
    periods = {
        "period": np.arange(n_periods, dtype=np.int32),
        "start": _period_dates(world),
        "live_nodes": alive.sum(axis=1),
        **scorer.rates(by_period),
        **by_period,
        "backlog_s": run.backlog_s.max(axis=1),
        "leaves": mean_leaves,
        "distinct_trees": distinct,
    }
    drained = run.network.meter.empty_at_s
    never_predicted = nodes_without_predictions(run)
    joined = _periods_of_joining(run)
    ages = np.arange(n_periods)[:, None] - joined
    is_early = (ages >= 0) & (ages < _FIRST_PERIODS)
    early = scorer.rates({name: values[is_early].sum(keepdims=True) for name, values in counts.items()})
    is_faulty = faulty_nodes(world)
    is_healthy = ~is_faulty & is_faulty.any()  # without a sensor fault, there is nothing to report apart
    healthy = scorer.rates({name: values[is_healthy].sum(keepdims=True) for name, values in by_node.items()})
    held_back = rows_held_back(run)
    radios, all_radios = radio_columns(run.network)
    nodes = {
        "node": names,
        "alive": alive[-1],
        "unlabelled": world.is_unlabelled,
        "never_predicted": never_predicted,
        "joined": pa.array(np.nan_to_num(joined).astype(np.int64), mask=np.isnan(joined)),
        **scorer.rates(by_node),
        **by_node,
        "rows_held_back": held_back,
        "leaves": run.leaves[-1],
        "battery_empty_s": pa.array([drained.get(index) for index in range(n_nodes)], pa.float64()),
        **radios,
    }

    totals = {name: values.sum(keepdims=True) for name, values in by_node.items()}
    details = scorer.details(run, nodes)
    ledger = ledger_of(run)
    summary = {
        **scorer.rates(totals),
        **totals,
        **details.summary,
        **scorer.baselines,
        **{f"newcomer_{name}": early[name] for name in ("accuracy", "mae") if name in early},
        **{f"healthy_{name}": healthy[name] for name in _HEALTHY_SCORES if name in healthy},
        "rows_held_back": [held_back.sum()],
        "unlabelled_nodes": [np.count_nonzero(world.is_unlabelled)],
        "nodes_without_predictions": [np.count_nonzero(never_predicted)],
        "distinct_trees": distinct[-1:],
        "leaves": mean_leaves[-1:],
        "messages": [run.network.link_layer.traffic.messages],
        "busiest_node_bytes": [by_node["bytes"].max()],
        "busiest_node_energy_j": [by_node["energy_j"].max()],
        "first_battery_empty_s": pa.array([min(drained.values(), default=None)], pa.float64()),
        "periods_behind": [np.count_nonzero(run.backlog_s.max(axis=1))],
        **{name: pa.array([ledger and getattr(ledger, name)], pa.int64()) for name in Ledger._fields},
        **all_radios,
    }
    predictions = scorer.predictions(run, names)
    tables = (summary, nodes, periods, history, details.classes, details.confusion, predictions)
    named = [_named(protocol, columns) for columns in tables]
    return RunTables(*named, events=_events(protocol, run))  # type: ignore[misc]


def _periods_of_joining(run: Run) -> np.ndarray:
    """Return the period of each newcomer's first row, and NaN for the other nodes.

    A newcomer joins by a fault of that kind, or is a node whose rows in the file begin late.
    """
    world = run.world
    first = np.full(len(world.topology), np.inf)
    np.minimum.at(first, world.arrivals.node[run.observed], world.row_periods[run.observed].astype(float))
    is_newcomer = (first >= _FIRST_PERIODS) & (world.rows.node is not None)
    is_newcomer[[node for event in run.faults.events if event.kind == "join" for node in event.nodes]] = True
    return np.where(is_newcomer & np.isfinite(first), first, np.nan)


def _distinct_models(run: Run) -> np.ndarray:
    """Count the live nodes' models in each period. Nodes that never send a byte each have their own."""
    if not run.sent_bytes.any():
        return np.count_nonzero(run.tree_ids != NO_TREE, axis=1)
    ordered = np.sort(run.tree_ids, axis=1)
    return np.count_nonzero(np.diff(ordered, axis=1, prepend=NO_TREE), axis=1)


def _period_dates(world: World) -> pa.Array:
    """Return each period's first date. It is null if the rows have no dates, and for settling periods."""
    arrivals = world.arrivals
    time_s = world.rows.time_s
    starts_s = np.full(world.n_periods, np.nan)
    if time_s is not None and world.rows.has_dates:
        if arrivals.period_s is None:
            starts_s[: arrivals.n_periods] = time_s[arrivals.period_starts[:-1]]
        else:
            starts_s[: arrivals.n_periods] = time_s[0] + arrivals.period_s * np.arange(arrivals.n_periods)
    milliseconds = np.rint(1000 * np.nan_to_num(starts_s)).astype(np.int64)
    return pa.array(milliseconds, pa.timestamp("ms"), mask=np.isnan(starts_s))


def _counts(run: Run, scorer: Scorer) -> dict[str, np.ndarray]:
    """Return each count that adds up over nodes and periods, as an array of periods by nodes."""
    world = run.world
    scored = scored_rows(run)
    shares = world.row_periods * len(world.topology) + world.arrivals.node

    def by_period_and_node(values: np.ndarray, rows: np.ndarray = scored) -> np.ndarray:
        weights = values & rows if values.dtype == bool else np.where(rows, values, 0.0)
        totals = np.bincount(shares, weights, run.tree_ids.size).reshape(run.tree_ids.shape)
        return totals.astype(np.int64 if values.dtype == bool else np.float64)

    def increases(running_totals: np.ndarray) -> np.ndarray:
        return np.diff(running_totals, axis=0, prepend=0)

    return {
        "rows": by_period_and_node(scored),
        "unpredicted": by_period_and_node(run.observed, unpredicted_rows(run)),
        **{name: by_period_and_node(values) for name, values in scorer.row_counts(run).items()},
        "sample_rows": run.sample_rows.astype(np.int64) * run.answered_sample,
        **scorer.sample_counts(run),
        "bytes": increases(run.sent_bytes),
        "bytes_received": increases(run.received_bytes),
        "energy_j": increases(run.energy_j),
    }


def _named(protocol: str, columns: dict[str, Any]) -> pa.Table:
    """Make a table of the columns, with the protocol's name as its first."""
    table = pa.table(columns)
    return table.add_column(0, "protocol", pa.repeat(protocol, len(table)))


def _events(protocol: str, run: Run) -> pa.Table:
    world = run.world
    events = [
        *run.faults.events,
        *((period, "drift", ()) for period in world.drift_periods),
        *((at_s / world.period_s, "battery", (node,)) for node, at_s in run.network.meter.empty_at_s.items()),
    ]
    records = [
        {
            "protocol": protocol,
            "period": period,
            "kind": kind,
            "nodes": [str(world.topology.names[n]) for n in nodes],
        }
        for period, kind, nodes in sorted(events)
    ]
    return pa.Table.from_pylist(records, _EVENTS)
