"""What the network's totals mean for the tree: which leaves split, and where there is drift.

The test for a split is that of a tree on one stream, in `stream.growth.splits.split_rule`.
"""

import math
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamtree.models.summary import Summary
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import Grow, PackedSplit, Refresh, SharedLeaf, Verdict
from streamtree.models.tree.keyed import KeyedTree
from streamtree.models.tree.storage.own_leaves import OwnLeaves
from streamtree.stream.drift.detection import ALARM, BATCH_COLUMNS, DROP, ROWS, SPROUT, WAIT, judge
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.growth.splits.guessing import with_guess
from streamtree.stream.growth.splits.split_rule import Check, check_leaf
from streamtree.stream.growth.splits.splitting import Offspring
from streamtree.stream.leaves.layout import LeafLayout, summary_of
from streamtree.stream.leaves.numbers.regression import BLEND, N_LEVELS, OWN, WEIGHT
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.stream.leaves.predicting.summaries import features_with_sums, hand_down, predictor_from

# A checked leaf's predictor is sent again once the rows behind it have grown by this factor.
_REFRESH_GROWTH = 1.5
# By chance alone, a chi-squared statistic seldom exceeds its mean by more than this many times that mean.
_CHANCE_DISPERSION = 2.0
# A regression leaf answers with its mean or the trunk only if their loss is less than the blend's by this
# share over the root of its rows. Its own model must lead by the second share.
_BLEND_HEAD_START = 3.0
_OWN_MODEL_LEAD = 0.05
# Statistics for alternative subtrees cost many bytes, and seasonal swings in the errors start many needless
# ones. So each alternative that has been started since one last replaced a subtree adds this much to the log
# odds that the drift detector must reach before the next is started.
_LOG_ODDS_A_FRUITLESS_TRIAL = 4.5


class CheckedLeaf(NamedTuple):
    """The outcome of checking one leaf."""

    key: int
    rows: float
    rows_needed: float  # to split, if the gains stay as they are
    change: Grow | Refresh | None


def check_leaves(
    own: OwnLeaves,
    totals: Summary,
    blueprint: Blueprint,
    class_factors: np.ndarray,
    with_news: Container[int],
    hoeffding_only: bool,
    spare_leaves: float,
) -> list[CheckedLeaf]:
    """Test each leaf in `totals`, the network's summed statistics, for a split. The tree is not changed.

    `own` holds this node's copy of the tree, and `class_factors` the weight of each class. A leaf that has no
    shared predictor yet has its counts of correct predictions zeroed, since each node scored a different one.
    A leaf `with_news` gets a new predictor even if it has hardly grown. `hoeffding_only` is as in `Pace`.
    The tree gains at most `spare_leaves`, whatever its settings allow.
    """
    keyed = own.keyed
    tree = own.tree
    settings = replace(tree.settings, tau=tree.settings.tie) if hoeffding_only else tree.settings
    has_split = not tree.is_leaf(0)
    checked = []
    new_leaves = 0
    for key, statistics in zip(totals.keys, totals.statistics, strict=True):
        rows = float(statistics[: blueprint.n_weights].sum())
        keyed.forget_private_hits(key, statistics)
        check = Check(math.inf, None)
        has_room = new_leaves < spare_leaves and tree.has_room(keyed.node_of[key], new_leaves + 1)
        if rows >= settings.grace_period and has_room:
            dispersion = _dispersion(keyed.leaves[key], statistics[: blueprint.n_weights])
            check = check_leaf(
                tree.search, statistics, settings, blueprint.tie_ranks, class_factors, has_split, dispersion
            )
            check = with_guess(check, tree, keyed.node_of[key], tree.search, statistics, dispersion)
        change: Grow | Refresh | None
        if check.offspring is None:
            change = _refresh_if_stale(keyed, key, statistics, rows, blueprint, key in with_news)
        else:
            change = _grow(keyed, key, statistics, check.offspring, blueprint)
            if isinstance(change, Grow):
                new_leaves += 1
            else:
                check = Check(rows, None)  # the split is only put off, so the leaf is due again soon
        checked.append(CheckedLeaf(key, rows, check.weight_needed, change))
    return checked


def judge_drift(own: OwnLeaves, tallies: np.ndarray, lazy: bool) -> list[Verdict]:
    """Feed the pooled errors to the drift detectors, and return their verdicts.

    A verdict starts an alternative subtree at a tree node (SPROUT), puts the alternative in the node's place
    (SWAP), or discards it (DROP). Deeper nodes come first, because a swap removes the nodes below it.
    `lazy` says that the network collects statistics only when they are due; it then needs more evidence.
    """
    keyed = own.keyed
    tree = own.tree
    if not (len(tallies) and tree.settings.adaptive):
        return []
    key_of = keyed.keys_by_node()
    verdicts = []
    for node, batch in keyed.pooled_errors(tallies):
        if batch[ROWS] <= 0:
            continue
        # The detector reads its batch from the columns that hold this sensor's own unsent errors.
        detector = tree.drift_stats[node]
        unsent = detector[:BATCH_COLUMNS].copy()
        detector[:BATCH_COLUMNS] = np.minimum(batch, batch[ROWS])
        verdict = judge(detector, tree.alternative.item(node) != NO_ALTERNATIVE, tree.settings.caution)
        detector[:BATCH_COLUMNS] = unsent
        if (
            verdict == SPROUT
            and lazy
            and detector[ALARM] < _LOG_ODDS_A_FRUITLESS_TRIAL * own.fruitless_trials
        ):
            verdict = WAIT
        if verdict == SPROUT and not tree.can_sprout(node):
            verdict = DROP
        if verdict != WAIT:
            verdicts.append(Verdict(key_of[node], verdict))
    return verdicts


