"""Filling the HTML templates, and embedding figures in them as SVG."""

import io
import re
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2
import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure

from streamtree._words import counted, digits, number
from streamtree.report import words

PAGE_NAME = "report.html"
# Text stays text, for the browser to set in its own fonts, and ids are the same on every run.
_SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "streamtree"}
_FIT = "width: var(--width); max-width: 100%"
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped, unless it is `Markup`."""
    return _templates().get_template(template).render(values)


def svg(plot: Callable[..., Figure], *arguments: Any, **keywords: Any) -> Markup:
    """Call `plot`, and return its figure as inline SVG, whatever the user's matplotlib settings."""
    text = io.StringIO()
    with matplotlib.style.context(["default", _SVG_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = plot(*arguments, **keywords)
        figure.savefig(text, format="svg", metadata=_NO_METADATA)
    # An XML prologue, a style sheet for `*`, and ids that each figure repeats have no place in a page.
    body = text.getvalue().partition("</defs>")[2]
    body = re.sub(r'<g id="\w+"', "<g", body)
    width, height = figure.get_size_inches() * 72  # in points
    size = f'viewBox="0 0 {width:g} {height:g}" style="--width: {width * 1.4:.0f}px; {_FIT}"'
    return Markup(f'<svg role="img" stroke-linejoin="round" {size}>{body}')


@cache
def _templates() -> jinja2.Environment:
    """Return the Jinja environment, with the functions that spell numbers and names as filters."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamtree.report.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    spellings = (
        words.percent,
        words.score,
        words.verdict,
        digits,
        words.size,
        words.joules,
        words.days,
        words.shortened,
        number,
        counted,
    )
    templates.filters.update({spell.__name__: spell for spell in spellings})
    return templates
