"""The C node on an emulated Cortex-M4: python -m sim.systems.chips DATA [PART...]

It needs make, and Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import re
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sim.harness import Table, print_parts
from sim.tasks import settings_of
from streamtree.data.task import Task
from streamtree.export.mote_export import FLASH_BYTES, STACK_BYTES
from streamtree.live.fleet.declaring import declare, write_fleet
from streamtree.live.fleet.motes import exported
from streamtree.live.node.folder import NodeFolder
from streamtree.live.rehearsal.broker import LOOPBACK, free_ports
from streamtree.live.rehearsal.scores import simulated_scores
from streamtree.live.rehearsal.script import Script
from streamtree.protocol import find_protocol
from streamtree.protocol.node import replica_of
from streamtree.sim.motes import processor
from streamtree.sim.motes.node import MoteNode
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

TASKS = "agrawal", "bed_exit", "stations", "purpleair"
RAM_BYTES = 64 * 1024
# The kinds of call in replay.c, and the tags of the messages that make up a poll.
END, INIT, LEARN, PREDICT, PERIOD, RECEIVE, REPORT, WAKE = range(8)
POLL_TAG, ANSWER_TAG = 10, 11
# With this shift QEMU takes 128 ns for each instruction, and the board's timer ticks every 40 ns.
SHIFT, TICKS_AN_INSTRUCTION = 7, 128 / 40
RECORDING_BYTES = 16 * 2**20
MINUTES_A_DAY = 1_440
PERIOD_S = 1.0
MOST_WAIT_S = 90


def world_of(**settings):
    return build_world(make_scenario(settings | {"protocols": ["exact"], "motes": RAM_BYTES}))


def output_of(command, folder):
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


@contextmanager
def exported_example(world):
    """Yield a world's fleet, and the folder of its example firmware, in which the node has been compiled."""
    addresses = [f"{LOOPBACK}:{port}" for port in free_ports(len(world.topology), socket.SOCK_DGRAM)]
    with TemporaryDirectory() as name:
        folder = Path(name)
        file = declare(world, Script(world).columns, addresses, period_s=PERIOD_S)
        fleet = write_fleet(file, folder / "fleet")
        (folder / "example").mkdir()
        for path, text in exported(fleet, RAM_BYTES).texts.items():
            (folder / path).write_text(text)
        output_of(["make", "node.elf"], folder / "example")
        yield fleet, folder / "example"


# Flash, stack and instructions.


def worst_stack(example):
    """The deepest chain of calls in the linked node, the C library's too, read from its machine code."""
    frames, callees = defaultdict(int), defaultdict(set)
    for line in output_of(["arm-none-eabi-objdump", "-d", "--no-show-raw-insn", "node.elf"], example).split(
        "\n"
    ):
        assert not re.search(r"\tblx|\tsub\S*\tsp, (sp, )?r", line), (
            "a call by pointer, or a frame of any size"
        )
        if found := re.fullmatch(r"\w+ <(.*)>:", line):
            name = found[1]
        elif found := re.search(r"\tvpush\t\{d(\d+)(?:-d(\d+))?\}", line):
            frames[name] += 8 * (int(found[2] or found[1]) - int(found[1]) + 1)
        elif found := re.search(r"\t(?:push\S*\t|stmdb\tsp!, )\{(.*)\}", line):
            frames[name] += 4 * len(found[1].split(","))
        elif found := re.search(r"(?:\tsub\S*\tsp, (?:sp, )?#|\[sp, #-(?=\d+\]!))(\d+)", line):
            frames[name] += int(found[1])
        elif (found := re.search(r"\tb\S*\t\w+ <([^+>]+)", line)) and found[1] != name:
            callees[name].add(found[1])

    @cache
    def depth(name):  # A recursion in the C would be one here too.
        return frames[name] + max(map(depth, callees[name]), default=0)

    return max(depth(name) for name in list(frames) if name.startswith("st_node_"))


