"""Real processes, stopped by SIGTERM and by `kill -9` at random moments, lose no row and count none twice.

Each number stands for two rows: one with a label, which is learned, and one with only an id, which waits in
the node's state. So the state shows both how many rows were learned, and which ones arrived.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.protocol.node import replica_of

N_STOPS = 12
SEED = int(os.environ.get("STREAMTREE_TEST_SEED", "0"))


def rows(numbers):
    return "".join(f",{number % 97},N,{('dry', 'wet')[number % 2]}\n{number},1,S,\n" for number in numbers)


class Node:
    def __init__(self, fleet):
        self.fleet = fleet
        self.folder = NodeFolder.of(fleet.states, "a")
        self.output = fleet.folder / "predictions"
        self.pid = None
        command = [sys.executable, str(Path(__file__).with_name("launcher.py")), str(fleet.folder)]
        self.launcher = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def start(self, source, standard_input=os.devnull):
        arguments = [str(standard_input), f"--input={source}", f"--output={self.output}"]
        print(json.dumps(arguments), file=self.launcher.stdin, flush=True)
        self.pid = int(self.launcher.stdout.readline())

    def until(self, condition=lambda counts: True):
        for _ in range(1_200):
            if (status := self.folder.ask()) and condition(status["counts"]):
                return
            time.sleep(0.05)
        pytest.fail(f"it never came true; the node says {status}")

    def stop(self, number):
        os.kill(self.pid, number)
        self.pid = None
        return int(self.launcher.stdout.readline())

    def predicted(self):
        ids = (json.loads(line)["id"] for line in self.output.read_text().split("\n")[:-1])
        return {int(row_id) for row_id in ids if isinstance(row_id, str)}

    def kept(self):
        """Return the numbers that have arrived, and how many rows the model has learned or holds for it."""
        memory = NodeMemory(self.fleet, 0, self.folder)
        memory.load()
        numbers = set(map(int, memory.intake.waiting.state()["ids"]))
        n_learned = sum(replica_of(memory.host.node).account) + len(memory.host.state()["held"]["y"])
        assert memory.counts["rows"] == len(numbers) + n_learned, "a row has counted twice"
        assert not memory.counts["bad_lines"] and not memory.counts["input_gaps"]
        return numbers, n_learned

    def finish(self, n_numbers):
        self.until(lambda counts: counts.get("rows", 0) >= 2 * n_numbers)
        time.sleep(0.3)  # for any row that would come twice
        assert self.stop(signal.SIGTERM) == 0
        assert self.kept() == (set(range(n_numbers)), n_numbers)
        assert self.predicted() == set(range(n_numbers))


@pytest.fixture
def make_node(make_fleet):
    nodes = []

    def make(**keys):
        columns = {"columns": ["id", "level", "wind", "label"]}
        nodes.append(Node(make_fleet(period_s=60, input=columns, **keys)))
        return nodes[-1]

    yield make
    for node in nodes:
        if node.pid is not None:
            with suppress(ProcessLookupError):
                node.stop(signal.SIGKILL)
        node.launcher.communicate(timeout=60)


def stop_at_random(node, rng):
    time.sleep(rng.choice([0, 0.01, 0.05, 0.3]) * rng.random())
    number = rng.choice([signal.SIGTERM, signal.SIGKILL])
    assert node.stop(number) in (0, -number)  # before it has started, SIGTERM just ends it


def test_rows_from_standard_input(make_node, tmp_path):
    rng = random.Random(SEED)
    node = make_node()
    os.mkfifo(pipe := tmp_path / "pipe")
    safe = set()
    n_sent = 0
    for stop in range(N_STOPS):
        node.start("-", pipe)
        number = (signal.SIGTERM, signal.SIGKILL)[stop % 2]
        with pipe.open("w") as writer:
            node.until()
            time.sleep(0.3 * rng.random())
            sent = range(n_sent, n_sent := n_sent + rng.randrange(1, 4_000))
            print(rows(sent), end="", file=writer, flush=True)
            time.sleep(0.1 * rng.random())
            if stop % 4 == 1:
                safe |= node.predicted()
                time.sleep(1)
            if number == signal.SIGTERM:
                safe |= set(sent)
            assert node.stop(number) == (0 if number == signal.SIGTERM else -number)
    numbers, n_learned = node.kept()
    assert safe <= numbers and safe <= node.predicted()
    assert 0 <= n_learned - len(numbers) <= N_STOPS // 2  # a kill may fall between a number's two rows


def test_rows_from_a_file_that_is_rotated_and_replaced(make_node, tmp_path):
    rng = random.Random(SEED)
    node = make_node()
    (logs := tmp_path / "logs").mkdir()
    (log := logs / "rows.csv").touch()
    n_sent = n_rotated = 0

    def write_some():
        nonlocal n_sent, n_rotated
        change = rng.choice(["append", "rename", "copytruncate", "rsync", "rewrite"])
        before = log.read_text()
        text = rows(range(n_sent, n_sent := n_sent + rng.randrange(1, 1_000)))
        if change in ("rename", "copytruncate"):
            rotated = logs / f"rows.csv-{20240101 + (n_rotated := n_rotated + 1)}"
            log.rename(rotated) if change == "rename" else rotated.write_text(before)
            log.write_text(text)
        elif change == "rsync":
            (logs / ".rows.csv.part").write_text(before + text)
            (logs / ".rows.csv.part").replace(log)
        else:
            with log.open("a" if change == "append" else "w") as file:
                file.write(text if change == "append" else before + text)

    for stop in range(N_STOPS):
        node.start(log)
        if stop == 0 or rng.random() < 0.8:
            node.until()
        for _ in range(rng.randrange(3)):
            write_some()
            time.sleep(0.05 * rng.random())
        stop_at_random(node, rng)
        for _ in range(rng.randrange(3)):
            write_some()
    node.start(log)
    node.finish(n_sent)


def test_rows_from_a_broker(make_node, make_broker):
    rng = random.Random(SEED)
    broker = make_broker(["allow_anonymous true", "max_queued_messages 0"])
    node = make_node(mqtt={"host": "127.0.0.1", "port": broker.port, "tls": False, "sign_topics": False})
    n_sent = 0

    def publish(n_messages):
        from paho.mqtt.publish import multiple

        nonlocal n_sent
        sizes = rng.choices([1, 5, 300], [120, 10, 1], k=n_messages)
        texts = []
        for size in sizes:
            texts.append(rows(range(n_sent, n_sent + size)))
            n_sent += size
        multiple([("rows", text, 1) for text in texts], "127.0.0.1", broker.port)

    node.start("mqtt:rows")
    node.until()
    for _ in range(1_200):  # the broker keeps nothing for a node until it has subscribed
        if node.folder.ask()["broker_connected"]:
            break
        time.sleep(0.05)
    time.sleep(0.2)
    for _ in range(N_STOPS):
        publish(rng.randrange(1, 200))
        stop_at_random(node, rng)
        publish(rng.randrange(1, 400))
        node.start("mqtt:rows")
        if rng.random() < 0.8:
            node.until()
    node.finish(n_sent)
