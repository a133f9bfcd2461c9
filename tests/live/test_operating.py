"""What an operator does with a fleet: start it warm, change it, watch it, and use its predictions."""

import asyncio
import copy
import hmac
import shutil
import socket
import ssl
import struct
import sys
import urllib.request
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from streamtree import HoeffdingForestClassifier, HoeffdingTreeClassifier, HoeffdingTreeRegressor, store
from streamtree._errors import InputError
from streamtree.cli.commands import fleet as fleet_command
from streamtree.cli.commands.node import require_unix
from streamtree.live.fleet.file import BrokerSettings, Link, Member
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.fleet.keys import read_key
from streamtree.live.fleet.warm_start import declared_for, start_warm
from streamtree.live.links import control, mqtt, stack
from streamtree.live.links.udp import UdpTransport
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.live.rehearsal.broker import free_ports
from streamtree.live.rows.signatures import TopicSigner
from streamtree.live.survey import survey
from streamtree.protocol.node import replica_of

KEPT = Path(__file__).parent / "kept"
EAGER = {"grace_period": 50, "tau": 0.3}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(control, "_LEAST_PATIENCE_S", 0.3)


def lines(n_rows, seed=0, winds="NS", labels=("dry", "wet")):
    """It is wet when the level is high in a north wind, or low in any other."""
    rng = np.random.default_rng(seed)
    rows = zip(rng.random(n_rows).round(3), rng.choice(list(winds), n_rows), strict=True)
    return "".join(f"{level},{wind},{labels[int((level > 0.3) == (wind == 'N'))]}\n" for level, wind in rows)


def edited(fleet, winds=None, classes=None, settings=None, **keys):
    deployment = copy.deepcopy(fleet.file.deployment)
    if winds:
        deployment["schema"]["features"][1]["categories"] = list(winds)
    if classes:
        deployment["schema"]["classes"] = classes
    deployment["settings"] = deployment["settings"] | (settings or {})
    return Fleet(replace(fleet.file, deployment=deployment, **keys), fleet.folder)


def memory_in(fleet):
    return NodeMemory(fleet, 0, NodeFolder(fleet.folder))


def teach(memory, text):
    """Give a node some lines, and then decide as the root of a fleet would."""
    predictions = memory.take(text.encode().splitlines())
    memory.host.begin_period(lambda: None)
    replica = replica_of(memory.host.node)
    if memory.fleet.kind.name == "exact":
        decision = memory.host.node._decide(replica.summarise(replica.keys), memory.host.period)
        replica.apply(decision.update)
    return predictions


def ask(node, request):
    return asyncio.to_thread(node.memory.folder.ask, request)


# Privacy.


def test_a_recording_of_a_central_fleet_holds_no_reading(make_fleet, start_node, monkeypatch):
    frames, payloads = [], []
    transmit = UdpTransport.transmit
    monkeypatch.setattr(UdpTransport, "transmit", lambda *call: frames.append(call[2]) or transmit(*call))
    fleet = make_fleet(2, protocol="central")
    text = "".join(f"{level},N,dry\n" for level in np.random.default_rng(0).random(200))

    async def play():
        sink, sensor = (start_node(fleet, index) for index in range(2))
        receive = sink.memory.host.receive
        sink.memory.host.receive = lambda sender, payload: (
            payloads.append(payload) or receive(sender, payload)
        )
        sensor.append(text)
        await sink.until(lambda: sum(replica_of(sink.memory.host.node).account) == 200)
        await sink.stop()
        await sensor.stop()

    asyncio.run(play())
    readings = [struct.pack("<f", float(line.split(",")[0])) for line in text.splitlines()]
    assert all(reading in b"".join(payloads) for reading in readings)
    assert not any(reading in b"".join(frames) for reading in readings)


# Changes.


