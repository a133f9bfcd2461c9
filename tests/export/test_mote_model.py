"""The mote's model against its twin, a Python replica that gets the same rows and the same updates."""

import ctypes
import subprocess
from ctypes import c_size_t
from functools import cache
from importlib.resources import files
from pathlib import Path

import msgspec
import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.data.series.present import PresentValue
from streamtree.data.task import Task
from streamtree.export.mote_config import mote_config
from streamtree.export.mote_memory import parse_ram, plan_memory
from streamtree.models.decider import Pace
from streamtree.models.messages import encode
from streamtree.models.tree.changes import Grow, Refresh, Rest, decode_changes, decode_nodes
from streamtree.protocol.deployment import Deployment
from streamtree.sim.motes.build import find_compiler, load_library
from streamtree.stream.leaves.layout import linear_sums_of, statistics_of

needs_compiler = pytest.mark.skipif(find_compiler() is None, reason="there is no C compiler")
LIBRARY = files("streamtree.export") / "mote"
PROTOCOL_FILES = ("node", "catch_up", "courier", "links", "message", "poll", "routing", "sensors")
FEATURES = ("level", "wind", "heat", "damp")
WINDS = ("N", "E", "S", "W", "calm")


def deployment_of(classes=("dry", "wet", "hail"), **settings):
    schema = Schema(FEATURES, (None, WINDS, None, None), classes, task=Task.of(not classes))
    return Deployment(schema, 9, settings={"tau": 0.2, **settings})


