"""A live node names its broken sensor, and loses no row that awaits its guard's verdict."""

import asyncio

import numpy as np

from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.protocol.node import node_state, replica_of, restore_node
from streamtree.protocol.sensors.guard import GuardTimer


def test_a_node_without_labels_says_in_its_status_which_column_is_wrong(make_fleet, start_node):
    fleet = make_fleet(4)
    random = np.random.default_rng(0)

    async def play():
        nodes = [start_node(fleet, index) for index in range(4)]

        def feed():
            for node, factor, label in zip(nodes, (1, 1000, 1, 1), ("dry", "", "wet", "dry"), strict=True):
                node.append(f"{factor * random.normal(5, 1):.3f},N,{label}\n")
            return "suspect_columns" in nodes[1].memory.problems()

        await nodes[1].until(feed, timeout_s=10)
        problems = [node.memory.problems().get("suspect_columns") for node in nodes]
        await asyncio.gather(*(node.stop() for node in nodes))
        return problems

    first, broken, *others = asyncio.run(play())
    assert broken.startswith("column 'level' looks wrong since ")
    assert "where other nodes read about" in broken
    assert not any([first, *others])


def test_rows_that_await_a_verdict_outlast_a_restart(make_fleet):
    fleet = make_fleet(3)
    before, after = (
        NodeMemory(fleet, n, NodeFolder.of(fleet.states, fleet.names[n])).host.node for n in (0, 1)
    )
    X, y = np.array([[1.0, 0], [2.0, 1]]), np.array([0, 1])
    before.observe(0, X, y)
    restore_node(after, node_state(before))
    after.observe(0, X[:1], y[:1])
    for _ in range(2):  # it has heard nobody, so it asks once more
        after.wake(GuardTimer.VERDICT)
    assert replica_of(after).account.held == 3
