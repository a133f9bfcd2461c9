"""Opens a node's input and output, and its connection to the broker if anything needs one."""

import os
import stat
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.fleet.keys import read_key
from streamtree.live.links.mqtt import BrokerConnection, check_topic
from streamtree.live.links.serial import DEFAULT_BAUD, check_ports
from streamtree.live.rows.outputs import DescriptorOutput, Output, Prediction, TopicOutput
from streamtree.live.rows.signatures import TopicSigner
from streamtree.live.rows.sources.file import GrowingFile
from streamtree.live.rows.sources.lines import LineSource
from streamtree.live.rows.sources.pipe import Pipe
from streamtree.live.rows.sources.topic import Topic

_STANDARD = "-"
_TOPIC = "mqtt:"


@dataclass(frozen=True)
class Wiring:
    """Where one node's rows come from, and its predictions go: "-", a path, or "mqtt:" and a topic."""

    input: str = _STANDARD
    output: str = _STANDARD
    as_csv: bool = False
    loss: float = 0.0  # the share of frames to throw away, for rehearsals
    metrics: str | None = None  # the IP:PORT at which to serve Prometheus metrics
    serial: tuple[str, ...] = ()  # the ports of the lines to motes
    baud: int = DEFAULT_BAUD

    @property
    def names_an_input(self) -> bool:
        """Whether rows are expected. A node that reads only standard input may be a mere relay."""
        return self.input != _STANDARD

    def check_lines(self, fleet: Fleet, index: int) -> None:
        """Refuse serial lines that are unsafe, or that do not fit the node's neighbours."""
        name = fleet.names[index]
        if fleet.numbers[index] in fleet.motes:
            raise InputError(f"node {name!r} is a mote; `streamtree export --to mote` writes its sources")
        motes = [fleet.name_of[number] for number in fleet.setup(index).neighbours if number in fleet.motes]
        if motes and not self.serial:
            raise InputError(f"node {name!r} has links to the motes {listed(motes)}, so it needs --serial")
        if self.serial and not motes:
            raise InputError(
                f"--serial leads to motes, and node {name!r} has no link to one; in the fleet's file, give "
                "each mote `mote = true`"
            )
        check_ports(self.serial)


class Endpoints:
    """An open `source` and `output`, which `cleanup` closes. The `broker`, if any, is not yet connected."""

    def __init__(
        self, wiring: Wiring, fleet: Fleet, index: int, counts: Counter[str], cleanup: ExitStack
    ) -> None:
        self._fleet = fleet
        self._client_id = quote(f"streamtree-{fleet.file.name}-{fleet.names[index]}", safe="")
        self._counts = counts
        self.broker: BrokerConnection | None = None
        if fleet.file.transport == "mqtt":
            self._connection()
        self.source = self._open_input(wiring.input)
        cleanup.callback(self.source.close)
        self.output = self._open_output(wiring, cleanup)

    def _open_input(self, named: str) -> LineSource:
        if named.startswith(_TOPIC):
            topic = _checked_topic(named)
            return Topic(self._connection(), topic, self._signer(topic), self._counts)
        if named == _STANDARD:
            descriptor = sys.stdin.fileno()
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return GrowingFile(None, self._counts, descriptor)
            return Pipe(descriptor, "standard input")
        path = Path(named)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is no plain file; give a device or a pipe as standard input")
        return GrowingFile(path, self._counts)

    def _open_output(self, wiring: Wiring, cleanup: ExitStack) -> Output:
        if wiring.output.startswith(_TOPIC):
            topic = _checked_topic(wiring.output)
            return TopicOutput(self._connection(), topic, self._signer(topic), wiring.as_csv)
        if wiring.output == _STANDARD:
            return DescriptorOutput(sys.stdout.fileno(), wiring.as_csv)
        path = Path(wiring.output)
        if path.resolve() == Path(wiring.input).resolve():
            raise InputError("the predictions cannot go into the file that the rows come from")
        file = cleanup.enter_context(path.open("ab"))
        return DescriptorOutput(file.fileno(), wiring.as_csv, _columns_in(path) if wiring.as_csv else None)

    def _connection(self) -> BrokerConnection:
        """Return the one connection that frames, rows and predictions share."""
        if (settings := self._fleet.file.mqtt) is None:
            raise InputError("a topic needs a table [mqtt] in the fleet's file, with the broker's host")
        if self.broker is None:
            self.broker = BrokerConnection(settings, self._fleet.folder, self._client_id, self._counts)
        return self.broker

    def _signer(self, topic: str) -> TopicSigner | None:
        settings = self._fleet.file.mqtt
        if settings is None or not settings.sign_topics:
            return None
        return TopicSigner(read_key(self._fleet.folder / settings.topic_key_file), topic)


def _columns_in(path: Path) -> list[str] | None:
    """Return the columns of a CSV file of predictions that has been begun, so that new lines fit them."""
    if not path.is_file():
        return None
    with path.open(errors="replace") as file:
        columns = file.readline(1_000).strip().split(",")
    return columns if set(columns) <= set(Prediction.__struct_fields__) else None


def _checked_topic(named: str) -> str:
    topic = named.removeprefix(_TOPIC)
    check_topic(topic)
    return topic
