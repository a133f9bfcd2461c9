"""Apply a scenario's sensor faults to the rows that the nodes are given. Scores use the true rows."""

from dataclasses import replace

import numpy as np

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.rows import Rows
from streamtree.data.task import Task
from streamtree.protocol.wire.rows import as_readings
from streamtree.sim.faults.kinds import SensorFault
from streamtree.sim.world import World

_DEFAULT_FACTOR = 1000.0
# Without `by`, these effects are this many standard deviations of the column.
_DEFAULT_DEVIATIONS = {"offset": 10.0, "noise": 5.0, "drift": 0.5}
_LARGEST_READING = 1e37
_SEED_TAG = 0x5E50  # keeps these draws apart from others that have the same seed


def faulty_nodes(world: World) -> np.ndarray:
    """Mark the nodes that have a sensor fault at any time."""
    is_faulty = np.zeros(len(world.topology), bool)
    for fault in world.scenario.faults:
        if isinstance(fault, SensorFault):
            is_faulty[world.topology.indices_of(fault.nodes)] = True
    return is_faulty


def readings_of(world: World) -> tuple[np.ndarray, np.ndarray]:
    """Return the world's features and `targets` as its nodes' sensors report them."""
    rows = world.rows
    if not faulty_nodes(world).any():
        return rows.X, world.targets
    table = np.column_stack([rows.X, np.where(rows.labelled, rows.y, np.nan)])
    sound = table.copy()
    # A period's rows are spread evenly over it, so that a fault can begin at a fraction.
    starts = world.arrivals.period_starts
    periods = world.row_periods
    times = periods + (np.arange(len(rows)) - starts[periods]) / np.diff(starts)[periods]
    for number, fault in enumerate(world.scenario.faults):
        if not isinstance(fault, SensorFault):
            continue
        try:
            columns = _columns_of(fault, rows)
        except InputError as error:
            raise InputError(f"faults[{number}]: {error}") from None
        random = np.random.default_rng([world.scenario.seed, _SEED_TAG, number])
        is_due = (times >= fault.at) & (times < (fault.until or np.inf))
        for node in np.unique(world.topology.indices_of(fault.nodes)):
            own = np.flatnonzero(is_due & (world.arrivals.node == node))
            for column in columns:
                hit = own[~np.isnan(table[own, column])]
                elapsed = times[hit] - fault.at
                if len(hit) and fault.effect == "wrong-labels":
                    table[hit, column] = _wrong_labels(fault, table[hit, column], rows, random)
                elif len(hit):
                    table[hit, column] = _broken(fault, table[hit, column], sound[:, column], elapsed, random)
    table = as_readings(
        table.clip(-_LARGEST_READING, _LARGEST_READING), world.deployment.float64_columns or ()
    )
    y = np.where(rows.labelled, table[:, -1], rows.y).astype(rows.y.dtype)
    X = np.ascontiguousarray(table[:, :-1])
    return X, replace(world, rows=replace(rows, X=X, y=y)).targets


def _columns_of(fault: SensorFault, rows: Rows) -> list[int]:
    """Return the positions of a fault's columns, in which the label comes after the features."""
    schema = rows.schema
    label = len(schema.features)
    position_of = {"label": label, rows.label: label} | {
        str(name): at for at, name in enumerate(schema.features)
    }
    if unknown := [name for name in fault.columns if str(name) not in position_of]:
        known = listed([*map(str, schema.features), rows.label or "label"])
        raise InputError(f"there is no column {unknown[0]!r}; the columns are {known}")
    named = sorted({position_of[str(name)] for name in fault.columns})
    if schema.task is Task.UNSUPERVISED and (label in named or fault.effect == "wrong-labels"):
        raise InputError("these nodes are given no labels, so none can be wrong")
    if fault.effect == "wrong-labels":
        if set(named) - {label}:
            raise InputError("wrong-labels changes only the label, so leave `columns` out")
        return [label]
    is_number = [known is None for known in schema.categories] + [schema.task is Task.REGRESSION]
    columns = named or [at for at in range(label) if is_number[at]]
    if not columns:
        raise InputError("no feature is a number, so name the `columns`")
    if not all(is_number[at] for at in columns) and (fault.effect != "stuck" or fault.by is not None):
        raise InputError("a category or a class can only be `stuck`, without `by`, or have `wrong-labels`")
    return columns


def _broken(
    fault: SensorFault,
    values: np.ndarray,
    sound: np.ndarray,
    elapsed: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Return some readings, `elapsed` periods after the fault began. `sound` is the faultless column."""
    if fault.effect == "scale":
        return values * (_DEFAULT_FACTOR if fault.by is None else fault.by)
    if fault.effect == "stuck":
        return np.full_like(values, values[0] if fault.by is None else fault.by)
    by = _DEFAULT_DEVIATIONS[fault.effect] * np.nanstd(sound) if fault.by is None else fault.by
    if fault.effect == "noise":
        return values + by * random.standard_normal(len(values))
    return values + by * (elapsed if fault.effect == "drift" else 1)


def _wrong_labels(fault: SensorFault, y: np.ndarray, rows: Rows, random: np.random.Generator) -> np.ndarray:
    """Replace a share of the labels: a class with any other, and a number with that of a random row."""
    if n_classes := len(rows.schema.classes):
        wrong = (y + random.integers(1, max(n_classes, 2), len(y))) % n_classes
    else:
        wrong = random.choice(rows.y[rows.labelled], len(y))
    return np.where(random.random(len(y)) < (1.0 if fault.by is None else fault.by), wrong, y)
