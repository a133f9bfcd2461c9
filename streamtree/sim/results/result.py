"""What a simulation returns, and the folder that it is stored in."""

import json
import math
import os
import tomllib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamtree._display import notebook_html
from streamtree._errors import InputError
from streamtree._files import atomic_folder
from streamtree.data.task import Task
from streamtree.sim.results.best_model import HeldTree, representative
from streamtree.sim.results.checksums import CheckedFolder, write_checksums
from streamtree.sim.results.choice import Aim, choose, find_aim, noise_in_run
from streamtree.sim.results.older import LATER_TABLES, empty_table, tables_in, with_later_columns
from streamtree.sim.results.stored_trees import read_trees, write_trees

_FORMAT = 3
_TABLES = ("summary", "nodes", "periods", "history", "events", "positions", "links", *LATER_TABLES)
_FACTS = ("rows", "period_s", "spectral_gap", "label")
# Nodes share a tree in memory but not on disk, so a folder holds only a sample of a large network's trees.
_MOST_NODES_WITH_ALL_TREES = 1000
_SAMPLED_TREES = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The tables of a simulation, all in Arrow, and each node's final model.

    The manual's page on simulating describes the tables' columns.

    Attributes:
        summary: A row for each protocol.
        nodes: A row for each protocol and node.
        periods: A row for each protocol and period.
        history: A row for each protocol, period and node.
        classes: A row for each protocol and class.
        confusion: A row for each protocol and each pair of true and predicted class that occurs.
        predictions: A row for each protocol and observed row, if `predictions=True` was given.
        events: A row for each protocol and each fault, drift or empty battery.
        positions: Where each node lies on the map.
        links: The two ends of each link.
        trees: Each node's final model, without its own correction, as `trees[protocol][node]`.
        scenario: Every setting of the run, as TOML.
        rows: The number of rows in the stream.
        period_s: The length of a period in seconds.
        spectral_gap: How fast averaging mixes on this graph with these weights, from 0 to 1.
        label: The column that is predicted, if it has a name.
        warnings: Every warning that was logged during the run.
        suspects: Each node and column that looked broken, as a dict of `node`, `column`, `reason`, and the
            periods `since` and `until`, which is None if it was not mended.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=3, protocols=["local", "exact"])
        >>> len(result.summary), len(result.nodes)
        (2, 6)
    """

    summary: pa.Table = field(repr=False)
    nodes: pa.Table = field(repr=False)
    periods: pa.Table = field(repr=False)
    history: pa.Table = field(repr=False)
    classes: pa.Table = field(repr=False, default_factory=partial(empty_table, "classes"))
    confusion: pa.Table = field(repr=False, default_factory=partial(empty_table, "confusion"))
    predictions: pa.Table = field(repr=False, default_factory=partial(empty_table, "predictions"))
    events: pa.Table = field(repr=False)
    positions: pa.Table = field(repr=False)
    links: pa.Table = field(repr=False)
    trees: Mapping[str, Mapping[Hashable, Any]] = field(repr=False)
    scenario: str = field(repr=False)
    rows: int
    period_s: float
    spectral_gap: float
    label: str | None = None
    warnings: tuple[str, ...] = ()
    suspects: tuple[dict[str, Any], ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the summary in plain types, as `streamtree simulate --json` prints it.

        Returns:
            The run's sizes, the `recommended` protocol, the `baselines`' scores, the `warnings`, the
            `suspects`, and each protocol's row of the summary under `protocols`. The number of `periods`
            includes those in which the network settles.
        """
        protocols = {row.pop("protocol"): row for row in self.summary.to_pylist()}
        sizes = {"nodes": len(self.positions), "periods": len(self.periods) // len(protocols)}
        aim = self._aim()
        chosen, _ = choose(self._summaries(), aim, noise_in_run(self.periods))
        baselines = {name: chosen.get(f"{name}_{aim.own.score}") for name in aim.baselines}
        for name, row in protocols.items() if aim.task is Task.CLASSIFICATION else ():
            classes = self.classes.filter(pc.field("protocol") == name)
            row["classes"] = classes.drop_columns("protocol").to_pylist()
        advice = {"recommended": chosen["protocol"], "baselines": baselines}
        details = {"warnings": list(self.warnings), "suspects": list(self.suspects), "protocols": protocols}
        return {name: getattr(self, name) for name in _FACTS} | sizes | advice | details

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the scenario, the tables and the models to a folder, with checksums, all or nothing.

        Past 1,000 nodes, the folder holds the models of about 100 evenly spaced nodes, and the one that the
        report shows. Nodes that predict alike share one file, with the first one's counts towards a split.

        Args:
            folder: A new or empty folder.
            overwrite: Whether to replace the results that the folder holds.
        """
        with atomic_folder(Path(folder), overwrite) as scratch:
            self._write(scratch)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Result":
        """Read a folder that `save` or `--out` wrote, in this release or an earlier one.

        Columns that an earlier release lacked are null. A folder of format 1 has no models. A node's name
        that is not an integer comes back as text.

        Args:
            folder: The folder. It is refused if a file in it has changed.

        Returns:
            The stored result.
        """
        folder = Path(folder)
        try:
            version = json.loads((folder / "result.json").read_bytes())["format"]
            if version in range(2, _FORMAT + 1):
                read = CheckedFolder(folder).read
                return cls._read(read, _TABLES, read_trees(read))
            if version == 1:
                return cls._read(lambda name: (folder / name).read_bytes(), tables_in(folder, _TABLES), {})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder} does not hold a whole simulation result ({error})") from None
        raise InputError(f"{folder} has format {version}, and this release reads 1 to {_FORMAT}")

    @classmethod
    def _read(cls, read: Callable[[str], bytes], tables: Sequence[str], trees: Any) -> "Result":
        """Build a result from the stored `tables`. `read` returns a file's contents, given its name."""
        fields = {name: _table_from(name, read(f"{name}.parquet")) for name in tables}
        facts = json.loads(read("result.json"))
        fields |= {name: facts[name] for name in _FACTS if name in facts}
        fields |= {name: tuple(facts.get(name, ())) for name in ("warnings", "suspects")}
        return cls(**fields, trees=trees, scenario=read("scenario.toml").decode())

    def _summaries(self) -> list[dict[str, Any]]:
        """Return the summary's rows with the number of periods added, as `choose` needs them."""
        periods = len(self.periods) // len(self.summary)
        return [row | {"periods": periods} for row in self.summary.to_pylist()]

    def _aim(self, name: str | None = None) -> Aim:
        """Return the aim of that name, or else the scenario's."""
        return find_aim(name or tomllib.loads(self.scenario).get("aim", "own"), self.summary.to_pylist())

    def _commonest_tree(self, protocol: str) -> HeldTree | None:
        """Return the one model that stands for a protocol, or None if it has none."""
        models = self.trees.get(protocol, {})
        return representative(self.history, len(self.positions), protocol, models, self._aim())

    def _trees_to_store(self, protocol: str) -> Mapping[Hashable, Any]:
        """Return all of a protocol's models or, in a large network, a sample with the one reports show."""
        trees = self.trees[protocol]
        if len(trees) <= _MOST_NODES_WITH_ALL_TREES:
            return trees
        kept = set(list(trees)[:: math.ceil(len(trees) / _SAMPLED_TREES)])
        if held := self._commonest_tree(protocol):
            kept.add(held.node)
        return {node: trees[node] for node in trees if node in kept}

    def _repr_html_(self) -> str:
        return notebook_html(self)

    def _write(self, folder: Path) -> None:
        for name in _TABLES:
            pq.write_table(getattr(self, name), folder / f"{name}.parquet")
        (folder / "scenario.toml").write_bytes(self.scenario.encode())
        (folder / "result.json").write_text(json.dumps({"format": _FORMAT, **self.to_dict()}, indent=2))
        tables = [f"{name}.parquet" for name in _TABLES]
        trees = write_trees(folder, {protocol: self._trees_to_store(protocol) for protocol in self.trees})
        write_checksums(folder, ["result.json", "scenario.toml", *tables, *trees])


def _table_from(name: str, content: bytes) -> pa.Table:
    return with_later_columns(name, pq.ParquetFile(pa.BufferReader(content)).read())