@pytest.mark.parametrize(
    ("protocol", "model", "labels"),
    [
        ("exact", "tree", ("dry", "wet")),
        ("local", "tree", ("dry", "wet")),
        ("exact", "forest", ("dry", "wet")),
        ("exact", "tree", (1, 9)),
    ],
)
def test_new_categories_and_classes_keep_what_was_learned(make_fleet, protocol, model, labels):
    fleet = make_fleet(protocol=protocol)
    fleet.file.deployment.update(model=model, settings=EAGER | ({"n_models": 2} if model == "forest" else {}))
    has_classes = labels[0] == "dry"
    if not has_classes:
        fleet.file.deployment["schema"] = {
            "features": fleet.file.deployment["schema"]["features"],
            "regression": True,
        }
    before = memory_in(edited(fleet))
    for seed in range(10):
        teach(before, lines(100, seed, labels=labels))
    before.save({})
    wider = edited(fleet, "NSEWX", ["dry", "wet", "icy"] if has_classes else None, {"grace_period": 60})
    after = memory_in(wider)
    assert after.load() and after.status() == before.status() and after.status()["leaves"] > 2
    X = np.column_stack([np.linspace(0, 1, 200), np.arange(200) % 2])
    assert np.isclose(after.host.node.predict(X), before.host.node.predict(X), atol=0.1).mean() > 0.98
    replica = replica_of(after.host.node)
    assert replica.account == replica_of(before.host.node).account
    replica_of(memory_in(wider).host.node).restore(replica.snapshot())

    new = "icy" if has_classes else 30
    for seed in range(10):
        teach(after, lines(50, seed, labels=labels) + lines(50, seed, "X", (new, new)))
    assert after.take([b"0.5,X,"])[0].prediction == (new if has_classes else pytest.approx(new, abs=3))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"winds": "ENS"}, "the categories of 'wind' no longer begin with"),
        ({"classes": ["wet"]}, "the classes no longer begin with"),
        ({"settings": {"leaf_prediction": "mc"}}, "leaf_prediction was"),
    ],
)
def test_an_edit_that_cannot_be_kept_is_refused_by_name_while_the_node_runs(
    make_fleet, start_node, edit, cause
):
    fleet = make_fleet()

    async def play():
        node = start_node(fleet)
        await node.until(node.memory.folder.state_path.exists)
        with pytest.raises(InputError, match=cause):
            await start_node(edited(fleet, **edit)).task
        await node.stop()

    asyncio.run(play())


def test_a_state_of_the_last_release_can_be_changed_once_it_has_been_saved_again(tmp_path):
    fleet = Fleet.load(shutil.copytree(KEPT, tmp_path / "kept"))
    with pytest.raises(InputError, match="run this release once with the old"):
        memory_in(edited(fleet, "NSE")).load()
    memory = memory_in(fleet)
    memory.load()
    memory.save({})
    wider = memory_in(edited(fleet, "NSE"))
    assert wider.load() and wider.status()["model"] == memory.status()["model"]


def test_consensus_goes_on_between_nodes_that_count_different_fleets(make_fleet, start_node):
    newer = make_fleet(3, EAGER, protocol="consensus")
    older = edited(newer, nodes=newer.file.nodes[:2], links=newer.file.links[:1])

    async def play():
        nodes = [start_node(older, 0), start_node(newer, 1), start_node(newer, 2)]
        nodes[0].append(lines(3_000))  # so the others can split only by its counts
        await nodes[2].until(lambda: nodes[2].memory.status()["leaves"] > 1)
        await nodes[0].until(lambda: len({node.memory.status()["model"] for node in nodes}) == 1)
        for node in nodes:
            await node.stop()
            assert node.memory.host.node.payloads_dropped == 0

    asyncio.run(play())


