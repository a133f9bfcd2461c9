"""`streamtree fleet`: declares a deployment, rehearses it on one machine, and shows its status."""

import inspect
import logging
import shlex
import signal
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from streamtree._errors import InputError
from streamtree._progress import progress_bar
from streamtree._words import counted
from streamtree.cli import options as shared
from streamtree.cli.commands import simulate
from streamtree.cli.commands.node import UNWELL, require_unix
from streamtree.cli.output import print_json, print_table, printable

if TYPE_CHECKING:
    from streamtree.sim.scenario import Scenario

HELP = """Declare a fleet of real nodes, rehearse it, and watch it.

Examples:
    streamtree fleet rehearse agrawal --nodes 4
    streamtree fleet init sample.csv --label flood --nodes 2 --out river
    streamtree fleet status river/fleet.toml
"""

_MODEL_FROM = "Start every node with this tree or forest, such as one from `simulate --save`."
_STATE = "The folder in which this machine's nodes save their state."
_PERIOD = "How often nodes count their new rows and share the counts, such as 10s or 1h."
_ADDRESS = "Each node's IP address and port, in order. Repeatable."
_PACE = "How many real seconds a period takes. A slow or busy machine needs more."
# Flags of `simulate` that say what to do with its results, or that describe a radio.
_NOT_FOR_A_FLEET = {
    "out",
    "overwrite",
    "as_json",
    "save",
    "aim",
    "predictions",
    "radio",
    "listening",
    "protocol",
}
# Flags of `simulate` that describe how rows are replayed, which only a rehearsal does.
_NOT_FOR_INIT = {
    "period",
    "arrivals",
    "sharing",
    "labelled",
    "labelled_nodes",
    "label_delay",
    "score_from",
    "loss",
    "drift",
    "drift_at",
    "drift_width",
}

# For each score that a rehearsal may have, its column's title and the function that formats it.
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "accuracy": ("accuracy", "{:.2%}".format),
    "shared_accuracy": ("shared", "{:.2%}".format),
    "worst_node_accuracy": ("worst", "{:.2%}".format),
    "macro_f1": ("F1", "{:.3f}".format),
    "kappa": ("kappa", "{:.3f}".format),
    "mae": ("MAE", "{:.4g}".format),
    "shared_mae": ("shared", "{:.4g}".format),
    "rmse": ("RMSE", "{:.4g}".format),
    "roc_auc": ("ROC AUC", "{:.3f}".format),
    "alarms": ("alarms", "{:,}".format),
    "distinct_trees": ("trees", "{:,}".format),
    "leaves": ("leaves", "{:,.1f}".format),
    "bytes": ("kB sent", lambda size: f"{size / 1000:,.1f}"),
    "payload_bytes": ("kB payload", lambda size: f"{size / 1000:,.1f}"),
}

Transport = Annotated[Literal["udp", "mqtt"], Option(help="What carries the nodes' messages.")]
Protocol = Annotated[
    str | None, Option(metavar="NAME", help="The one protocol to run.", show_default="exact")
]

_log = logging.getLogger("streamtree")


