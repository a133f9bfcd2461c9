"""A node at work: rows, periods and messages on one event loop, until it is told to stop."""

import asyncio
import json
import logging
import os
import signal
import stat
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.live.fleet.keys import read_key
from streamtree.live.links.mqtt import BrokerConnection
from streamtree.live.links.stack import LinkStack
from streamtree.live.node.heap import map_large_buffers, release_freed_memory
from streamtree.live.node.journal import Entry, Journal
from streamtree.live.node.memory import NodeMemory
from streamtree.live.node.warm_up import warm_up
from streamtree.live.rows.outputs import DescriptorOutput, Output, Prediction, TopicOutput
from streamtree.live.rows.signatures import TopicSigner
from streamtree.live.rows.sources.file import GrowingFile
from streamtree.live.rows.sources.lines import LineSource
from streamtree.live.rows.sources.pipe import Pipe
from streamtree.live.rows.sources.topic import Topic
from streamtree.protocol import LinkReport
from streamtree.protocol.node import replica_of

STANDARD = "-"
TOPIC = "mqtt:"

# The first period waits this share of one, up to a limit, for the neighbours' greetings and more rows.
_FIRST_WAIT_PERIODS = 0.2
_MOST_FIRST_WAIT_S = 0.2
# A neighbour is logged as unreachable after so many messages in a row have failed.
_FAILURES_TO_MENTION = 3
# With fewer round trips than this in a period, polls and elections overrun, and the model grows slowly.
_FEWEST_ROUND_TRIPS = 5
# Lines that come during this pause share the next write to the disk.
_SYNC_PAUSE_S = 0.1
# Past this size the journal gives way to a saved state, so that a restart is quick.
_MOST_JOURNAL_BYTES = 16 * 2**20
# A stopping node waits so long for a reader of its predictions that takes none.
_MOST_OUTPUT_STALL_S = 3

_log = logging.getLogger("streamtree")


@dataclass(frozen=True)
class Wiring:
    """Where one node's rows come from, and its predictions go: "-", a path, or "mqtt:" and a topic."""

    input: str = STANDARD
    output: str = STANDARD
    as_csv: bool = False
    loss: float = 0.0  # the share of frames to throw away, for rehearsals


class _StoppedEarly(BaseException):
    """A signal has cut the start short. Like `KeyboardInterrupt`, it must pass the compiler's handlers."""


def run_node(memory: NodeMemory, wiring: Wiring) -> None:
    """Run a node as this process, until SIGTERM or SIGINT."""

    async def until_signalled() -> None:
        loop = asyncio.get_running_loop()
        service = NodeService(memory, wiring)

        def stop_soon(number: int, frame: object) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(service.stop)
            if service.is_warming_up:
                # Compiling holds the loop, for minutes on a small board, and there is nothing to save yet.
                raise _StoppedEarly

        # `loop.add_signal_handler` loses a signal if the loop's wake-up socket is full, and a few hundred
        # waiting MQTT messages fill it.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop_soon)
        loop.set_exception_handler(service.fail)
        try:
            await service.serve()
        except _StoppedEarly:
            _log.info("stopped while starting")

    map_large_buffers()
    asyncio.run(until_signalled())