def test_a_fleet_of_six_is_changed_by_rolling_restarts(make_fleet, start_node, caplog):
    first = make_fleet(6, EAGER, period_s=0.1)
    (port,) = free_ports(1, socket.SOCK_DGRAM)

    def ring(members):
        names = [member.name for member in members]
        pairs = zip(names, names[1:] + names[:1], strict=True)
        return {"nodes": tuple(members), "links": tuple(Link(between=pair) for pair in pairs)}

    members = [*first.file.nodes, Member(name="g", address=f"127.0.0.1:{port}")]
    first = edited(first, **ring(members[:6]))
    second = edited(first, settings={"grace_period": 80}, **ring([members[0], *members[2:]]))
    third = edited(second, "NSE")
    nodes, fed, leaves, seeds = {}, Counter(), Counter(), count()

    def start(fleet, name):
        path = fleet.folder / f"{name}.csv"
        nodes[name] = start_node(fleet, fleet.index_of(name), input=str(path))
        nodes[name].rows_path = path

    async def flow(n_periods):
        for _ in range(n_periods):
            for name, node in nodes.items():
                node.append(lines(10, next(seeds)))
                fed[name] += 10
            await asyncio.sleep(0.1)
            for name, node in nodes.items():
                assert node.memory.status()["leaves"] >= leaves[name]
                leaves[name] = node.memory.status()["leaves"]

    async def play():
        for name in first.names:
            start(first, name)
        await flow(15)
        await nodes.pop("b").stop()
        for fleet in (second, third):
            for name in fleet.names:
                if name in nodes:
                    await nodes[name].stop()
                start(fleet, name)
                await flow(2)
        await flow(15)
        for name, node in nodes.items():
            await node.until(lambda: sum(replica_of(node.memory.host.node).account) == fed[name])  # noqa: B023
        await nodes["a"].until(lambda: len({node.memory.status()["model"] for node in nodes.values()}) == 1)
        for node in nodes.values():
            assert not (await ask(node, "save"))["neighbours_shut_out"]
            assert node.memory.host.node.payloads_dropped == 0
        for node in nodes.values():
            await node.stop()

    caplog.set_level("INFO")
    asyncio.run(play())
    assert leaves["g"] > 2 and "the model pauses" in caplog.text


@pytest.mark.parametrize("odd", ["wire version", "name"])
def test_both_sides_name_another_wire_version_or_fleet_and_go_on_predicting(
    make_fleet, start_node, monkeypatch, odd
):
    fleet = make_fleet(2)

    async def play():
        nodes = [start_node(fleet, 0)]
        await nodes[0].until(nodes[0].memory.folder.state_path.exists)
        monkeypatch.setattr(stack, "WIRE_VERSION", stack.WIRE_VERSION + (odd == "wire version"))
        nodes.append(start_node(edited(fleet, name="other") if odd == "name" else fleet, 1))
        for node in nodes:
            node.append(lines(5))
            await node.until(lambda: node.counts["rows"] == 5)  # noqa: B023
        for node in nodes:
            assert f"{odd} is " in (await ask(node, "health"))["problems"]["shut_out"]
        assert set(await ask(nodes[0], "fleet")) == {"a", "b"}
        for node in nodes:
            await node.stop()

    asyncio.run(play())


def test_a_neighbour_that_does_not_encrypt_is_named(make_fleet, start_node, caplog):
    fleet = make_fleet(2)
    key = hmac.digest(read_key(fleet.folder / "fleet.key"), b"streamtree frames 1\0test", "sha256")
    hello = struct.pack("!BHH8s8sQ", 1, 1, 0, b"12345678", bytes(8), 1)

    async def play():
        node = start_node(fleet)
        await node.until(node.memory.folder.state_path.exists)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as old:
            old.sendto(hello + hmac.digest(key, hello, "sha256")[:16], fleet.addresses[0])
        await node.until(lambda: "'b': wire version is 1 (not encrypted) there" in caplog.text, 5)
        await node.stop()

    asyncio.run(play())


# A warm start.


