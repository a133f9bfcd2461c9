"""The connection to an MQTT broker, and the transport that carries frames as its messages."""

import asyncio
import logging
import socket
import ssl
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from streamtree._errors import InputError
from streamtree.live.fleet.file import BrokerSettings
from streamtree.live.fleet.keys import check_private, read_secret
from streamtree.live.limits import Complaints

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
AT_MOST_ONCE = 0
# QoS 2 would be less safe, as paho confirms such a message to the broker before it hands it over.
AT_LEAST_ONCE = 1
# The node checks this itself. Told of a Maximum Packet Size, a broker drops longer messages in silence, and
# Mosquitto 2.0 never frees their places among the unacknowledged ones.
MOST_MESSAGE_BYTES = 16 * 2**20
# MQTT's Receive Maximum. It is high, so that a burst waits here, and not in the broker's short queue.
MOST_UNACKNOWLEDGED = 10_000

_MOST_WAITING_MESSAGES = 512  # each way
_KEEP_ALIVE_S = 30
_MOST_RECONNECT_DELAY_S = 30
_MOST_CLOSING_S = 3
_MOST_WAIT_FOR_SUBSCRIPTION_S = 10
# For so long the broker keeps the rows that come for a node that is away.
_SESSION_S = 7 * 86_400
# The broker's reason for ending a connection when another client connects under the same identifier.
_SESSION_TAKEN_OVER = 0x8E

_log = logging.getLogger("streamtree")


class Message(NamedTuple):
    """A message from the broker. Unless its `qos` is 0, whoever gets it must acknowledge it."""

    payload: bytes  # empty if `size` is above `MOST_MESSAGE_BYTES`
    size: int
    qos: int
    identifier: int
    is_duplicate: bool  # whether the broker may have sent it before
    connection: int  # how many connections had ended before the one that it came on


class _Subscription(NamedTuple):
    qos: int
    on_message: Callable[[Message], None]


