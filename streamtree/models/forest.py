"""A forest of shared Hoeffding trees, as one shared model.

Each tree has its own root key, so all leaves have different keys, and the forest's parts are simply its
trees' leaves. One summary, update or snapshot covers all the trees, and they have one version between them.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.base import Factory, RowAccount, SharedModel, Structure
from streamtree.models.decider import Decider, Decision, Pace, Plan
from streamtree.models.forest_together import Members, PooledForests, learn_alone_in_turns
from streamtree.models.messages import (
    MalformedMessage,
    Natural,
    Opaque,
    Snapshot,
    Update,
    Version,
    decoder_for,
    encode,
)
from streamtree.models.replicas import Answers, Replicas
from streamtree.models.summary import Summary
from streamtree.models.tree.blueprint import Blueprint, tree_defaults, with_defaults
from streamtree.models.tree.model import (
    SharedHoeffdingTree,
    answers_of,
    are_pooled,
    blank_details,
    expected_tree_bytes,
)
from streamtree.models.tree.storage.lineage import SHARED_TRANSITIONS, Lineage
from streamtree.models.tree.validation import checked_nodes
from streamtree.stream import HoeffdingForestClassifier, HoeffdingForestRegressor
from streamtree.stream.ensemble.bagging import Bagging, tree_seed
from streamtree.stream.ensemble.forest import GrowingForest
from streamtree.stream.ensemble.settings import ForestSettings
from streamtree.stream.ensemble.votes import LEARNED_SKILL, LONG_MEMORY, blank_skill

# The settings that only a forest has, and those whose default differs from a single tree's.
_FOREST_DEFAULTS = {"n_models": 10, "feature_share": 0.5}
_MEMBER_DEFAULTS = {"grace_period": 100, "delta": 1e-4}
# The mean of the Poisson weights. At 1, each tree's counts are as small as a single tree's.
_LAMBDA = 1.0

_decode_changes = decoder_for(tuple[tuple[Natural, Opaque], ...])
_decode_states = decoder_for(tuple[Opaque, ...])


class _FirstTakesAll(Bagging):
    """Online bagging in which the first tree takes each row once, so that it accounts for every row."""

    def draw(self, weights: np.ndarray) -> np.ndarray:
        bagged = super().draw(weights)
        bagged[0] = weights
        return bagged


class SharedHoeffdingForest(SharedModel):
    """A replica of a forest. Replicas of one version have the same splits in every tree.

    A node bags the rows that it counts, and weighs the trees' votes by their skill on its own rows. It keeps
    only the long-run skill, which still holds when labels are late or the rows are another node's.
    """

    def __init__(self, lineages: Sequence[Lineage]) -> None:
        self._trees = [SharedHoeffdingTree(lineage) for lineage in lineages]
        first = self._trees[0]
        super().__init__(first.schema)
        # All trees have the same layout, so one codec serves them all.
        self.codec = first.codec
        self.alarm = first.alarm
        self._bagging = _FirstTakesAll(None, len(lineages), _LAMBDA)
        self._skill = blank_skill(len(lineages), first.schema.task, [LONG_MEMORY])
        self.members = Members(self._trees, self._bagging, self._skill)

    @classmethod
    def factory(cls, schema: Schema, settings: Mapping[str, Any], pooled: bool = False) -> Factory:
        defaults = tree_defaults(schema.task) | _MEMBER_DEFAULTS | _FOREST_DEFAULTS
        return _ForestFactory(schema, with_defaults(settings, defaults), pooled)

    @property
    def _forest(self) -> GrowingForest:
        # A replica's `tree` is a view that soon goes stale, so this cannot be cached.
        return GrowingForest([shared.tree for shared in self._trees], self._bagging, self._skill)

    # A node's own rows.

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._forest.predict(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(X), len(self.schema.classes)))
        self._forest.predict(X, probabilities)
        return probabilities

    @property
    def class_factors(self) -> np.ndarray | None:
        return self._trees[0].class_factors

    def _answers(self, X: np.ndarray) -> Answers:
        details = blank_details(self.schema, len(X))
        return answers_of(self.schema, self._forest.predict(X, details), details)

    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._learn_in_turns([(self, slice(0, len(y)))], X, y).predicted if len(y) else y.copy()

    @staticmethod
    def _learn_in_turns(
        runs: Sequence[tuple["SharedHoeffdingForest", slice]], X: np.ndarray, y: np.ndarray
    ) -> Answers:
        return learn_alone_in_turns([(forest.members, own) for forest, own in runs], X, y)

    def observe(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        count: bool = True,
        adapt: bool = True,
    ) -> np.ndarray:
        weights = np.ones(len(y)) if weights is None else weights

        def teach(index: int, X: np.ndarray, y: np.ndarray, bag: np.ndarray, out: np.ndarray) -> np.ndarray:
            return self._trees[index].observe(X, y, bag, count=count, probabilities=out)

        if adapt:
            return self._forest.predict_then_learn(X, y, weights, teach)
        for tree, bagged in zip(self._trees, self._bagging.draw(weights), strict=True):
            tree.observe(X, y, bagged, count=count, adapt=False)
        return self.schema.task.no_labels(len(y))

    # Sharing.

    @property
    def keys(self) -> Sequence[int]:
        return list(chain.from_iterable(tree.keys for tree in self._trees))

    @cached_property
    def decider(self) -> Decider:
        return _ForestDecider(self, self._trees)

    def summarise(self, keys: Sequence[int]) -> Summary:
        """Join the trees' summaries. The tallies of new rows are all alike, so only the last is kept."""
        wanted = set(keys)
        shares = [tree.summarise(sorted(tree.keyed.leaves.keys() & wanted)) for tree in self._trees]
        joined = Summary(
            tuple(chain.from_iterable(share.keys for share in shares)),
            np.concatenate([*(share.tallies[:-1] for share in shares), [shares[0].new_rows]]),
            np.concatenate([share.statistics for share in shares]),
        )
        return joined if joined.keys == tuple(keys) else joined.narrowed(keys)

    def apply(self, update: Update) -> None:
        for index, its_changes in _decode_changes(bytes(update.changes)):
            tree = self._trees[index]
            # The keys of new alternatives are derived from the version, and nodes agree only on the forest's.
            tree.version = self.version
            tree.apply(replace(update, changes=its_changes))
        self.version = self.version.after(update)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.version, Opaque(encode([tree.snapshot().state for tree in self._trees])))

    def restore(self, snapshot: Snapshot) -> None:
        states = _decode_states(bytes(snapshot.state))
        if len(states) != len(self._trees):
            raise MalformedMessage("a snapshot has another number of trees")
        # Check every tree before changing any, so that a bad snapshot changes nothing.
        keys = [
            node.key
            for tree, state in zip(self._trees, states, strict=True)
            for node in checked_nodes(tree.keyed.blueprint, bytes(state))
        ]
        if len(set(keys)) != len(keys):
            raise MalformedMessage("two trees have a key in common")
        for tree, state in zip(self._trees, states, strict=True):
            tree.restore(replace(snapshot, state=state))
        self.version = snapshot.version

    # For hosts and reports.

    def state(self) -> dict[str, Any]:
        return {
            "version": self.version._asdict(),
            "trees": [tree.state() for tree in self._trees],
            "bagged_rows": self._bagging.n_rows,
            "skill": {name: getattr(self._skill, name).copy() for name in LEARNED_SKILL},
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.version = Version(**state["version"])
        for tree, its_state in zip(self._trees, state["trees"], strict=True):
            tree.load_state(its_state)
        self._bagging.n_rows = state["bagged_rows"]
        for name in LEARNED_SKILL:
            getattr(self._skill, name)[:] = state["skill"][name]

    def structure(self) -> Structure:
        structures = [tree.structure() for tree in self._trees]
        digest = hashlib.blake2b(b"".join(structure.digest for structure in structures)).digest()
        return Structure(digest, sum(structure.n_leaves for structure in structures))

    @property
    def account(self) -> RowAccount:
        return self._trees[0].account

    def estimator(self) -> HoeffdingForestClassifier | HoeffdingForestRegressor:
        kind = HoeffdingForestRegressor if self.schema.task is Task.REGRESSION else HoeffdingForestClassifier
        trees = [shared.whole_tree() for shared in self._trees]
        return kind._around(GrowingForest(trees, self._bagging, self._skill), self.schema)


class _ForestDecider(Decider):
    """Lets each tree decide for itself. The next collection serves the trees that need one first."""

    def __init__(self, forest: SharedModel, trees: Sequence[SharedHoeffdingTree]) -> None:
        self._forest = forest
        self._trees = trees

    def due_keys(self, totals: Summary | None = None) -> list[int]:
        if totals is None:
            return [key for tree in self._trees for key in tree.decider.due_keys()]
        return [key for decider, share in self._split(totals) for key in decider.due_keys(share)]

    def decide(self, totals: Summary, period: int, pace: Pace) -> Decision:
        decisions = [decider.decide(share, period, pace) for decider, share in self._split(totals)]
        updates, schedules, plans = zip(*decisions, strict=True)
        changes = [(index, update.changes) for index, update in enumerate(updates) if not update.is_empty]
        update = Update.of(self._forest.version, period, sum(update.rows for update in updates), changes)
        due_rows = {key: rows for schedule in schedules for key, rows in schedule.items()}
        soonest = min(plan.period for plan in plans)
        keys = sorted(key for plan in plans if plan.period == soonest for key in plan.keys)
        return Decision(update, due_rows, Plan(soonest, tuple(keys)))

    def check(self, update: Update) -> None:
        changes = _decode_changes(bytes(update.changes))
        indices = [index for index, _ in changes]
        if indices != sorted(set(indices)) or any(index >= len(self._trees) for index in indices):
            raise MalformedMessage("an update names a tree twice, or an unknown one")
        for index, its_changes in changes:
            self._trees[index].decider.check(replace(update, changes=its_changes))

    def reschedule(self, due_rows: Mapping[int, int]) -> None:
        for tree in self._trees:
            tree.decider.reschedule(due_rows)

    def monitor(self, totals: Summary) -> None:
        for decider, share in self._split(totals):
            decider.monitor(share)

    def _split(self, totals: Summary) -> Iterator[tuple[Decider, Summary]]:
        """Yield each tree's decider, and that tree's share of a summary. This undoes `summarise`."""
        start = 0
        for tree in self._trees:
            stop = start + tree.keyed.n_tallies - 1
            share = totals.narrowed([key for key in totals.keys if key in tree.keyed.leaves])
            tallies = np.append(totals.tallies[start:stop], totals.tallies[-1:])
            yield tree.decider, share._replace(tallies=tallies)
            start = stop


class _ForestFactory(Factory):
    """Makes replicas of one forest. Pooled replicas share a `Lineage` for each tree."""

    def __init__(self, schema: Schema, settings: Mapping[str, Any], pooled: bool) -> None:
        super().__init__(SharedHoeffdingForest, schema, settings)
        common = Blueprint(
            schema, {name: settings[name] for name in settings if name not in _FOREST_DEFAULTS}
        )
        forest = ForestSettings.of(self.settings | {"lambda_value": _LAMBDA}, type(common.settings))
        self._blueprints = [
            common.of_member(forest.tree, root_key=index, seed=tree_seed(None, index))
            for index in range(forest.n_models)
        ]
        of_forests = {*_FOREST_DEFAULTS, *_MEMBER_DEFAULTS, "tau"}
        of_a_tree = {name: settings[name] for name in settings if name not in of_forests}
        self._lone_trees = SharedHoeffdingTree.factory(schema, of_a_tree, pooled)
        self._lineages = (
            [Lineage(member, SHARED_TRANSITIONS) for member in self._blueprints] if pooled else None
        )

    def __call__(self) -> SharedHoeffdingForest:
        return SharedHoeffdingForest(self._lineages or list(map(Lineage, self._blueprints)))

    def lone(self, state: Mapping[str, Any] | None = None) -> SharedModel:
        """A correction does as well with one tree as with a forest, which earlier releases stored."""
        return self() if state and "trees" in state else self._lone_trees()

    def agreed_settings(self) -> dict[str, Any]:
        return self._blueprints[0].agreed_settings() | {"n_models": len(self._blueprints)}

    def expected_bytes(self, n_rows: int, n_own_rows: int) -> float:
        return len(self._blueprints) * expected_tree_bytes(self._blueprints[0], n_rows, n_own_rows)

    def together(self, replicas: Sequence[SharedHoeffdingForest]) -> Replicas:
        forests = [replica.members for replica in replicas]
        if all(map(are_pooled, zip(*(forest.trees for forest in forests), strict=True))):
            return PooledForests(forests, self._schema.task)
        return super().together(replicas)
