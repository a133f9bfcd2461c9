"""What all of a scenario's protocols meet alike: the graph, the rows, and who sees which row when."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from streamtree._errors import InputError
from streamtree.data.encoding import LabelEncoder
from streamtree.data.rows import Rows, Schema
from streamtree.data.sources import load_rows, resolve
from streamtree.data.streams.generators import SyntheticStream
from streamtree.protocol.algorithms.central import PackedCentralNode
from streamtree.protocol.deployment import Deployment, Ranges
from streamtree.protocol.node import Setup
from streamtree.protocol.registry import find_protocol
from streamtree.protocol.sharing import SharingNode
from streamtree.sim.arrivals import Arrivals, plan_arrivals
from streamtree.sim.faults.injection import check_faults
from streamtree.sim.scenario import Scenario
from streamtree.sim.topology.graph import Topology, build_topology
from streamtree.sim.topology.spectrum import spectrum
from streamtree.sim.topology.weights import mixing_weights
from streamtree.stream.growth.split_rule import hoeffding_sample_size
from streamtree.stream.leaves.layout import predictor_size, statistics_size
from streamtree.stream.settings import Settings

DEFAULT_PERIOD_S = 60.0
MAX_NODE_PERIODS = 20_000_000
# Sensors read 32-bit floats. This is short of the largest, to leave room for a grid's edge above it.
_LARGEST_READING = 1e37
_SAMPLE_PREDICTIONS, _LEAST_SAMPLE_ROWS, _SAMPLED_PERIODS = 500_000, 5_000, 100


@dataclass(frozen=True, eq=False)
class World:
    scenario: Scenario
    topology: Topology
    rows: Rows
    arrivals: Arrivals
    period_s: float
    setups: tuple[Setup, ...]
    drift_periods: tuple[int, ...]

    @property
    def deployment(self) -> Deployment:
        return self.setups[0]._deployment

    @property
    def n_periods(self) -> int:
        """Those with rows, and then those in which the network settles."""
        return self.arrivals.n_periods + self.scenario.settle_periods

    @cached_property
    def row_periods(self) -> np.ndarray:
        return np.repeat(np.arange(self.arrivals.n_periods), np.diff(self.arrivals.period_starts))

    @cached_property
    def dealt(self) -> tuple[Rows, np.ndarray]:
        """The rows by period and then node, and where each node's share of each period starts."""
        cells = self.row_periods * len(self.topology) + self.arrivals.node
        sizes = np.bincount(cells, minlength=self.n_periods * len(self.topology))
        order = np.argsort(cells, kind="stable")
        rows = Rows(self.rows.schema, self.rows.X.take(order, axis=0), self.rows.y.take(order))
        return rows, np.concatenate([[0], np.cumsum(sizes)])

    @cached_property
    def sample(self) -> tuple[Rows, np.ndarray]:
        """The rows on which every node is tried, and where each period's start."""
        random = np.random.default_rng([self.scenario.seed, 0x5A3])
        # Each sampled period costs a call for every node, so a long run samples every few periods.
        periods = np.flatnonzero(np.diff(self.arrivals.period_starts))
        periods = periods[len(periods) > 1 :]  # before the first, no node can know anything
        every = math.ceil(len(periods) / _SAMPLED_PERIODS)
        pool = np.flatnonzero(np.isin(self.row_periods, periods[every // 2 :: every]))
        size = max(_SAMPLE_PREDICTIONS // len(self.topology), _LEAST_SAMPLE_ROWS)
        chosen = np.sort(random.choice(pool, min(len(pool), size), replace=False))
        return self.rows[chosen], np.searchsorted(self.row_periods[chosen], np.arange(self.n_periods + 1))


def build_world(scenario: Scenario) -> World:
    kinds = [find_protocol(protocol) for protocol in scenario.protocols]
    s, settings = scenario, _tree_settings(scenario)
    source = resolve(s.source, s.rows, s.seed, s.drift)
    rows = load_rows(
        source, label=s.label, node=s.node, time=s.time, drop=s.drop, rows=s.rows, options=s.read
    )
    topology = build_topology(
        s.topology,
        nodes=s.nodes,
        names=rows.node_names,
        degree=s.degree,
        radio_range=s.radio_range,
        seed=s.seed,
    )
    weights = mixing_weights(topology, s.weights)
    arrivals = plan_arrivals(
        rows, topology, period=s.period, arrivals=s.arrivals, sharing=s.sharing, skew=s.skew, seed=s.seed
    )
    if arrivals.period_s is not None and s.period_s is not None:
        raise InputError("period_s is for a period counted in rows; this period is already a duration")
    period_s = arrivals.period_s or s.period_s or DEFAULT_PERIOD_S
    if s.drift_delay_rows or s.drift_share < 1:
        rows = _with_spreading_drift(scenario, source, rows.schema, topology, arrivals)
    rows = _as_sensor_readings(rows)

    radio = s.radio
    deployment = Deployment(
        rows.schema,
        settings,
        len(topology),
        s.protocol,
        topology.centre,
        spectrum(weights),
        s.rounds,
        period_s / radio._byte_s * radio._payload_bytes / radio.frame_bytes,
        _ranges(rows) if PackedCentralNode in kinds else None,
    )
    setups = []
    for index, neighbours in enumerate(topology.neighbours):
        span = slice(*weights.indptr[index : index + 2])
        row = dict(zip(weights.indices[span].tolist(), weights.data[span].tolist(), strict=True))
        setups.append(Setup(index, neighbours, tuple(row.get(n, 0.0) for n in neighbours), deployment))
    drifts = source.drift_positions if isinstance(source, SyntheticStream) else ()
    drift_periods = np.searchsorted(arrivals.period_starts, drifts, side="right") - 1
    world = World(scenario, topology, rows, arrivals, period_s, tuple(setups), tuple(drift_periods.tolist()))
    _check_size(world)
    check_faults(s.faults, topology, world.n_periods)
    return world


def _tree_settings(scenario: Scenario) -> Settings:
    known = [field.name for field in fields(Settings) if field.name != "adaptive"]
    if unknown := [key for key in scenario.tree if key not in known]:
        raise InputError(f"bad setting: `tree` has no key `{unknown[0]}`; it has {', '.join(known)}")
    return Settings(**scenario.tree, adaptive=scenario.adaptive)


def _with_spreading_drift(
    scenario: Scenario, source: object, schema: Schema, topology: Topology, arrivals: Arrivals
) -> Rows:
    if not isinstance(source, SyntheticStream) or not source.drift_positions:
        raise InputError("drift_delay_rows and drift_share need a built-in stream with a `drift`")
    if scenario.sharing == "label-skew":
        raise InputError("rows cannot be dealt by label when each node's labels drift at their own time")
    origin = int(topology.hops_from(topology.centre).argmax())
    hops = topology.hops_from(origin).astype(np.int64)
    lag = hops * scenario.drift_delay_rows
    spared = np.argsort(hops, kind="stable")[round(scenario.drift_share * len(hops)) :]
    lag[spared] = np.iinfo(np.int64).max // 2
    X, y = source.arrays(0, len(arrivals.node), lag=lag[arrivals.node])
    labels = LabelEncoder(schema.classes)
    codes = labels.learn(y)
    return Rows(replace(schema, classes=tuple(labels.classes)), X, codes)


def _as_sensor_readings(rows: Rows) -> Rows:
    """`central` sends four bytes a number, so every protocol learns from numbers of that precision."""
    if (too_large := np.abs(rows.X) > _LARGEST_READING).any():
        row, column = np.argwhere(too_large)[0]
        raise InputError(
            f"column {rows.schema.features[column]!r} holds {rows.X[row, column]:g}, and a simulated sensor "
            f"reads at most {_LARGEST_READING:g}; if it stands for no reading, name it with --missing"
        )
    return replace(rows, X=rows.X.astype(np.float32).astype(np.float64))


def _ranges(rows: Rows) -> Ranges:
    missing = np.isnan(rows.X)
    low, high = (np.nan_to_num(extreme.reduce(rows.X, axis=0)) for extreme in (np.fmin, np.fmax))
    return Ranges(low, high, (missing | (np.rint(rows.X) == rows.X)).all(axis=0), missing.any(axis=0))


def _check_size(world: World) -> None:
    n_nodes, deployment = len(world.topology), world.deployment
    if n_nodes * world.n_periods > MAX_NODE_PERIODS:
        raise InputError(
            f"{n_nodes:,} nodes for {world.n_periods:,} periods is past the limit of {MAX_NODE_PERIODS:,} "
            "node-periods; choose a longer period"
        )
    layout, settings = deployment.layout, deployment.settings
    leaf_bytes = 8 * (statistics_size(layout) + 2 * predictor_size(layout))
    leaves = 3 + len(world.rows) / max(
        hoeffding_sample_size(0.0, layout.n_classes, settings), settings.grace_period
    )
    tree_bytes = max(min(leaves * leaf_bytes, settings.max_size * 2**20), leaf_bytes)
    sharing = sum(issubclass(find_protocol(protocol), SharingNode) for protocol in world.scenario.protocols)
    gib = n_nodes * (sharing * tree_bytes + 8 * leaf_bytes) / 2**30
    if gib > world.scenario.max_memory_gib:
        raise InputError(
            f"this run would take about {math.ceil(gib):,} GiB, past max_memory_gib = "
            f"{world.scenario.max_memory_gib:g}; use fewer nodes, rows or protocols, or a lower tree.max_size"
        )
