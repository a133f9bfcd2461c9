"""Carries a gateway's messages to and from motes, over serial lines. docs/reference/motes.md has the frames.

A mote has no room for `sessions`, nor for putting pieces together. So a frame holds a whole message, under
the header that `delivery` gives it, and has a checksum but no cipher. That suits a wire, which cannot be
overheard from afar, so a line that would cross a network is refused.

A line may lead to one mote, or to a radio that reaches many. A frame goes on the line where its recipient was
last heard or, until then, on all.
"""

import asyncio
import logging
import os
import re
import struct
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from streamtree._errors import InputError
from streamtree.live.limits import Complaints
from streamtree.live.links.delivery import HEADER_BYTES, WholeDelivery
from streamtree.live.links.sessions import Channel
from streamtree.protocol import Send

DEFAULT_BAUD = 115_200

_ADDRESSES = struct.Struct("!III")  # the sender, the recipient, and the sender's fingerprint
_EVERYONE = 2**32 - 1
_CRC_BYTES = 4
_MOST_MESSAGE_BYTES = 2**16
# SLIP (RFC 1055) marks where frames end. Escaping can double a frame's length.
_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_MOST_BUFFERED_BYTES = 2 * (_ADDRESSES.size + HEADER_BYTES + _MOST_MESSAGE_BYTES + _CRC_BYTES + 1)
_BITS_A_BYTE = 10  # with the start and stop bits
_REOPEN_S = 1.0
_LOOPBACK_URL = re.compile(r"socket://(127\.0\.0\.1|localhost|\[::1\]):\d{1,5}")

_log = logging.getLogger("streamtree")


def check_ports(ports: Sequence[str]) -> None:
    """Refuse a port that is neither a device nor a socket of this machine, such as an emulator has."""
    for port in ports:
        if "://" in port and not _LOOPBACK_URL.fullmatch(port):
            raise InputError(
                "a serial line is not encrypted, so --serial takes a device such as /dev/ttyACM0, or "
                f"socket://127.0.0.1:PORT, and not {port!r}"
            )


class Line:
    """One serial port, which is opened again whenever it fails, as when a cable is plugged back in."""

    def __init__(
        self, port: str, baud: int, on_open: Callable[[], None], on_frame: Callable[["Line", bytes], None]
    ) -> None:
        try:
            import serial
        except ImportError:
            raise InputError(
                f"--serial needs pyserial; run: {sys.executable} -m pip install pyserial"
            ) from None
        self.port = port
        self._serial: Any = serial.serial_for_url(port, baud, exclusive=True, do_not_open=True)
        self._on_open = on_open
        self._on_frame = on_frame
        self._complaints = Complaints()
        self._has_failed = False
        self._unread = b""  # the start of a frame
        self._unwritten = bytearray()
        self._loop = asyncio.get_running_loop()
        self._opening = self._loop.call_soon(self._open)

    @property
    def is_open(self) -> bool:
        return bool(self._serial.is_open)

    def write(self, frame: bytes) -> bool:
        """Queue a frame. Return False, and drop it, if the line is closed or far behind."""
        if not self.is_open or len(self._unwritten) > _MOST_BUFFERED_BYTES:
            return False
        self._unwritten += _END + frame.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END
        self._loop.add_writer(self._serial.fileno(), self._write_some)
        return True

    def close(self) -> None:
        self._opening.cancel()
        if self.is_open:
            self._loop.remove_reader(self._serial.fileno())
            self._loop.remove_writer(self._serial.fileno())
            self._serial.close()
        self._unread = b""
        self._unwritten.clear()

    def _open(self) -> None:
        try:
            self._serial.open()
        except (OSError, ValueError) as error:
            self._fail(str(error))
            return
        self._has_failed = False
        _log.info("the serial line %s is open", self.port)
        # pyserial's own reads and writes would block the loop, but its descriptor does not.
        self._loop.add_reader(self._serial.fileno(), self._read_some)
        self._on_open()

    def _fail(self, cause: str) -> None:
        if not self._has_failed:
            self._complaints.warn(f"the serial line {self.port} is down, and will be tried again: {cause}")
        self._has_failed = True
        self.close()
        self._opening = self._loop.call_later(_REOPEN_S, self._open)

    def _read_some(self) -> None:
        try:
            chunk = os.read(self._serial.fileno(), _MOST_BUFFERED_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self._fail(str(error))
            return
        if not chunk:
            self._fail("its other end has gone")
            return
        *frames, unread = (self._unread + chunk).split(_END)
        self._unread = unread[:_MOST_BUFFERED_BYTES]  # a longer frame fails its checksum
        for frame in filter(None, frames):
            self._on_frame(self, frame.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE))

    def _write_some(self) -> None:
        try:
            del self._unwritten[: os.write(self._serial.fileno(), self._unwritten)]
        except BlockingIOError:
            return
        except OSError as error:
            self._fail(str(error))
            return
        if not self._unwritten:
            self._loop.remove_writer(self._serial.fileno())


class MoteLinks:
    """A gateway's links to the motes among its neighbours. `delivery` carries the protocol's messages.

    `on_terms` is called with the sender of each frame, and whether it has the gateway's fingerprint.
    """

    def __init__(
        self,
        ports: Sequence[str],
        baud: int,
        number: int,
        motes: Sequence[int],
        fingerprint: int,
        counts: Counter[str],
    ) -> None:
        self.on_terms: Callable[[int, bool], None] = lambda mote, agrees: None
        self.motes = motes
        self._number = number
        self._fingerprint = fingerprint
        self._counts = counts
        self._channel = Channel(0, lambda kind, mote, body: self._transmit(mote, body))
        self.delivery = WholeDelivery(self._channel, motes, _MOST_MESSAGE_BYTES, counts, baud / _BITS_A_BYTE)
        self._line_of: dict[int, Line] = {}
        self.lines = [Line(port, baud, self.ping, self._hear) for port in dict.fromkeys(ports)]

    def ping(self) -> None:
        """Send each mote an empty message, which it only acknowledges."""
        self.delivery.send(Send(b"", tuple(self.motes)))

    def close(self) -> None:
        self.delivery.close()
        for line in self.lines:
            line.close()

    def _transmit(self, mote: int, body: bytes) -> None:
        frame = _ADDRESSES.pack(self._number, mote, self._fingerprint) + body
        frame += zlib.crc32(frame).to_bytes(_CRC_BYTES)
        known = self._line_of.get(mote)
        for line in [known] if known is not None and known.is_open else self.lines:
            if line.write(frame):
                self._counts["bytes"] += len(frame)
            else:
                self._counts["frames_unsent"] += 1

    def _hear(self, line: Line, frame: bytes) -> None:
        frame, crc = frame[:-_CRC_BYTES], frame[-_CRC_BYTES:]
        if len(frame) < _ADDRESSES.size or zlib.crc32(frame) != int.from_bytes(crc):
            self._counts["frames_malformed"] += 1
            return
        sender, recipient, fingerprint = _ADDRESSES.unpack_from(frame)
        # Nothing on a line may speak for a neighbour whose frames are sealed.
        if sender not in self.motes or recipient not in (self._number, _EVERYONE):
            return
        self._line_of[sender] = line
        self.on_terms(sender, fingerprint == self._fingerprint)
        if fingerprint == self._fingerprint:
            self._channel.on_body(sender, frame[_ADDRESSES.size :])
