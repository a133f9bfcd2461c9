"""Works out from a sample file how the nodes are to read their rows."""

import logging
from typing import Any

import msgspec

from streamtree._errors import InputError
from streamtree.data.io.column_names import find_column, match_name
from streamtree.data.io.files import file_blocks, find_files, is_paths
from streamtree.data.series.forecast import Forecast
from streamtree.data.sources import resolve
from streamtree.live.fleet.file import InputSettings
from streamtree.sim.scenario import Scenario
from streamtree.sim.world import World, build_world

_log = logging.getLogger("streamtree")


def read_sample(scenario: Scenario, row_id: str | None) -> tuple[World, InputSettings]:
    """Return the scenario's world and input settings. The column `row_id`, or else "id", is no feature."""
    cells = _sample_cells(scenario)
    found = _id_column(cells, scenario, row_id)
    if found is not None:
        _log.info("column %r names each row, and is no feature", found)
        others = [name for name in scenario.drop if match_name([found], name) is None]
        scenario = msgspec.structs.replace(scenario, drop=(*others, found))
    world = build_world(scenario)
    is_id_taken = match_name(list(cells), "id") is not None
    return world, _input_settings(world, cells, found or row_id or ("row_id" if is_id_taken else "id"))


def _sample_cells(scenario: Scenario) -> dict[str, str]:
    """Return the sample's first row by column, or nothing for a built-in stream or a long table."""
    source = resolve(scenario.source, scenario.rows, scenario.seed, scenario.drift)
    if not is_paths(source) or scenario.pivot is not None:
        return {}
    named = [scenario.label, *_several(scenario.node), *_several(scenario.time), *scenario.drop]
    wanted = [str(name) for name in named if name is not None]
    if str(path := find_files(source)[0]) == "-":
        raise InputError("the sample must be a file, and not standard input")
    for block in file_blocks(path, scenario.read, wanted):
        if len(block):
            return {str(name): str(column[0]) for name, column in block.columns.items()}
    return {}


def _id_column(cells: dict[str, str], scenario: Scenario, named: str | None) -> str | None:
    """Return the sample's column of ids, if it has one that is not its node, label or time."""
    found = match_name(list(cells), named or "id")
    others = [*_several(scenario.node), scenario.label, *_several(scenario.time)]
    is_taken = any(match_name([found], other) for other in others if other is not None)
    return None if found is None or is_taken else str(found)


def _input_settings(world: World, cells: dict[str, str], row_id: str) -> InputSettings:
    """Return the settings with which a node reads rows like the sample's."""
    scenario = world.scenario
    steps = world.rows.steps
    forecast = Forecast() if steps is None else steps.forecast
    features = [str(name) for name in world.rows.schema.features]
    readings = list(map(str, forecast.readings_among(features)))

    def column(name: Any) -> str:
        return str(find_column(list(cells), name, "the sample") if cells else name)

    nodes = tuple(map(column, _several(scenario.node)))
    node = nodes[0] if len(nodes) == 1 else nodes or None
    time = tuple(map(column, _several(scenario.time)))
    if scenario.anomalies:  # no column is read as the label
        label = "no_label" if "label" in map(str.casefold, [*cells, *readings]) else "label"
    elif scenario.label is not None:
        label = column(scenario.label)
    elif cells and scenario.read.label_file is None:
        taken = {*nodes, *time, *map(column, scenario.drop)}
        label = [name for name in cells if name not in taken][-1]
    else:
        label = readings[-1] if forecast.looks_ahead else "label"
    if scenario.pivot is not None:
        _log.warning(
            "the sample is a long table, but a node takes whole rows, with a column for each reading"
        )
    # The steps have the order of day and month, and the unit of time, that the whole sample showed.
    read = scenario.read if steps is None else steps.read
    read = msgspec.structs.replace(read, format=None, skip_lines=0, sheet=None, label_file=None)
    columns = tuple(cells)
    return InputSettings(
        label=label, id=row_id, node=node, time=time, columns=columns, read=read, forecast=forecast
    )


def _several(columns: Any) -> tuple[Any, ...]:
    return () if columns is None else columns if isinstance(columns, tuple) else (columns,)
