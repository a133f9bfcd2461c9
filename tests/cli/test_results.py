"""What `--out` writes. The commands run in this process, which saves starting each."""

import json
import logging
from collections import Counter

import numpy as np
import pytest

from streamtree import HoeffdingTreeClassifier
from streamtree.cli.app import main
from streamtree.report.pages import models


@pytest.fixture
def streamtree(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    # The command sets up logging, which these two put back afterwards.
    monkeypatch.setattr(logging.getLogger("streamtree"), "handlers", [])
    caplog.set_level(logging.INFO, "streamtree")

    def run(command):
        monkeypatch.setattr("sys.argv", ["streamtree", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("command", "figures", "files"),
    [
        (
            "evaluate sea --rows 3000 --drift abrupt",
            ["accuracy", "growth", "confusion", "tree"],
            ["windows.parquet"],
        ),
        ("forest rows.csv --label y --drop words --trees 4", ["confusion", "layers"], ["classes.csv"]),
        ("text rows.csv --text words --label y --preset rf", ["confusion"], ["classes.csv"]),
    ],
)
def test_a_command_writes_its_page_with_the_accuracy_that_it_printed(
    streamtree, tmp_path, command, figures, files
):
    values = np.random.default_rng(0).random(120)
    rows = (f"{x:.3f},{'red apple' if x > 0.4 else 'green leaf'},{'ab'[int(x > 0.5)]}\n" for x in values)
    (tmp_path / "rows.csv").write_text("x,words,y\n" + "".join(rows))
    printed = streamtree(f"{command} --out out --json")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"<h1>{printed['accuracy']:.1%} accurate" in page
    assert all(f'<figure data-name="{name}">' in page for name in figures)
    assert all((tmp_path / "out" / name).stat().st_size for name in files)


@pytest.mark.parametrize("delay", [0, 5])
def test_the_confusion_matrix_of_evaluate_is_that_of_a_plain_loop(streamtree, tmp_path, monkeypatch, delay):
    values = np.random.default_rng(0).random(300).round(3).tolist()
    rows = [(x, "late" if at > 200 and x < 0.2 else "ab"[x > 0.5]) for at, x in enumerate(values)]
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))
    tree, expected, lag = HoeffdingTreeClassifier(), Counter(), max(delay, 1)
    for at, (x, y) in enumerate(rows):
        if at >= lag:
            tree.learn_one({"x": rows[at - lag][0]}, rows[at - lag][1])
            expected[y, tree.predict_one({"x": x})] += 1

    drawn = []
    monkeypatch.setattr(models, "evaluation_page", lambda *parts: drawn.extend(parts[-2:]) or "")
    streamtree(f"evaluate rows.csv --label y --delay {delay} --window 70 --out out --json")
    matrix, classes = drawn
    assert {(classes[a], classes[b]): matrix[a, b] for a, b in np.argwhere(matrix)} == expected


def test_results_are_replaced_only_on_request_and_other_files_never(streamtree, tmp_path):
    command = "simulate sea --nodes 1 --protocol local --out out --json"
    streamtree(f"{command} --rows 100")
    assert "--overwrite" in streamtree(f"{command} --rows 200")
    streamtree(f"{command} --rows 200 --overwrite")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    assert "notes.txt" in streamtree(f"{command} --rows 300 --overwrite")
    assert "200 rows" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_evaluate_sets_the_trees_arguments_and_saves_it(streamtree, tmp_path):
    from streamtree.store import load

    flags = "--set tau=.5 --set grace-period=50 --set leaf_prediction=mc --set max_depth=None"
    for _ in range(2):  # the second run replaces the file
        scores = streamtree(f"evaluate agrawal --rows 600 {flags} --save tree.stm --json")
    tree = load(tmp_path / "tree.stm")
    assert (tree.tau, tree.grace_period, tree.leaf_prediction, tree.max_depth) == (0.5, 50, "mc", None)
    assert tree.n_leaves == scores["leaves"] > 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set tau", "KEY=VALUE"),
        ("--set tua=1", "no setting 'tua'"),
        ("--set tau=high", "tau must be a number"),
        ("--save rows.csv", "also read"),
        ("--save nowhere/tree.stm", "folder that exists"),
    ],
)
def test_evaluate_refuses_bad_flags_before_it_starts(streamtree, tmp_path, flags, message):
    (tmp_path / "rows.csv").write_text("x,y\n1,a\n2,b\n")
    assert message in streamtree(f"evaluate rows.csv {flags}")


@pytest.mark.parametrize(("every", "warned"), [(100, True), (3, False)])
def test_evaluate_says_when_a_rare_class_is_missed(streamtree, tmp_path, caplog, every, warned):
    labels = ["ok" if (at + 1) % every else "fault" for at in range(3000)]
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{at % 7},{y}\n" for at, y in enumerate(labels)))
    ok, fault = streamtree("evaluate rows.csv --set leaf_prediction=mc --json")["classes"]
    assert (ok["recall"], fault["recall"], fault["rows"]) == (pytest.approx(1, abs=1e-3), 0, 3000 // every)
    assert ("'fault' is mostly missed" in caplog.text) == warned
