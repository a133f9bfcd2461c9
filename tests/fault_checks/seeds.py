"""Deterministic fault testing: a seed picks a protocol, a network and its faults, which then heal."""

import random
from typing import Any

from msgspec.structs import replace

from streamtree.protocol.registry import find_protocol
from streamtree.sim.run import Run
from streamtree.sim.scenario import Scenario, make_scenario
from streamtree.sim.topology.graph import Topology, build_topology
from streamtree.sim.world import build_world
from tests.fault_checks.checkers import Audit, Violation, check_progress

# Faults strike and heal in the first periods. Rows go on after that, and then the network settles.
_HEALED_AT = 20
_PERIODS = 45
_SHAPES = ("geometric", "geometric", "ring", "line", "grid", "star", "complete", "small-world")
# In a line of more nodes than this, news takes longer than a test should.
_MOST_NODES_IN_ANY_SHAPE = 12
_LARGE_SHAPES = ("geometric", "geometric", "grid", "small-world")
_PROTOCOLS = ("exact", "consensus", "central", "exact", "consensus", "sampled", "central-packed", "gossip")
# One in so many seeds is run twice, to see that it leaves the same trace.
_REPEAT_EVERY = 3


def check_seed(seed: int, most_nodes: int = 12, **settings: Any) -> None:
    """Raise a `Violation` if this seed's protocol fails a checker. `settings` replace the seed's own."""
    scenario = scenario_for(seed, most_nodes, **settings)
    kind = find_protocol(*scenario.protocols)
    world = build_world(scenario)
    try:
        audit = Audit(world, kind)
        audit.check()
        if seed % _REPEAT_EVERY == 1 and Audit(world, kind).trace != audit.trace:
            raise Violation("a second run left another trace")
        calm = Run(build_world(replace(scenario, faults=())), kind).play() if scenario.faults else audit.run
        check_progress(audit.run, calm, _HEALED_AT)
    except Violation as violation:
        raise Violation(f"seed {seed}, {kind.name}: {violation}") from None


def scenario_for(seed: int, most_nodes: int = 12, **settings: Any) -> Scenario:
    draw = random.Random(seed)
    nodes = draw.randint(2, most_nodes)
    shape = draw.choice(_SHAPES if nodes <= _MOST_NODES_IN_ANY_SHAPE else _LARGE_SHAPES)
    topology = build_topology(shape, nodes=nodes, seed=seed)
    adaptive = draw.random() < 0.3
    radio, period_s = _radio(draw)
    is_ideal = radio["preset"] == "ideal"
    drawn = {
        "seed": seed,
        "protocols": [_PROTOCOLS[seed % len(_PROTOCOLS)]],
        "rows": 100 * _PERIODS,
        "period": 100,
        "period_s": period_s,
        "topology": shape,
        "nodes": nodes,
        "sharing": draw.choice(["even", "label-skew", "feature-skew"]),
        "arrivals": draw.choice(["poisson", "bursts"]),
        "adaptive": adaptive,
        "drift": "recurring" if adaptive else None,
        "personal": False,
        "rounds": draw.choice([1, 2, 5] if nodes <= _MOST_NODES_IN_ANY_SHAPE else [5, 10]),
        "tree": {"grace_period": 50, "delta": 1e-3, "tau": 0.1},
        "protocol": {
            "lazy": draw.random() < 0.85 or not is_ideal,
        },
        "radio": radio,
        "clocks": {"offset_s": draw.choice([0, 0.9, 1000]) * period_s, "drift_ppm": draw.choice([0, 100])},
        "faults": [_fault(draw, topology) for _ in range(draw.choice([0, 1, 2, 3, 5]))],
    }
    if "motes" in settings:
        drawn |= {"protocols": ["exact"], "adaptive": False, "drift": None}
    return make_scenario(drawn | settings)


def _radio(draw: random.Random) -> tuple[dict[str, Any], float]:
    """A radio, and a period that suits it."""
    radio: dict[str, Any] = {
        "preset": draw.choice(["ideal", "ideal", "802.15.4", "lora"]),
        "loss": draw.choice([0.0, 0.0, 0.1, 0.3]),
        "burst_frames": draw.choice([None, 5.0]),
    }
    if radio["preset"] != "ideal":
        radio["listening"] = "always"  # waking a neighbour is too slow for the checkers' deadlines
    if radio["preset"] == "lora":
        return radio, 86_400.0
    if radio["preset"] == "802.15.4":
        # Shadowing can put a link out of reach for good, and the checkers take every link to work.
        return radio | {"shadowing_db": 0.0}, draw.choice([20.0, 60.0])
    radio["duplicate"] = draw.choice([0.0, 0.1])
    radio["reorder"] = draw.choice([0.0, 0.2])
    # In a short period, faults strike in the middle of elections, polls and rounds.
    return radio, draw.choice([1.0, 3.0, 60.0])


def _fault(draw: random.Random, topology: Topology) -> dict[str, Any]:
    at = draw.randrange(_HEALED_AT - 2) + draw.choice([0.0, draw.random()])
    spell = {"at": at, "until": draw.uniform(at + 0.1, _HEALED_AT)}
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
