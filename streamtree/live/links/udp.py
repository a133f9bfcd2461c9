"""Carries frames as UDP datagrams."""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable, Mapping

from streamtree._errors import InputError
from streamtree.live.fleet.fleet import Address
from streamtree.live.limits import Complaints

# More than any frame. The system cuts a longer datagram short, and then its tag is wrong.
_MOST_DATAGRAM_BYTES = 2_048
_BUFFER_BYTES = 2**20
# After so many datagrams, timers and rows have their turn, however many more are waiting.
_DATAGRAMS_A_TURN = 64


class UdpTransport:
    """A socket on the node's declared address. It sends only to declared addresses, whoever wrote to it."""

    def __init__(
        self,
        addresses: Mapping[int, Address],
        number: int,
        on_frame: Callable[[bytes], None],
        counts: Counter[str],
    ) -> None:
        self._counts = counts
        self._complaints = Complaints()
        self._addresses = addresses
        self._on_frame = on_frame
        own = addresses[number]
        self._socket = socket.socket(
            socket.AF_INET6 if ":" in own.host else socket.AF_INET, socket.SOCK_DGRAM
        )
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        try:
            self._socket.bind(own)
        except OSError as error:
            self._socket.close()
            raise InputError(f"cannot listen on {own.host}, port {own.port}: {error.strerror}") from None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)

    def transmit(self, neighbour: int, frame: bytes) -> None:
        address = self._addresses[neighbour]
        try:
            self._socket.sendto(frame, address)
        except OSError as error:
            # A full buffer, or a network that is down, is one more way to lose a frame.
            self._counts["frames_unsent"] += 1
            self._complaints.warn(f"cannot send to {address.host}, port {address.port}: {error.strerror}")

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _read(self) -> None:
        for _ in range(_DATAGRAMS_A_TURN):
            try:
                frame = self._socket.recv(_MOST_DATAGRAM_BYTES)
            except OSError:
                return
            self._on_frame(frame)
