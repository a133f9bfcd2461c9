"""Each warning comes when it should, and clean data gets none."""

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from streamtree.cli.options import Command
from streamtree.data.io.tables import load_dataset
from streamtree.data.sources import iter_rows, load_rows
from streamtree.forest.inputs import TableReader
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "at": pd.date_range("2022-06-01", periods=400, freq="h"),
            "temp": random.normal(5, 9, 400).round(1),
            "pressure": random.uniform(999, 1030, 400).round(),
            "rain": random.exponential(3, 400).round(1) * (random.random(400) < 0.2),
            "y": random.choice(["a", "b"], 400),
        }
    )


def test_a_clean_log_gets_no_warning(frame, caplog):
    build_world(make_scenario({"source": frame, "time": "at", "nodes": 2}))
    TableReader().fit(frame.drop(columns="y"))
    assert not caplog.messages


@pytest.mark.parametrize("year", [1970, 2085])
def test_a_stray_clock_is_named(frame, caplog, tmp_path, year):
    frame.loc[70, "at"] = pd.Timestamp(year, 1, 1)
    frame.to_csv(tmp_path / "log.csv", index=False)
    load_rows(tmp_path / "log.csv", time="at")
    (message,) = caplog.messages
    assert f"line 72: the time {year}-01-01" in message and "(1 row so" in message


@pytest.mark.parametrize(
    ("value", "rows"), [(-9999, [7]), (-200, [7, 8, 9]), (6553.5, [7]), (-5555, [7, 8, 9])]
)
def test_a_sentinel_is_named_once(frame, caplog, tmp_path, value, rows):
    frame = frame.drop(columns="at")
    frame.loc[rows, ["temp", "pressure"]] = value
    frame.to_csv(tmp_path / "log.csv", index=False)
    list(iter_rows([tmp_path / "log.csv"] * 2))
    load_dataset(tmp_path / "log.csv")
    assert len(caplog.messages) == 2
    for message in caplog.messages:
        assert "'temp', 'pressure'" in message and message.endswith(f"--missing {value}")


def test_runs_are_seen_within_each_node(frame, caplog):
    node = np.arange(400) % 2
    frame = frame.assign(node=node, y=(np.arange(400) // 40 + node) % 2)
    load_rows(frame, label="y", node="node", time="at")
    (message,) = caplog.messages
    assert "come in runs" in message


def test_many_leaks_make_one_warning(frame, caplog):
    load_rows({f"copy{number}": frame["y"] for number in range(60)} | {"y": frame["y"]})
    (message,) = caplog.messages
    assert "and 52 more each give the label away" in message


def test_a_flag_for_one_value_given_twice(caplog):
    app = typer.Typer()

    @app.command(cls=Command)
    def run(seed: int = 0, drop: list[str] | None = None, json: bool = False):
        print(seed)

    arguments = ["--seed", "1", "--drop", "a", "--drop", "b", "--json", "--json", "--seed=2"]
    assert CliRunner().invoke(app, arguments).stdout == "2\n"
    assert caplog.messages == ["--seed takes one value and was given 2 times; the last, '2', is used"]
