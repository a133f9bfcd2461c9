"""The rows of many replicas of a forest: one pass for each tree over all the rows, and then their votes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamtree._threads import spans
from streamtree.data.task import Task
from streamtree.models.replicas import Answers, Replicas
from streamtree.models.tree.model import SharedHoeffdingTree, blank_details
from streamtree.models.tree.storage.lone import learn_in_runs
from streamtree.models.tree.storage.together import Owners, TreesTogether
from streamtree.stream.ensemble.bagging import Bagging
from streamtree.stream.ensemble.votes import NUMBER, Skill, vote
from streamtree.stream.growth.passes import ADAPT, COUNT

# A block's opinions are about this many numbers, which bounds the memory of a pass.
_BLOCK_NUMBERS = 2**20

# Takes a tree's index, the owners, X, y, the weights and an array for the details. Returns the predictions.
_TreePass = Callable[[int, Owners, np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Members(NamedTuple):
    """The parts of one node's copy of a shared forest."""

    trees: Sequence[SharedHoeffdingTree]
    bagging: Bagging
    skill: Skill


class PooledForests(Replicas):
    """Replicas in which the trees at each index share a pool."""

    def __init__(self, forests: Sequence[Members], task: Task) -> None:
        super().__init__(forests, task)
        by_index = zip(*(forest.trees for forest in forests), strict=True)
        self._trees = [TreesTogether([tree.own for tree in trees]) for trees in by_index]

    def predict(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.ask(owners, X).predicted

    def ask(self, owners: np.ndarray, X: np.ndarray) -> Answers:
        return self._run(owners, X, np.zeros(len(X), self._task.label_dtype), 0)

    def observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool = True) -> np.ndarray:
        return self._run(owners, X, y, ADAPT | COUNT * count).predicted

    def ask_then_observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool) -> Answers:
        """One pass serves for both, if it is one block and changes no tree's opinions."""
        wanted, grouped = ADAPT | COUNT * count, Owners(owners)
        if len(y) > _block_rows(self._replicas[0]) or any(
            tree.adapts(grouped, wanted) for tree in self._trees
        ):
            return super().ask_then_observe(owners, X, y, count=count)
        return self._run(owners, X, y, wanted, asks_first=True)

    def _run(
        self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, wanted: int, asks_first: bool = False
    ) -> Answers:
        def run(index: int, owners: Owners, X: np.ndarray, y: np.ndarray, *others: np.ndarray) -> np.ndarray:
            return self._trees[index].run(owners, X, y, wanted, *others)

        weights = np.full(len(y), float(bool(wanted)))
        return _vote_on_passes(self._replicas, owners, X, y, weights, run, asks_first)


def learn_alone_in_turns(runs: Sequence[tuple[Members, slice]], X: np.ndarray, y: np.ndarray) -> Answers:
    """Do `replicas.learn_in_turns` for forests, row by row."""
    forests = [forest for forest, _ in runs]
    owners = np.arange(len(runs)).repeat([own.stop - own.start for _, own in runs])

    def learn(index: int, owners: Owners, *arrays: np.ndarray) -> np.ndarray:
        trees = [(forests[owner].trees[index].lone_tree(), own) for owner, own in owners.runs]
        return learn_in_runs(trees, *arrays)

    task = forests[0].trees[0].schema.task
    return _vote_on_passes(forests, owners, X, y, task.is_label(y) * 1.0, learn)


def _block_rows(forest: Members) -> int:
    return _BLOCK_NUMBERS // (len(forest.trees) * max(len(forest.trees[0].schema.classes), 1))


def _vote_on_passes(
    forests: Sequence[Members],
    owners: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    tree_pass: _TreePass,
    asks_first: bool = False,
) -> Answers:
    """Have each owner bag its rows, pass them through the trees, and have each owner vote on the opinions.

    If it `asks_first`, the answers are by the skill that an owner had before all its rows.
    """
    n_trees = len(forests[0].trees)
    schema = forests[0].trees[0].schema
    regression = schema.task is Task.REGRESSION
    n_details = blank_details(schema, 0).shape[1]
    joined = []
    for block in spans(len(y), _block_rows(forests[0])):
        in_block = Owners(owners[block])
        labels, counted = y[block], weights[block]
        bagged = np.zeros((n_trees, len(labels)))
        for owner, own in in_block.runs if counted.any() else ():
            bagged[:, own] = forests[owner].bagging.draw(counted[own])
        opinions = np.zeros((n_trees, len(labels), n_details))
        answers = [
            tree_pass(index, in_block, X[block], labels, bagged[index], opinions[index])
            for index in range(n_trees)
        ]
        if regression:
            opinions = np.concatenate([np.array(answers)[..., None], opinions], axis=2)
        for owner, own in in_block.runs:
            skill, theirs = forests[owner].skill, opinions[:, own].copy()
            asked = vote(skill, theirs, labels[own], 0.0 * counted[own]) if asks_first else None
            learned = vote(skill, theirs, labels[own], counted[own])
            joined.append(learned if asked is None else asked)
    votes = np.concatenate(joined)
    if regression:
        numbers = votes[:, NUMBER].copy()
        return Answers(numbers, numbers)
    return Answers(np.where(votes.any(axis=1), votes.argmax(axis=1), -1).astype(y.dtype), votes)