@pytest.mark.parametrize("kind", [HoeffdingTreeClassifier, HoeffdingTreeRegressor, HoeffdingForestClassifier])
def test_a_warm_node_first_predicts_as_the_saved_model_and_then_goes_on(make_fleet, tmp_path, kind):
    labels = (1.0, 9.0) if kind is HoeffdingTreeRegressor else ("wet", "dry")
    cells = [line.split(",") for line in lines(3_000, winds="SN", labels=labels).splitlines()]
    X = {"level": np.array([float(row[0]) for row in cells]), "wind": [row[1] for row in cells]}
    model = kind(**EAGER | ({"n_models": 2} if kind is HoeffdingForestClassifier else {}))
    model.learn_many(X, [type(labels[0])(row[2]) for row in cells])
    cold = make_fleet(settings=EAGER)
    if kind is HoeffdingTreeRegressor:
        cold.file.deployment["schema"] = {
            "features": cold.file.deployment["schema"]["features"],
            "regression": True,
        }
    store.save(model, cold.folder / "start.model")
    fleet = Fleet(declared_for(cold.folder / "start.model", cold.file), cold.folder)
    memory, twin = memory_in(fleet), memory_in(fleet)
    for each in (memory, twin):
        start_warm(each.host.node, fleet)
    first = memory.take([f"{level},{wind},".encode() for level, wind, _ in cells[:300]])
    expected = list(model.predict_many({name: column[:300] for name, column in X.items()}))
    assert [line.prediction for line in first] == (
        pytest.approx(expected, abs=1e-4) if labels[0] == 1 else expected
    )
    replica = replica_of(memory.host.node)
    assert replica.version == replica_of(twin.host.node).version and sum(replica.account) == 0

    leaves = memory.status()["leaves"]
    for seed in range(5):
        teach(memory, lines(200, seed, labels=labels))
    assert memory.status()["leaves"] >= leaves > 2 and sum(replica.account) == 1_000
    assert memory.status()["errors"]["model"] < memory.status()["errors"]["repeat"] / 4
    replica_of(twin.host.node).restore(replica.snapshot())


def test_a_model_of_other_features_is_refused(make_fleet, tmp_path):
    model = HoeffdingTreeClassifier()
    model.learn_one({"depth": 1.0}, "dry")
    store.save(model, tmp_path / "other.model")
    with pytest.raises(InputError, match="the model's features are"):
        declared_for(tmp_path / "other.model", make_fleet().file)


# Health.


@pytest.mark.parametrize("transport", ["udp", "mqtt"])
def test_fleet_status_names_a_stopped_node_a_silent_sensor_and_a_model_behind(
    make_fleet, start_node, request, transport, capsys
):
    keys = {}
    if transport == "mqtt":
        keys["mqtt"] = {
            "host": "127.0.0.1",
            "port": request.getfixturevalue("make_broker")().port,
            "tls": False,
        }
    fleet = make_fleet(4, EAGER, period_s=0.2, transport=transport, **keys)
    # Only one node's folder is at hand, as on its own machine. Through a broker, none is.
    states = fleet.folder / "here"
    states.mkdir()
    if transport == "udp":
        (states / "node-a").symlink_to(fleet.states / "node-a")
    seeds = count()
    # The readings say nothing of these labels, which come in runs.
    runs = [
        "".join(lines(8, seed + 9 * at, labels=[label] * 2) for at, label in enumerate(["dry", "wet"] * 2))
        for seed in range(9)
    ]

    async def feed(nodes, is_broken):
        for period in range(1_000):
            nodes[0].append(lines(32, next(seeds)))
            nodes[2].append(runs[period % 9] if is_broken() else lines(32, next(seeds)))
            for node in () if is_broken() else (nodes[1], nodes[3]):
                node.append(lines(32, next(seeds)))
            await asyncio.sleep(0.2)

    async def play():
        nodes = [start_node(fleet, index) for index in range(4)]
        feeding = asyncio.create_task(feed(nodes, nodes[3].task.done))
        await nodes[3].until(lambda: nodes[3].memory.host.period >= 8)
        assert [node["problems"] for node in await asyncio.to_thread(survey, fleet, states)] == [{}] * 4
        assert 0 < nodes[1].counts["status_bytes"] < 6_000
        await nodes[3].crash()
        await asyncio.sleep(9 * 0.2)
        found = await asyncio.to_thread(survey, fleet, states)
        assert [list(node["problems"]) for node in found] == [
            [],
            ["silent_sensor"],
            ["behind_baseline"],
            ["stopped"],
        ]
        assert (await ask(nodes[2], "health"))["problems"]["silent_neighbours"] == "no answer from 'd'"
        assert await asyncio.to_thread(status_exit) == 4
        feeding.cancel()
        for node in nodes[:3]:
            await node.stop()

    def status_exit():
        with pytest.raises(SystemExit) as ended:
            fleet_command.status(fleet.folder, states)
        return ended.value.code

    asyncio.run(play())
    assert "b: its sensor is silent" in capsys.readouterr().out


