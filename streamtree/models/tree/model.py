"""The Hoeffding tree as a `SharedModel`, and the factory of its replicas."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.base import Factory, RowAccount, SharedModel, Structure
from streamtree.models.messages import Opaque, Snapshot, Update, Version, encode
from streamtree.models.replicas import Answers, Replicas
from streamtree.models.summary import Summary
from streamtree.models.tree.alarm import TreeAlarm
from streamtree.models.tree.blueprint import Blueprint, tree_defaults, with_defaults
from streamtree.models.tree.decider import TreeDecider
from streamtree.models.tree.keyed import KeyedTree
from streamtree.models.tree.storage.lineage import SHARED_TRANSITIONS, Lineage
from streamtree.models.tree.storage.lone import LoneTree, learn_in_runs
from streamtree.models.tree.storage.own_leaves import OwnLeaves, ones
from streamtree.models.tree.storage.together import Owners, TreesTogether, can_run_together
from streamtree.stream import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier, HoeffdingTreeRegressor
from streamtree.stream.drift.detection import ERRORS, ROWS
from streamtree.stream.growth.passes import ADAPT, COUNT, MONITOR
from streamtree.stream.growth.splits.split_rule import certain_sample_size
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.leaves.layout import predictor_size, statistics_size
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.stream.stored import tree_from


class SharedHoeffdingTree(SharedModel):
    """A replica of one Hoeffding tree, for classes or a number. Replicas of one version have the same splits.

    Their leaves predict alike just after an update, and then each adapts to its own node's rows. Linear
    leaves for classes do not adapt: that is left to each node's own correction.
    """

    alarm: TreeAlarm

    def __init__(self, lineage: Lineage) -> None:
        super().__init__(lineage.blueprint.schema)
        self._blueprint = lineage.blueprint
        self.codec = lineage.blueprint.codec
        self.own = OwnLeaves(lineage)
        self.alarm = TreeAlarm(self.own)
        self._grown: LoneTree | None = None  # once it has learned alone

    @classmethod
    def factory(cls, schema: Schema, settings: Mapping[str, Any], pooled: bool = False) -> Factory:
        return TreeFactory(schema, with_defaults(settings, tree_defaults(schema.task)), pooled)

    @property
    def keyed(self) -> KeyedTree:
        """The version of the tree that this replica shares with others."""
        return self.own.keyed

    @property
    def tree(self) -> GrowingTree:
        """The tree that this replica predicts with. It is a view that goes stale, so do not keep it."""
        return self.own.tree if self._grown is None else self._grown.tree

    def whole_tree(self) -> GrowingTree:
        """Return the tree in a form that shares no memory with other replicas."""
        return self.own.whole_tree() if self._grown is None else self._grown.tree

    def lone_tree(self) -> LoneTree:
        """Return the tree that learns without the network. From now on, the replica predicts with it."""
        if self._grown is None:
            self._grown = LoneTree(self.own.whole_tree(), self._blueprint.tie_ranks)
        return self._grown

    # A node's own rows.

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.tree.predict(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(X), self._blueprint.layout.n_classes))
        self.tree.predict(X, probabilities)
        return probabilities

    @property
    def class_factors(self) -> np.ndarray | None:
        return None if self._blueprint.settings.class_weight is None else self.tree.class_factors[FACTORS]

    def _answers(self, X: np.ndarray) -> Answers:
        """Return the predictions and the opinions, from one pass."""
        details = blank_details(self.schema, len(X))
        return answers_of(self.schema, self.tree.predict(X, details), details)

    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        if not len(y):
            return np.empty_like(y)
        return learn_in_runs([(self.lone_tree(), slice(0, len(y)))], X, y, ones(len(y)), NO_PROBABILITIES)

    @staticmethod
    def _learn_in_turns(
        runs: Sequence[tuple["SharedHoeffdingTree", slice]], X: np.ndarray, y: np.ndarray
    ) -> Answers:
        """Do `replicas.learn_in_turns`, row by row in one compiled pass for each replica."""
        schema = runs[0][0].schema
        details = blank_details(schema, len(y))
        trees = [(replica.lone_tree(), own) for replica, own in runs]
        return answers_of(schema, learn_in_runs(trees, X, y, schema.task.is_label(y) * 1.0, details), details)

    def observe(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        count: bool = True,
        adapt: bool = True,
        probabilities: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        mode = ADAPT * adapt | (COUNT | MONITOR) * count
        if not (adapt and count and self._blueprint.settings.adaptive):
            return self.own.run(X, y, mode, weights, probabilities)
        before = self.tree.drift_stats[0].copy()
        predicted = self.own.run(X, y, mode, weights, probabilities)
        added = self.tree.drift_stats[0] - before
        self.alarm.add_errors(added[ROWS], added[ERRORS])
        return predicted

    # Sharing.

    @property
    def keys(self) -> Sequence[int]:
        return self.keyed.leaf_keys

    @cached_property
    def decider(self) -> TreeDecider:
        return TreeDecider(self, self.own)

    def summarise(self, keys: Sequence[int]) -> Summary:
        summary = self.own.summarise(keys)
        self.alarm.mark_reported(summary.tallies)
        return summary

    def apply(self, update: Update) -> None:
        if update.is_empty:
            return
        own = self.own
        own.follow(own.lineage.by_update(own.keyed, bytes(update.changes), update.period, self.version))
        self.version = self.version.after(update)
        self.alarm.mark_reported(self.own.tallies())

    def snapshot(self) -> Snapshot:
        return Snapshot(self.version, Opaque(encode(self.keyed.snapshot())))

    def restore(self, snapshot: Snapshot) -> None:
        self.own.restore(bytes(snapshot.state))
        self.version = snapshot.version
        self.alarm.mark_reported(self.own.tallies())

    # For hosts and reports.

    def state(self) -> dict[str, Any]:
        return {
            "version": self.version._asdict(),
            "tree": self.estimator()._state(),
            "keys": self.own.state(),
            "alone": self._grown is not None,
            **self.decider.state(),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        blueprint = self._blueprint
        self.version = Version(**state["version"])
        tree = tree_from(state["tree"], blueprint.settings, None, blueprint.layout).tree
        # An older state lacks "alone". There, a tree has grown alone if some of its nodes have no key.
        if state.get("alone", None in state["keys"]["in_order"]):
            self._grown = LoneTree(tree, blueprint.tie_ranks)
        else:
            self.own.load_state(tree, state["keys"])
        self.decider.load_state(state)
        self.alarm.mark_reported(self.own.tallies())

    def structure(self) -> Structure:
        return self.own.keyed.structure if self._grown is None else self._grown.structure()

    def own_rows(self) -> dict[int, int]:
        """Return the rows that this node has counted in each leaf, by key."""
        return dict(zip(self.keys, self.own.leaf_rows().astype(int).tolist(), strict=True))

    @property
    def account(self) -> RowAccount:
        return self.own.account()

    def estimator(self) -> HoeffdingTreeClassifier | HoeffdingTreeRegressor:
        if self.schema.task is Task.REGRESSION:
            return HoeffdingTreeRegressor._around(self.whole_tree(), self._blueprint.schema, None)
        adaptive = self._blueprint.settings.adaptive
        kind = HoeffdingAdaptiveTreeClassifier if adaptive else HoeffdingTreeClassifier
        return kind._around(self.whole_tree(), self._blueprint.schema, None)


class TreeFactory(Factory):
    """Makes replicas of one tree. Pooled replicas share one `Lineage`, and so their versions and leaves."""

    def __init__(self, schema: Schema, settings: Mapping[str, Any], pooled: bool) -> None:
        super().__init__(SharedHoeffdingTree, schema, settings)
        self._blueprint = Blueprint(schema, settings)
        self._lineage = Lineage(self._blueprint, SHARED_TRANSITIONS) if pooled else None

    def __call__(self) -> SharedHoeffdingTree:
        return SharedHoeffdingTree(self._lineage or Lineage(self._blueprint))

    def agreed_settings(self) -> dict[str, Any]:
        return self._blueprint.agreed_settings()

    def expected_bytes(self, n_rows: int, n_own_rows: int) -> float:
        return expected_tree_bytes(self._blueprint, n_rows, n_own_rows)

    def together(self, replicas: Sequence[SharedHoeffdingTree]) -> Replicas:
        return _PooledTrees(replicas, self._schema) if are_pooled(replicas) else super().together(replicas)


def are_pooled(replicas: Sequence[SharedHoeffdingTree]) -> bool:
    """Return whether the rows of these replicas can go through one compiled pass."""
    lineage = replicas[0].own.lineage
    return can_run_together(lineage.blueprint) and all(
        replica.own.lineage is lineage and replica._grown is None for replica in replicas
    )


def blank_details(schema: Schema, n_rows: int) -> np.ndarray:
    """Return an array for what a pass tells of each prediction: its probabilities, or its usual error."""
    return np.zeros((n_rows, max(len(schema.classes), 1)))


def answers_of(schema: Schema, predicted: np.ndarray, details: np.ndarray) -> Answers:
    return Answers(predicted, predicted if schema.task is Task.REGRESSION else details)


def expected_tree_bytes(blueprint: Blueprint, n_rows: int, n_own_rows: int) -> float:
    """Estimate the memory of the leaves that one replica does not share with the others."""
    layout = blueprint.layout
    settings = blueprint.settings
    leaf_bytes = 8 * (statistics_size(layout) + 2 * predictor_size(layout))
    rows_a_leaf = max(certain_sample_size(layout.n_classes, settings), settings.grace_period)
    leaves = 3 + n_rows / rows_a_leaf
    if settings.asks_trunk:
        # Clear splits come sooner, and ever fewer are left. This fits RBF, whose tree grows fastest.
        leaves += min(n_rows**0.5 / 2, n_rows / settings.grace_period)
    # About half of a node's rows fell in leaves that have since been split.
    leaves = min(leaves, 1 + n_own_rows / 2)
    return max(min(leaves * leaf_bytes, settings.max_size * 2**20), leaf_bytes)


class _PooledTrees(Replicas):
    """Replicas whose rows go through one compiled pass."""

    def __init__(self, replicas: Sequence[SharedHoeffdingTree], schema: Schema) -> None:
        super().__init__(replicas, schema.task)
        self._schema = schema
        self._trees = TreesTogether([replica.own for replica in replicas])

    def predict(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self._trees.predict(Owners(owners), X, NO_PROBABILITIES)

    def stand_ins(self, owners: np.ndarray) -> np.ndarray:
        """Replicas of one version predict alike, unless its leaves adapt to each one's own rows."""
        versions = [self._replicas[owner].own.keyed for owner in owners.tolist()]
        first_owners = dict(zip(versions[::-1], owners[::-1].tolist(), strict=True))
        alike = {keyed: owner for keyed, owner in first_owners.items() if not keyed.mode_for(ADAPT) & ADAPT}
        return np.array(list(map(alike.get, versions, owners.tolist())))

    def ask(self, owners: np.ndarray, X: np.ndarray) -> Answers:
        details = blank_details(self._schema, len(X))
        return answers_of(self._schema, self._trees.predict(Owners(owners), X, details), details)

    def observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool = True) -> np.ndarray:
        return self._trees.run(Owners(owners), X, y, ADAPT | COUNT * count, np.ones(len(y)))

    def ask_then_observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool) -> Answers:
        wanted, grouped = ADAPT | COUNT * count, Owners(owners)
        if self._trees.adapts(grouped, wanted):
            return super().ask_then_observe(owners, X, y, count=count)
        details = blank_details(self._schema, len(X))
        predicted = self._trees.run(grouped, X, y, wanted, np.ones(len(y)), details)
        return answers_of(self._schema, predicted, details)
