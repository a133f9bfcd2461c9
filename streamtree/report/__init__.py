"""Pictures and pages. Each `plot_` function returns a matplotlib figure, and leaves pyplot alone."""

from streamtree.report.curves import plot_accuracy, plot_disagreement, plot_traffic
from streamtree.report.files import write_report
from streamtree.report.network import plot_network
from streamtree.report.recommendation import Recommendation, recommend
from streamtree.report.scores import plot_confusion, plot_evaluation, plot_growth, plot_layers
from streamtree.report.sweeps import plot_sweep
from streamtree.report.totals import plot_cost, plot_spread
from streamtree.report.trees import plot_tree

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
