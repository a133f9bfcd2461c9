"""Learning together when labels are late or scarce: python -m sim.network.labels DATA [PART...]"""

from pathlib import Path

from sim.harness import Table, print_parts
from sim.tasks import percent, scores_of, with_cost

PROTOCOLS = "local", "central-packed", "exact"
DELAYS = {"bed_exit": "60s", "cmapss": "30s", "cow_collars": "1h", "uji_wifi": "1h", "WISDM": "300s"}


def late(data: Path) -> Table:
    yield "task", "delay", "last label", *PROTOCOLS
    for task, delay in DELAYS.items():
        scores = scores_of(data, task, PROTOCOLS, label_delay=delay)
        yield task, delay, percent(scores["local"], "repeat_accuracy"), *map(with_cost, scores.values())


def scarce(data: Path) -> Table:
    """The stations, with 5% of their labels."""
    yield "seed", "commonest class", *PROTOCOLS
    for seed in range(3):
        scores = scores_of(data, "stations", PROTOCOLS, labelled=0.05, seed=seed)
        yield seed, percent(scores["local"], "majority_accuracy"), *map(with_cost, scores.values())


if __name__ == "__main__":
    print_parts(__doc__, late, scarce)
