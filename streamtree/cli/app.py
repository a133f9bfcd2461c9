"""The command's entry point."""

import atexit
import gc
import logging
import sys
from importlib import import_module
from typing import Annotated

import typer

from streamtree._errors import InputError
from streamtree._version import __version__
from streamtree.cli.help import HelpGroup
from streamtree.cli.options import Command
from streamtree.cli.output import PrintableFormatter, printable

# Each is a module of this package with a function `command`, which imports what is heavy only when run.
_COMMANDS = ["simulate", "sweep", "evaluate", "forest", "text", "predict", "show", "export", "node"]
# Imports create many long-lived objects. By default the garbage collector would run after every 700.
_GC_THRESHOLD = 100_000


def main() -> None:
    """Run the command line. Bad input and failed reads or writes print one line, not a traceback."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # so that the collection at exit skips everything that was imported
    app = typer.Typer(
        cls=HelpGroup,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    # Declaring a command's flags takes a while, so the others are left out once one is named.
    named = [name for name in _COMMANDS if sys.argv[1:2] == [name]]
    for name in named or _COMMANDS:
        app.command(name, cls=Command)(import_module(f"streamtree.cli.commands.{name}").command)
    if not named:
        app.add_typer(_fleet_app(), name="fleet")

    log = logging.getLogger("streamtree")
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(prog_name="streamtree")
    except (InputError, OSError) as error:
        sys.exit(printable(f"error: {error}"))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"streamtree {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Learn decision trees where the data is spread out.

    Examples:
        streamtree simulate sea --out study
        streamtree simulate --help
    """


def _fleet_app() -> typer.Typer:
    from streamtree.cli.commands import fleet

    app = typer.Typer(cls=HelpGroup, no_args_is_help=True, help=fleet.HELP, rich_markup_mode=None)
    for name, command in fleet.COMMANDS.items():
        app.command(name, cls=Command)(command)
    return app
