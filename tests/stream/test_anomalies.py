import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from river import anomaly, checks, datasets

from streamtree import AnomalyDetector, evaluate, load, save
from streamtree.export.header import c_header


def readings(n_rows, seed=0, gaps=0.0):
    """Four columns, of which the first two go closely together."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    X[:, 1] = X[:, 0] + 0.2 * X[:, 1]
    return np.where(random.random(X.shape) < gaps, np.nan, X)


def taught(X, **arguments):
    detector = AnomalyDetector(**arguments)
    detector.prequential(X)
    return detector


def test_passes_rivers_checks():
    X = readings(300)
    is_odd = np.arange(300) % 50 == 49
    X[is_odd] += 9
    rows = [(dict(zip("abcd", x, strict=True)), y) for x, y in zip(X.tolist(), is_odd, strict=True)]
    with mock.patch.object(datasets, "CreditCard") as cards:  # river would download it
        cards().take = lambda n_rows: rows
        checks.check_estimator(AnomalyDetector())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(arrays(float, (40, 3), elements=st.floats(allow_infinity=False)), st.integers(0, 40))
def test_any_readings_get_finite_scores_however_they_are_cut(X, cut):
    scores = AnomalyDetector().prequential(X)
    assert np.isfinite(scores).all()
    detector = AnomalyDetector()
    found = detector.prequential(X[:cut]).tolist()
    detector = pickle.loads(pickle.dumps(detector))
    for x in (dict(enumerate(row)) for row in X[cut:].tolist()):
        found.append(detector.score_one(x))
        detector.learn_one(x)
    np.testing.assert_allclose(found, scores, rtol=1e-6, atol=1e-9)


def test_units_do_not_matter():
    X = readings(500, gaps=0.1)
    rescaled = X * [1e-6, 1, -40, 1e9] + [0, 1e4, 3, 0]
    np.testing.assert_allclose(*(AnomalyDetector().prequential(one) for one in (X, rescaled)), rtol=1e-6)


@pytest.mark.parametrize("rate", [0.05, 0.002])
@pytest.mark.parametrize("shape", [lambda X: X, np.exp, np.round])
def test_steady_rows_alarm_at_the_rate_that_was_set(rate, shape):
    found = AnomalyDetector(rate).findings(shape(readings(30_000, gaps=0.2)))
    assert rate / 2 < found.alarms.mean() < 2 * rate


@pytest.mark.parametrize("wild", [[0, 3, 11, 40], slice(0, 500, 10), slice(100)])
def test_a_wild_start_does_not_blind_it(wild):
    X = readings(1000)
    X[wild, 2] *= 1e6
    detector = taught(X)
    assert detector.alarm_one({0: 0, 1: 0, 2: 12, 3: 0})
    assert next(iter(detector.blame_one({0: 0, 1: 0, 2: 12, 3: 0}))) == 2


def test_columns_that_disagree_alarm_and_a_gap_does_not():
    detector = taught(readings(2000))
    assert detector.alarm_one({0: 1.5, 1: -1.5, 2: 0, 3: 0})
    assert not detector.alarm_one({0: 1.5, 1: 1.5, 2: 0, 3: 0})
    assert not detector.alarm_one({0: 1.5, 2: 0, 3: 0})


def test_a_column_that_never_changed_alarms_when_it_does():
    X = readings(1000)
    X[:, 3] = 7
    assert taught(X).findings(np.array([[0, 0, 0, 7.5]])).blamed.tolist() == [3]


def test_it_follows_slow_change_and_still_sees_a_spike():
    X = readings(20_000) + np.linspace(0, 30, 20_000)[:, None]
    X[-1, 2] += 12
    alarms = AnomalyDetector().findings(X).alarms
    assert alarms[10_000:].mean() < 0.02
    assert alarms[-1]


def test_a_change_that_lasts_becomes_usual_within_the_memory():
    X = readings(4000)
    X[2000:, 2] += 1e6
    alarms = AnomalyDetector(memory=1000).findings(X).alarms
    assert alarms[2000:2400].all()
    assert alarms[3000:].mean() < 0.02


def test_a_young_node_borrows_how_the_columns_go_together_but_not_their_levels():
    young = readings(12, seed=1) + 100
    odd = {0: 102, 1: 98, 2: 100, 3: 100}
    detector = AnomalyDetector()
    detector.prequential(readings(2000), ["old"] * 2000)
    detector.prequential(young, ["young"] * 12)
    assert detector.score_one(odd, "young") > 1.5 * taught(young).score_one(odd)
    assert not detector.alarm_one(dict.fromkeys(range(4), 100), "young")


def test_refused_input_changes_nothing():
    detector = taught(readings(100))
    before = pickle.dumps(detector._state())
    for bad in (np.zeros((2, 3)), {"new": [np.inf]}, {name: [1.0] for name in range(600)}):
        with pytest.raises(ValueError, match=r"columns|infinity"):
            detector.prequential(bad)
    with pytest.raises(ValueError, match="false_alarm_rate"):
        detector.mutate({"false_alarm_rate": 5})
    assert pickle.dumps(detector._state()) == before


def test_threads_take_turns():
    detector = AnomalyDetector()

    def work(thread):
        for row in readings(200, thread).tolist():
            x = dict(enumerate(row)) | {f"own {thread}": row[0]}
            detector.score_one(x)
            detector.learn_one(x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(detector._profiles[None].columns[:, 0]) == [200] * 4 + [800] * 4


def test_evaluate_takes_any_river_detector_and_a_label_only_scores():
    X = readings(600)
    X[500:505, 2] += 15
    table = dict(zip("abcd", X.T, strict=True))
    labelled = table | {"state": np.where(np.isin(np.arange(600), range(500, 505)), "fault", "fine")}
    [ours] = evaluate(AnomalyDetector(), labelled, label="state").to_pylist()
    [blind] = evaluate(AnomalyDetector(), table).to_pylist()
    assert ours["roc_auc"] > 0.99
    assert (blind["roc_auc"], blind["alarms"]) == (None, ours["alarms"])
    assert evaluate(anomaly.OneClassSVM(), labelled, label="state")["roc_auc"][-1].is_valid


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler (cc) on the PATH")
@pytest.mark.parametrize("node", ["a", None])
def test_the_c_header_goes_on_as_the_saved_detector_does(tmp_path, node):
    X = readings(700, gaps=0.15)
    X[600, 3] = 50
    X[450:, 2] += 4096  # so that this column starts afresh
    X = X.astype(np.float32).astype(float)
    names = ["t", "*/ u", "v", "w"]
    detector = AnomalyDetector(memory=100)
    detector.prequential(dict(zip(names, X[:400].T, strict=True)), ["a", "b"] * 200)
    save(detector, tmp_path / "m.model")
    (tmp_path / "m.h").write_text(c_header(load(tmp_path / "m.model"), "m", node).text)
    (tmp_path / "m.c").write_text(
        '#include <stdio.h>\n#include "m.h"\nint main(void) { float x[4]; while (fread(x, 4, 4, stdin) == 4)'
        ' { float score = m_predict(x); printf("%.9g %d\\n", score, m_blamed()); } return 0; }\n'
    )
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *flags, "m.c", "-o", "m", "-lm"], cwd=tmp_path, check=True)
    run = subprocess.run([tmp_path / "m"], input=X[400:].astype(np.float32).tobytes(), capture_output=True)
    scores, blamed = np.array(run.stdout.split(), float).reshape(-1, 2).T
    np.testing.assert_allclose(scores, detector.prequential(X[400:], [node or "new"] * 300), rtol=1e-5)
    assert blamed[200] == 3
