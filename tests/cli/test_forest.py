import json

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import f1_score

from streamtree._errors import InputError
from streamtree.cli.forest import command
from streamtree.cli.scoring import ClassifierScores

X = np.random.default_rng(0).random((160, 4)).round(3)
y = X[:, 0] > 0.5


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
