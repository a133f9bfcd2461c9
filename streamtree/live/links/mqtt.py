"""The connection to an MQTT broker, and frames as its messages."""

import asyncio
import logging
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from streamtree._errors import InputError
from streamtree.live.fleet.file import BrokerSettings
from streamtree.live.fleet.keys import read_secret
from streamtree.live.limits import Complaints

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
MOST_PACKET_BYTES = 2**16
AT_MOST_ONCE, AT_LEAST_ONCE, EXACTLY_ONCE = range(3)

_MOST_WAITING_MESSAGES = 512  # each way
_KEEP_ALIVE_S = 30
_MOST_RECONNECT_DELAY_S = 30
_MOST_CLOSING_S = 3
# For so long the broker keeps the rows that come for a node that is away.
_SESSION_S = 7 * 86_400

_log = logging.getLogger("streamtree")


class _Subscription(NamedTuple):
    quality: int
    on_payload: Callable[[bytes], None]


class BrokerConnection:
    """A client that keeps reconnecting, in a thread of paho's. Payloads are handed to the event loop."""

    def __init__(self, settings: BrokerSettings, folder: Path, client_id: str) -> None:
        try:
            from paho.mqtt import client as paho
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise InputError(
                f"MQTT needs paho-mqtt; run: {sys.executable} -m pip install paho-mqtt"
            ) from None
        self.on_connected: Callable[[], None] = lambda: None
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._subscriptions: dict[str, _Subscription] = {}
        self._room = threading.Semaphore(_MOST_WAITING_MESSAGES)
        self._is_closing = False
        self._complaints = Complaints()

        client = self._client = paho.Client(CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5)
        client.max_queued_messages_set(_MOST_WAITING_MESSAGES)
        client.reconnect_delay_set(max_delay=_MOST_RECONNECT_DELAY_S)
        client.on_socket_open = _send_without_delay
        client.on_connect = self._connected
        client.on_connect_fail = self._failed
        client.on_disconnect = self._disconnected
        client.on_subscribe = self._subscribed
        client.on_message = self._heard
        if settings.tls:
            client.tls_set_context(_tls_context(settings, folder))
        if settings.username is not None:
            client.username_pw_set(settings.username, _password(settings, folder))

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    def subscribe(self, topic: str, quality: int, on_payload: Callable[[bytes], None]) -> None:
        """Call this before `open`."""
        self._subscriptions[topic] = _Subscription(quality, on_payload)

    def open(self) -> None:
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        properties = Properties(PacketTypes.CONNECT)
        properties.MaximumPacketSize = MOST_PACKET_BYTES
        properties.SessionExpiryInterval = _SESSION_S
        settings = self._settings
        self._client.connect_async(
            settings.host, settings.port, _KEEP_ALIVE_S, clean_start=False, properties=properties
        )
        self._client.loop_start()

    def publish_once(self, topic: str, payload: bytes) -> None:
        """It is lost if the broker is away."""
        self._client.publish(topic, payload, AT_MOST_ONCE)

    async def publish_when_there_is_room(self, topic: str, payload: bytes) -> bool:
        """Returns whether it was sent or kept. It is neither if the broker is away and the queue is full."""
        from paho.mqtt.enums import MQTTErrorCode

        while self._client.publish(topic, payload, AT_LEAST_ONCE).rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
            if not self.is_connected:
                return False
            await asyncio.sleep(0.01)
        return True

    def close(self) -> None:
        """A broker that has stalled can hold paho's thread for a minute, so the wait for it is bounded."""
        self._is_closing = True
        self._client.disconnect()
        stopping = threading.Thread(target=self._client.loop_stop, daemon=True)
        stopping.start()
        stopping.join(_MOST_CLOSING_S)

    # These run in paho's thread.

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._complaints.warn(f"the broker refused the connection: {reason}")
            return
        _log.info("connected to the broker at %s, port %d", self._settings.host, self._settings.port)
        for topic, subscription in self._subscriptions.items():
            client.subscribe(topic, subscription.quality)
        self._loop.call_soon_threadsafe(self.on_connected)

    def _failed(self, client: Any, data: Any) -> None:
        # paho calls this while it handles the error, and passes none.
        self._complaints.warn(f"cannot reach the broker, and will try again: {sys.exception()}")

    def _disconnected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if not self._is_closing:
            self._complaints.warn(f"lost the broker, and will try again: {reason}")

    def _subscribed(self, client: Any, data: Any, serial: int, reasons: list[Any], properties: Any) -> None:
        if reasons[0].is_failure:
            self._complaints.warn(f"the broker refused a subscription: {reasons[0]}")

    def _heard(self, client: Any, data: Any, message: Any) -> None:
        subscription = self._subscriptions.get(message.topic)
        # A retained message is an old one, which would come again with every connection.
        if subscription is None or message.retain:
            return
        # Waiting here stops the reading, and so leaves the backlog with the broker.
        while not self._room.acquire(timeout=0.1):
            if self._is_closing:
                return
        self._loop.call_soon_threadsafe(self._hand_over, subscription, message.payload)

    def _hand_over(self, subscription: _Subscription, payload: bytes) -> None:
        self._room.release()
        if not self._is_closing and len(payload) <= MOST_PACKET_BYTES:
            subscription.on_payload(payload)


class MqttTransport:
    """Each node has a topic for its frames. The broker need not keep any, as the sender repeats them."""

    def __init__(
        self, broker: BrokerConnection, prefix: str, fleet: str, index: int, on_frame: Callable[[bytes], None]
    ) -> None:
        self._broker = broker
        self._topics = f"{prefix}/{quote(fleet, safe='')}/frames"
        broker.subscribe(f"{self._topics}/{index}", AT_MOST_ONCE, on_frame)

    def transmit(self, neighbour: int, frame: bytes) -> None:
        self._broker.publish_once(f"{self._topics}/{neighbour}", frame)

    def close(self) -> None:
        """The connection is not this transport's alone, so it stays."""


def _tls_context(settings: BrokerSettings, folder: Path) -> ssl.SSLContext:
    """It checks the broker's certificate, and its name."""
    try:
        context = ssl.create_default_context(cafile=settings.ca_file and folder / settings.ca_file)
        if settings.certificate_file is not None:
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
