"""What all commands share: the version, and the help pages."""

import re
import shlex
import sys

import pytest

from streamtree import __version__
from streamtree.cli.app import main
from streamtree.cli.options import Command


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(sys, "argv", ["streamtree", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code
        return capsys.readouterr().out

    return run


def test_the_version(run):
    assert run("--version") == f"streamtree {__version__}\n"


def test_every_help_page_fits_and_has_an_example_that_parses(run, monkeypatch):
    invoked = []
    monkeypatch.setattr(Command, "invoke", lambda self, ctx: invoked.append(ctx.command_path.split()[1:]))
    commands = [[]]
    for command in commands:
        page = run(*command, "--help")
        listed = re.findall(r"^  (\w+) ", page.partition("Commands:")[2].partition("\n\n")[0], re.MULTILINE)
        commands += [[*command, name] for name in listed]
        assert max(map(len, page.splitlines())) <= 80, command
        assert not re.search(r"<(bool|int|float|str|list|path)", page), command
        examples = re.findall(r"^  streamtree ([^|>#\n]*)", page.replace("\\\n", ""), re.MULTILINE)
        assert examples, command
        invoked.clear()
        for example in examples:
            run(*shlex.split(example))
        assert listed or command in invoked
    assert ["fleet", "init"] in commands
