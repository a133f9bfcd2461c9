"""Expand a scenario's `[sweep]` table into runs, each of which is one simulation."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streamtree._errors import InputError
from streamtree.protocol.registry import find_protocol
from streamtree.sim.scenario import Scenario, flattened, make_scenario, merged, with_paths
from streamtree.sim.sweeps.digests import Digester, code_digest

MAX_RUNS = 100_000
_DEFAULT_SEEDS = 5


class SweepRun(NamedTuple):
    """One simulation of a sweep: a point of the grid, with a seed."""

    point: int  # its place in `Grid.points`
    scenario: Scenario
    key: str  # a digest of everything that its result depends on


@dataclass(frozen=True)
class Grid:
    """A sweep's points and runs. Every run's scenario has been checked."""

    keys: tuple[str, ...]  # the swept keys; those inside a table are dotted
    points: list[tuple[Any, ...]]  # each has a value for each key, as it was written
    runs: list[SweepRun]  # seed by seed, so that the first finished ones cover the whole grid
    fixed: dict[str, str]  # a digest of each setting that is not swept


def unfold(settings: Mapping[str, Any], folder: Path) -> Grid:
    """Expand the settings into a grid, and check every point. Relative paths start from `folder`."""
    base = {key: value for key, value in settings.items() if key != "sweep"}
    if not isinstance(settings.get("sweep"), dict):
        raise InputError("the scenario has no [sweep] table; add one such as: [sweep] nodes = [10, 20, 40]")
    axes = flattened(settings["sweep"])
    first_seed = make_scenario({"seed": base.pop("seed", 0)}).seed
    seeds = _take_seeds(axes, first_seed)
    for key, values in axes.items():
        _check_axis(key, values)
    n_runs = math.prod(map(len, axes.values())) * len(seeds)
    if n_runs > MAX_RUNS:
        raise InputError(f"the sweep has {n_runs:,} runs, past the limit of {MAX_RUNS:,}")

    points = list(itertools.product(*axes.values()))
    scenarios = [_scenario_at(base, dict(zip(axes, point, strict=True)), folder) for point in points]
    digest_of = Digester()
    digests = [
        digest_of(msgspec.structs.asdict(scenario) | {"code": code_digest()}) for scenario in scenarios
    ]
    runs = [
        SweepRun(point, msgspec.structs.replace(scenario, seed=seed), f"{digest}-{seed}")
        for seed in seeds
        for point, (scenario, digest) in enumerate(zip(scenarios, digests, strict=True))
    ]
    fixed = {key: digest_of({key: value}) for key, value in flattened(base).items() if key not in axes}
    return Grid(tuple(axes), points, runs, fixed)


def _take_seeds(axes: dict[str, Any], first: int) -> range | list[int]:
    """Remove `seeds` from the axes, and return them. A count of seeds starts from `first`."""
    if "seed" in axes:
        raise InputError("[sweep] takes `seeds`, a count or a list, in place of `seed`")
    seeds = axes.pop("seeds", _DEFAULT_SEEDS)
    if type(seeds) is int and 0 < seeds <= MAX_RUNS:
        return range(first, first + seeds)
    if isinstance(seeds, list) and seeds and all(type(seed) is int and seed >= 0 for seed in seeds):
        _check_axis("seeds", seeds)
        return seeds
    raise InputError(f"`sweep.seeds` must be a count up to {MAX_RUNS:,} or a list of seeds, not {seeds!r}")


def _check_axis(key: str, values: Any) -> None:
    """Refuse a key that cannot be swept, and values that are not a list of distinct ones."""
    if key in ("protocol", "protocols"):
        raise InputError(f"`sweep.{key}` is not needed: each run compares all of the scenario's `protocols`")
    if key in ("aim", "predictions"):
        raise InputError(f"`{key}` changes no figure, so it cannot be swept")
    if not isinstance(values, list) or not values:
        raise InputError(f"`sweep.{key}` must be a list of the values to try, not {values!r}")
    # 1 and 1.0 are one value, but `true` is another. Lists and tables can be compared only as text.
    distinct = {repr(float(value) if type(value) is int else value) for value in values}
    if len(distinct) < len(values):
        raise InputError(f"`sweep.{key}` holds a value twice")


def _scenario_at(base: dict[str, Any], point: dict[str, Any], folder: Path) -> Scenario:
    """Return the scenario of one point: the base settings with the point's values. An error names it."""
    settings = base
    for key, value in point.items():
        settings = merged(settings, with_paths(_nested(key, value), folder))
    try:
        scenario = make_scenario(settings)
        if not scenario.protocols:
            raise InputError("name at least one protocol")
        for protocol in scenario.protocols:
            find_protocol(protocol)
    except InputError as error:
        raise InputError(f"{error}, with {describe(point)}" if point else str(error)) from None
    return scenario


def _nested(dotted_key: str, value: Any) -> dict[str, Any]:
    """Turn a dotted key into tables: `radio.loss` and 0.1 give {"radio": {"loss": 0.1}}."""
    outer, dot, inner = dotted_key.partition(".")
    return {outer: _nested(inner, value) if dot else value}


def describe(point: Mapping[str, Any]) -> str:
    """Spell a point as messages and plots do: "nodes = 10, radio.loss = 0.1"."""
    return ", ".join(f"{key} = {as_text(value)}" for key, value in point.items())


def as_text(value: Any) -> str:
    """Spell a swept value for people to read. Lists and tables become JSON."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
