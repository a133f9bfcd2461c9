"""What all commands share: the version, and the help pages."""

import sys

import pytest

from streamtree import __version__
from streamtree.cli.app import main


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamtree", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code
        return capsys.readouterr().out

    return run


def test_the_version(run):
    assert run("--version") == f"streamtree {__version__}\n"
