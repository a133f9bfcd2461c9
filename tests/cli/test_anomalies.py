import csv
import io
import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from streamtree import AnomalyDetector
from streamtree.cli.app import main
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.report import recommend, write_report
from streamtree.sim import Result, simulate, sweep

COLUMNS = ["--anomalies", "--node", "pump", "--time", "t"]


def pumps(n_steps=300, seed=0):
    """Three pumps at their own levels. In the last one, `flow` parts from `power` for ten steps."""
    random = np.random.default_rng(seed)
    t, pump = np.divmod(np.arange(3 * n_steps), 3)
    power = random.normal(size=len(t))
    is_faulty = (pump == 2) & (t >= n_steps - 30) & (t < n_steps - 20)
    return {
        "t": t,
        "pump": np.array(["a", "<b>", "c"])[pump],
        "power": power + 100 * pump,
        "flow": power + 0.1 * random.normal(size=len(t)) + 1.5 * is_faulty,
        "heat": random.normal(size=len(t)),
        "mode": random.choice(["auto", "hand"], len(t)),
        "fault": is_faulty.astype(int),
    }


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(pa.table(pumps()), "log.csv")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamtree", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert not stopped.value.code, printed.err
        return printed.out

    return run


def test_a_label_only_scores_and_each_node_is_watched_as_if_alone(run, tmp_path):
    found = json.loads(run("evaluate", "log.csv", *COLUMNS, "--label", "fault", "--json", "--out", "out"))
    blind = json.loads(run("evaluate", "log.csv", *COLUMNS, "--drop", "fault", "--json"))
    assert found["roc_auc"] > 0.98
    assert (blind["roc_auc"], blind["alarms"]) == (None, found["alarms"])
    assert [node["roc_auc"] is None for node in found["nodes"]] == [True, True, False]
    assert "&lt;b&gt;" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("command", [["evaluate"], ["simulate", "--protocol", "exact", "--period", "30"]])
def test_a_saved_detector_follows_each_node_through_a_shuffled_file(run, command):
    run(*command, "log.csv", *COLUMNS, "--drop", "fault", "--save", "m.model")
    assert json.loads(run("show", "m.model", "--json"))["columns"] == ["power", "flow", "heat"]
    later = pa.table(pumps(50, seed=1))
    pyarrow.csv.write_csv(later.take(np.random.default_rng(0).permutation(150)), "later.csv")
    rows = list(csv.DictReader(io.StringIO(run("predict", "m.model", "later.csv", "--keep", "fault"))))
    alarms = {
        fault: np.mean([row["alarm"] == "True" for row in rows if row["fault"] == fault]) for fault in "01"
    }
    assert alarms["0"] < 0.15 < 0.85 < alarms["1"]


@pytest.mark.parametrize("protocol", ["local", "exact"])
def test_a_live_node_scores_each_row_at_once_across_periods_and_a_restart(run, tmp_path, caplog, protocol):
    run("fleet", "init", "log.csv", *COLUMNS, "--label", "fault", "--protocol", protocol, "--out", "plant")
    fleet = Fleet.load(tmp_path / "plant")
    lines = [line for line in (tmp_path / "log.csv").read_bytes().splitlines() if b'"c"' in line]
    memory = NodeMemory(fleet, fleet.names.index("c"), NodeFolder(fleet.folder))
    found = memory.take(lines[:100])
    memory.host.begin_period(save=lambda: None)
    found += memory.take(lines[100:200])
    memory.save({})
    memory = NodeMemory(fleet, fleet.names.index("c"), NodeFolder(fleet.folder))
    memory.load()
    found += memory.take(lines[200:])
    alone = AnomalyDetector().prequential(
        {name: pumps()[name][2::3] for name in ("power", "flow", "heat", "mode")}
    )
    np.testing.assert_allclose([line.prediction for line in found], alone, atol=1e-3)
    assert all(line.alarm and line.blamed in ("power", "flow") for line in found[270:280])
    assert memory.status()["counts"]["alarms"] == (alone > 1).sum()
    assert "WARNING" not in caplog.text


def test_sharing_helps_a_late_node_and_the_result_is_stored_whole(tmp_path):
    log = pa.table(pumps())
    log = log.filter((log["pump"].to_numpy() != "c") | (log["t"].to_numpy() >= 262))
    settings = {"node": "pump", "time": "t", "period": 20, "topology": "line", "anomalies": True}
    result = simulate(log, label="fault", **settings)
    found = result.to_dict()["protocols"]
    assert found["exact"]["roc_auc"] > found["local"]["roc_auc"] + 0.01
    assert found["exact"]["bytes"] < found["central"]["bytes"]
    assert recommend(result).caveats[0].startswith("Sharing helps")
    assert not result.warnings
    result.save(tmp_path / "out")
    loaded = Result.load(tmp_path / "out")
    assert loaded.summary == result.summary
    assert loaded.trees["exact"]["c"].alarm_one({"power": 0})
    crash = {"kind": "crash", "nodes": ["a"], "at": 10}
    blind = simulate(log, drop=["fault"], protocols=["local", "exact"], faults=[crash], **settings)
    write_report(blind, tmp_path / "page.html")
    assert "nothing shows whether sharing helps" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"protocols": ["gossip"]}, "gossip needs rows that have a label"),
        ({"label_delay": 3}, "no --label-delay"),
        ({"model": "forest"}, "leave out --model"),
        ({"false_alarm_rate": 5.0}, "false_alarm_rate must be a share"),
        ({"anomalies": False, "false_alarm_rate": 0.1}, "needs --anomalies"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        simulate("sea", rows=100, nodes=2, **{"anomalies": True} | settings)


def test_protocols_that_pack_rows_and_sweeps_look_for_anomalies_too(tmp_path):
    pyarrow.csv.write_csv(pa.table(pumps()), tmp_path / "log.csv")
    settings = {"source": str(tmp_path / "log.csv"), "anomalies": True, "label": "fault", "node": "pump"}
    settings |= {"protocols": ["central-packed", "sampled"], "sweep": {"seeds": 1, "period": [90, 300]}}
    swept = sweep(settings | {"drop": ["t"]}, tmp_path / "swept", n_jobs=1)
    assert min(swept.table["roc_auc"].to_pylist()) > 0.9
    write_report(swept, tmp_path / "page.html")
    assert "has a ROC AUC of 0.9" in (tmp_path / "page.html").read_text("utf-8")


def test_a_node_in_the_wrong_unit_is_named_and_its_detector_goes_on():
    faults = [{"kind": "sensor", "nodes": [3], "columns": [1], "effect": "scale", "at": 2}]
    result = simulate("sea", anomalies=True, rows=3000, nodes=6, protocols=["local", "exact"], faults=faults)
    assert [(one["node"], one["column"], one["since"]) for one in result.suspects] == [("3", "1", 2)]
    alone, sharing = (row["alarms"] for row in result.nodes.to_pylist() if row["node"] == "3")
    assert sharing == pytest.approx(alone, rel=0.2)
