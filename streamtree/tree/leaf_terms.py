"""A leaf's own model, written out as text. `tree.leaves` has the exact formulas."""

import math
from collections.abc import Iterator

import numpy as np

from streamtree.data.rows import Schema
from streamtree.tree.leaves import Leaf, LeastSquaresLeaf, LinearLeaf, NaiveBayesLeaf

_METHODS: dict[type, str] = {
    NaiveBayesLeaf: "naive Bayes",
    LinearLeaf: "a linear model",
    LeastSquaresLeaf: "a linear model",
}


def method_of(leaf: Leaf) -> str | None:
    """Name the model with which a leaf predicts, or return None if the leaf gives every row one answer."""
    return _METHODS.get(type(leaf))


def terms_of(leaf: Leaf, schema: Schema) -> list[str]:
    """Return the lines that spell out a leaf's model: the terms of its number, or of each class's score."""
    if isinstance(leaf, LeastSquaresLeaf):
        return _number_terms(leaf, schema)
    if not isinstance(leaf, NaiveBayesLeaf | LinearLeaf):
        return []
    is_linear = isinstance(leaf, LinearLeaf)
    lines = []
    for code in np.flatnonzero(leaf.class_weights).tolist():
        if isinstance(leaf, LinearLeaf):
            constant = leaf.intercepts[code]
            terms = [
                *_linear_terms(leaf, schema, leaf.slopes[code], leaf.gap_terms[code]),
                *_bayes_terms(leaf.rest, schema, code),
            ]
        else:
            constant = leaf.log_priors[code]
            terms = list(_bayes_terms(leaf, schema, code))
        lines.append(f"score of {schema.classes[code]} = {constant:.{8 if is_linear else 5}g}")
        lines += [f"  {term}" for term in terms]
    return lines


def _number_terms(leaf: LeastSquaresLeaf, schema: Schema) -> list[str]:
    """Return the lines of a regression leaf's linear model."""
    terms = list(_linear_terms(leaf, schema, leaf.slopes, leaf.gap_terms))
    for name, known, effects in zip(schema.features, schema.categories, leaf.category_effects, strict=True):
        if effects is not None and effects.any():
            pairs = zip(known or (), effects, strict=False)
            terms.append(f"by [{name}], " + ", ".join(f"{effect:+.5g} if {value}" for value, effect in pairs))
    terms.append(f"held within {leaf.least:.8g} to {leaf.most:.8g}")
    return [f"prediction = {leaf.intercept:.8g}", *(f"  {term}" for term in terms)]


def _linear_terms(
    leaf: LinearLeaf | LeastSquaresLeaf, schema: Schema, slopes: np.ndarray, gap_terms: np.ndarray
) -> Iterator[str]:
    """Yield a line for each feature that has a slope, or a term for missing values."""
    for feature, name in enumerate(schema.features):
        slope = slopes[feature]
        gap = gap_terms[feature]
        if slope or gap:
            low = leaf.lows[feature]
            high = leaf.highs[feature]
            bounds = (
                f" held within {low:.8g} to {high:.8g}" if math.isfinite(low) or math.isfinite(high) else ""
            )
            yield f"{slope:+.8g} * [{name}]{bounds}, or {gap:+.8g} if missing or wild"


def _bayes_terms(leaf: NaiveBayesLeaf, schema: Schema, code: int) -> Iterator[str]:
    """Yield a line for each feature's part in the naive Bayes score of the class `code`."""
    for feature, name in enumerate(schema.features):
        logs = leaf.category_logs[feature]
        if logs is None:
            if weight := leaf.power * leaf.half_precisions[code, feature]:
                constant = -leaf.power * leaf.log_scales[code, feature]
                square = f"{weight:.5g} * ([{name}] - {leaf.centres[code, feature]:.8g})^2"
                yield f"{constant:+.5g} - min({square}, {leaf.power * leaf.max_penalty:.5g})"
        elif logs.any():
            terms = zip(schema.categories[feature] or (), leaf.power * logs[:, code], strict=False)
            yield f"by [{name}], " + ", ".join(f"{term:+.5g} if {category}" for category, term in terms)
