"""What all figures share: their look, their colours, and the care that keeps users' text literal."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from streamtree.report.series import spaced
from streamtree.report.words import shortened, width
from streamtree.sim.results.choice import is_error

INK = "#1d2733"
MUTED = "#66717f"
FAINT = "#dfe3e8"
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_PROTOCOL_COLOURS = {
    "local": "#7b8491",
    "central": "#e69f00",
    "central-packed": "#d55e00",
    "consensus": "#009e73",
    "consensus-printed": "#cc79a7",
    "exact": "#0072b2",
    "sampled": "#56b4e9",
    "gossip": "#6f42c1",
}
_MOST_DOTS = 200
_SPARE_COLOURS = ("#8c564b", "#b5173a", "#76790f", "#000000")
_CHINESE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "Noto Sans SC",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
    "Droid Sans Fallback",
    "PingFang SC",
    "Hiragino Sans GB",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "SimHei",
)


class NotebookFigure(Figure):
    """A figure that a notebook can display, although it was not made through pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def drawing(ax: Axes | None, size: tuple[float, float] = (6.0, 3.7)) -> Iterator[Axes]:
    """Yield the caller's axes, or a new figure's, in the package's style. Then make their text literal."""
    if ax is None:
        ax = NotebookFigure(figsize=size, layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(MUTED)
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=9)
    ax.set_axisbelow(True)
    ax.grid(axis="y", color=FAINT, linewidth=0.6)
    yield ax
    make_literal(ax)


def figure_of(ax: Axes) -> Figure:
    """Return the top-level figure that holds these axes."""
    # The second step leads from a subfigure to the whole, and from the whole to itself.
    return ax.figure.figure


def make_literal(artist: Artist) -> None:
    """Keep `$x$` from being read as a formula, and give Chinese a font where the machine has one."""
    texts = artist.findobj(Text)
    # All get the font or none does, as a new tick copies it from the first.
    wide = any(width(text.get_text()) > len(text.get_text()) for text in texts)
    for text in texts:
        families = dict.fromkeys([*text.get_fontfamily(), *(_chinese_font() if wide else ())])
        text.set(parse_math=False, usetex=False, fontfamily=list(families))


@cache
def _chinese_font() -> list[str]:
    """Return the name of one installed Chinese font in a list, or an empty list."""
    installed = set(font_manager.get_font_names())
    return [name for name in _CHINESE_FONTS if name in installed][:1]


def protocol_colours(protocols: Sequence[str]) -> dict[str, str]:
    """Return a colour for each protocol. A built-in one has the same colour in every figure."""
    spare = cycle(_SPARE_COLOURS)
    return {name: _PROTOCOL_COLOURS.get(name) or next(spare) for name in protocols}


def add_legend(ax: Axes, handles: dict[str, Any]) -> None:
    """Add a legend under the axes, where it hides no data."""
    legend = ax.legend(
        handles.values(),
        ["?"] * len(handles),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=3.6,
        ncols=5 if sum(map(len, handles)) < 42 else 3,
        frameon=False,
        fontsize=9,
        handlelength=1.6,
        columnspacing=1.4,
    )
    # Set afterwards, as matplotlib before 3.10 drops a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set_text(shortened(label, 28))


def set_aside(artist: Any, right: float, up: float) -> None:
    """Shift an artist by some points on paper, whatever the axes' scales."""
    artist.set_transform(offset_copy(artist.get_transform(), figure_of(artist.axes), right, up, "points"))


def slant(crowded: bool) -> dict[str, Any]:
    """Return the text properties that tilt an x axis's labels if they are `crowded`."""
    return {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}


def dot_strip(ax: Axes, level: int, values: np.ndarray, colour: str, bar_at: float) -> None:
    """Draw values as a row of dots at height `level`, with a bar at `bar_at`. Many values are thinned out."""
    dots = np.sort(values)[spaced(len(values), _MOST_DOTS)]
    # Steps of the golden ratio scatter the dots evenly, and the same way each time.
    offsets = ((np.arange(len(dots)) * 0.618 + 0.5) % 1 - 0.5) * 0.5
    ax.plot(dots, level + offsets, "o", color=colour, markersize=5, alpha=0.6, markeredgewidth=0)
    ax.vlines(bar_at, level - 0.35, level + 0.35, color=INK, linewidth=1.2)


def row_axis(ax: Axes, names: Sequence[str]) -> None:
    """Label the y axis with one name for each row, from the top, for a horizontal chart."""
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.set_yticks(range(len(names)), [shortened(name, 20) for name in names])
    ax.grid(axis="y", visible=False)
    ax.grid(axis="x", color=FAINT, linewidth=0.6)


def percent_axis(axis: Axis, label: str) -> None:
    """Label an axis, and show its ticks as percentages."""
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    axis.set_label_text(label)


def score_axis(axis: Axis, label: str, measure: str) -> None:
    """Label an axis, and show its ticks as percentages or, for an error, in the label's unit."""
    percent_axis(axis, label)
    if is_error(measure):
        axis.set_major_formatter(lambda error, _: f"{error:,.6g}")


def amount_axis(axis: Axis, label: str, spell: Any) -> None:
    """Label an axis, and spell its ticks with `spell`, such as `1.5 MB`."""
    axis.set_major_formatter(lambda value, _: spell(value))
    axis.set_minor_locator(NullLocator())
    axis.set_label_text(label)
