"""A node's own correction."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax

from streamtree.models import correction
from streamtree.models.replicas import ask
from streamtree.protocol import Deployment, Node, Schema, Setup
from streamtree.sim import simulate

SCHEMA = Schema(("level", "wind", "flat"), (None, ("N", "E", "S"), None), ("a", "b", "c"))


class Fixed:
    """A model whose opinion depends on the first feature, and never changes."""

    def __init__(self, slopes):
        self.slopes = np.array(slopes)

    def predict_proba(self, X):
        return softmax(np.nan_to_num(X[:, :1]).clip(-3, 3) * self.slopes, axis=1)

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)

    @property
    def class_factors(self):
        return None

    def learn_alone(self, X, y):
        pass


def some_rows(n, seed=0):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=n), random.integers(3, size=n), np.full(n, 7.0)])
    y = np.where(X[:, 0] + random.normal(size=n) / 3 > 0.4, 2, X[:, 1] == 1).astype(np.int32)
    X[random.random(X.shape) < 0.05] = np.nan
    return X, y


def slow_twin(X, y, opinions):
    experts = correction.ClassCorrection.experts
    steps = np.array([expert.step for expert in experts])
    trust = np.array([expert[:2] for expert in experts])
    weights = np.zeros((len(experts), 3, 5))
    trust_squares, weight_squares, losses = np.zeros_like(trust), np.zeros_like(weights), np.zeros(len(steps))
    levels, predicted = [], []
    for (level, wind, _), label, opinion in zip(X, y, np.log(opinions + 1e-3), strict=True):
        known = len(levels) > 1 and not np.isnan(level)
        scaled = np.clip((level - np.mean(levels)) / np.std(levels), -4, 4) if known else 0
        inputs = np.array([2, scaled, wind == 0, wind == 1, wind == 2])
        shares = softmax(trust @ opinion + weights @ inputs, axis=1)
        predicted.append((([expert.prior for expert in experts] * softmax(-2 * losses)) @ shares).argmax())
        errors = shares - np.eye(3)[label]
        losses = 0.995 * losses + (errors**2).sum(axis=1)
        gradient = errors @ opinion.T
        trust_squares = 0.998 * trust_squares + gradient**2
        trust -= steps[:, None] * gradient / np.sqrt(trust_squares + 1)
        touched = (abs(errors) >= 1e-4)[:, :, None] & ((np.arange(5) < 2) | (inputs != 0))
        gradient = errors[:, :, None] * inputs * touched
        weight_squares = np.where(touched, 0.998 * weight_squares + gradient**2, weight_squares)
        weights -= steps[:, None, None] * gradient / np.sqrt(weight_squares + 1)
        levels += [] if np.isnan(level) else [level]
    return predicted, trust


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_agrees_with_its_slow_twin(seed):
    X, y = some_rows(200, seed)
    X[:, 1] = np.nan_to_num(X[:, 1])
    shared, alone = Fixed([-1, 1, 0.5]), Fixed([0, -1, 2])
    expected, trust = slow_twin(X, y, np.stack([shared.predict_proba(X), alone.predict_proba(X)], axis=1))
    corrected = correction.correction_for(SCHEMA, shared, alone)
    assert corrected.learn(X, y).tolist()[1:] == expected[1:]
    np.testing.assert_allclose(corrected._learned_arrays()["trust"], trust, atol=1e-8)


def accuracy_on(X, y):
    return (correction.correction_for(SCHEMA, Fixed([0, 0, 0]), None).learn(X, y) == y)[500:].mean()


@pytest.mark.kernels
def test_neither_units_nor_wild_readings_matter():
    X, y = some_rows(2000)
    clean = accuracy_on(X, y)
    assert clean > 0.8
    assert accuracy_on(X * [1e-6, 1, 1] + [50, 0, 0], y) == pytest.approx(clean, abs=0.002)
    X[100::400, 0] = -9999
    X[150] = [np.inf, 1e300, -np.inf]
    assert accuracy_on(X, y) > clean - 0.02


def test_predicting_changes_nothing_and_a_blank_node_has_no_prediction():
    X, y = some_rows(300)
    asked, left_alone = (Node(Setup(0, (), (), Deployment(SCHEMA, n_nodes=1))) for _ in range(2))
    assert asked.predict(X[:2]).tolist() == [-1, -1]
    for start in range(0, 300, 20):
        rows, labels = X[start : start + 20], y[start : start + 20]
        first = asked.predict(rows)[0]
        predicted = asked.observe(0, rows, labels)
        assert predicted[0] == first
        assert predicted.tolist() == left_alone.observe(0, rows, labels).tolist()


def miscalibrated(n_rows=6000, n_nodes=6, spread=1.0):
    """Each sensor reads with an offset of its own, which one model for all cannot know."""
    random = np.random.default_rng(1)
    node = random.integers(n_nodes, size=n_rows)
    truth = random.normal(size=(n_rows, 2))
    read = truth + spread * np.linspace(-1, 1, n_nodes)[node, None]
    return pa.table({"node": node, "a": read[:, 0], "b": read[:, 1], "y": truth.sum(axis=1) > 0})


class Learner(Node):
    def observe(self, period, X, y):
        self.broadcast(np.column_stack([X, y]).tobytes())
        return np.concatenate([self.learn(X[:3], y[:3]), self.learn(X[3:], y[3:])])

    def receive(self, sender, payload):
        rows = np.frombuffer(payload).reshape(-1, 3)
        self.learn(rows[:, :-1], rows[:, -1])


@pytest.mark.parametrize("labels", [{}, {"label_delay": 20}])
def test_it_pays_on_own_rows_and_moves_neither_bytes_nor_global_accuracy(labels):
    settings = {"node": "node", "protocols": ["exact", Learner], "topology": "complete", "period": 100}
    plain, personal = (
        simulate(miscalibrated(), personal=on, **settings, **labels).summary for on in (False, True)
    )
    unmoved = ["bytes", "global_accuracy", "leaves"]
    assert personal.select(unmoved) == plain.select(unmoved)
    assert (personal["accuracy"].to_numpy() > plain["accuracy"].to_numpy() + 0.05).all()


def test_it_does_little_harm_with_few_labels_at_nodes_that_are_alike():
    settings = {"node": "node", "protocols": ["exact"], "period": 200, "labelled": 0.05}
    rows = miscalibrated(20_000, n_nodes=30, spread=0.0)
    plain, personal = (simulate(rows, personal=on, **settings).summary["accuracy"][0] for on in (False, True))
    assert personal.as_py() > plain.as_py() - 0.01


def test_runs_of_labels_are_not_followed_when_they_end_before_the_labels_come():
    random = np.random.default_rng(0)
    y = np.repeat(random.random(200) < 0.5, 40)
    X = y[:, None] + random.normal(size=(len(y), 1))
    settings = {"nodes": 1, "protocols": ["exact"], "period": 100, "label_delay": 100}
    plain, personal = (
        simulate((X, y), personal=on, **settings).summary["accuracy"][0] for on in (False, True)
    )
    assert personal.as_py() > plain.as_py() - 0.01


def wearing_machines(n_nodes=30, delay=30):
    """Each machine wears at its own pace, and is failing for its last `delay` rows."""
    random = np.random.default_rng(4)
    lives = random.integers(100, 250, n_nodes)
    node, age = np.repeat(np.arange(n_nodes), lives), np.concatenate(list(map(np.arange, lives)))
    left = lives[node] - age
    wear = np.exp(-left / 40) + random.normal(0, 0.05, len(age))
    return pa.table({"node": node, "time": age, "wear": wear, "failing": left <= delay})


def test_late_labels_that_still_say_healthy_do_not_silence_the_shared_warning():
    settings = {"node": "node", "time": "time", "period": "2s", "label_delay": "30s"}
    scores = simulate(wearing_machines(), protocols=["exact"], **settings).summary.to_pylist()[0]
    assert scores["accuracy"] > scores["shared_accuracy"] - 0.005


@pytest.mark.parametrize("delay", [1, 40, 300])
def test_a_blend_that_has_turned_wrong_overrules_only_a_few_rows_however_late_the_labels(delay):
    X, _ = some_rows(700)
    shared = Fixed([1, 0, -1])
    truth = shared.predict(X).astype(np.int32)
    blend = correction.ClassCorrection(SCHEMA, shared, Fixed([0, 0, 0]))
    blend.learn(X[:300], 2 - truth[:300])
    assert (blend.predict(X) != truth).mean() > 0.8
    n_wrong = 0
    for row in range(300, 300 + delay + 10):
        if row - delay >= 300:
            blend.learn(X[[row - delay]], truth[[row - delay]])
        n_wrong += blend.predict(X[[row]])[0] != truth[row]
        blend.await_labels(X[[row]])
    assert n_wrong <= 1


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(3))
def test_a_late_label_finds_its_rows_note_in_any_order_unless_that_is_too_old(seed):
    random = np.random.default_rng(seed)
    X, y = some_rows(5000, seed)
    X[:, 2] = np.arange(5000)
    blend = correction.ClassCorrection(SCHEMA, Fixed([1, 0, -1]), Fixed([0, 0, 0]))
    for rows in np.split(X, np.sort(random.choice(5000, 20))):
        blend.await_labels(rows)
    for row in random.choice(5000, 60, replace=False):
        before = blend._state.recent_loss.copy()
        blend.learn(X[[row]], y[[row]])
        assert (blend._state.recent_loss > 0.995 * before).all() == (row >= 5000 - 4096)


def test_predict_and_its_probabilities_are_restrained_as_the_turns_are():
    X, y = some_rows(400)
    blend = correction.ClassCorrection(SCHEMA, Fixed([1, 0, -1]), Fixed([0, 0, 0]))
    blend.await_labels(X[:40])
    blend.learn(X[:40], y[:40])
    predicted = blend.predict(X[40:])
    assert 0 < np.count_nonzero(predicted != Fixed([1, 0, -1]).predict(X[40:])) < 40
    assert blend.predict_proba(X[40:]).argmax(axis=1).tolist() == predicted.tolist()
    no_labels, shared = np.full(360, -1, np.int32), ask(Fixed([1, 0, -1]), X[40:], SCHEMA.task)
    in_turns = correction.correct_in_turns([(blend, slice(0, 360))], X[40:], no_labels, shared, True)
    assert in_turns.tolist() == predicted.tolist()


def test_it_does_not_undo_the_weights_of_classes():
    random = np.random.default_rng(0)
    y = random.random(12_000) < 0.02
    X = 1.5 * y[:, None] + random.normal(size=(len(y), 1))
    result = simulate((X, y), nodes=2, protocols=["local", "exact"], tree={"class_weight": "balanced"})
    assert min(result.classes["recall"].to_pylist()) > 0.6