class BrokerConnection:
    """An MQTT 5 client that keeps reconnecting, in a thread of paho's. Messages are handed to the event loop.

    Whatever the broker refuses is logged, and counted in `counts`. With `keeps_session`, the broker keeps
    the subscriptions, and their messages, while the client is away.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        folder: Path,
        client_id: str,
        counts: Counter[str],
        keeps_session: bool = True,
    ) -> None:
        try:
            from paho.mqtt import client as paho
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise InputError(
                f"MQTT needs paho-mqtt; run: {sys.executable} -m pip install paho-mqtt"
            ) from None
        check_topic(settings.topic_prefix)
        try:
            settings.host.encode("idna")  # In paho's thread this error would end the thread for good.
        except UnicodeError:
            raise InputError(f"the broker's host, {settings.host!r}, is no name or address") from None
        self.expects_session = False  # whether the broker should have kept rows for this client
        self.on_connected: Callable[[], None] = lambda: None
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._subscriptions: dict[str, _Subscription] = {}
        self._room = threading.Semaphore(_MOST_WAITING_MESSAGES)
        self._is_closing = False
        self._counts = counts
        self._complaints = Complaints()
        self._session_s = _SESSION_S if keeps_session else 0
        self._former_topics: set[str] = set()
        self._connected_at_s: float | None = None
        self._connection = 0
        self._redelivery_asked_in = -1
        self._unanswered: dict[int, str] = {}  # the topics of subscriptions, by their packet identifiers
        self._unconfirmed: dict[int, str] = {}  # and those of published predictions

        client = self._client = paho.Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5, manual_ack=True
        )
        client.max_queued_messages_set(_MOST_WAITING_MESSAGES)
        client.reconnect_delay_set(max_delay=_MOST_RECONNECT_DELAY_S)
        client.on_socket_open = _send_without_delay
        client.on_connect = self._connected
        client.on_connect_fail = self._failed
        client.on_disconnect = self._disconnected
        client.on_subscribe = self._subscribed
        client.on_publish = self._published
        client.on_message = self._heard
        if settings.tls:
            client.tls_set_context(_tls_context(settings, folder))
        if settings.username is None and settings.password_file is not None:
            raise InputError("[mqtt] has a password_file, so it needs a username too")
        if settings.username is not None:
            client.username_pw_set(settings.username, _password(settings, folder))

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    def subscribe(self, topic: str, qos: int, on_message: Callable[[Message], None]) -> None:
        """Subscribe on every connection. Call this before `open`."""
        self._subscriptions[topic] = _Subscription(qos, on_message)

    def forget(self, topic: str) -> None:
        """End an earlier run's subscription, whose messages would fill the queue. Call this before `open`."""
        self._former_topics.add(topic)

    def open(self) -> None:
        """Start connecting, to the session that the broker has kept for this client."""
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        properties = Properties(PacketTypes.CONNECT)
        properties.ReceiveMaximum = MOST_UNACKNOWLEDGED
        properties.SessionExpiryInterval = self._session_s
        settings = self._settings
        self._client.connect_async(
            settings.host, settings.port, _KEEP_ALIVE_S, clean_start=False, properties=properties
        )
        self._client.loop_start()

    def acknowledge(self, messages: Iterable[Message]) -> None:
        """Let the broker forget these messages. Those of an earlier connection will come again instead."""
        for message in messages:
            if message.connection == self._connection:
                self._client.ack(message.identifier, message.qos)

    def ask_for_redelivery(self, connection: int) -> None:
        """End this connection if it is still open, as only a new one brings unacknowledged messages again."""

        def reconnect() -> None:
            self._join_thread()
            if not self._is_closing:
                self.open()

        if self._connection == connection != self._redelivery_asked_in:
            self._redelivery_asked_in = connection
            self._client.disconnect()
            threading.Thread(target=reconnect, daemon=True).start()

    def publish_frame(self, topic: str, payload: bytes) -> None:
        """Publish once, without confirmation. The message is lost if the broker is away."""
        self._client.publish(topic, payload, AT_MOST_ONCE)

    async def publish_prediction(self, topic: str, payload: bytes) -> None:
        """Publish with confirmation, waiting for room in the queue unless the broker is away."""
        from paho.mqtt.enums import MQTTErrorCode

        is_full = MQTTErrorCode.MQTT_ERR_QUEUE_SIZE
        while (sent := self._client.publish(topic, payload, AT_LEAST_ONCE)).rc == is_full:
            if not self.is_connected:
                self._lose_predictions(1, "the broker is away, and the queue for it is full")
                return
            await asyncio.sleep(0.01)
        self._unconfirmed[sent.mid] = topic

    async def finish_publishing(self) -> None:
        """Give the broker a moment to confirm the last predictions."""
        deadline_s = self._loop.time() + _MOST_CLOSING_S
        while self._unconfirmed and self.is_connected and self._loop.time() < deadline_s:
            await asyncio.sleep(0.01)
        if self._unconfirmed:
            self._lose_predictions(len(self._unconfirmed), "the node stops before the broker has them")

    def close(self) -> None:
        """Disconnect. A stalled broker can hold paho's thread for a minute, so the wait for it is bounded."""
        self._is_closing = True
        self._client.disconnect()
        stopping = threading.Thread(target=self._join_thread, daemon=True)
        stopping.start()
        stopping.join(_MOST_CLOSING_S)

    def _join_thread(self) -> None:
        # paho's thread erases its own handle as it ends, which can be just before `loop_stop` uses it.
        with suppress(AttributeError):
            self._client.loop_stop()

    # paho calls these in its own thread. They leave all that can wait to the event loop.

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._complaints.warn(f"the broker refused the connection: {reason}")
            return
        self._connected_at_s = time.monotonic()
        _log.info("connected to the broker at %s, port %d", self._settings.host, self._settings.port)
        self._in_loop(self._check_session, flags.session_present)
        self._in_loop(self._subscribe_all)

    def _failed(self, client: Any, data: Any) -> None:
        # paho calls this while it handles the error, and passes none.
        self._complaints.warn(f"cannot reach the broker, and will try again: {sys.exception()}")

    def _disconnected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if not self._is_closing and self._redelivery_asked_in != self._connection:
            self._complaints.warn(f"lost the broker, and will try again: {self._cause_of_loss(reason)}")
        self._connected_at_s = None
        self._connection += 1

    def _cause_of_loss(self, reason: Any) -> str:
        """Explain a lost connection. Mosquitto 2.0 gives no reason when a second client takes a name."""
        if reason.value == _SESSION_TAKEN_OVER:
            return "another process has connected under this node's name"
        cause = "the connection was closed" if reason == "Unspecified error" else str(reason)
        if self._connected_at_s is not None and time.monotonic() - self._connected_at_s < _KEEP_ALIVE_S:
            cause += ", soon after it was made. If that repeats, another process runs under this node's name"
        return cause

    def _subscribed(self, client: Any, data: Any, identifier: int, reasons: Any, properties: Any) -> None:
        self._in_loop(self._check_subscription, identifier, reasons[0])

    def _published(self, client: Any, data: Any, identifier: int, reason: Any, properties: Any) -> None:
        self._in_loop(self._check_publication, identifier, reason)

    def _heard(self, client: Any, data: Any, heard: Any) -> None:
        subscription = self._subscriptions.get(heard.topic)
        if subscription is None:
            client.unsubscribe(heard.topic)  # it is left from an earlier run
        # A retained message is an old one, which would come again with every connection.
        if subscription is None or heard.retain:
            client.ack(heard.mid, heard.qos)
            return
        # Waiting here stops the reading, and so leaves the backlog with the broker.
        while not self._room.acquire(timeout=0.1):
            if self._is_closing:
                return
        size = len(heard.payload)
        payload = bytes(heard.payload) if size <= MOST_MESSAGE_BYTES else b""
        message = Message(payload, size, heard.qos, heard.mid, bool(heard.dup), self._connection)
        self._in_loop(self._hand_over, subscription, message)

    def _in_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        if not self._is_closing:
            self._loop.call_soon_threadsafe(function, *arguments)

    # These run in the event loop.

    def _check_session(self, is_present: bool) -> None:
        if self.expects_session and not is_present:
            self._counts["broker_sessions_lost"] += 1
            self._complaints.warn(
                "the broker has no session for this node, so it has kept no rows while the node was away. "
                "Mosquitto forgets sessions as it restarts, unless it has `persistence true`"
            )
        self.expects_session = any(subscription.qos for subscription in self._subscriptions.values())

    def _subscribe_all(self) -> None:
        self._unanswered.clear()
        for topic in self._former_topics - self._subscriptions.keys():
            self._client.unsubscribe(topic)
        for topic in self._subscriptions:
            self._subscribe(topic)
        self.on_connected()

    def _subscribe(self, topic: str) -> None:
        _, identifier = self._client.subscribe(topic, self._subscriptions[topic].qos)
        if identifier is not None:
            self._unanswered[identifier] = topic
            self._loop.call_later(_MOST_WAIT_FOR_SUBSCRIPTION_S, self._repeat_if_unanswered, identifier)

    def _repeat_if_unanswered(self, identifier: int) -> None:
        if (topic := self._unanswered.pop(identifier, None)) is not None and self.is_connected:
            self._counts["subscriptions_unanswered"] += 1
            self._complaints.warn(f"the broker has not answered the subscription to {topic}; asking again")
            self._subscribe(topic)

    def _check_subscription(self, identifier: int, reason: Any) -> None:
        if (topic := self._unanswered.pop(identifier, None)) is None:
            return
        if reason.is_failure:
            self._counts["subscriptions_refused"] += 1
            self._complaints.warn(f"the broker refused the subscription to {topic}: {reason}")
        elif reason.value < self._subscriptions[topic].qos:
            self._complaints.warn(
                f"the broker grants only QoS 0 on {topic}, so it keeps no rows for the node"
            )

    def _check_publication(self, identifier: int, reason: Any) -> None:
        if (topic := self._unconfirmed.pop(identifier, None)) is not None and reason.is_failure:
            self._lose_predictions(1, f"the broker refused them on {topic}: {reason}")

    def _lose_predictions(self, count: int, cause: str) -> None:
        self._counts["predictions_lost"] += count
        self._complaints.warn(f"predictions are lost, as {cause}")

    def _hand_over(self, subscription: _Subscription, message: Message) -> None:
        self._room.release()
        if not self._is_closing:
            subscription.on_message(message)