class NodeService:
    """Joins a node's memory to its links, its input and its output.

    The state is saved as each period begins, if rows have come or the model has changed; when the node is
    asked for its status; and when it stops. After an unforeseen error nothing is saved, as it may be unsound.
    Between two saves, the journal keeps the lines that have come.
    """

    def __init__(self, memory: NodeMemory, wiring: Wiring) -> None:
        self.is_warming_up = False
        self._memory = memory
        self._fleet = memory.fleet
        self._host = memory.host
        self._wiring = wiring
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._has_room = asyncio.Event()
        self._has_unsynced_lines = asyncio.Event()
        self._has_work = asyncio.Event()
        self._broker: BrokerConnection | None = None
        self._unwritten = 0  # predictions that wait for the output
        self._saved_at: object = None
        self._logged_model = b""
        self._warned_of_slow_links = False
        self._failures = dict.fromkeys(self._host.node.setup.neighbours, 0)

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    def fail(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """An event loop's exception handler."""
        if not self._ended.done():
            self._ended.set_exception(context.get("exception") or RuntimeError(context["message"]))

    async def serve(self) -> None:
        with ExitStack() as cleanup:
            cleanup.enter_context(self._memory.folder.claimed())
            self._start(cleanup)
            server = await asyncio.start_unix_server(self._answer, sock=self._memory.folder.listen())
            cleanup.callback(server.close)
            reading = asyncio.create_task(self._read_rows())
            tasks = [reading, *map(asyncio.create_task, (self._keep_periods(), self._keep_journal()))]
            for task in tasks:
                cleanup.callback(task.cancel)
            running = {self._ended, *tasks}
            while self._ended in running:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for finished in done:
                    finished.result()
            await self._finish_rows(reading)
            acknowledge = self._source.receipt()
            self._save()
            acknowledge()
        _log.info("stopped after %s; the state is saved", counted(self._memory.counts["rows"], "row"))

    # Starting.

    def _start(self, cleanup: ExitStack) -> None:
        memory = self._memory
        fleet = self._fleet
        # What is quick to refuse comes before the slow start.
        read_key(fleet.folder / fleet.file.key_file)
        self._source = self._open_input(cleanup)
        self._output = self._open_output(cleanup)
        self.is_warming_up = True
        if memory.load():
            _log.info("going on from the saved state, after %s", counted(memory.counts["rows"], "row"))
            self._source.seek(memory.positions)
        warm_up(fleet.kind, fleet.deployment)
        self.is_warming_up = False
        self._journal = Journal(memory.folder.journal_path)
        cleanup.callback(self._journal.close)
        if not memory.folder.state_path.exists():
            self._journal.clear()  # its state was moved away, in order to start afresh
        self._save()

        broker = self._connection() if fleet.file.transport == "mqtt" else None
        self._links = LinkStack(fleet, memory.index, broker, memory.counts, self._wiring.loss)
        cleanup.callback(self._links.close)
        self._links.delivery.on_message = self._receive
        self._links.delivery.on_report = self._report
        self._host.send = self._links.delivery.send
        if self._broker is not None:
            self._broker.open()
            cleanup.callback(self._broker.close)
        self._host.switch_on()
        cleanup.callback(self._host.switch_off)
        self._links.greet_all()
        place = "port {1} of {0}".format(*fleet.addresses[memory.index]) if fleet.addresses else "MQTT"
        name = fleet.names[memory.index]
        _log.info("node %r runs %s on %s, and reads %s", name, fleet.kind.name, place, self._source.name)

    def _open_input(self, cleanup: ExitStack) -> LineSource:
        named = self._wiring.input
        if named.startswith(TOPIC):
            name = _checked_topic(named)
            return Topic(self._connection(), name, self._signer(name), self._memory.counts)
        if named == STANDARD:
            descriptor = sys.stdin.fileno()
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                return Pipe(descriptor, "standard input")
            file = GrowingFile(None, self._memory.counts, descriptor)
        elif (path := Path(named)).exists() and not path.is_file():
            raise InputError(f"{path} is no plain file; give a device or a pipe as standard input")
        else:
            file = GrowingFile(path, self._memory.counts)
        cleanup.callback(file.close)
        return file

    def _open_output(self, cleanup: ExitStack) -> Output:
        named = self._wiring.output
        as_csv = self._wiring.as_csv
        if named.startswith(TOPIC):
            topic = _checked_topic(named)
            return TopicOutput(self._connection(), topic, self._signer(topic), as_csv)
        if named == STANDARD:
            return DescriptorOutput(sys.stdout.fileno(), as_csv)
        if Path(named).resolve() == Path(self._wiring.input).resolve():
            raise InputError("the predictions cannot go into the file that the rows come from")
        return DescriptorOutput(cleanup.enter_context(Path(named).open("ab")).fileno(), as_csv)

    def _connection(self) -> BrokerConnection:
        file = self._fleet.file
        if file.mqtt is None:
            raise InputError("a topic needs a table [mqtt] in the fleet's file, with the broker's host")
        if self._broker is None:
            client_id = quote(f"streamtree-{file.name}-{self._fleet.names[self._memory.index]}", safe="")
            self._broker = BrokerConnection(file.mqtt, self._fleet.folder, client_id, self._memory.counts)
        return self._broker

    def _signer(self, topic: str) -> TopicSigner | None:
        settings = self._fleet.file.mqtt
        if settings is None or not settings.sign_topics:
            return None
        return TopicSigner(read_key(self._fleet.folder / settings.topic_key_file), topic)

    # Working.

    async def _keep_periods(self) -> None:
        """After a stall the next period is a whole one. Hurried ones would make neighbours seem silent."""
        loop = asyncio.get_running_loop()
        period_s = self._fleet.file.period_s
        if not self._host.period and not self._host.holds_rows:
            # Protocols confer more seldom as a network ages, so a new one must not age while it is idle.
            await self._has_work.wait()
        due_s = loop.time() + min(_FIRST_WAIT_PERIODS * period_s, _MOST_FIRST_WAIT_S)
        while True:
            await asyncio.sleep(due_s - loop.time())
            self._host.begin_period(self._save_if_changed)
            self._has_room.set()
            self._log_model()
            self._note_slow_links()
            due_s += period_s
            if due_s < loop.time() + period_s / 2:
                due_s = loop.time() + period_s

    async def _read_rows(self) -> None:
        while (lines := await self._source.read()) is not None:
            predictions = self._take(lines)
            if predictions:
                self._has_work.set()
                await self._write(predictions)
            # After the writing, since it is better to predict a row twice than never.
            self._journal.flush()
            await asyncio.sleep(0)
            if self._host.is_full and not self._ended.done():
                self._has_room.clear()
                await self._has_room.wait()
        if not self._ended.done():
            _log.info("%s has ended; the node goes on serving its neighbours", self._source.name)

    def _take(self, lines: list[bytes]) -> list[Prediction]:
        """Learn lines and journal them. Nothing is awaited here, so no save can fall between the two."""
        lines_before = self._memory.counts["lines"]
        predictions = self._memory.take(lines)
        self._journal.append(Entry(lines_before, lines, self._source.progress()))
        self._has_unsynced_lines.set()
        return predictions

    async def _write(self, predictions: list[Prediction]) -> None:
        self._unwritten = len(predictions)
        await self._output.write(predictions)
        self._unwritten = 0

    async def _keep_journal(self) -> None:
        """Put new lines on the disk, and only then acknowledge them."""
        while True:
            await self._has_unsynced_lines.wait()
            self._has_unsynced_lines.clear()
            acknowledge = self._source.receipt()
            if self._journal.n_bytes > _MOST_JOURNAL_BYTES:
                self._save()
            else:
                await self._journal.sync()
            acknowledge()
            await asyncio.sleep(_SYNC_PAUSE_S)

    async def _finish_rows(self, reading: asyncio.Task[None]) -> None:
        """Work through the lines that the source could not give again after a restart."""
        counts = self._memory.counts
        self._source.stop()
        self._has_room.set()
        n_lines = None
        while not reading.done() and (n_lines != counts["lines"] or not self._unwritten):
            n_lines = counts["lines"]
            await asyncio.wait([reading], timeout=_MOST_OUTPUT_STALL_S)
        if reading.cancel():
            while (lines := await self._source.read()) is not None:
                self._unwritten += len(self._take(lines))
            counts["predictions_lost"] += self._unwritten
            _log.warning("nothing reads the output, so up to %d predictions are lost", self._unwritten)
        else:
            reading.result()
        if self._broker is not None:
            await self._broker.finish_publishing()

    def _receive(self, sender: int, payload: bytes) -> None:
        self._has_work.set()
        self._host.receive(sender, payload)

    def _report(self, report: LinkReport) -> None:
        name = self._fleet.names[report.neighbour]
        failures = self._failures[report.neighbour]
        is_shut_out = report.neighbour in self._links.shut_out
        self._failures[report.neighbour] = 0 if report.delivered else failures + 1
        if report.delivered and failures >= _FAILURES_TO_MENTION:
            _log.info("neighbour %r answers again", name)
        elif failures + 1 == _FAILURES_TO_MENTION and not (report.delivered or is_shut_out):
            is_unheard = self._links.delivery.silence_s(report.neighbour) is None
            hint = "; is it running, with the same key and fleet.toml?" if is_unheard else ""
            _log.warning("neighbour %r does not answer%s", name, hint)
        self._host.link_report(report)

    def _note_slow_links(self) -> None:
        round_trip_s = self._links.delivery.longest_round_trip_s()
        if _FEWEST_ROUND_TRIPS * round_trip_s > self._fleet.file.period_s:
            self._memory.counts["periods_with_slow_links"] += 1
            if not self._warned_of_slow_links:
                self._warned_of_slow_links = True
                _log.warning("a round trip takes %.2g s; if that lasts, raise period_s", round_trip_s)

    def _log_model(self) -> None:
        structure = replica_of(self._host.node).structure()
        if structure.digest != self._logged_model:
            self._logged_model = structure.digest
            leaves = "1 leaf" if structure.n_leaves == 1 else f"{structure.n_leaves:,} leaves"
            _log.info("the model is %s, with %s", structure.digest.hex()[:16], leaves)

    # Saving, and answering.

    def _save_if_changed(self) -> None:
        # `gossip`'s model has no versions. What it has heard since its own last row, it will hear again.
        version = getattr(replica_of(self._host.node), "version", None)
        # Held rows are saved as they are, and again once they are counted.
        progress = (self._memory.counts["lines"], self._host.holds_rows, version)
        if progress != self._saved_at:
            self._save()
            self._saved_at = progress

    def _save(self) -> None:
        release_freed_memory()  # first, as saving is when a node needs the most
        self._memory.save(self._source.position())
        self._journal.clear()

    def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._save()
        silences_s = {self._fleet.names[n]: self._links.delivery.silence_s(n) for n in self._failures}
        status = self._memory.status() | {
            "running": True,
            "pid": os.getpid(),
            "neighbours_silent_s": silences_s,
            "neighbours_shut_out": {self._fleet.names[n]: why for n, why in self._links.shut_out.items()},
            "payloads_dropped": self._host.node.payloads_dropped,
        }
        if (tree := getattr(self._host.node, "spanning_tree", None)) is not None:
            status["is_root"] = tree.is_root
            status["parent"] = None if tree.parent is None else self._fleet.names[tree.parent]
        if self._broker is not None:
            status["broker_connected"] = self._broker.is_connected
        writer.write(json.dumps(status).encode())
        writer.close()


def _checked_topic(named: str) -> str:
    topic = named.removeprefix(TOPIC)
    if not topic or set(topic) & set("#+\0"):
        raise InputError(f"{named!r} must name one topic, without # or +, such as mqtt:farm/north/rows")
    return topic
