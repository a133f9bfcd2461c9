"""Turning a growing Hoeffding tree into its frozen form, which `show`, `export` and the reports read.

A growing leaf can predict in several ways. A frozen leaf keeps only the way that the leaf would now use, and
none of the layout's spare room. Arrays by class are put in the order of `codes`: that of the sorted labels.
"""

from dataclasses import replace

import numpy as np

from streamtree.data.rows import Schema
from streamtree.stream.drift.detection import LEAST_STREAK, STREAK
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.inputs import sorted_codes
from streamtree.stream.leaves.layout import (
    LINEAR_TRUST,
    N_COLUMNS,
    N_TRUSTS,
    TRUNK_LEVEL,
    TRUST,
    LeafLayout,
    count_features,
    count_linear,
    fitted_of,
    model_of,
    starts_of,
    summary_of,
    terms_of,
)
from streamtree.stream.leaves.numbers import regression
from streamtree.stream.leaves.predicting.linear import count_modelled
from streamtree.stream.leaves.predicting.naive_bayes import MOST_SURPRISE
from streamtree.stream.leaves.predicting.predictor import FACTORS, trust_level
from streamtree.stream.settings import Settings
from streamtree.tree.frozen import Alternative, FrozenModel, FrozenTree, ModelKind
from streamtree.tree.leaves import (
    ClassSharesLeaf,
    Leaf,
    LeastSquaresLeaf,
    LinearLeaf,
    MeanLeaf,
    NaiveBayesLeaf,
    NumberLeaf,
)
from streamtree.tree.nodes import Nodes


def freeze_tree(tree: GrowingTree, schema: Schema) -> FrozenModel:
    """Return a copy of all that the tree predicts with. Its classes are sorted, as an estimator's are."""
    codes = sorted_codes(schema.classes)
    schema = replace(schema, classes=tuple(schema.classes[code] for code in codes))
    nodes = Nodes._make(map(_read_only_copy, tree.nodes))
    predictors = tree.predictors.copy()
    trunk = tree.trunk.copy()
    factors = tree.class_factors[FACTORS, codes]
    layout = tree.layout
    settings = tree.settings
    first_sum = starts_of(layout).summed_weights
    target_sums = tree.statistics[:, first_sum : first_sum + N_COLUMNS].copy()

    def leaf(node: int) -> Leaf:
        if layout.regression:
            slot = nodes.child[node]
            return _number_leaf(predictors[slot], target_sums[slot], trunk, layout, settings, schema)
        return _class_leaf(predictors[nodes.child[node]], trunk, factors, codes, layout, settings, schema)

    only_tree = FrozenTree(schema, nodes, leaf, np.float64, _leading_alternatives(tree))
    return FrozenModel(ModelKind.TREE, schema, _read_only_copy(np.ones(1)), lambda _: only_tree)


def _leading_alternatives(tree: GrowingTree) -> dict[int, Alternative]:
    """Return the alternatives that are far enough ahead to answer in the tree's place."""
    if not tree.settings.adaptive:
        return {}
    streaks = tree.drift_stats[:, STREAK]
    return {
        node: Alternative(int(tree.alternative[node]), float(streaks[node]))
        for node in tree.walk()
        if tree.alternative[node] != NO_ALTERNATIVE and streaks[node] > LEAST_STREAK
    }


def _class_leaf(
    predictor: np.ndarray,
    trunk: np.ndarray,
    factors: np.ndarray,
    codes: list[int],
    layout: LeafLayout,
    settings: Settings,
    schema: Schema,
) -> Leaf:
    """Freeze a classification leaf."""
    level = trust_level(starts_of(layout), predictor, settings.leaf_code, float(settings.nb_threshold))
    bayes = _bayes_leaf(predictor, (TRUST + LINEAR_TRUST)[level], factors, codes, layout, schema)
    if level == 0 or not bayes.class_weights.any():
        return ClassSharesLeaf(bayes.class_weights)
    if level < N_TRUSTS:
        return bayes
    model = trunk if level == TRUNK_LEVEL and trunk.any() else fitted_of(layout, predictor).model
    return _linear_leaf(predictor, model, bayes, factors, codes, layout)


def _linear_leaf(
    predictor: np.ndarray,
    model: np.ndarray,
    bayes: NaiveBayesLeaf,
    factors: np.ndarray,
    codes: list[int],
    layout: LeafLayout,
) -> LinearLeaf:
    """Freeze a linear model, with the terms of `bayes` for the features that it leaves out.

    A model that is still blank is replaced by the class priors.
    """
    n_classes, n_features = bayes.centres.shape
    parts = model_of(model, layout.n_classes)
    is_numeric = np.array([logs is None for logs in bayes.category_logs], bool)
    is_linear = is_numeric & (np.arange(n_features) < count_modelled(starts_of(layout), predictor))
    by_kind = parts.slopes.reshape(layout.n_classes, 2, count_linear(layout))[codes].swapaxes(0, 1)
    slopes, gap_terms = by_kind[..., :n_features] * is_numeric
    intercepts = parts.intercepts[codes] + np.log(factors) if model.any() else bayes.log_priors
    rest = replace(
        bayes,
        log_priors=_read_only_copy(np.zeros(n_classes)),
        half_precisions=_read_only_copy(bayes.half_precisions * ~is_linear),
        log_scales=_read_only_copy(bayes.log_scales * ~is_linear),
    )
    return LinearLeaf(
        bayes.class_weights,
        intercepts=_read_only_copy(intercepts),
        slopes=_read_only_copy(slopes),
        gap_terms=_read_only_copy(gap_terms),
        rest=rest,
        **_ranges(predictor, layout, n_features),
    )


