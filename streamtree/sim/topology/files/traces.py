"""A k7 connectivity trace: a line of JSON, and then a table of delivery ratios by time, pair and channel."""

import json
import logging
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import seconds
from streamtree.data.io.formats.delimited import read_delimited
from streamtree.data.io.opening import open_bytes, open_text, small_file, without_bom
from streamtree.data.io.values.cells import ColumnParser
from streamtree.data.options import ReadOptions
from streamtree.sim.topology.files.headings import plays_role
from streamtree.sim.topology.measurements import Measurements
from streamtree.sim.topology.qualities import QualityNames, strengths_dbm

_MOST_HEADER_BYTES = 100_000
_COLUMNS = "datetime, src, dst, channel, mean_rssi and pdr"

_log = logging.getLogger("streamtree")


def is_trace(path: Path) -> bool:
    """Say whether a file is a k7 trace, by its name or by the keys of the JSON on its first line."""
    if ".k7" in map(str.lower, path.suffixes):
        return True
    return not {"start_date", "channels", "node_count"}.isdisjoint(_header(path))


def read_trace(path: Path, channel: int | None) -> nx.Graph:
    """Return a graph of the trace's nodes, with one channel's `Measurements` as its attribute `measured`."""
    header = _header(path)
    table = _Table(path, skip_lines=1 if header else 0)
    quality = QualityNames.among(table.names)
    time, source, target = (table.name_of(role) for role in ("time", "source", "target"))
    if quality is None or time is None or source is None or target is None:
        raise InputError(f"A k7 trace has the columns {_COLUMNS}, but {path} has {listed(table.names)}.")
    if not len(table.lines):
        raise InputError(f"{path} has no rows.")

    # A node that is silent on the chosen channel is still a node, and is named as unreachable.
    ends = pa.concat_arrays([table.filled(source), table.filled(target)]).dictionary_encode()
    pairs = ends.indices.to_numpy().reshape(2, -1).T
    at_s, repeat_s = _times(table, time, header)
    delivery = quality.deliveries(table.columns[quality.share].to_pylist(), table.where)
    strength_dbm = np.full(len(pairs), np.nan)
    if quality.strength is not None:
        strength_dbm = strengths_dbm(table.columns[quality.strength].to_pylist())
    rows, chosen = _on_channel(table, channel, header)
    _log.info(
        "%s: links from %r to %r, %s, %s. It repeats after %.4g hours.",
        *(path, source, target, quality, chosen, repeat_s / 3600),
    )
    measured = Measurements.from_readings(
        pairs[rows], at_s[rows], delivery[rows], strength_dbm[rows], repeat_s
    )
    graph = nx.Graph(measured=measured)
    graph.add_nodes_from(ends.dictionary.to_pylist())
    return graph


def _header(path: Path) -> dict[str, Any]:
    """Return the JSON object on the first line, or an empty one."""
    with open_bytes(path) as file:
        line = file.readline(_MOST_HEADER_BYTES)
    try:
        header = json.loads(without_bom(line.decode()))
    except (ValueError, RecursionError):
        return {}
    return header if isinstance(header, dict) else {}


class _Table:
    """A trace's rows, as columns of text."""

    def __init__(self, path: Path, skip_lines: int) -> None:
        small_file(path)  # refuses one that is past the limit
        options = ReadOptions(skip_lines=skip_lines, header=True)
        with open_text(path, options) as file:
            blocks = list(read_delimited(file, str(path), options, ()))
        self.path = path
        self.names = [str(name) for name in blocks[0].columns]
        self.lines = np.concatenate([block.numbers for block in blocks])
        self.columns = {
            name: pc.utf8_trim_whitespace(pa.concat_arrays([block.columns[name] for block in blocks]))
            for name in self.names
        }

    def name_of(self, role: str) -> str | None:
        return next((name for name in self.names if plays_role(name, role)), None)

    def where(self, row: int) -> str:
        return f"Line {self.lines[row]} of {self.path}"

    def filled(self, name: str) -> pa.Array:
        """Return a column, and refuse it if any cell is empty."""
        if (row := pc.index(self.columns[name], "").as_py()) >= 0:
            raise InputError(f"{self.where(row)} has no {name!r}.")
        return self.columns[name]


def _times(table: _Table, name: str, header: dict[str, Any]) -> tuple[np.ndarray, float]:
    """Return each row's seconds since the first row, and the trace's length in seconds.

    The trace ends at the header's `stop_date`, if that is after its last row. Otherwise the last readings
    hold for the median interval between rows.
    """
    times = ColumnParser(name, ReadOptions(), "value").parse(table.filled(name), table.where)
    if times.null_count:
        raise InputError(f"{table.where(pc.index(times.is_null(), True).as_py())} has no time.")
    are_dates = pa.types.is_temporal(times.type)
    times_s = seconds(times) if are_dates else times.to_numpy()
    end_s = times_s.max()
    if are_dates and header.get("stop_date"):
        parser = ColumnParser("stop_date", ReadOptions(), "date")
        stop = parser.parse(pa.array([str(header["stop_date"])]), lambda _: f"Line 1 of {table.path}")
        end_s = np.fmax(end_s, seconds(stop)[0])
    if end_s == times_s.max():
        gaps_s = np.diff(np.unique(times_s))
        end_s += np.median(gaps_s) if len(gaps_s) else np.inf
    return times_s - times_s.min(), float(end_s - times_s.min())


def _on_channel(table: _Table, channel: int | None, header: dict[str, Any]) -> tuple[np.ndarray, str]:
    """Return a mask of the channel's rows, and the choice in words. A row with no channel is on all."""
    channels = np.full(len(table.lines), np.nan)
    if (name := table.name_of("channel")) is not None:
        numbers = ColumnParser(name, ReadOptions(), "number").parse(table.columns[name], table.where)
        channels = numbers.to_numpy(zero_copy_only=False)
    on_all = np.isnan(channels)
    if on_all.all():
        return on_all, "on any channel"
    present = [int(number) for number in dict.fromkeys(channels[~on_all].tolist())]
    if channel is None:
        declared = header["channels"] if isinstance(header.get("channels"), list) else []
        channel = next(number for number in [*declared, *present] if number in present)
    elif channel not in present:
        raise InputError(f"{table.path} has no channel {channel}. It has {listed(sorted(present), 16)}.")
    return on_all | (channels == channel), f"on channel {channel}"
