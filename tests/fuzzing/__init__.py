"""Feed the C node damaged payloads, under the address and undefined-behaviour sanitizers.

A simulation with motes and faults is recorded. `fuzz.c` plays the recording to a node in its own process, and
slips in mutants of the payloads. It opens no socket. The tests and `sim/network/motes.py` use this.
"""

import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.sim.motes.build import compile_sources
from streamtree.sim.motes.node import MoteNode
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

FLAGS = (
    *("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-g"),
    *("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"),
)
# Losses cause segments, blank restarts cause snapshots, and the gateway's absence causes an election.
_SCENARIO = {
    "protocols": ["exact"],
    "nodes": 8,
    "topology": "ring",
    "sink": 0,
    "rows": 6000,
    "period": 150,
    "tree": {"grace_period": 50, "delta": 1e-3, "tau": 0.15},
    "radio": {"loss": 0.2, "max_tries": 3},
    "faults": [
        {"kind": "crash", "nodes": [1, 2, 6], "at": 20, "until": 22},
        {"kind": "crash", "nodes": [3, 7], "at": 36, "until": 38},
        {"kind": "crash", "nodes": [0], "at": 40, "until": 54},
    ],
    "budget": 5000,
}
_START, _ROW, _PERIOD, _PAYLOAD = range(4)


class Outcome(NamedTuple):
    """Counts of the payloads that were fed."""

    payloads: int
    valid_checksums: int
    accepted: int
    changed_the_model: int


def fuzz(n_payloads: int, optimisation: str = "-O1", **settings: Any) -> Outcome:
    """Feed a node of this scenario some payloads. Raise `AssertionError` if it crashes, or fails a check."""
    lives: list[list[bytes]] = []
    world = build_world(make_scenario(_SCENARIO | settings))
    run = Run(world, ExactNode, mote_kind=_recording_in(lives)).play()
    events = [event for life in lives for event in life]
    sources = run.motes.sources | {"fuzz.c": Path(__file__).with_name("fuzz.c").read_text()}
    with tempfile.TemporaryDirectory() as folder:
        program, recording = Path(folder, "fuzz"), Path(folder, "recording")
        recording.write_bytes(b"".join([struct.pack("I", len(events)), *events]))
        compile_sources(sources, [*FLAGS, optimisation], program)
        done = subprocess.run(
            [program, recording, str(n_payloads), str(world.scenario.seed)], capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    return Outcome(*map(int, done.stdout.split()))


def _recording_in(lives: list[list[bytes]]) -> type[MoteNode]:
    class Recording(MoteNode):
        def _boot(self):
            super()._boot()
            self.events = []
            lives.append(self.events)
            self.record(_START, bytes(self._memory)[:256])  # a node starts with its setup

        def observe(self, period, X, y):
            for row in np.column_stack([X, y]).astype(np.float32):
                self.record(_ROW, row.tobytes())
            self.record(_PERIOD, b"")
            return super().observe(period, X, y)

        def receive(self, sender, payload):
            self.record(_PAYLOAD, payload, sender)
            super().receive(sender, payload)

        def record(self, kind, data, sender=0):
            self.events.append(struct.pack("3I", kind, sender, len(data)) + data)

    return Recording
