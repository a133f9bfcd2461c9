"""Rows and predictions on a real broker's topics."""

import asyncio
import socket
from collections import Counter

import pytest

from streamtree.live.links import mqtt
from streamtree.live.links.mqtt import AT_LEAST_ONCE, BrokerConnection, Message
from streamtree.live.rows.signatures import TopicSigner
from streamtree.live.rows.sources import topic
from streamtree.live.rows.sources.lines import MOST_LINES_A_READ
from streamtree.live.rows.sources.topic import Topic


def settings(port):
    return {"host": "127.0.0.1", "port": port, "tls": False, "sign_topics": False}


async def subscribed(node):
    await node.until(lambda: getattr(node.service, "_broker", None) and node.service._broker.is_connected)
    await asyncio.sleep(0.05)
    await node.until(lambda: not node.service._broker._unanswered)
    return node


async def publish(broker, texts, qos=1):
    from paho.mqtt.publish import multiple

    await asyncio.to_thread(multiple, [("in", text, qos) for text in texts], "127.0.0.1", broker.port)


def test_long_messages_are_read_or_refused_and_block_no_others(
    make_fleet, make_broker, start_node, monkeypatch
):
    for module in (mqtt, topic):
        monkeypatch.setattr(module, "MOST_MESSAGE_BYTES", 100_000)
    broker = make_broker()

    async def play():
        node = await subscribed(start_node(make_fleet(mqtt=settings(broker.port)), input="mqtt:in"))
        long = f'{{"level": 1, "note": "{"x" * 80_000}"}}'
        await publish(broker, [long, 2 * long] * 25 + ['{\n  "level": 2,\n  "wind": "S"\n}'])
        await node.until(lambda: node.counts["rows"] == 26)
        await node.stop()
        assert (node.counts["row_messages_refused"], node.counts["bad_lines"]) == (25, 0)

    asyncio.run(play())


def test_a_backlog_that_does_not_fit_in_memory_comes_again(make_fleet, make_broker, start_node, monkeypatch):
    monkeypatch.setattr(topic, "_MOST_WAITING_BYTES", 20_000)
    broker = make_broker()
    fleet = make_fleet(mqtt=settings(broker.port))

    async def play():
        await (await subscribed(start_node(fleet, input="mqtt:in"))).stop()
        await publish(broker, ["1,N,dry\n" * 1_000] * 6, qos=2)
        node = start_node(fleet, input="mqtt:in")
        await node.until(lambda: node.counts["rows"] >= 6_000)
        await node.stop()
        assert node.counts["rows"] == 6_000 and node.service._broker._connection > 1

    asyncio.run(play())


def test_a_broker_that_has_forgotten_the_node_is_reported(make_fleet, make_broker, start_node):
    broker = make_broker()
    fleet = make_fleet(mqtt=settings(broker.port))

    async def sessions_lost():
        node = await subscribed(start_node(fleet, input="mqtt:in"))
        await node.stop()
        return node.counts["broker_sessions_lost"]

    assert [asyncio.run(sessions_lost()) for _ in range(2)] == [0, 0]
    broker.stop()
    broker.start()
    assert asyncio.run(sessions_lost()) == 1


def test_predictions_that_the_broker_denies_are_counted(
    make_fleet, make_broker, start_node, tmp_path, caplog
):
    (tmp_path / "acl").write_text("topic readwrite in\n")
    # Started by root, Mosquitto would otherwise become a user who cannot read the file.
    broker = make_broker(["allow_anonymous true", f"acl_file {tmp_path / 'acl'}", "user root"])

    async def play():
        node = await subscribed(start_node(make_fleet(mqtt=settings(broker.port)), output="mqtt:out"))
        node.append("1,N,dry\n" * 50)
        await node.until(lambda: node.counts["rows"] == 50)
        await node.stop()
        assert node.counts["predictions_lost"] == 50 and "on out: Not authorized" in caplog.text

    asyncio.run(play())


