"""The event loop of one node, which handles its rows, periods and messages until it is told to stop."""

import asyncio
import json
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from streamtree._words import counted, listed
from streamtree.live.fleet.keys import read_key
from streamtree.live.links.control import Control, Status
from streamtree.live.links.stack import LinkStack
from streamtree.live.node.heap import keep_collecting_garbage, map_large_buffers
from streamtree.live.node.memory import NodeMemory
from streamtree.live.node.metrics import serving_metrics
from streamtree.live.node.row_flow import RowFlow
from streamtree.live.node.warm_up import warm_up
from streamtree.live.node.wiring import Endpoints, Wiring
from streamtree.protocol import LinkReport
from streamtree.protocol.catch_up import MODEL_WAIT_PERIODS
from streamtree.protocol.node import replica_of
from streamtree.protocol.sensors.guarded import GuardedNode
from streamtree.protocol.sharing import SharingNode

# The first period waits this share of one, up to a limit, for the neighbours' greetings and more rows.
_FIRST_WAIT_PERIODS = 0.2
_MOST_FIRST_WAIT_S = 0.2
# A new node's first rows wait no longer than this for a neighbour's model, however long a period is.
_MOST_MODEL_WAIT_S = 2.0
# A neighbour is logged as unreachable after so many messages in a row have failed.
_FAILURES_TO_MENTION = 3
# With fewer round trips than this in a period, polls and elections overrun, and the model grows slowly.
_FEWEST_ROUND_TRIPS = 5
_MOST_REQUEST_BYTES = 100

_log = logging.getLogger("streamtree")


class _StoppedEarly(BaseException):
    """A signal came during the start. It is no `Exception`, so that the compiler cannot catch it."""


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
        collecting = asyncio.create_task(keep_collecting_garbage())
        try:
            await service.serve()
        except _StoppedEarly:
            _log.info("stopped while starting")
        collecting.cancel()

    map_large_buffers()
    asyncio.run(until_signalled())


