"""Python and C pass the specification's vectors, and read each other's bytes."""

import json
import shutil
from functools import reduce

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtree.models.messages import Update, Version
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.node import agreed_terms, fingerprint
from streamtree.protocol.wire.envelope import WIRE_VERSION
from tests.export.wire.make_vectors import DEPLOYMENTS, VECTORS, grow, made_up_rows
from tests.export.wire.nodes import CNode, PythonNode, described, flattened

KEPT = json.loads(VECTORS.read_text(encoding="utf-8"))
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module", params=DEPLOYMENTS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def c(name, tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler (cc) on the PATH")
    node = CNode(DEPLOYMENTS[name], tmp_path_factory.mktemp("mote"))
    yield node
    node.process.communicate()
    assert node.process.returncode == 0


@pytest.fixture(params=["Python", "C"])
def node(request, name):
    node = request.getfixturevalue("c") if request.param == "C" else PythonNode(DEPLOYMENTS[name])
    node.init()
    return node


def updates_of(name):
    return [msgspec.msgpack.decode(bytes.fromhex(u["message"]), type=Update) for u in KEPT[name]["updates"]]


def shape_of(summary):
    return len(summary["tallies"]), len(summary["leaves"])


def assert_same_counts(heard, true, slack):
    """Class weights make hits and errors fractional, and each node may then round its own by one."""
    np.testing.assert_allclose(heard["tallies"], true["tallies"], atol=slack)
    for ours, theirs in zip(heard["leaves"], true["leaves"], strict=True):
        assert ours["rows"] == theirs["rows"]
        np.testing.assert_allclose(ours.get("hits", 0), theirs.get("hits", 0), atol=slack)
        for one, other in zip(ours.get("histograms", []), theirs.get("histograms", []), strict=True):
            assert one | {"residuals": None} == other | {"residuals": None}


def assert_same_sums(heard, true, n_roundings):
    """Each rounding may cost a leaf's moments about as much as a few rows would."""
    for ours, theirs in zip(heard["leaves"], true["leaves"], strict=True):
        rows = sum(theirs["rows"])
        if "origins" not in theirs or rows < 20:
            continue
        (means, scatter), (true_means, true_scatter) = moments_of(ours), moments_of(theirs)
        spreads = np.sqrt(np.diag(true_scatter).clip(0) / rows)
        noise = np.sqrt(n_roundings / rows)
        assert (abs(means - true_means) <= noise * spreads + 1e-6 * abs(true_means)).all()
        assert (abs(scatter - true_scatter) / rows <= 2 * noise * np.outer(spreads, spreads) + 1e-12).all()
        if "mean" in theirs:
            scale = np.sqrt(theirs["squares"] / rows)
            assert abs(ours["mean"] - theirs["mean"]) < noise * scale
            assert ours["squares"] == pytest.approx(theirs["squares"], rel=noise)
            slack = 3 * noise * rows * spreads * (scale + theirs["losses"][0] / rows) + 1e-9
            assert (abs(with_target_of(ours) - with_target_of(theirs)) <= slack).all()


def centring_of(leaf):
    """Return the matrix that measures a leaf's terms from the mean readings, with 1 as a last term."""
    n = len(leaf["origins"])
    totals = np.sum(leaf["totals"], axis=0)
    offsets = totals[:n] / np.maximum(sum(leaf["rows"]) - totals[n:], 1)
    centring = np.eye(2 * n, 2 * n + 1)
    centring[:n, n:-1] = np.diag(offsets)
    centring[:n, -1] = -offsets
    return centring, leaf["origins"] + offsets


def moments_of(leaf):
    centring, means = centring_of(leaf)
    totals = np.sum(leaf["totals"], axis=0)
    lower = np.zeros((len(totals) + 1,) * 2)
    lower[np.tril_indices(len(lower))] = [*flattened(leaf["products"]), *totals, sum(leaf["rows"])]
    scatter = centring @ (lower + np.tril(lower, -1).T) @ centring.T
    return np.append(means, totals[len(means) :] / sum(leaf["rows"])), scatter


