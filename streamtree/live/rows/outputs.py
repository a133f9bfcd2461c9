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
import numpy as np

from streamtree.data.io.export import inert
from streamtree.live.links.mqtt import BrokerConnection
from streamtree.live.rows.descriptors import until_writable
from streamtree.live.rows.signatures import TopicSigner

_JSON = msgspec.json.Encoder()


class Prediction(msgspec.Struct, gc=False, omit_defaults=True):
    """One line of output. In JSON, a field that does not apply is left out."""

    id: Any  # the row's own, or else its number among this node's rows, from 1
    prediction: Any  # None until the node has learned something
    time: str | None = None  # the row's, or else when the node read it
    forecast_time: str | None = None  # the time that the prediction is for
    model: str | None = None  # the hash of the shared model's splits
    model_version: int | None = None
    probability: float | None = None  # of the predicted class
    low: float | None = None  # the ends of the interval for a number
    high: float | None = None
    missing: tuple[str, ...] = ()  # the readings that the row lacked
    alarm: bool | None = None  # whether an anomaly score is above 1
    blamed: str | None = None  # the reading that is most to blame for an alarm
    shared: Any = None  # the shared model's prediction, without the node's own correction


def iso_times(time_s: np.ndarray) -> list[str]:
    """Write seconds since 1970 as ISO 8601 times in UTC, with milliseconds only where there are some."""
    moments = np.rint(1000 * time_s).astype("datetime64[ms]")
    return [text.removesuffix(".000") + "Z" for text in np.datetime_as_string(moments).tolist()]


class Output(ABC):
    """Writes predictions as JSON lines, or as CSV with these `columns`, which by default are all fields."""

    def __init__(self, as_csv: bool, columns: Sequence[str] | None = None) -> None:
        self._as_csv = as_csv
        self._columns = columns or Prediction.__struct_fields__

    @abstractmethod
    async def write(self, predictions: Sequence[Prediction]) -> None:
        pass

    def _lines(self, predictions: Sequence[Prediction]) -> bytes:
        if not self._as_csv:
            return _JSON.encode_lines(predictions)
        text = io.StringIO()
        rows = ([_cell(getattr(row, name)) for name in self._columns] for row in predictions)
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()


def _cell(value: Any) -> Any:
    return inert(";".join(value) if isinstance(value, tuple) else value)


class DescriptorOutput(Output):
    """Writes to a file or a pipe. A slow reader holds up the node's rows, but not its messages."""

    def __init__(self, descriptor: int, as_csv: bool, columns: Sequence[str] | None = None) -> None:
        super().__init__(as_csv, columns)
        self._descriptor = descriptor
        is_empty = not os.fstat(descriptor).st_size
        self._header = ",".join(self._columns).encode() + b"\n" if as_csv and is_empty else b""

    async def write(self, predictions: Sequence[Prediction]) -> None:
        unwritten = self._header + self._lines(predictions)
        self._header = b""
        while unwritten:
            await until_writable(self._descriptor)
            # A pipe that is ready takes this much without blocking. Each write ends a line, since a node that
            # is killed between two would otherwise leave half of one, and append to that as it restarts.
            size = unwritten.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
            unwritten = unwritten[os.write(self._descriptor, unwritten[:size]) :]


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
