"""Real processes on loopback, beside the simulator. docs/benchmarks/systems.md has the figures.

    python -m sim.systems.live [--pace SECONDS] [--minutes LENGTH] [PART...]

The parts are udp, mqtt, faults-udp, faults-mqtt, flood, memory, memory-capped and soak, which runs for
--minutes, and only if it is named. It needs Linux, and Mosquitto for MQTT.
"""

import argparse
import os
import random
import re
import socket
import struct
import tempfile
import time
import zlib
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from streamtree.live.fleet.keys import read_key
from streamtree.live.links.sessions import Sessions
from streamtree.live.links.stack import link_terms
from streamtree.live.rehearsal.scores import live_scores, simulated_scores
from streamtree.live.rehearsal.script import Script
from streamtree.live.rehearsal.stage import Stage
from streamtree.protocol.node import node_state, replica_of
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

N_NODES = 12
LOSS = 0.2
START_GAP_S = 2.0
KILL_PERIOD, RESTART_PERIOD = 50, 65
BROKER_DOWN_PERIOD, BROKER_UP_PERIOD = 80, 88
MOST_AGREEMENT_WAIT_S = 60
BAD_DATAGRAMS = 100_000
SOAK_ROWS = 20  # for each node in each period
SOAK_TREE = {"max_size": 0.25, "tau": 0.2}
SOAK_UNLABELLED_IDS = 500
SOAK_KILL_S, SOAK_LINE_S = 240, 120


def agrawal(**settings):
    return build_world(
        make_scenario({"source": "agrawal", "protocols": ["exact"], "rows": 50_000} | settings)
    )


@contextmanager
def staged(world, transport, pace_s, loss=0.0):
    with (
        tempfile.TemporaryDirectory() as folder,
        Stage(world, Path(folder), transport, pace_s, loss) as stage,
    ):
        yield stage


def megabytes(process, field):
    """VmRSS is what a process holds now, and VmHWM the most that it has held."""
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6
    )


def report(name, scores):
    print(
        f"{name}: accuracy {scores['accuracy']:.2%}, {scores['distinct_trees']} model(s) of "
        f"{scores['leaves']:g} leaves, payload {scores['payload_bytes'] / 1000:,.1f} kB, "
        f"sent {scores['bytes'] / 1000:,.1f} kB"
    )


def await_agreement(stage):
    """Starved nodes may still be splitting when the last period ends. The wait is bounded, and reported."""
    began_s = time.monotonic()
    while True:
        statuses = [stage.folder_of(index).ask() for index in stage.processes]
        waited_s = time.monotonic() - began_s
        n_models = len({status["model"] for status in statuses})
        n_roots = sum(status["is_root"] for status in statuses)
        print(f"  {waited_s:.0f} s after the last period: {n_models} model(s), {n_roots} root(s)")
        if n_models == 1 or waited_s > MOST_AGREEMENT_WAIT_S:
            return
        time.sleep(5)


def finish(name, stage):
    await_agreement(stage)
    peak = max(megabytes(process, "VmHWM") for process in stage.processes.values())
    used_s = sum(map(cpu_seconds, stage.processes.values()))
    ended_s = ended_children_cpu_seconds()
    began_s = time.monotonic()
    statuses = stage.stop()
    stop_s = time.monotonic() - began_s
    stop_cpu_s = (ended_children_cpu_seconds() - ended_s - used_s) / stage.n_nodes
    report(name, live_scores(stage, statuses))
    print(f"  all stopped in {stop_s:.1f} s; a node took {stop_cpu_s:.2f} CPU s for that, ", end="")
    print(f"and {used_s / stage.n_nodes:.1f} before; load average {os.getloadavg()[0]:.0f}")
    counted = [sum(replica_of(stage.memory_of(index).host.node).account) for index in range(stage.n_nodes)]
    dealt = np.bincount(stage.world.arrivals.node).tolist()
    print(f"  {sum(counted):,} rows counted; each node's are its own: {counted == dealt}; peak {peak:.0f} MB")


def plain(transport, pace_s):
    world = agrawal(nodes=N_NODES)
    report("simulator", simulated_scores(world))
    with staged(world, transport, pace_s) as stage:
        for index in range(N_NODES):
            stage.start(index)
        stage.wait_until_up(range(N_NODES))
        stage.play()
        finish(transport, stage)


