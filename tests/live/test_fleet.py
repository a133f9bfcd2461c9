"""The fleet's file, and the commands that write, run and rehearse it."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import tomllib
from collections import Counter

import numpy as np
import pytest

import streamtree
from streamtree._errors import InputError
from streamtree.cli.app import main
from streamtree.cli.commands.fleet import _print_comparison
from streamtree.live.fleet.declaring import declare, write_fleet
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.fleet.keys import read_key
from streamtree.live.fleet.sample import read_sample
from streamtree.live.links.mqtt import BrokerConnection
from streamtree.live.node.folder import NodeFolder
from streamtree.live.rehearsal.broker import free_ports
from streamtree.live.rehearsal.script import Script
from streamtree.live.rows.intake import Intake
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world
from streamtree.stream.settings import RegressionSettings


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `streamtree` in this process, and returns its exit status or its error."""
    monkeypatch.chdir(tmp_path)
    on_sigterm = signal.getsignal(signal.SIGTERM)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["streamtree", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    yield run
    signal.signal(signal.SIGTERM, on_sigterm)


@pytest.fixture
def log(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["ID;Date;Site;Level;Sky"]
    for row in range(90):
        level = f"{rng.random():.2f}".replace(".", ",")
        lines.append(
            f"r{row};{row // 3 + 1:02}.01.2024;{'xyz'[row % 3]};{level};{rng.choice(['dry', 'wet'])}"
        )
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    return tmp_path / "log.csv"


def test_init_declares_what_the_simulator_ran(command, tmp_path):
    (tmp_path / "run.toml").write_text(
        'version = 2\nsource = "sea"\nrows = 500\nnodes = 7\n[tree]\ntau = 0.2\n'
    )
    assert command("fleet init run.toml --out f --period 10s --weights best-constant") == 0
    fleet = Fleet.load(tmp_path / "f")
    scenario = {"source": "sea", "rows": 500, "nodes": 7, "tree": {"tau": 0.2}, "weights": "best-constant"}
    world = build_world(make_scenario(scenario))
    assert (fleet.file.period_s, fleet.kind.name, fleet.addresses[6]) == (10, "exact", ("127.0.0.1", 7406))
    assert fleet.deployment.schema == world.deployment.schema and fleet.deployment.settings["tau"] == 0.2
    assert fleet.deployment.spectrum == pytest.approx(world.deployment.spectrum)
    for setup in world.setups:
        ours = fleet.setup(setup.index)
        assert dict(zip(map(fleet.numbers.index, ours.neighbours), ours.weights, strict=True)) == dict(
            zip(setup.neighbours, setup.weights, strict=True)
        )

    key = tmp_path / "f" / "fleet.key"
    assert key.stat().st_mode & 0o777 == 0o600
    assert read_key(key).hex() not in (tmp_path / "f" / "fleet.toml").read_text()
    assert "not empty" in command("fleet init run.toml --out f")
    key.chmod(0o640)
    assert "chmod 600" in command("node f/fleet.toml --name 0")


def test_init_writes_out_a_forests_settings(command, tmp_path):
    assert command("fleet init sea --rows 100 --model Forest --out f") == 0
    deployment = Fleet.load(tmp_path / "f").deployment
    assert deployment.model == "forest"
    assert {"n_models": 10, "grace_period": 100, "delta": 1e-4}.items() < deployment.settings.items()


def test_init_takes_a_numeric_label(command, log, tmp_path):
    assert command(f"fleet init {log} --label Level --drop Date --regression --nodes 2 --out f") == 0
    deployment = Fleet.load(tmp_path / "f").deployment
    assert deployment.schema.regression
    assert deployment.settings["tau"] == RegressionSettings.tau


def test_a_node_makes_of_a_raw_log_what_the_simulator_does(command, log, tmp_path):
    flags = "--node site --time date --lags 2 --horizon 1d --topology line"
    assert command(f"fleet init log.csv --out f {flags}") == 0
    fleet = Fleet.load(tmp_path / "f" / "fleet.toml")
    (batch,) = Intake(fleet, fleet.index_of("y"), Counter()).take(log.read_bytes().splitlines())

    keys = {"node": "site", "time": "date", "lags": 2, "horizon": "1d", "drop": "id", "topology": "line"}
    rows = build_world(make_scenario({"source": str(log), **keys})).rows
    own = rows[rows.node == rows.node_names.index("y")]
    assert batch.ids[:2] == ["r1", "r4"]
    np.testing.assert_array_equal(batch.X, own.X)
    np.testing.assert_array_equal(batch.labelled.y, own.y[own.labelled])


def series(times, name="a", copies=1):
    """Lines of a log whose readings all differ, each sent `copies` times a tenth of a second apart."""
    times = np.array(times, "datetime64[ms]")
    return [
        f"{at + 100 * copy},{name},{place * 7 % 11}.5,{place}"
        for place, at in enumerate(times)
        for copy in range(copies)
    ]


def minutes(n_rows, step):
    return np.datetime64("2024-10-27T00:00") + step * np.arange(n_rows)


WORKING_DAYS = np.busday_offset("2024-01-01", np.arange(60))
# Berlin's clocks go back from 03:00 to 02:00 on this day.
CLOCK_BACK = [*minutes(12, 15), *minutes(60, 15)[8:]]


@pytest.mark.parametrize("lines_a_read", [1, 1_000])
@pytest.mark.parametrize(
    ("lines", "keys"),
    [
        (series(minutes(40, 1), copies=3), {"horizon": "2"}),
        (series(minutes(40, 1), copies=3), {}),
        (sorted(series(minutes(40, 10)) + series(minutes(400, 1), "b")), {"horizon": "20min"}),
        (series(np.datetime64("2015-01") + np.arange(70)), {"horizon": "1", "lags": 36}),
        (series(WORKING_DAYS), {"horizon": "1d"}),
        (series(CLOCK_BACK), {"horizon": "1h", "read": {"time_zone": "Europe/Berlin"}}),
    ],
    ids=["repeats", "repeats without a horizon", "two rates", "months", "working days", "summer time"],
)
def test_a_nodes_lags_and_labels_are_those_of_the_whole_log(tmp_path, lines, keys, lines_a_read):
    (path := tmp_path / "log.csv").write_text("\n".join(["at,site,level,y", *lines, ""]))
    keys = {"source": str(path), "time": "at", "node": "site", "label": "y", "lags": 2} | keys
    scenario = make_scenario(keys | {"regression": True, "topology": "line", "protocols": ["exact"]})
    world, columns = read_sample(scenario, None)
    fleet = write_fleet(declare(world, columns), tmp_path / "fleet")
    intake = Intake(Fleet.load(fleet.folder), fleet.index_of("a"), Counter())
    lines = [line.encode() for line in lines]
    reads = (lines[start : start + lines_a_read] for start in range(0, len(lines), lines_a_read))
    batches = [batch for read in reads for batch in intake.take(read)]

    rows = world.rows
    own = rows[(rows.node == rows.node_names.index("a")) & rows.labelled]
    assert len(own) > 30 and not np.isnan(own.X[-1]).any()
    np.testing.assert_array_equal(np.concatenate([batch.labelled.X for batch in batches]), own.X)
    np.testing.assert_array_equal(np.concatenate([batch.labelled.y for batch in batches]), own.y)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"periods": 1}, "unknown field `periods`"),
        ({"period_s": 0}, "period_s"),
        ({"protocol": "raft"}, "no protocol"),
        ({"links": []}, "no chain of links"),
        ({"links": [{"between": ["a", "c"]}]}, "no node 'c'"),
        ({"links": [{"between": ["a", "a"]}]}, "to itself"),
        ({"transport": "mqtt"}, r"\[mqtt\]"),
        ({"nodes": [{"name": "a"}, {"name": "a"}]}, "two nodes have the name"),
        ({"nodes": [{"name": "a"}]}, "needs an address"),
        ({"nodes": [{"name": "a", "address": "0.0.0.0:7400"}]}, "no one machine's"),
        ({"nodes": [{"name": "a", "address": "pi"}]}, "not an IP address"),
        ({"input": {"forecast": {"lags": 1}}}, "lags"),
        ({"input": {"label": "level"}}, "a feature too"),
        ({"input": {"id": "label"}}, "both the id and the label"),
        ({"input": {"columns": ["level", "level", "label"]}}, "two columns named 'level'"),
        ({"input": {"read": {"encoding": "utf-16"}}}, "give it UTF-8"),
        ({"schema": {"features": [{"name": "x"}]}}, "needs its `classes`"),
        ({"schema": {"features": [{"name": "x"}], "classes": [1, "1"]}}, "two classes '1'"),
        ({"schema": {"features": [{"name": "x"}] * 2, "classes": [1]}}, "two features named 'x'"),
        (
            {"schema": {"features": [{"name": "x", "categories": ["a", "a"]}], "classes": [1]}},
            "two categories",
        ),
    ],
)
def test_a_bad_edit_is_refused_by_name(make_fleet, keys, cause):
    with pytest.raises(InputError, match=cause):
        make_fleet(2, **keys)


