"""The sensors that looked broken in a simulation, and the sentences that name them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamtree._words import counted, listed
from streamtree.protocol.node import Suspect
from streamtree.protocol.sensors.guarded import GuardedNode
from streamtree.sim.motes.node import MoteNode
from streamtree.sim.run import Run

_MOST_SENTENCES = 8

# A time in which a node found a column broken: its "node", "column", "since", "until" and "reason".
Spell = dict[str, Any]


def _guarded_nodes(run: Run) -> list[GuardedNode | MoteNode]:
    nodes = [*run.faults.wiped, *run.network.nodes]
    return [node for node in nodes if isinstance(node, GuardedNode | MoteNode)]


def rows_held_back(run: Run) -> np.ndarray:
    """Count, for each node, the labelled rows that it kept out of the shared model."""
    counts = np.zeros(len(run.world.topology), np.int64)
    for node in _guarded_nodes(run):
        counts[node.setup.index] += node.guard.rows_held_back
    return counts


def spells_of(run: Run) -> Iterator[Spell]:
    """Yield a run's spells. `until` is None if the column still looked broken at the end."""
    rows = run.world.rows
    label = {} if "label" in rows.schema.features else {"label": rows.label or "label"}
    for node in _guarded_nodes(run):
        name = str(run.world.topology.names[node.setup.index])
        for (column, since, reason), until in [*node.guard.mended, *((one, None) for one in node.suspects)]:
            column = label.get(column, column)
            yield {"node": name, "column": column, "since": since, "until": until, "reason": reason}


def suspects_in(spells: Sequence[Spell]) -> tuple[Spell, ...]:
    """Join the spells of each node and column into one, from the first start to the last end."""
    joined: dict[tuple[str, str], Spell] = {}
    for spell in sorted(spells, key=lambda spell: spell["since"]):
        joined.setdefault((spell["node"], spell["column"]), dict(spell))["until"] = spell["until"]
    return tuple(joined.values())


def sentences_on(suspects: Sequence[Spell], period_starts: pa.ChunkedArray) -> Iterator[str]:
    """Yield a few sentences on each suspect node. `period_starts` has each period's date, or null."""

    def when(period: int) -> str:
        start = period_starts[min(period, len(period_starts) - 1)].as_py()
        return f"period {period:,}" + (f" ({start:%Y-%m-%d})" if start else "")

    by_node: dict[str, list[Spell]] = {}
    for spell in suspects:
        by_node.setdefault(spell["node"], []).append(spell)
    for node, spells in list(by_node.items())[:_MOST_SENTENCES]:
        first, *others = spells
        text = Suspect(first["column"], first["since"], first["reason"]).sentence(node, when(first["since"]))
        if others:
            text += f" So do{'es' * (len(others) == 1)} {listed((spell['column'] for spell in others), 4)}."
        ends = [spell["until"] for spell in spells]
        if None in ends:
            yield f"{text} The node holds back its rows."
        else:
            yield f"{text} The node held back its rows, and has looked sound again since {when(max(ends))}."
    if len(by_node) > _MOST_SENTENCES:
        yield f"The result's `suspects` name {counted(len(by_node) - _MOST_SENTENCES, 'more node')}."
