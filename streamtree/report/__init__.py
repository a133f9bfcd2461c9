"""Figures, pages and advice, from results and models.

Each `plot_` function returns a matplotlib `Figure`, and leaves pyplot and its settings alone. Those
that take `ax` draw on those axes, if given, and return the figure that holds them. `write_report`
writes a whole page, and `recommend` says which protocol to use.
"""

from streamtree.report.figures.curves import plot_accuracy, plot_disagreement, plot_traffic
from streamtree.report.figures.network import plot_network
from streamtree.report.figures.scores import plot_confusion, plot_evaluation, plot_growth, plot_layers
from streamtree.report.figures.sweeps import plot_sweep
from streamtree.report.figures.totals import plot_cost, plot_spread
from streamtree.report.figures.trees import plot_tree
from streamtree.report.pages.files import write_report
from streamtree.report.recommendation import Recommendation, recommend

__all__ = [
    "Recommendation",
    "plot_accuracy",
    "plot_confusion",
    "plot_cost",
    "plot_disagreement",
    "plot_evaluation",
    "plot_growth",
    "plot_layers",
    "plot_network",
    "plot_spread",
    "plot_sweep",
    "plot_traffic",
    "plot_tree",
    "recommend",
    "write_report",
]
