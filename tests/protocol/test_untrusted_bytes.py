"""No payload may crash a node, and one that is dropped must change nothing."""

import os
import random
import zlib

import msgspec
import pytest

from streamtree.protocol import Deployment, Schema, Send, Setup, find_protocol
from streamtree.protocol.node import fingerprint, replica_of
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

# For a long search: FUZZ_EVERY=1 pytest tests/protocol/test_untrusted_bytes.py
EVERY = int(os.environ.get("FUZZ_EVERY", 4))
PROTOCOLS = ["central", "central-packed", "sampled", "gossip", "consensus", "exact"]


def world_for(protocol):
    settings = {
        "source": "agrawal",
        "rows": 3000,
        "period": 150,
        "nodes": 4,
        "topology": "ring",
        "rounds": 2,
        "adaptive": True,
        "drift": "abrupt",
        "protocols": [protocol],
        "tree": {"tau": 0.2, "grace_period": 50},
        "faults": [{"kind": "crash", "nodes": [2], "at": 8, "until": 11}],
    }
    return build_world(make_scenario(settings))


def state_of(node):
    replica = replica_of(node)
    return replica.structure(), getattr(replica, "version", None), node.predict([[1.0] * 9]).tolist()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_damaged_and_foreign_payloads_are_counted_and_leave_no_trace(protocol):
    draw = random.Random(0)

    class Pestered(find_protocol(protocol)):
        def receive(self, sender, payload):
            flipped = bytearray(payload)
            flipped[draw.randrange(len(payload))] ^= 1 << draw.randrange(8)
            elsewhere = payload[:-4] + zlib.crc32(payload[:-4], 12345).to_bytes(4)
            dropped = self.payloads_dropped
            for junk in b"", b"hello", payload[: draw.randrange(len(payload))], bytes(flipped), elsewhere:
                super().receive(sender, junk)
            super().receive(99, payload)
            assert self.payloads_dropped == dropped + 6
            super().receive(sender, payload)

    pestered, calm = (Run(world_for(protocol), kind).play() for kind in (Pestered, find_protocol(protocol)))
    assert (pestered.predicted == calm.predicted).all()
    assert (pestered.sent_bytes == calm.sent_bytes).all()
    assert not any(node.payloads_dropped for node in calm.network.nodes)


def mutated(value, draw):
    """A message of the same shape, with one thing in it changed."""
    if isinstance(value, list) and value and draw.random() < 0.9:
        place = draw.randrange(len(value))
        return [*value[:place], mutated(value[place], draw), *value[place + 1 :]]
    if isinstance(value, bytes) and value:
        place = draw.randrange(len(value))
        changed = value[:place] + draw.randbytes(1) + value[place + 1 :]
        return draw.choice([changed, changed, value[:place], value * 2, draw.randbytes(len(value))])
    return draw.choice([0, 1, -1, 7, 2**40, 2**64 - 1, None, float("nan"), b"\xff" * 9, [], [3] * 5])


@pytest.mark.kernels
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nonsense_with_a_right_check_crashes_no_node(protocol):
    draw, world, dropped = random.Random(1), world_for(protocol), []

    class Fuzzed(find_protocol(protocol)):
        def receive(self, sender, payload):
            if draw.randrange(EVERY) == 0:
                body = msgspec.msgpack.encode(mutated(msgspec.msgpack.decode(payload[:-4]), draw))
                before, count = state_of(self), self.payloads_dropped
                super().receive(
                    sender, body + zlib.crc32(body, fingerprint(type(self), world.deployment)).to_bytes(4)
                )
                if self.payloads_dropped > count:
                    dropped.append(state_of(self) == before)
            super().receive(sender, payload)

    Run(world, Fuzzed).play()
    assert len(dropped) > 2
    assert all(dropped)


RANGES = {"ranges": ((0, 9, False, False),)}


@pytest.mark.parametrize(
    ("protocol", "change", "understood"),
    [
        ("consensus", {"name": "barn"}, False),
        ("consensus", {"options": {"rounding": 3.0}}, False),
        ("consensus", {"settings": {"leaf_prediction": "mc"}}, False),
        (
            "consensus",
            {"settings": {"leaf_prediction": "auto", "nb_threshold": 0.0, "adaptive": False}},
            True,
        ),
        ("exact", {"settings": {"grace_period": 50}, "n_nodes": 3, "options": {"bits_per_number": 8}}, True),
        ("exact", {"model": "forest"}, False),
        ("exact", {"protocol": "central"}, False),
        ("central-packed", {"options": {"bits_per_number": 8}}, False),
        ("central-packed", {"ranges": ((0.0, 9.0, False, False),)}, True),
        ("sampled", {"ranges": ((0, 90, False, False),)}, False),
        ("gossip", {"ranges": ((0, 90, False, False),)}, False),
        ("gossip", {"settings": {"leaf_prediction": "mc"}}, True),
    ],
)
def test_nodes_hear_each_other_only_if_their_messages_mean_the_same(protocol, change, understood):
    declared = {"schema": Schema(("level",), (None,), ("low", "high")), "n_nodes": 2, **RANGES}
    sender = find_protocol(protocol)(Setup(0, (1,), (0.5,), Deployment(**declared)))
    sender.observe(0, [[1.0]], [0])
    requests = sender.take_requests()
    for request in requests:
        if not isinstance(request, Send):
            sender.wake(request.tag)
    payload = next(sent.payload for sent in requests + sender.take_requests() if isinstance(sent, Send))

    changed = declared | change
    kind = find_protocol(changed.pop("protocol", protocol))
    hearer = kind(Setup(1, (0,), (0.5,), Deployment.from_dict(Deployment(**changed).to_dict())))
    hearer.receive(0, payload)
    assert hearer.payloads_dropped == (not understood)
