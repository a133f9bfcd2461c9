"""A node is a state machine: fed its own inputs again, alone, it asks for the same things."""

import pytest

from streamtree.protocol.node import replica_of
from streamtree.protocol.registry import find_protocol
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

EVENTS = ("observe", "receive", "wake", "undelivered", "link_report", "resume")


def recording(kind, logs):
    def logged(event):
        def method(self, *arguments):
            answer = getattr(kind, event)(self, *arguments)
            logs.setdefault(self.setup.index, []).append((event, arguments, answer, list(self._requests)))
            return answer

        return method

    return type("Recording", (kind,), {event: logged(event) for event in EVENTS})


@pytest.mark.parametrize("name", ["central", "consensus", "consensus-printed", "exact"])
def test_a_node_replayed_alone_gives_the_same_requests(name):
    settings = {
        "rows": 6000,
        "nodes": 6,
        "tree": {"tau": 0.2, "grace_period": 50},
        "radio": {"loss": 0.3, "max_tries": 4, "duplicate": 0.1},
        "faults": [{"kind": "crash", "nodes": [2], "at": 3.5, "until": 6, "keep_memory": True}],
    }
    kind, logs = find_protocol(name), {}
    Run(build_world(make_scenario(settings)), recording(kind, logs)).play()
    # Another world, so that no cache is shared with the first run.
    setups, grown = build_world(make_scenario(settings)).setups, 0
    for index, log in logs.items():
        node = kind(setups[index])
        for event, arguments, answer, requests in log:
            again = getattr(node, event)(*arguments)
            assert node.take_requests() == requests
            assert answer is None or again.tolist() == answer.tolist()
        grown += replica_of(node).structure().n_leaves > 1
    # As printed, a node can be left behind by neighbours that have split.
    assert grown == len(logs) or (name == "consensus-printed" and grown)
    assert {entry[0] for log in logs.values() for entry in log} >= {"observe", "receive", "undelivered"}
