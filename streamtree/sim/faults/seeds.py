"""Deterministic fault testing: a seed picks a network and its faults, which then heal."""

import random
from typing import Any

from streamtree.protocol.algorithms.central import CentralNode
from streamtree.protocol.algorithms.consensus import ConsensusNode
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.sim.faults.checkers import Audit, Violation
from streamtree.sim.scenario import Scenario, make_scenario
from streamtree.sim.topology.graph import Topology, build_topology
from streamtree.sim.world import build_world

_PERIODS = 30
_SHAPES = ("geometric", "geometric", "ring", "line", "grid", "star", "complete", "small-world")
_PROTOCOLS = (ExactNode, ConsensusNode, CentralNode)


def check_seed(seed: int) -> None:
    """Raise a `Violation` if a protocol fails a checker in this seed's scenario."""
    world = build_world(scenario_for(seed))
    for number, kind in enumerate(_PROTOCOLS):
        try:
            audit = Audit(world, kind)
            audit.check()
            if seed % len(_PROTOCOLS) == number and Audit(world, kind).trace != audit.trace:
                raise Violation("a second run left another trace")
        except Violation as violation:
            raise Violation(f"seed {seed}, {kind.name}: {violation}") from None


def scenario_for(seed: int) -> Scenario:
    """Faults come and heal while rows do, so the default settling periods bound the time to agree."""
    draw = random.Random(seed)
    shape = draw.choice(_SHAPES)
    nodes = draw.randint(2, 12)
    topology = build_topology(shape, nodes=nodes, seed=seed)
    adaptive = draw.random() < 0.3
    return make_scenario(
        {
            "seed": seed,
            "rows": 100 * _PERIODS,
            "period": 100,
            # In a short period, faults strike in the middle of elections, polls and rounds.
            "period_s": draw.choice([1.0, 3.0, 60.0]),
            "topology": shape,
            "nodes": nodes,
            "sharing": draw.choice(["even", "label-skew", "feature-skew"]),
            "arrivals": draw.choice(["poisson", "bursts"]),
            "adaptive": adaptive,
            "drift": "recurring" if adaptive else None,
            "rounds": draw.choice([1, 2, 5]),
            "tree": {"grace_period": 50, "delta": 1e-3, "tau": 0.1},
            "protocol": {"lazy": draw.random() < 0.85, "network_size": draw.choice(["estimated", "given"])},
            "radio": {
                "loss": draw.choice([0.0, 0.0, 0.1, 0.3]),
                "burst_frames": draw.choice([None, 5.0]),
                "duplicate": draw.choice([0.0, 0.1]),
                "reorder": draw.choice([0.0, 0.2]),
            },
            "faults": [_fault(draw, topology) for _ in range(draw.choice([0, 1, 2, 3, 5]))],
        }
    )


def _fault(draw: random.Random, topology: Topology) -> dict[str, Any]:
    at = draw.randrange(_PERIODS - 2) + draw.choice([0.0, draw.random()])
    spell = {"at": at, "until": draw.uniform(at + 0.1, _PERIODS)}
    some = draw.sample(range(len(topology)), draw.randint(1, len(topology) // 2))
    links = topology.links.tolist()
    return draw.choice(
        [
            {"kind": "crash", "nodes": some, "keep_memory": draw.random() < 0.5, **spell},
            {"kind": "crash", "root": True, "keep_memory": draw.random() < 0.5, **spell},
            {"kind": "crash", "root": draw.random() < 0.5, "share": 0.2, "at": at},
            {"kind": "join", "nodes": some, "at": at},
            {"kind": "link", "links": draw.sample(links, draw.randint(1, min(len(links), 4))), **spell},
            {"kind": "partition", "nodes": draw.choice([some, []]), **spell},
        ]
    )
