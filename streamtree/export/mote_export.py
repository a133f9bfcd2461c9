"""The folder that `export --to mote` writes: the node's sources, each mote's setup, and an example."""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import count
from typing import NamedTuple

from streamtree.data.series.present import PresentValue
from streamtree.data.steps import LogSteps
from streamtree.export.header import described_inputs, templates
from streamtree.export.mote_config import mote_config
from streamtree.export.mote_memory import MemoryPlan, plan_memory
from streamtree.protocol import Deployment, Setup

# Upper bounds for the node on a Cortex-M4, with what it takes from the C library, and without its names.
# sim/systems/chips.py checks them.
FLASH_BYTES = 48_000
STACK_BYTES = 2_000

_LIBRARY = files("streamtree.export") / "mote"


class Mote(NamedTuple):
    """One node of a fleet that runs the C."""

    name: str
    setup: Setup


class MoteExport(NamedTuple):
    """The text of each file, by its path within the folder, and what a mote's memory holds."""

    texts: dict[str, str]
    plan: MemoryPlan


def mote_sources(
    deployment: Deployment, ram_bytes: int, most_neighbours: int, present: PresentValue | None = None
) -> dict[str, str]:
    """Return, by name, the files of the node: the library as it is, and its generated configuration."""
    library = {name: text for name, text in _texts_in(_LIBRARY) if name.endswith((".c", ".h"))}
    return dict(sorted((library | mote_config(deployment, ram_bytes, most_neighbours, present)).items()))


def export_motes(motes: Mapping[int, Mote], ram_bytes: int, period_s: float, steps: LogSteps) -> MoteExport:
    """Return all files for a fleet's motes, which are given by their places in the fleet's file."""
    deployment = next(iter(motes.values())).setup.deployment
    most_neighbours = max(len(mote.setup.neighbours) for mote in motes.values())
    plan = plan_memory(deployment, ram_bytes, most_neighbours)
    terms = {
        "motes": motes,
        "deployment": deployment,
        "heartbeat_periods": deployment._heartbeat_periods,
        "period_ms": round(1000 * period_s),
        "inputs": described_inputs(deployment.schema, steps, read=set()),
        "forecast": steps.forecast,
        "missing": steps.read.missing,
        "lines": _emulated_lines(motes),
        "needs": needs_in_words(plan),
    }
    texts = mote_sources(deployment, ram_bytes, most_neighbours, steps.forecast.present)
    texts |= {f"example/{name}": text for name, text in _texts_in(_LIBRARY / "example")}
    texts["st_fleet.h"] = templates().get_template("st_fleet.h.jinja").render(terms)
    texts["example/fleet.mk"] = templates().get_template("fleet.mk.jinja").render(terms)
    return MoteExport(texts, plan)


def needs_in_words(plan: MemoryPlan) -> list[str]:
    """Return sentences that say what a mote needs, and what its memory holds."""
    room = plan.room
    return [
        f"RAM: at most {plan.node_bytes:,} bytes for the node, and {STACK_BYTES:,} of stack. "
        f"The link layer needs {room.message_bytes:,} for a payload.",
        f"Flash: at most {FLASH_BYTES:,} bytes of code on a Cortex-M4, "
        f"and {plan.node_bytes:,} for each saved state.",
        f"The tree can have {room.leaves:,} leaves, with statistics in {room.counting_leaves:,} at a time.",
    ]


def _texts_in(folder: Traversable) -> Iterator[tuple[str, str]]:
    for file in folder.iterdir():
        if file.is_file() and not file.name.startswith("."):
            yield file.name, file.read_text("utf-8")


def _emulated_lines(motes: Mapping[int, Mote]) -> dict[int, list[tuple[int | None, int]]]:
    """Return each mote's lines, as the other end's place and 0, or as None and a gateway line's number."""
    place_of = {mote.setup.index: place for place, mote in motes.items()}
    numbers = count()
    return {
        place: [(place_of[n], 0) if n in place_of else (None, next(numbers)) for n in mote.setup.neighbours]
        for place, mote in motes.items()
    }
