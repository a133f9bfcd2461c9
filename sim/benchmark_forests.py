"""The Hoeffding forests beside river's and MOA's adaptive random forests, and in the network.

    python sim/benchmark_forests.py DATA_FOLDER [--moa-jar moa.jar] [--peers FILE] [--only PART...]

The parts are classes, numbers and network. The peers take minutes, so `--peers` keeps their results in a
JSON file, and runs only those that it lacks. For the jar, see benchmark_streams.py.
"""

import json
from functools import partial

import numpy as np
from benchmark_streams import moa, row_by_row, six_sources
from river.forest import ARFClassifier

from streamtree.data.sources import load_rows

INDIA = "india_air/tomorrow.csv.gz"
# A pass over fewer rows than this is run twice, so that the JVM is warm.
WARM_ROWS = 30_000


def seven_sources(folder):
    """Each source's name, numeric columns and labels. The built-in streams drift."""
    for name, [(X, y)] in six_sources(folder, seeds=1, drift="mixed"):
        yield name, X, y
    rows = load_rows(folder / INDIA, label="BucketTomorrow", time="Date", drop=["AQITomorrow", "City"])
    yield (
        "India",
        np.ascontiguousarray(rows.X[:, [known is None for known in rows.schema.categories]]),
        rows.y,
    )


def kept(options, key, measure):
    """A peer's figures from the file of `--peers`, to which they are added if they are new."""
    known = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    if key not in known:
        known[key] = measure()
        if options.peers:
            options.peers.write_text(json.dumps(known, indent=1))
    return known[key]


def class_peers(options, name, X, y):
    """Each peer's accuracy and rows a CPU second."""
    peers = {
        "river": kept(options, f"river, {name}", partial(row_by_row, partial(ARFClassifier, seed=0), X, y))
    }
    if options.moa_jar:
        passes = 2 if len(y) < WARM_ROWS else 1
        run = partial(moa, options.moa_jar, "meta.AdaptiveRandomForest -s 10", X, y, passes)
        peers["MOA"] = kept(options, f"MOA, {name}", run)
    return peers
