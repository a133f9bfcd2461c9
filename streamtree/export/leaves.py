"""A frozen leaf, packed as the few numbers that its prediction needs in the C code's order.

A leaf leaves out the classes that it has never seen, and the features that favour no class. Only differences
between classes matter, so log odds are stored relative to the first class, which then needs no terms.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from streamtree.tree.leaves import (
    ClassSharesLeaf,
    Leaf,
    LeastSquaresLeaf,
    LinearLeaf,
    MeanLeaf,
    NaiveBayesLeaf,
)

# A leaf's shape begins with what its scores are.
CONSTANT = 0  # class shares, or a mean
LOG_ODDS = 1
NUMBER = 2  # of a linear model

# A batch forest's shares are multiples of this, and float32 holds them exactly, so its ties stay ties.
_SHARE_STEP = 2.0**-24
# Stands for no bound on a reading. Times a slope, it still fits a float32.
_NO_BOUND = 1e18
# A float32 has about a hundred steps in this share of its size, so readings with less spread need a double.
LEAST_SPREAD = 1e-5


class Term(Enum):
    """The kinds of term in a leaf's score. A header has code only for those that its leaves use."""

    GAUSSIAN = auto()
    SLOPE = auto()
    CATEGORY = auto()


@dataclass
class PackedLeaf:
    """A leaf in three parts, each of which is stored once however many leaves have it.

    `shape` holds the leaf's kind, followed by lists that each begin with their length. The first lists the
    classes (a regression leaf has just class 0). Unless the kind is `CONSTANT`, a list of features follows
    for each kind of `Term`, and a categorical feature is followed by its number of codes.

    `numbers` holds the constants or intercepts, and then the terms' parameters in the same order. `slopes`
    holds the linear model.
    """

    shape: list[int]
    numbers: list[float]
    slopes: list[float] = field(
        default_factory=list
    )  # stored separately, as leaves may share one linear model
    terms: set[Term] = field(default_factory=set)
    features: set[int] = field(default_factory=set)
    needs_double: bool = False  # whether some feature varies too little for a float32 to resolve

    def list_features(self, term: Term, features: list[int]) -> None:
        """Append to the shape the list of features that have one kind of term."""
        self.shape += [len(features), *features]
        self.note(term, features)

    def note(self, term: Term, features: list[int]) -> None:
        """Record that the leaf uses a kind of term and these features, if there are any."""
        if features:
            self.terms.add(term)
            self.features.update(features)


def pack_leaf(leaf: Leaf) -> PackedLeaf:
    """Pack a leaf of any kind. A leaf that has seen no rows gets no scores, and so has no vote."""
    if isinstance(leaf, MeanLeaf):
        return PackedLeaf([CONSTANT, 1, 0], [leaf.mean]) if leaf.weight > 0 else PackedLeaf([CONSTANT, 0], [])
    if isinstance(leaf, LeastSquaresLeaf):
        return _pack_least_squares(leaf)
    classes = np.flatnonzero(leaf.class_weights > 0)
    if isinstance(leaf, ClassSharesLeaf) or len(classes) < 2:
        weights = leaf.class_weights[classes].tolist()
        total = sum(weights)
        shares = [round(weight / total / _SHARE_STEP) * _SHARE_STEP for weight in weights]
        return PackedLeaf([CONSTANT, len(classes), *classes.tolist()], shares)
    return _pack_log_odds(leaf, classes)


def _pack_log_odds(leaf: NaiveBayesLeaf | LinearLeaf, classes: np.ndarray) -> PackedLeaf:
    """Pack a naive Bayes or linear leaf that knows these `classes`."""
    packed = PackedLeaf([LOG_ODDS, len(classes), *classes.tolist()], [])
    bayes = leaf.rest if isinstance(leaf, LinearLeaf) else leaf
    intercepts = _less_first(bayes.log_priors[classes])
    _add_gaussians(packed, bayes, classes)
    if isinstance(leaf, LinearLeaf):
        slopes = _less_first(leaf.slopes[classes])
        gap_terms = _less_first(leaf.gap_terms[classes])
        intercepts += _less_first(leaf.intercepts[classes]) + _add_slopes(packed, leaf, slopes, gap_terms)
    else:
        packed.list_features(Term.SLOPE, [])
    for_codes = [
        None if logs is None else _less_first(bayes.power * logs.T[classes]).T for logs in bayes.category_logs
    ]
    _add_categories(packed, for_codes)
    packed.numbers[:0] = intercepts.tolist()
    return packed


