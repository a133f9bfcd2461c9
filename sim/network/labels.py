"""Learning together when labels are late or scarce: python -m sim.network.labels DATA [PART...]"""

from pathlib import Path

from sim.harness import Table, print_parts
from sim.network.pooled import pooled_percent
from sim.tasks import percent, scores_of, with_cost

PROTOCOLS = "local", "central-packed", "exact"
DELAYS_S = {"bed_exit": 60, "cmapss": 30, "cow_collars": 3600, "uji_wifi": 3600, "WISDM": 300}


def late(data: Path) -> Table:
    yield "task", "delay, s", "last label", *PROTOCOLS
    for task, delay_s in DELAYS_S.items():
        scores = scores_of(data, task, PROTOCOLS, label_delay=f"{delay_s}s")
        yield task, delay_s, percent(scores["local"], "repeat_accuracy"), *map(with_cost, scores.values())


def pooled(data: Path) -> Table:
    yield "task", "pooled boosting, with late labels"
    yield from ((task, pooled_percent(data, task, delay_s)) for task, delay_s in DELAYS_S.items())


def scarce(data: Path) -> Table:
    """The stations, with 5% of their labels."""
    yield "seed", "commonest class", *PROTOCOLS
    for seed in range(3):
        scores = scores_of(data, "stations", PROTOCOLS, labelled=0.05, seed=seed)
        yield seed, percent(scores["local"], "majority_accuracy"), *map(with_cost, scores.values())


if __name__ == "__main__":
    print_parts(__doc__, late, pooled, scarce)
