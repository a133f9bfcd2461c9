"""`streamtree node`: one node of a fleet, as a process."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamtree._errors import InputError
from streamtree.cli.output import print_json

_INPUT = "Where CSV or JSON lines come from: - for standard input, a log file, or mqtt:TOPIC."
_OUTPUT = "Where predictions go: - for standard output, a file to append to, or mqtt:TOPIC."
_CSV = "Write predictions as CSV and not as JSON lines. An output file named .csv implies this."
_STATE = "The folder in which nodes save their state."
_STATUS = (
    "Only print the node's status as JSON. The exit status is 3 if it has stopped, and 4 if it is unwell."
)
_CHECK = "Only check that the node could go on from its state under this file. It may be running."
_METRICS = "Serve the node's status to Prometheus at this address, without authentication."
_SERIAL = "A serial line to motes: a device, or socket://127.0.0.1:PORT for an emulator. Repeatable."
_SAVE = "Only write the node's current model to this file."
_LOSS = "Drop this share of the frames that the node sends, to try out a bad link."

STOPPED = 3
UNWELL = 4


def require_unix() -> None:
    """Refuse Windows, before anything imports the file locks and sockets that it lacks."""
    if sys.platform == "win32":
        raise InputError("live nodes need Linux or macOS; on Windows, run them in WSL")


def command(
    fleet: Annotated[Path, Argument(metavar="FLEET", help="The fleet.toml that `fleet init` wrote.")],
    name: Annotated[str, Option(metavar="NODE", help="Which of the fleet's nodes this is.")],
    source: Annotated[str, Option("--input", metavar="FROM", help=_INPUT)] = "-",
    output: Annotated[str, Option(metavar="TO", help=_OUTPUT)] = "-",
    as_csv: Annotated[bool, Option("--csv", help=_CSV)] = False,
    state: Annotated[
        Path | None, Option(metavar="DIR", help=_STATE, show_default="state, beside FLEET")
    ] = None,
    status: Annotated[bool, Option("--status", help=_STATUS)] = False,
    check: Annotated[bool, Option("--check", help=_CHECK)] = False,
    metrics: Annotated[str | None, Option(metavar="IP:PORT", help=_METRICS, show_default="off")] = None,
    serial: Annotated[list[str] | None, Option(metavar="PORT", help=_SERIAL)] = None,
    baud: Annotated[int, Option(min=300, metavar="N", help="The speed of the serial lines.")] = 115_200,
    save: Annotated[Path | None, Option(metavar="MODEL", help=_SAVE)] = None,
    loss: Annotated[float, Option(min=0, max=1, metavar="P", help=_LOSS)] = 0.0,
) -> None:
    """Run one node of a fleet.

    The node predicts its rows, learns from them, and shares the model with its neighbours. It stops on
    SIGTERM or Ctrl-C, and a restart goes on from its saved state.

    Examples:
        streamtree node river/fleet.toml --name weir --input sensor.csv
        streamtree node river/fleet.toml --name weir --status
    """
    require_unix()
    from streamtree.live.fleet.fleet import Fleet
    from streamtree.live.node.folder import NodeFolder
    from streamtree.live.node.memory import NodeMemory
    from streamtree.live.node.service import run_node
    from streamtree.live.node.wiring import Wiring

    declared = Fleet.load(fleet)
    memory = NodeMemory(declared, declared.index_of(name), NodeFolder.of(state or declared.states, name))
    if check:
        if not memory.load():
            raise InputError(f"node {name!r} has no state in {memory.folder.path}")
        logging.getLogger("streamtree").info("Node %r can go on from its state under this file", name)
        return
    if not status and save is None:
        as_csv = as_csv or output.lower().endswith(".csv")
        run_node(memory, Wiring(source, output, as_csv, loss, metrics, tuple(serial or ()), baud))
        return

    answer = memory.folder.ask("health" if save is None else "save")
    if answer is None and memory.folder.is_claimed():
        raise InputError(
            f"node {name!r} is still starting, which takes minutes the first time; ask again later"
        )
    if (answer is None or save is not None) and not memory.load():
        raise InputError(f"node {name!r} is not running, and has no state in {memory.folder.path}")
    if save is not None:
        from streamtree import store

        store.save(memory.estimator(), save)
        logging.getLogger("streamtree").info("Wrote the model to %s", save)
    if status:
        print_json(answer or memory.status())
        # A node of an earlier release says nothing of its health.
        sys.exit(STOPPED if answer is None else 0 if answer.get("healthy", True) else UNWELL)