def _pack_least_squares(leaf: LeastSquaresLeaf) -> PackedLeaf:
    """Pack a linear regression leaf. Its numbers end with the least and the most that it may predict."""
    packed = PackedLeaf([NUMBER, 1, 0], [])
    packed.list_features(Term.GAUSSIAN, [])
    shift = _add_slopes(packed, leaf, leaf.slopes[None], leaf.gap_terms[None])
    _add_categories(
        packed, [None if effects is None else effects[:, None] for effects in leaf.category_effects]
    )
    packed.numbers = [leaf.intercept + shift.item(), *packed.numbers, leaf.least, leaf.most]
    return packed


def _add_gaussians(packed: PackedLeaf, bayes: NaiveBayesLeaf, classes: np.ndarray) -> None:
    """Add naive Bayes's largest penalty, and for each feature the classes' centres, scales and offsets."""
    centres = bayes.centres[classes]
    scales = np.sqrt(bayes.power * bayes.half_precisions[classes])
    offsets = _less_first(-bayes.power * bayes.log_scales[classes])
    features = np.flatnonzero(scales.any(axis=0) | offsets.any(axis=0)).tolist()
    packed.list_features(Term.GAUSSIAN, features)
    if features:
        packed.numbers.append(bayes.power * bayes.max_penalty)
    for feature in features:
        packed.numbers += np.column_stack([centres[:, feature], scales[:, feature]]).ravel().tolist()
        packed.numbers += offsets[:, feature].tolist()
        packed.needs_double |= _are_too_fine(centres[:, feature], scales[:, feature])


def _are_too_fine(centres: np.ndarray, scales: np.ndarray) -> bool:
    """Return whether rounding to float32 would move the log odds that one feature's Gaussians give.

    A reading that stands still in a leaf has narrow Gaussians too, but they are alike for all the classes.
    """
    contrast = np.ptp(centres) * scales.max() + np.ptp(scales) / (scales.max() or 1.0)
    return bool((np.abs(centres) * scales).min() * min(contrast, 1.0) * LEAST_SPREAD > 1)


def _add_slopes(
    packed: PackedLeaf, leaf: LinearLeaf | LeastSquaresLeaf, slopes: np.ndarray, gap_terms: np.ndarray
) -> np.ndarray:
    """Add the linear terms, and return what the intercepts gain by their change of origin.

    `numbers` gets each feature's usual range, and the bounds beyond which a reading is wild.
    `slopes` gets each feature's origin, slopes and gap terms.

    In float32, a slope times a reading far from zero would cancel against the intercept and leave noise.
    So each reading is measured from an origin near its mean: the value that scores most like a missing one.
    """
    features = np.flatnonzero(slopes.any(axis=0) | gap_terms.any(axis=0)).tolist()
    packed.list_features(Term.SLOPE, features)
    shifts = np.zeros(len(slopes))
    for feature in features:
        slope = slopes[:, feature]
        gap_term = gap_terms[:, feature]
        low, high = np.clip([leaf.lows[feature], leaf.highs[feature]], -_NO_BOUND, _NO_BOUND).tolist()
        like_gap = slope @ gap_term / (slope @ slope or 1.0)
        origin = float(np.clip(like_gap, -_NO_BOUND, _NO_BOUND))
        if high - low < LEAST_SPREAD * abs(high):
            packed.needs_double = True
        else:
            origin = float(np.float32(origin))
        shifts += slope * origin
        fences = np.clip([leaf.wild_lows[feature], leaf.wild_highs[feature]], -_NO_BOUND, _NO_BOUND)
        packed.numbers += [low, high, *fences.tolist()]
        packed.slopes += [origin, *slope.tolist(), *(gap_term - slope * origin).tolist()]
    return shifts


def _add_categories(packed: PackedLeaf, terms: list[np.ndarray | None]) -> None:
    """Add what each category contributes to each score, up to the last code that contributes anything."""
    features = []
    entries = []
    for feature, by_code in enumerate(terms):
        if by_code is not None and by_code.any():
            n_codes = int(np.flatnonzero(by_code.any(axis=1))[-1]) + 1
            features.append(feature)
            entries += [feature, n_codes]
            packed.numbers += by_code[:n_codes].ravel().tolist()
    packed.shape += [len(features), *entries]
    packed.note(Term.CATEGORY, features)


def _less_first(by_class: np.ndarray) -> np.ndarray:
    """Return the rows of all classes but the first, each minus the first's row."""
    return by_class[1:] - by_class[0]
