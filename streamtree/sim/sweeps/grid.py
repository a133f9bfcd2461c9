"""A scenario's `[sweep]` table, unfolded into cells: one simulation each."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streamtree._errors import InputError
from streamtree.protocol.registry import find_protocol
from streamtree.sim.scenario import Scenario, make_scenario, merged, with_paths
from streamtree.sim.sweeps.digests import Digester, flattened

MAX_CELLS = 100_000
_DEFAULT_SEEDS = 5


class Cell(NamedTuple):
    point: int  # its place in `Grid.points`
    scenario: Scenario
    key: str  # stands for all that its result depends on


@dataclass(frozen=True)
class Grid:
    keys: tuple[str, ...]  # dotted where they lie in a table
    points: list[tuple[Any, ...]]  # each has a value for each key, as it was written
    cells: list[Cell]  # seed by seed, so that the first finished ones cover the whole grid
    fixed: dict[str, str]  # a digest of each setting that all cells start from


def unfold(settings: Mapping[str, Any], folder: Path) -> Grid:
    """Check every point of the grid before any is run. Files that it names are sought from `folder`."""
    base = {key: value for key, value in settings.items() if key != "sweep"}
    if not isinstance(settings.get("sweep"), dict):
        raise InputError("the scenario has no [sweep] table; add one such as: [sweep] nodes = [10, 20, 40]")
    axes = flattened(settings["sweep"])
    seeds = _seeds(axes, make_scenario({"seed": base.pop("seed", 0)}).seed)
    for key, values in axes.items():
        _check_axis(key, values)
    if (size := math.prod(map(len, axes.values())) * len(seeds)) > MAX_CELLS:
        raise InputError(f"the sweep has {size:,} runs, past the limit of {MAX_CELLS:,}")

    points = list(itertools.product(*axes.values()))
    scenarios = [_scenario_at(base, dict(zip(axes, point, strict=True)), folder) for point in points]
    digest_of, release = Digester(), version("streamtree-net")
    digests = [digest_of(msgspec.structs.asdict(scenario) | {"release": release}) for scenario in scenarios]
    cells = [
        Cell(point, msgspec.structs.replace(scenario, seed=seed), f"{digest}-{seed}")
        for seed in seeds
        for point, (scenario, digest) in enumerate(zip(scenarios, digests, strict=True))
    ]
    fixed = {key: digest_of({key: value}) for key, value in flattened(base).items() if key not in axes}
    return Grid(tuple(axes), points, cells, fixed)


def _seeds(axes: dict[str, Any], first: int) -> range | list[int]:
    """Take the seeds out of the axes."""
    if "seed" in axes:
        raise InputError("[sweep] takes `seeds`, a count or a list, in place of `seed`")
    seeds = axes.pop("seeds", _DEFAULT_SEEDS)
    if type(seeds) is int and 0 < seeds <= MAX_CELLS:
        return range(first, first + seeds)
    if isinstance(seeds, list) and seeds and all(type(seed) is int and seed >= 0 for seed in seeds):
        _check_axis("seeds", seeds)
        return seeds
    raise InputError(f"`sweep.seeds` must be a count up to {MAX_CELLS:,} or a list of seeds, not {seeds!r}")


def _check_axis(key: str, values: Any) -> None:
    if key in ("protocol", "protocols"):
        raise InputError(f"`sweep.{key}` is not needed: each run compares all of the scenario's `protocols`")
    if not isinstance(values, list) or not values:
        raise InputError(f"`sweep.{key}` must be a list of the values to try, not {values!r}")
    if len({repr(float(value) if type(value) is int else value) for value in values}) < len(values):
        raise InputError(f"`sweep.{key}` holds a value twice")


def _scenario_at(base: dict[str, Any], point: dict[str, Any], folder: Path) -> Scenario:
    settings = base
    for key, value in point.items():
        nested = reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value)
        settings = merged(settings, with_paths(nested, folder))
    try:
        scenario = make_scenario(settings)
        if not scenario.protocols:
            raise InputError("name at least one protocol")
        for protocol in scenario.protocols:
            find_protocol(protocol)
    except InputError as error:
        raise InputError(f"{error}, with {describe(point)}" if point else str(error)) from None
    return scenario


def describe(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {as_text(value)}" for key, value in point.items())


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