def with_target_of(leaf):
    return centring_of(leaf)[0][:, :-1] @ leaf["with_target"]


# The vectors.


def test_the_fingerprint_and_the_versions(name):
    assert KEPT["wire_version"] == WIRE_VERSION
    assert agreed_terms(ExactNode, DEPLOYMENTS[name]) == KEPT[name]["terms"]
    assert fingerprint(ExactNode, DEPLOYMENTS[name]) == KEPT[name]["fingerprint"]
    assert list(reduce(Version.after, updates_of(name), Version())) == KEPT[name]["updates"][-1]["version"]


def test_the_updates_and_the_snapshot_give_the_keys_and_the_predictions(name, node):
    vector = KEPT[name]
    X = np.array(vector["rows"], float).astype(np.float32).astype(float)
    for update, expected in zip(updates_of(name), vector["updates"], strict=True):
        assert node.apply(bytes(update.changes), update.period) == expected["keys"]
    np.testing.assert_allclose(node.predict(X), np.ravel(vector["predictions"]), atol=2e-4)
    node.init()
    assert node.restore(bytes.fromhex(vector["snapshot"])) == vector["updates"][-1]["keys"]
    np.testing.assert_allclose(node.predict(X), np.ravel(vector["predictions"]), atol=2e-4)

    node.learn(X, np.array(vector["labels"], DEPLOYMENTS[name].schema.task.label_dtype))
    assert node.write().hex() == vector["summaries"][0]["bytes"]


def test_the_summaries_give_their_numbers(name, node):
    for summary in KEPT[name]["summaries"]:
        heard = node.read(bytes.fromhex(summary["bytes"]), *shape_of(summary))
        np.testing.assert_allclose(heard, flattened([summary["tallies"], summary["leaves"]]), 2e-5, 1e-4)


# Each other's bytes.


@settings(max_examples=12)
@given(seeds, st.lists(st.integers(0, 300), min_size=2, max_size=4), st.sampled_from([1e-6, 1, 1e6]))
def test_a_chain_of_both_kinds_of_node_adds_up_to_one_nodes_counts(name, c, seed, sizes, scale):
    random = np.random.default_rng(seed)
    deployment = DEPLOYMENTS[name]
    root = PythonNode(deployment)
    list(grow(root, (made_up_rows(random, 700, deployment, scale=scale) for _ in range(3))))
    snapshot = root.snapshot()
    codec = root.replica.codec
    true = payload = None
    for hop, size in enumerate(sizes, start=seed):
        rows = made_up_rows(random, size, deployment, offset=random.normal(1000, 10), scale=scale)
        twin = PythonNode(deployment)
        for node in c, twin:
            node.init()
            node.restore(snapshot)
            node.learn(*rows)
        own = twin.replica.summarise(twin.replica.keys)
        shape = len(own.tallies), len(own.keys)
        sender = c if hop % 3 else root
        written = c.write() if sender is c else codec.encode(own.copy())
        payload = sender.add(written, payload, *shape) if payload else written
        true = true or own.zeros()
        codec.merge(true, own)
    heard, true = (described(root.layout, summary) for summary in (root.decode(payload, *shape), true))
    assert_same_counts(heard, true, len(sizes) * ("class_weight" in deployment.settings))
    assert_same_sums(heard, true, 2 * len(sizes))


@settings(max_examples=6)
@given(seeds, st.sampled_from([0.0, 1e5]), st.sampled_from([1e-6, 1, 1e6]))
def test_the_c_follows_a_root_and_can_give_it_its_tree_back(name, c, seed, offset, scale):
    random = np.random.default_rng(seed)
    deployment = DEPLOYMENTS[name]
    root, fetched, restarted = (PythonNode(deployment) for _ in range(3))
    c.init()
    for update in grow(root, (made_up_rows(random, 100 * 2**n, deployment, offset, scale) for n in range(7))):
        assert c.apply(bytes(update.changes), update.period) == [f"{key:016x}" for key in root.replica.keys]
    assert len(fetched.restore(root.snapshot())) > 1
    assert restarted.restore(c.snapshot())
    assert restarted.replica.structure() == root.replica.structure()
    X, _ = made_up_rows(random, 100, deployment, offset, scale)
    np.testing.assert_array_equal(restarted.predict(X), fetched.predict(X))
    np.testing.assert_allclose(c.predict(X), fetched.predict(X), 1e-3, 5e-3 * bool(deployment.schema.classes))


