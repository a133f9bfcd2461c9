"""Show results and trees in a notebook, without importing the package that draws them.

`report` imports the simulator and the trees, so they must not import it. Their `_repr_html_` methods call
`notebook_html` instead, and the top of the package supplies the renderer.
"""

from collections.abc import Callable

_renderer: Callable[[object], str]


def set_renderer(renderer: Callable[[object], str]) -> None:
    """Set the function that turns a result or a tree into HTML."""
    global _renderer
    _renderer = renderer


def notebook_html(value: object) -> str:
    """Return the HTML that a notebook shows for a result, a sweep or a tree."""
    return _renderer(value)
