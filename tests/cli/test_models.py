"""`streamtree predict` and `streamtree show`, on each kind of model."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

from streamtree import HoeffdingTreeClassifier, load, save
from streamtree._errors import InputError
from streamtree.cli.commands import evaluate, forest, predict, show
from streamtree.cli.commands import text as text_command
from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier
from streamtree.text import TextForestClassifier
from streamtree.tree.rules import to_rules

KEPT = Path(__file__).parents[1] / "store" / "models"
CLASSIFIERS = [path for path in sorted(KEPT.glob("*.model")) if "forest" in path.name or "tree" in path.name]

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {"heat": RANDOM.choice([10, 20.5, 30, np.nan], 900), "zip": RANDOM.choice(["01", "02", "NA"], 900)}
)
Y = np.where((X.zip == "01") | (X.heat > 25), "dry", "=wet")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(RandomForestClassifier(5, random_state=0).fit(X, Y), "forest.model")
    X[:40].assign(id=[f"{row:03}" for row in range(40)])[["zip", "id", "heat"]].to_csv(
        "rows.csv", index=False
    )


def run(*arguments):
    app = typer.Typer()
    for module in (evaluate, forest, predict, show, text_command):
        app.command(module.__name__.rpartition(".")[2])(module.command)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    "training",
    [
        ["forest", "--preset", "random-forest", "--trees", 5],
        ["forest", "--trees", 5, "--max-layers", 1, "--jobs", 1],
        ["evaluate"],
        ["evaluate", "--lags", 1],
        ["text", "--text", "Böe", "--trees", 5],
    ],
)
def test_a_model_remembers_how_its_file_was_read(training):
    wind = RANDOM.choice(["ruhig", "stürmisch"], 900)
    clean = pd.DataFrame({"heat": X.heat, "Böe": wind, "y": np.where(X.heat.isna(), "wet", "dry")})
    clean.to_csv("clean.csv", index=False)
    clean.to_csv("export.txt", index=False, sep="!", decimal=",", na_rep="99", encoding="cp1252")
    flags = ["--separator", "!", "--decimal", ",", "--missing", "99", "--encoding", "cp1252"]
    run(*training, "export.txt", *flags, "--save", "m")
    expected = run("predict", "m", "export.txt", "--proba", *flags)
    assert run("predict", "m", "export.txt", "--proba") == expected
    assert run("predict", "m", "clean.csv", "--proba") == expected


@pytest.mark.parametrize("name", ["forecast_format_2", "forecast_format_3"])
def test_a_kept_forecast_takes_a_raw_log(name):
    expected = json.loads((KEPT / f"{name}.json").read_text(encoding="utf-8"))
    Path("log.csv").write_text(expected["log"])
    found = json.loads(run("predict", KEPT / f"{name}.model", "log.csv", "--json"))
    assert found["predictions"] == pytest.approx(expected["result"], abs=1e-5)


def test_show_spells_out_control_characters(tmp_path):
    tree = HoeffdingTreeClassifier()
    tree.learn_one({"x": 1.0}, "\x1b[2Jred")
    save(tree, tmp_path / "escape.model")
    for flags in [], ["--graphviz"], ["--leaves"]:
        shown = run("show", str(tmp_path / "escape.model"), *flags)
        assert "\x1b" not in shown and "\\x1b[2Jred" in shown


def test_csv_with_kept_columns_and_probabilities():
    printed = run("predict", "forest.model", "rows.csv", "--proba", "--keep", "id")
    table = pd.read_csv(io.StringIO(printed), dtype={"id": str})
    assert table.columns.tolist() == ["id", "prediction", "p(=wet)", "p(dry)"] and table.id[7] == "007"
    assert table.prediction.tolist() == np.where(Y[:40] == "dry", "dry", "'=wet").tolist()
    assert table.iloc[:, 2:].to_numpy() == pytest.approx(load("forest.model").predict_proba(X[:40]))
    assert run("predict", "forest.model", "rows.csv", "--proba", "--keep", "id", "--out", "out.csv") == ""
    assert Path("out.csv").read_text(encoding="utf-8") == printed


def test_standard_input_and_a_mistake_in_the_real_command(run_command):
    done = run_command("predict", "forest.model", "-", "--json", stdin="heat;zip\n20,5;01\n;NA\n")
    assert json.loads(done.stdout) == {"rows": 2, "classes": ["=wet", "dry"], "predictions": ["dry", "=wet"]}
    done = run_command("show", "rows.csv")
    assert done.returncode == 1 and done.stdout == ""
    assert done.stderr == "error: cannot load rows.csv: it is not a streamtree model file\n"


@pytest.mark.parametrize("name", ["plain.csv", "plain.svm"])
def test_a_model_of_unnamed_columns_takes_them_in_order(name):
    rows = np.eye(4, 5)
    save(ExtraTreesClassifier(3).fit(rows, [5, 6, 7, 8]), "plain.model")
    np.savetxt("plain.csv", rows, delimiter=",")
    dump_svmlight_file(rows, np.zeros(4), "plain.svm")
    assert json.loads(run("predict", "plain.model", name, "--json"))["predictions"] == [5, 6, 7, 8]


def test_svmlight_that_counts_from_1_is_refused_by_a_model_that_counts_from_0():
    save(ExtraTreesClassifier(3).fit([[1, 1], [2, 1]], [0, 1]), "plain.model")
    Path("plain.svm").write_text("0 0:2 1:1 2:1\n")
    assert run("predict", "plain.model", "plain.svm").split() == ["prediction", "1"]
    Path("plain.svm").write_text("0 1:2 2:1\n")
    with pytest.raises(InputError, match="the features 0 to 1, and the file 1 to 2"):
        run("predict", "plain.model", "plain.svm")


def test_a_hoeffding_tree():
    save(tree := HoeffdingTreeClassifier(grace_period=50), "tree.model")
    with pytest.raises(InputError, match="learned no rows yet"):
        run("predict", "tree.model", "rows.csv")
    tree.prequential(X, Y)
    save(tree, "tree.model")
    found = json.loads(run("predict", "tree.model", "rows.csv", "--json", "--proba"))
    assert found["probabilities"] == pytest.approx(tree.predict_proba_many(X[:40]))
    assert tree.n_leaves > 1 and run("show", "tree.model").endswith(f"\n{tree.to_rules()}\n")


def test_a_text_model():
    texts, model = ["whale and wave", "bread, butter", ""], KEPT / "text_forest.model"
    pd.DataFrame({"id": [1, 2, 3], "blurb": texts}).to_csv("books.csv", index=False)
    found = json.loads(run("predict", model, "books.csv", "--text", "blurb", "--json", "--proba"))
    assert found["probabilities"] == pytest.approx(load(model).predict_proba(texts))


def test_show_gives_a_glance_and_then_any_tree():
    save(forest := ExtraTreesClassifier(3, random_state=0).fit(np.eye(9), np.arange(9)), "tall.model")
    glance = run("show", "tall.model")
    assert "trees         3\n" in glance and glance.endswith(f"\n{to_rules(forest._freeze().tree(0), 3)}\n")
    assert json.loads(run("show", "tall.model", "--tree", 2, "--json"))["rules"].count("(100%)") == 9
    assert run("show", "tall.model", "--graphviz", "--max-depth", 1).count("->") == 2


@pytest.mark.parametrize("path", CLASSIFIERS, ids=lambda path: path.stem)
def test_every_kind_of_model_is_shown(path):
    found = json.loads(run("show", path, "--json"))
    assert found["model"] == type(load(path)).__name__ and found["rules"]
    assert "classes" not in found if "regressor" in path.stem else len(found["classes"]) > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "forest.model", "narrow.csv"], "no column 'zip'"),
        (["predict", "forest.model", "rows.csv", "--keep", "name"], "no column 'name'"),
        (["predict", "forest.model", "-", "--keep", "id"], "not standard input"),
        (["predict", "forest.model", "rows.csv", "--text", "id"], "--text is for text models"),
        (["predict", "forest.model", "rows.csv", "--out", "./rows.csv"], "would overwrite"),
        (["predict", "forest.model", "rows.csv", "--out", "."], "a folder that exists"),
        (["predict", "forest.model", "rows.csv", "--out", "nowhere/out.csv"], "a folder that exists"),
        (["predict", KEPT / "drit.model", "rows.csv"], "DRITReducer, which is not a classifier"),
        (["show", "forest.model", "--tree", 5], "numbered from 0 to 4"),
        (["show", KEPT / "hoeffding_tree.model", "--tree", 1], "a single tree"),
        (["show", "forest.model", "--json", "--graphviz"], "choose one"),
    ],
)
def test_mistakes_are_named(arguments, message):
    Path("narrow.csv").write_text("heat,id\n1,2\n")
    with pytest.raises(InputError, match=message):
        run(*arguments)


FLAGS = pd.DataFrame({"heat": [1.5, 1.5, 2.5, 2.5] * 100, "open": [True, False] * 200})


@pytest.mark.parametrize("kind", ["bool", "boolean", "category", "str"])
def test_true_and_false_are_read_however_the_model_met_them(kind):
    rows, labels = FLAGS.astype({"open": kind}), np.where(FLAGS.open, "in", "out")
    save(RandomForestClassifier(5, random_state=0).fit(rows, labels), "flags.model")
    FLAGS.to_csv("flags.csv", index=False)
    FLAGS.to_parquet("flags.parquet")
    FLAGS.to_json("flags.jsonl", orient="records", lines=True)
    Path("upper.csv").write_text(Path("flags.csv").read_text().upper())
    for name in ("flags.csv", "upper.csv", "flags.parquet", "flags.jsonl"):
        assert run("predict", "flags.model", name).split()[1:] == labels.tolist(), name


def test_a_word_among_true_and_false_is_refused():
    save(RandomForestClassifier(5).fit(FLAGS, FLAGS.open), "flags.model")
    Path("flags.csv").write_text("heat,open\n1,True\n1,\n1,ajar\n")
    with pytest.raises(InputError, match="line 4, column 'open': 'ajar'"):
        run("predict", "flags.model", "flags.csv")


class TestPlainTexts:
    @pytest.fixture(autouse=True)
    def inbox(self):
        model = TextForestClassifier(random_state=0).fit(["whale wave", "sea"] * 2 + ["bread"], [*"ssssf"])
        model._text_column = "blurb"
        save(model, "text.model")
        Path("inbox").mkdir()
        for name, text in {"a.txt": 'Blurb\n"A whale,\n', "b": "\ufeffBread, bread", "c.txt": " \n"}.items():
            Path("inbox", name).write_text(text, encoding="utf-8")

    def predicted(self, *arguments):
        return run("predict", "text.model", *arguments).replace("\\", "/").split()

    def test_each_file_is_named_and_empty_ones_are_counted(self, caplog):
        expected = ["file,prediction", "inbox/a.txt,s", "inbox/b,f", "inbox/c.txt,s"]
        assert self.predicted("inbox") == self.predicted("inbox/*", "--keep", "file") == expected
        assert "1 of 3 texts are empty" in caplog.text
        found = json.loads(run("predict", "text.model", "inbox/b", "--json", "--keep", "text"))
        assert found["kept"] == {"file": [str(Path("inbox/b"))], "text": ["Bread, bread"]}

    def test_files_beside_subfolders_are_not_lost(self):
        Path("inbox/old").mkdir()
        Path("inbox/old/d.txt").write_text("bread")
        assert self.predicted("inbox", "--keep", "label")[3:] == ["inbox/c.txt,,s", "inbox/old/d.txt,old,f"]

    def test_a_table_may_still_be_named_txt(self):
        Path("table.txt").write_text("id\tBlurb\n1\tbread\n2\twhale\n")
        Path("titled.txt").write_text("New books\n\n" + Path("table.txt").read_text())
        assert self.predicted("table.txt") == self.predicted("titled.txt", "--format", "csv")
        assert self.predicted("table.txt") == ["prediction", "f", "s"]

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["rows.csv"], "rows.csv is a table, among"),
            (["--keep", "id"], "no column 'id'"),
            (["--out", "inbox/b"], "would overwrite"),
        ],
    )
    def test_mistakes_are_named(self, arguments, message):
        with pytest.raises(InputError, match=message):
            self.predicted("inbox", *arguments)

    def test_units_and_lines_of_spaces_are_no_texts(self):
        Path("units.csv").write_text("id,blurb,price,by,shelf\n,,$,,\n1,bread,2.5,A,f\n2,whale,3,B,s\n")
        assert self.predicted("units.csv", "--keep", "id") == ["id,prediction", "1,f", "2,s"]
        Path("one.csv").write_text('blurb\nbread\n   \n\n""\n" "\nbread\n \n')
        assert self.predicted("one.csv") == ["prediction", "f", "s", "s", "f"]