def _ranges(predictor: np.ndarray, layout: LeafLayout, n_features: int) -> dict[str, np.ndarray]:
    """Return the fields of a linear leaf that say where a reading is clipped, and where it is wild."""
    fitted = fitted_of(layout, predictor)
    ranges = {}
    for prefix, lows, highs in (
        ("", fitted.lows, fitted.highs),
        ("wild_", fitted.wild_lows, fitted.wild_highs),
    ):
        ranges[f"{prefix}lows"] = np.where(lows < highs, lows, -np.inf)[:n_features]
        ranges[f"{prefix}highs"] = np.where(lows < highs, highs, np.inf)[:n_features]
    return {name: _read_only_copy(ends) for name, ends in ranges.items()}


def _number_leaf(
    predictor: np.ndarray,
    target_sums: np.ndarray,
    trunk: np.ndarray,
    layout: LeafLayout,
    settings: Settings,
    schema: Schema,
) -> NumberLeaf:
    """Freeze a regression leaf. If it averages two linear models, they are frozen as one.

    `target_sums` holds the weight and the total of the targets that the leaf has counted. The predictor's
    own mean does not describe those, as it starts from an estimate that the parent handed down.
    """
    summary = summary_of(layout, predictor)
    weight, total = summary.class_weights.tolist()
    mean = total / weight if weight > 0 else 0.0
    level = regression.best_level(starts_of(layout), predictor, settings.leaf_code)
    usual_error = summary.hits.item(level)
    if level == regression.MEAN or weight <= 0:
        return MeanLeaf(weight, mean, usual_error)

    own = fitted_of(layout, predictor).model.copy()
    if not own[0]:
        own[:] = 0.0
        model_of(own, N_COLUMNS).intercepts[0] = mean
    own_share = (
        {regression.OWN: 1.0, regression.BLEND: 0.5, regression.TRUNK: 0.0}[level] if trunk[0] else 1.0
    )
    model = model_of(own_share * own + (1 - own_share) * trunk, N_COLUMNS)
    n_features = len(schema.features)
    n_linear = count_linear(layout)
    padded = np.zeros((2, count_features(layout)))
    padded[:, :n_linear] = model.slopes[: 2 * n_linear].reshape(2, n_linear)
    slopes, gap_terms = padded[:, :n_features] * [known is None for known in schema.categories]
    category_weights, category_totals = summary.category_counts.reshape(-1, N_COLUMNS).T
    effects = own_share * category_totals / (category_weights + regression.CATEGORY_ROWS)
    effects_by_feature = np.split(effects, layout.first_category[1:-1])
    bound = regression.MOST_DEVIATIONS * summary.hits.item(regression.MEAN)
    counted_weight, counted_total = target_sums.tolist()
    least, most = map(float, regression.leaf_bounds(starts_of(layout), predictor))
    return LeastSquaresLeaf(
        counted_total / counted_weight if counted_weight > 0 else None,
        usual_error,
        intercept=model.intercepts.item(0),
        least=max(mean - bound, least),
        most=min(mean + bound, most),
        slopes=_read_only_copy(slopes),
        gap_terms=_read_only_copy(gap_terms),
        category_effects=tuple(
            None if known is None else _read_only_copy(effects_by_feature[feature][: len(known)])
            for feature, known in enumerate(schema.categories)
        ),
        **_ranges(predictor, layout, n_features),
    )


def _bayes_leaf(
    predictor: np.ndarray,
    power: float,
    factors: np.ndarray,
    codes: list[int],
    layout: LeafLayout,
    schema: Schema,
) -> NaiveBayesLeaf:
    """Freeze a leaf's naive Bayes model, with its likelihood raised to `power`."""
    class_weights = _read_only_copy(summary_of(layout, predictor).class_weights[codes] * factors)

    def by_class_and_feature(flat: np.ndarray) -> np.ndarray:
        roomy = flat.reshape(layout.n_classes, count_features(layout))
        return _read_only_copy(roomy[codes, : len(schema.features)])

    terms = terms_of(layout, predictor)
    logs = terms.category_logs.reshape(-1, layout.n_classes)[:, codes]
    logs_by_feature = np.split(logs, layout.first_category[1:-1])
    return NaiveBayesLeaf(
        class_weights,
        power=power,
        log_priors=_read_only_copy(terms.log_priors[codes] + np.log(factors)),
        centres=by_class_and_feature(terms.centres),
        half_precisions=by_class_and_feature(terms.half_precisions),
        log_scales=by_class_and_feature(terms.log_scales),
        max_penalty=MOST_SURPRISE,
        category_logs=tuple(
            None if known is None else _read_only_copy(logs_by_feature[feature][: len(known)])
            for feature, known in enumerate(schema.categories)
        ),
    )


def _read_only_copy(array: np.ndarray) -> np.ndarray:
    copy = array.copy()
    copy.flags.writeable = False
    return copy
