"""The command's entry point."""

import logging
import sys
from importlib import import_module

import typer

from streamtree._errors import InputError
from streamtree.cli import fleet
from streamtree.cli.options import Command
from streamtree.cli.output import PrintableFormatter, printable

# Each is a module of this package with a function `command`, which imports what is heavy only when run.
_COMMANDS = ["simulate", "sweep", "evaluate", "forest", "text", "predict", "show", "export", "node"]


def main() -> None:
    """Run the command line. Bad input and failed reads or writes end in one line, and not a traceback."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Learn decision trees where the data is spread out.")(lambda: None)
    for name in _COMMANDS:
        app.command(name, cls=Command)(import_module(f"streamtree.cli.{name}").command)
    fleet_app = typer.Typer(no_args_is_help=True, help=fleet.HELP)
    for name, command in fleet.COMMANDS.items():
        fleet_app.command(name, cls=Command)(command)
    app.add_typer(fleet_app, name="fleet")

    log = logging.getLogger("streamtree")
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(prog_name="streamtree")
    except (InputError, OSError) as error:
        sys.exit(printable(f"error: {error}"))
