"""A program that follows an earlier release's manual keeps working.

Each release's pages and examples are taken from git's history, and are run on today's package.
"""

import io
import re
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RELEASES = ["be4822a", "f99b6ec"]


@cache
def documented(release):
    """The text of a release's user pages and examples, by path. It is empty where git lacks that commit."""
    command = ["git", "archive", release, "README.md", "docs", "examples"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        return {
            member.name: files.extractfile(member).read().decode()
            for member in files
            if member.name.endswith((".md", ".py")) and "benchmarks" not in member.name
        }


def programs():
    """Each example, and each page's Python snippets as one program. One that releases share comes once."""
    found = {}
    for release in RELEASES:
        for path, text in documented(release).items():
            snippets = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
            # The study's snippet draws what its commands wrote, and today's study runs the same one.
            if not path.endswith("study.md"):
                found[text if path.endswith(".py") else "\n".join(snippets)] = f"{release}:{path}"
    return [pytest.param(program, id=name) for program, name in found.items() if program]


@pytest.mark.slow
@pytest.mark.parametrize("program", programs())
def test_a_released_program_runs(program, tmp_path):
    (tmp_path / "program.py").write_text(program, encoding="utf-8")
    done = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("release", RELEASES)
def test_the_flags_that_a_release_showed_are_still_taken(release, unknown_flags):
    if not documented(release):
        pytest.skip(f"this checkout lacks the history of release {release}")
    pages = {path: text for path, text in documented(release).items() if path.endswith(".md")}
    assert {path: flags for path, text in pages.items() if (flags := unknown_flags(text))} == {}
