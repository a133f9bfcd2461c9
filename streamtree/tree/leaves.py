"""The kinds of leaf in a frozen tree. Each holds everything that is needed to predict as the model does.

A reading is *wild* if it lies so far outside what a leaf has seen that the leaf treats it as missing.
Arrays are read-only, and have just the classes and features of the tree's schema, in its order.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ClassSharesLeaf:
    """Predicts each class's share of `class_weights`, whatever the row. With no weight, all are equal."""

    class_weights: np.ndarray


@dataclass(frozen=True, eq=False)
class NaiveBayesLeaf:
    """Predicts the softmax of `log_priors + power * log_likelihood`, over the classes that have weight.

    The log likelihood is a sum over the row's features:

    - a number `x` adds `-log_scales - min(half_precisions * (x - centres) ** 2, max_penalty)`;
    - a category adds the row of `category_logs[feature]` that has its code;
    - a missing value, or a code that has no such row, adds nothing.
    """

    class_weights: np.ndarray
    power: float  # in (0, 1]; below 1 it tempers the overconfidence of naive Bayes
    log_priors: np.ndarray  # up to a constant
    centres: np.ndarray  # classes x features, as are the next two
    half_precisions: np.ndarray  # 1 / (2 * variance)
    log_scales: np.ndarray  # the log of the standard deviation, up to a constant for each feature
    max_penalty: float  # so that one outlying reading cannot rule a class out
    category_logs: tuple[np.ndarray | None, ...]  # for each feature, codes x classes; None if it is numeric


@dataclass(frozen=True, eq=False)
class LinearLeaf:
    """Predicts the softmax of `intercepts` plus a sum over the row's features, over the classes with weight.

    - a number `x` adds `slopes * clip(x, lows, highs)`, in float64, as it may nearly cancel the intercept;
    - one that is missing, or outside `wild_lows` to `wild_highs`, adds `gap_terms` instead;
    - `rest` adds its `power * log_likelihood`, for categories and for numbers that have no slopes.
    """

    class_weights: np.ndarray
    intercepts: np.ndarray
    slopes: np.ndarray  # classes x features, as is the next; 0 for the features of `rest`
    gap_terms: np.ndarray
    lows: np.ndarray  # for each feature, as are the next three; infinite where there is no bound
    highs: np.ndarray
    wild_lows: np.ndarray
    wild_highs: np.ndarray
    rest: NaiveBayesLeaf  # its priors are 0, as are its terms for the features that have slopes


@dataclass(frozen=True, eq=False)
class MeanLeaf:
    """Predicts the number `mean`, whatever the row. With no weight, that is 0."""

    weight: float
    mean: float
    usual_error: float  # the leaf's recent mean absolute error


@dataclass(frozen=True, eq=False)
class LeastSquaresLeaf:
    """Predicts a number: `intercept` plus a sum over the row's features, clipped to `least` and `most`.

    - a number `x` adds `slopes * clip(x, lows, highs)`, in float64, as it may nearly cancel the intercept;
    - one that is missing, or outside `wild_lows` to `wild_highs`, adds `gap_terms` instead;
    - a category adds the entry of `category_effects[feature]` that has its code, if there is one.
    """

    mean: float | None  # of the labels that this copy of the leaf has counted, if any; predictions ignore it
    usual_error: float  # the leaf's recent mean absolute error
    intercept: float
    least: float
    most: float
    slopes: np.ndarray  # for each feature, as are the next five; 0 for categories
    gap_terms: np.ndarray
    lows: np.ndarray  # infinite where there is no bound
    highs: np.ndarray
    wild_lows: np.ndarray
    wild_highs: np.ndarray
    category_effects: tuple[np.ndarray | None, ...]  # for each feature, by code; None if it is numeric


NumberLeaf = MeanLeaf | LeastSquaresLeaf
Leaf = ClassSharesLeaf | NaiveBayesLeaf | LinearLeaf | NumberLeaf
