"""Linear leaves and class weights in a network."""

import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.models.decider import Pace
from streamtree.models.tree.model import SharedHoeffdingTree
from streamtree.sim import simulate
from streamtree.stream.leaves.counting.linear_sums import move_origin
from streamtree.stream.leaves.layout import linear_sums_of

SCHEMA = Schema(("a", "b", "wind", "c"), (None, None, ("N", "S"), None), ("dry", "wet"))


def twin_sensors(n_rows, seed=0):
    """Only the difference of the first two columns tells the class. The last has gaps."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows).astype(np.int32)
    X = 1000 + 10 * rng.normal(size=(n_rows, 1)) + 0.5 * rng.normal(size=(n_rows, 4))
    X[:, 0] += 4 * y
    X[:, 2] = rng.integers(2, size=n_rows)
    X[rng.random(n_rows) < 0.3, 3] = np.nan
    return X, y


@pytest.mark.kernels
@pytest.mark.parametrize("n_rows", [1, 3, 40, 2000])
def test_sums_arrive_well_within_their_sampling_error(n_rows):
    model = SharedHoeffdingTree.factory(SCHEMA, {})()
    X, y = twin_sensors(n_rows)
    model.observe(X, y, adapt=False)
    sent = model.summarise(model.keys)
    payload = model.codec.encode(sent)
    heard = model.codec.decode(payload, sent.keys, len(sent.tallies))
    _, sums = linear_sums_of(model.tree.layout, heard.statistics[0].copy(), 0)

    numeric = [0, 1, 3]
    for feature in numeric:
        move_origin(sums, feature, 1000.0)
    terms = np.zeros((n_rows, 8))
    terms[:, numeric] = np.nan_to_num(X[:, numeric] - 1000)
    terms[:, 7] = np.isnan(X[:, 3])
    sizes = np.sqrt((terms**2).mean(axis=0))
    tolerance = 1.5 * np.sqrt(n_rows)
    lower = np.tril_indices(8)
    errors = np.abs(sums.products - (terms.T @ terms)[lower])
    assert (errors <= tolerance * np.outer(sizes, sizes)[lower] + 1e-9).all()
    assert (np.abs(sums.totals[-8:] - terms.sum(axis=0)) <= tolerance * sizes + 1e-9).all()
    assert sums.totals[-1] == terms[:, 7].sum()


def test_a_snapshot_carries_the_linear_models_and_the_trunk():
    make = SharedHoeffdingTree.factory(SCHEMA, {"tau": 0.2, "class_weight": "balanced"})
    model = make()
    for period in range(4):
        model.observe(*twin_sensors(600, seed=period), adapt=False)
        model.apply(model.decider.decide(model.summarise(model.keys), period, Pace(False, 8)).update)
    late = make()
    late.restore(model.snapshot())
    X, y = twin_sensors(500, seed=9)
    assert late.tree.trunk.any()
    np.testing.assert_array_equal(late.predict_proba(X), model.predict_proba(X))
    assert (late.predict(X) == y).mean() > 0.97


def scores(X, y, protocols, **settings):
    result = simulate((X, y), nodes=6, period=300, protocols=protocols, personal=False, **settings)
    return result.to_dict()["protocols"]


@pytest.mark.parametrize("regression", [False, True])
def test_every_protocol_learns_from_the_last_columns_of_a_wide_row(regression):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2400)
    X = 1000 + 3 * rng.normal(size=(len(y), 1)) + rng.normal(size=(len(y), 150))
    X[rng.random(len(y)) < 0.1, 100] = np.nan
    X[:, -1] += 5 * y
    protocols = ["exact", "consensus", "central-packed"]
    # Without the last column, the mean absolute error would be 0.5, and the accuracy too.
    for name, row in scores(X, y, protocols, regression=regression, score_from=1200).items():
        assert row["mae"] < 0.3 if regression else row["accuracy"] > 0.97, name


def test_every_protocol_shares_a_linear_model_despite_wild_readings():
    X, y = twin_sensors(6000)
    X[700::701, 0] = -9999
    X[0, 3] = -9999
    for name, found in scores(X, y, ["central", "consensus", "exact"]).items():
        assert found["global_accuracy"] > 0.93, name


def test_nodes_that_each_see_one_class_still_share_a_model_for_both():
    assert scores(*twin_sensors(6000), ["exact"], sharing="label-skew")["exact"]["global_accuracy"] > 0.95


def test_exact_splits_on_a_burst_of_a_rare_class_as_central_does():
    X = np.random.default_rng(0).normal(size=(24_000, 2))
    y = np.zeros(len(X), int)
    y[10_500:10_700] = 1
    X[y == 1, 0] += 8
    found = scores(X, y, ["central", "exact"])
    assert found["exact"]["leaves"] == found["central"]["leaves"] == 2


@pytest.mark.parametrize("class_weight", ["balanced", {"1": 100}], ids=str)
def test_a_network_can_be_told_that_a_rare_class_matters(class_weight):
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 2))
    y = ((X[:, 0] > 0.9) & (rng.random(len(X)) < 0.07)).astype(int)
    result = simulate((X, y), nodes=6, protocols=["exact"], tree={"class_weight": class_weight})
    predicted = result.trees["exact"][0].predict_many(X)
    assert predicted[y == 1].mean() > 0.9
    assert predicted[y == 0].mean() < 0.3


def test_a_weight_for_no_class_and_too_many_classes_are_refused():
    with pytest.raises(InputError, match="names 'Wet', but the classes are dry, wet"):
        SharedHoeffdingTree.factory(SCHEMA, {"class_weight": {"Wet": 5}})
    with pytest.raises(InputError, match="at most 1,000 distinct labels"):
        SharedHoeffdingTree.factory(Schema(("a",), (None,), tuple(range(1200))), {})
