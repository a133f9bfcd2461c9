"""What must hold of a protocol whatever the faults, checked from outside the nodes."""

import hashlib
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from streamtree.models import Decision, SharedModel, Summary
from streamtree.protocol.algorithms.consensus import ConsensusNode
from streamtree.protocol.algorithms.episode import EpisodeName
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.node import Node
from streamtree.protocol.sharing import SharingNode
from streamtree.sim.motes.node import MoteNode
from streamtree.sim.radio.settings import Radio
from streamtree.sim.results.suspects import rows_held_back
from streamtree.sim.results.tables import ledger_of
from streamtree.sim.run import Run
from streamtree.sim.world import World

_MASS_TOLERANCE = 1e-6
# In a shorter period, the link's latency outlasts a node's patience.
_LEAST_CALM_PERIOD_S = 10.0
# Once faults have healed, a run may send this many times what the calm one then does, and so many more bytes
# for each node: enough to fetch a model, and to go on probing for neighbours that are gone for good.
_MOST_BYTES_OVER_CALM = 4
_REPAIR_BYTES_A_NODE = 10_000
# A tree must grow after the faults if the calm run's took at least so many new shapes.
_LEAST_CALM_GROWTH = 4


class Violation(AssertionError):
    """A protocol has broken one of its guarantees."""


class _Mixed(NamedTuple):
    """A node's mass before and after an episode of averaging, and the round last heard on each link."""

    before: float
    after: float
    rounds: int
    rounds_heard: dict[int, int]


class Audit:
    """Plays a run with nodes that report to it, and then checks it. A row counted twice raises at once."""

    def __init__(self, world: World, kind: type[Node]) -> None:
        self._kind = kind
        self._trace = hashlib.sha256()
        self._rows_put_in: Counter[int] = Counter()  # by key, over all nodes and their lives
        self._rows_at_sinks: set[bytes] = set()
        self._episodes: defaultdict[EpisodeName, dict[int, _Mixed]] = defaultdict(dict)
        self.run = Run(world, self._reporting(kind), mote_kind=self._reporting_mote())
        self.run.play()

    @property
    def trace(self) -> str:
        """A digest of every message's time, sender, receiver and bytes."""
        return self._trace.hexdigest()

    def check(self) -> None:
        if not issubclass(self._kind, SharingNode):
            return
        self._check_one_tree()
        if self._kind.counts_own_rows:
            self._check_ledger()
        if issubclass(self._kind, ConsensusNode):
            self._check_mass()

    @property
    def _undisturbed(self) -> bool:
        return not self.run.faults.events and not self.run.network.link_layer.traffic.messages_lost

    def _check_one_tree(self) -> None:
        """By the end of the settling periods, live nodes that can reach each other have one tree."""
        alive = np.array(self.run.network.alive)
        adjacency = self.run.world.topology.adjacency[alive][:, alive]
        n_components, component_of = csgraph.connected_components(adjacency)
        n_trees = len(set(zip(component_of, self.run.tree_ids[-1, alive], strict=True)))
        if n_trees > n_components:
            raise Violation(f"{n_trees} trees remain in {n_components} connected parts")

    def _check_ledger(self) -> None:
        """Every observed row is accounted for, and `exact` discards none without a fault."""
        ledger = ledger_of(self.run)
        assert ledger is not None
        observed = self.run.dealer.labelled_rows - rows_held_back(self.run).sum()
        if sum(ledger) != observed or min(ledger) < 0:
            raise Violation(f"{observed} rows were observed, but the nodes account for {ledger}")
        discarded = ledger.rows_lost_to_crashes + ledger.rows_lost_to_rival_trees
        if discarded and self._undisturbed and issubclass(self._kind, ExactNode):
            raise Violation(f"rows were discarded without a fault: {ledger}")

    def _check_mass(self) -> None:
        """A crash or a cut can strand what is on a link. Every episode that had none must keep its mass."""
        # Under loss, delay or disorder a proposal may overtake the last round, and end the episode early.
        radio = self.run.world.scenario.radio
        is_prompt = isinstance(radio, Radio) and not (radio.loss or radio.reorder)
        calm = self._undisturbed and is_prompt and not self.run.backlog_s.any()
        calm &= self.run.world.period_s >= _LEAST_CALM_PERIOD_S
        for name, nodes in self._episodes.items():
            number = name.number
            if _links_agree(nodes):
                before = sum(mixed.before for mixed in nodes.values())
                after = sum(mixed.after for mixed in nodes.values())
                if abs(after - before) > _MASS_TOLERANCE * (abs(before) + 1):
                    raise Violation(
                        f"episode {number} began with {before:.2f} rows, and ended with {after:.2f}"
                    )
            elif calm and name != max(self._episodes):
                raise Violation(f"episode {number} left mass on a link, though nothing failed")

    def _check_totals(self, replica: SharedModel, totals: Summary) -> None:
        """No part's total is more than all nodes together have put into it."""
        tallied = []
        tallies = totals.tallies
        for tree in _trees_of(replica):
            tallied += zip(tree.keys, tallies, strict=False)
            tallies = tallies[tree.keyed.n_tallies - 1 :]
        collected = zip(totals.keys, replica.codec.rows_in(totals), strict=True)
        for key, rows in [*tallied, *collected]:
            if rows > self._rows_put_in[key]:
                raise Violation(
                    f"rows were counted twice: {rows:.0f} in a leaf that got {self._rows_put_in[key]}"
                )

    def _check_rows_are_new(self, X: np.ndarray) -> None:
        """It takes a stream whose rows all differ."""
        before = len(self._rows_at_sinks)
        self._rows_at_sinks.update(map(np.ndarray.tobytes, X))
        if len(self._rows_at_sinks) < before + len(X):
            raise Violation("rows were counted twice: a sink learned one that had been learned before")

    def _note_message(self, sender: int, receiver: Node, payload: bytes) -> None:
        self._trace.update(f"{self.run.network.clock.now} {sender} {receiver.setup.index}".encode())
        self._trace.update(payload)

    def _note_rows(self, replica: SharedModel, rows_before: dict[int, int]) -> None:
        for key, rows in _own_rows(replica).items():
            self._rows_put_in[key] += rows - rows_before[key]

    def _reporting_mote(self) -> type[MoteNode]:
        audit = self

        class ReportingMote(MoteNode):
            """A mote that tells the audit what it hears and counts."""

            def receive(self, sender: int, payload: bytes) -> None:
                audit._note_message(sender, self, payload)
                super().receive(sender, payload)
                if self._replica.facts().payloads_dropped:
                    raise Violation(f"mote {self.setup.index} dropped a sound payload: {payload[:32].hex()}")

            def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
                rows_before = _own_rows(self._replica)
                predicted = super().observe(period, X, y)
                audit._note_rows(self._replica, rows_before)
                return predicted

        return ReportingMote

    def _reporting(self, kind: Any) -> type[Node]:
        audit = self

        class Tracing(kind):
            """The protocol as it is, telling the audit what it hears."""

            def receive(self, sender: int, payload: bytes) -> None:
                audit._note_message(sender, self, payload)
                super().receive(sender, payload)

        class Reporting(Tracing):
            """It also tells what it counts and decides on."""

            def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
                return super().observe(period, X, y)  # so that no crowd teaches the replica in its place

            def _teach(self, X: np.ndarray, y: np.ndarray, has_adapted: bool = False) -> np.ndarray:
                rows_before = _own_rows(self._replica)
                predicted = super()._teach(X, y, has_adapted)
                audit._note_rows(self._replica, rows_before)
                return predicted

            def _decide(self, totals: Summary, period: int) -> Decision:
                if isinstance(self, ExactNode):
                    audit._check_totals(self._replica, totals)
                return super()._decide(totals, period)

            def _take_held(self) -> Any:
                X, *others = super()._take_held()
                # Packed rows are rounded, and so may be equal by chance.
                if self.spanning_tree.is_root and not self.needs_ranges:
                    audit._check_rows_are_new(X)
                return X, *others

            def _close_episode(self) -> Summary | None:
                episode = self._episode
                mean = super()._close_episode()
                if mean is not None:
                    audit._episodes[episode.name][self.setup.index] = _Mixed(
                        before=_mass(self._replica, episode.averaging.start),
                        after=_mass(self._replica, mean),
                        rounds=episode.averaging.round,
                        rounds_heard=_mixed_rounds(episode.averaging),
                    )
                return mean

        return Reporting if issubclass(kind, SharingNode) else Tracing