def _with_flags_of_simulate(but: set[str]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command all of `simulate`'s flags except those in `but`, as its `**flags`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        theirs = inspect.signature(simulate.command.__wrapped__).parameters  # type: ignore[attr-defined]
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters = [*own, *(parameter for name, parameter in theirs.items() if name not in but)]
        keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
        command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
        return shared.with_read_options(command)

    return decorate


@_with_flags_of_simulate(but=_NOT_FOR_A_FLEET | _NOT_FOR_INIT)
def init(
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, for fleet.toml and the key.")],
    protocol: Protocol = None,
    period: Annotated[str | None, Option(metavar="DURATION", help=_PERIOD, show_default="1min")] = None,
    transport: Transport = "udp",
    address: Annotated[
        list[str] | None, Option(metavar="IP:PORT", help=_ADDRESS, show_default="loopback")
    ] = None,
    broker: Annotated[str | None, Option(metavar="HOST[:PORT]", help="The MQTT broker.")] = None,
    model_from: Annotated[Path | None, Option(metavar="MODEL", help=_MODEL_FROM)] = None,
    row_id: Annotated[
        str | None,
        Option(
            "--id",
            metavar="COLUMN",
            help="The column by which a late label names its row.",
            show_default="id",
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Write a fleet's file and its secret key.

    The columns, categories and classes come from a sample of the rows, or from a study's scenario.

    Examples:
        streamtree fleet init sample.csv --label flood --nodes 2 --out river
    """
    from streamtree.data.series.lengths import parse_length
    from streamtree.export.mote_memory import parse_ram
    from streamtree.live.fleet import declaring
    from streamtree.live.fleet.fleet import Fleet
    from streamtree.live.fleet.motes import exported
    from streamtree.live.fleet.sample import read_sample
    from streamtree.live.fleet.warm_start import declared_for

    declaring.refuse_used_folder(out)
    settings: dict[str, Any] = {"transport": transport}
    if broker is not None or transport == "mqtt":
        settings["mqtt"] = declaring.broker_at(broker or "localhost")
    if period is not None:
        settings["period_s"] = parse_length(period, "period")
        if isinstance(settings["period_s"], int):
            raise InputError(f"a fleet's period is a duration, such as {settings['period_s']}s")
    if address and not any(flags[name] for name in ("nodes", "node", "node_from_file")):
        flags["nodes"] = len(address)
    world, columns = read_sample(_scenario(protocol, flags), row_id)
    file = declaring.declare(world, columns, address or (), **settings)
    if model_from is not None:
        file = declared_for(model_from, file)
    if (ram := world.scenario.motes) is not None:
        exported(Fleet(file, out), parse_ram(ram))  # so that what motes cannot do is refused now
    fleet = declaring.write_fleet(file, out, model_from)
    if ram is not None:
        export = ["streamtree", "export", str(out / "fleet.toml"), "--to", "mote", "--ram", str(ram)]
        _log.info(
            "Wrote a fleet of %s around the gateway %r. Write their sources with: %s --out mote",
            counted(len(fleet.motes), "mote"),
            file.sink,
            shlex.join(export),
        )
        return
    start = shlex.join(["streamtree", "node", str(out / "fleet.toml"), "--name", fleet.names[0]])
    _log.info("Wrote a fleet of %d nodes, and its key. Start the first with: %s", len(fleet.names), start)


@_with_flags_of_simulate(but=_NOT_FOR_A_FLEET | {"motes"})
def rehearse(
    protocol: Protocol = None,
    transport: Transport = "udp",
    pace: Annotated[float, Option(min=0.01, metavar="SECONDS", help=_PACE)] = 0.25,
    as_json: shared.Json = False,
    **flags: Any,
) -> None:
    """Run a whole fleet on this machine, beside the simulator.

    Each node is a process on loopback, and gets its share of the source's rows. The scores of the processes
    are printed above the simulator's. With --transport mqtt, this starts a Mosquitto broker of its own.

    Examples:
        streamtree fleet rehearse agrawal --nodes 4 --loss 0.2
    """
    require_unix()
    import msgspec

    from streamtree.live.rehearsal import scores
    from streamtree.sim.world import build_world

    scenario = _scenario(protocol, flags)
    if scenario.faults:
        _log.warning("a rehearsal injects no faults, so the scenario's are left out")
    if scenario.motes is not None:
        _log.warning("a rehearsal has only Python nodes, also in place of the scenario's motes")
    world = build_world(msgspec.structs.replace(scenario, faults=(), motes=None))
    # SIGTERM must unwind the stack as Ctrl-C does, so that the nodes' processes are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_bar() as progress:
        found = scores.rehearse(world, transport, pace, progress)
    if as_json:
        print_json(found)
    else:
        _print_comparison(found)


def status(
    fleet: Annotated[Path, Argument(metavar="FLEET", help="The fleet's fleet.toml.")],
    state: Annotated[
        Path | None, Option(metavar="DIR", help=_STATE, show_default="state, beside FLEET")
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Show every node of a running fleet in one table.

    Run it on the machine of any node or, with MQTT, wherever the broker can be reached. The exit status is 4
    if any node has stopped or is unwell.

    Examples:
        streamtree fleet status river/fleet.toml
    """
    require_unix()
    from streamtree.live.fleet.fleet import Fleet
    from streamtree.live.survey import survey

    declared = Fleet.load(fleet)
    nodes = survey(declared, state or declared.states)
    is_healthy = not any(node["problems"] for node in nodes)
    if as_json:
        print_json({"fleet": declared.file.name, "healthy": is_healthy, "nodes": nodes})
    else:
        _print_nodes(nodes)
    sys.exit(0 if is_healthy else UNWELL)


COMMANDS = {"init": init, "rehearse": rehearse, "status": status}


def _print_nodes(nodes: list[dict[str, Any]]) -> None:
    """Print a line for each node, and then each problem in words."""

    def cells(node: dict[str, Any]) -> list[str]:
        if not node["running"]:
            return [node["node"], *(node["problems"] or ["mote"]), *"-" * 7]
        errors = [error for name, error in (node["errors"] or {}).items() if name != "rows"]
        return [
            node["node"],
            "unwell"
            if node["problems"]
            else "paused"
            if node["paused"]
            else "drift"
            if node["drift"]
            else "ok",
            node["version"],
            node["model"][:6],
            f"{node['leaves']:,}",
            f"{node['counts'].get('rows', 0):,}",
            _age(node["last_row_at"]),
            *([f"{errors[0]:.3g}", f"{min(errors[1:]):.3g}"] if errors else "--"),
        ]

    header = ["node", "state", "release", "model", "leaves", "rows", "last row", "error", "baseline"]
    print_table(header, map(cells, nodes), fold=False)
    if problems := [f"{node['node']}: {text}" for node in nodes for text in node["problems"].values()]:
        print("", *map(printable, problems), sep="\n")


def _age(moment: str | None) -> str:
    """Return how long ago an ISO 8601 time was, in the largest unit of which that is two or more."""
    if moment is None:
        return "-"
    age_s = max((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds(), 0)
    unit, length_s = next(
        (pair for pair in (("d", 86_400), ("h", 3_600), ("min", 60)) if age_s >= 2 * pair[1]), ("s", 1)
    )
    return f"{age_s / length_s:.0f} {unit} ago"


def _scenario(protocol: str | None, flags: dict[str, Any]) -> "Scenario":
    """Return the flags' scenario. Most flags are its keys of the same name, and the rest are mapped here."""
    from streamtree.live.fleet.declaring import with_one_protocol
    from streamtree.sim.scenario import is_scenario_file, make_scenario, merged, read_settings

    given: dict[str, Any] = {name: None if value == [] else value for name, value in flags.items()}
    for name in ("source", "node", "time"):
        if given[name] is not None and len(given[name]) == 1:
            (given[name],) = given[name]
    drift = [given.pop(name, None) for name in ("drift", "drift_at", "drift_width")]
    given["drift"] = shared.drift_from(*drift)
    given["radio"] = {"loss": given.pop("loss", None)}
    given["read"] = given.pop("options")
    given["model"] = given["model"] and given["model"].lower()
    given["protocols"] = protocol
    source = given.pop("source")
    stored = read_settings(source) if is_scenario_file(source) else {"source": source}
    return with_one_protocol(make_scenario(merged(merged({}, stored), merged({}, given))))


def _print_comparison(found: dict[str, Any]) -> None:
    print(f"rows: {found['rows']:,}, nodes: {found['nodes']:,}, periods: {found['periods']:,}\n")
    ((protocol, live),) = found["protocols"].items()
    lines = {
        found["transport"]: live,
        "simulated": found["simulated"][protocol],
    }
    shown = {key: column for key, column in _COLUMNS.items() if key in live}
    print_table(
        [protocol, *(title for title, _ in shown.values())],
        (
            [name, *("-" if row.get(key) is None else show(row[key]) for key, (_, show) in shown.items())]
            for name, row in lines.items()
        ),
    )