def test_a_subscription_that_is_ignored_or_refused_is_counted(make_fleet, monkeypatch, caplog):
    pytest.importorskip("paho")
    monkeypatch.setattr(mqtt, "_MOST_WAIT_FOR_SUBSCRIPTION_S", 0.3)
    counts = Counter()

    async def stubborn_broker(reader, writer):
        async def packet():
            _, length = await reader.readexactly(2)
            return await reader.readexactly(length)

        await packet()
        writer.write(bytes([0x20, 3, 0, 0, 0]))  # CONNACK
        await packet()
        writer.write(bytes([0x90, 4, *(await packet())[:2], 0, 0x87]))  # SUBACK: not authorised
        writer.close()

    async def play():
        async with await asyncio.start_server(
            stubborn_broker, "127.0.0.1", 0, family=socket.AF_INET
        ) as server:
            fleet = make_fleet(mqtt=settings(server.sockets[0].getsockname()[1]))
            connection = BrokerConnection(fleet.file.mqtt, fleet.folder, "node", counts)
            connection.subscribe("in", AT_LEAST_ONCE, print)
            connection.open()
            for _ in range(3_000):
                if counts["subscriptions_refused"]:
                    break
                await asyncio.sleep(0.01)
            connection.close()

    asyncio.run(play())
    assert counts == {"subscriptions_unanswered": 1, "subscriptions_refused": 1}
    assert "has not answered the subscription to in" in caplog.text and "Not authorized" in caplog.text


class FakeBroker:
    def __init__(self):
        self.acknowledged = []

    def subscribe(self, name, qos, on_message):
        self.on_message = on_message

    def deliver(self, identifier, payload, again=False):
        self.on_message(Message(payload, len(payload), 1, identifier, again, 0))

    def acknowledge(self, messages):
        self.acknowledged += [message.identifier for message in messages]


@pytest.mark.parametrize("signer", [None, TopicSigner(bytes(32), "in")])
def test_a_message_that_comes_again_gives_only_the_lines_that_were_not_taken(signer):
    texts = [b"one", b"row\n" * MOST_LINES_A_READ, b"one"]
    payloads = [signer.signed(serial, text) if signer else text for serial, text in enumerate(texts)]
    broker, counts = FakeBroker(), Counter()
    first = Topic(broker, "in", signer, counts)
    for identifier in (0, 1):
        broker.deliver(identifier, payloads[identifier])
    assert len(asyncio.run(first.read())) == MOST_LINES_A_READ
    acknowledge = first.receipt()
    assert broker.acknowledged == []
    acknowledge()
    assert broker.acknowledged == [0]

    second = Topic(broker, "in", signer, counts)
    second.seek([first.progress()])
    for identifier, payload in enumerate(payloads):
        broker.deliver(identifier, payload, again=True)
    assert (asyncio.run(second.read()), counts) == ([b"row\n", b"one"], {})


def test_a_topic_takes_only_signed_messages_and_each_once_over_a_restart():
    signer = TopicSigner(bytes(32), "in")
    broker, counts = FakeBroker(), Counter()
    first = Topic(broker, "in", signer, counts)
    forged = [
        b"plain",
        TopicSigner(b"1" * 32, "in").signed(9, b"x"),
        TopicSigner(bytes(32), "b").signed(9, b"x"),
    ]
    for identifier, payload in enumerate([*forged, *[signer.signed(5, b"one\ntwo")] * 2]):
        broker.deliver(identifier, payload)
    assert (asyncio.run(first.read()), counts["row_messages_refused"]) == ([b"one\n", b"two"], 4)
    second = Topic(broker, "in", signer, counts)
    second.seek([first.position()])
    broker.deliver(3, signer.signed(5, b"one\ntwo"))
    broker.deliver(4, signer.signed(6, b"three"))
    assert asyncio.run(second.read()) == [b"three"]
