import pytest

from streamtree.protocol.algorithms.central import CentralNode
from streamtree.protocol.algorithms.consensus import ConsensusNode
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.messages import Snapshot, decode
from streamtree.protocol.sums import add_sums
from streamtree.sim.faults import seeds as fault_seeds
from streamtree.sim.faults.checkers import Audit, Violation
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world


@pytest.mark.parametrize("seed", range(40))
def test_a_fault_seed_passes(seed):
    fault_seeds.check_seed(seed)


def audit(kind, **settings):
    usual = {"rows": 4000, "period": 200, "nodes": 6, "topology": "ring", "tree": {"tau": 0.15}, "rounds": 4}
    Audit(build_world(make_scenario(usual | settings)), kind).check()


class DeafToSnapshots(ExactNode):
    def receive(self, sender, payload):
        if type(decode(payload)) is not Snapshot:
            super().receive(sender, payload)


class AddsAnswersTwice(ExactNode):
    def _hear_answer(self, sender, answer):
        if self._collection is not None and sender in self._collection.waiting and answer.sums:
            sums, deployment = self._collection.sums, self._deployment
            theirs = deployment.counts.decode_counts(answer.sums, len(sums.tallies), len(sums.statistics))
            add_sums(deployment.layout, *sums, *theirs, 1.0)
        super()._hear_answer(sender, answer)


class ForgetsRows(ExactNode):
    def _tree_replaced(self):
        self.replica.tree.statistics[:] = 0.0


class DiscardsRows(ExactNode):
    def _tree_replaced(self):
        self.replica.discarded_rows += self.replica.retired_rows
        self.replica.retired_rows = 0


class TakesDuplicates(CentralNode):
    def _handle(self, *message):
        self._heard.clear()
        super()._handle(*message)


class UnevenWeights(ConsensusNode):
    def __init__(self, setup):
        super().__init__(setup)
        self._weights = dict.fromkeys(setup.neighbours, 0.1 + 0.05 * setup.index)


class StopsARoundEarly(ConsensusNode):
    def __init__(self, setup):
        super().__init__(setup)
        self._rounds += setup.index == 0

    def _advance_if_ready(self, episode):
        if self.setup.index == 1 and episode.averaging.round == 4:
            self._advance(episode)
        else:
            super()._advance_if_ready(episode)


@pytest.mark.parametrize(
    "broken, settings, complaint",
    [
        (DeafToSnapshots, {"faults": [{"kind": "join", "nodes": [0], "at": 15}]}, "trees remain"),
        (AddsAnswersTwice, {}, "counted twice"),
        (ForgetsRows, {}, "nodes account for"),
        (DiscardsRows, {}, "without a fault"),
        (TakesDuplicates, {"radio": {"duplicate": 0.3}}, "counted twice"),
        (UnevenWeights, {"sharing": "label-skew"}, "began with"),
        (StopsARoundEarly, {}, "left mass on a link"),
    ],
)
def test_a_broken_protocol_is_caught(broken, settings, complaint):
    audit(broken.__base__, **settings)
    with pytest.raises(Violation, match=complaint):
        audit(broken, **settings)


def test_a_protocol_that_is_not_repeatable_is_caught(monkeypatch):
    class Moody(ExactNode):
        beacons = 0

        def _begin_period(self, X, y):
            super()._begin_period(X, y)
            Moody.beacons += 1
            if Moody.beacons == 1:
                self._tell(self._announcement(), self.setup.neighbours)

    monkeypatch.setattr(fault_seeds, "_PROTOCOLS", (Moody,))
    with pytest.raises(Violation, match="another trace"):
        fault_seeds.check_seed(1)
