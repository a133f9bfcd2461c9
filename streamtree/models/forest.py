"""A forest of shared Hoeffding trees, behind the interface of one shared model.

Each tree has a root key of its own, so the keys of all leaves differ, and the forest's parts are simply its
trees' leaves. One summary, update or snapshot carries all the trees', and one version covers them.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.models.base import Decision, Pace, Plan, RowAccount, SharedModel, Structure, Summary
from streamtree.models.messages import Natural, Opaque, Snapshot, Update, Version, decoder_for, encode
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.model import SharedHoeffdingTree
from streamtree.models.tree.storage.lineage import SHARED_TRANSITIONS, Lineage
from streamtree.models.tree.validation import checked_nodes
from streamtree.protocol.wire.envelope import MalformedMessage
from streamtree.stream import HoeffdingForestClassifier, HoeffdingForestRegressor
from streamtree.stream.ensemble.bagging import Bagging, tree_seed
from streamtree.stream.ensemble.forest import GrowingForest
from streamtree.stream.ensemble.settings import ForestSettings
from streamtree.stream.ensemble.votes import LEARNED_SKILL, LONG_MEMORY, blank_skill

# The settings that only a forest has, and then those of its trees that differ from a lone tree's.
_OWN_DEFAULTS = {"n_models": 10, "feature_share": 0.5}
FOREST_DEFAULTS = _OWN_DEFAULTS | {"grace_period": 100, "delta": 1e-2}
# Counts stay as small as one tree's if a tree takes a row once on average.
_LAMBDA = 1.0

_decode_changes = decoder_for(tuple[tuple[Natural, Opaque], ...])
_decode_states = decoder_for(tuple[Opaque, ...])


class _FirstTakesAll(Bagging):
    """The first tree takes each row just once, so that its counts tell where the node's rows are."""

    def draw(self, weights: np.ndarray) -> np.ndarray:
        bagged = super().draw(weights)
        bagged[0] = weights
        return bagged


