import logging
import re
import signal
import subprocess
import sys
from unittest import mock

import pytest
import typer
from hypothesis import settings

from streamtree.cli.app import main

# No deadline, as a first example may wait for the compiler.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A shell's background job starts with Ctrl-C ignored, and the tests that press it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def signal_handlers_restored():
    """A live node takes over these signals for good, as it is meant to be its process's whole life."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in before.items():
        if signal.getsignal(number) is not handler:
            signal.signal(number, handler)


@pytest.fixture(autouse=True)
def logger_restored():
    """The command sets up logging for good, and a test that calls `main` must not pass that on."""
    log = logging.getLogger("streamtree")
    level = log.level
    handlers = list(log.handlers)
    yield
    log.setLevel(level)
    log.handlers[:] = handlers


@pytest.fixture
def run_command(tmp_path):
    """Runs `streamtree` as a user would, in a scratch folder."""

    def run(*arguments, stdin=None):
        command = [sys.executable, "-m", "streamtree", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, encoding="utf-8")

    return run


@pytest.fixture(scope="session")
def unknown_flags():
    """Finds the flags that a page shows in backticks or in a `streamtree` command, and no command takes."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as run, mock.patch("logging.getLogger"):
        main()
    commands = [typer.main.get_command(run.call_args.args[0])]
    known = {"--help"}
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        known.update(*(parameter.opts + parameter.secondary_opts for parameter in command.params))

    def find(page):
        shown = re.findall(r"(?:`(?=--)|\bstreamtree (?=[a-z]))(?:\\\n|[^`|\n])*", page)
        return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", " ".join(shown))) - known

    return find
