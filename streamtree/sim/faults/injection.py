"""Carrying out a scenario's faults on a running network. Nodes are told nothing of them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from streamtree._errors import InputError
from streamtree.protocol.node import Node
from streamtree.protocol.spanning import SpanningNode
from streamtree.sim.faults.kinds import Crash, Fault, Join, LinkFailure, Partition
from streamtree.sim.network import Network
from streamtree.sim.radio.channel import find_link
from streamtree.sim.topology.graph import Topology


class Event(NamedTuple):
    period: float
    kind: str
    nodes: tuple[int, ...]


def check_faults(faults: Sequence[Fault], topology: Topology, n_periods: int) -> None:
    """Refuse what names no node, link or period of the run, before any protocol has run."""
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


class Mishaps:
    def __init__(
        self, network: Network, topology: Topology, new_node: Callable[[int], Node], seed: int
    ) -> None:
        self._network, self._topology, self._new_node = network, topology, new_node
        self._order = np.random.default_rng([seed, 0xFA17]).permutation(len(topology)).tolist()
        self._holds: Counter[int] = Counter()  # for each node that is off, the faults that keep it off
        self._amnesiac: set[int] = set()
        self.events: list[Event] = []
        self.wiped: list[Node] = []  # nodes as they were when they lost their memory

    def schedule(self, faults: Sequence[Fault]) -> list[tuple[float, Callable[[], None]]]:
        """What to do when, in order."""
        actions: list[tuple[float, Callable[[], None]]] = []
        for fault in faults:
            if isinstance(fault, Join):
                late = self._topology.indices_of(fault.nodes).tolist()
                actions += [(0, partial(self._stop, late)), self._restart("join", fault.at, late)]
            elif isinstance(fault, Crash):
                victims: list[int] = []
                actions.append((fault.at, partial(self._crash, fault, victims)))
                if fault.until is not None:
                    actions.append(self._restart("restart", fault.until, victims))
            else:
                kind, links = (
                    "link" if isinstance(fault, LinkFailure) else "partition",
                    _links_of(fault, self._topology),
                )
                actions.append((fault.at, partial(self._cut, kind, fault.at, links, 1)))
                if fault.until is not None:
                    actions.append((fault.until, partial(self._cut, "heal", fault.until, links, -1)))
        return sorted(actions, key=lambda action: action[0])

    def _crash(self, crash: Crash, victims: list[int]) -> None:
        chosen = dict.fromkeys(self._topology.indices_of(crash.nodes).tolist() + [self._root()] * crash.root)
        alive = np.array(self._network.alive)
        alive[list(chosen)] = False
        wanted = round(crash.share * len(alive))
        # A node that holds the rest together may be free to go once others have.
        while len(chosen) < wanted and alive.any():
            n_parts, part_of = self._parts(alive)
            sizes = np.zeros(len(alive), int)
            sizes[alive] = np.bincount(part_of)[part_of]
            # Those that the named nodes have cut off go first, so that the rest is connected again.
            spare = (
                n
                for n in sorted(self._order, key=sizes.item)
                if alive[n] and self._parts(alive & (np.arange(len(alive)) != n))[0] <= n_parts
            )
            chosen[victim := next(spare)] = None
            alive[victim] = False
        victims += chosen
        self._stop(victims)
        self._amnesiac.update(() if crash.keep_memory else victims)
        self.events.append(Event(crash.at, "crash", tuple(victims)))

    def _root(self) -> int:
        network = self._network
        claims = [
            (-node.term, node.root_rank, index)
            for index, node in enumerate(network.nodes)
            if network.alive[index] and isinstance(node, SpanningNode) and node.is_root
        ]
        return min(claims)[2] if claims else self._topology.centre

    def _parts(self, alive: np.ndarray) -> tuple[int, np.ndarray]:
        return csgraph.connected_components(self._topology.adjacency[alive][:, alive], directed=False)

    def _stop(self, nodes: list[int]) -> None:
        for node in nodes:
            self._holds[node] += 1
            self._network.stop(node)

    def _restart(self, kind: str, period: float, nodes: list[int]) -> tuple[float, Callable[[], None]]:
        def restart() -> None:
            network = self._network
            for node in nodes:
                self._holds[node] -= 1
                if not self._holds[node] and node not in network.drained_at_s:
                    if node in self._amnesiac:
                        self._amnesiac.remove(node)
                        self.wiped.append(network.nodes[node])
                        network.nodes[node] = self._new_node(node)
                    network.alive[node] = True
                    network.nodes[node].resume()
            self.events.append(Event(math.ceil(period), kind, tuple(nodes)))

        return math.ceil(period), restart

    def _cut(self, kind: str, period: float, links: list[int], change: int) -> None:
        self._network.cuts.update(dict.fromkeys(links, change))
        self._network.cuts = +self._network.cuts
        self.events.append(Event(period, kind, tuple(np.unique(self._topology.links[links]).tolist())))


def _links_of(fault: LinkFailure | Partition, topology: Topology) -> list[int]:
    if isinstance(fault, LinkFailure):
        return [find_link(topology, ends) for ends in fault.links]
    inside = np.zeros(len(topology), bool)
    if fault.nodes:
        inside[topology.indices_of(fault.nodes)] = True
    else:
        end = int(topology.hops_from(topology.centre).argmax())
        inside[np.argsort(topology.hops_from(end), kind="stable")[: len(topology) // 2]] = True
    return np.flatnonzero(inside[topology.links[:, 0]] != inside[topology.links[:, 1]]).tolist()