def faults(transport, pace_s):
    """Rows flow from when the first node is up. The others start one by one, and find theirs waiting."""
    world = agrawal(nodes=N_NODES, settle_periods=40)
    report("simulator, with no fault", simulated_scores(world))
    with staged(world, transport, pace_s, LOSS) as stage:
        starts = {round(index * START_GAP_S / pace_s): index for index in range(1, N_NODES)}
        killed = []

        def inject(period):
            if period in starts:
                stage.start(starts[period])
            if period >= KILL_PERIOD and not killed:
                stage.wait_until_up(stage.processes)
                statuses = {index: stage.folder_of(index).ask() for index in stage.processes}
                if roots := [index for index, status in statuses.items() if status and status["is_root"]]:
                    killed.append((roots[0], period))
                    stage.kill(roots[0])
                    print(f"  killed node {roots[0]}, the root, in period {period}")
            elif killed and period == killed[0][1] + RESTART_PERIOD - KILL_PERIOD:
                stage.start(killed[0][0])
                stage.wait_until_up(stage.processes)
            if stage.broker is not None and period == BROKER_DOWN_PERIOD:
                stage.broker.stop()
            if stage.broker is not None and period == BROKER_UP_PERIOD:
                stage.broker.start()

        stage.start(0)
        stage.wait_until_up([0])
        stage.play(inject)
        assert killed and len(stage.processes) == N_NODES
        finish(f"{transport} with faults", stage)


