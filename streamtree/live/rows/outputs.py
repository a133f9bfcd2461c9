"""Where predictions go: standard output, the end of a file, or a topic."""

import csv
import io
import os
import select
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec

from streamtree.data.io.export import inert
from streamtree.live.links.mqtt import BrokerConnection
from streamtree.live.rows.descriptors import until_writable
from streamtree.live.rows.signatures import TopicSigner

_JSON = msgspec.json.Encoder()


class Prediction(msgspec.Struct, gc=False):
    """One line of output."""

    id: Any  # the row's own, or else its number among this node's rows, from 1
    prediction: Any  # None until the node has learned something


class Output(ABC):
    """Writes predictions as JSON lines or as CSV."""

    def __init__(self, as_csv: bool) -> None:
        self._as_csv = as_csv

    @abstractmethod
    async def write(self, predictions: Sequence[Prediction]) -> None:
        pass

    def _lines(self, predictions: Sequence[Prediction]) -> bytes:
        if not self._as_csv:
            return _JSON.encode_lines(predictions)
        text = io.StringIO()
        rows = ((inert(row.id), inert(row.prediction)) for row in predictions)
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()


class DescriptorOutput(Output):
    """Writes to a file or a pipe. A slow reader holds up the node's rows, but not its messages."""

    def __init__(self, descriptor: int, as_csv: bool) -> None:
        super().__init__(as_csv)
        self._descriptor = descriptor
        is_empty = not os.fstat(descriptor).st_size
        self._header = b"id,prediction\n" if as_csv and is_empty else b""

    async def write(self, predictions: Sequence[Prediction]) -> None:
        unwritten = self._header + self._lines(predictions)
        self._header = b""
        while unwritten:
            await until_writable(self._descriptor)
            # A pipe that is ready takes this much without blocking.
            unwritten = unwritten[os.write(self._descriptor, unwritten[: select.PIPE_BUF]) :]


class TopicOutput(Output):
    """Publishes a message for each prediction."""

    def __init__(
        self, broker: BrokerConnection, topic: str, signer: TopicSigner | None, as_csv: bool
    ) -> None:
        super().__init__(as_csv)
        self._broker = broker
        self._topic = topic
        self._signer = signer
        self._serial = 0

    async def write(self, predictions: Sequence[Prediction]) -> None:
        for prediction in predictions:
            message = self._lines([prediction]).rstrip(b"\n")
            if self._signer is not None:
                self._serial = max(self._serial + 1, time.time_ns() // 1000)
                message = self._signer.signed(self._serial, message)
            await self._broker.publish_prediction(self._topic, message)
