"""The conditions that all protocols of a scenario share: the graph, the rows, and who sees which when."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.data import metrics
from streamtree.data.checks import check_stream_classes
from streamtree.data.encoding import LabelEncoder
from streamtree.data.io.memory import has_numeric_labels
from streamtree.data.rows import Rows, Schema
from streamtree.data.series.present import PresentValue
from streamtree.data.sources import load_rows, resolve
from streamtree.data.streams.generators import SyntheticStream
from streamtree.data.task import Task
from streamtree.models.replicas import runs_of
from streamtree.models.sensor_ranges import range_of
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import Setup
from streamtree.protocol.registry import find_protocol
from streamtree.protocol.wire.rows import as_readings, needs_float64
from streamtree.sim.arrivals import Arrivals, plan_arrivals, side_by_side, without_left_out_nodes
from streamtree.sim.faults.injection import check_faults
from streamtree.sim.labels import Releases, count_warm_up_rows, find_unlabelled_nodes, plan_releases
from streamtree.sim.limits import Memory, RunSize, check_declared_size, declared_nodes
from streamtree.sim.node_clocks import NodeClock, plan_clocks
from streamtree.sim.radio.energy import PowerSupply, power_supply
from streamtree.sim.radio.presets import bytes_per_period, duty_cycle_budget, warn_of_weak_links
from streamtree.sim.radio.settings import Radio
from streamtree.sim.scenario import Scenario
from streamtree.sim.timetable import Timetable
from streamtree.sim.topology.graph import Topology, build_topology
from streamtree.sim.topology.spectrum import spectrum
from streamtree.sim.topology.weights import mixing_weights
from streamtree.stream.class_weights import BALANCED, balancing_factors, named_factors

DEFAULT_PERIOD_S = 60.0
# Sensors read 32-bit floats. This is below the largest, to leave room for a bin's edge above a reading.
_LARGEST_READING = 1e37
# The global sample is sized for about this many predictions, over all nodes.
_SAMPLE_PREDICTIONS = 500_000
_LEAST_SAMPLE_ROWS = 5_000
_SAMPLED_PERIODS = 100
_MOST_SAMPLE_PREDICTIONS = 5_000_000
_LEAST_SAMPLE_ROWS_A_NODE = 100
_NO_LABELS = "No label reaches a node before the rows end; see --label-delay and --labelled."

_log = logging.getLogger("streamtree")


class Sample(NamedTuple):
    """The rows on which every node is scored, as places in the stream, and where each period starts."""

    rows: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True, eq=False)
class World:
    """Everything that follows from a scenario before a protocol runs. It never changes during a run."""

    scenario: Scenario
    topology: Topology
    rows: Rows
    arrivals: Arrivals
    releases: Releases
    period_s: float
    setups: tuple[Setup, ...]
    drift_periods: tuple[int, ...]
    supply: PowerSupply
    is_unlabelled: np.ndarray  # for each node, whether it has rows but gets no labels
    warm_up_rows: int
    memory: Memory

    @property
    def deployment(self) -> Deployment:
        return self.setups[0].deployment

    @property
    def task(self) -> Task:
        return self.rows.schema.task

    @property
    def n_periods(self) -> int:
        """The number of periods: those with rows, and then those in which the network settles."""
        return self.arrivals.n_periods + self.scenario.settle_periods

    @cached_property
    def clocks(self) -> tuple[NodeClock, ...]:
        return plan_clocks(self.scenario.clocks, self.topology, self.period_s, self.scenario.seed)

    @cached_property
    def row_periods(self) -> np.ndarray:
        return np.repeat(np.arange(self.arrivals.n_periods), np.diff(self.arrivals.period_starts))

    @cached_property
    def class_costs(self) -> np.ndarray | None:
        """What an error on a row of each class costs by the user's `class_weight`, or None without one."""
        class_weight = self.scenario.tree.get("class_weight")
        classes = self.rows.schema.classes
        if not class_weight or not classes:
            return None
        if class_weight == BALANCED:
            return balancing_factors(np.bincount(self.rows.y[self.is_scored], minlength=len(classes)))
        return named_factors(class_weight, classes)

    @property
    def present(self) -> PresentValue | None:
        """The rule by which forecasts start from the present value, if they do."""
        return None if self.rows.steps is None else self.rows.steps.forecast.present

    @cached_property
    def targets(self) -> np.ndarray:
        """What the nodes learn for each row: its label or, in such a forecast, the label's change."""
        return _targets(self.rows)

    def as_labels(self, predicted: np.ndarray, rows: np.ndarray, learned_rows: np.ndarray) -> np.ndarray:
        """Convert predicted `targets` to labels, given how many rows each predicting model has learned."""
        if self.present is None:
            return predicted
        present = self.rows.X[rows, self.rows.schema.features.index(self.present.feature)]
        return self.present.forecasts(predicted, present, learned_rows)

    @cached_property
    def _known_moments(self) -> np.ndarray:
        return metrics.known_moments(self.rows.y, self.releases.from_row)

    @cached_property
    def is_judged(self) -> np.ndarray:
        """Whether each row has a label and comes after the warm-up."""
        return self.rows.labelled & (np.arange(len(self.rows)) >= self.warm_up_rows)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """Whether each row counts in the scores, by the rule of `data.metrics`."""
        if self.task is Task.REGRESSION:
            return self.is_judged & ~np.isnan(self._known_moments[0])
        return self.is_judged

    def errors(self, predicted: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the absolute errors of the numbers predicted for these rows, by the same rule."""
        return metrics.absolute_errors(predicted, self.rows.y[rows], self._known_moments[:, rows])

    @cached_property
    def timetable(self) -> Timetable:
        shape = (self.n_periods, len(self.topology))
        labelled = self.rows.labelled & ~self.is_unlabelled[self.arrivals.node]
        return Timetable(self.arrivals.node, self.row_periods, labelled, self.releases, shape)

    @cached_property
    def sample(self) -> Sample:
        """The random rows on which all nodes are scored, for the global scores."""
        random = np.random.default_rng([self.scenario.seed, 0x5A3])
        periods = np.flatnonzero(np.diff(self.arrivals.period_starts))
        periods = periods[1:]  # before the first, no node can know anything
        if self.task is Task.UNSUPERVISED:
            periods = periods[:0]  # what is usual at one node need not be at another
        # Each sampled period costs a call for every node, so a long run samples every few periods.
        every = max(math.ceil(len(periods) / _SAMPLED_PERIODS), 1)
        is_sampled = np.isin(np.arange(self.n_periods), periods[every // 2 :: every])
        pool = np.flatnonzero(is_sampled[self.row_periods] & self.is_scored)
        size = max(_SAMPLE_PREDICTIONS // len(self.topology), _LEAST_SAMPLE_ROWS)
        ranks = random.choice(len(pool), min(len(pool), size), replace=False)
        # The choice must not depend on how a file happens to order the rows of one period.
        numeric = np.array([known is None for known in self.rows.schema.categories])
        for _, of_period in runs_of(self.row_periods[pool]):
            readings = self.rows.X.take(pool[of_period], axis=0).T[numeric]
            pool[of_period] = pool[of_period][np.argsort(np.nansum(readings, axis=0), kind="stable")]
        chosen = np.sort(pool[ranks])
        return Sample(chosen, np.searchsorted(self.row_periods[chosen], np.arange(self.n_periods + 1)))

    @property
    def sample_share(self) -> float:
        """The share of the sample on which each node is scored. Up to a thousand nodes, it is 1."""
        rows_each = max(_MOST_SAMPLE_PREDICTIONS / len(self.topology), _LEAST_SAMPLE_ROWS_A_NODE)
        return min(rows_each / len(self.sample.rows), 1.0)


def build_world(scenario: Scenario) -> World:
    """Read the rows, build the graph and deal the rows out. A scenario that cannot run is refused here."""
    kinds = [find_protocol(protocol) for protocol in scenario.protocols]
    check_declared_size(scenario)
    source = resolve(scenario.source, scenario.rows, scenario.seed, scenario.drift)
    if has_numeric_labels(source) and scenario.above is None and not scenario.anomalies:
        scenario = msgspec.structs.replace(scenario, regression=True)
    settings = scenario.model_settings()
    size = RunSize(scenario, kinds, settings)
    if isinstance(source, SyntheticStream) and scenario.time is None:
        size.check_periods(declared_nodes(scenario), len(source), time_s=None)
    rows = load_rows(
        source,
        label=scenario.label,
        regression=scenario.regression,
        anomalies=scenario.anomalies,
        node=scenario.node,
        node_from_file=scenario.node_from_file,
        time=scenario.time,
        pivot=scenario.pivot,
        horizon=scenario.horizon,
        lags=scenario.lags,
        above=scenario.above,
        calendar=scenario.calendar,
        drop=scenario.drop,
        rows=scenario.rows,
        options=scenario.read,
        keep_unlabelled=True,
    )
    check_stream_classes(rows.schema.classes)
    # A user's own model learns the labels themselves, since nothing would add the present value to it later.
    if rows.steps is not None and not isinstance(scenario.model, str):
        rows = replace(rows, steps=rows.steps.with_present(None))
    size.check(declared_nodes(scenario, rows.node_names), rows)
    topology = build_topology(
        scenario.topology,
        nodes=scenario.nodes,
        names=rows.node_names,
        degree=scenario.degree,
        radio_range=scenario.radio_range,
        trace_channel=scenario.trace_channel,
        min_delivery=scenario.min_delivery,
        drop_unreachable=scenario.drop_unreachable,
        seed=scenario.seed,
    )
    rows = side_by_side(without_left_out_nodes(rows, topology))
    if (scenario.horizon is not None or scenario.lags) and rows.node is None and len(topology) > 1:
        raise InputError(
            "--horizon and --lags use each node's own rows, so they need --node or --node-from-file; "
            "for a single sensor, use `evaluate` or --nodes 1"
        )
    memory = size.check(len(topology), rows)
    arrivals = plan_arrivals(
        rows,
        topology,
        period=scenario.period,
        arrivals=scenario.arrivals,
        sharing=scenario.sharing,
        skew=scenario.skew,
        seed=scenario.seed,
    )
    if arrivals.period_s is not None and scenario.period_s is not None:
        raise InputError("period_s is for a period counted in rows; this period is already a duration")
    period_s = arrivals.period_s or scenario.period_s or DEFAULT_PERIOD_S
    if scenario.drift_delay_rows or scenario.drift_share < 1:
        rows = _with_spreading_drift(scenario, source, rows.schema, topology, arrivals)
    rows, float64_columns = _as_sensor_readings(rows)
    is_unlabelled = find_unlabelled_nodes(scenario.labelled_nodes, rows, arrivals, topology)
    releases = plan_releases(
        rows, arrivals, delay=scenario.label_delay, labelled=scenario.labelled, seed=scenario.seed
    ).only(~is_unlabelled[arrivals.node])
    _check_labels(rows, releases)
    check_faults(scenario.faults, topology, arrivals.n_periods + scenario.settle_periods)

    sink = None if scenario.sink is None else int(topology.indices_of([scenario.sink])[0])
    supply = power_supply(scenario.radio, topology, sink)
    warn_of_weak_links(topology, scenario.radio, scenario.seed)
    weights = mixing_weights(topology, scenario.weights)
    needs_ranges = any(getattr(kind, "needs_ranges", False) for kind in kinds)
    deployment = Deployment(
        rows.schema,
        len(topology),
        model=scenario.model,
        settings=settings,
        personal=scenario.personal,
        options=scenario.protocol,
        sink=topology.centre if sink is None else sink,
        spectrum=spectrum(weights),
        rounds=scenario.rounds,
        frame_payload_bytes=scenario.radio._payload_bytes,
        frames_collide=not isinstance(scenario.radio, Radio),
        budget=_budget(scenario, period_s),
        bytes_per_period=bytes_per_period(scenario.radio, period_s),
        # A real sensor's range is known from its data sheet. Here it is taken from the whole source.
        ranges=tuple(map(range_of, rows.X.T)) if needs_ranges else None,
        label_range=range_of(_targets(rows)[rows.labelled])
        if needs_ranges and scenario.task is Task.REGRESSION
        else None,
        float64_columns=float64_columns or None,
    )
    drifts = source.drift_positions if isinstance(source, SyntheticStream) else ()
    drift_periods = np.searchsorted(arrivals.period_starts, drifts, side="right") - 1
    setups = _setups(topology, weights, deployment)
    return World(
        scenario,
        topology,
        rows,
        arrivals,
        releases,
        period_s,
        setups,
        tuple(drift_periods.tolist()),
        supply,
        is_unlabelled,
        count_warm_up_rows(scenario.score_from, rows),
        memory,
    )


def _targets(rows: Rows) -> np.ndarray:
    if rows.steps is None or (present := rows.steps.forecast.present) is None:
        return rows.y
    return present.changes(rows.y, rows.X[:, rows.schema.features.index(present.feature)])


def _check_labels(rows: Rows, releases: Releases) -> None:
    """Say how many rows have no label, and warn or refuse if no label ever reaches a node."""
    if unlabelled := np.count_nonzero(~rows.labelled):
        _log.info("%s without a label will be predicted, and not scored.", counted(int(unlabelled), "row"))
    if rows.schema.task is Task.REGRESSION and releases.from_row.min() >= len(rows):
        raise InputError(_NO_LABELS)  # no row could be scored
    if not releases.comes.any():
        _log.warning(_NO_LABELS)


def _budget(scenario: Scenario, period_s: float) -> float | None:
    """Return the bytes that a node may send a period: the scenario's budget, or a duty cycle's if less."""
    budgets = [scenario.budget, duty_cycle_budget(scenario.radio, period_s)]
    return min((budget for budget in budgets if budget is not None), default=None)


def _setups(topology: Topology, weights: sparse.csr_array, deployment: Deployment) -> tuple[Setup, ...]:
    """Return each node's `Setup`, with its neighbours and the weights of their links."""
    setups = []
    for index, neighbours in enumerate(topology.neighbours):
        span = slice(weights.indptr[index], weights.indptr[index + 1])
        weight_of = dict(zip(weights.indices[span].tolist(), weights.data[span].tolist(), strict=True))
        setups.append(Setup(index, neighbours, tuple(weight_of.get(n, 0.0) for n in neighbours), deployment))
    return tuple(setups)


def _with_spreading_drift(
    scenario: Scenario, source: object, schema: Schema, topology: Topology, arrivals: Arrivals
) -> Rows:
    """Generate the stream again, with a drift that starts at the graph's far end and spreads hop by hop."""
    if not isinstance(source, SyntheticStream) or not source.drift_positions:
        raise InputError("drift_delay_rows and drift_share need a built-in stream with a `drift`")
    if scenario.horizon is not None or scenario.lags or scenario.above is not None:
        raise InputError("a drift that spreads cannot be used with a horizon, lags or --above")
    if scenario.sharing == "label-skew":
        raise InputError("rows cannot be dealt by label when each node's labels drift at their own time")
    origin = int(topology.hops_from(topology.centre).argmax())
    hops = topology.hops_from(origin).astype(np.int64)
    lag = hops * scenario.drift_delay_rows
    spared = np.argsort(hops, kind="stable")[round(scenario.drift_share * len(hops)) :]
    lag[spared] = np.iinfo(np.int64).max // 2
    X, y = source.arrays(0, len(arrivals.node), lag=lag[arrivals.node])
    if schema.task is Task.REGRESSION:
        return Rows(schema, X, y.astype(np.float64))
    labels = LabelEncoder(schema.classes)
    codes = labels.learn(y)
    return Rows(replace(schema, classes=tuple(labels.classes)), X, codes)


def _as_sensor_readings(rows: Rows) -> tuple[Rows, tuple[int, ...]]:
    """Round the rows to the precision at which `central` sends them, so that all protocols learn the same.

    Returns the rounded rows, and the deployment's `float64_columns`.
    """
    if (too_large := (rows.X > _LARGEST_READING) | (rows.X < -_LARGEST_READING)).any():
        row, column = np.argwhere(too_large)[0]
        raise InputError(
            f"column {rows.schema.features[column]!r} holds {rows.X[row, column]:g}, and a simulated sensor "
            f"reads at most {_LARGEST_READING:g}; if it stands for no reading, name it with --missing"
        )
    numbers = [*rows.X.T, rows.y] if rows.schema.task is Task.REGRESSION else rows.X.T
    float64_columns = tuple(at for at, column in enumerate(numbers) if needs_float64(column))
    if rows.schema.task is Task.REGRESSION and rows.X.shape[1] not in float64_columns:
        rows = replace(rows, y=rows.y.astype(np.float32).astype(np.float64))
    as_readings(rows.X, float64_columns, in_place=True)  # the reader has copied them from the source
    return rows, float64_columns
