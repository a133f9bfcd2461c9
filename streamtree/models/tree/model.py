"""The Hoeffding tree as a `SharedModel`, and the factory of its replicas."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.base import Factory, Replicas, RowAccount, SharedModel, Structure
from streamtree.models.messages import Opaque, Snapshot, Update, Version, encode
from streamtree.models.summary import Summary
from streamtree.models.tree.alarm import TreeAlarm
from streamtree.models.tree.blueprint import Blueprint, tree_defaults, with_defaults
from streamtree.models.tree.decider import TreeDecider
from streamtree.models.tree.keyed import KeyedTree, structure_of
from streamtree.models.tree.storage.lineage import SHARED_TRANSITIONS, Lineage
from streamtree.models.tree.storage.own_leaves import OwnLeaves, ones
from streamtree.models.tree.storage.together import TreesTogether, can_run_together
from streamtree.stream import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier, HoeffdingTreeRegressor
from streamtree.stream.drift.detection import ERRORS, ROWS
from streamtree.stream.growth.learner import predict_then_learn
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
        self._grown: GrowingTree | None = None  # its whole tree, once it has learned alone
        self._grown_structure = (b"", self.keyed.structure)  # the bytes of that tree's nodes, and its shape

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
        return self.own.tree if self._grown is None else self._grown

    def whole_tree(self) -> GrowingTree:
        """Return the tree in a form that shares no memory with other replicas."""
        return self.own.whole_tree() if self._grown is None else self._grown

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
        self.tree.n_rows -= int(np.count_nonzero(~learns))
        return shares if probabilities else predicted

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
            self._grown = tree
        else:
            self.own.load_state(tree, state["keys"])
        self.decider.load_state(state)
        self.alarm.mark_reported(self.own.tallies())

    def structure(self) -> Structure:
        if self._grown is None:
            return self.own.keyed.structure
        # Walking the tree is slow, so it is done only when the bytes of its arrays have changed.
        arrays = b"".join(cast(Any, self._grown.nodes))
        if arrays != self._grown_structure[0]:
            self._grown_structure = (arrays, structure_of(self._grown))
        return self._grown_structure[1]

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
        are_pooled = all(
            replica.own.lineage is self._lineage and replica._grown is None for replica in replicas
        )
        if are_pooled and can_run_together(self._blueprint):
            return _PooledTrees(replicas)
        return Replicas(replicas)


def expected_tree_bytes(blueprint: Blueprint, n_rows: int, n_own_rows: int) -> float:
    """Estimate the memory of the leaves that one replica does not share with the others."""
    layout = blueprint.layout
    settings = blueprint.settings
    leaf_bytes = 8 * (statistics_size(layout) + 2 * predictor_size(layout))
    rows_a_leaf = max(certain_sample_size(layout.n_classes, settings), settings.grace_period)
    # About half of a node's rows fell in leaves that have since been split.
    leaves = min(3 + n_rows / rows_a_leaf, 1 + n_own_rows / 2)
    return max(min(leaves * leaf_bytes, settings.max_size * 2**20), leaf_bytes)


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
