"""Write the made-up k7 trace of trace.toml: python -m sim.scenarios.make_trace sim/scenarios/orchard.k7

Twelve motes stand in a grid. Each direction of a link has a margin that falls with distance, differs from
the way back, and dips in the night's dew. A logistic curve turns the margin into a delivery ratio.
"""

import json
import sys
from datetime import datetime, timedelta
from itertools import permutations
from pathlib import Path

import numpy as np

START = datetime(2025, 6, 1)
HOURS = range(0, 24, 3)
CHANNEL = 26
PLACES_M = [(22.0 * column, 22.0 * row) for row in range(3) for column in range(4)]
HALF_LOST_DBM = -93.0


def trace_lines(seed: int = 0) -> list[str]:
    random = np.random.default_rng(seed)
    rows = []
    for source, target in permutations(range(len(PLACES_M)), 2):
        distance_m = np.linalg.norm(np.subtract(PLACES_M[source], PLACES_M[target]))
        mean_dbm = -45 - 30 * np.log10(distance_m) + random.normal(0, 1.5)
        if mean_dbm < HALF_LOST_DBM - 2:
            continue
        for hour in HOURS:
            dbm = mean_dbm - 2 * np.cos(2 * np.pi * (hour - 4) / 24) + random.normal(0, 1)
            delivery = 1 / (1 + np.exp((HALF_LOST_DBM - dbm) / 1.5))
            time = (START + timedelta(hours=hour)).isoformat()
            rows.append(f"{time},{source},{target},{CHANNEL},{dbm:.1f},{delivery:.2f}")
    header = {
        "location": "made up by sim/make_trace.py",
        "start_date": START.isoformat(),
        "stop_date": (START + timedelta(days=1)).isoformat(),
        "node_count": len(PLACES_M),
        "channels": [CHANNEL],
    }
    return [json.dumps(header), "datetime,src,dst,channel,mean_rssi,pdr", *sorted(rows)]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(trace_lines()) + "\n")
