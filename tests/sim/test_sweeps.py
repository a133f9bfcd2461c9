import json
import os
import shutil
import signal
import time
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from streamtree._errors import InputError
from streamtree.models import SharedModel
from streamtree.protocol import Node
from streamtree.report import plot_sweep
from streamtree.report.pages.sweep import sweep_page
from streamtree.report.sweep_table import first_figure, settings_of
from streamtree.sim import simulate, sweep
from streamtree.sim.results.blocks import noise_between
from streamtree.sim.sweeps import grid, run
from streamtree.sim.sweeps.digests import Digester
from streamtree.sim.sweeps.worker import outcome_of

KEPT = Path(__file__).parent / "kept" / "sweep-format-1"
BASE = {"rows": 1000, "protocols": ["local", "exact"], "topology": "ring", "settle_periods": 2}


def scenario(**axes):
    return BASE | {"sweep": {"nodes": [3, 4], "seeds": 2} | axes}


@pytest.fixture
def started(monkeypatch):
    """Runs are simulated in this process, which is quick. This lists their nodes and seeds."""
    simulated = []

    def run_here(runs, n_processes):
        for each in runs:
            simulated.append((each.scenario.nodes, each.scenario.seed))
            yield each, outcome_of(each.scenario)

    monkeypatch.setattr(run, "run_on_processes", run_here)
    return simulated


def test_each_run_is_a_simulation_and_each_interval_is_students(started, tmp_path):
    result = sweep(scenario(seeds=[3, 5, 8], radio={"loss": np.array([0, 0.2])}), tmp_path)
    assert result.keys == ("nodes", "radio.loss")
    assert (len(result.table), len(result.runs)) == (8, 24)

    alone = [simulate("sea", nodes=4, loss=0.2, seed=seed, **BASE).to_dict() for seed in (3, 5, 8)]
    last = result.table.to_pylist()[-1]
    assert [last[key] for key in ("nodes", "radio.loss", "protocol", "seeds")] == [4, 0.2, "exact", 3]
    for measure in ("accuracy", "bytes"):
        values = [found["protocols"]["exact"][measure] for found in alone]
        assert result.runs[measure].to_pylist()[-3:] == values
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert [last[measure + end] for end in ("_low", "", "_high")] == pytest.approx(
            [low, np.mean(values), high]
        )
    assert pq.read_table(tmp_path / "sweep.parquet").equals(result.table)
    assert pq.read_table(tmp_path / "runs.parquet").equals(result.runs)


def test_one_seed_has_no_interval(started, tmp_path):
    table = sweep(scenario(seeds=1), tmp_path).table
    assert (table["accuracy"].null_count, table["accuracy_low"].null_count) == (0, 4)


def test_a_stopped_sweep_goes_on_to_the_same_tables(started, tmp_path):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(scenario(), tmp_path / "a", progress=stop)
    resumed = sweep(scenario(), tmp_path / "a")
    assert started == [(3, 0), (4, 0), (3, 1), (4, 1)]
    assert resumed.runs.equals(sweep(scenario(), tmp_path / "b").runs)


def test_only_new_and_damaged_runs_are_done(started, tmp_path):
    sweep(scenario(seeds=1), tmp_path)
    next((tmp_path / "cells").iterdir()).write_text('[{"protocol": ')
    started.clear()
    assert len(sweep(scenario(seeds=1, nodes=[5, 4, 3]), tmp_path).table) == 6
    assert started in ([(5, 0), (4, 0)], [(5, 0), (3, 0)])


@pytest.mark.parametrize("name", ["sweep-format-1", "sweep-format-2", "sweep-format-3"])
def test_an_earlier_releases_folder_opens_and_its_runs_are_done_again(started, tmp_path, name):
    folder = shutil.copytree(KEPT.with_name(name), tmp_path / "kept")
    old = pq.read_table(folder / "out" / "sweep.parquet")
    old_runs = set((folder / "out" / "cells").iterdir())
    for _ in range(2):
        result = sweep(folder / "scenario.toml", folder / "out")
    assert len(started) == len(old_runs)
    assert old_runs < set((folder / "out" / "cells").iterdir())
    assert set(old.column_names) <= set(result.table.column_names)
    assert result.table["protocol"] == old["protocol"]


