"""Every protocol beside its rivals: python -m sim.network.rivals DATA [TASK...] [--seeds N]

One table sets each protocol beside two baselines, a network whose tree is one leaf, and a boosted model that
is refit on all past rows and pays nothing to get them. Accuracy is on each node's own rows. An interval is
of 95%, by the bootstrap over stretches of time. DATA holds the files that `TASKS` names.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow.compute as pc
from benchmark_learning import TASKS as SENSOR_TASKS
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from streamtree.data.rows import Rows
from streamtree.models.base import Structure
from streamtree.protocol import Node, Setup
from streamtree.sim import Result, simulate
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

STREAMS = ("sea", "hyperplane", "led", "agrawal", "rbf")
TASKS: dict[str, dict[str, Any]] = {
    **SENSOR_TASKS,
    **{f"{name}-late": SENSOR_TASKS[name] | {"label_delay": "60s"} for name in ("WISDM", "anomalies")},
    **{stream: {"source": stream} for stream in STREAMS},
}
PROTOCOLS = ("local", "central", "central-packed", "consensus", "exact", "sampled", "gossip")
N_STRETCHES = 20
N_RESAMPLES = 2000
REFIT_GROWTH = 1.3
BLOCK_ROWS = 2048


class Baseline(Node):
    """Guesses from the labels that have reached its node, whatever the row."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.counts = np.zeros(setup.n_classes, int)
        self.guess = -1
        self.labels_are_late = False

    def next_guess(self, label: int) -> int:
        raise NotImplementedError

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.predict(X) if self.labels_are_late else self.follow(y)

    def adapt(self, X: np.ndarray, y: np.ndarray) -> None:
        self.labels_are_late = True
        self.follow(y)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.full(len(X), self.guess)

    def follow(self, y: np.ndarray) -> np.ndarray:
        """The guess before each label."""
        guesses = []
        for label in y.tolist():
            guesses.append(self.guess)
            self.counts[label] += 1
            self.guess = self.next_guess(label)
        return np.array(guesses, int)


class Commonest(Baseline):
    name = "commonest class"

    def next_guess(self, label: int) -> int:
        return int(self.counts.argmax())


class Repeat(Baseline):
    name = "last label"

    def next_guess(self, label: int) -> int:
        return label


class Boosted:
    """One model behind all nodes, refit between periods whenever the labelled rows have grown enough.

    It is shown the features of all rows beforehand, only so that it can predict many at once.
    """

    def __init__(self, rows: Rows) -> None:
        self.all_features = rows.X
        self.place_of = {row.tobytes(): place for place, row in enumerate(rows.X)}
        self.is_categorical = np.array([known is not None for known in rows.schema.categories])
        self.n_classes = len(rows.schema.classes)
        self.past: list[tuple[np.ndarray, np.ndarray]] = []
        self.n_rows = 0
        self.n_fitted = 0
        self.period = -1
        self.model: HistGradientBoostingClassifier | None = None
        self.columns = np.zeros(0, int)
        self.blocks: dict[int, np.ndarray] = {}

    def begin_period(self, period: int) -> None:
        if period > self.period and self.n_rows > REFIT_GROWTH * self.n_fitted:
            X, y = map(np.concatenate, zip(*self.past, strict=True))
            self.n_fitted = self.n_rows
            self.columns = np.flatnonzero(~np.isnan(X).all(axis=0))
            self.model = HistGradientBoostingClassifier(
                max_leaf_nodes=15,
                l2_regularization=1.0,
                early_stopping=False,
                categorical_features=self.is_categorical[self.columns],
                random_state=0,
            ).fit(X[:, self.columns], y)
            self.blocks = {}
        self.period = period

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        shares = np.zeros((len(X), self.n_classes))
        if self.model is not None:
            classes = self.model.classes_
            for index, row in enumerate(X):
                block, place = divmod(self.place_of[row.tobytes()], BLOCK_ROWS)
                if block not in self.blocks:
                    rows = self.all_features[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]
                    self.blocks[block] = self.model.predict_proba(rows[:, self.columns])[:, : len(classes)]
                shares[index, classes] = self.blocks[block][place]
        return shares

    def predict(self, X: np.ndarray) -> np.ndarray:
        shares = self.predict_proba(X)
        return np.where(shares.any(axis=1), shares.argmax(axis=1), -1)

    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        self.past.append((X, y))
        self.n_rows += len(y)
        return self.predict(X)

    @property
    def class_factors(self) -> None:
        return None

    def structure(self) -> Structure:
        return Structure(b"", 0)

    def estimator(self) -> None:
        return None


