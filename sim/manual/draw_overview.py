"""Draw the README's picture: python -m sim.manual.draw_overview docs/overview.png"""

import argparse

from matplotlib.figure import Figure

from streamtree.report import plot_accuracy, plot_cost, plot_network
from streamtree.sim import simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    picture = parser.parse_args().picture

    result = simulate(
        "sea",
        rows=100_000,
        nodes=25,
        protocols=["local", "central-packed", "consensus", "exact"],
        sharing="feature-skew",
        drift="abrupt",
        adaptive=True,
        loss=0.1,
        faults=[{"kind": "crash", "at": 50, "share": 0.12}],
    )
    figure = Figure(figsize=(12.5, 4.4), layout="constrained")
    figure.get_layout_engine().set(wspace=0.06, w_pad=0.1, h_pad=0.08)
    network, curves, cost = figure.subplots(1, 3, width_ratios=[1.05, 1.1, 1])
    plot_network(result, "exact", "bytes", ax=network)
    network.set_anchor("N")
    plot_accuracy(result, ax=curves)
    plot_cost(result, ax=cost)
    titles = {network: "Bytes sent under exact", curves: "Accuracy over time", cost: "Accuracy against bytes"}
    for ax, title in titles.items():
        ax.set_title(title, fontsize=12, fontweight="bold", pad=18)
    figure.supxlabel(
        "25 sensors share 100,000 rows of SEA, each mostly from its own range of one feature. "
        "A tenth of the frames are lost, three nodes die, and the concept drifts.",
        fontsize=10,
        color="#66717f",
    )
    figure.savefig(picture, dpi=116, metadata={"Software": None})


if __name__ == "__main__":
    main()