def _dispersion(leaf: SharedLeaf, class_weights: np.ndarray) -> float:
    """Return how many times more a leaf's class counts vary than those of independent rows would, or 1.

    A node's rows come in runs of like ones, so a few nodes can show a large gain that holds for no other.
    Such runs show in the classes of the leaf's new rows, which then differ from those behind its predictor.
    The measure is Pearson's chi-squared for each degree of freedom, as in a quasi-likelihood.
    """
    known, inherited = (
        np.divide(predictor.quarter_weights or 0, 4) for predictor in (leaf.predictor, leaf.inherited)
    )
    new = np.maximum(class_weights + inherited - known, 0.0)
    table = np.array(np.broadcast_arrays(known, new))[:, known + new > 0]
    if table.shape[1] < 2 or table.sum(axis=1).min() < 1:
        return 1.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chi_squared = float(((table - expected) ** 2 / expected).sum())
    return max(chi_squared / (table.shape[1] - 1) - _CHANCE_DISPERSION, 1.0)


def _grow(
    keyed: KeyedTree, key: int, statistics: np.ndarray, offspring: Offspring, blueprint: Blueprint
) -> Grow | Refresh:
    """Encode a split, and the predictors with which its two children begin.

    If outliers have corrupted the sums from which the leaf's linear model is fitted, the children would
    inherit no model. The split is then put off, and the leaf gets a new predictor instead. That carries
    bounds on each feature (see `stream.leaves.counting.ranges`), which keep further outliers out of the sums.
    """
    codec = blueprint.predictors
    factors = keyed.template.class_factors[FACTORS]
    had_sums = features_with_sums(blueprint.layout, statistics)
    parent = _predictor_of(keyed, key, statistics, blueprint)  # this drops the spoiled sums
    if (had_sums & ~features_with_sums(blueprint.layout, statistics)).any():
        return Refresh(key, codec.encode(parent, factors=factors))
    for child in offspring.predictors:
        hand_down(blueprint.layout, parent, child)
        _favour_blend(blueprint.layout, child)
    split = PackedSplit.of(offspring.split, math.ceil(offspring.importance))
    # The parent's linear model and the trunk know nothing of the split, so they get no head start.
    left, right = (codec.encode(child, keep_level=True, factors=factors) for child in offspring.predictors)
    return Grow(key, split, codec.encode_widths(offspring.widths), left, right)


def _refresh_if_stale(
    keyed: KeyedTree, key: int, statistics: np.ndarray, rows: float, blueprint: Blueprint, has_news: bool
) -> Refresh | None:
    """Return a new predictor for a leaf that did not split, or None if it is not worth sending.

    It is worth sending if the leaf's rows have grown enough, or hold news (see `schedule`).
    """
    leaf = keyed.leaves[key]
    has_grown = rows > 0 and leaf.inherited.weight + rows >= _REFRESH_GROWTH * leaf.predictor.weight
    if not (has_grown or has_news):
        return None
    predictor = _predictor_of(keyed, key, statistics, blueprint)
    return Refresh(key, blueprint.predictors.encode(predictor, factors=keyed.template.class_factors[FACTORS]))


def _predictor_of(keyed: KeyedTree, key: int, statistics: np.ndarray, blueprint: Blueprint) -> np.ndarray:
    """Fit a leaf's predictor to what it inherited and to the network's statistics."""
    inherited = blueprint.predictors.decode(keyed.leaves[key].inherited)
    former = blueprint.predictors.decode(keyed.leaves[key].predictor)
    predictor = predictor_from(blueprint.layout, statistics, inherited, former)
    _favour_blend(blueprint.layout, predictor)
    return predictor


def _favour_blend(layout: LeafLayout, predictor: np.ndarray) -> None:
    """Make a regression leaf answer with the blend of its model and the trunk, unless that clearly loses.

    The losses are those of earlier models, which had fewer rows to go by, or are even the parent's. A node
    without labels never learns better, and would keep a poor level for as long as it keeps the predictor.
    """
    if layout.regression and layout.linear and predictor[WEIGHT] > 0:
        losses = summary_of(layout, predictor).hits[:N_LEVELS]
        handicaps = np.full(N_LEVELS, _BLEND_HEAD_START / math.sqrt(predictor[WEIGHT]))
        handicaps[[OWN, BLEND]] = _OWN_MODEL_LEAD, 0.0
        level = np.argmin(losses * (1 + handicaps))
        # Losses also size the intervals, so the others are raised no further than it takes.
        np.maximum(losses, 1.001 * losses[level], out=losses, where=np.arange(N_LEVELS) != level)