class RecordedMote(MoteNode):
    """A simulated mote that notes its calls, each as its kind and its words."""

    def __init__(self, setup, motes):
        super().__init__(setup, motes)
        deployment = setup.deployment
        network = setup.n_nodes, deployment._heartbeat_periods, deployment.frame_payload_bytes
        self.calls = [(INIT, words(setup.index, len(setup.neighbours), *network, *setup.neighbours))]

    def observe(self, period, X, y):
        labels = y.astype("<f4" if self.setup.deployment.schema.task is Task.REGRESSION else "<i4")
        for row, label in zip(X.astype("<f4"), labels, strict=True):
            self.calls.append((LEARN, label.tobytes() + row.tobytes()))
        self.calls.append((PERIOD, words(0)))
        return super().observe(period, X, y)

    def inspect(self, X):
        self.calls += [(PREDICT, row.tobytes()) for row in X.astype("<f4")]
        super().inspect(X)

    def receive(self, sender, payload):
        self.calls.append((RECEIVE, words(sender, len(payload)) + payload + bytes(-len(payload) % 4)))
        super().receive(sender, payload)

    def link_report(self, report):
        self.calls.append((REPORT, words(report.neighbour, *report[2:])))
        super().link_report(report)

    def wake(self, tag):
        self.calls.append((WAKE, words(tag)))
        super().wake(tag)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def replayed(example, run, mote):
    """Make a simulated mote's calls on the chip. Return each one's instructions, and the stack used."""
    for name, text in run.motes.sources.items():  # the simulated network has a fingerprint of its own
        if name.startswith("st_config") and (example.parent / name).read_text() != text:
            (example.parent / name).write_text(text)
    shutil.copy(Path(__file__).with_name("replay.c"), example)
    place = (example / "fleet.mk").read_text().partition("MOTES = ")[2].split()[0]
    output_of(["make", f"MOTE={place}", f"LINES_{place}=none", "EXAMPLE=replay.c board.c"], example)
    recording = b"".join(words(kind, 0, len(body) // 4) + body for kind, body in mote.calls)
    assert len(recording) + 12 <= RECORDING_BYTES
    (example / "recording").write_bytes(recording.ljust(RECORDING_BYTES, b"\0"))
    memory = f"memory-backend-file,id=calls,size={RECORDING_BYTES},share=on,mem-path=recording"
    command = ["qemu-system-arm", "-machine", "mps2-an386,memory-backend=calls", "-object", memory]
    command += ["-display", "none", "-nic", "none", "-icount", f"shift={SHIFT}", "-no-reboot"]
    command += ["-kernel", f"mote{place}.elf"]
    subprocess.run(command, cwd=example, capture_output=True, timeout=MOST_WAIT_S, check=True)
    found = np.fromfile(example / "recording", "<u4")
    *starts, end = np.cumsum([0, *(3 + len(body) // 4 for _, body in mote.calls)])
    assert found[end + 2] == replica_of(mote).version.digest, "the chip has not followed the simulated mote"
    return found[np.add(starts, 1)] / TICKS_AN_INSTRUCTION, int(found[end + 1])


def needs(data: Path) -> Table:
    """The needs of a 64k mote. The instructions are those of the mote that receives the most.

    A poll is all that the mote does on hearing the question and its children's answers. The drain is for a
    row a minute, with the run's share of all other events, and is set beside an idle 802.15.4 radio's. The
    last column is what `--motes` runs charge, over what was counted here.
    """
    yield (
        *("task", "flash", "stack, at worst", "stack, used", "instructions a row", "a poll", "longest event"),
        *("mAh a day", "of the idle radio's", "estimate"),
    )
    idle = world_of(source="sea", rows=100, radio="802.15.4")
    radio_mah = idle.supply.idle_w / idle.scenario.radio.volts * 24_000
    for task in TASKS:
        world = world_of(**settings_of(data, task))
        run = Run(world, find_protocol("exact"), mote_kind=RecordedMote).play()
        motes = [node for node in run.network.nodes if isinstance(node, RecordedMote)]
        mote = max(motes, key=lambda node: run.received_bytes[-1, node.setup.index])
        with exported_example(world) as (_, example):
            flash = sum(map(int, output_of(["make", "-s", "size"], example).splitlines()[1].split()[:2]))
            stack = worst_stack(example)
            instructions, used_stack = replayed(example, run, mote)
        assert flash <= FLASH_BYTES and stack <= STACK_BYTES, (flash, stack)
        kinds = np.array([kind for kind, _ in mote.calls])
        tags = np.array([body[9] if kind == RECEIVE else 0 for kind, body in mote.calls])
        a_poll = instructions[np.isin(tags, [POLL_TAG, ANSWER_TAG])].sum() / (tags == POLL_TAG).sum()
        coulombs = instructions.sum() * processor.COULOMBS_AN_INSTRUCTION
        mah = coulombs / (kinds == LEARN).sum() * MINUTES_A_DAY / 3.6
        estimate = run.motes.processor_j[mote.setup.index] / world.scenario.radio.volts / coulombs
        counts = flash, stack, used_stack, instructions[kinds == LEARN].mean(), a_poll, instructions.max()
        yield (
            task,
            *(f"{count:,.0f}" for count in counts),
            *(f"{mah:.4f}", f"{mah / radio_mah:.2%}", f"{estimate:.2f}"),
        )


# Three chips and a gateway.


class Chip:
    """One emulated mote, started as the guide does. Its rows go to its console."""

    def __init__(self, example, place, port):
        self.make = ["make", "-s", f"MOTE={place}", f"PORT={port}", "SAMPLE_MS=0"]
        self.example = example
        self.out = example / f"{place}.out"
        self.flash = example / f"mote{place}.flash"
        self.labels = []
        output_of(self.make, example)

    def start(self):
        with self.out.open("ab", buffering=0) as out:
            out.write(b"# power on\n")
            pipes = {"stdin": subprocess.PIPE, "stdout": out, "stderr": subprocess.DEVNULL}
            self.process = subprocess.Popen([*self.make, "run"], cwd=self.example, **pipes)

    def stop(self):
        self.process.terminate()  # make passes this on, and the firmware has no warning of it
        self.process.wait()

    def feed(self, rows):
        schema = rows.schema
        for row, code in zip(rows.X.tolist(), rows.y.tolist(), strict=True):
            self.labels.append(str(schema.classes[code]))
            cells = zip(row, schema.categories, strict=True)
            texts = [f"{value:.7g}" if known is None else str(known[int(value)]) for value, known in cells]
            self.process.stdin.write(",".join([*texts, self.labels[-1]]).encode() + b"\n")
        self.process.stdin.flush()

    def predictions(self):
        return [line for line in self.out.read_text().split("\n")[:-1] if not line.startswith("#")]

    def model(self):
        """The version and the leaves that the chip has shown since it last started."""
        this_run = self.out.read_text().rpartition("# power on")[2]
        return tuple(map(int, [(0, 1), *re.findall(r"version (\d+), leaves: (\d+)\n", this_run)][-1]))


def wait_until(is_true):
    began_s = time.monotonic()
    while not is_true():
        assert time.monotonic() - began_s < MOST_WAIT_S
        time.sleep(0.25)
    return time.monotonic() - began_s


def emulated(data: Path) -> Table:
    """A line of a gateway and three chips learns SEA. The middle chip, a relay, loses its power twice.

    The first time it goes on from its flash, and the second time that has been erased.
    """
    world = world_of(source="sea", rows=24_000, nodes=4, topology="line", sink=0, tree={"tau": 0.2})
    (port,) = free_ports(1, socket.SOCK_STREAM)
    with exported_example(world) as (fleet, example), ExitStack() as cleanup:
        simulated = simulated_scores(world)  # first, as it compiles the gateway's kernels
        chips = [Chip(example, place, port) for place in (1, 2, 3)]
        for chip in chips:
            chip.start()
            cleanup.callback(chip.stop)
        command = [sys.executable, "-m", "streamtree", "node", fleet.folder, "--name=0"]
        gateway = subprocess.Popen(
            [*command, f"--serial=socket://{LOOPBACK}:{port}"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        cleanup.callback(gateway.wait)
        cleanup.callback(gateway.terminate)
        ask = NodeFolder.of(fleet.states, "0").ask
        wait_until(ask)
        batches = iter(np.arange(len(world.rows)).reshape(-1, 80))

        def gateways_model():
            return (status := ask())["model_version"], status["leaves"]

        def play(n_batches, running):
            for _ in range(n_batches):
                for chip in running:
                    chip.feed(world.rows[next(batches)])
                time.sleep(PERIOD_S)
            wait_until(lambda: all(len(chip.predictions()) == len(chip.labels) for chip in running))

        def agree():
            return wait_until(lambda: {chip.model() for chip in chips} == {gateways_model()})

        def line(moment):
            return moment, *("{}, {}".format(*model) for model in (gateways_model(), *map(Chip.model, chips)))

        yield "version, leaves", "gateway", "chip 1", "chip 2", "chip 3"
        first, relay, _ = chips
        for is_erased, off_periods in (False, 30), (True, 10):
            play(24, chips)
            agree()
            yield line("all have run")
            relay.stop()
            play(off_periods, [first])
            yield line(f"chip 2 has been off for {off_periods} periods")
            assert is_erased or gateways_model() > relay.model(), "the chip has missed nothing"
            if is_erased:
                relay.flash.unlink()
            relay.start()
            yield line(f"{agree():.1f} s after its start {'with erased' if is_erased else 'from its'} flash")
        play(38, chips)
        agree()
        yield line("at the end")
        assert relay.out.read_text().count("# going on") == 1 and not ask()["payloads_dropped"]
        hits = np.concatenate([np.equal(chip.predictions(), chip.labels) for chip in chips])
    print(
        f"\nThe chips predicted {hits.mean():.2%} of {len(hits):,} rows. Simulated motes, with no fault, and "
        f"a quarter of the rows at the gateway, have {simulated['accuracy']:.2%}."
    )


if __name__ == "__main__":
    print_parts(__doc__, needs, emulated)