class NodeService:
    """Joins a node's memory to its links, its input and its output.

    The state is saved as each period begins, if rows have come or the model has changed; when the node is
    asked to; and when it stops. After an unforeseen error nothing is saved, as it may be unsound.
    Between two saves, the journal keeps the lines that have come.
    """

    def __init__(self, memory: NodeMemory, wiring: Wiring) -> None:
        self.is_warming_up = False
        self._memory = memory
        self._fleet = memory.fleet
        self._host = memory.host
        self._wiring = wiring
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._has_work = asyncio.Event()
        self._awaits_model = False
        self._has_model = asyncio.Event()
        self._saved_at: object = None
        self._logged_model = b""
        self._number = memory.fleet.numbers[memory.index]
        self._warned_of_slow_links = False
        self._failures = dict.fromkeys(self._host.node.setup.neighbours, 0)

    def stop(self) -> None:
        """Make `serve` finish the rows that it holds, save the state, and return."""
        if not self._ended.done():
            self._ended.set_result(None)

    def fail(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """End the node with an error that a callback has raised. This is the loop's exception handler."""
        if not self._ended.done():
            self._ended.set_exception(context.get("exception") or RuntimeError(context["message"]))

    async def serve(self) -> None:
        """Run the node until `stop` is called."""
        # This comes first, so that a bad edit is named even while the node still runs on the old file.
        self._memory.check_state()
        with ExitStack() as cleanup:
            cleanup.enter_context(self._memory.folder.claimed())
            self._start(cleanup)
            server = await asyncio.start_unix_server(self._answer, sock=self._memory.folder.listen())
            cleanup.callback(server.close)
            reading = asyncio.create_task(self._read_rows())
            tasks = [reading, *map(asyncio.create_task, (self._keep_periods(), self._rows.keep_journal()))]
            for task in tasks:
                cleanup.callback(task.cancel)
            running = {self._ended, *tasks}
            while self._ended in running:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for finished in done:
                    finished.result()
            await self._rows.finish(reading)
            if self._broker is not None:
                await self._broker.finish_publishing()
            acknowledge = self._source.receipt()
            self._rows.save()
            acknowledge()
        _log.info("stopped after %s; the state is saved", counted(self._memory.counts["rows"], "row"))

    # Starting.

    def _start(self, cleanup: ExitStack) -> None:
        memory = self._memory
        fleet = self._fleet
        wiring = self._wiring
        # What is quick to refuse comes before the slow start.
        wiring.check_lines(fleet, memory.index)
        read_key(fleet.folder / fleet.file.key_file)
        endpoints = Endpoints(self._wiring, fleet, memory.index, memory.counts, cleanup)
        self._source = endpoints.source
        self._broker = endpoints.broker
        if self._wiring.metrics is not None:
            loop = asyncio.get_running_loop()

            def status() -> Status:
                return asyncio.run_coroutine_threadsafe(self._health(), loop).result()

            cleanup.enter_context(serving_metrics(self._wiring.metrics, status))
        self.is_warming_up = True
        if memory.load():
            _log.info("going on from the saved state, after %s", counted(memory.counts["rows"], "row"))
        elif fleet.file.start_model is not None:
            from streamtree.live.fleet.warm_start import start_warm  # it imports every kind of model

            start_warm(self._host.node, fleet)
            _log.info("starting from the model in %s", fleet.file.start_model)
        warm_up(fleet.kind, fleet.deployment)
        self.is_warming_up = False
        self._rows = RowFlow(memory, endpoints.source, endpoints.output)
        cleanup.callback(self._rows.close)
        self._rows.save()  # a journal counts only beside a state

        self._links = LinkStack(
            fleet, self._number, self._broker, memory.counts, wiring.loss, wiring.serial, wiring.baud
        )
        cleanup.callback(self._links.close)
        self._links.listen(self._receive, self._report)
        if wiring.serial:
            self._has_work.set()  # motes count their periods from the start, and wait for a root
        self._control = Control(fleet, self._links, self._status)
        if self._wiring.names_an_input or memory.counts["rows"]:
            memory.arrivals.start_waiting()
        self._host.send = self._links.send
        if self._broker is not None:
            self._broker.open()
            cleanup.callback(self._broker.close)
        node = self._host.node
        self._awaits_model = isinstance(node, SharingNode) and node.ask_for_model()
        self._host.switch_on()
        cleanup.callback(self._host.switch_off)
        self._links.greet_all()
        place = "port {1} of {0}".format(*fleet.addresses[memory.index]) if fleet.addresses else "MQTT"
        name = fleet.names[memory.index]
        _log.info("node %r runs %s on %s, and reads %s", name, fleet.kind.name, place, self._source.name)

    # Working.

    async def _read_rows(self) -> None:
        """Work through the input. A node that has asked for a model first gives it a short while to come."""
        if self._awaits_model:
            wait_s = min(MODEL_WAIT_PERIODS * self._fleet.file.period_s, _MOST_MODEL_WAIT_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_model.wait(), wait_s)
        await self._rows.read_rows(on_rows=self._has_work.set)

    async def _keep_periods(self) -> None:
        """Begin each period on time. Missed ones are not made up, or neighbours would seem silent."""
        loop = asyncio.get_running_loop()
        period_s = self._fleet.file.period_s
        if not self._host.period and not self._host.holds_rows:
            # Protocols communicate less often as a network ages, so a new one must not age while it is idle.
            await self._has_work.wait()
        due_s = loop.time() + min(_FIRST_WAIT_PERIODS * period_s, _MOST_FIRST_WAIT_S)
        while True:
            await asyncio.sleep(due_s - loop.time())
            self._pause_if_changing()
            self._host.begin_period(self._save_if_changed)
            self._rows.resume_reading()
            self._log_model()
            self._note_slow_links()
            due_s += period_s
            if due_s < loop.time() + period_s / 2:
                due_s = loop.time() + period_s

    def _pause_if_changing(self) -> None:
        node = self._host.node
        self._control.begin_period()
        if isinstance(node, SharingNode) and node.is_paused != self._control.is_paused:
            node.is_paused = self._control.is_paused
            paused = "the model pauses until all nodes have the same categories and classes"
            _log.info(paused if node.is_paused else "the model grows again")

    def _receive(self, sender: int, payload: bytes) -> None:
        node = self._host.node
        self._host.receive(sender, payload)
        if not isinstance(node, SharingNode) or node.has_working_neighbour:
            self._has_work.set()
        if self._awaits_model and replica_of(node).version.revision:
            self._has_model.set()

    def _report(self, report: LinkReport) -> None:
        name = self._fleet.name_of[report.neighbour]
        failures = self._failures[report.neighbour]
        is_shut_out = report.neighbour in self._links.shut_out
        self._failures[report.neighbour] = 0 if report.delivered else failures + 1
        if report.delivered and failures >= _FAILURES_TO_MENTION:
            _log.info("neighbour %r answers again", name)
        elif failures + 1 == _FAILURES_TO_MENTION and not (report.delivered or is_shut_out):
            is_unheard = self._links.silence_s(report.neighbour) is None
            needs = (
                "on a line of --serial"
                if report.neighbour in self._fleet.motes
                else "with the same key and fleet.toml"
            )
            hint = f"; is it running, {needs}?" if is_unheard else ""
            _log.warning("neighbour %r does not answer%s", name, hint)
        self._host.link_report(report)

    def _note_slow_links(self) -> None:
        round_trip_s = self._links.longest_round_trip_s()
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
        # A model under `gossip` has no version. It needs no saving between rows, as gossip comes again.
        version = getattr(replica_of(self._host.node), "version", None)
        # Held rows are saved as they are, and again once they are counted.
        progress = (self._memory.counts["lines"], self._host.holds_rows, version)
        if progress != self._saved_at:
            self._rows.save()
            self._saved_at = progress

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Reply to a request of `NodeFolder.ask`."""
        with closing(writer), suppress(ConnectionError, asyncio.CancelledError):
            request = await reader.read(_MOST_REQUEST_BYTES)
            if request == b"fleet":
                answer = await self._control.survey() | {self._fleet.name_of[self._number]: self._status()}
            elif request == b"health":
                answer = await self._health()
            elif not self._ended.done():
                self._rows.save()
                answer = self._status()
            else:
                return
            writer.write(json.dumps(answer).encode())

    async def _health(self) -> Status:
        """Return the status, once the neighbours have been called."""
        return self._status(await self._control.silent_neighbours())

    def _status(self, silent_neighbours: Sequence[int] = ()) -> Status:
        name_of = self._fleet.name_of
        shut_out = {name_of[number]: cause for number, cause in self._links.shut_out.items()}
        status = self._memory.status() | {
            "running": True,
            "pid": os.getpid(),
            "paused": self._control.is_paused,
            "neighbours_silent_s": {name_of[n]: self._links.silence_s(n) for n in self._links.neighbours},
            "neighbours_shut_out": shut_out,
            "payloads_dropped": self._host.node.payloads_dropped,
        }
        if (tree := getattr(self._host.node, "spanning_tree", None)) is not None:
            status["is_root"] = tree.is_root
            status["parent"] = name_of.get(tree.parent)
        if isinstance(self._host.node, GuardedNode):
            status["rows_held_back"] = self._host.node.guard.rows_held_back
        problems = self._memory.problems()
        if silent := [name_of[number] for number in silent_neighbours]:
            problems["silent_neighbours"] = f"no answer from {listed(silent)}"
        if shut_out:
            problems["shut_out"] = "; ".join(f"with {name!r}, {cause}" for name, cause in shut_out.items())
        if closed := [line.port for line in self._links.serial.lines if not line.is_open]:
            problems["no_line"] = f"it cannot open the serial line {listed(closed)}"
        if self._broker is not None:
            status["broker_connected"] = self._broker.is_connected
            if not self._broker.is_connected:
                problems["no_broker"] = "it is not connected to the broker"
        return status | {"healthy": not problems, "problems": problems}
