"""Figures, HTML pages and advice, made from results and models.

`write_report` writes a whole page, and `recommend` says which protocol to use. Each `plot_` function returns
a matplotlib `Figure`, and leaves pyplot and its settings alone. In regression, a figure that would show an
accuracy shows the mean absolute error, and its `measure` may be named either way ("accuracy" or "mae").
"""

from typing import TYPE_CHECKING

from streamtree._lazy import lazy_names

if TYPE_CHECKING:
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

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "Recommendation": "recommendation",
        "plot_accuracy": "figures.curves",
        "plot_confusion": "figures.scores",
        "plot_cost": "figures.totals",
        "plot_disagreement": "figures.curves",
        "plot_evaluation": "figures.scores",
        "plot_growth": "figures.scores",
        "plot_layers": "figures.scores",
        "plot_network": "figures.network",
        "plot_spread": "figures.totals",
        "plot_sweep": "figures.sweeps",
        "plot_traffic": "figures.curves",
        "plot_tree": "figures.trees",
        "recommend": "recommendation",
        "write_report": "pages.files",
    },
)
