import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from typer import Typer
from typer.testing import CliRunner

from streamtree import load
from streamtree._errors import InputError
from streamtree.cli.commands import text

WORDS = {"sea": ["whale", "harbour", "轮船"], "food": ["bread", "oven", "米饭"]}
BOOKS = pd.DataFrame(
    [
        {"shelf": shelf, "blurb": f'A "{words[n % 3]}",\nand {words[(n + 1) % 3]}', "year": 1990 + n}
        for shelf, words in WORDS.items()
        for n in range(12)
    ]
)
COLUMNS = ["--text", "blurb", "--label", "shelf"]


@pytest.fixture(autouse=True)
def books(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    BOOKS.to_csv("books.csv", index=False)


def run(*arguments):
    app = Typer()
    app.command()(text.command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_warnings_are_stored_with_the_result():
    BOOKS.assign(shelf=["maps", *BOOKS.shelf[1:]]).to_csv("new.csv", index=False)
    (warning,) = json.loads(run("books.csv", *COLUMNS, "--test", "new.csv", "--json"))["warnings"]
    assert "'maps'" in warning


def test_dated_texts_are_scored_on_the_latest_quarter():
    dated = BOOKS.assign(printed=pd.date_range("2020-01-01", periods=24)).iloc[::-1]
    dated.loc[18:, "shelf"] = "sea"  # what the words meant before no longer holds
    dated.to_csv("books.csv", index=False)
    found = json.loads(run("books.csv", *COLUMNS, "--json"))
    assert (found["held_out_by"], found["scored_rows"]) == ("time", 6) and found["accuracy"] < 0.5
    assert json.loads(run("books.csv", *COLUMNS, "--json", "--shuffle"))["held_out_by"] == "random"


def test_fit_save_show_and_predict(run_command):
    fitted = run_command("text", "books.csv", *COLUMNS, "--save", "books.model", "--explain", "a whale")
    assert fitted.returncode == 0, fitted.stderr
    assert "precision" in fitted.stdout and "on 6 held-out texts" in fitted.stdout
    assert "whale" in fitted.stdout.partition("sea: ")[2]
    assert load("books.model")._model.forest_share == 24 / 224  # fitted again on all the texts
    Path("new.csv").write_text("id,blurb\n1,Warm bread\n2,轮船\n", encoding="utf-8")
    assert run_command("predict", "books.model", "new.csv").stdout.split() == ["prediction", "food", "sea"]


def test_every_format_gives_the_same_scores():
    BOOKS.to_json("books.jsonl", orient="records", lines=True)
    BOOKS.to_parquet("books.parquet")
    for row in BOOKS.itertuples():
        Path("shelves", row.shelf).mkdir(parents=True, exist_ok=True)
        Path("shelves", row.shelf, f"{row.year}.txt").write_text(row.blurb, encoding="utf-8")
    results = [json.loads(run("shelves", "--test", "shelves", "--json"))]
    for name in ("books.csv", "books.jsonl", "books.parquet"):
        results.append(json.loads(run(name, *COLUMNS, "--test", "books.csv", "--json")))
    assert all(result == results[0] for result in results)
    assert (results[0]["accuracy"], results[0]["macro_f1"], results[0]["scored_rows"]) == (1, 1, 24)


def test_own_stop_words_and_vectors():
    Path("stop.txt").write_text("Whale\nand\n", encoding="utf-8")
    Path("words.vec").write_text("4 2\nwhale 1 0\nharbour 1 0.1\nbread 0 1\noven 0.1 1\n", encoding="utf-8")
    own = ["--stop-words", "stop.txt", "--vectors", "words.vec", "--preset", "rf"]
    result = json.loads(run("books.csv", *COLUMNS, *own, "--explain", "whale harbour", "--json"))
    (why,) = result["explanations"]
    assert why["label"] == "sea" and [word for word, _ in why["words"]] == ["harbour"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--text", "title", "--label", "shelf"], "title"),
        (["--text", "blurb", "--label", "blurb"], "two uses"),
        ([*COLUMNS, "--save", "books.csv"], "overwrite"),
        ([*COLUMNS, "--save", "nowhere/books.model"], "folder that exists"),
        ([*COLUMNS, "--vectors", "books.csv"], "word2vec's format"),
        (["--text", "blurb", "--label-file", "stop.txt", "--test", "books.csv"], "both"),
        ([*COLUMNS, "--jobs", "0"], "jobs"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        run("books.csv", *arguments)


def test_the_example_shelves_its_books(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/sort_books.py"))
    shelves = [line.split(":")[0] for line in capsys.readouterr().out.splitlines() if "(prior" in line]
    assert shelves == ["cookery", "crime", "astronomy", "cookery"]
