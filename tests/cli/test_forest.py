import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import f1_score

from streamtree import load
from streamtree._errors import InputError
from streamtree.cli.commands.forest import command
from streamtree.cli.scoring import ClassifierScores
from streamtree.data.options import ReadOptions

X = np.random.default_rng(0).random((160, 4)).round(3)
y = X[:, 0] > 0.5
run_forest = partial(command.__wrapped__, options=ReadOptions())


def write_table(path, rows, suffix=""):
    lines = [f"{'big' if y[row] else 'small'}{suffix},{','.join(map(str, X[row]))}" for row in rows]
    path.write_text("\n".join(["size,a,b,c,d", *lines]))


def test_fit_score_save_and_predict(run_command, tmp_path):
    write_table(tmp_path / "train.csv", range(120))
    write_table(tmp_path / "test.csv", range(120, 160))
    done = run_command(
        "forest", "train.csv", "--label", "size", "--test", "test.csv", "--save", "m", "--json"
    )
    found = json.loads(done.stdout)
    assert found["accuracy"] > 0.9 and found["scored_rows"] == 40 and found["layers"][0]["rows"] == 120
    assert "layer 1: held-out accuracy" in done.stderr
    predicted = json.loads(run_command("predict", "m", "test.csv", "--json").stdout)["predictions"]
    truth = np.where(y[120:], "big", "small")
    assert found["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))


def test_svmlight_with_no_test_file_is_scored_on_held_out_rows(run_command, tmp_path):
    dump_svmlight_file(X, y, str(tmp_path / "rows.svm"), zero_based=False)
    done = run_command("forest", "rows.svm", "--preset", "ipdfit", "--trees", 5)
    assert "DRIT: kept" in done.stderr and "on 160 training rows, each held out" in done.stdout


def test_warnings_are_stored_with_the_result(tmp_path, capsys):
    write_table(tmp_path / "train.csv", range(120))
    write_table(tmp_path / "test.csv", range(120, 160), suffix=".")
    files = {"train": [str(tmp_path / "train.csv")], "test": [str(tmp_path / "test.csv")]}
    run_forest(**files, label="size", preset="extra-trees", trees=3, as_json=True)
    assert any("never had the labels" in text for text in json.loads(capsys.readouterr().out)["warnings"])


def test_scores_count_a_label_that_the_model_lacks():
    found = ClassifierScores.of(
        ["a", "b", "c", "a"], np.array(["a", "a", "b", "a"]), np.array(["a", "b"])
    ).as_dict()
    assert found["confusion"] == [[2, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert found["accuracy"] == 0.5 and found["macro_f1"] == pytest.approx(0.8 / 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": "big"}, "--shape must be like"),
        ({"shape": "3X3"}, "9 values, but a row has 4"),
        ({"save": "train.csv"}, "would overwrite"),
        ({"save": "nowhere/model"}, "a folder that exists"),
        ({"test_label_file": "labels.csv"}, "--label-file"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, message):
    write_table(tmp_path / "train.csv", range(20))
    arguments = {name: tmp_path / value if name == "save" else value for name, value in arguments.items()}
    flags = dict.fromkeys(
        command.__signature__.parameters.keys() - command.__wrapped__.__annotations__.keys()
    )
    with pytest.raises(InputError, match=message):
        command(train=[str(tmp_path / "train.csv")], label="size", **arguments, **flags)


@pytest.fixture
def visits(tmp_path, monkeypatch):
    """Shuffled rows, five near copies to a patient and a day. A patient's label is a coin's toss."""
    random = np.random.default_rng(0)
    patient = random.permutation(np.repeat(np.arange(60), 5))
    features = random.normal(size=(60, 3))[patient] + random.normal(0, 0.001, (300, 3))
    labels = random.choice(["ill", "well"], 60)[patient]
    days = (np.datetime64("2024-01-01") + patient).tolist()
    lines = [
        f"P{who},{day:%d/%m/%Y},{','.join(map(str, row))},{label}"
        for who, day, row, label in zip(patient, days, features, labels, strict=True)
    ]
    (tmp_path / "visits.csv").write_text("\n".join(["patient,day,a,b,c,state", *lines]))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("preset", ["auto", "random-forest", "extra-trees"])
def test_groups_and_times_stop_a_leak(preset, visits, capsys):
    def scored(**flags):
        run_forest(["visits.csv"], preset=preset, trees=5, jobs=1, as_json=True, **flags)
        return json.loads(capsys.readouterr().out)

    at_random = scored(drop=["patient", "day"], shuffle=True)
    by_group = scored(group="patient", drop=["day"])
    by_time = scored(time=["day"], drop=["patient"])
    assert max(by_group["accuracy"], by_time["accuracy"]) < 0.7 < 0.9 < at_random["accuracy"]
    assert by_group["features"] == by_time["features"] == 3
    assert (by_group["scored_rows"], by_time["scored_rows"]) == (300, 250)


def test_a_plain_forest_is_saved_and_reported(visits, tmp_path):
    run_forest(
        ["visits.csv"], preset="extra-trees", trees=3, max_leaf_nodes=4, save=Path("m"), out=Path("out")
    )
    assert load("m").get_params()["max_leaf_nodes"] == 4
    assert json.loads((tmp_path / "out" / "result.json").read_text())["nodes"] == 21


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"group": "patient", "time": ["day"]}, "not by several"),
        ({"preset": "random-forest", "shape": "3"}, "--shape is for the deep forest"),
        ({"group": "ward"}, "ward"),
    ],
)
def test_flags_that_cannot_be_followed(flags, message, visits):
    with pytest.raises(InputError, match=message):
        run_forest(["visits.csv"], **flags)


def test_a_column_of_dates_holds_rows_out_by_time(visits, capsys, caplog):
    caplog.set_level("INFO")
    run_forest(["visits.csv"], preset="random-forest", trees=5, jobs=1, drop=["patient"], as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert found["held_out_by"] == "time" and found["accuracy"] < 0.7
    assert "column 'day' holds dates" in caplog.text