def test_a_later_version_is_refused(make_fleet):
    path = make_fleet().folder / "fleet.toml"
    assert tomllib.loads(path.read_text())["version"] == 1
    path.write_text(path.read_text().replace("version = 1", "version = 2", 1))
    with pytest.raises(InputError, match="version 2"):
        Fleet.load(path)


def test_a_password_never_leaves_the_machine_in_the_clear(make_fleet):
    pytest.importorskip("paho")
    fleet = make_fleet(mqtt={"host": "hub.invalid", "tls": False, "username": "a", "password_file": "p"})

    async def prepare():
        BrokerConnection(fleet.file.mqtt, fleet.folder, "a", Counter())

    with pytest.raises(InputError, match="in the clear"):
        asyncio.run(prepare())


def test_any_name_is_one_folder(tmp_path):
    assert NodeFolder.of(tmp_path, "../x").path.resolve().parent == tmp_path


def test_a_rehearsals_labels_are_as_late_as_the_simulators():
    world = build_world(make_scenario({"source": "sea", "rows": 20, "nodes": 1, "label_delay": 3}))
    records = [json.loads(line) for line in Script(world).lines(0, 0).splitlines()]
    assert [(record["id"], "label" in record) for record in records[2:5]] == [
        (2, False),
        (0, True),
        (3, False),
    ]


