import pytest

from streamtree.models.messages import Snapshot
from streamtree.protocol.algorithms.central import CentralNode
from streamtree.protocol.algorithms.consensus import ConsensusNode
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world
from tests.fault_checks import seeds as fault_seeds
from tests.fault_checks.checkers import Audit, Violation


# In seed 78, rows circle among three nodes whose clocks differ. In 1369, the winning proposal's only
# broadcast is lost at a node that has seen no loss before.
@pytest.mark.parametrize("seed", [*range(40), 78, 1369])
def test_a_fault_seed_passes(seed):
    fault_seeds.check_seed(seed)


def audit(kind, **settings):
    usual = {"rows": 4000, "period": 200, "nodes": 6, "topology": "ring", "tree": {"tau": 0.15}, "rounds": 4}
    Audit(build_world(make_scenario(usual | settings)), kind).check()


class DeafToSnapshots(ExactNode):
    def _hear_of_version(self, sender, message):
        if type(message) is not Snapshot:
            super()._hear_of_version(sender, message)


class AddsAnswersTwice(ExactNode):
    def _hear_answer(self, sender, answer):
        if self._collection is not None and sender in self._collection.awaited and answer.totals:
            ours = self._collection.totals
            self._replica.codec.merge(
                ours, self._replica.codec.decode(answer.totals, ours.keys, len(ours.tallies))
            )
        super()._hear_answer(sender, answer)


class ForgetsRows(ExactNode):
    def _on_model_changed(self):
        self._replica.own.pool.slots.statistics[:] = 0.0


class DiscardsRows(ExactNode):
    def _on_model_changed(self):
        self._replica.own.discarded_rows += self._replica.own.retired_rows
        self._replica.own.retired_rows = 0


class TakesDuplicates(CentralNode):
    def receive(self, sender, payload):
        self._heard_lately.clear()
        self._heard_before.clear()
        super().receive(sender, payload)


class UnevenWeights(ConsensusNode):
    def __init__(self, setup):
        super().__init__(setup)
        self._weights = dict.fromkeys(setup.neighbours, 0.1 + 0.05 * setup.index)


class StopsARoundEarly(ConsensusNode):
    def _conclude_if_over(self):
        if self.setup.index == 1 and self._episode is not None and self._episode.averaging.round == 4:
            self._episode.is_over = True
        super()._conclude_if_over()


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


def test_a_protocol_that_is_not_repeatable_is_caught():
    class Moody(ExactNode):
        beacons = 0

        def _begin_period(self, X, y):
            super()._begin_period(X, y)
            Moody.beacons += 1
            if Moody.beacons == 1:
                self.spanning_tree.announce(self.setup.neighbours)

    with pytest.raises(Violation, match="another trace"):
        fault_seeds.check_seed(1, protocols=[Moody])


class GivesUpAfterALoss(ExactNode):
    def _on_lost(self, neighbour):
        type(self)._start_poll = lambda node: None


class PanicsAfterALoss(ExactNode):
    def _begin_period(self, X, y):
        super()._begin_period(X, y)
        if self.courier.links.has_seen_loss:
            self.broadcast(bytes(2000))


@pytest.mark.parametrize(
    "broken, complaint", [(GivesUpAfterALoss, "stopped growing"), (PanicsAfterALoss, "were sent")]
)
def test_a_protocol_that_agrees_but_makes_no_progress_is_caught(broken, complaint):
    settings = {
        "nodes": 2,
        "topology": "line",
        "radio": {},
        "clocks": {},
        "period_s": 60.0,
        "adaptive": False,
        "drift": None,
    }
    settings["faults"] = [{"kind": "link", "links": [[0, 1]], "at": 2, "until": 18}]
    fault_seeds.check_seed(0, protocols=[ExactNode], **settings)
    with pytest.raises(Violation, match=complaint):
        fault_seeds.check_seed(0, protocols=[broken], **settings)