def test_drift_shows_and_a_steady_stream_raises_nothing(make_fleet):
    memory = memory_in(make_fleet(settings=EAGER))
    for seed in range(30):
        teach(memory, lines(50, seed))
        assert not (memory.status()["drift"] or memory.problems())
    teach(memory, lines(30, labels=("wet", "dry")))
    assert memory.status()["drift"]


def test_metrics_are_served_at_the_address_and_names_stay_text(make_fleet, start_node):
    parser = pytest.importorskip("prometheus_client.parser")
    name = 'a"} 1\nforged 2'
    fleet = make_fleet()
    fleet = edited(fleet, nodes=(replace(fleet.file.nodes[0], name=name),))
    address = f"127.0.0.1:{free_ports(1, socket.SOCK_STREAM)[0]}"

    def scrape():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{address}/metrics", timeout=10) as page:
            return page.read().decode()

    async def play():
        node = start_node(fleet, metrics=address)
        node.append(lines(100))
        await node.until(lambda: node.counts["rows"] == 100)
        page = await asyncio.to_thread(scrape)
        await node.stop()
        return page

    samples = [
        sample
        for family in parser.text_string_to_metric_families(asyncio.run(play()))
        for sample in family.samples
    ]
    assert {sample.labels["node"] for sample in samples} == {name}
    assert {sample.name: sample.value for sample in samples}["streamtree_rows_total"] == 100
    with pytest.raises(OSError):
        scrape()


# Predictions.


def test_a_class_comes_with_its_probability_model_and_missing_readings(make_fleet):
    memory = memory_in(make_fleet(settings=EAGER))
    for seed in range(10):
        teach(memory, lines(100, seed))
    sure, blank = memory.take([b"0.9,N,", b"nan,,"])
    assert (sure.prediction, sure.missing, blank.missing) == ("wet", (), ("level", "wind"))
    assert sure.probability > 0.9 and sure.probability >= blank.probability >= 0.5
    assert (sure.model, sure.model_version) == (memory.status()["model"], memory.status()["model_version"])


def test_a_forecast_has_both_times_and_an_interval_that_holds_nine_labels_in_ten(make_fleet):
    columns = {"label": "level", "time": ["at"], "forecast": {"horizon_s": 120, "interval_s": 60}}
    schema = {"features": [{"name": "level"}], "regression": True}
    memory = memory_in(make_fleet(schema=schema, input=columns))
    levels = np.random.default_rng(0).normal(size=1_500).round(3)
    times = np.datetime64("2030-01-01T00:00") + np.arange(len(levels))
    text = [f"{at},{level}\n" for at, level in zip(times, levels, strict=True)]
    found = [
        line for start in range(0, 1_500, 100) for line in teach(memory, "".join(text[start : start + 100]))
    ]
    assert (found[1].time, found[1].forecast_time) == ("2030-01-01T00:01:00Z", "2030-01-01T00:03:00Z")
    held = [line.low <= level <= line.high for line, level in zip(found[300:], levels[302:], strict=False)]
    assert np.mean(held) == pytest.approx(0.9, abs=0.03)