class MqttTransport:
    """Carries frames on one topic for each node. They go at QoS 0, as their sender retransmits them."""

    def __init__(
        self,
        broker: BrokerConnection,
        topics: Mapping[int, str],
        number: int,
        on_frame: Callable[[bytes], None],
    ) -> None:
        self._broker = broker
        self._topics = topics
        broker.subscribe(topics[number], AT_MOST_ONCE, lambda message: on_frame(message.payload))

    def transmit(self, neighbour: int, frame: bytes) -> None:
        self._broker.publish_frame(self._topics[neighbour], frame)

    def close(self) -> None:
        """Do nothing, as rows and predictions may use the same connection."""


def check_topic(topic: str) -> None:
    """Refuse what is not the plain name of one topic. A broker would disconnect, or rows would be lost."""
    if not topic or set(topic) & set("#+"):
        raise InputError(f"{topic!r} must name one topic, without # or +, such as farm/north/rows")
    if not topic.isprintable():
        raise InputError(f"the topic {topic!r} has a control character, such as a tab")
    if topic.startswith(("$share/", "$queue/")):
        raise InputError(
            f"{topic!r} is a shared subscription, and a node needs all its rows; name the topic itself"
        )


def _tls_context(settings: BrokerSettings, folder: Path) -> ssl.SSLContext:
    """Return a TLS context that checks the broker's certificate and name."""
    try:
        context = ssl.create_default_context(cafile=settings.ca_file and folder / settings.ca_file)
        if settings.ca_file is not None:
            # Python 3.13 began to refuse an authority without a key usage, such as mosquitto-tls(7) makes.
            # The chain, the dates and the broker's name are still checked.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.certificate_file is not None:
            check_private(folder / settings.certificate_file)
            context.load_cert_chain(folder / settings.certificate_file)
    except OSError as error:
        raise InputError(f"cannot read the ca_file or the certificate_file of [mqtt]: {error}") from None
    return context


def _password(settings: BrokerSettings, folder: Path) -> str | None:
    if settings.password_file is None:
        return None
    if not settings.tls and settings.host not in LOOPBACK_HOSTS:
        raise InputError("without TLS the broker's password would travel in the clear; set tls = true")
    return read_secret(folder / settings.password_file)


def _send_without_delay(client: Any, data: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
