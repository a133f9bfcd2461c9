"""The tree's `Decider`. One decision checks the collected leaves, judges drift, and plans what is next."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

from streamtree.models.base import SharedModel
from streamtree.models.decider import Decider, Decision, Pace, Room
from streamtree.models.messages import Opaque, Snapshot, Update, Version, encode
from streamtree.models.summary import Summary
from streamtree.models.tree.changes import Change, Grow, Rest
from streamtree.models.tree.decisions import check_leaves, judge_drift
from streamtree.models.tree.room import RoomKeeper, pruned
from streamtree.models.tree.schedule import CheckSchedule, resting_after
from streamtree.models.tree.storage.own_leaves import OwnLeaves
from streamtree.models.tree.trunk import CollectedSums


class TreeDecider(Decider):
    """Decides for one replica. It remembers when each leaf is due, and the sums that it has collected."""

    def __init__(self, model: SharedModel, own: OwnLeaves) -> None:
        self._model = model
        self._own = own
        self._blueprint = own.lineage.blueprint
        self._schedule = CheckSchedule(self._blueprint)
        self._collected = CollectedSums(self._blueprint)
        self._keeper: RoomKeeper | None = None  # until some node says that its room is limited

    def fit(self, room: Room, period: int) -> Snapshot | None:
        if self._blueprint.settings.adaptive:
            return None  # no mote can learn such a tree, so the room is not a real one's
        if self._keeper is None or self._keeper.room != room:
            self._keeper = RoomKeeper(room, self._schedule)
        if (nodes := pruned(self._own.keyed, room, period)) is None:
            return None
        state = encode(nodes)
        rows, revision, _ = self._model.version
        return Snapshot(Version(rows, revision + 1, zlib.crc32(state)), Opaque(state))

    def due_keys(self, totals: Summary | None = None) -> list[int]:
        if totals is None:
            return self._schedule.due_keys(self._model.keys, self._own.leaf_rows())
        return self._schedule.due_keys(totals.keys, self._blueprint.codec.rows_in(totals))

    def decide(self, totals: Summary, period: int, pace: Pace) -> Decision:
        own = self._own
        with_news = self._schedule.keys_with_news(own.keyed, totals.tallies, pace.lazy)
        class_factors = self._collected.class_factors(own.keyed, totals)
        spare_leaves = self._keeper.spare_leaves(own.keyed) if self._keeper else math.inf
        checked = check_leaves(
            own, totals, self._blueprint, class_factors, with_news, pace.hoeffding_only, spare_leaves
        )
        changes: list[Change] = [leaf.change for leaf in checked if leaf.change is not None]
        # A check drops the sums that wild readings have spoiled, so the trunk takes them afterwards.
        self._collected.note(totals)
        self._schedule.note(own.keyed, totals)
        if trunk := self._collected.new_trunk(own.keyed, any(isinstance(change, Grow) for change in changes)):
            changes.append(trunk)
        changes += judge_drift(own, totals.tallies, pace.lazy)
        due_rows = self._schedule.after_checks(checked, pace.lazy)
        if self._keeper:
            changes = self._keeper.fitting(own.keyed, changes)
            changes += self._keeper.rests(own.keyed, totals, checked, changes, due_rows, period)
        elif totals.keys:
            # No node that answered is short of room, so leaves that others put to rest may count again.
            changes[:0] = [Rest(key, False) for key in sorted(own.keyed.resting)]
        rows = sum(round(leaf.rows) for leaf in checked if leaf.change in changes)
        self._schedule.forget_restarted(changes)
        plan = self._schedule.plan(own.keyed, totals, changes, due_rows, period, pace)
        if self._keeper:
            plan = self._keeper.within_poll(plan, totals, resting_after(own.keyed, changes), period, pace)
        return Decision(Update.of(self._model.version, period, rows, changes), due_rows, plan)

    def check(self, update: Update) -> None:
        self._own.lineage.check(self._own.keyed, bytes(update.changes))

    def reschedule(self, due_rows: Mapping[int, int]) -> None:
        self._schedule.accept(due_rows, self._own.keyed)

    def monitor(self, totals: Summary) -> None:
        self._collected.note(totals)
        self._schedule.note(self._own.keyed, totals)
        judge_drift(self._own, totals.tallies, lazy=False)

    def state(self) -> dict[str, Any]:
        """Return the decider's share of a replica's state."""
        return {"collected": self._collected.state(), "due_rows": list(self._schedule.due_rows.items())}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Read the decider's share of a replica's state."""
        self._collected.load_state(state["collected"])
        self.reschedule(dict(state["due_rows"]))
