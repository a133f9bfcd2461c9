"""`streamtree export`."""

from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from streamtree import HoeffdingTreeClassifier, save
from streamtree._errors import InputError
from streamtree.cli.commands import export


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree = HoeffdingTreeClassifier()
    tree.learn_many([[1.0]], ["dry"])
    save(tree, "tree.model")


def run(*arguments):
    app = typer.Typer()
    app.command()(export.command)
    result = CliRunner().invoke(app, ["tree.model", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_header_goes_to_a_file_or_to_standard_output():
    assert run("--to", "c", "--name", "rain", "--out", "rain.h") == ""
    text = Path("rain.h").read_text(encoding="ascii")
    assert "int rain_predict(const float *features)" in text
    assert run("--to", "C", "--name", "rain") == text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--to", "rust", "--out", "m.h"], "the choices are c and mote"),
        *((["--name", name, "--out", "m.h"], "a letter and then") for name in ("my-model", "2m", "", "m\n")),
        (["--out", "tree.model"], "would overwrite"),
        (["--out", "nowhere/m.h"], "a folder that exists"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(arguments, cause):
    before = Path("tree.model").read_bytes()
    with pytest.raises(InputError, match=cause):
        run(*arguments)
    assert [path.read_bytes() for path in Path().iterdir()] == [before]
