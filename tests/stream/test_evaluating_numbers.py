"""`evaluate` on numbers, and on probabilities."""

import json

import numpy as np
import pytest
from river import base, dummy, linear_model, metrics, naive_bayes, preprocessing
from sklearn.metrics import log_loss, roc_auc_score

from streamtree import HoeffdingTreeClassifier, HoeffdingTreeRegressor, evaluate
from streamtree._errors import InputError
from streamtree.data import Friedman, RandomRBF


def last(table):
    return table[-1:].to_pylist()[0]


@pytest.mark.parametrize(
    "model", [preprocessing.StandardScaler() | linear_model.LinearRegression(), HoeffdingTreeRegressor()]
)
def test_errors_are_rivers(model):
    stream = Friedman(rows=700)
    twin = model.clone()
    theirs = {"mae": metrics.MAE(), "rmse": metrics.RMSE(), "r2": metrics.R2()}
    errors = []
    for x, y in stream:
        errors.append(abs(twin.predict_one(x) - y))
        for metric in theirs.values() if len(errors) > 1 else ():
            metric.update(y, twin.predict_one(x))
        twin.learn_one(x, y)
    ours = last(evaluate(model, stream, window=300))
    assert {name: ours[name] for name in theirs} == pytest.approx({k: m.get() for k, m in theirs.items()})
    assert ours["window_mae"] == pytest.approx(np.mean(errors[600:]))


@pytest.mark.parametrize("delay", [1, 7])
def test_baselines_use_only_labels_that_have_arrived(delay):
    X, y = Friedman(rows=100).arrays()
    known = [y[: row - delay + 1] for row in range(delay, len(y))]
    ours = last(evaluate(linear_model.LinearRegression(), (X, y), delay=delay, window=5))
    assert ours["mean_mae"] == pytest.approx(np.abs([k.mean() for k in known] - y[delay:]).mean())
    assert ours["repeat_mae"] == pytest.approx(np.abs([k[-1] for k in known] - y[delay:]).mean())


def test_a_forecast_repeats_its_own_nodes_present_value():
    log = {"at": ["a", "b"] * 20, "level": [1000.0 * (row % 2) + row // 2 for row in range(40)]}
    table = evaluate(linear_model.LinearRegression(), log, node="at", horizon=1, window=10)
    assert table["window_repeat_mae"][-1].as_py() == 1


def test_the_kind_of_model_must_suit_the_labels():
    with pytest.raises(InputError, match="needs a regressor"):
        evaluate(naive_bayes.GaussianNB(), "friedman", rows=10)
    with pytest.raises(InputError, match="is a classifier"):
        evaluate(naive_bayes.GaussianNB(), "sea", rows=10, regression=True)
    with pytest.raises(InputError, match="has the classes"):
        evaluate(linear_model.LinearRegression(), [({"x": 1}, "wet")])


@pytest.mark.parametrize("model", [naive_bayes.GaussianNB(), HoeffdingTreeClassifier()])
def test_log_loss_and_auc_are_scikit_learns(model):
    stream = RandomRBF(rows=900, n_classes=3)
    twin = model.clone()
    shares = []
    for x, y in stream:
        shares.append([twin.predict_proba_one(x).get(label, 0) for label in range(3)])
        twin.learn_one(x, y)
    shares = np.array(shares)
    _, y = stream.arrays()
    ours = last(evaluate(model, stream, window=300))
    assert ours["window_log_loss"] == pytest.approx(log_loss(y[600:], shares[600:]))
    for column, rows in (("auc", slice(1, None)), ("window_auc", slice(600, None))):
        areas = [roc_auc_score(y[rows] == label, shares[rows, label]) for label in range(3)]
        assert ours[column] == pytest.approx(np.mean(areas), abs=2e-3)


def test_a_model_without_probabilities_has_no_log_loss():
    class Blunt(base.Classifier):
        def learn_one(self, x, y):
            pass

        def predict_one(self, x):
            return 1

    ours = last(evaluate(Blunt(), "sea", rows=50))
    assert ours["accuracy"] > 0 and ours["log_loss"] is None and ours["auc"] is None


def test_the_lower_limit_on_classes_is_only_for_our_trees():
    table = {"x": np.zeros(1100), "y": [f"class {row}" for row in range(1100)]}
    assert len(json.loads(evaluate(dummy.NoChangeClassifier(), table).schema.metadata[b"classes"])) == 1100
    with pytest.raises(InputError, match="1,000 classes"):
        evaluate(HoeffdingTreeClassifier(), table)