def test_a_summary_that_does_not_fit_gets_wider_bins_and_keeps_its_rows(name, c):
    summary = KEPT[name]["summaries"][1]
    payload, shape = bytes.fromhex(summary["bytes"]), shape_of(summary)
    python = PythonNode(DEPLOYMENTS[name])
    room = len(c.add(payload, payload, *shape)) - 1
    heard = described(python.layout, python.decode(c.add(payload, payload, *shape, room=room), *shape))
    for leaf, single in zip(heard["leaves"], summary["leaves"], strict=True):
        for coarse, fine in zip(leaf["histograms"], single["histograms"], strict=True):
            assert len(coarse["counts"]) <= 16
            assert np.sum(coarse["counts"], 0).tolist() == (2 * np.sum(fine["counts"], 0)).tolist()
    assert c.add(payload, payload, *shape, room=20) == b""


def test_readings_too_large_for_floats_cost_only_their_own_feature(name, c):
    python = PythonNode(DEPLOYMENTS[name])
    X, y = made_up_rows(np.random.default_rng(0), 200, DEPLOYMENTS[name])
    X[::9, 0] = 9.97e36
    python.learn(X, y)
    payload, shape = python.write(), (len(python.replica.own.tallies()), 1)
    heard, true = (
        described(python.layout, python.decode(node.add(payload, payload, *shape), *shape))["leaves"][0]
        for node in (c, python)
    )
    assert [part["counts"] for part in heard["histograms"]] == [part["counts"] for part in true["histograms"]]
    if python.layout.linear:
        assert moments_of(heard)[1][1, 1] == pytest.approx(moments_of(true)[1][1, 1], rel=0.2)


def damaged(payload, random):
    changed = bytearray(payload)
    for place in random.integers(0, len(payload), random.integers(1, 4)):
        changed[place] ^= int(1 << random.integers(8) if random.random() < 0.7 else random.integers(256))
    return bytes(changed[: len(changed) - (random.random() < 0.05)])


@pytest.mark.kernels
def test_python_can_pass_on_any_damaged_summary_that_it_takes(name):
    random = np.random.default_rng(0)
    python = PythonNode(DEPLOYMENTS[name])
    summary = KEPT[name]["summaries"][2]  # a flipped bit in its 64-bit edge makes a huge number
    sound = bytes.fromhex(summary["bytes"])
    totals = [python.add(sound, damaged(sound, random), *shape_of(summary)) for _ in range(3000)]
    assert any(totals) and not all(totals)


def test_what_the_c_makes_of_damaged_bytes_python_takes_too(name, c, n_trials=150):
    random = np.random.default_rng(0)
    python = PythonNode(DEPLOYMENTS[name])
    snapshot = bytes.fromhex(KEPT[name]["snapshot"])
    X, y = made_up_rows(random, 20, DEPLOYMENTS[name])
    n_sums = n_trees = 0
    for trial in range(n_trials):
        summary = KEPT[name]["summaries"][trial % 3]
        sound, shape = bytes.fromhex(summary["bytes"]), shape_of(summary)
        payload = damaged(sound, random)
        if total := c.add(sound, payload, *shape):
            n_sums += 1
            assert python.decode(total, *shape).tallies[-1] >= summary["tallies"][-1]

        c.init()
        before = c.snapshot()
        if keys := c.restore(damaged(snapshot, random)):
            n_trees += 1
            assert python.restore(c.snapshot()) == keys
            c.learn(X, y)
            python.decode(c.write(), len(python.replica.own.tallies()), len(keys))
        else:
            assert c.snapshot() == before
    assert 0 < n_sums < n_trials and 0 < n_trees < n_trials
