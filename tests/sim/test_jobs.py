"""Protocols that are played side by side."""

import io
import os
import pickle
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import jobs, simulate

SMALL = {"rows": 1500, "nodes": 5, "period": 100, "settle_periods": 3}


@pytest.fixture
def played_here(monkeypatch):
    """Starts workers at once, and lists the protocols that the calling process plays."""
    monkeypatch.setattr(jobs, "_TIMED_S", 0)
    monkeypatch.setattr(jobs, "_STARTING_S", 0)
    names, play = [], jobs.play_protocol
    monkeypatch.setattr(jobs, "play_protocol", lambda *given: names.append(given[2]) or play(*given))
    return names


def until_workers_end(before):
    """A progress function that holds the calling process up, so that its worker takes all that it can."""
    calls = []

    def progress(protocol, done, total):
        calls.append((protocol, done))
        if len(calls) == 2:
            for worker in set(psutil.Process().children()) - before:
                deadline = time.monotonic() + 600
                while psutil.pid_exists(worker.pid) and time.monotonic() < deadline:
                    time.sleep(0.05)

    return progress, calls


def test_workers_give_the_same_result_and_a_users_class_stays_here(played_here):
    class Counting(Node):
        periods = 0

        def observe(self, period, X, y):
            Counting.periods += 1
            return self.learn(X, y)

    settings = SMALL | {"protocols": ["central", Counting, "local", "exact", "consensus", "gossip"]}
    before = set(psutil.Process().children())
    progress, calls = until_workers_end(before)
    side_by_side = simulate(**settings, predictions=True, jobs=2, progress=progress)
    assert played_here == ["central", "Counting"]
    assert Counting.periods == 5 * 18
    assert set(psutil.Process().children()) == before

    in_turn = simulate(**settings, predictions=True, jobs=1)
    assert side_by_side.to_dict() == in_turn.to_dict()
    assert (side_by_side.history, side_by_side.predictions) == (in_turn.history, in_turn.predictions)
    rows = [dict(enumerate(row)) for row in np.random.default_rng(0).uniform(0, 10, (20, 3)).tolist()]
    for protocol, trees in in_turn.trees.items():
        assert [done for name, done in calls if name == protocol] == list(range(1, 19))
        for node, tree in trees.items():
            theirs = side_by_side.trees[protocol][node]
            assert list(map(theirs.predict_proba_one, rows)) == list(map(tree.predict_proba_one, rows))
            theirs.learn_one({0: 1.0, 1: 2.0, 2: 3.0}, 1)


def test_the_protocol_of_a_worker_that_is_killed_is_played_here(played_here, monkeypatch, caplog):
    caplog.set_level("INFO", "streamtree")
    before = set(psutil.Process().children())
    send = jobs.send

    def kill_once_given_a_protocol(value, stream):
        send(value, stream)
        if type(value) is tuple:
            [worker] = set(psutil.Process().children()) - before
            worker.kill()

    monkeypatch.setattr(jobs, "send", kill_once_given_a_protocol)
    result = simulate(**SMALL, protocols=["local", "exact"], jobs=2, progress=until_workers_end(before)[0])
    assert any("exact has failed" in record.message for record in caplog.records)
    assert played_here == ["local", "exact"] == result.summary["protocol"].to_pylist()


UNGUARDED = """
import os, signal, psutil
from streamtree.sim import jobs, simulate
jobs._TIMED_S = jobs._STARTING_S = 0
print("started")
def press_ctrl_c(protocol, done, total):
    if done == 2:
        print(len(psutil.Process().children()))
        os.killpg(0, signal.SIGINT)
try:
    simulate(rows=2000, nodes=4, jobs=2, progress=press_ctrl_c)
except KeyboardInterrupt:
    print(len(psutil.Process().children()))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_ends_the_workers_of_a_script_without_a_guard(tmp_path):
    (tmp_path / "study.py").write_text(UNGUARDED)
    command = [sys.executable, "study.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, start_new_session=True)
    assert (done.stdout.split(), done.stderr) == (["started", "1", "0"], "")


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "forest", "tree": {"n_models": 2}},
        {"source": "friedman"},
        {"adaptive": True},
        {"anomalies": True},
    ],
    ids=str,
)
def test_every_kind_of_replica_survives_the_way_back_from_a_worker(settings, monkeypatch):
    def sent_back(*given, play=jobs.play_protocol):
        stream = io.BytesIO()
        jobs.send(play(*given), stream)
        return pickle.loads(stream.getvalue())

    settings = SMALL | settings | {"protocols": ["local", "exact"], "jobs": 1}
    kept = simulate(**settings)
    monkeypatch.setattr(jobs, "play_protocol", sent_back)
    for protocol, trees in simulate(**settings).trees.items():
        np.testing.assert_equal(trees[1]._state(), kept.trees[protocol][1]._state())


def test_a_run_that_fills_the_memory_starts_no_worker(played_here, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a worker was started"))
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    simulate(**SMALL, protocols=["local", "exact"], max_memory_gib=0.2)


@pytest.mark.parametrize("given", [0, -2, 1.5, "2"])
def test_a_bad_number_of_jobs_is_refused(given):
    with pytest.raises(InputError, match="--jobs must be"):
        simulate(**SMALL, jobs=given)
