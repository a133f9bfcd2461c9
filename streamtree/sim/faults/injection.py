"""Carry out a scenario's faults on a running network.

Nodes are told nothing of a fault. They notice it only by missing acknowledgements and time-outs.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from streamtree._errors import InputError
from streamtree.protocol.node import Node
from streamtree.protocol.sharing import SharingNode
from streamtree.sim.faults.kinds import Crash, Fault, Join, LinkFailure, Partition, SensorFault
from streamtree.sim.network import Network
from streamtree.sim.topology.graph import Topology


class Event(NamedTuple):
    """What happened to some nodes, for the result's table of events."""

    period: float
    kind: str
    nodes: tuple[int, ...]


class Injection(NamedTuple):
    """The start or the end of a fault."""

    period: float
    inject: Callable[[], None]


def check_faults(faults: Sequence[Fault], topology: Topology, n_periods: int) -> None:
    """Refuse a fault that names a node, link or period which the run does not have."""
    for number, fault in enumerate(faults):
        try:
            if fault.at >= n_periods:
                raise InputError(f"`at` is period {fault.at:g}, but the run has only {n_periods:,} periods")
            if isinstance(fault, LinkFailure):
                _links_of(fault, topology)
            else:
                topology.indices_of(fault.nodes)
        except InputError as error:
            raise InputError(f"faults[{number}]: {error}") from None


class FaultInjector:
    """Switches hosts and links off and on. Where faults overlap, a node is off until the last has ended."""

    def __init__(
        self, network: Network, topology: Topology, new_node: Callable[[int], Node], seed: int
    ) -> None:
        self._network = network
        self._topology = topology
        self._new_node = new_node
        self._random_order = np.random.default_rng([seed, 0xFA17]).permutation(len(topology)).tolist()
        self._held_off: Counter[int] = Counter()  # for each node, how many faults now keep it off
        self._to_wipe: set[int] = set()
        self.events: list[Event] = []
        self.wiped: list[Node] = []  # the nodes that blank ones have replaced, for the ledger

    def schedule(self, faults: Sequence[Fault]) -> list[Injection]:
        """Return the start and the end of every fault, in the order of time."""
        injections = [injection for fault in faults for injection in self._injections_of(fault)]
        return sorted(injections, key=lambda injection: injection.period)

    def _injections_of(self, fault: Fault) -> Iterator[Injection]:
        if isinstance(fault, Join):
            late = self._topology.indices_of(fault.nodes).tolist()
            yield Injection(0, partial(self._switch_off, late))
            yield self._restart_at(fault.at, "join", late)
        elif isinstance(fault, Crash):
            victims: list[int] = []  # filled at the time of the crash, when the root is known
            yield Injection(fault.at, partial(self._crash, fault, victims))
            if fault.until is not None:
                yield self._restart_at(fault.until, "restart", victims)
        elif isinstance(fault, SensorFault):  # it is in the rows already; see `sensors`
            nodes = tuple(self._topology.indices_of(fault.nodes).tolist())
            for period, kind in (fault.at, "sensor"), (fault.until, "mend"):
                if period is not None:
                    yield Injection(period, partial(self.events.append, Event(period, kind, nodes)))
        else:
            kind = "link" if isinstance(fault, LinkFailure) else "partition"
            links = _links_of(fault, self._topology)
            yield Injection(fault.at, partial(self._cut, fault.at, kind, links))
            if fault.until is not None:
                yield Injection(fault.until, partial(self._heal, fault.until, links))

    # Nodes.

    def _crash(self, crash: Crash, victims: list[int]) -> None:
        victims += self._choose_victims(crash)
        self._switch_off(victims)
        if not crash.keep_memory:
            self._to_wipe.update(victims)
        self.events.append(Event(crash.at, "crash", tuple(victims)))

    def _choose_victims(self, crash: Crash) -> list[int]:
        """Return the nodes that a crash names, the root if it asks for that, and others up to its share."""
        named = self._topology.indices_of(crash.nodes).tolist()
        if crash.root:
            named.append(self._root())
        victims = list(dict.fromkeys(named))
        alive = np.array(self._network.alive)
        alive[victims] = False
        # Choose one at a time: a node that connects others can go once those others have gone.
        while len(victims) < round(crash.share * len(alive)) and alive.any():
            victim = self._dispensable_node(alive)
            victims.append(victim)
            alive[victim] = False
        return victims

    def _dispensable_node(self, alive: np.ndarray) -> int:
        """Return a live node whose loss disconnects no others. Nodes in small components go first."""
        n_components, component_of = self._components(alive)
        component_size = np.zeros(len(alive), int)
        component_size[alive] = np.bincount(component_of)[component_of]

        def is_dispensable(node: int) -> bool:
            n_without, _ = self._components(alive & (np.arange(len(alive)) != node))
            return n_without <= n_components

        candidates = sorted(self._random_order, key=component_size.item)
        return next(node for node in candidates if alive[node] and is_dispensable(node))

    def _components(self, alive: np.ndarray) -> tuple[int, np.ndarray]:
        return csgraph.connected_components(self._topology.adjacency[alive][:, alive], directed=False)

    def _root(self) -> int:
        """Return the live node with the best claim to be a spanning tree's root, or else the centre."""
        claims = {}
        for index, host in enumerate(self._network.hosts):
            place = host.node.spanning_tree if isinstance(host.node, SharingNode) else None
            if host.is_on and place is not None and place.is_root:
                claims[index] = place.claim
        return min(claims, key=claims.__getitem__, default=self._topology.centre)

    def _switch_off(self, nodes: list[int]) -> None:
        for node in nodes:
            self._held_off[node] += 1
            self._network.hosts[node].switch_off()

    def _restart_at(self, period: float, kind: str, nodes: list[int]) -> Injection:
        whole_period = math.ceil(period)
        return Injection(whole_period, partial(self._restart, whole_period, kind, nodes))

    def _restart(self, period: int, kind: str, nodes: list[int]) -> None:
        """Switch nodes on again, unless another fault or an empty battery still keeps them off."""
        for node in nodes:
            self._held_off[node] -= 1
            if self._held_off[node] or node in self._network.meter.empty_at_s:
                continue
            host = self._network.hosts[node]
            if node in self._to_wipe:
                self._to_wipe.remove(node)
                self.wiped.append(host.node)
                host.node = self._new_node(node)
            host.switch_on()
            self._network.meter.note_restart()
        self.events.append(Event(period, kind, tuple(nodes)))

    # Links.

    def _cut(self, period: float, kind: str, links: list[int]) -> None:
        self._network.link_layer.cut(links)
        self.events.append(Event(period, kind, self._ends_of(links)))

    def _heal(self, period: float, links: list[int]) -> None:
        self._network.link_layer.heal(links)
        self.events.append(Event(period, "heal", self._ends_of(links)))

    def _ends_of(self, links: list[int]) -> tuple[int, ...]:
        return tuple(np.unique(self._topology.links[links]).tolist())


def _links_of(fault: LinkFailure | Partition, topology: Topology) -> list[int]:
    """Return the indices of the links that a fault cuts."""
    if isinstance(fault, LinkFailure):
        return [topology.find_direction(ends) // 2 for ends in fault.links]
    inside = np.zeros(len(topology), bool)
    if fault.nodes:
        inside[topology.indices_of(fault.nodes)] = True
    else:
        far_end = int(topology.hops_from(topology.centre).argmax())
        inside[np.argsort(topology.hops_from(far_end), kind="stable")[: len(topology) // 2]] = True
    a, b = topology.links.T
    return np.flatnonzero(inside[a] != inside[b]).tolist()
