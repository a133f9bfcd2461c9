"""The protocols on real radios, and under loss and budgets: python -m sim.network.stress DATA [PART...]"""

from pathlib import Path
from typing import Any

from sim.harness import Table, print_parts
from sim.tasks import GRENOBLE_FILE, scores_of, with_cost

# Each node sees mostly one class, so the global accuracy shows whether what others learned got through.
SKEWED = {"rows": 30_000, "sharing": "label-skew", "sink": 0}


def radios(data: Path) -> Table:
    """Global accuracy, kilobytes and the first battery's life in days, on SEA."""
    protocols = "local", "central-packed", "consensus", "exact", "gossip"
    field = {"topology": "star", "period_s": 3600}
    settings: dict[str, dict[str, Any]] = {
        "802.15.4": {"radio": "802.15.4"},
        "802.15.4, always listening": {"radio": "802.15.4", "listening": "always"},
        "LoRa SF7, hourly star": {"radio": "lora", **field},
        "LoRa SF12, hourly star": {"radio": {"preset": "lora", "spreading_factor": 12}, **field},
    }
    yield "radio", *protocols
    for name, setting in settings.items():
        rows = scores_of(data, "sea", protocols, **SKEWED, **setting).values()
        yield name, *(f"{with_cost(row, 'global_accuracy')} / {row['lifetime_days']:,.0f} d" for row in rows)


def trouble(data: Path) -> Table:
    """Global accuracy and kilobytes on Agrawal, where a tree must keep growing to do well."""
    protocols = "central-packed", "consensus", "exact"
    awake = {"radio": "802.15.4", "listening": "always"}
    settings: dict[str, dict[str, Any]] = {
        "none": {},
        "30% loss, in bursts of 20 frames": {"radio": {"loss": 0.3, "burst_frames": 20}},
        "a fifth of the nodes crash": {"faults": [{"kind": "crash", "share": 0.2, "at": 30.3}]},
        "clocks at random offsets": {"clocks": {"offset_s": 1e6, "drift_ppm": 50}},
        "802.15.4, always listening, 30% loss": {**awake, "loss": 0.3},
        "Grenoble's 50 measured nodes": {"topology": data / GRENOBLE_FILE, "sink": None},
    }
    yield "trouble", *protocols
    for name, setting in settings.items():
        rows = scores_of(data, "agrawal", protocols, **SKEWED | setting).values()
        yield name, *(with_cost(row, "global_accuracy") for row in rows)


def budgets(data: Path) -> Table:
    """Global accuracy and kilobytes on the stations, with a budget of bytes for each node and period."""
    protocols = "consensus", "exact", "sampled", "gossip"
    yield "budget", *protocols
    for budget in 30, 85:
        rows = scores_of(data, "stations", protocols, budget=budget).values()
        yield budget, *(with_cost(row, "global_accuracy") for row in rows)


if __name__ == "__main__":
    print_parts(__doc__, radios, trouble, budgets)
