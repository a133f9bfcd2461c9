"""Scenario files and result folders."""

import json
import shutil
import tarfile
import tomllib
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow.parquet as pq
import pytest

from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.report import write_report
from streamtree.sim import Result, simulate
from streamtree.sim.scenario import make_scenario

KEPT = Path(__file__).parent / "kept" / "format-1"
TABLES = ("summary", "nodes", "periods", "history", "events", "positions", "links")
LATER_TABLES = ("classes", "confusion", "predictions")


@pytest.fixture(scope="module")
def result():
    return simulate(KEPT / "scenario.toml")


def test_a_result_of_format_1_opens_whole(result):
    kept, facts = Result.load(KEPT), json.loads((KEPT / "result.json").read_text())
    printed = kept.to_dict()
    for name, row in facts.pop("protocols").items():
        assert row.items() <= printed["protocols"][name].items()
        assert not any(value for key, value in printed["protocols"][name].items() if key not in row)
    assert facts.items() <= (printed | {"format": 1}).items()
    assert printed["baselines"] == {"majority": None, "repeat": None}
    for name in LATER_TABLES:
        assert getattr(kept, name) == getattr(result, name)[:0]
    for name in TABLES:
        assert len(getattr(kept, name)) == len(getattr(result, name)) > 0
        assert set(getattr(kept, name).column_names) == set(getattr(result, name).column_names)


def test_a_result_of_format_1_has_a_page(tmp_path):
    write_report(Result.load(KEPT), tmp_path / "page.html")
    assert "Use" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["format-2", "format-3"])
def test_a_kept_result_opens_whole_and_its_trees_predict_as_they_did(name):
    folder = KEPT.with_name(name)
    kept = Result.load(folder / "out")
    for name in TABLES + LATER_TABLES:
        stored = pq.read_table(folder / "out" / f"{name}.parquet")
        assert getattr(kept, name).select(stored.column_names) == stored
    for case in json.loads((folder / "expected.json").read_text()):
        tree = kept.trees[case["protocol"]][case["node"]]
        assert tree.predict_proba_one(case["row"]) == pytest.approx(case["shares"])
    assert "predicting flood" in kept._repr_html_()
    assert make_scenario(tomllib.loads(kept.scenario)).protocols == ["local", "exact"]


def test_a_saved_result_loads_and_its_scenario_runs_again_the_same(result, tmp_path):
    result.save(tmp_path / "out")
    for other in Result.load(tmp_path / "out"), simulate(tmp_path / "out" / "scenario.toml"):
        assert all(getattr(other, name) == getattr(result, name) for name in TABLES + LATER_TABLES)


def test_a_saved_result_keeps_each_distinct_tree_once(tmp_path):
    result = simulate("sea", rows=4000, nodes=4, protocols=["local", "central"])
    result.save(tmp_path / "out")
    loaded = Result.load(tmp_path / "out")
    X = np.random.default_rng(0).uniform(0, 10, (50, 3))
    for protocol, trees in result.trees.items():
        assert list(loaded.trees[protocol]) == list(trees)
        for node, tree in trees.items():
            assert np.array_equal(
                loaded.trees[protocol][node].predict_proba_many(X), tree.predict_proba_many(X)
            )
    twice = replace(result, trees=dict.fromkeys(result.trees, result.trees["local"]))
    twice.save(tmp_path / "out", overwrite=True)
    with tarfile.open(tmp_path / "out" / "trees.tar.xz") as archive:
        assert len(archive.getnames()) == 4
    assert len({id(tree) for tree in loaded.trees["central"].values()}) == 4


def test_a_large_network_stores_a_sample_of_its_trees_with_the_one_that_is_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("streamtree.sim.results.result._MOST_NODES_WITH_ALL_TREES", 10)
    monkeypatch.setattr("streamtree.sim.results.result._SAMPLED_TREES", 2)
    result = simulate("sea", rows=3000, nodes=12, protocols=["exact"])
    result.save(tmp_path / "run")
    loaded = Result.load(tmp_path / "run")

    shown = result._commonest_tree("exact").node
    assert shown not in (0, 6)
    assert set(loaded.trees["exact"]) == {0, 6, shown}
    assert loaded._commonest_tree("exact").node == shown


def test_labels_that_no_model_file_holds_cost_only_the_trees(tmp_path, caplog):
    y = [Decimal(row % 2) for row in range(40)]
    simulate((np.arange(40.0)[:, None], y), nodes=2, protocols=["local"]).save(tmp_path / "out")
    assert Result.load(tmp_path / "out").trees == {}
    assert "without their trees" in caplog.text


