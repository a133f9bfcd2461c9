"""What must hold of a protocol whatever the faults, checked from outside the nodes."""

import hashlib
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from streamtree.protocol.algorithms.central import CentralNode
from streamtree.protocol.algorithms.consensus import ConsensusNode
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.sharing import SharingNode
from streamtree.protocol.sums import Sums
from streamtree.sim.results.tables import ledger_of
from streamtree.sim.run import UNOBSERVED, Run
from streamtree.sim.world import World

_MASS_TOLERANCE = 1e-3  # running sums travel as 32-bit floats


class Violation(AssertionError):
    pass


class _Mixed(NamedTuple):
    """A node's rows before and after an episode of averaging."""

    before: float
    after: float
    rounds_heard: dict[int, int]


class Audit:
    """Plays a run with nodes that report to it, and then checks it."""

    def __init__(self, world: World, kind: type[SharingNode]) -> None:
        self._kind = kind
        self._trace = hashlib.sha256()
        self._rows_put_in: Counter[int] = Counter()  # by leaf, over all nodes and their lives
        self._rows_at_sinks: set[bytes] = set()
        self._episodes: defaultdict[int, dict[int, _Mixed]] = defaultdict(dict)
        self.run = Run(world, self._reporting(kind))
        self.run.play()

    @property
    def trace(self) -> str:
        """A digest of every message's time, sender, receiver and bytes."""
        return self._trace.hexdigest()

    def check(self) -> None:
        self._check_one_tree()
        if not issubclass(self._kind, CentralNode):
            self._check_ledger()
        if issubclass(self._kind, ConsensusNode):
            self._check_mass()

    @property
    def _undisturbed(self) -> bool:
        return not self.run.mishaps.events and not self.run.network.messages_lost

    def _check_one_tree(self) -> None:
        """By the end of the settling periods, live nodes that can reach each other have one tree."""
        alive = np.array(self.run.network.alive)
        count, part = csgraph.connected_components(self.run.world.topology.adjacency[alive][:, alive])
        if (trees := len(set(zip(part, self.run.tree_ids[-1, alive], strict=True)))) > count:
            raise Violation(f"{trees} trees remain in {count} connected parts")

    def _check_ledger(self) -> None:
        ledger, observed = ledger_of(self.run), np.count_nonzero(self.run.predicted != UNOBSERVED)
        assert ledger is not None
        if sum(ledger) != observed or min(ledger) < 0:
            raise Violation(f"{observed} rows were observed, but the nodes account for {ledger}")
        discarded = ledger.rows_lost_to_crashes + ledger.rows_lost_to_rival_trees
        if discarded and self._undisturbed and issubclass(self._kind, ExactNode):
            raise Violation(f"rows were discarded without a fault: {ledger}")

    def _check_mass(self) -> None:
        """A crash or a cut can strand what is on a link. Every episode that had none must keep its mass."""
        # Under loss, delay or disorder a proposal may overtake the last round, and end the episode early.
        radio = self.run.world.scenario.radio
        calm = self._undisturbed and not (radio.loss or radio.reorder or self.run.backlog_s.any())
        for number, nodes in self._episodes.items():
            links = [(a, b, round_) for a, mixed in nodes.items() for b, round_ in mixed.rounds_heard.items()]
            if all(b in nodes and nodes[b].rounds_heard.get(a) == round_ for a, b, round_ in links):
                before, after = np.sum([mixed[:2] for mixed in nodes.values()], axis=0)
                if abs(after - before) > _MASS_TOLERANCE * (abs(before) + 1):
                    raise Violation(
                        f"episode {number} began with {before:.2f} rows, and ended with {after:.2f}"
                    )
            elif calm and number < self.run.world.n_periods - 1:
                raise Violation(f"episode {number} left mass on a link, though nothing failed")

    def _reporting(self, kind: Any) -> type[SharingNode]:
        audit = self

        class Reporting(kind):
            def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
                self._rows_before = {key: self.replica.rows_in(key) for key in self.replica.leaves}
                return super().observe(period, X, y)

            def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
                for key, before in self._rows_before.items():
                    audit._rows_put_in[key] += self.replica.rows_in(key) - before
                super()._begin_period(X, y)

            def receive(self, sender: int, payload: bytes) -> None:
                audit._trace.update(
                    f"{audit.run.network.clock.now} {sender} {self.setup.index}".encode() + payload
                )
                super().receive(sender, payload)

            def _decide(self, keys: list[int], sums: Sums, period: int) -> Any:
                if isinstance(self, ExactNode):
                    audit._count_sums(self, keys, sums)
                return super()._decide(keys, sums, period)

            def _take_held(self) -> tuple[np.ndarray, np.ndarray]:
                X, y = super()._take_held()
                if self.is_root:
                    audit._count_rows(X)
                return X, y

            def _close_episode(self) -> Sums | None:
                episode, mean = self._episode, super()._close_episode()
                if mean is not None:
                    rows = (
                        float(_rows(self, s).sum() + s.tallies.sum())
                        for s in (episode.averaging.start.sums, mean)
                    )
                    heard = dict(episode.averaging.matched_rounds())
                    audit._episodes[episode.number][self.setup.index] = _Mixed(next(rows), next(rows), heard)
                return mean

        return Reporting

    def _count_sums(self, root: SharingNode, keys: list[int], sums: Sums) -> None:
        tallies = zip(root.replica.leaf_keys, sums.tallies, strict=False)
        for key, rows in [*tallies, *zip(keys, _rows(root, sums), strict=True)]:
            if rows > self._rows_put_in[key]:
                raise Violation(
                    f"rows were counted twice: {rows:.0f} in a leaf that got {self._rows_put_in[key]}"
                )

    def _count_rows(self, X: np.ndarray) -> None:
        """It takes a stream whose rows all differ."""
        before = len(self._rows_at_sinks)
        self._rows_at_sinks.update(map(np.ndarray.tobytes, X))
        if len(self._rows_at_sinks) < before + len(X):
            raise Violation("rows were counted twice: a sink learned one that had been learned before")


def _rows(node: Any, sums: Sums) -> np.ndarray:
    return sums.statistics[:, : node.setup.n_classes].sum(axis=1)