def test_runs_of_other_code_or_with_a_changed_digit_are_done_again(started, tmp_path, monkeypatch):
    sweep(scenario(seeds=1), tmp_path)
    cell = min((tmp_path / "cells").iterdir())
    cell.write_text(cell.read_text().replace('"accuracy": 0.', '"accuracy": 1.', 1))
    sweep(scenario(seeds=1), tmp_path)
    assert len(started) == 3
    monkeypatch.setattr(grid, "code_digest", lambda: "edited")
    sweep(scenario(seeds=1), tmp_path)
    assert len(started) == 5


def test_the_runs_warnings_are_stored_once_and_outlast_a_resumption(started, tmp_path):
    for _ in range(2):
        [warning] = sweep(scenario() | {"rows": 100}, tmp_path).warnings
    assert "no global accuracy" in warning
    assert json.loads((tmp_path / "result.json").read_text())["warnings"] == [warning]


@pytest.fixture
def kept_2(tmp_path):
    """A copy of the kept sweep of format 2, which is over a file and a fixed graph."""
    return shutil.copytree(KEPT.with_name("sweep-format-2"), tmp_path / "kept")


def test_a_files_intervals_have_width_though_its_seeds_agree(started, kept_2):
    result = sweep(kept_2 / "scenario.toml", kept_2 / "out", overwrite=True)
    local, exact = result.table.to_pylist()[:2]
    assert len(set(result.runs["accuracy"].to_pylist()[:2])) == 1
    assert local["blocks"] == 10
    assert local["accuracy_low"] + 0.005 < local["accuracy"] < local["accuracy_high"] - 0.005
    best = max(local, exact, key=lambda row: row["accuracy"])  # of two equal ones, the first
    behind = exact if best is local else local
    assert (best["accuracy_gap"], best["accuracy_gap_high"]) == (0, None)
    assert behind["accuracy_gap"] == pytest.approx(behind["accuracy"] - best["accuracy"])
    settings = tomllib.loads(result.scenario)
    del settings["sweep"]
    noise = noise_between(simulate(**settings).periods, "local", "exact", "accuracy")
    assert behind["accuracy_gap_high"] - behind["accuracy_gap"] == pytest.approx(noise)
    assert bool(settings_of(result)[0].ties) == (behind["accuracy_gap_high"] >= 0)


def test_a_sweep_over_budget_draws_accuracy_against_bytes(started, tmp_path):
    result = sweep(BASE | {"nodes": 3, "period": 100, "sweep": {"budget": [20, 2000], "seeds": 2}}, tmp_path)
    level, curve = plot_sweep(result, *first_figure(result)).axes[0].lines
    rows = result.table.sort_by("bytes").to_pylist()
    assert curve.get_xydata().tolist() == [[row["bytes"], row["accuracy"]] for row in rows[2:]]
    assert level.get_ydata()[0] == pytest.approx(rows[0]["accuracy"])


def test_empty_batteries_come_before_a_sweeps_advice(started, tmp_path):
    result = sweep(scenario(seeds=1, nodes=[3]) | {"radio": {"battery_j": 1e-5}}, tmp_path)
    heading = " ".join(sweep_page(result).partition("<h1>")[2].split())
    assert heading.startswith("Batteries run out under exact. Use")


def test_a_dict_without_a_version_resumes_a_folder_of_version_1(started, tmp_path):
    shutil.copytree(KEPT / "out", tmp_path / "out")
    settings = tomllib.loads((KEPT / "scenario.toml").read_text())
    del settings["version"]
    assert tomllib.loads(sweep(settings, tmp_path / "out").scenario)["version"] == 1