def test_a_csv_file_of_two_columns_keeps_them(make_fleet, start_node):
    fleet = make_fleet()
    (fleet.folder / "0.predictions").write_text("id,prediction\n")

    async def play():
        node = start_node(fleet, as_csv=True)
        node.append(lines(1))
        await node.until(lambda: node.counts["rows"])
        await node.stop()
        assert node.predictions_path.read_text() == "id,prediction\n1,\n"

    asyncio.run(play())


# Set-ups that would go wrong in silence.


@pytest.mark.parametrize(
    ("topic", "settings", "cause"),
    [
        ("$share/g/rows", {}, "shared subscription"),
        ("a\tb", {}, "control character"),
        ("rows", {"topic_prefix": "a\tb"}, "control character"),
        ("rows", {"password_file": "fleet.key"}, "needs a username"),
        ("rows", {"certificate_file": "fleet.toml"}, "chmod 600"),
    ],
)
def test_a_bad_topic_or_credential_is_refused(make_fleet, start_node, topic, settings, cause):
    pytest.importorskip("paho")
    fleet = make_fleet(mqtt={"host": "127.0.0.1", "port": free_ports(1, socket.SOCK_STREAM)[0]} | settings)
    (fleet.folder / "fleet.toml").chmod(0o644)

    async def play():
        with pytest.raises(InputError, match=cause):
            await start_node(fleet, input=f"mqtt:{topic}").task

    asyncio.run(play())


def test_an_authority_of_ones_own_needs_no_key_usage(tmp_path, monkeypatch):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13 on
    monkeypatch.setattr(ssl, "create_default_context", lambda cafile: strict)
    context = mqtt._tls_context(BrokerSettings(host="localhost", ca_file="ca"), tmp_path)
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert context.check_hostname and context.verify_mode == ssl.CERT_REQUIRED


def test_an_open_state_folder_is_closed_and_windows_is_refused(tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    with NodeFolder(tmp_path).claimed():
        assert tmp_path.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="Linux or macOS"):
        require_unix()


def test_lost_messages_an_old_topic_and_a_twin_are_dealt_with(make_fleet, make_broker, start_node, caplog):
    broker = make_broker(["allow_anonymous true", "max_queued_messages 5", "log_type unsubscribe"])
    fleet = make_fleet(mqtt={"host": "127.0.0.1", "port": broker.port, "tls": False})
    signer = TopicSigner(read_key(fleet.folder / "topics.key"), "old")

    async def play():
        sensor = mqtt.BrokerConnection(fleet.file.mqtt, fleet.folder, "sensor", Counter())
        sensor.open()
        node = start_node(fleet, input="mqtt:old")
        await node.until(
            lambda: sensor.publish_frame("old", b"unsigned") or node.counts["row_messages_refused"]
        )
        await node.stop()
        for serial in range(1, 21):
            await sensor.publish_prediction("old", signer.signed(serial, b"1,N,dry"))
        await sensor.finish_publishing()
        node = start_node(fleet, input="mqtt:old")
        await node.until(lambda: node.counts["rows"] >= 5)
        await sensor.publish_prediction("old", signer.signed(21, b"1,N,dry"))
        await node.until(lambda: node.counts["row_messages_missed"], 5)
        assert node.counts["rows"] + node.counts["row_messages_missed"] == 21
        await node.stop()

        node = start_node(fleet, input="mqtt:new")
        await node.until(lambda: "streamtree-test-a old" in broker._log_path.read_text(), 5)
        twin = mqtt.BrokerConnection(fleet.file.mqtt, fleet.folder, "streamtree-test-a", Counter())
        twin.open()
        await node.until(lambda: "under this node's name" in caplog.text, 5)
        await node.stop()
        twin.close()
        sensor.close()

    asyncio.run(play())
