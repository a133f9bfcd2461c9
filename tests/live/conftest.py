import asyncio
import importlib.util
import json
import socket
from collections import Counter

import pytest

from streamtree.live.fleet.declaring import write_fleet
from streamtree.live.fleet.file import checked
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.live.node.service import NodeService
from streamtree.live.node.wiring import Wiring
from streamtree.live.rehearsal.broker import LocalBroker, find_mosquitto, free_ports

SCHEMA = {
    "features": [{"name": "level"}, {"name": "wind", "categories": ["N", "S"]}],
    "classes": ["dry", "wet"],
}


@pytest.fixture
def make_fleet(tmp_path):
    """Writes a fleet whose nodes are in a line, on loopback. Its arguments are keys of the file."""
    folders = (tmp_path / f"fleet{number}" for number in range(100))

    def make(n_nodes=1, settings=None, schema=SCHEMA, **keys):
        names = "abcdef"[:n_nodes]
        ports = free_ports(n_nodes, socket.SOCK_DGRAM)
        tables = {
            "name": "test",
            "period_s": 0.05,
            "nodes": [
                {"name": n, "address": f"127.0.0.1:{port}"} for n, port in zip(names, ports, strict=True)
            ],
            "links": [{"between": tuple(names[at : at + 2])} for at in range(n_nodes - 1)],
            "input": {"columns": ["level", "wind", "label"]},
            "deployment": {"version": 1, "schema": schema, "settings": settings or {}},
        }
        return write_fleet(checked(tables | keys, "the test"), next(folders))

    return make


@pytest.fixture
def make_broker(tmp_path):
    if find_mosquitto() is None or importlib.util.find_spec("paho") is None:
        pytest.skip("the tests of MQTT need the broker Mosquitto, and paho-mqtt")
    brokers = []

    def make(*settings):
        brokers.append(LocalBroker(tmp_path, *settings))
        brokers[-1].start()
        return brokers[-1]

    yield make
    for broker in brokers:
        broker.stop()


class RunningNode:
    """A node in the test's own event loop, with a file of rows and one of predictions."""

    def __init__(self, fleet, index=0, **wiring):
        self.rows_path = fleet.folder / f"{index}.rows"
        self.predictions_path = fleet.folder / f"{index}.predictions"
        self.memory = NodeMemory(fleet, index, NodeFolder.of(fleet.states, fleet.names[index]))
        paths = {"input": str(self.rows_path), "output": str(self.predictions_path)}
        self.service = NodeService(self.memory, Wiring(**paths | wiring))
        self.task = asyncio.create_task(self.service.serve())

    @property
    def counts(self) -> Counter:
        return self.memory.counts

    def append(self, text):
        with self.rows_path.open("a") as file:
            file.write(text)

    def predictions(self):
        return [json.loads(line) for line in self.predictions_path.read_text().splitlines()]

    async def until(self, condition, timeout_s=60):
        for _ in range(timeout_s * 100):
            await asyncio.sleep(0.01)
            if self.task.done():
                self.task.result()
            if condition():
                return
        pytest.fail(f"it never came true; the node has {self.memory.status()}")

    async def stop(self):
        self.service.stop()
        await self.task

    async def crash(self):
        """As `kill -9` would: nothing more is saved."""
        self.task.cancel()
        await asyncio.wait([self.task])


@pytest.fixture
def start_node():
    return RunningNode
