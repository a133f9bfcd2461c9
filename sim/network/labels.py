"""Late and scarce labels, and forecasts: python -m sim.network.labels DATA [PART...]"""

from pathlib import Path
from typing import Any

import numpy as np

from sim.harness import Table, print_parts
from sim.network.pooled import pooled_percent
from sim.tasks import FILES, every_fourth_node, kilobytes, percent, scores_of, settings_of, with_cost
from streamtree.sim import simulate
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

PROTOCOLS = "local", "central-packed", "exact"
DELAYS_S = {"bed_exit": 60, "cmapss": 30, "cow_collars": 3600, "uji_wifi": 3600, "WISDM": 300}
SEEDS = range(3)
FORECASTS = "stations, MaxTemp", "India, AQI ahead"
_MONTH_S = 30 * 86_400
# The other tasks' labels come four periods late.
_OTHER_DELAYS = {"anomalies": "240s"}


def _mean_scores(data: Path, task: str, protocols: Any, **settings: Any) -> dict[str, Any]:
    """Return each protocol's row of the summary, with its numbers averaged over the seeds."""
    runs = [scores_of(data, task, protocols, seed=seed, **settings) for seed in SEEDS]
    return {
        name: {key: np.mean([run[name][key] or 0 for run in runs]) for key in row if key != "protocol"}
        for name, row in runs[0].items()
    }


def _spelled(scores: dict[str, Any], prefix: str = "") -> str:
    """Format an error, or else an accuracy in percent."""
    return f"{scores[prefix + 'mae']:.4g}" if "mae" in scores else percent(scores, prefix + "accuracy")


def late(data: Path) -> Table:
    """Accuracy on own rows, and kilobytes, as means of three seeds."""
    yield "task", "delay, s", "last label", *PROTOCOLS
    for task, delay_s in DELAYS_S.items():
        scores = _mean_scores(data, task, PROTOCOLS, label_delay=f"{delay_s}s")
        yield task, delay_s, percent(scores["local"], "repeat_accuracy"), *map(with_cost, scores.values())


def pooled(data: Path) -> Table:
    yield "task", "pooled boosting, with late labels"
    yield from ((task, pooled_percent(data, task, delay_s)) for task, delay_s in DELAYS_S.items())


def scarce(data: Path) -> Table:
    """The stations, with 5% of their labels."""
    yield "seed", "commonest class", *PROTOCOLS
    for seed in SEEDS:
        scores = scores_of(data, "stations", PROTOCOLS, labelled=0.05, seed=seed)
        yield seed, percent(scores["local"], "majority_accuracy"), *map(with_cost, scores.values())


def quarter(data: Path) -> Table:
    """Every fourth node has labels. The score is at the others, with kilobytes, as means of three seeds."""
    yield "task", *PROTOCOLS[1:]
    for task in ("bed_exit", "cmapss", "purpleair", "camels"):
        scores = _mean_scores(data, task, PROTOCOLS[1:], labelled_nodes=every_fourth_node(data, task))
        yield task, *(f"{_spelled(row, 'unlabelled_')} / {kilobytes(row)}" for row in scores.values())


def harm(data: Path) -> Table:
    """Whether a node's own correction, or sharing, ever does harm, on own rows and with one seed."""
    yield "task", "labels", "local", "exact", "exact, no correction", "within 0.5 points, or 2%"
    for task in FILES:
        delay = f"{DELAYS_S[task]}s" if task in DELAYS_S else _OTHER_DELAYS.get(task, "28d")
        for labels, settings in {
            "prompt": {},
            "late": {"label_delay": delay},
            "5%": {"labelled": 0.05},
        }.items():
            local, exact = scores_of(data, task, ["local", "exact"], **settings).values()
            [plain] = scores_of(data, task, ["exact"], personal=False, **settings).values()
            if "mae" in exact:
                is_near = exact["mae"] <= 1.02 * min(local["mae"], plain["mae"])
            else:
                is_near = exact["accuracy"] >= max(local["accuracy"], plain["accuracy"]) - 0.005
            yield task, labels, *map(_spelled, (local, exact, plain)), "yes" if is_near else "NO"


def forecasts(data: Path) -> Table:
    """The mean absolute error of a day's forecast beside persistence, on rows with a present value."""
    yield "task", "when", "rows", "persistence", "local", "exact"
    for task in FORECASTS:
        settings = settings_of(data, task)
        rows = build_world(make_scenario(settings)).rows
        present = rows.X[:, rows.schema.features.index(settings["label"])]
        made = simulate(**settings, protocols=["local", "exact"], predictions=True).predictions
        errors = np.abs(np.vstack([present, made["predicted"].to_numpy().reshape(2, -1)]) - rows.y)
        is_known = ~np.isnan(errors[0])
        # The first month begins with the first row that can be scored. Each node has a first month too.
        began_s = np.full(len(rows.node_names), np.inf)
        np.minimum.at(began_s, rows.node[is_known], rows.time_s[is_known])
        is_first = rows.time_s < began_s.min() + _MONTH_S
        spans = {
            "the first month": is_first,
            "after it": ~is_first,
            "each node's first month": rows.time_s < began_s[rows.node] + _MONTH_S,
        }
        for when, span in spans.items():
            scored = errors[:, span & is_known]
            yield task, when, f"{scored.shape[1]:,}", *(f"{error:.4g}" for error in scored.mean(axis=1))


if __name__ == "__main__":
    print_parts(__doc__, late, pooled, scarce, quarter, harm, forecasts)