def rows_of(deployment, rng, n_rows):
    """Rows with gaps, a fill value and a category, whose readings are exact as 32-bit floats."""
    X = rng.normal([0, 0, 300, 0], [1, 1, 8, 1], (n_rows, 4))
    X[:, 1] = rng.integers(0, len(WINDS), n_rows)
    y = np.sin(3 * X[:, 0]) + (X[:, 1] == 2) + (X[:, 2] > 303) + X[:, 3] / 3 + rng.normal(0, 0.2, n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    X[rng.random(n_rows) < 0.03, 3] = -999
    y = (
        np.digitize(y, [0.4, 2.4]).astype(np.int32)
        if deployment.schema.classes
        else y.astype("f").astype(float)
    )
    return X.astype("f").astype(float), y


class Mote:
    """The C model of a deployment. Only one is alive at a time."""

    def __init__(self, deployment, ram="256k", present=None):
        sources = {file.name: file.read_text() for file in LIBRARY.iterdir() if file.is_file()}
        sources = {
            name: text
            for name, text in sources.items()
            if name[3:-2] not in PROTOCOL_FILES or name[-1] == "h"
        }
        sources |= mote_config(deployment, parse_ram(ram), 8, present)
        self.c = load_library(sources | {"host.c": Path(__file__).with_name("model_host.c").read_text()})
        self.c.memory.restype = ctypes.c_void_p
        self.c.start()
        self.n_classes = len(deployment.schema.classes)
        self.label_type = np.int32 if self.n_classes else np.float32

    def learn(self, X, y):
        X, y, predicted = X.astype("f"), y.astype(self.label_type), np.empty(len(y), self.label_type)
        self.c.learn(X.ctypes, y.ctypes, c_size_t(len(y)), predicted.ctypes)
        return predicted

    def predict(self, X):
        X, predicted = X.astype("f"), np.empty(len(X), self.label_type)
        probabilities = np.empty((len(X), self.n_classes), "f")
        self.c.predict(X.ctypes, c_size_t(len(X)), predicted.ctypes, probabilities.ctypes)
        return probabilities if self.n_classes else predicted

    def apply(self, changes, period=0):
        return self.c.apply(bytes(changes), c_size_t(len(changes)), period)

    def read(self, nodes, first, is_last):
        page = encode(nodes)
        return self.c.read_records(page, c_size_t(len(page)), first, is_last)

    def snapshot(self):
        out = ctypes.create_string_buffer(2**17)
        size = self.c.write_snapshot(out, c_size_t(len(out)))
        return decode_nodes(out.raw[:size])

    def summarise(self, twin, keys):
        places, out = (
            np.array([twin.keys.index(key) for key in keys], np.uint16),
            ctypes.create_string_buffer(2**17),
        )
        size = self.c.summarise(places.ctypes, c_size_t(len(keys)), out, c_size_t(len(out)))
        return twin.codec.decode(out.raw[:size], tuple(keys), len(twin.own.tallies()))

    def memory(self):
        size = c_size_t()
        return ctypes.string_at(self.c.memory(ctypes.byref(size)), size.value)


def grow(deployment, mote, twin, n_periods, room=None):
    """Yield each period's two lists of predictions, while a root that has rows of its own sends updates."""
    rng = np.random.default_rng(0)
    root = deployment._factory()
    if room:
        root.decider.fit(room, 0)
    keys = root.keys
    for period in range(n_periods):
        root.observe(*rows_of(deployment, rng, 500))
        decision = root.decider.decide(root.summarise(keys), period, Pace(True, 1))
        for replica in root, twin:
            replica.apply(decision.update)
        root.decider.reschedule(decision.due_rows)
        keys = decision.plan.keys
        assert not mote or decision.update.is_empty or mote.apply(decision.update.changes, period)
        X, y = rows_of(deployment, rng, int(rng.choice([3, 40, 300])))
        yield decision, mote and mote.learn(X, y), twin.observe(X, y)


def assert_same_summaries(mote, twin):
    keys = [key for key in twin.keys if key not in twin.keyed.resting]
    ours = mote.summarise(twin, keys)
    theirs = twin.codec.decode(twin.codec.encode(twin.summarise(keys)), ours.keys, len(ours.tallies))
    layout = twin.keyed.shape.layout
    np.testing.assert_allclose(ours.tallies, theirs.tallies, atol=layout.linear and not layout.regression)
    for one, other in zip(ours.statistics, theirs.statistics, strict=True):
        # A number that is rounded for sending may fall on either side of a step.
        assert np.mean(~np.isclose(one, other, rtol=1e-3, atol=1e-3)) < 0.03
        for part in "edges", "used", "widths":
            assert np.array_equal(*(getattr(statistics_of(layout, leaf), part) for leaf in (one, other)))
        weights = slice(None, None, 2 if layout.regression else 1)
        assert np.array_equal(*(statistics_of(layout, leaf).counts[weights] for leaf in (one, other)))
        sums, twin_sums = (linear_sums_of(layout, leaf, 0)[1] for leaf in (one, other))
        np.testing.assert_allclose(
            sums.products, twin_sums.products, atol=0.05 * twin_sums.products.max(initial=0)
        )


@needs_compiler
@pytest.mark.parametrize(
    "deployment",
    [
        *(deployment_of(class_weight=kind) for kind in (None, {"hail": 4}, "balanced")),
        deployment_of(classes=()),
    ],
    ids=["class", "weighted", "balanced", "number"],
)
def test_a_mote_predicts_counts_and_raises_alarms_as_its_twin_does(deployment):
    mote, twin = Mote(deployment), deployment._factory()
    alarms = []
    for period, (_, ours, theirs) in enumerate(grow(deployment, mote, twin, 30)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
        alarms.append(twin.alarm.take(9))
        assert mote.c.take_news(9) == alarms[-1]
        if period % 3 == 0:
            assert_same_summaries(mote, twin)
    assert len(twin.keys) > 4 and twin.keyed.trunk.model and len(set(alarms)) == 2
    assert mote.c.retired_rows() == twin.account.retired
    X, _ = rows_of(deployment, np.random.default_rng(1), 500)
    X[:6] = [[np.inf, 7, -np.inf, 1e30], [0, -1, 0, 0], [0, 1e9, 1e9, 0], *[[np.nan] * 4] * 3]
    expected = twin.predict_proba(X) if mote.n_classes else twin.predict(X)
    np.testing.assert_allclose(mote.predict(X), expected, atol=1e-3)


@needs_compiler
def test_naive_bayes_leaves_predict_as_the_shared_model_does():
    deployment = deployment_of(leaf_prediction="nba", class_weight={"hail": 20})
    mote, twin, shared = Mote(deployment), deployment._factory(), deployment._factory()
    list(grow(deployment, mote, twin, 12))
    shared.restore(twin.snapshot())
    X, _ = rows_of(deployment, np.random.default_rng(1), 500)
    np.testing.assert_allclose(mote.predict(X), shared.predict_proba(X), atol=1e-3)


@needs_compiler
def test_a_tree_that_outgrows_the_memory_goes_on_with_its_most_promising_leaves():
    deployment = deployment_of(class_weight="balanced")
    room = plan_memory(deployment, parse_ram("14k"), 8).room
    mote, twin = Mote(deployment, "14k"), deployment._factory()
    changes = []
    for decision, ours, theirs in grow(deployment, mote, twin, 60, room):
        assert np.array_equal(ours, theirs)
        assert len(decision.plan.keys) <= room.poll_leaves
        assert len(encode(decision.update)) < room.message_bytes
        counting = [key for key in twin.keys if key not in twin.keyed.resting]
        assert len(counting) == min(len(twin.keys), room.counting_leaves)
        rows = [
            twin.codec.rows_in(summary)
            for summary in (mote.summarise(twin, counting), twin.summarise(counting))
        ]
        assert np.array_equal(*rows)
        changes += decode_changes(bytes(decision.update.changes))
    assert room.counting_leaves < len(twin.keys) == room.leaves
    assert isinstance([change for change in changes if isinstance(change, Grow | Refresh)][-1], Refresh)
    assert any(isinstance(change, Rest) and not change.is_resting for change in changes)


@needs_compiler
def test_a_snapshot_comes_in_pages_and_keeps_the_counts_of_common_leaves():
    deployment = deployment_of()
    mote, twin = Mote(deployment), deployment._factory()
    list(grow(deployment, mote, twin, 12))
    nodes = mote.snapshot()
    assert [(node.key, node.split) for node in nodes] == [
        (node.key, node.split) for node in twin.keyed.snapshot()
    ]
    X, _ = rows_of(deployment, np.random.default_rng(1), 200)
    before = mote.predict(X)
    for first in range(0, len(nodes), 2):
        assert mote.read(nodes[first : first + 2], first, first + 2 >= len(nodes))
        answered = mote.predict(X).any(axis=1)
        assert np.array_equal(mote.predict(X)[answered], before[answered])
    assert answered.all() and mote.snapshot() == nodes
    twin.restore(twin.snapshot())
    assert_same_summaries(mote, twin)


@needs_compiler
def test_what_is_invalid_or_does_not_fit_changes_nothing():
    deployment = deployment_of(class_weight="balanced")
    twin = deployment._factory()
    updates = [decision.update.changes for decision, *_ in grow(deployment, None, twin, 30)]
    nodes = twin.keyed.snapshot()
    mote = Mote(deployment, "14k")
    last = next(changes for changes in updates if not mote.apply(changes))
    assert any(isinstance(change, Grow) for change in decode_changes(bytes(last)))
    leaf = mote.snapshot()[-1]
    good, before = Refresh(leaf.key, leaf.leaf.predictor), mote.memory()
    damaged = Refresh(leaf.key, msgspec.structs.replace(good.predictor, gaussians=b"?"))
    for bad in [good, good], [Rest(leaf.key, True), Rest(0, True)], [Rest(leaf.key, False), damaged]:
        assert not mote.apply(encode(bad))
    for page, first, is_last in (
        (nodes, 0, True),
        (nodes[:1], 0, True),
        (nodes[:1] * 2, 0, False),
        ([leaf], 1, True),
    ):
        assert not mote.read(page, first, is_last)
    mote.learn(np.zeros((2, 4)), np.array([-1, 3]))
    assert mote.memory() == before


@needs_compiler
def test_a_tree_that_grew_without_motes_is_pruned_until_one_can_take_it():
    deployment = deployment_of(class_weight="balanced")
    root = deployment._factory()
    list(grow(deployment, None, root, 30))
    X, y = rows_of(deployment, np.random.default_rng(1), 500)
    mote, room = Mote(deployment, "14k"), plan_memory(deployment, parse_ram("14k"), 8).room
    assert not mote.read(root.keyed.snapshot(), 0, True)
    pruned = root.decider.fit(room, 0)
    assert pruned.version > root.version
    root.restore(pruned)
    assert len(root.keys) == room.leaves and root.decider.fit(room, 0) is None
    assert mote.read(root.keyed.snapshot(), 0, True)
    assert np.mean(mote.predict(X).argmax(axis=1) == y) > np.bincount(y).max() / len(y)


@needs_compiler
def test_a_leaf_whose_counters_are_full_is_restarted():
    deployment = deployment_of(max_depth=0)
    mote, root = Mote(deployment_of()), deployment._factory()
    root.decider.fit(plan_memory(deployment, 2**16, 8).room, 0)
    X, y = rows_of(deployment, np.random.default_rng(0), 90_000)
    assert mote.learn(X, np.ones_like(y))[-1] == 1
    totals = mote.summarise(root, root.keys)
    assert (totals.tallies[0], *root.codec.rows_in(totals)) == (90_000, 65_535)
    assert mote.apply(root.decider.decide(totals, 5, Pace(True, 1)).update.changes)
    mote.learn(X[:7], y[:7])
    assert mote.c.retired_rows() == 90_000


@needs_compiler
@pytest.mark.parametrize("learns_changes", [True, False])
def test_a_forecast_starts_from_the_present_value_and_shrugs_off_a_wild_first_target(learns_changes):
    deployment = deployment_of(classes=(), leaf_prediction="mean")
    present = PresentValue(
        feature="heat", usual=280.0, has_negatives=False, learned_rows=20, learns_changes=learns_changes
    )
    mote, twin = Mote(deployment, present=present), deployment._factory()
    X, y = rows_of(deployment, np.random.default_rng(0), 400)
    y = (np.nan_to_num(X[:, 2]) + y - 3).astype("f").astype(float)
    y[1], X[-1, 2] = 1e7, 0.5
    changes = twin.observe(X, present.changes(y, X[:, 2]))
    expected = present.forecasts(changes, present.or_usual(X[:, 2]), np.arange(len(y)))
    np.testing.assert_allclose(mote.learn(X, y), expected, rtol=1e-5)
    assert (expected[-1] == 0) == learns_changes


# The memory.


@cache
def least_ram(deployment, most_neighbours=8):
    with pytest.raises(InputError, match=r"needs at least \d+k") as refusal:
        plan_memory(deployment, 1000, most_neighbours)
    return parse_ram(str(refusal.value).split()[5])


@needs_compiler
@pytest.mark.parametrize("seed", range(12))
def test_a_node_never_outgrows_its_memory_and_wastes_little(seed, tmp_path):
    rng = np.random.default_rng(seed)
    categories = [None] * rng.choice([0, 1, 5, 20]) + [
        tuple(range(size)) for size in rng.choice([2, 9, 70], seed % 3)
    ]
    classes = tuple(range(rng.choice([0, 2, 3, 11])))
    names = tuple(f'"*/ ??/ \\\n°{place}' for place in range(len(categories) or 1))
    schema = Schema(names, tuple(categories or [None]), classes, task=Task.of(not classes))
    leaves = rng.choice(["auto", "mc" if classes else "mean"])
    deployment = Deployment(schema, int(rng.choice([2, 50])), settings={"leaf_prediction": str(leaves)})
    degree = int(rng.choice([1, 30]))
    ram = least_ram(deployment, degree) * (1 + seed % 4)
    with pytest.raises(InputError, match="at least"):
        plan_memory(deployment, least_ram(deployment, degree) - 1024, degree)
    for name, text in mote_config(deployment, ram, degree).items():
        (tmp_path / name).write_text(text)
    planned = plan_memory(deployment, ram, degree).node_bytes
    with (tmp_path / "st_config.c").open("a") as source:
        source.write(f"typedef char is_tight[sizeof(st_node) > {0.93 * planned - 500:.0f} ? 1 : -1];\n")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only", "-I.", f"-I{LIBRARY}"]
    subprocess.run([*find_compiler(), *flags, "st_config.c"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("deployment", "cause"),
    [
        (deployment_of(adaptive=True), "adaptive"),
        (Deployment(deployment_of().schema, 3, model="forest"), "'forest'"),
        (Deployment(deployment_of().schema, 3, float64_columns=(2,)), "'heat' varies too little"),
        (Deployment(Schema(tuple(range(70)), (None,) * 70, (0, 1)), 3), "at most 64 features"),
    ],
)
def test_what_a_mote_cannot_learn_is_refused_by_name(deployment, cause):
    with pytest.raises(InputError, match=cause):
        plan_memory(deployment, 2**20, 8)
