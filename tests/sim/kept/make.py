"""Write the kept result and sweep of today's formats: `python tests/sim/kept/make.py`.

A folder that exists is left alone. Delete one only while no release has written its format.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamtree.sim import simulate, sweep
from streamtree.sim.results import result
from streamtree.sim.sweeps import journal

KEPT = Path(__file__).resolve().parent
SCENARIO = """version = 3
source = "log.csv"
node = "site"
time = "day"
period = "2d"
topology = "line"
protocols = ["local", "exact"]
settle_periods = 2
"""
PROBES = [{"level": 2.0, "wind": "N"}, {"level": 5.5, "wind": "S"}, {"wind": "N"}]


def write_inputs(folder, more_scenario=""):
    random = np.random.default_rng(0)
    lines = ["day,site,level,wind,flood"]
    for row in range(900):
        level = round(random.uniform(0, 10), 1)
        flood = "yes" if level + random.normal() > 6 else "no"
        lines.append(
            f"2024-03-{1 + row // 45:02},{'abc'[row % 3]},{level},{random.choice(['N', 'S'])},{flood}"
        )
    (folder / "log.csv").write_text("\n".join(lines) + "\n")
    (folder / "scenario.toml").write_text(SCENARIO + more_scenario)


def make_result(folder):
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        made = simulate(Path(scratch, "scenario.toml"), predictions=True)
    # A stored scenario has its source's whole path, which has no place in the repository.
    made = replace(made, scenario=made.scenario.replace(f"{scratch}/", ""))
    made.save(folder / "out")
    expected = [
        {"protocol": protocol, "node": node, "row": row, "shares": tree.predict_proba_one(row)}
        for protocol, trees in made.trees.items()
        for node, tree in trees.items()
        for row in PROBES
    ]
    (folder / "expected.json").write_text(json.dumps(expected))


def make_sweep(folder):
    folder.mkdir()
    write_inputs(folder, "\n[sweep]\nseeds = 2\nradio.loss = [0, 0.2]\n")
    sweep(folder / "scenario.toml", folder / "out", n_jobs=1)


if __name__ == "__main__":
    for name, make in (
        (f"format-{result._FORMAT}", make_result),
        (f"sweep-format-{journal._FORMAT}", make_sweep),
    ):
        if (KEPT / name).exists():
            print(f"{name} exists, and is left alone")
        else:
            make(KEPT / name)
