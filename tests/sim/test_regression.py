"""A number as the label, from the simulator to its pages."""

import numpy as np
import pyarrow.compute as pc
import pytest

from streamtree import report
from streamtree.data import Friedman
from streamtree.sim import Result, simulate, sweep
from streamtree.sim.results.choice import OWN_ERROR, choose
from tests.fault_checks.seeds import check_seed

SMALL = {"rows": 3000, "nodes": 4, "period": 200, "settle_periods": 5}
PROTOCOLS = ["local", "central", "central-packed", "sampled", "exact", "consensus", "gossip"]


@pytest.fixture(scope="module")
def result():
    return simulate("friedman", protocols=PROTOCOLS, predictions=True, **SMALL)


def test_every_protocol_beats_the_baselines_and_is_scored_by_its_predictions(result):
    facts = result.to_dict()
    _, y = Friedman(rows=3000).arrays()
    for name, scores in facts["protocols"].items():
        rows = result.predictions.filter(pc.field("protocol") == name)
        errors = rows["predicted"].to_numpy(zero_copy_only=False) - y
        assert scores["unpredicted"] == 1 + np.isnan(errors[1:]).sum()
        for row in np.flatnonzero(np.isnan(errors[1:])) + 1:
            errors[row] = np.sqrt(np.mean((y[:row] - y[row]) ** 2))
        errors = errors[1:]
        assert scores["mae"] == pytest.approx(np.abs(errors).mean())
        assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
        assert scores["r2"] == pytest.approx(1 - np.mean(errors**2) / y[1:].var())
        assert max(scores["mae"], scores["global_mae"]) < 0.7 * facts["baselines"]["mean"]
        assert "accuracy" not in scores


def test_a_stored_result_is_whole_and_runs_again(result, tmp_path):
    result.save(tmp_path / "out")
    again = Result.load(tmp_path / "out")
    assert again.to_dict() == result.to_dict()
    x = dict.fromkeys(range(10), 0.3)
    assert again.trees["gossip"][0].predict_one(x) == result.trees["gossip"][0].predict_one(x)
    rerun = simulate(tmp_path / "out" / "scenario.toml", protocols=["exact"])
    assert rerun.summary["mae"][0].as_py() == result.to_dict()["protocols"]["exact"]["mae"]


def test_late_and_scarce_labels_cost_accuracy_under_a_budget(result):
    late = simulate(
        "friedman", protocols=["sampled"], label_delay=50, labelled=0.3, budget=400, **SMALL
    ).to_dict()
    prompt = result.to_dict()["protocols"]["sampled"]
    assert prompt["mae"] < late["protocols"]["sampled"]["mae"] < late["baselines"]["mean"]


def test_repeating_todays_value_is_a_forecasts_baseline():
    log = {"at": ["a", "b"] * 50, "t": np.arange(100) // 2, "level": np.arange(100) // 2 * 0.5}
    given = {"node": "at", "time": "t", "horizon": "1s", "period": "5s", "topology": "line"}
    facts = simulate(log, regression=True, protocols=["local"], **given).to_dict()
    assert facts["baselines"]["repeat"] == 0.5


def test_a_node_that_never_measures_the_label_forecasts_from_its_other_readings(caplog):
    t = np.arange(1200) // 3
    level = 50 + 10 * np.sin(t / 10)
    is_blank = np.arange(1200) % 3 == 2
    log = {"at": list("abc") * 400, "t": t, "proxy": 2 * level, "level": np.where(is_blank, np.nan, level)}
    given = {"node": "at", "time": "t", "horizon": "1s", "period": "10s", "predictions": True}
    predicted = simulate(log, regression=True, protocols=["exact"], **given).predictions["predicted"]
    errors = np.abs(predicted.to_numpy() - (50 + 10 * np.sin((t + 1) / 10)))
    assert errors[is_blank & (t > 100)].mean() < 0.7 * np.abs(level - 50).mean()
    assert predicted[:2].to_pylist() == list(level[:2])  # the others still start as persistence
    assert errors[~is_blank & (t < 20)].mean() < 1.1 * np.abs(level[3:63] - level[:60]).mean()
    assert "'level' is always blank at 'c'" in caplog.text and "apart" not in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_a_split_does_not_hand_down_the_errors_that_a_stale_model_made_at_a_new_site(seed):
    # The new sites read 10 more, so the first site's model is 10 off there, though all targets are alike.
    site = np.repeat(["first", "new", "new, unlabelled"], [1500, 1100, 1100])
    t = np.r_[:1500, 400:1500, 400:1500]
    signal, noise = np.random.default_rng(seed).normal(size=(2, len(t)))
    log = {"site": site, "t": t, "x": signal + 10 * (site != "first"), "y": signal + noise}
    given = {"node": "site", "time": "t", "period": "10s", "labelled_nodes": ["first", "new"]}
    result = simulate(log, regression=True, protocols=["exact"], **given)
    assert result.summary["unlabelled_mae"][0].as_py() < 2


@pytest.mark.parametrize("error, chosen", [(10.1, "local"), (10.3, "exact")])
def test_the_advice_pays_bytes_only_for_two_percent_less_error(error, chosen):
    usual = {"first_battery_empty_s": None, "periods_behind": 0, "periods": 9, "distinct_trees": 1}
    rows = [
        usual | {"protocol": "local", "mae": error, "bytes": 0},
        usual | {"protocol": "exact", "mae": 10.0, "bytes": 99},
    ]
    assert choose(rows, OWN_ERROR)[0]["protocol"] == chosen


def test_the_page_speaks_of_errors(result, tmp_path):
    report.write_report(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "mean absolute error on a node" in page and "% accurate" not in page


def test_a_sweep_measures_gaps_from_the_least_error(tmp_path):
    scenario = SMALL | {"source": "friedman", "protocols": ["local", "gossip"], "sweep": {"seeds": 2}}
    done = sweep(scenario, tmp_path, n_jobs=1)
    assert min(done.table["mae_gap"].to_pylist()) == 0 < max(done.table["mae_gap"].to_pylist())
    assert "off by" in done._repr_html_()


@pytest.mark.parametrize("seed", [0, 2, 7])
def test_fault_seeds(seed):
    check_seed(seed, source="friedman")