def test_one_flipped_bit_in_any_file_is_refused(result, tmp_path):
    result.save(tmp_path)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        content = path.read_bytes()
        flipped = bytearray(content)
        flipped[len(content) // 2] ^= 1
        path.write_bytes(flipped)
        with pytest.raises(InputError, match="whole"):
            Result.load(tmp_path)
        path.write_bytes(content)
    assert Result.load(tmp_path).summary == result.summary


@pytest.mark.parametrize(("period", "second"), [("2d", "1999-03-03"), (5, "1999-03-06")])
def test_periods_have_dates_only_where_the_rows_do(period, second):
    days = np.arange("1999-03-01", "1999-03-21", dtype="datetime64[D]")
    table = {"day": days.astype(str).tolist(), "x": np.arange(20) % 7, "wet": np.arange(20) % 2}
    settings = {"time": "day", "period": period, "nodes": 1, "protocols": ["local"]}
    result = simulate(table, **settings)
    starts = result.periods["start"].to_pylist()
    assert (result.label, str(starts[1].date()), starts[-1]) == ("wet", second, None)
    counted = simulate(table | {"day": np.arange(20) * 86_400}, **settings)
    assert counted.periods["start"].null_count == len(counted.periods)


def test_version_1_keeps_its_defaults_and_a_result_lists_every_setting():
    stored = tomllib.loads(simulate(version=1, rows=300, nodes=2, settle_periods=0).scenario)
    assert (stored["version"], stored["personal"]) == (3, False)
    assert stored["protocols"] == ["local", "central", "consensus", "exact"]
    assert stored["tree"]["leaf_prediction"] == "nba"
    assert stored["tree"]["grace_period"] == 200
    assert stored["read"]["encoding"] == "utf-8"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("radio", ["lora", {"preset": "802.15.4"}])
def test_an_old_scenario_keeps_its_protocols_and_its_radios_never_sleep(version, radio):
    scenario = make_scenario({"version": version, "radio": radio, "source": "friedman"})
    assert (scenario.version, scenario.radio.listening, scenario.tree) == (3, "always", {})
    forest = make_scenario({"version": version, "model": "forest"})
    assert forest.model_settings()["leaf_prediction"] == ("nba" if version == 1 else "auto")
    assert (forest.tree["tau"], forest.tree["delta"]) == (0.05, 0.01)
    assert "central-packed" in set(make_scenario({}).protocols) - set(scenario.protocols)


def test_listening_is_a_key_and_a_keyword(tmp_path):
    (tmp_path / "a.toml").write_text('version = 2\nradio = "lora"\nlistening = "low-power"')
    small = {"rows": 50, "nodes": 2, "protocols": ["local"], "settle_periods": 0}
    assert 'listening = "low-power"' in simulate(tmp_path / "a.toml", **small).scenario
    for given in ({"listening": "always"}, {"radio": {"listening": "always"}}):
        assert 'listening = "always"' in simulate(tmp_path / "a.toml", **small, **given).scenario
    with pytest.raises(InputError, match="--radio"):
        simulate(listening="low-power")


def test_warnings_are_stored_and_still_logged(tmp_path, caplog):
    wet = np.random.default_rng(0).random(300) < 0.5
    table = {"noise": np.arange(300) % 7, "gauge": 3.0 * wet, "wet": wet}
    simulate(table, nodes=2, period=100, protocols=["local"]).save(tmp_path)
    warnings = json.loads((tmp_path / "result.json").read_text())["warnings"]
    assert warnings == list(Result.load(tmp_path).warnings) == caplog.messages
    assert any("'gauge'" in text for text in warnings)


def test_saving_overwrites_only_on_request_and_only_results(result, tmp_path):
    result.save(tmp_path / "out")
    with pytest.raises(InputError, match="not empty"):
        result.save(tmp_path / "out")
    result.save(tmp_path / "out", overwrite=True)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        result.save(tmp_path / "out", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    "name, content, cause", [("result.json", '{"format": 9}', "format 9"), ("nodes.parquet", "cut", "whole")]
)
def test_a_newer_or_damaged_result_is_refused(tmp_path, name, content, cause):
    shutil.copytree(KEPT, tmp_path / "out")
    (tmp_path / "out" / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        Result.load(tmp_path / "out")


def test_paths_start_from_the_scenario_and_arguments_replace_its_keys(tmp_path):
    (tmp_path / "links.csv").write_text("a,b\nb,c\n")
    scenario = 'version = 1\ntopology = "links.csv"\nrows = 900\n[radio]\nloss = 0.1\nmax_tries = 3\n'
    (tmp_path / "run.toml").write_text(scenario, encoding="utf-8-sig")
    result = simulate(tmp_path / "run.toml", rows=600, loss=0.2, protocols=["local"])
    assert (result.rows, list(result.trees["local"])) == (600, ["a", "b", "c"])
    assert "loss = 0.2" in result.scenario
    assert "max_tries = 3" in result.scenario


def test_an_object_from_python_must_be_given_again(tmp_path):
    class Mine(Node):
        pass

    given = {"topology": nx.path_graph(3), "protocols": ["local", Mine]}
    simulate(rows=500, **given).save(tmp_path / "out")
    for key in given:
        with pytest.raises(InputError, match=f"`{key}` was given from Python"):
            simulate(tmp_path / "out" / "scenario.toml", **given | {key: None})
    assert simulate(tmp_path / "out" / "scenario.toml", **given).rows == 500


@pytest.mark.parametrize(
    "text, cause",
    [
        ("rows = 5", "no `version`"),
        ("version = 4", "version 4"),
        ('version = "1"', "a bare number"),
        ("version = 1\nrows =", "line 2|end of document"),
        ('version = 1\nrows = "many"', "`rows`"),
        ("version = 1\n[radio]\nlos = 0.1", "`los`.*`radio`"),
    ],
)
def test_a_bad_scenario_names_its_key(tmp_path, text, cause):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        simulate(tmp_path / "run.toml")
