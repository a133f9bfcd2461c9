"""A forecast is the same in the simulator, at a live node, and from a saved model."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from streamtree import HoeffdingTreeClassifier, HoeffdingTreeRegressor, evaluate, load, save
from streamtree._errors import InputError
from streamtree.cli.models import predict_files
from streamtree.data.options import ReadOptions
from streamtree.data.sources import load_rows
from streamtree.live.fleet.declaring import declare, write_fleet
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.fleet.sample import read_sample
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.memory import NodeMemory
from streamtree.live.rows.intake import Intake
from streamtree.sim import simulate
from streamtree.sim.scenario import make_scenario

COLUMNS = {"label": "level", "node": ["site", "probe"], "time": "at"}
FORECAST = COLUMNS | {"horizon": "1h", "lags": 1, "calendar": True, "regression": True}


@pytest.fixture
def log(tmp_path):
    """Two probes' levels, far apart, that wander and follow the hour. Some are missing."""
    random = np.random.default_rng(0)
    hour = np.repeat(np.arange(400), 2)
    wander = random.normal(0, 0.3, (400, 2)).cumsum(axis=0) + np.array([50, 500])
    level = (wander.ravel() + 5 * np.sin(2 * np.pi * hour / 24)).round(1)
    level[7::19] = np.nan
    at = np.datetime64("2024-03-20T00:00") + 60 * hour
    frame = pd.DataFrame({"at": at, "site": "north", "probe": [1, 2] * 400, "level": level})
    frame.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def fleet_of(log, keys):
    scenario = make_scenario(keys | {"source": str(log), "topology": "line", "protocols": ["local"]})
    world, columns = read_sample(scenario, None)
    return world, Fleet.load(write_fleet(declare(world, columns), log.parent / "fleet").folder)


def test_a_network_starts_as_persistence_and_then_beats_it(log):
    result = simulate(log, **FORECAST, period="1d", topology="line", protocols=["exact"], predictions=True)
    made = result.predictions.to_pandas()
    present = pd.read_csv(log).groupby("probe")["level"].ffill()
    errors, persistence = (made.predicted - made.label).abs(), (present - made.label).abs()
    assert set(made.node) == {"north-1", "north-2"}
    assert list(made.predicted[:2]) == pytest.approx(list(present[:2]))
    assert errors[:60].mean() < 1.02 * persistence[:60].mean()
    assert errors[600:].mean() < 0.5 * persistence[600:].mean()


def test_the_baseline_is_persistence_where_labels_are_held_back(log):
    network = FORECAST | {"period": "1d", "topology": "line", "protocols": ["local"], "score_from": "1d"}
    prompt = simulate(log, **network).summary["repeat_mae"]
    assert (
        simulate(log, **network, label_delay="6h", labelled_nodes="north-1").summary["repeat_mae"] == prompt
    )


@pytest.mark.parametrize("n_lines", [201, 801], ids=["young", "grown"])
def test_a_live_node_and_its_saved_model_give_the_same_forecasts(log, tmp_path, n_lines):
    _, fleet = fleet_of(log, FORECAST | {"personal": False})
    memory = NodeMemory(fleet, fleet.index_of("north-2"), NodeFolder(tmp_path / "state"))
    lines = log.read_bytes().splitlines()
    memory.take(lines[: n_lines - 2])
    save(memory.estimator(), tmp_path / "node.model")
    [live] = memory.take(lines[n_lines - 2 : n_lines])

    model = load(tmp_path / "node.model")
    predicted, _ = predict_files(model, model._freeze(), [str(log)], None, (), ReadOptions())
    assert predicted[n_lines - 2] == pytest.approx(live.prediction, abs=0.02)
    assert predicted[n_lines - 2] == pytest.approx(500, abs=30)


def test_a_saved_model_takes_and_gives_the_label_itself(log, tmp_path):
    model = HoeffdingTreeRegressor()
    scores = evaluate(model, log, **FORECAST).to_pylist()[-1]
    assert scores["mae"] < scores["repeat_mae"]
    save(model, tmp_path / "level.model")
    model, twin = load(tmp_path / "level.model"), load(tmp_path / "level.model")

    rows = load_rows(log, **FORECAST, keep_unlabelled=True)
    predicted, _ = predict_files(model, model._freeze(), [str(log)], None, (), ReadOptions())
    np.testing.assert_allclose(predicted, model.predict_many(rows))
    unseen = {"level": 9000.0, "calendar_hour_cos": 1.0}
    lower, upper = model.predict_interval_one(unseen)
    assert 8990 < lower < model.predict_one(unseen) < upper < 9010
    model.learn_one(unseen, 9001.0)
    twin.learn_many([unseen], [9001.0])
    assert model.predict_one(unseen) == twin.predict_one(unseen) == pytest.approx(9000, abs=10)


@pytest.mark.parametrize("ahead", [{}, {"horizon": "2h"}])
def test_a_live_node_applies_the_threshold_and_the_calendar(log, ahead):
    keys = COLUMNS | ahead | {"above": 50, "calendar": True, "read": {"time_zone": "Asia/Tokyo"}}
    pd.read_csv(log).assign(wind=1.5).to_csv(log, index=False)
    world, fleet = fleet_of(log, keys)
    batches = list(Intake(fleet, fleet.index_of("north-1"), Counter()).take(log.read_bytes().splitlines()))
    own = world.rows[(world.rows.node == 0) & world.rows.labelled]
    np.testing.assert_array_equal(np.concatenate([batch.labelled.X for batch in batches]), own.X)
    np.testing.assert_array_equal(np.concatenate([batch.labelled.y for batch in batches]), own.y)

    levels = pd.read_csv(log).query("probe == 1").level.shift(-2 if ahead else 0).dropna()
    assert own.schema.classes == (False, True) and list(own.y) == list(levels > 50)
    first = dict(zip(own.schema.features, own.X[0], strict=True))
    assert (first["calendar_hour"], first["calendar_weekday"]) == (0, 2)  # a Wednesday's midnight


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (HoeffdingTreeRegressor, {"above": 1}, "--above makes the label a class"),
        (HoeffdingTreeClassifier, {"calendar": True}, "needs a time column"),
        (HoeffdingTreeClassifier, {"calendar": True, "time": "t"}, "needs times that have a date"),
        (HoeffdingTreeClassifier, {"node": ["a", "b"]}, "would both be named 'p-q-r'"),
    ],
)
def test_settings_that_would_mislead_are_refused(model, keys, message):
    frame = pd.DataFrame({"a": ["p-q", "p"], "b": ["r", "q-r"], "t": [1, 2], "x": [0.5, 1.5], "y": [0, 2]})
    with pytest.raises(InputError, match=message):
        evaluate(model(), frame, **keys)