def flood(pace_s):
    """This process plays the node's neighbour, records its own frames, and then sends spoilt ones."""
    world = agrawal(nodes=2, topology="line", rows=20_000)
    rng = random.Random(0)
    with staged(world, "udp", 0.05) as stage, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
        fleet = stage.fleet
        node, own = fleet.numbers
        ask = stage.folder_of(0).ask
        stage.start(0)
        stage.wait_until_up([0])
        stage.play()
        port.bind(fleet.addresses[1])
        port.settimeout(10)
        recorded = []
        wrongly_keyed = []

        def transmit(neighbour, frame):
            recorded.append(frame)
            port.sendto(frame, fleet.addresses[0])

        def sessions(key, send):
            return Sessions(key, link_terms(fleet), own, [node], send, Counter(), time.monotonic)

        neighbour = sessions(read_key(fleet.folder / fleet.file.key_file), transmit)
        stranger = sessions(bytes(32), lambda neighbour, frame: wrongly_keyed.append(frame))
        neighbour.greet(node)
        for _ in range(2):
            neighbour.receive(port.recv(2_048))
        for serial in range(1, 101):
            # A broadcast of one piece. The node counts it if it gets through, since it is no message.
            neighbour.learning.send(node, struct.pack("!BIHHI", 2, serial, 0, 1, 0) + rng.randbytes(500))
            stranger.greet(node)
        time.sleep(1)
        assert ask()["payloads_dropped"] == 100

        def learned():
            ask()
            state = node_state(stage.memory_of(0).host.node)
            with np.printoptions(threshold=2**62, floatmode="unique"):
                return repr([state["replica"], state["correction"]])

        before = learned()
        for half in ("first run", "after kill -9 and a restart"):
            start = ask()
            for number in range(BAD_DATAGRAMS // 8):
                frame = rng.choice(recorded)
                cut = frame[: rng.randrange(len(frame))]
                for bad in (rng.randbytes(rng.randrange(1_500)), cut, frame, rng.choice(wrongly_keyed)):
                    port.sendto(bad, fleet.addresses[0])
                if number % 10 == 0:
                    ask()  # so that the system's buffer loses none
            time.sleep(1)
            end = ask()
            counts = Counter(end["counts"]) - Counter(start["counts"])
            refused = {name: count for name, count in counts.items() if name.startswith("frames_")}
            passed = end["payloads_dropped"] - start["payloads_dropped"]
            print(f"flood, {half}: {refused}; got through: {passed}; state unchanged: {learned() == before}")
            if half == "first run":
                stage.kill(0)
                stage.start(0)
                stage.wait_until_up([0])
        stage.stop()


def memory(pace_s, **settings):
    """A million rows through one of two nodes, as fast as it takes them."""
    script = Script(agrawal(nodes=1, rows=1_000_000, period=100_000))
    with staged(agrawal(nodes=2, topology="line", rows=1_000, **settings), "udp", pace_s) as stage:
        for index in range(2):
            stage.start(index)
        stage.wait_until_up(range(2))
        process = stage.processes[0]
        print(f"memory at the start: {megabytes(process, 'VmRSS'):.1f} MB")
        began_s = cpu_seconds(process)
        for period in range(10):
            stage.feed(0, script.lines(period, 0))
            for _ in range(600):
                time.sleep(1)
                if (status := stage.folder_of(0).ask())["counts"].get("rows") == (period + 1) * 100_000:
                    break
            print(
                f"  {status['counts']['rows']:,} rows: {megabytes(process, 'VmRSS'):.1f} MB, "
                f"{status['leaves']} leaves"
            )
        rate = status["counts"]["rows"] / (cpu_seconds(process) - began_s)
        print(f"  peak {megabytes(process, 'VmHWM'):.1f} MB; {rate:,.0f} rows a CPU second")
        stage.stop()


def soak(pace_s, minutes):
    """Three nodes at a light pace, with lost frames, bad lines, labels that never come, and kills.

    The first node is never killed, so a leak would show there. `max_size` is small, so that the tree soon
    stops growing, as it must for the state to level off. Larger counts compress less well, so the state's
    file still creeps toward its unpacked size, which is its bound.
    """
    world = agrawal(nodes=3, topology="line", rows=90_000, period=3 * SOAK_ROWS, tree=SOAK_TREE)
    script = Script(world)
    rng = random.Random(0)
    with staged(world, "udp", pace_s, LOSS) as stage:
        for index in range(3):
            stage.start(index)
        stage.wait_until_up(range(3))
        watched, folder = stage.processes[0], stage.folder_of(0)
        began_s = time.monotonic()
        print(
            "minutes  rows  leaves  MB  open files  state kB  unpacked kB  CPU s  kills  answers", flush=True
        )
        n_lines = n_kills = 0
        for period in range(round(60 * minutes / pace_s)):
            for index in range(3):
                lines = script.lines(period % world.arrivals.n_periods, index)
                unlabelled = b'{"id": "u%d", "2": 40}\n' % (period % SOAK_UNLABELLED_IDS)
                stage.feed(index, lines + unlabelled + b"no row\n" * (period % 50 == 0))
            time.sleep(max(began_s + (period + 1) * pace_s - time.monotonic(), 0))
            elapsed_s = time.monotonic() - began_s
            if elapsed_s >= (n_kills + 1) * SOAK_KILL_S:
                n_kills += 1
                stage.kill(victim := rng.choice([1, 2]))
                stage.start(victim)
            if elapsed_s >= (n_lines + 0.5) * SOAK_LINE_S:
                n_lines += 1
                answers = folder.ask("fleet")
                n_files = len(list(Path(f"/proc/{watched.pid}/fd").iterdir()))
                status = answers[stage.fleet.names[0]]
                state = folder.state_path.read_bytes()
                unpacked = zlib.decompress(state.partition(b"\n")[2])
                print(
                    f"{elapsed_s / 60:5.1f} {status['counts']['rows']:9,} {status['leaves']:4} "
                    f"{megabytes(watched, 'VmRSS'):7.1f} {n_files:3} "
                    f"{len(state) / 1000:7.1f} {len(unpacked) / 1000:7.1f} {cpu_seconds(watched):6.1f} "
                    f"{n_kills:3} {len(answers):2}",
                    flush=True,
                )
        stage.wait_until_up(range(3))
        await_agreement(stage)
        rows = [status["counts"]["rows_labelled"] for status in stage.stop()]
        print(f"  ran {(time.monotonic() - began_s) / 60:.1f} minutes; each node's labelled rows: {rows}")


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / 100


def ended_children_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


PARTS = {
    "udp": partial(plain, "udp"),
    "mqtt": partial(plain, "mqtt"),
    "faults-udp": partial(faults, "udp"),
    "faults-mqtt": partial(faults, "mqtt"),
    "flood": flood,
    "memory": memory,
    "memory-capped": partial(memory, tree={"max_size": 0.5}),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--pace", type=float, default=1.0, help="the seconds that a period takes")
    parser.add_argument("--minutes", type=float, default=60.0, help="the length of the soak")
    arguments = parser.parse_args()
    # A node that compiled its kernels would be slow to start, and would keep the compiler's memory.
    with staged(agrawal(nodes=2, topology="line", rows=1_000), "udp", arguments.pace) as first:
        first.start(0)
        first.wait_until_up([0])
        first.stop()
    for part in arguments.parts or PARTS:
        (PARTS | {"soak": partial(soak, minutes=arguments.minutes)})[part](arguments.pace)
