"""Writes vectors.json. Run it only when the wire version rises: python -m tests.export.wire.make_vectors"""

import json
import re
from pathlib import Path

import numpy as np

from streamtree.data.rows import Schema
from streamtree.models.decider import Pace
from streamtree.models.messages import Update, encode
from streamtree.models.tree.changes import Rest
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import agreed_terms, fingerprint
from streamtree.protocol.wire.envelope import WIRE_VERSION
from tests.export.wire.nodes import PythonNode, described

VECTORS = Path(__file__).with_name("vectors.json")
FEATURES = ("level", "wind", "température"), (None, ("N", "E", "S"), None)
CLASSES = ("dry", "damp", "wet")
DEPLOYMENTS = {
    name: Deployment(Schema(*FEATURES, classes, regression=not classes), 2, settings=settings, name="orchard")
    for name, classes, settings in [
        ("linear leaves", CLASSES, {"class_weight": "balanced"}),
        ("naive Bayes", CLASSES, {"leaf_prediction": "nba"}),
        ("a number", (), {}),
    ]
}


def made_up_rows(random, n_rows, deployment, offset=1000.0, scale=1.0):
    """Return rows with gaps, a fill value and a rare class, whose readings are 32-bit floats."""
    level, heat = random.normal(size=(2, n_rows))
    wind = random.integers(0, 3, n_rows)
    y = np.where(wind == 1, -level, level) + np.abs(heat) + random.normal(0, 0.2, n_rows)
    X = np.column_stack([scale * level, wind, np.round(offset + 8 * (heat + level / 2))])
    X[random.random(X.shape) < 0.05] = np.nan
    X[random.random(n_rows) < 0.03, 2] = -9999
    if deployment.schema.classes:
        return X.astype(np.float32).astype(float), np.digitize(y, [0.8, 3.0]).astype(np.int32)
    return X.astype(np.float32).astype(float), (scale * (50 + y)).astype(np.float32).astype(float)


def grow(root, batches):
    """Let a root learn some batches of rows, and yield each update once it has applied it."""
    replica = root.replica
    for period, (X, y) in enumerate(batches):
        root.learn(X, y)
        update = replica.decider.decide(replica.summarise(replica.keys), period, Pace(False, 8)).update
        replica.apply(update)
        yield update


def vector_for(deployment):
    random = np.random.default_rng(0)
    root = PythonNode(deployment)
    replica = root.replica
    updates = []

    def note(update):
        keys = [f"{key:016x}" for key in replica.keys]
        updates.append({"message": encode(update).hex(), "version": replica.version, "keys": keys})

    for update in grow(root, (made_up_rows(random, 500, deployment) for _ in range(40))):
        if not update.is_empty:
            note(update)
        if (len(replica.keys) >= 3 and replica.keyed.trunk) or len(replica.keys) >= 4:
            break
    for period, is_resting in (50, True), (51, False):
        update = Update.of(replica.version, period, 0, [Rest(replica.keys[0], is_resting)])
        replica.apply(update)
        note(update)

    node = PythonNode(deployment)
    node.restore(root.snapshot())
    X, y = made_up_rows(random, 12, deployment)
    vector = {
        "terms": agreed_terms(ExactNode, deployment),
        "fingerprint": fingerprint(ExactNode, deployment),
        "updates": updates,
        "snapshot": root.snapshot().hex(),
        "rows": X.tolist(),
        "labels": y.tolist(),
        "predictions": node.predict(X).reshape(len(X), -1).tolist(),
        "summaries": [],
    }
    # The second summary has grids, and the third has an edge that needs 64 bits.
    wide = X[:1] + np.array([0.1, 0, 0])
    for rows in (X, y), made_up_rows(random, 150, deployment), (wide, y[:1]):
        node = PythonNode(deployment)
        node.restore(root.snapshot() if rows[0] is not wide else node.snapshot())
        node.learn(*rows)
        payload = node.write()
        summary = node.decode(payload, len(node.replica.own.tallies()), len(node.replica.keys))
        vector["summaries"].append({"bytes": payload.hex(), **described(node.layout, summary)})
    return vector


def _shortened(value):
    if isinstance(value, dict):
        return {name: _shortened(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_shortened, value))
    if isinstance(value, float):
        return None if np.isnan(value) else float(f"{value:.10g}")
    return value


if __name__ == "__main__":
    vectors = {"wire_version": WIRE_VERSION, **{name: vector_for(d) for name, d in DEPLOYMENTS.items()}}
    text = json.dumps(_shortened(vectors), indent=1, ensure_ascii=False)
    # A list of numbers, or of such lists, takes one line.
    text = re.sub(r"\[[^{}\"]*\]", lambda found: "".join(found[0].split()).replace(",", ", "), text)
    VECTORS.write_text(text + "\n", encoding="utf-8")
