"""Refuse a run that is too large, before any slow step of its set-up."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Rows
from streamtree.models.correction import correction_bytes
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import Node, Setup
from streamtree.protocol.sharing import SharingNode
from streamtree.sim.periods import count_periods
from streamtree.sim.scenario import Scenario
from streamtree.sim.topology.shapes import check_shape_size, shape_name
from streamtree.sim.topology.weights import check_weights_size

MAX_NODE_PERIODS = 20_000_000
# The Python objects of one node, its host and its radio.
_BYTES_A_NODE = 20_000
# The measurements that one protocol keeps of one node in one period.
_BYTES_A_NODE_PERIOD = 100


class Memory(NamedTuple):
    """Rough estimates of the memory that a run's nodes take."""

    all_bytes: float  # with the protocols played one after another
    protocol_bytes: float  # for the largest protocol alone


def check_declared_size(scenario: Scenario) -> None:
    """Refuse a network whose settings alone pass the limits on nodes and links. This reads no rows."""
    spec = "geometric" if scenario.topology is None else scenario.topology
    if scenario.nodes is not None and isinstance(spec, str) and (shape := shape_name(spec)):
        check_shape_size(shape, scenario.nodes, scenario.degree)
        check_weights_size(scenario.weights, scenario.nodes)


def declared_nodes(scenario: Scenario, names: Sequence[Hashable] | None = None) -> int:
    """Return the least number of nodes that a run can have, as is known before its graph is built."""
    if scenario.nodes is None and names and not scenario.drop_unreachable:
        return len(names)
    return scenario.nodes or 1


@dataclass(frozen=True)
class RunSize:
    """Checks a run's size at each step of the set-up, so that no slow step precedes a refusal."""

    scenario: Scenario
    protocols: Sequence[type[Node]]
    model_settings: Mapping[str, object]

    def check_periods(self, n_nodes: int, n_rows: int, time_s: np.ndarray | None) -> int:
        """Refuse too many node-periods, and return the number of periods."""
        n_periods = count_periods(self.scenario.period, n_rows, time_s) + self.scenario.settle_periods
        if n_nodes * n_periods > MAX_NODE_PERIODS:
            raise InputError(
                f"{n_nodes:,} nodes for {n_periods:,} periods is past the limit of {MAX_NODE_PERIODS:,} "
                "node-periods; choose a longer --period"
            )
        return n_periods

    def check(self, n_nodes: int, rows: Rows) -> Memory:
        """Refuse too many node-periods, or a run that would need too much memory. Return that memory."""
        scenario = self.scenario
        n_periods = self.check_periods(n_nodes, len(rows), rows.time_s)
        deployment = Deployment(
            rows.schema,
            n_nodes,
            model=scenario.model,
            settings=self.model_settings,
            personal=scenario.personal,
        )

        def expected_bytes(kinds: Sequence[type[Node]]) -> float:
            node_bytes = _expected_node_bytes(Setup(0, (), (), deployment), kinds, len(rows))
            return n_nodes * (node_bytes + len(kinds) * n_periods * _BYTES_A_NODE_PERIOD)

        memory = Memory(
            expected_bytes(self.protocols), max(expected_bytes([kind]) for kind in self.protocols)
        )
        gib = memory.all_bytes / 2**30
        if gib > scenario.max_memory_gib:
            raise InputError(
                f"this run would take about {math.ceil(gib):,} GiB, past max_memory_gib = "
                f"{scenario.max_memory_gib:g}; use fewer nodes, rows or protocols, or a lower tree.max_size"
            )
        return memory


def _expected_node_bytes(setup: Setup, kinds: Sequence[type[Node]], n_rows: int) -> float:
    """Estimate one node's memory.

    The final models of all protocols are kept, but working memory is needed for only one protocol at a time.
    """
    factory = setup.deployment._factory
    n_own_rows = n_rows // setup.n_nodes
    shared_bytes = factory.expected_bytes(n_rows, n_own_rows)
    alone_bytes = factory.expected_bytes(n_own_rows, n_own_rows)
    sharing = [kind for kind in kinds if issubclass(kind, SharingNode)]
    models_bytes = len(sharing) * shared_bytes + (len(kinds) - len(sharing)) * alone_bytes

    summaries_held = max((kind.summaries_held for kind in sharing), default=0)
    working_bytes = _BYTES_A_NODE + summaries_held * factory.expected_bytes(0, 0)
    if setup.deployment.personal:
        working_bytes += correction_bytes(setup.deployment.schema) + alone_bytes
    return models_bytes + working_bytes