class SharedHoeffdingForest(SharedModel):
    """A replica of a forest. Replicas of one version have the same splits in every tree.

    A node bags the rows that it counts, and weighs the trees' votes by their skill on its own rows. It keeps
    only the long memory of that skill, which still holds when labels are late or rows are another node's.

    It has no `focus`: each check draws other features, so the last one does not tell which will be needed.
    """

    def __init__(self, lineages: Sequence[Lineage]) -> None:
        self._blueprints = blueprints = [lineage.blueprint for lineage in lineages]
        self._trees = [SharedHoeffdingTree(lineage) for lineage in lineages]
        # All have one layout, so any of them can add up and code the statistics of all.
        self._first = self._trees[0]
        self._bagging = _FirstTakesAll(None, len(blueprints), _LAMBDA)
        self._skill = blank_skill(len(blueprints), blueprints[0].settings.regression, [LONG_MEMORY])

    @classmethod
    def factory(cls, schema: Schema, settings: Mapping[str, Any]) -> Callable[[], Self]:
        blueprints = cls._blueprints_for(schema, settings)
        return lambda: cls([Lineage(blueprint) for blueprint in blueprints])

    @classmethod
    def pooled_factory(cls, schema: Schema, settings: Mapping[str, Any]) -> Callable[[], Self]:
        blueprints = cls._blueprints_for(schema, settings)
        return partial(cls, [Lineage(blueprint, SHARED_TRANSITIONS) for blueprint in blueprints])

    @classmethod
    def agreed_settings(cls, schema: Schema, settings: Mapping[str, Any]) -> dict[str, Any]:
        blueprints = cls._blueprints_for(schema, settings)
        return blueprints[0].agreed_settings() | {"n_models": len(blueprints)}

    @staticmethod
    def _blueprints_for(schema: Schema, settings: Mapping[str, Any]) -> list[Blueprint]:
        given = FOREST_DEFAULTS | dict(settings)
        try:
            common = Blueprint(schema, {name: given[name] for name in given if name not in _OWN_DEFAULTS})
        except InputError as error:
            if "has no key" not in str(error):
                raise
            raise InputError(f"{error}, and in a forest {', '.join(_OWN_DEFAULTS)}") from None
        forest = ForestSettings.of(given | {"lambda_value": _LAMBDA}, type(common.settings))
        return [
            common.of_member(forest.tree, root_key=index, seed=tree_seed(None, index))
            for index in range(forest.n_models)
        ]

    @property
    def _forest(self) -> GrowingForest:
        # A replica's tree is only a view, so this is not kept.
        return GrowingForest([shared.tree for shared in self._trees], self._bagging, self._skill)

    # A node's own rows.

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._forest.predict(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(X), self._first.tree.layout.n_classes))
        self._forest.predict(X, probabilities)
        return probabilities

    def class_factors(self) -> np.ndarray | None:
        return self._first.class_factors()

    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        def teach(
            index: int, X: np.ndarray, y: np.ndarray, weights: np.ndarray, out: np.ndarray
        ) -> np.ndarray:
            return self._trees[index].learn_alone(X, y, weights=weights, probabilities=out)

        return self._forest.predict_then_learn(X, y, np.ones(len(y)), teach)

    def observe(self, X: np.ndarray, y: np.ndarray, *, count: bool = True) -> np.ndarray:
        def teach(
            index: int, X: np.ndarray, y: np.ndarray, weights: np.ndarray, out: np.ndarray
        ) -> np.ndarray:
            return self._trees[index].observe(X, y, count=count, weights=weights, probabilities=out)

        return self._forest.predict_then_learn(X, y, np.ones(len(y)), teach)

    @property
    def can_alarm(self) -> bool:
        return self._first.can_alarm

    def take_alarm(self, least_log_odds: float) -> bool:
        return self._first.take_alarm(least_log_odds)

    def count(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        bagged = self._bagging.draw(np.ones(len(y)) if weights is None else weights)
        for tree, its_weights in zip(self._trees, bagged, strict=True):
            tree.count(X, y, its_weights)

    # Summaries.

    @property
    def keys(self) -> Sequence[int]:
        return [key for tree in self._trees for key in tree.keys]

    def summarise(self, keys: Sequence[int]) -> Summary:
        """The tallies hold every tree's rows, then every tree's other tallies, and then the new rows."""
        summaries = [
            tree.summarise([key for key in keys if key in tree.keyed.leaves]) for tree in self._trees
        ]
        rows = []
        others = []
        for tree, summary in zip(self._trees, summaries, strict=True):
            rows.append(summary.tallies[: len(tree.keys)])
            others.append(summary.tallies[len(tree.keys) : -1])
        by_tree = Summary(
            tuple(chain.from_iterable(summary.keys for summary in summaries)),
            np.concatenate([*rows, *others, [summaries[0].new_rows]]),
            np.concatenate([summary.statistics for summary in summaries]),
        )
        return by_tree.narrowed(keys)

    def _by_tree(self, totals: Summary) -> list[tuple[SharedHoeffdingTree, Summary]]:
        """Each tree, with its share of a summary as it would itself have made it."""
        shares = []
        row_at = 0
        other_at = len(self.keys)
        for tree in self._trees:
            share = totals.narrowed([key for key in totals.keys if key in tree.keyed.leaves])
            n_others = tree.keyed.count_other_tallies()
            rows = totals.tallies[row_at : row_at + len(tree.keys)]
            others = totals.tallies[other_at : other_at + n_others]
            shares.append((tree, share._replace(tallies=np.concatenate([rows, others, totals.tallies[-1:]]))))
            row_at += len(tree.keys)
            other_at += n_others
        return shares

    def merge(self, target: Summary, other: Summary, factor: float = 1.0) -> None:
        self._first.merge(target, other, factor)

    def scale_to_totals(self, mean: Summary, n_nodes: int) -> None:
        self._first.scale_to_totals(mean, n_nodes)

    def rows_in(self, summary: Summary) -> np.ndarray:
        return self._first.rows_in(summary)

    def rows_by_class(self, summary: Summary) -> np.ndarray | None:
        return self._first.rows_by_class(summary)

    def encode_counts(self, summary: Summary) -> bytes:
        return self._first.encode_counts(summary)

    def decode_counts(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        return self._first.decode_counts(payload, keys, n_tallies)

    def encode_change(self, change: Summary, level: Summary, rounding: float) -> bytes:
        return self._first.encode_change(change, level, rounding)

    def decode_change(
        self, payload: bytes, keys: tuple[int, ...], n_tallies: int, rounding: float
    ) -> Summary:
        return self._first.decode_change(payload, keys, n_tallies, rounding)

    # Deciding.

    def due_keys(self, totals: Summary | None = None) -> list[int]:
        if totals is None:
            return [key for tree in self._trees for key in tree.due_keys()]
        due = {key for tree, share in self._by_tree(totals) for key in tree.due_keys(share)}
        return [key for key in totals.keys if key in due]

    def decide(self, totals: Summary, period: int, pace: Pace) -> Decision:
        """Each tree decides for itself, and the next collection is for those that need one first."""
        decisions = [tree.decide(share, period, pace) for tree, share in self._by_tree(totals)]
        updates = [decision.update for decision in decisions]
        changes = [(index, update.changes) for index, update in enumerate(updates) if not update.is_empty]
        due_rows = {key: rows for decision in decisions for key, rows in decision.due_rows.items()}
        soonest = min(decision.plan.period for decision in decisions)
        keys = [
            key for decision in decisions if decision.plan.period == soonest for key in decision.plan.keys
        ]
        update = Update.of(self.version, period, sum(update.rows for update in updates), changes)
        return Decision(update, due_rows, Plan(soonest, tuple(sorted(keys))))

    def monitor(self, totals: Summary) -> None:
        for tree, share in self._by_tree(totals):
            tree.monitor(share)

    def reschedule(self, due_rows: Mapping[int, int]) -> None:
        for tree in self._trees:
            tree.reschedule(due_rows)

    # Staying in step.

    def check(self, update: Update) -> None:
        changes = _decoded(_decode_changes, update.changes)
        indices = [index for index, _ in changes]
        if indices != sorted(set(indices)) or any(index >= len(self._trees) for index in indices):
            raise MalformedMessage("an update names a tree twice, or an unknown one")
        for index, its_changes in changes:
            self._trees[index].check(replace(update, changes=its_changes))

    def apply(self, update: Update) -> None:
        for index, its_changes in _decode_changes(bytes(update.changes)):
            tree = self._trees[index]
            # The keys of new alternatives come from the version, and only the forest's is agreed on.
            tree.version = self.version
            tree.apply(replace(update, changes=its_changes))
        self.version = self.version.after(update)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.version, Opaque(encode([tree.snapshot().state for tree in self._trees])))

    def restore(self, snapshot: Snapshot) -> None:
        states = _decoded(_decode_states, snapshot.state)
        if len(states) != len(self._trees):
            raise MalformedMessage("a snapshot has another number of trees")
        # All are checked before any is touched.
        keys = [
            node.key
            for blueprint, state in zip(self._blueprints, states, strict=True)
            for node in checked_nodes(blueprint, bytes(state))
        ]
        if len(set(keys)) != len(keys):
            raise MalformedMessage("two trees have a key in common")
        for tree, state in zip(self._trees, states, strict=True):
            tree.restore(replace(snapshot, state=state))
        self.version = snapshot.version

    # Over a restart.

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

    # Looking from outside.

    def structure(self) -> Structure:
        structures = [tree.structure() for tree in self._trees]
        digest = hashlib.blake2b(b"".join(structure.digest for structure in structures)).digest()
        return Structure(digest, sum(structure.n_leaves for structure in structures))

    def own_rows(self) -> dict[int, int]:
        return {key: rows for tree in self._trees for key, rows in tree.own_rows().items()}

    def account(self) -> RowAccount:
        return self._first.account()

    def expected_bytes(self, n_rows: int, n_own_rows: int) -> float:
        return len(self._trees) * self._first.expected_bytes(n_rows, n_own_rows)

    def estimator(self) -> HoeffdingForestClassifier | HoeffdingForestRegressor:
        kind = HoeffdingForestRegressor if self._skill.regression else HoeffdingForestClassifier
        trees = [shared.whole_tree() for shared in self._trees]
        return kind._around(GrowingForest(trees, self._bagging, self._skill), self._blueprints[0].schema)


def _decoded(decode: Callable[[bytes], Any], packed: Opaque) -> Any:
    try:
        return decode(bytes(packed))
    except msgspec.DecodeError as error:
        raise MalformedMessage(str(error)) from None
