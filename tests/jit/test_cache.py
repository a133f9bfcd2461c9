"""The kernel cache, tried in fresh processes on a small package around a copy of the decorator."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from streamtree import _jit

HEAD = "from streamtree._jit.kernels import kernel\n"
PROGRAM = """
import logging
logging.basicConfig(format="%(message)s")
logging.getLogger("streamtree").setLevel("INFO")
from streamtree.outer import twice
print(twice())
"""


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "streamtree").mkdir()
    shutil.copytree(Path(_jit.__file__).parent, folder / "_jit", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "__init__.py").touch()
    (folder / "constants.py").write_text("NUMBER = 1\n")
    (folder / "inner.py").write_text(
        f"{HEAD}from streamtree.constants import NUMBER\n@kernel\ndef number():\n    return NUMBER\n"
    )
    (folder / "outer.py").write_text(
        f"{HEAD}from streamtree.inner import (\n    number,\n)\n"
        "@kernel\ndef twice():\n    return 2 * number()\n"
    )
    return folder


def run(package, **variables):
    """The program's answer, and whether it said that it compiles."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    command = [sys.executable, "-B", "-c", PROGRAM]
    done = subprocess.run(
        command, cwd=package.parent, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "Compiling" in done.stderr


def test_the_cache_holds_until_a_file_that_the_kernel_reaches_changes(package):
    assert run(package) == (2, True)
    (package / "unrelated.py").write_text("NUMBER = 5\n")
    assert run(package) == (2, False)
    (package / "constants.py").write_text("NUMBER = 4\n")
    assert run(package) == (8, True)


def test_a_cached_kernel_finds_the_linked_one_that_it_calls_even_if_that_is_not_cached(package):
    inner = package / "inner.py"
    inner.write_text(inner.read_text().replace("import kernel", "import linked_kernel as kernel"))
    assert run(package) == (2, True)
    assert run(package) == (2, False)
    for path in package.glob("__pycache__/inner.*"):
        path.unlink()
    assert run(package) == (2, True)


@pytest.mark.parametrize(("ending", "kept_share"), [("nbi", 0), ("nbc", 0.5)])
def test_a_cache_that_a_power_cut_has_damaged_is_compiled_again(package, ending, kept_share):
    run(package)
    for path in package.glob(f"__pycache__/*.{ending}"):
        os.truncate(path, int(path.stat().st_size * kept_share))
    assert run(package) == (2, True)
    assert run(package) == (2, False)


def test_kernels_run_where_no_cache_can_be_written(package):
    # A file in each folder's place stops even root, as permissions would not.
    (blocked := package / "__pycache__").touch()
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (2, True)
    assert not list(package.parent.rglob("*.nbi"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_of_two_processes_only_one_compiles_a_kernel(package):
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(run, [package, package])) == [(2, False), (2, True)]
