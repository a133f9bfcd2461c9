"""What a notebook shows for a result, a sweep or a tree."""

from html import escape
from typing import TYPE_CHECKING, Any

from streamtree.report.figures.trees import plot_tree
from streamtree.report.pages.markup import svg
from streamtree.report.pages.simulation import simulation_page
from streamtree.report.pages.sweep import sweep_page

if TYPE_CHECKING:
    from streamtree.sim import Result, Sweep


def result_html(result: "Result") -> str:
    return _in_frame(simulation_page(result))


def sweep_html(sweep: "Sweep") -> str:
    return _in_frame(sweep_page(sweep))


def tree_html(model: Any) -> str:
    # The notebook's theme may be dark.
    return f'<div style="background: white; width: fit-content">{svg(plot_tree, model)}</div>'


def _in_frame(page: str) -> str:
    """In a frame, the page's styles and script touch nothing else."""
    return (
        f'<iframe sandbox="allow-scripts allow-downloads" srcdoc="{escape(page)}" '
        'style="width: 100%; height: 760px; border: 0"></iframe>'
    )
