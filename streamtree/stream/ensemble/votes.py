"""Combining the trees' predictions, each weighted by its tree's recent skill.

A tree's *opinion* on a row is a vector: the probability of each class, or a number and its usual error. Its
*loss* on that row is the Brier score, or the absolute error. Its vote is inversely proportional to a power of
its exponentially weighted mean loss.

How fast old losses should fade depends on the stream: within a few rows where errors come in runs, and over
hundreds where they do not. So the vote is taken under each of several *memories*, and the forest answers with
the one that has had the least loss.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.data.task import Task
from streamtree.stream.leaves.numbers.intervals import HISTOGRAM_SIZE, count_error

# The columns of an opinion on a number.
NUMBER, SCALE = range(2)
# The memories are compared over about this many rows.
_COMPARED_ROWS = 1000.0
# Brier scores below this are all as good as perfect. Errors in numbers have no such scale.
_LEAST_BRIER = 1e-3
_LEAST_ERROR = 1e-300


class Memory(NamedTuple):
    """One way of weighing the trees."""

    rows: float  # over which a loss fades to 1/e
    power: int


LONG_MEMORY = Memory(500.0, 8)
MEMORIES = (LONG_MEMORY, Memory(10.0, 6), Memory(2.0, 6))


class Skill(NamedTuple):
    """All that a forest's vote has learned."""

    regression: bool  # the task as a flag, since kernels cannot take a `Task`
    rates: np.ndarray  # for each memory, how fast losses fade
    powers: np.ndarray  # for each memory
    tree_losses: np.ndarray  # memories x trees
    vote_losses: np.ndarray  # for each memory, the mean loss of the forest's vote under it
    # In regression, a histogram of each absolute error over the usual error. It sets prediction intervals.
    error_ratios: np.ndarray


# The parts of `Skill` that are stored, under these names.
LEARNED_SKILL = ("tree_losses", "vote_losses", "error_ratios")


def blank_skill(n_trees: int, task: Task, memories: Sequence[Memory]) -> Skill:
    """Return the skill of a forest whose trees all count alike."""
    regression = task is Task.REGRESSION
    return Skill(
        regression,
        rates=np.array([1 / memory.rows for memory in memories]),
        powers=np.array([memory.power for memory in memories], np.int64),
        tree_losses=np.zeros((len(memories), n_trees)),
        vote_losses=np.zeros(len(memories)),
        error_ratios=np.zeros(HISTOGRAM_SIZE if regression else 0),
    )


def vote_weights(skill: Skill) -> np.ndarray:
    """Return each tree's share of the vote, under the memory that is now best."""
    weights = np.empty(skill.tree_losses.shape[1])
    _weigh(skill, _best_memory(skill), weights)
    return weights / weights.sum()


def vote(skill: Skill, opinions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the forest's opinion on each row, given the trees' as trees x rows x columns.

    Once a row has been voted on, `skill` learns from its target in `y`, unless its weight is 0.
    Where no tree has an opinion, the probabilities are all 0, or the number is NaN.
    """
    n_trees, n_rows, n_columns = opinions.shape
    joined = np.empty((n_rows, n_columns))
    _vote(skill, opinions, y.astype(np.float64), weights, joined, np.empty(n_trees), np.empty(n_columns))
    return joined


@fixed_types
@lean_kernel
def _vote(
    skill: Skill,
    opinions: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    joined: np.ndarray,
    votes: np.ndarray,
    opinion: np.ndarray,
) -> None:
    """Do the work of `vote`, filling `joined`. `votes` and `opinion` are scratch space."""
    for row in range(len(joined)):
        best = _best_memory(skill)
        _weigh(skill, best, votes)
        _join(skill, opinions, row, votes, joined[row])
        if weights[row] <= 0.0:
            continue
        if skill.regression and not math.isnan(joined[row, SCALE]):
            count_error(skill.error_ratios, abs(joined[row, NUMBER] - y[row]), joined[row, SCALE])

        for memory in range(len(skill.rates)):
            if memory != best:
                _weigh(skill, memory, votes)
                _join(skill, opinions, row, votes, opinion)
            loss = _loss(skill, joined[row] if memory == best else opinion, y[row])
            if not math.isnan(loss):
                skill.vote_losses[memory] += (loss - skill.vote_losses[memory]) / _COMPARED_ROWS
        for tree in range(len(opinions)):
            loss = _loss(skill, opinions[tree, row], y[row])
            # A tree without a number is taken to have said what the forest did.
            loss = _loss(skill, joined[row], y[row]) if math.isnan(loss) else loss
            for memory in range(0 if math.isnan(loss) else len(skill.rates)):
                skill.tree_losses[memory, tree] += skill.rates[memory] * (
                    loss - skill.tree_losses[memory, tree]
                )


@hot_kernel
def _best_memory(skill: Skill) -> int:
    best = 0
    for memory in range(1, len(skill.vote_losses)):
        best = memory if skill.vote_losses[memory] < skill.vote_losses[best] else best
    return best


@hot_kernel
def _weigh(skill: Skill, memory: int, votes: np.ndarray) -> None:
    """Fill in each tree's vote under one memory. The best tree's vote is 1."""
    losses = skill.tree_losses[memory]
    floor = _LEAST_ERROR if skill.regression else _LEAST_BRIER
    least = math.inf
    for tree in range(len(losses)):
        least = min(least, losses[tree])
    for tree in range(len(losses)):
        votes[tree] = ((least + floor) / (losses[tree] + floor)) ** skill.powers[memory]


@hot_kernel
def _join(skill: Skill, opinions: np.ndarray, row: int, votes: np.ndarray, joined: np.ndarray) -> None:
    """Fill `joined` with the weighted mean of the opinions on a row, over the trees that have one."""
    total = 0.0
    for column in range(len(joined)):
        weighted = voters = 0.0
        for tree in range(len(votes)):
            if not math.isnan(opinions[tree, row, column]):
                weighted += votes[tree] * opinions[tree, row, column]
                voters += votes[tree]
        joined[column] = weighted / voters
        total += joined[column]
    if not skill.regression and total > 0.0:
        for column in range(len(joined)):
            joined[column] /= total


@hot_kernel
def _loss(skill: Skill, opinion: np.ndarray, target: float) -> float:
    """Return an opinion's absolute error, or its Brier score."""
    if skill.regression:
        return abs(opinion[NUMBER] - target)
    brier = 0.0
    for label in range(len(opinion)):
        brier += (opinion[label] - (label == target)) ** 2
    return brier
