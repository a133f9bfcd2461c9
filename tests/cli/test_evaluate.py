import json
import subprocess
import sys

import msgspec

from streamtree.cli.options import _READ_FLAGS
from streamtree.data import SEA, ReadOptions


def test_standard_input_gives_the_built_in_streams_result(run_command):
    text = "".join(f"{x[0]};{x[1]};{x[2]};{y}\n" for x, y in SEA(rows=3000, drift="abrupt"))
    piped = run_command("evaluate", "-", "--json", "--decimal", ",", stdin=text.replace(".", ","))
    named = run_command("evaluate", "sea", "--rows", 3000, "--drift-at", 1500)
    result = json.loads(piped.stdout)
    assert result["rows"] == 3000 and result["accuracy"] > 0.8
    assert "read standard input: 3,000 rows, 3 numeric columns" in piped.stderr
    assert f"{result['accuracy']:.2%}" in named.stdout


def test_a_mistake_gets_one_message(run_command, tmp_path):
    (tmp_path / "a.csv").write_text("temp,rain\n1,yes\n")
    done = run_command("evaluate", "a.csv", "--label", "rian")
    assert done.returncode == 1 and not done.stdout
    assert done.stderr == "error: a.csv has no column 'rian' (did you mean 'rain'?); it has 'temp', 'rain'\n"


def test_every_read_option_has_a_flag():
    assert list(_READ_FLAGS) == [field.name for field in msgspec.structs.fields(ReadOptions)]


def test_help_needs_nothing_heavy():
    check = "import sys, streamtree.cli.commands.evaluate\n"
    check += "sys.exit(bool({'numpy', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
