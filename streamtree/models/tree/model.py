"""The Hoeffding tree behind the interface of a shared model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.data.rows import Schema
from streamtree.models.base import Decision, Pace, Replicas, RowAccount, SharedModel, Structure, Summary
from streamtree.models.messages import Opaque, Snapshot, Update, Version, encode
from streamtree.models.tree.alarm import ErrorAlarm
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import Change
from streamtree.models.tree.contenders import Contenders, widen_bins
from streamtree.models.tree.decisions import check_leaves, judge_drift
from streamtree.models.tree.keyed import KeyedTree, structure_of
from streamtree.models.tree.schedule import CheckSchedule
from streamtree.models.tree.storage.lineage import SHARED_TRANSITIONS, Lineage
from streamtree.models.tree.storage.own_leaves import OwnLeaves, ones
from streamtree.models.tree.storage.together import TreesTogether, can_run_together
from streamtree.models.tree.totals import scale_to_totals
from streamtree.models.tree.trunk import CollectedSums
from streamtree.stream import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier, HoeffdingTreeRegressor
from streamtree.stream.drift.detection import ERRORS, ROWS
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, MONITOR
from streamtree.stream.growth.splits.split_rule import certain_sample_size
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.leaves.counting.statistics import add_scaled
from streamtree.stream.leaves.layout import (
    LeafLayout,
    predictor_size,
    statistics_size,
)
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.stream.stored import tree_from

# A node raises an alarm when its new rows of a rare class exceed this share of all that the tree knows.
_ALARM_SHARE = 0.05


class SharedHoeffdingTree(SharedModel):
    """A replica of one Hoeffding tree, for classes or a number. Replicas of one version have the same splits.

    Their leaves predict alike just after an update, and then each adapts to its own node's rows. The leaves
    of a plain tree with linear models do not: that is left to each node's own correction.
    """

    def __init__(self, lineage: Lineage) -> None:
        self._blueprint = lineage.blueprint
        self.own = OwnLeaves(lineage)
        self._grown: GrowingTree | None = None  # once it has learned alone, its whole tree
        self._grown_structure = (b"", self.keyed.structure)  # the last worked out, and of which arrays
        self._reported_rare_rows: np.ndarray | float = 0.0

    @classmethod
    def factory(cls, schema: Schema, settings: Mapping[str, Any]) -> Callable[[], Self]:
        blueprint = Blueprint(schema, settings)
        return lambda: cls(Lineage(blueprint))

    @classmethod
    def pooled_factory(cls, schema: Schema, settings: Mapping[str, Any]) -> Callable[[], Self]:
        return partial(cls, Lineage(Blueprint(schema, settings), SHARED_TRANSITIONS))

    @classmethod
    def agreed_settings(cls, schema: Schema, settings: Mapping[str, Any]) -> dict[str, Any]:
        return Blueprint(schema, settings).agreed_settings()

    @classmethod
    def together(cls, replicas: Sequence[Self]) -> Replicas:
        lineage = replicas[0].own.lineage
        are_pooled = all(replica.own.lineage is lineage and replica._grown is None for replica in replicas)
        if are_pooled and can_run_together(lineage.blueprint):
            return _PooledTrees(replicas)
        return Replicas(replicas)

    @property
    def keyed(self) -> KeyedTree:
        """The version that it shares."""
        return self.own.keyed

    @property
    def tree(self) -> GrowingTree:
        """What it predicts with. Do not keep it."""
        return self.own.tree if self._grown is None else self._grown

    def whole_tree(self) -> GrowingTree:
        """A tree that shares nothing with other replicas."""
        return self.own.whole_tree() if self._grown is None else self._grown

    # Few nodes ever decide, so what they need for it is made when they first do.

    @cached_property
    def _schedule(self) -> CheckSchedule:
        return CheckSchedule(self._blueprint)

    @cached_property
    def _contenders(self) -> Contenders:
        return Contenders(self._blueprint.layout)

    @cached_property
    def _collected(self) -> CollectedSums:
        return CollectedSums(self._blueprint)

    @cached_property
    def _alarm(self) -> ErrorAlarm:
        return ErrorAlarm()

    # A node's own rows.

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.tree.predict(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        if self._blueprint.schema.regression:
            return super().predict_proba(X)
        probabilities = np.zeros((len(X), self._blueprint.layout.n_classes))
        self.tree.predict(X, probabilities)
        return probabilities

    def class_factors(self) -> np.ndarray | None:
        return None if self._blueprint.settings.class_weight is None else self.tree.class_factors[FACTORS]

    def learn_alone(
        self,
        X: np.ndarray,
        y: np.ndarray,
        *,
        weights: np.ndarray | None = None,
        probabilities: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        if not len(y):
            return np.empty_like(y)
        if self._grown is None:
            self._grown = self.own.whole_tree()
        weights = ones(len(y)) if weights is None else weights
        ranks = self._blueprint.tie_ranks
        return predict_then_learn(self._grown, X, y, weights, ranks, probabilities=probabilities)

    def learn_in_turns(
        self, X: np.ndarray, y: np.ndarray, learns: np.ndarray, probabilities: bool
    ) -> np.ndarray:
        """Predict every row, and learn alone from those that `learns` marks, in one compiled pass.

        Returns the predictions, or with `probabilities` the classes' probabilities.
        """
        shares = np.zeros((len(y), self._blueprint.layout.n_classes)) if probabilities else NO_PROBABILITIES
        predicted = self.learn_alone(X, np.where(learns, y, 0), weights=learns * 1.0, probabilities=shares)
        self.tree.n_rows -= np.count_nonzero(~learns)
        return shares if probabilities else predicted

    def observe(
        self,
        X: np.ndarray,
        y: np.ndarray,
        *,
        count: bool = True,
        weights: np.ndarray | None = None,
        probabilities: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        if not (count and self._blueprint.settings.adaptive):
            return self.own.run(X, y, ADAPT | COUNT if count else ADAPT, weights, probabilities)
        before = self.tree.drift_stats[0].copy()
        predicted = self.own.run(X, y, ADAPT | COUNT | MONITOR, weights, probabilities)
        added = self.tree.drift_stats[0] - before
        self._alarm.add(added[ROWS], added[ERRORS])
        return predicted

    @property
    def can_alarm(self) -> bool:
        return self._blueprint.settings.adaptive or self._blueprint.settings.class_weight is not None

    def take_alarm(self, least_log_odds: float) -> bool:
        if self._blueprint.settings.class_weight is not None and self._has_new_rare_rows():
            return True
        if not self._blueprint.settings.adaptive or self._alarm.log_odds <= least_log_odds:
            return False
        self._alarm.log_odds = 0.0
        return True

    def _has_new_rare_rows(self) -> bool:
        """Return whether this node has counted many rows of a rare class since it last said so."""
        rare_rows = self.own.rare_rows()
        if (rare_rows - self._reported_rare_rows > _ALARM_SHARE * self.keyed.known_rare_rows).any():
            self._reported_rare_rows = rare_rows
            return True
        return False

    def _note_rare_rows(self) -> None:
        if self._blueprint.settings.class_weight is not None:
            self._reported_rare_rows = self.own.rare_rows()

    def count(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.own.run(X, y, COUNT | MONITOR, weights)

    # Summaries.

    @property
    def keys(self) -> Sequence[int]:
        return self.keyed.leaf_keys

    def summarise(self, keys: Sequence[int]) -> Summary:
        self._note_rare_rows()
        return self.own.summarise(keys)

    def focus(self, keys: Sequence[int]) -> bytes:
        return self._contenders.focus(keys, self.keyed.leaves)

    def apply_focus(self, summary: Summary, focus: bytes) -> None:
        widen_bins(self._blueprint.layout, summary.statistics, focus)

    def merge(self, target: Summary, other: Summary, factor: float = 1.0) -> None:
        layout = self._blueprint.layout
        _add(layout, target.tallies, target.statistics, other.tallies, other.statistics, factor)

    def scale_to_totals(self, mean: Summary, n_nodes: int) -> None:
        scale_to_totals(self._blueprint.layout, mean, n_nodes)

    def rows_in(self, summary: Summary) -> np.ndarray:
        return summary.statistics[:, : self._blueprint.n_weights].sum(axis=1)

    def rows_by_class(self, summary: Summary) -> np.ndarray | None:
        blueprint = self._blueprint
        return (
            None if blueprint.schema.regression else summary.statistics[:, : blueprint.n_weights].sum(axis=0)
        )

    def encode_counts(self, summary: Summary) -> bytes:
        return self._blueprint.counts.encode_counts(summary)

    def decode_counts(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        return self._blueprint.counts.decode_counts(payload, keys, n_tallies)

    def encode_change(self, change: Summary, level: Summary, rounding: float) -> bytes:
        return self._blueprint.changes.encode(change, level, rounding)

    def decode_change(
        self, payload: bytes, keys: tuple[int, ...], n_tallies: int, rounding: float
    ) -> Summary:
        return self._blueprint.changes.decode(payload, keys, n_tallies, rounding)

    # Deciding.

    def due_keys(self, totals: Summary | None = None) -> list[int]:
        if totals is None:
            return self._schedule.due_keys(self.keys, self.own.leaf_rows())
        return self._schedule.due_keys(totals.keys, self.rows_in(totals))

    def decide(self, totals: Summary, period: int, pace: Pace) -> Decision:
        class_factors = self._collected.class_factors(self.keyed, totals)
        checked = check_leaves(self.own, totals, self._blueprint, self._contenders, class_factors)
        changes: list[Change] = [leaf.change for leaf in checked if leaf.change is not None]
        self._collected.note(totals)
        if trunk := self._collected.new_trunk(self.keyed):
            changes.append(trunk)
        changes += judge_drift(self.own, totals.tallies, pace.lazy)
        rows = sum(round(leaf.rows) for leaf in checked if leaf.change is not None)
        due_rows = self._schedule.after_checks(checked, pace.lazy)
        plan = self._schedule.plan(self.keyed, totals, changes, due_rows, period, pace)
        return Decision(Update.of(self.version, period, rows, changes), due_rows, plan)

    def monitor(self, totals: Summary) -> None:
        self._collected.note(totals)
        judge_drift(self.own, totals.tallies, lazy=False)

    def reschedule(self, due_rows: Mapping[int, int]) -> None:
        self._schedule.accept(due_rows, self.keyed)

    # Staying in step.

    def check(self, update: Update) -> None:
        self.own.lineage.check(self.keyed, bytes(update.changes))

    def apply(self, update: Update) -> None:
        if update.is_empty:
            return
        own = self.own
        own.follow(own.lineage.by_update(own.keyed, bytes(update.changes), update.period, self.version))
        self.version = self.version.after(update)
        self._note_rare_rows()

    def snapshot(self) -> Snapshot:
        return Snapshot(self.version, Opaque(encode(self.keyed.snapshot())))

    def restore(self, snapshot: Snapshot) -> None:
        self.own.restore(bytes(snapshot.state))
        self.version = snapshot.version
        self._note_rare_rows()

    # Over a restart.

    def state(self) -> dict[str, Any]:
        return {
            "version": self.version._asdict(),
            "tree": self.estimator()._state(),
            "keys": self.own.state(),
            "alone": self._grown is not None,
            "collected": self._collected.state(),
            "due_rows": list(self._schedule.due_rows.items()),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        blueprint = self._blueprint
        self.version = Version(**state["version"])
        tree = tree_from(state["tree"], blueprint.settings, None, blueprint.layout).tree
        # Where a state does not say, a tree has grown alone if some of its nodes have no keys.
        if state.get("alone", None in state["keys"]["in_order"]):
            self._grown = tree
        else:
            self.own.load_state(tree, state["keys"])
        self._collected.load_state(state["collected"])
        self.reschedule(dict(state["due_rows"]))
        self._note_rare_rows()

    # Looking from outside.

    def structure(self) -> Structure:
        if self._grown is None:
            return self.own.keyed.structure
        # Walking a tree is slow, and comparing the bytes of its arrays is quick.
        arrays = b"".join(cast(Any, self._grown.nodes))
        if arrays != self._grown_structure[0]:
            self._grown_structure = (arrays, structure_of(self._grown))
        return self._grown_structure[1]

    def own_rows(self) -> dict[int, int]:
        return dict(zip(self.keys, self.own.leaf_rows().astype(int).tolist(), strict=True))

    def account(self) -> RowAccount:
        return self.own.account()

    def expected_bytes(self, n_rows: int, n_own_rows: int) -> float:
        layout = self._blueprint.layout
        settings = self._blueprint.settings
        leaf_bytes = 8 * (statistics_size(layout) + 2 * predictor_size(layout))
        rows_a_leaf = max(certain_sample_size(layout.n_classes, settings), settings.grace_period)
        # About half of a node's rows fell in leaves that have since been split.
        leaves = min(3 + n_rows / rows_a_leaf, 1 + n_own_rows / 2)
        return max(min(leaves * leaf_bytes, settings.max_size * 2**20), leaf_bytes)

    def estimator(self) -> HoeffdingTreeClassifier | HoeffdingTreeRegressor:
        if self._blueprint.schema.regression:
            return HoeffdingTreeRegressor._around(self.whole_tree(), self._blueprint.schema, None)
        adaptive = self._blueprint.settings.adaptive
        kind = HoeffdingAdaptiveTreeClassifier if adaptive else HoeffdingTreeClassifier
        return kind._around(self.whole_tree(), self._blueprint.schema, None)


class _PooledTrees(Replicas):
    """Replicas whose rows go through one compiled pass."""

    def __init__(self, replicas: Sequence[SharedHoeffdingTree]) -> None:
        super().__init__(replicas)
        self._n_classes = replicas[0].keyed.shape.layout.n_classes
        self._trees = TreesTogether([replica.own for replica in replicas])

    def predict(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self._trees.run(owners, X, np.zeros(len(X), np.int32), wanted=0)

    def predict_proba(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(X), self._n_classes))
        self._trees.run(owners, X, np.zeros(len(X), np.int32), 0, probabilities)
        return probabilities

    def observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool = True) -> np.ndarray:
        return self._trees.run(owners, X, y, ADAPT | COUNT if count else ADAPT)


@fixed_types
@lean_kernel
def _add(
    layout: LeafLayout,
    tallies: np.ndarray,
    statistics: np.ndarray,
    other_tallies: np.ndarray,
    other_statistics: np.ndarray,
    factor: float,
) -> None:
    for place in range(len(tallies)):
        tallies[place] += factor * other_tallies[place]
    for leaf in range(len(statistics)):
        add_scaled(layout, statistics[leaf], other_statistics[leaf], factor)
