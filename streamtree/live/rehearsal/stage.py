"""Starts, feeds and stops the processes of a rehearsal."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import msgspec

from streamtree._errors import InputError
from streamtree.live.fleet.declaring import broker_at, declare, write_fleet
from streamtree.live.fleet.file import Transport
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.live.rehearsal.broker import LOOPBACK, LocalBroker, free_ports
from streamtree.live.rehearsal.script import Script
from streamtree.sim.world import World

# Each process takes about 200 MB.
MOST_PROCESSES = 64

_START_TIMEOUT_S = 600
_STOP_TIMEOUT_S = 180
_MOST_OVERTIME = 2
# Each node gets one thread, and logs a traceback if it has to be aborted.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONFAULTHANDLER": "1"}


class Stage:
    """A fleet on loopback, each node a `streamtree node` that follows a file of its own.

    Use it in a `with` block, which leaves no process behind. `loss` is the share of frames to throw away.
    """

    def __init__(
        self, world: World, folder: Path, transport: Transport, period_s: float, loss: float = 0.0
    ) -> None:
        self.n_nodes = len(world.topology)
        if self.n_nodes > MOST_PROCESSES:
            raise InputError(f"a rehearsal starts at most {MOST_PROCESSES} processes, not {self.n_nodes}")
        self.world = world
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.broker = LocalBroker(folder) if transport == "mqtt" else None
        self._folder = folder
        self._loss = loss
        self._script = Script(world)
        self._fed_lines = [0] * self.n_nodes
        file = declare(
            world,
            self._script.columns,
            [f"{LOOPBACK}:{port}" for port in free_ports(self.n_nodes, socket.SOCK_DGRAM)],
            transport=transport,
            period_s=period_s,
            mqtt=self.broker and broker_at(f"{LOOPBACK}:{self.broker.port}"),
        )
        self.fleet = write_fleet(file, folder / "fleet")
        for index in range(self.n_nodes):
            self._path(index, "rows").touch()

    def __enter__(self) -> Self:
        if self.broker is not None:
            self.broker.start()
        return self

    def __exit__(self, *error: object) -> None:
        for index in list(self.processes):
            self.kill(index)
        if self.broker is not None:
            self.broker.stop()

    def start(self, index: int) -> None:
        command = [sys.executable, "-m", "streamtree", "node", str(self.fleet.folder)]
        command += [f"--name={self.fleet.names[index]}", f"--loss={self._loss}"]
        command += [f"--input={self._path(index, 'rows')}", f"--output={self._path(index, 'predictions')}"]
        with self._path(index, "log").open("ab") as log:
            self.processes[index] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | _ENVIRONMENT
            )

    def kill(self, index: int) -> None:
        process = self.processes.pop(index)
        process.kill()
        process.wait()

    def wait_until_up(self, indices: Iterable[int]) -> None:
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        for index in indices:
            while self.folder_of(index).ask() is None:
                self._check_processes()
                if time.monotonic() > deadline_s:
                    raise InputError(
                        f"node {self.fleet.names[index]!r} has not started: {self._end_of_log(index)}"
                    )
                time.sleep(0.1)

    def feed(self, index: int, lines: bytes) -> None:
        with self._path(index, "rows").open("ab") as file:
            file.write(lines)
        self._fed_lines[index] += lines.count(b"\n")

    def play(self, on_period: Callable[[int], None] = lambda period: None) -> None:
        """Append each period's lines to the nodes' files, and then let the network settle.

        On a busy machine nodes fall behind. Each still gets the scenario's `settle_periods` of its own after
        its last line, unless the overtime reaches `_MOST_OVERTIME` times the planned length.
        """
        world = self.world
        settled_at: dict[int, int] = {}
        due_s = time.monotonic()
        for period in range((1 + _MOST_OVERTIME) * world.n_periods):
            if period < world.n_periods:
                for index in range(self.n_nodes):
                    self.feed(index, self._script.lines(period, index))
                on_period(period)
            elif self._all_have_settled(settled_at):
                return
            if period >= world.arrivals.n_periods:
                self._note_who_has_read_all(settled_at)
            self._check_processes()
            due_s = max(due_s + self.fleet.file.period_s, time.monotonic())
            time.sleep(max(due_s - time.monotonic(), 0.0))

    def stop(self) -> list[dict[str, Any]]:
        """Stop all nodes as systemd would, and return the status that each has saved."""
        for process in self.processes.values():
            process.terminate()
        for index, process in self.processes.items():
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGABRT)
                process.wait()
            if process.returncode != 0:
                raise InputError(
                    f"node {self.fleet.names[index]!r} did not stop cleanly: {self._end_of_log(index)}"
                )
        self.processes.clear()
        return [self.memory_of(index).status() for index in range(self.n_nodes)]

    def folder_of(self, index: int) -> NodeFolder:
        return NodeFolder.of(self.fleet.states, self.fleet.names[index])

    def memory_of(self, index: int) -> NodeMemory:
        memory = NodeMemory(self.fleet, index, self.folder_of(index))
        memory.load()
        return memory

    def predictions(self, index: int) -> dict[int, dict[str, Any]]:
        """Return a node's output by row. If a crash made it predict a row twice, the first counts."""
        lines = self._path(index, "predictions").read_bytes()
        records = msgspec.json.Decoder().decode_lines(lines)
        return {record["id"]: record for record in reversed(records)}

    def _note_who_has_read_all(self, settled_at: dict[int, int]) -> None:
        """Add each node that has read all its input to `settled_at`, with its last period of settling."""
        for index in self.processes.keys() - settled_at.keys():
            status = self.folder_of(index).ask()
            if status and status["counts"].get("lines", 0) >= self._fed_lines[index]:
                settled_at[index] = status["period"] + self.world.scenario.settle_periods

    def _all_have_settled(self, settled_at: dict[int, int]) -> bool:
        def has_settled(index: int) -> bool:
            status = self.folder_of(index).ask() if index in settled_at else None
            # A node that has had neither a row nor a message counts no periods.
            return status is not None and not 0 < status["period"] < settled_at[index]

        return all(map(has_settled, self.processes))

    def _check_processes(self) -> None:
        for index, process in self.processes.items():
            if process.poll() is not None:
                raise InputError(f"node {self.fleet.names[index]!r} has ended: {self._end_of_log(index)}")

    def _end_of_log(self, index: int) -> str:
        return self._path(index, "log").read_text(errors="replace")[-2_000:].strip()

    def _path(self, index: int, what: str) -> Path:
        return self._folder / f"{index}.{what}"