def test_a_process_predicts_at_once_answers_and_stops_on_sigterm(command, tmp_path, capsys):
    (port,) = free_ports(1, socket.SOCK_DGRAM)
    assert command(f"fleet init sea --rows 100 --out f --address 127.0.0.1:{port} --protocol local") == 0
    assert "has no state" in command("node f --name 0 --status")
    with NodeFolder.of(tmp_path / "f" / "state", "0").claimed():
        assert "still starting" in command("node f --name 0 --status")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "streamtree", "node", "f", "--name", "0"], **pipes) as node:
        try:
            answers = []
            for line in (b"1,1,1,1\n", b"nonsense\n2,2,2,\n"):
                node.stdin.write(line)
                node.stdin.flush()
                answers.append(json.loads(node.stdout.readline()))
            assert [(line["id"], line["prediction"]) for line in answers] == [(1, None), (2, 1)]
            assert command("node f --name 0 --status --save now.model") in (0, 4)
            assert json.loads(capsys.readouterr().out)["counts"]["bad_lines"] == 1
            node.terminate()
            assert node.wait(60) == 0
            assert b"stopped after 2 rows" in node.stderr.read()
        finally:
            node.kill()
    assert streamtree.load(tmp_path / "now.model").predict_one({0: 1, 1: 1, 2: 1}) == 1
    assert command("node f --name 0 --status") == 3


def test_a_rehearsal_ends_as_the_simulator_does(command, capsys):
    assert command("fleet rehearse sea --rows 6000 --nodes 2 --pace 0.1 --json") == 0
    found = json.loads(capsys.readouterr().out)
    live = found["protocols"]["exact"]
    assert (live["distinct_trees"], live["rows_counted"]) == (1, 6000)
    assert live["accuracy"] == pytest.approx(found["simulated"]["exact"]["accuracy"], abs=0.08)
    # A live node's shared model learns only as a period begins, so this score depends on the machine's load.
    assert 0.3 < live["shared_accuracy"] < live["accuracy"]
    assert live["bytes"] > live["payload_bytes"] > 0
    _print_comparison(found)
    assert f"{live['accuracy']:.2%}" in capsys.readouterr().out