def test_a_changed_scenario_is_refused_until_it_may_overwrite(started, tmp_path):
    sweep(scenario(seeds=1), tmp_path)
    with pytest.raises(InputError, match="`rows` changed"):
        sweep(scenario(seeds=1) | {"rows": 500}, tmp_path)
    assert len(list((tmp_path / "cells").iterdir())) == 2

    with pytest.raises(ZeroDivisionError):
        sweep(scenario(seeds=1) | {"rows": 500}, tmp_path, overwrite=True, progress=lambda *_: 1 / 0)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cells", "sweep.json"]


def test_a_data_file_may_move_but_not_change(started, tmp_path):
    (tmp_path / "a").mkdir()
    rows = "x,y\n/,no\n" + "".join(f"{x},{'yes' if x % 9 > 4 else 'no'}\n" for x in range(200))
    (tmp_path / "a" / "rows.csv").write_text(rows)
    (tmp_path / "a" / "s.toml").write_text(
        'version = 1\nsource = "rows.csv"\nlabel = "y"\nprotocols = ["local"]\nread.missing = ["/"]\n'
        "[sweep]\nnodes = [2]\nseeds = 1"
    )
    assert sweep(tmp_path / "a" / "s.toml", tmp_path / "out").table["seeds"].to_pylist() == [1]
    shutil.move(tmp_path / "a", tmp_path / "b")
    sweep(tmp_path / "b" / "s.toml", tmp_path / "out")
    assert started == [(2, 0)]
    (tmp_path / "b" / "rows.csv").write_text(rows + "1,no\n")
    with pytest.raises(InputError, match="`source` changed"):
        sweep(tmp_path / "b" / "s.toml", tmp_path / "out")


def test_a_users_protocol_counts_by_its_code(started, tmp_path):
    class Before(Node):
        name = "mine"

    class After(Node):
        name = "mine"

        def observe(self, period, X, y):
            return np.zeros(len(y), int)

    for _ in range(2):
        sweep(scenario(seeds=1) | {"protocols": [Before]}, tmp_path)
    assert len(started) == 2
    with pytest.raises(InputError, match="`protocols` changed"):
        sweep(scenario(seeds=1) | {"protocols": [After]}, tmp_path)


def test_a_model_of_ones_own_is_swept_and_resumed_by_its_settings(started, tmp_path):
    class Counter(SharedModel):
        def __init__(self, schema, prior=0.0):
            super().__init__(schema)
            self.prior = prior

        def statistics(self, X, y, weights):
            return np.bincount(y, weights, 2)

        def predict(self, X):
            return np.full(len(X), np.argmax(self.totals + np.array([self.prior, 0])))

    settings = scenario(nodes=[3], seeds=1, tree={"prior": [-1e9, 1e9]}) | {
        "model": Counter,
        "personal": False,
    }
    for _ in range(2):
        result = sweep(settings, tmp_path)
    _, second_class, _, first_class = result.table["accuracy"].to_pylist()
    assert first_class + second_class == pytest.approx(1)
    assert len(started) == 2
    assert "Use" in result._repr_html_()


def test_a_protocols_helpers_and_constants_count_too():
    def protocol(scale):
        def helper():
            return scale

        class Mine(Node):
            def wake(self, tag):
                self.wake_after(helper())

        return Mine

    assert Digester()({"a": protocol(1)}) == Digester()({"a": protocol(1)}) != Digester()({"a": protocol(2)})