def check_progress(run: Run, calm: Run, healed_at: int) -> None:
    """After the faults, the model goes on growing, at about the cost of the same run without them."""
    calm_growth = _new_shapes(calm, healed_at)
    if calm_growth >= _LEAST_CALM_GROWTH and not _new_shapes(run, healed_at) and _is_mostly_whole(run):
        raise Violation(f"the tree stopped growing, where a calm run's took {calm_growth} new shapes")
    if isinstance(calm.network.hosts[0].node, SharingNode | MoteNode) and calm.leaves[-1].max() < 2:
        raise Violation("the tree never split, even without faults")
    sent, calm_sent = (int((each.sent_bytes[-1] - each.sent_bytes[healed_at]).sum()) for each in (run, calm))
    if sent > _MOST_BYTES_OVER_CALM * calm_sent + _REPAIR_BYTES_A_NODE * len(run.network.hosts):
        raise Violation(f"{sent:,} bytes were sent after the faults, against a calm run's {calm_sent:,}")


def _is_mostly_whole(run: Run) -> bool:
    """Whether half the nodes can still reach each other. When a star's hub dies, none has rows enough."""
    alive = np.array(run.network.alive)
    _, component_of = csgraph.connected_components(run.world.topology.adjacency[alive][:, alive])
    sizes = np.bincount(component_of, minlength=1)
    if run.motes is not None:  # only the sink's part can decide
        sizes = sizes[component_of[np.flatnonzero(alive) == run.world.deployment.sink]]
    return bool(2 * sizes.max(initial=0) >= len(alive))


def _new_shapes(run: Run, period: int) -> int:
    """The structures that some node took after a period, and that none had had before."""
    return len(np.setdiff1d(run.tree_ids[period + 1 :], run.tree_ids[: period + 1]))


def _mixed_rounds(averaging: Any) -> dict[int, int]:
    """Return, for each link that has a term, the number of rounds that were mixed over it."""
    rounds = {link: min(averaging._usable_rounds(link), averaging.round) for link in averaging._weights}
    return {link: count for link, count in rounds.items() if count}


def _trees_of(replica: Any) -> list[Any]:
    return getattr(replica, "_trees", [replica])


def _own_rows(replica: SharedModel) -> dict[int, int]:
    return {key: rows for tree in _trees_of(replica) for key, rows in tree.own_rows().items()}


def _mass(replica: SharedModel, summary: Summary) -> float:
    return float(replica.codec.rows_in(summary).sum() + summary.tallies.sum())


def _links_agree(nodes: dict[int, _Mixed]) -> bool:
    """Whether both ends of each link mixed the same rounds over it, and stopped at the same round."""
    return all(
        neighbour in nodes
        and nodes[neighbour].rounds_heard.get(node) == round_
        and nodes[neighbour].rounds == mixed.rounds
        for node, mixed in nodes.items()
        for neighbour, round_ in mixed.rounds_heard.items()
    )
