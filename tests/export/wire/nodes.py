"""A Python replica and the C behind one interface, so that a test can ask either the same things."""

import subprocess
from pathlib import Path

import numpy as np

import streamtree.export
from streamtree.export.mote_config import mote_config
from streamtree.models.messages import MalformedMessage, Opaque, Snapshot, Update, Version
from streamtree.stream.leaves.layout import count_weights, linear_sums_of, statistics_of

LIBRARY = Path(streamtree.export.__file__).parent / "mote"
FILES = ["pack", "tape", "sums", "changes", "predictors", "tree", "tallies", "counts", "classes", "numbers"]
FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


class PythonNode:
    """Each method returns something empty if its bytes are refused."""

    def __init__(self, deployment):
        self.deployment = deployment
        self.init()

    def init(self):
        self.replica = self.deployment._factory()
        self.layout = self.replica.keyed.shape.layout

    def apply(self, changes, period):
        update = Update(0, period, 0, Opaque(changes))
        return self._keys_after(lambda: (self.replica.decider.check(update), self.replica.apply(update)))

    def restore(self, records):
        return self._keys_after(lambda: self.replica.restore(Snapshot(Version(), Opaque(records))))

    def _keys_after(self, change):
        try:
            change()
        except MalformedMessage:
            return []
        return [f"{key:016x}" for key in self.replica.keys]

    def snapshot(self):
        return bytes(self.replica.snapshot().state)

    def predict(self, X):
        return (self.replica.predict if self.layout.regression else self.replica.predict_proba)(X).ravel()

    def learn(self, X, y):
        self.replica.observe(X, y, adapt=self.layout.regression)

    def write(self):
        return self.replica.codec.encode(self.replica.summarise(self.replica.keys))

    def decode(self, payload, n_tallies, n_leaves):
        return self.replica.codec.decode(payload, tuple(range(n_leaves)), n_tallies)

    def add(self, ours, theirs, n_tallies, n_leaves):
        try:
            total, added = (self.decode(payload, n_tallies, n_leaves) for payload in (ours, theirs))
        except MalformedMessage:
            return b""
        self.replica.codec.merge(total, added)
        return self.replica.codec.encode(total)

    def read(self, payload, n_tallies, n_leaves):
        return flattened(described(self.layout, self.decode(payload, n_tallies, n_leaves)))


class CNode:
    """The same, through `driver.c`."""

    def __init__(self, deployment, folder):
        for name, text in mote_config(deployment, 2**20, 8).items():
            (folder / name).write_text(text, encoding="utf-8")
        sources = [
            Path(__file__).with_name("driver.c"),
            "st_config.c",
            *(LIBRARY / f"st_{f}.c" for f in FILES),
        ]
        subprocess.run(
            ["cc", *FLAGS, *SANITIZERS, "-I.", f"-I{LIBRARY}", *sources, "-lm"], cwd=folder, check=True
        )
        self.process = subprocess.Popen(
            folder / "a.out", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def _ask(self, command, one=b"", other=b"", a=0, b=0, room=2**16):
        print(
            command,
            room,
            a,
            b,
            len(one),
            one.hex(),
            len(other),
            other.hex(),
            file=self.process.stdin,
            flush=True,
        )
        reply = self.process.stdout.readline()
        assert reply, "the C has crashed"
        return reply

    def init(self):
        self._ask("init")

    def apply(self, changes, period):
        return self._ask("apply", changes, a=period).split()

    def restore(self, records):
        return self._ask("restore", records).split()

    def snapshot(self):
        return bytes.fromhex(self._ask("snapshot"))

    def predict(self, X):
        return np.array(self._ask("predict", _floats(X, np.zeros(len(X)))).split(), float)

    def learn(self, X, y):
        self._ask("learn", _floats(X, y))

    def write(self, **room):
        return bytes.fromhex(self._ask("write", **room))

    def add(self, ours, theirs, n_tallies, n_leaves, **room):
        return bytes.fromhex(self._ask("add", ours, theirs, n_tallies, n_leaves, **room))

    def read(self, payload, n_tallies, n_leaves):
        return np.array(self._ask("read", payload, a=n_tallies, b=n_leaves).split(), float)


def _floats(X, y):
    return np.column_stack([X, y]).astype(np.float32).tobytes()


def described(layout, summary):
    """Return a summary's numbers under the specification's names."""
    leaves = [_described_leaf(layout, vector) for vector in summary.statistics]
    return {"tallies": summary.tallies.astype(int).tolist(), "leaves": leaves}


def _described_leaf(layout, vector):
    statistics = statistics_of(layout, vector)
    _, sums = linear_sums_of(layout, vector, 0)
    n_groups = count_weights(layout)
    rows = vector[:n_groups].sum()
    leaf = {"rows": vector[:n_groups].astype(int).tolist()}
    if not rows:
        return leaf
    if layout.regression:
        leaf |= {"range": statistics.target_range.tolist(), "mean": sums.weights[1] / rows}
        leaf |= {
            "residuals": vector[1],
            "losses": statistics.hits[:4].tolist(),
            "squares": statistics.hits[4],
        }
    else:
        leaf["hits"] = statistics.hits.round().astype(int).tolist()
    is_numeric = np.diff(layout.first_category) == 0
    leaf["histograms"] = []
    for feature, start in enumerate(layout.first_bin[:-1]):
        used = slice(start, start + int(statistics.used[feature]))
        bins = statistics.counts.reshape(-1, layout.n_classes)[used]
        grid = {
            "width": statistics.widths[feature] * bool(len(bins)),
            "edges": statistics.edges[used].tolist(),
        }
        histogram = (grid if is_numeric[feature] else {}) | {
            "counts": bins[:, :n_groups].astype(int).tolist()
        }
        leaf["histograms"].append(
            histogram | ({"residuals": bins[:, 1].tolist()} if layout.regression else {})
        )
    if layout.linear:
        terms = np.flatnonzero(np.tile(is_numeric, 2))
        totals = sums.totals.reshape(len(sums.weights), -1)[:, terms]
        leaf["origins"] = sums.origins[is_numeric].tolist()
        leaf["totals"] = totals[:n_groups].tolist()
        leaf["products"] = [sums.products[t * (t + 1) // 2 + terms[terms <= t]].tolist() for t in terms]
        if layout.regression:
            leaf["with_target"] = (totals[1] - leaf["mean"] * totals[0]).tolist()
    return leaf


def flattened(value):
    """Return all the numbers in nested lists and dicts, in order."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.zeros(0), *map(flattened, parts)])
    return np.array([value], float)
