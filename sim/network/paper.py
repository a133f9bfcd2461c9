"""The paper's experiment, on 50,000 drifting rows: python -m sim.network.paper docs/benchmarks/paper.png"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from streamtree.sim import simulate

STREAMS = {"hyperplane": "Hyperplane", "sea": "SEA", "led": "LED"}
LINES = {
    "central": ("central tree", "#222222"),
    "consensus-printed": ("DHT as printed", "#CC79A7"),
    "consensus": ("DHT, corrected", "#E69F00"),
    "exact": ("exact", "#0072B2"),
    "local": ("local", "#009E73"),
}
N_PERIODS, PERIODS_A_POINT, PERIOD_ROWS = 100, 4, 500


def curves(
    stream: str, protocols: list[str], adaptive: bool, drift: str, n_seeds: int
) -> dict[str, np.ndarray]:
    """For each protocol, percent right by seed and stretch of rows."""
    results = [
        simulate(stream, protocols=protocols, drift=drift, adaptive=adaptive, seed=s) for s in range(n_seeds)
    ]
    return {
        name: 100
        * np.array(
            [
                r.periods.filter(pc.field("protocol") == name)["accuracy"][:N_PERIODS].to_numpy()
                for r in results
            ]
        )
        .reshape(n_seeds, -1, PERIODS_A_POINT)
        .mean(axis=2)
        for name in protocols
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--drift", default="mixed")
    arguments = parser.parse_args()

    figure = Figure(figsize=(12, 6.4), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True, sharey="col")
    rows = PERIOD_ROWS * np.arange(PERIODS_A_POINT, N_PERIODS + 1, PERIODS_A_POINT) / 1000
    print(f"| stream | trees | {' | '.join(LINES)} |\n|{' --- |' * (len(LINES) + 2)}")
    for (stream, title), column in zip(STREAMS.items(), grid.T, strict=True):
        for adaptive, axes in zip((False, True), column, strict=True):
            # Nodes that do not agree on one tree cannot pool its errors.
            protocols = [name for name in LINES if not (adaptive and name == "consensus-printed")]
            cells, form = dict.fromkeys(LINES, ""), "adaptive" if adaptive else "plain"
            for name, percent in curves(
                stream, protocols, adaptive, arguments.drift, arguments.seeds
            ).items():
                (label, colour), mean, spread = LINES[name], percent.mean(axis=0), percent.std(axis=0)
                axes.plot(rows, mean, color=colour, label=label, linewidth=1.4)
                axes.fill_between(rows, mean - spread, mean + spread, color=colour, alpha=0.15, linewidth=0)
                cells[name] = f"{percent.mean():.2f} ± {percent.mean(axis=1).std():.2f}"
            axes.set_title(f"{title}, {form} trees", loc="left")
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
            print(f"| {stream} | {form} | {' | '.join(cells.values())} |", flush=True)
    figure.supxlabel(f"thousand rows, over 20 nodes, with {arguments.drift} drift", fontsize="medium")
    figure.supylabel(
        f"accuracy, % (mean and standard deviation of {arguments.seeds} seeds)", fontsize="medium"
    )
    figure.legend(handles=grid[0, 0].lines, loc="outside upper center", ncols=len(LINES), frameon=False)
    figure.savefig(arguments.picture, dpi=90)


if __name__ == "__main__":
    main()
