"""Whole nodes on loopback, in one event loop."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import tracemalloc
import zlib
from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from streamtree._errors import InputError
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.fleet.keys import read_key
from streamtree.live.links import mqtt
from streamtree.live.links.delivery import Delivery
from streamtree.live.links.mqtt import AT_LEAST_ONCE, BrokerConnection
from streamtree.live.links.udp import UdpTransport
from streamtree.live.node import host, row_flow
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.live.node.service import run_node
from streamtree.live.node.wiring import Wiring
from streamtree.live.rows.signatures import TopicSigner
from streamtree.live.rows.sources.lines import MOST_LINES_A_READ
from streamtree.protocol.node import replica_of

KEPT = Path(__file__).parent / "kept"
EAGER = {"grace_period": 50, "tau": 0.3}


def lines(n_rows, seed=0):
    """It is wet when the level is high in a north wind, or low in a south wind."""
    rng = np.random.default_rng(seed)
    rows = zip(rng.random(n_rows).round(3), rng.random(n_rows) < 0.3, strict=True)
    return "".join(
        f"{level},{'NS'[int(south)]},{'wet' if (level > 0.5) != south else 'dry'}\n" for level, south in rows
    )


def counted_rows(node):
    return sum(replica_of(node.memory.host.node).account)


def have_one_model(nodes):
    statuses = [node.memory.status() for node in nodes]
    return len({status["model"] for status in statuses}) == 1 and statuses[0]["leaves"] > 1


async def feed_until_one_model(nodes, least_leaves=2):
    for step in range(600):
        if have_one_model(nodes) and nodes[0].memory.status()["leaves"] >= least_leaves:
            return
        for index, node in enumerate(nodes):
            node.append(lines(20, seed=10 * step + index))
            assert not node.task.done(), node.task.exception()
        await asyncio.sleep(0.1)
    pytest.fail(f"no one model: {[node.memory.status() for node in nodes]}")


def test_one_model_despite_loss_a_late_start_and_a_crash_of_the_root(make_fleet, start_node):
    fleet = make_fleet(3, EAGER)

    async def play():
        nodes = [start_node(fleet, index, loss=0.2) for index in range(2)]
        await feed_until_one_model(nodes)
        nodes.append(start_node(fleet, 2, loss=0.2))
        await feed_until_one_model(nodes)
        await nodes[0].until(lambda: sum(node.memory.host.node.spanning_tree.is_root for node in nodes) == 1)
        root = [node.memory.host.node.spanning_tree.is_root for node in nodes].index(True)
        leaves = nodes[root].memory.status()["leaves"]
        await nodes[root].crash()
        nodes[root] = start_node(fleet, root, loss=0.2)
        await feed_until_one_model(nodes, leaves + 1)
        for node in nodes:
            n_rows = len(node.rows_path.read_text().splitlines())
            await node.until(lambda: counted_rows(node) >= n_rows)  # noqa: B023
            assert counted_rows(node) == node.counts["rows"] == n_rows
        assert sum(node.counts["frames_repeated"] for node in nodes) > 0
        for node in nodes:
            await node.stop()

    asyncio.run(play())


def test_a_new_node_has_the_model_for_its_first_row_and_an_idle_fleet_does_not_age(make_fleet, start_node):
    fleet = make_fleet(3, EAGER, period_s=3.0)

    async def play():
        nodes = [start_node(fleet, index) for index in range(2)]
        await nodes[0].until(lambda: all(node.counts["bytes"] for node in nodes))
        await asyncio.sleep(0.8)
        assert [node.memory.host.period for node in nodes] == [0, 0]
        nodes[0].append(lines(200))
        await nodes[1].until(lambda: replica_of(nodes[1].memory.host.node).version.revision)
        nodes.append(start_node(fleet, 2))
        nodes[2].append("0.9,N,\n")
        await nodes[2].until(lambda: nodes[2].counts["rows"] and nodes[2].predictions())
        assert nodes[2].predictions()[0]["prediction"] in ("wet", "dry")
        for node in nodes:
            await node.stop()

    asyncio.run(play())


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_no_row_is_counted_twice_or_lost(make_fleet, start_node, ending):
    fleet = make_fleet(period_s=3600)

    async def play():
        node = start_node(fleet)
        node.append("wind,label,level\nN,dry,1\n")
        await node.until(lambda: node.memory.host.period == 1)
        node.append("S,wet,2\n")
        await node.until(lambda: node.counts["rows"] == 2)
        await getattr(node, ending)()
        node = start_node(fleet)
        node.append("S,wet,3\n")
        await node.until(lambda: node.memory.host.period == 2)
        await node.stop()
        assert (counted_rows(node), node.counts["rows"], node.counts["bad_lines"]) == (3, 3, 0)
        assert [line["id"] for line in node.predictions()] == [1, 2, 3]

    asyncio.run(play())


def test_a_stopping_node_learns_a_pipes_rows_although_nothing_reads_its_output(
    make_fleet, start_node, monkeypatch
):
    monkeypatch.setattr(row_flow, "_MOST_OUTPUT_STALL_S", 0.05)
    (rows, logger), (unread, predictions) = os.pipe(), os.pipe()
    os.write(logger, b"1,N,dry\n" * 6_000)

    async def play():
        node = start_node(make_fleet(), input="-", output="-")
        await node.until(lambda: node.counts["rows"])
        await node.stop()
        assert node.counts["rows_labelled"] == 6_000 >= node.counts["predictions_lost"] > 0

    with (
        os.fdopen(rows) as stdin,
        os.fdopen(predictions, "w") as stdout,
        os.fdopen(logger, "w"),
        os.fdopen(unread),
    ):
        monkeypatch.setattr("sys.stdin", stdin)
        monkeypatch.setattr("sys.stdout", stdout)
        asyncio.run(play())


def test_a_flood_of_rows_waits_for_its_period(make_fleet, start_node, monkeypatch):
    monkeypatch.setattr(host, "MOST_HELD_CELLS", 200)

    async def play():
        node = start_node(make_fleet(period_s=3600))
        node.append(lines(1))
        await node.until(lambda: node.memory.host.period == 1)
        node.append(lines(1_000))
        await node.until(lambda: node.memory.host.is_full)
        await asyncio.sleep(0.05)
        await node.stop()
        assert node.counts["rows"] == 1 + MOST_LINES_A_READ

    asyncio.run(play())


def test_periods_of_many_sizes_leave_no_memory_behind(make_fleet):
    fleet = make_fleet(n_nodes=2)
    node = fleet.kind(fleet.setup(0))
    node.adapt(np.zeros((0, 2)), np.zeros(0, np.int32))  # as a live host does; periods are then counted whole

    def observe(period):
        node.observe(period, np.zeros((5000 + period, 2)), np.zeros(5000 + period, np.int32))
        node.take_requests()

    observe(0)
    tracemalloc.start()
    try:
        for period in range(1, 31):
            observe(period)
        traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
    array_bytes = sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)
    assert array_bytes < 300_000  # a float for each row would be 1.2 MB


def test_a_period_that_is_too_short_for_the_links_is_logged_once(make_fleet, start_node, monkeypatch, caplog):
    monkeypatch.setattr(Delivery, "longest_round_trip_s", lambda delivery: 0.02)

    async def play():
        node = start_node(make_fleet(period_s=0.05))
        node.append(lines(1))
        await node.until(lambda: node.counts["periods_with_slow_links"] > 1)
        await node.stop()

    asyncio.run(play())
    assert caplog.text.count("a round trip takes 0.02 s") == 1


def test_a_budget_hears_of_every_byte(make_fleet, start_node):
    fleet = make_fleet(2)
    fleet = Fleet(replace(fleet.file, deployment=fleet.file.deployment | {"budget": 1e4}), fleet.folder)

    async def play():
        nodes = [start_node(fleet, index) for index in range(2)]
        nodes[0].append(lines(1))
        reports = []
        nodes[0].memory.host.node.bytes_report = reports.append
        await nodes[0].until(lambda: sum(reports) == nodes[0].counts["bytes"] > 500)
        for node in nodes:
            await node.stop()

    asyncio.run(play())


def test_a_running_node_answers_and_keeps_its_name_and_port(make_fleet, start_node):
    fleet = make_fleet()

    async def play():
        node = start_node(fleet)
        await node.until(lambda: hasattr(node.service, "_links"))
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
            for datagram in (b"", bytes(100), bytes(9_000)):
                stranger.sendto(datagram, fleet.addresses[0])
        await node.until(lambda: node.counts["frames_unauthentic"] == 3)
        assert node.service._links._transport._socket.getsockname() == fleet.addresses[0]
        with pytest.raises(InputError, match="running already"):
            await start_node(fleet).task
        status = await asyncio.to_thread(node.memory.folder.ask)
        assert status["period"] == 0  # an idle node does not age
        assert status["running"] and status["counts"]["frames_unauthentic"] == 3
        await node.stop()
        assert node.memory.folder.ask() is None

    asyncio.run(play())


def test_sigterm_is_heard_behind_a_backlog_of_messages(make_fleet, monkeypatch, request):
    def switch_on(self):
        loop = asyncio.get_running_loop()
        for _ in range(10_000):
            loop.call_soon_threadsafe(int)  # as paho's thread hands over each message
        signal.raise_signal(signal.SIGTERM)
        loop.call_later(20, pytest.fail, "the node did not stop")

    for number in (signal.SIGTERM, signal.SIGINT):
        request.addfinalizer(partial(signal.signal, number, signal.getsignal(number)))
    monkeypatch.setattr(host.LiveHost, "switch_on", switch_on)
    memory = memory_in(make_fleet())
    run_node(memory, Wiring(str(memory.folder.path / "rows"), str(memory.folder.path / "predictions")))
    assert memory.folder.state_path.exists()


def test_a_signal_cuts_the_compiling_short(make_fleet, monkeypatch, request):
    def warm_up(kind, deployment):
        signal.raise_signal(signal.SIGINT)
        pytest.fail("it went on compiling")

    for number in (signal.SIGTERM, signal.SIGINT):
        request.addfinalizer(partial(signal.signal, number, signal.getsignal(number)))
    monkeypatch.setattr("streamtree.live.node.service.warm_up", warm_up)
    memory = memory_in(make_fleet())
    run_node(memory, Wiring(str(memory.folder.path / "rows"), str(memory.folder.path / "predictions")))
    assert not memory.folder.is_claimed() and not memory.folder.state_path.exists()


def test_a_node_with_another_protocol_is_shut_out_and_both_sides_say_why(make_fleet, start_node, caplog):
    fleet = make_fleet(3, EAGER)

    async def play():
        odd = start_node(Fleet(replace(fleet.file, protocol="central"), fleet.folder), 0)
        nodes = [start_node(fleet, index) for index in (1, 2)]
        odd.append(lines(500))
        await feed_until_one_model(nodes, 4)
        status = await asyncio.to_thread(nodes[0].memory.folder.ask)
        assert status["neighbours_shut_out"] == {"a": 'protocol is "central" there and "exact" here'}
        assert status["payloads_dropped"] == 0
        await odd.stop()
        nodes.append(start_node(fleet, 0))
        await feed_until_one_model(nodes)
        for node in nodes:
            await node.stop()

    asyncio.run(play())
    assert caplog.text.count("""neighbour 'b': protocol is "exact" there and "central" here""") == 1


def test_a_datagram_that_the_system_refuses_is_counted_and_logged(make_fleet, caplog):
    counts = Counter()

    async def play():
        transport = UdpTransport(make_fleet(2).addresses, 0, print, counts)
        transport.transmit(1, bytes(70_000))
        transport.close()

    asyncio.run(play())
    assert counts == {"frames_unsent": 1} and "cannot send to 127.0.0.1" in caplog.text


# Saved state.


def memory_in(fleet, folder=None):
    return NodeMemory(fleet, 0, NodeFolder(folder or fleet.folder))


def teach(memory, text):
    batches = [batch.labelled for batch in memory.intake.take(text.encode().splitlines())]
    X, y = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    predicted = memory.host.node.predict(X)
    memory.host.node.observe(0, X, y.astype(int))
    replica = replica_of(memory.host.node)
    if memory.fleet.kind.name != "local":
        decision = memory.host.node._decide(
            replica.summarise(replica.decider.due_keys()), memory.counts["rows"]
        )
        replica.apply(decision.update)
        replica.decider.reschedule(decision.due_rows)
    return predicted.tolist()


@pytest.mark.parametrize("protocol", ["local", "exact"])
@pytest.mark.parametrize("adaptive", [False, True])
def test_a_restored_node_goes_on_as_if_it_had_never_stopped(make_fleet, protocol, adaptive):
    fleet = make_fleet(settings=EAGER | {"adaptive": adaptive}, protocol=protocol)
    first = memory_in(fleet)
    for seed in range(8):
        teach(first, lines(100, seed))
    first.save({})
    second = memory_in(fleet)
    assert second.load() and second.status() == first.status() and first.status()["leaves"] > 2
    for seed in range(8, 16):
        drifted = lines(100, seed).replace("N", "x").replace("S", "N").replace("x", "S")
        assert teach(second, drifted) == teach(first, drifted)
    assert second.status() == first.status()


@pytest.mark.parametrize("protocol", ["central", "central-packed", "sampled", "consensus", "gossip"])
def test_every_protocol_teaches_a_neighbour_and_is_saved(make_fleet, start_node, protocol):
    fleet = make_fleet(2, EAGER, protocol=protocol)
    ranges = {"ranges": [(0, 1, False, False), (0, 1, True, False)]}
    fleet = Fleet(replace(fleet.file, deployment=fleet.file.deployment | ranges), fleet.folder)
    X = np.array([[0.95, 0], [0.05, 0]])

    async def play():
        teacher, pupil = (start_node(fleet, index) for index in (1, 0))
        seeds = count()
        await pupil.until(
            lambda: (
                teacher.append(lines(5, next(seeds))) or pupil.memory.host.node.predict(X).tolist() == [1, 0]
            )
        )
        await teacher.stop()
        await pupil.stop()
        return pupil.memory

    saved = asyncio.run(play())
    restored = memory_in(fleet, saved.folder.path)
    assert restored.load()
    assert restored.host.node.predict(X).tolist() == saved.host.node.predict(X).tolist()


@pytest.mark.parametrize(("model", "regression"), [("forest", False), ("tree", True), ("forest", True)])
def test_forests_and_regressors_are_shared_and_restored_with_their_own_counts(
    make_fleet, start_node, model, regression
):
    declared = make_fleet(2)
    settings = EAGER | ({"n_models": 2} if model == "forest" else {})
    deployment = declared.file.deployment | {"model": model, "settings": settings}
    if regression:
        deployment["schema"] = {"features": deployment["schema"]["features"], "regression": True}
    fleet = Fleet(replace(declared.file, deployment=deployment), declared.folder)
    X = np.array([[0.95, 0], [0.05, 0], [0.95, 1]])

    def rows(seed):
        return lines(10, seed).replace("wet", "7.5").replace("dry", "-1") if regression else lines(10, seed)

    async def play():
        teacher, pupil = (start_node(fleet, index) for index in range(2))
        seeds = count()
        await pupil.until(lambda: teacher.append(rows(next(seeds))) or pupil.memory.status()["leaves"] > 2)
        await teacher.stop()
        await pupil.stop()
        return teacher

    teacher = asyncio.run(play())
    restored = memory_in(fleet, teacher.memory.folder.path)
    assert restored.load() and restored.status() == teacher.memory.status()
    assert teacher.predictions()[-1]["prediction"] is not None
    nodes = [memory.host.node for memory in (teacher.memory, restored)]
    summaries = [replica.summarise(replica.keys) for replica in map(replica_of, nodes)]
    assert summaries[0].statistics.any()
    np.testing.assert_array_equal(summaries[0].statistics, summaries[1].statistics)
    assert replica_of(nodes[0]).account == replica_of(nodes[1]).account
    np.testing.assert_array_equal(nodes[0].predict(X), nodes[1].predict(X))
    assert restored.estimator().predict_one({"level": 0.9, "wind": "N"}) is not None


def test_a_state_of_version_1_opens():
    memory = memory_in(Fleet.load(KEPT), KEPT)
    assert memory.load()
    assert sum(replica_of(memory.host.node).account) == 800
    assert memory.status()["leaves"] > 2 and memory.status()["rows_awaiting_labels"] == 1
    assert memory.host.node.predict(np.array([[0.9, 0], [0.1, 0], [0.9, 1]])).tolist() == [1, 0, 0]


def test_a_state_of_version_2_opens_with_its_journal():
    memory = memory_in(Fleet.load(KEPT), KEPT / "version-2")
    assert memory.load()
    assert (memory.counts["rows_labelled"], memory.status()["rows_awaiting_labels"]) == (800 + 50 + 7, 1)
    assert memory.host.node.predict(np.array([[0.9, 0], [0.1, 0], [0.9, 1]])).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda state: state[:-20], "cut short"),
        (lambda state: state[:99] + bytes([state[99] ^ 1]) + state[100:], "damaged"),
        (lambda state: state.replace(b"state 2", b"state 3"), "version 3"),
        (lambda state: b"streamtree node state 1\n" + zlib.compress(b"\x80"), "damaged"),
        (lambda state: b"", "not a node's state"),
    ],
)
def test_a_spoilt_state_is_refused_and_kept(make_fleet, spoil, cause):
    memory = memory_in(make_fleet())
    memory.save({})
    memory.folder.state_path.write_bytes(spoil(memory.folder.state_path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        memory.load()
    assert memory.folder.state_path.exists()


def test_a_state_outlasts_a_change_of_protocol_or_nodes_but_not_of_model(make_fleet):
    memory = memory_in(make_fleet())
    memory.save({})
    assert memory_in(make_fleet(3, protocol="consensus"), memory.folder.path).load()
    assert memory_in(make_fleet(settings=EAGER | {"max_size": 1}), memory.folder.path).load()
    with pytest.raises(InputError, match="adaptive was False and is now True"):
        memory_in(make_fleet(settings={"adaptive": True}), memory.folder.path).load()
    with pytest.raises(InputError, match="another kind of model"):
        memory_in(make_fleet(protocol="local"), memory.folder.path).load()


# MQTT.


def test_one_model_over_mqtt_and_a_restart_of_the_broker(make_fleet, make_broker, start_node):
    broker = make_broker()
    fleet = make_fleet(
        2, EAGER, transport="mqtt", mqtt={"host": "127.0.0.1", "port": broker.port, "tls": False}
    )

    async def play():
        nodes = [start_node(fleet, index) for index in range(2)]
        await feed_until_one_model(nodes)
        broker.stop()
        await nodes[0].until(lambda: not nodes[0].service._broker.is_connected)
        broker.start()
        await feed_until_one_model(nodes, nodes[0].memory.status()["leaves"] + 1)
        for node in nodes:
            await node.stop()

    asyncio.run(play())


def test_a_broker_that_has_stalled_does_not_keep_a_node_from_stopping(make_fleet, monkeypatch):
    pytest.importorskip("paho")
    monkeypatch.setattr(mqtt, "_MOST_CLOSING_S", 0.05)

    async def play(listener):
        fleet = make_fleet(mqtt={"host": "127.0.0.1", "port": listener.getsockname()[1]})
        connection = BrokerConnection(fleet.file.mqtt, fleet.folder, "node", Counter())
        connection.open()
        # It takes the connection, and never answers the TLS handshake.
        with listener.accept()[0]:
            began_s = time.monotonic()
            connection.close()
            assert time.monotonic() - began_s < mqtt._KEEP_ALIVE_S / 2

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        asyncio.run(play(listener))


def test_rows_and_predictions_on_topics_with_tls_and_a_password(
    make_fleet, make_broker, start_node, tmp_path, caplog
):
    if not (shutil.which("openssl") and shutil.which("mosquitto_passwd")):
        pytest.skip("the test of TLS and passwords needs openssl and mosquitto_passwd")
    certificate, key, passwords, password = (
        tmp_path / name for name in ("ca", "key", "passwords", "password")
    )
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "node", "sesame"], check=True)
    password.touch(0o600)
    password.write_text("sesame\n")
    # Started by root, Mosquitto would otherwise become a user who cannot read these.
    broker = make_broker(
        [f"certfile {certificate}", f"keyfile {key}", f"password_file {passwords}", "user root"]
    )
    settings = {"host": "127.0.0.1", "port": broker.port, "username": "node", "password_file": str(password)}
    fleet = make_fleet(mqtt=settings | {"ca_file": str(certificate)})
    signers = {topic: TopicSigner(read_key(fleet.folder / "topics.key"), topic) for topic in ("in", "out")}

    async def play():
        heard = []
        sensor = BrokerConnection(fleet.file.mqtt, fleet.folder, "sensor", Counter())
        sensor.subscribe("out", AT_LEAST_ONCE, heard.append)
        sensor.open()
        node = start_node(fleet, input="mqtt:in", output="mqtt:out")
        await node.until(
            lambda: sensor.publish_frame("in", b"1,N,dry") or node.counts["row_messages_refused"]
        )
        sensor.publish_frame("in", signers["in"].signed(1, b'{"id": "x", "level": 1}'))
        await node.until(lambda: heard)
        assert json.loads(signers["out"].verified(heard[0].payload)[1])["id"] == "x"
        await node.stop()
        sensor.close()

        password.write_text("wrong")
        for keys, cause in [
            ({"ca_file": str(certificate)}, "Not authorized"),
            ({}, "CERTIFICATE_VERIFY_FAILED"),
        ]:
            node = start_node(make_fleet(transport="mqtt", mqtt=settings | keys))
            await node.until(lambda: cause in caplog.text)  # noqa: B023
            await node.stop()

    asyncio.run(play())
