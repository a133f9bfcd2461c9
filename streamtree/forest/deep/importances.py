"""Feature importances for the deep forest, whose splits mostly test columns that earlier stages made.

Each split earns the impurity that it removes as *credit*. The credit of a computed column is passed back,
stage by stage, to the input features that it was computed from.
"""

import numpy as np

from streamtree.forest.deep.cascade.model import Cascade
from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.scanning.grains import Grain


def input_importances(front: FrontEnd, cascade: Cascade) -> np.ndarray:
    """Return each input feature's share of the credit."""
    credit = _through_layers(cascade, front.n_outputs)
    categorical = front.base_categorical()
    base, scanned = np.split(credit, [len(categorical)])
    if front.scanner is not None:
        base[~categorical] += _through_windows(front.scanner._grains, scanned, front.scanner.n_features_in_)

    if front.reducer is None:
        inputs = base
    elif front.keeps_input:
        own, components = np.split(base, [front.reader.n_features])
        inputs = own + _through_components(front.reducer, components)
    else:
        components, passed = np.split(base, [front.reducer.n_components_])
        inputs = _through_components(front.reducer, components)
        inputs[front.reader.categorical] += passed
    return inputs / inputs.sum() if inputs.any() else inputs


def _through_layers(cascade: Cascade, n_columns: int) -> np.ndarray:
    """Return the credit of the cascade's input columns. A class vector passes its own to its layer's."""
    behind_vectors = np.zeros(n_columns)
    for depth, layer in enumerate(cascade.layers, start=1):
        shares = np.mean([forest.importances() for forest in layer.forests], axis=0)
        credit = shares[:n_columns] + shares[n_columns:].sum() * behind_vectors
        behind_vectors = (credit + (depth - 1) * behind_vectors) / depth if cascade.blend else credit
    return behind_vectors


def _through_windows(grains: list[Grain], credit: np.ndarray, n_features: int) -> np.ndarray:
    """Pass each region's credit equally to its windows, and on by the window forest's importances."""
    features = np.zeros(n_features)
    ends = np.cumsum([grain.n_outputs for grain in grains])
    for (windows, forests), own in zip(grains, np.split(credit, ends[:-1]), strict=True):
        regions = windows.region_of_each()
        by_region = own.reshape(len(forests), windows.n_regions, -1).sum(axis=2) / np.bincount(regions)
        within_window = np.array([forest.importances() for forest in forests])
        for window, region in enumerate(regions):
            np.add.at(features, windows.features(window), by_region[:, region] @ within_window)
    return features


def _through_components(reducer: DRITReducer, credit: np.ndarray) -> np.ndarray:
    """Pass each component's credit to its features, in proportion to their information gains."""
    projection = reducer._projection
    gains = np.maximum(reducer.gains_[projection.features], np.finfo(np.float32).tiny)
    parts = (projection.weights != 0) * gains[:, None]
    totals = parts.sum(axis=0)
    features = np.zeros(len(reducer.gains_))
    features[projection.features] = parts @ np.divide(credit, totals, out=totals, where=totals > 0)
    return features