def test_processes_outlive_a_run_that_raises_and_one_that_is_killed(tmp_path):
    class Frail(Node):
        def observe(self, period, X, y):
            print("this must not be taken for an outcome")
            if self.setup.n_nodes == 3:
                raise ValueError("three")
            if self.setup.n_nodes == 4:
                os.kill(os.getpid(), signal.SIGKILL)
            return self.learn(X, y)

    result = sweep(scenario(nodes=[3, 4, 5, 6], seeds=1) | {"protocols": [Frail]}, tmp_path, n_jobs=1)
    raised, killed, *others = result.runs["error"].to_pylist()
    assert (raised, others) == ("ValueError: three", [None, None])
    assert "killed by signal 9" in killed
    assert result.table["failed"].to_pylist() == [1, 1, 0, 0]
    alone = simulate("sea", nodes=6, **BASE | {"protocols": [Frail]}).summary["accuracy"][0]
    assert result.table["accuracy"][3] == alone


def test_stopping_a_sweep_ends_its_process_in_the_middle_of_a_run(tmp_path):
    pid_file = tmp_path / "pid"

    class Stuck(Node):
        def __init__(self, setup):
            if setup.n_nodes == 3:
                pid_file.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGINT)  # a terminal sends Ctrl-C to the workers too
                raise ValueError("done")
            time.sleep(200)

    def stop(done, total):
        if done:
            raise RuntimeError("stop")

    began = time.monotonic()
    with pytest.raises(RuntimeError, match="stop"):
        sweep(scenario(seeds=1) | {"protocols": [Stuck]}, tmp_path / "out", n_jobs=1, progress=stop)
    assert time.monotonic() - began < 200
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_failed_runs_are_tried_again_and_listed_on_the_page(started, tmp_path):
    for _ in range(2):
        result = sweep(scenario(nodes=[3], seeds=1, topology=["ring", "<i>$x$"]), tmp_path)
    assert len(started) == 3
    page = sweep_page(result)
    assert "1 run failed" in page
    assert "&lt;i&gt;$x$</text>" in page
    assert "<i>" not in page


def test_a_sweep_in_which_all_failed_has_a_page_and_no_plot(started, tmp_path):
    result = sweep(scenario(topology=["=1+1"]), tmp_path)
    assert "Every run failed" in result._repr_html_()
    assert "'=1+1" in (tmp_path / "sweep.csv").read_text()
    with pytest.raises(InputError, match="nothing to draw"):
        plot_sweep(result)


def test_the_plot_draws_means_and_intervals_against_the_longest_axis(started, tmp_path):
    result = sweep(scenario(nodes=[5, 3, 4], sharing=["even", "label-skew"]), tmp_path)
    even, skewed = plot_sweep(result, "accuracy").axes
    assert (even.get_xlabel(), skewed.get_title("left")) == ("nodes", "sharing = label-skew")
    rows = result.table.to_pandas().query("sharing == 'even' and protocol == 'exact'").sort_values("nodes")
    np.testing.assert_allclose(even.lines[1].get_xydata(), rows[["nodes", "accuracy"]])
    np.testing.assert_allclose(
        [bar[1, 1] for bar in even.collections[1].get_segments()], rows["accuracy_high"]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (BASE, r"no \[sweep\] table"),
        (scenario(nodes=4), "must be a list"),
        (scenario(nodes=[]), "must be a list"),
        (scenario(nodes=[4, 4]), "a value twice"),
        (scenario(nodse=[4]), "nodse"),
        (scenario(radio={"loss": [0, 2]}), "radio.loss = 2"),
        (scenario(seed=[1, 2]), "takes `seeds`"),
        (scenario(seeds=0), "must be a count"),
        (scenario(seeds=60_000), "120,000 runs"),
        (scenario(protocols=["exact"]), "not needed"),
        (scenario(source=["nowhere.csv"]), "there is no file"),
        (scenario() | {"protocols": ["exakt"]}, "no protocol 'exakt'"),
        (scenario() | {"protocols": []}, "at least one protocol"),
        (scenario() | {"source": pa.table({"x": [1]})}, "what a scenario file can hold"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_run_or_written(started, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        sweep(settings, tmp_path / "out")
    assert not started
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="something other than a sweep"):
        sweep(scenario(), tmp_path, overwrite=True)
    assert (tmp_path / "report.html").read_text() == "mine"