def boosting_on(rows: Rows) -> type[Node]:
    """Nodes whose shared model is boosted. Each has its own correction, like those of any protocol."""
    boosted = Boosted(rows)

    class Boosting(Node):
        name: ClassVar[str] = "boosting on all past rows"

        def _make_replica(self) -> Any:
            return boosted

        def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
            boosted.begin_period(period)
            return self.learn(X, y)

    return Boosting


def runs_of(task: dict[str, Any]) -> Iterator[tuple[str, Result, str]]:
    """For each line of the table: its title, a result, and the protocol in that result."""
    boosting = boosting_on(build_world(make_scenario(task)).rows)
    baselines = simulate(**task, protocols=[Commonest, Repeat], personal=False)
    yield from ((kind.name, baselines, kind.name) for kind in (Commonest, Repeat))
    result = simulate(**task, protocols=[*PROTOCOLS, boosting])
    yield from ((name, result, name) for name in PROTOCOLS)
    yield "exact, one leaf", simulate(**task, protocols=["exact"], tree={"max_depth": 0}), "exact"
    yield boosting.name, result, boosting.name


def by_stretch(result: Result, protocol: str) -> np.ndarray:
    """The rows that were right, and all rows, in stretches of periods that hold about as many each."""
    periods = result.periods.filter(pc.field("protocol") == protocol)
    rows = periods["rows"].to_numpy()
    stretch = N_STRETCHES * (rows.cumsum() - rows) // (rows.sum() + 1)
    return np.array([np.bincount(stretch, counts, N_STRETCHES) for counts in (periods["correct"], rows)])


def with_interval(correct: np.ndarray, rows: np.ndarray, sign: str = "") -> str:
    """A share in percent, from counts by stretch."""
    drawn = np.random.default_rng(0).integers(len(rows), size=(N_RESAMPLES, len(rows)))
    shares = 100 * correct[drawn].sum(axis=1) / rows[drawn].sum(axis=1)
    low, high = np.quantile(shares, [0.025, 0.975])
    return f"{100 * correct.sum() / rows.sum():{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def lines_of(task: dict[str, Any], n_seeds: int) -> Iterator[list[str]]:
    counts: dict[str, Any] = {}
    figures: dict[str, list[dict[str, Any]]] = {}
    for seed in range(n_seeds):
        for title, result, protocol in runs_of(task | {"seed": seed}):
            # Seeds are summed within a stretch, since on a file they all see the same rows.
            counts[title] = counts.get(title, 0) + by_stretch(result, protocol)
            figures.setdefault(title, []).append(result.to_dict()["protocols"][protocol])
    local_correct, _ = counts["local"]
    for title, (correct, rows) in counts.items():
        macro_f1, overall, cost = (
            np.mean([run[key] for run in figures[title]]) for key in ("macro_f1", "global_accuracy", "bytes")
        )
        gain = "" if title == "local" else with_interval(correct - local_correct, rows, "+")
        kilobytes = f"{cost / 1000:,.0f}" if cost else ""
        yield [
            title,
            with_interval(correct, rows),
            gain,
            f"{macro_f1:.2f}",
            f"{100 * overall:.1f}",
            kilobytes,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.tasks if name not in TASKS]:
        parser.error(f"there is no task {unknown[0]!r}; choose from {', '.join(TASKS)}")
    logging.getLogger("streamtree").setLevel(logging.ERROR)  # each run would warn of the same things
    header = ["task", "method", "accuracy", "less local's", "macro F1", "global accuracy", "kB"]
    print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    for name in arguments.tasks:
        task = TASKS[name]
        if name not in STREAMS:
            task = task | {"source": arguments.data / task["source"]}
        with threadpool_limits(1):
            for number, line in enumerate(lines_of(task, arguments.seeds)):
                print("|", " | ".join(["" if number else name, *line]), "|", flush=True)


if __name__ == "__main__":
    main()
