"""What the manual shows must run, and what it links to must exist."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from streamtree.sim import simulate

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


def fences(path, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", path.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each([page for page in PAGES if fences(page, "python")])
def test_a_pages_snippets_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(fences(path, "python")), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


@each(sorted(ROOT.glob("examples/*.py")))
def test_an_example_runs(path, tmp_path):
    done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert done.stdout


@each(PAGES)
def test_a_pages_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


@each(
    [
        path
        for path in sorted(ROOT.glob("sim/scenarios/*.toml"))
        if "sweep" not in tomllib.loads(path.read_text())
    ]
)
def test_a_shipped_scenario_runs(path):
    assert simulate(path, protocols=["exact"]).summary["distinct_trees"].to_pylist() == [1]


def test_the_manuals_scenario_runs(tmp_path):
    (scenario,) = fences(ROOT / "docs" / "reference" / "simulating.md", "toml")
    (tmp_path / "run.toml").write_text(scenario)
    assert simulate(tmp_path / "run.toml").events["kind"].to_pylist() == ["crash", "restart"] * 2
