"""A numeric label in deployments, rows on the air, the correction and gossip's model."""

import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.models.correction import correction_for
from streamtree.models.linear import linear_model_for
from streamtree.models.sensor_ranges import SensorRange, range_of
from streamtree.protocol import Deployment, Schema, Setup, find_protocol
from streamtree.protocol.wire.rows import PackedRows, PlainRows

SCHEMA = Schema(("level", "wind"), (None, ("N", "S")), regression=True)
RANGES = (SensorRange(0.0, 1.0, False, True), SensorRange(0.0, 1.0, True, False))


def readings(n_rows):
    random = np.random.default_rng(0)
    X = np.column_stack([random.random(n_rows), random.integers(2, size=n_rows)])
    return X, 5 * X[:, 0] - 3 * X[:, 1] + random.normal(0, 0.2, n_rows)


def test_a_deployment_is_stored_and_checks_its_labels():
    declared = Deployment(SCHEMA, n_nodes=1, ranges=RANGES, label_range=(-4.0, 6.0, False, False))
    again = Deployment.from_dict(declared.to_dict())
    assert (again.schema, again.label_range) == (SCHEMA, declared.label_range)
    with pytest.raises(InputError, match="must be a number"):
        find_protocol("gossip")(Setup(0, (), (), again)).observe(0, [[0.5, 1]], [np.nan])
    with pytest.raises(InputError, match="label_range"):
        find_protocol("gossip")(Setup(0, (), (), Deployment(SCHEMA, n_nodes=1, ranges=RANGES)))


def test_labels_travel_as_any_other_number():
    X, y = readings(50)
    plain = PlainRows(SCHEMA)
    assert plain.decode(plain.encode(X, y), 50)[1].tolist() == y.astype(np.float32).tolist()
    packed = PackedRows(SCHEMA, RANGES, 8, range_of(y))
    assert packed.decode(packed.encode(X, y), 50)[1] == pytest.approx(y, abs=np.ptp(y) / 500)


def corrected_errors(unit=1.0, offset=0.0, bias=2.0, wild_row=None):
    class Shared:
        def predict(self, X):
            return offset + unit * (5 * X[:, 0] - 3 * X[:, 1] + bias)

    X, y = readings(1500)
    y = offset + unit * y
    if wild_row is not None:
        y[wild_row] = 1e30
    return np.abs(correction_for(SCHEMA, Shared(), None).learn(X, y) - y)[1000:].mean() / unit


def test_the_correction_removes_a_nodes_bias_in_any_unit_and_spares_a_good_model():
    noise = 0.2 * np.sqrt(2 / np.pi)
    assert corrected_errors() < 1.15 * noise
    assert corrected_errors(unit=1e4, offset=1e7) == pytest.approx(corrected_errors(), rel=0.01)
    assert corrected_errors(bias=0.0) < 1.05 * noise


@pytest.mark.parametrize("row", [0, 1, 500])
def test_a_wild_label_does_no_lasting_harm(row):
    assert corrected_errors(wild_row=row) < 1.3 * corrected_errors()


def test_gossips_model_learns_a_line_and_its_tree_predicts_alike():
    X, y = readings(2000)
    model = linear_model_for(SCHEMA, RANGES, {}, range_of(y))
    predicted = model.learn_alone(X, y)
    assert np.isnan(predicted[0]) and np.abs(predicted - y)[1000:].mean() < 0.18
    X[0, 0] = np.nan
    rows = [{"level": level, "wind": "NS"[int(wind)]} for level, wind in X[:20].tolist()]
    assert list(map(model.estimator().predict_one, rows)) == pytest.approx(model.predict(X[:20]).tolist())
