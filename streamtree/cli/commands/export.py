"""`streamtree export`: a saved model as source code for a microcontroller."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamtree._errors import InputError


def command(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    to: Annotated[str, Option(metavar="LANGUAGE", help="The language; only c is supported.")] = "c",
    name: Annotated[
        str, Option("--name", metavar="NAME", help="The prefix of the C names, as in NAME_predict.")
    ] = "model",
    out: Annotated[
        Path | None, Option(metavar="FILE.h", help="Write the header here, not to standard output.")
    ] = None,
    node: Annotated[
        str | None, Option(metavar="NAME", help="For an anomaly detector of many nodes, the one to export.")
    ] = None,
) -> None:
    """Write a tree, forest or anomaly detector as a C header for a microcontroller.

    The header is C99, allocates nothing, and needs only math.h. Its opening comment lists its functions, its
    inputs, and the flash memory that it needs.

    Examples:
        streamtree export rain.model --name rain --out rain.h
    """
    from streamtree._files import atomic_path
    from streamtree.cli.scoring import check_destination
    from streamtree.export.header import c_header, check_name
    from streamtree.store import load

    if to.lower() != "c":
        raise InputError(f"cannot export to {to!r}: the only language is c")
    check_name(name)
    if out is not None:
        check_destination(out, [model_file])
    header = c_header(load(model_file), name, node)
    if out is None:
        print(header.text, end="")
        return
    with atomic_path(out) as scratch:
        scratch.write_text(header.text, encoding="ascii")
    logging.getLogger("streamtree").info(
        "Wrote %s. %s_predict needs at most %s bytes of flash.", out, name, f"{header.flash_bytes:,}"
    )
