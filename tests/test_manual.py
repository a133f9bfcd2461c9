"""What the manual shows must run, and what it links to must exist."""

import pkgutil
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from streamtree.sim import Result, simulate

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
STUDY = ROOT / "docs" / "guide" / "study.md"


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


def fences(path, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", path.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each([page for page in PAGES if fences(page, "python") and page != STUDY])
def test_a_pages_snippets_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(fences(path, "python")), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


def test_the_study_runs_and_bears_out_its_conclusions(tmp_path):
    script = runpy.run_path(str(ROOT / "sim" / "manual" / "write_study.py"))
    page = STUDY.read_text(encoding="utf-8")
    one_run_sweep = page.replace("seeds = 3", "seeds = 1").replace("[0, 0.2, 0.4]", "[0.4]")
    rewritten = script["carry_out"](one_run_sweep, tmp_path)
    assert len(script["pictures"](rewritten, tmp_path)) == 2
    assert "Use exact" in rewritten and "needs no time" in rewritten

    scores = Result.load(tmp_path / "run").to_dict()["protocols"]
    exact = scores["exact"]
    packed = scores["central-packed"]
    assert (scores["local"]["nodes_without_predictions"], exact["nodes_without_predictions"]) == (15, 0)
    assert exact["unlabelled_accuracy"] == pytest.approx(exact["accuracy"], abs=0.01)
    assert exact["accuracy"] > packed["accuracy"] - 0.01
    assert exact["bytes"] < packed["bytes"]


@each([page for page in PAGES if page.parent.name != "benchmarks"])  # Those show their scripts' flags.
def test_a_page_shows_only_flags_that_exist(path, unknown_flags):
    assert not unknown_flags(path.read_text(encoding="utf-8"))


def test_a_flag_that_no_command_takes_is_noticed(unknown_flags):
    assert unknown_flags("Pass `--nodes 3`, or run `streamtree simulate sea --fast`.") == {"--fast"}


@each(PAGES)
def test_the_names_that_a_page_shows_exist(path):
    for name in re.findall(r"`(streamtree(?:\.\w+)+)", path.read_text(encoding="utf-8")):
        assert pkgutil.resolve_name(name) is not None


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
