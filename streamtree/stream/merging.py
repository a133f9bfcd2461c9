"""Adding one tree's leaves to another's."""

from dataclasses import replace

import numpy as np

from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder
from streamtree.stream.growing import GrowingTree
from streamtree.stream.relayout import Relayout
from streamtree.stream.statistics import add_scaled
from streamtree.stream.summaries import combined


def named_structure(tree: GrowingTree, encoder: FeatureEncoder) -> list[object]:
    """A tree's splits by name, since two trees may have met features and categories in different orders."""
    named: list[object] = []
    for split in tree.structure():
        if split is None:
            named.append(None)
        else:
            categories = {(encoder.categories[split.feature] or [])[code] for code in split.categories}
            named.append((encoder.names[split.feature], categories, replace(split, feature=0, categories=())))
    return named


def adopt_features(
    ours: FeatureEncoder, theirs: FeatureEncoder
) -> tuple[np.ndarray, list[np.ndarray | None]]:
    """Teach our encoder all that theirs knows. Returns our codes for their features and categories."""
    for place, name in enumerate(theirs.names):
        here = ours.positions.get(name)
        decided = here is not None and here not in ours.undecided and place not in theirs.undecided
        if decided and (ours.codes[ours.positions[name]] is None) != (theirs.codes[place] is None):
            raise InputError(f"feature {name!r} holds numbers in one tree and categories in the other")
    features, categories = [], []
    for place, (name, values) in enumerate(zip(theirs.names, theirs.categories, strict=True)):
        feature = ours.add_feature(name, None if place in theirs.undecided else values is not None)
        features.append(feature)
        categories.append(np.array([ours.add_category(feature, value) for value in values or ()], int))
    return np.array(features, int), list(categories)


def merge_leaves(ours: GrowingTree, theirs: GrowingTree, move: Relayout) -> None:
    layout, slots = ours.layout, theirs.child[theirs.leaves()]
    incoming = zip(
        ours.leaves(),
        move.statistics(theirs.statistics[slots]),
        move.predictors(theirs.predictors[slots]),
        move.predictors(theirs.inherited[slots]),
        strict=True,
    )
    for leaf, statistics, predictor, inherited in incoming:
        slot = ours.child[leaf]
        add_scaled(layout, ours.statistics[slot], statistics, 1.0)
        ours.weight_until_check[leaf] -= statistics[: layout.n_classes].sum()
        # Only one inheritance stays. A fork's holds its origin's own rows, so the lighter is the one.
        kept, repeated = sorted(
            (ours.inherited[slot].copy(), inherited), key=lambda p: (p[: layout.n_classes].sum(), p.tobytes())
        )
        ours.predictors[slot] = combined(layout, (ours.predictors[slot], 1), (predictor, 1), (repeated, -1))
        ours.inherited[slot] = kept
