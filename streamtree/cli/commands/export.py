"""`streamtree export`: a saved model, or a fleet's learning node, as source code for a microcontroller."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamtree._errors import InputError

_TO = "c for a header that predicts with a model, or mote for a node that learns with a fleet."
_OUT = "The header's file, in place of standard output; or a new folder for a mote's sources."

_log = logging.getLogger("streamtree")


def command(
    source: Annotated[Path, Argument(metavar="MODEL|FLEET", help="A saved model, or a fleet.toml.")],
    to: Annotated[str, Option(metavar="c|mote", help=_TO)] = "c",
    name: Annotated[
        str, Option("--name", metavar="NAME", help="The prefix of the C names, as in NAME_predict.")
    ] = "model",
    out: Annotated[Path | None, Option(metavar="FILE.h|DIR", help=_OUT)] = None,
    ram: Annotated[str | None, Option(metavar="SIZE", help="A mote's memory, such as 64k.")] = None,
    node: Annotated[
        str | None, Option(metavar="NAME", help="For an anomaly detector of many nodes, the one to export.")
    ] = None,
) -> None:
    """Write a model, or a fleet's learning node, as C for a microcontroller.

    A tree, forest or anomaly detector becomes one C99 header that allocates nothing. Its opening comment
    lists its functions, its inputs, and the flash memory that it needs.

    With --to mote, a fleet becomes the sources of a node that learns with it, and an example firmware.

    Examples:
        streamtree export rain.model --name rain --out rain.h
        streamtree export river/fleet.toml --to mote --ram 64k --out mote
    """
    if to.lower() == "mote":
        if node is not None or name != "model":
            raise InputError("--name and --node are for a header; all of a fleet's motes share one export")
        if ram is None or out is None:
            raise InputError("--to mote needs the memory and a folder, such as --ram 64k --out mote")
        _write_mote(source, ram, out)
    elif to.lower() != "c":
        raise InputError(f"cannot export to {to!r}: the choices are c and mote")
    elif ram is not None or source.suffix == ".toml":
        raise InputError("a fleet and --ram go with --to mote, and a saved model with --to c")
    else:
        _write_header(source, name, out, node)


def _write_header(model_file: Path, name: str, out: Path | None, node: str | None) -> None:
    from streamtree._files import atomic_path
    from streamtree.cli.scoring import check_destination
    from streamtree.export.header import c_header, check_name
    from streamtree.store import load

    check_name(name)
    if out is not None:
        check_destination(out, [model_file])
    header = c_header(load(model_file), name, node)
    if out is None:
        print(header.text, end="")
        return
    with atomic_path(out) as scratch:
        scratch.write_text(header.text, encoding="ascii")
    _log.info("Wrote %s. %s_predict needs at most %s bytes of flash.", out, name, f"{header.flash_bytes:,}")


def _write_mote(fleet_file: Path, ram: str, out: Path) -> None:
    from streamtree._files import atomic_folder
    from streamtree.export.mote_export import needs_in_words
    from streamtree.export.mote_memory import parse_ram
    from streamtree.live.fleet.fleet import Fleet
    from streamtree.live.fleet.motes import exported

    if out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose another folder, so that no edit of yours is lost")
    texts, plan = exported(Fleet.load(fleet_file), parse_ram(ram))
    with atomic_folder(out, overwrite=False) as scratch:
        (scratch / "example").mkdir()
        for path, text in texts.items():
            (scratch / path).write_text(text, encoding="utf-8")
    _log.info("Wrote the node to %s, and an example firmware to %s.", out, out / "example")
    for sentence in needs_in_words(plan):
        _log.info(sentence)
