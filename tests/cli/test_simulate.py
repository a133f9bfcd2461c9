import json
import re

import numpy as np
import pandas as pd
import pytest

from streamtree import load
from streamtree.cli.commands.simulate import _save_best_model
from streamtree.data import Hyperplane
from streamtree.sim import Result, simulate

KEYS = {"accuracy", "worst_node_accuracy", "global_accuracy", "distinct_trees", "leaves", "bytes"}


def test_stations_from_a_file_to_a_report(run_command, tmp_path):
    humidity = np.random.default_rng(0).uniform(20, 100, 3000).round()
    stations = {
        "Date": np.tile(pd.date_range("2020-01-01", periods=1000), 3),
        "Station": np.repeat(["Hill", "Port", "Vale"], 1000),
        "Humidity": humidity,
        "Rain": np.where(humidity > 70, "Yes", "No"),
        "Amount": (humidity - 70).clip(0),
    }
    pd.DataFrame(stations).to_csv(tmp_path / "stations.csv", index=False)
    columns = "--label", "rain", "--node", "station", "--time", "date", "--drop", "amount"
    done = run_command("simulate", "stations.csv", *columns, "--period", "7d", "--json", "--out", "run")
    printed = json.loads(done.stdout)
    assert (printed["rows"], printed["nodes"], printed["period_s"]) == (3000, 3, 7 * 86_400)
    assert list(printed["protocols"]) == [
        "local",
        "central",
        "central-packed",
        "consensus",
        "exact",
        "sampled",
        "gossip",
    ]
    assert all(row.keys() >= KEYS and row["accuracy"] > 0.9 for row in printed["protocols"].values())
    assert Result.load(tmp_path / "run").to_dict() == printed


def test_one_seed_prints_one_table_whatever_the_hash_seed(run_command, monkeypatch):
    tables = set()
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        tables.add(run_command("simulate", "--rows", 8000, "--nodes", 6, "--loss", 0.2).stdout)
    (table,) = tables
    assert "spectral gap" in table
    assert "exact" in table


@pytest.mark.parametrize("flag, value", [("--topology", "doughnut"), ("--period", "soon")])
def test_a_mistake_is_one_line(run_command, flag, value):
    done = run_command("simulate", flag, value)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert value in done.stderr.splitlines()[-1]


def test_the_saved_model_is_the_best_single_one_and_its_own_score_is_printed(tmp_path, capsys):
    result = simulate("hyperplane", rows=6000, nodes=8, sharing="label-skew", protocols=["local", "exact"])
    assert result.to_dict()["recommended"] == "local"
    assert result.summary["distinct_trees"].to_pylist() == [8, 1]
    _save_best_model(result, tmp_path / "a.model", as_json=False)
    printed = float(re.search(r"scores ([\d.]+)%", capsys.readouterr().out)[1]) / 100
    X, y = Hyperplane(rows=3000, seed=9).arrays()
    saved = np.mean(load(tmp_path / "a.model").predict_many(X) == y)
    assert saved == pytest.approx(printed, abs=0.03)
    assert saved > max(np.mean(tree.predict_many(X) == y) for tree in result.trees["local"].values()) - 0.01


def test_the_advice_is_printed_and_its_tree_saved(run_command, tmp_path):
    flags = "--rows", 3000, "--nodes", 4, "--protocol", "exact", "--labelled", 0.5, "--label-delay", 3
    done = run_command(
        "simulate", *flags, "--no-personal", "--predictions", "--out", "run", "--save", "a.model"
    )
    assert "Use exact" in done.stdout
    assert "periods: 6," in done.stdout
    assert "Baseline, each node's last label" in done.stdout
    assert load(tmp_path / "a.model").predict_one({0: 9.0, 1: 9.0, 2: 5.0}) in (0, 1)
    result = Result.load(tmp_path / "run")
    assert len(result.predictions) == 3000
    assert "personal = false" in result.scenario
