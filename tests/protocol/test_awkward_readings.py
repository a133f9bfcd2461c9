"""Readings that real sensors give, and that a codec or a linear model could spoil."""

import numpy as np
import pytest

from streamtree.sim import simulate

PROTOCOLS = ["central", "central-packed", "exact", "consensus", "sampled", "gossip"]


def scores(X, y, measure, protocols=PROTOCOLS, **settings):
    result = simulate((X, y), nodes=4, protocols=protocols, regression=measure == "mae", **settings)
    return {name: row[f"global_{measure}"] for name, row in result.to_dict()["protocols"].items()}


@pytest.mark.parametrize("measure", ["accuracy", "mae"])
def test_a_large_offset_in_a_feature_or_label_changes_no_score(measure):
    X = np.random.default_rng(0).uniform(0, 8, (2500, 2))
    offset = -4.1e9
    y, shifted_y = (X[:, 0] > 3,) * 2 if measure == "accuracy" else (X.sum(axis=1), X.sum(axis=1) + offset)
    plain = scores(X, y, measure)
    assert scores(X + np.array([offset, 0]), shifted_y, measure) == pytest.approx(plain, abs=0.02)
