"""What a notebook shows for a result, a sweep or a tree."""

from html import escape
from typing import Any

from streamtree.report.figures.trees import plot_tree
from streamtree.report.pages.markup import svg
from streamtree.report.pages.simulation import simulation_page
from streamtree.report.pages.sweep import sweep_page
from streamtree.sim import Result, Sweep


def html_of(value: Any) -> str:
    """Return the page of a result or a sweep, or the picture of a tree, as HTML for a notebook's cell."""
    if isinstance(value, Result):
        return _in_frame(simulation_page(value))
    if isinstance(value, Sweep):
        return _in_frame(sweep_page(value))
    # The picture has dark ink, and the notebook's theme may be dark too.
    return f'<div style="background: white; width: fit-content">{svg(plot_tree, value)}</div>'


def _in_frame(page: str) -> str:
    """Wrap a page in an iframe, so that its styles and scripts cannot affect the notebook."""
    return (
        f'<iframe sandbox="allow-scripts allow-downloads" srcdoc="{escape(page)}" '
        'style="width: 100%; height: 760px; border: 0"></iframe>'
    )
