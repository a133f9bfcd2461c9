"""The network as a map, with nodes coloured by a measure. The page's map uses the same colour scales."""

from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import Colormap, ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from streamtree._errors import InputError
from streamtree._words import counted, digits
from streamtree.report import radios, series, words
from streamtree.report.figures import style
from streamtree.report.figures.map_layout import NAME_SIZE, WIDTH, MapLayout, lay_out, place_names
from streamtree.report.recommendation import recommend

if TYPE_CHECKING:
    from streamtree.sim import Result

MEASURES = {
    "accuracy_so_far": "{} on own rows, so far",
    "accuracy": "recent, on own rows",
    "global_accuracy": "recent, on the network's rows",
    "energy": "energy spent so far",
    "bytes": "bytes sent so far",
    "tree": "model held",
}
_ROWS_A_NODE = 200  # scored rows behind a node's colour, where the run has enough
_TREE_RANKS = ("1st", "2nd", "3rd", "4th", "5th", "others")


class Shading(NamedTuple):
    """One measure of every node, on a scale that all protocols and periods share."""

    values: dict[str, np.ndarray]  # for each protocol, the chosen periods by nodes; NaN where unknown
    norm: Normalize
    colours: Colormap
    ticks: list[float]
    title: str
    measure: str

    def spell(self, value: float) -> str:
        """Spell a value of the measure."""
        if self.measure == "tree":
            return _TREE_RANKS[int(np.clip(round(value), 0, len(_TREE_RANKS) - 1))]
        if self.measure == "energy":
            return words.joules(value)
        if self.measure == "bytes":
            return words.size(value)
        return digits(value, 3) if "mae" in self.measure else words.percent(value)

    @property
    def tick_labels(self) -> list[str]:
        return [self.spell(tick).replace(".0%", "%") for tick in self.ticks]


def measures_of(result: "Result") -> dict[str, str]:
    """Return the measures by which a result's nodes can be coloured, each with its label."""
    aim = result._aim().own
    return {
        name.replace("accuracy", aim.score): label.format(aim.metric.noun) for name, label in MEASURES.items()
    }


def measures_on_page(result: "Result") -> dict[str, str]:
    """Return the measures that the page offers. The cost is energy, or bytes on the ideal link."""
    left_out = "bytes" if radios.is_real(result) else "energy"
    return {name: label for name, label in measures_of(result).items() if name != left_out}


def plot_network(
    result: "Result",
    protocol: str | None = None,
    measure: str = "global_accuracy",
    period: int = -1,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Draw a map of the nodes and links at the end of a period, with each node coloured by a measure.

    A node that is down is a cross. All protocols and periods of a result share one scale, so their maps
    can be compared. Of more than 3,000 nodes, an even spread is drawn, without links.

    Args:
        result: What `simulate` returned.
        protocol: The protocol's name. By default it is the recommended one.
        measure: "global_accuracy" or "accuracy", over the last few periods; "accuracy_so_far"; "bytes" or
            "energy", so far; or "tree", which ranks the models by how many nodes hold them. On the ideal
            link, "energy" counts only traffic.
        period: The period's number. A negative one counts from the end.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=4, protocols=["local", "exact"])
        >>> figure = plot_network(result, "exact", "bytes")
    """
    protocol = protocol or recommend(result).protocol
    n_periods = series.count_periods(result)
    series.check_choice("protocol", protocol, series.protocols_of(result))
    measure = measure.replace("accuracy", result._aim().own.score)
    series.check_choice("measure", measure, measures_of(result))
    if not isinstance(period, Integral) or not -n_periods <= period < n_periods:
        raise InputError(f"there is no period {period!r}: they run from 0 to {n_periods - 1:,}")
    shading = shade(result, measure, np.array([period]))
    layout = lay_out(result)
    values = shading.values[protocol][0, layout.drawn]
    alive = series.by_node(result, protocol, "alive")[period, layout.drawn]
    title = f"{words.shortened(protocol, 30)}, {period_names(result)[period]}"
    if len(layout.nodes) < len(result.positions):
        title += f"\n{len(layout.nodes):,} of {len(result.positions):,} nodes, without links"
    with style.drawing(ax, (7.2, 6.2 * layout.height / WIDTH + 0.5)) as ax:
        scale = ScalarMappable(shading.norm, shading.colours.with_extremes(bad="white"))
        shown = np.where(alive, np.clip(values, shading.norm.vmin, shading.norm.vmax), np.nan)
        _draw_map(ax, layout, scale.to_rgba(shown), alive)
        bar = ax.figure.colorbar(scale, ax.inset_axes((1.0, 0.15, 0.025, 0.7)), label=shading.title)
        bar.set_ticks(shading.ticks, labels=shading.tick_labels, fontsize=9)
        bar.minorticks_off()
        ax.set_title(title, fontsize=11)
    return style.figure_of(ax)


def period_names(result: "Result") -> list[str]:
    """Return a name for each period: its number, and its date if the rows have dates."""
    dates = series.period_dates(result)
    last = max(dates)
    return [
        f"period {period:,}" + (f", {date or f'after {last}'}" if last else "")
        for period, date in enumerate(dates)
    ]


def _draw_map(ax: Axes, layout: MapLayout, fills: np.ndarray, alive: np.ndarray) -> None:
    """Draw the links, the nodes, a cross on each node that is down, and the names that fit."""
    places = layout.places
    size = 2 * layout.radius
    arm = 0.6 * layout.radius
    ax.add_collection(LineCollection(list(places[layout.links]), colors="#c5cbd3", linewidths=0.7, zorder=1))
    nodes = EllipseCollection(size, size, 0, units="xy", offsets=places, offset_transform=ax.transData)
    nodes.set(facecolor=fills, edgecolor=style.INK, linewidth=size / 40, zorder=2)
    ax.add_collection(nodes)
    strokes = [[place - end, place + end] for place in places[~alive] for end in ((arm, arm), (arm, -arm))]
    ax.add_collection(LineCollection(strokes, colors="#b5173a", linewidths=size / 14, zorder=3))
    ax.set(xlim=(0, WIDTH), ylim=(layout.height, 0), aspect="equal")
    ax.set_axis_off()
    points_a_pixel = min(ax.bbox.width / WIDTH, ax.bbox.height / layout.height) * 72 / ax.figure.dpi
    points = max(NAME_SIZE * points_a_pixel, 6)
    names = place_names(layout, points / points_a_pixel)
    for name in names:
        ax.text(name.x, name.y, name.text, ha="center", va="center_baseline", fontsize=points)
    leaders = [np.reshape(name.leader, (2, 2)) for name in names if name.leader]
    ax.add_collection(LineCollection(leaders, colors=style.INK, linewidths=0.6, zorder=3))


def shade(result: "Result", measure: str, periods: np.ndarray) -> Shading:
    """Compute one measure and its colour scale, for every protocol and node in each of `periods`."""
    shader = {"energy": _by_cost, "bytes": _by_cost, "tree": _by_tree}.get(measure, _by_score)
    return shader(result, measure, periods)


def _by_score(result: "Result", measure: str, periods: np.ndarray) -> Shading:
    """Shade by accuracy or error. The scale covers the scores that nodes reach once they have warmed up."""
    rate_name = measure.removesuffix("_so_far")
    if rate_name != measure:
        window = series.count_periods(result)
        start = series.count_busy_periods(result) // 2
        title = measures_of(result)[measure]
    else:
        window = series.window_for(result, measure, _ROWS_A_NODE, each_node=True)
        start = series.count_warm_up_periods(result) + window
        title = f"{words.SCORES[measure]},\nin the last {counted(window, 'period').removeprefix('1 ')}"
    rates = {
        name: series.recent_node_accuracy(result, name, rate_name, window)
        for name in series.protocols_of(result)
    }
    settled = np.concatenate([rate[start:].ravel() for rate in rates.values()])
    known = settled[np.isfinite(settled)]
    low, high = np.quantile(known, [0.02, 0.98]) if len(known) else (0.0, 1.0)
    if result._aim().metric.lower_is_better:
        ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, max(high, 1.1 * low) or 1.0))
        colours = colormaps["viridis_r"]  # light is good, as for accuracy
    else:
        ticks = _tenths(low, high)
        colours = colormaps["viridis"]
    values = {protocol: rate[periods] for protocol, rate in rates.items()}
    return Shading(values, Normalize(ticks[0], ticks[-1]), colours, ticks.tolist(), title, measure)


def _tenths(low: float, high: float) -> np.ndarray:
    """Return at most six ticks, at whole tenths, that span the shares from `low` to `high`."""
    top = max(np.ceil(high * 10), 2)
    tenths = np.arange(min(np.floor(low * 10), top - 2), top + 1)
    if len(tenths) > 6:
        tenths = np.arange(tenths[0] // 2 * 2, top + 2, 2)
    return tenths / 10


def _by_cost(result: "Result", measure: str, periods: np.ndarray) -> Shading:
    """Shade by energy or bytes so far. The scale is logarithmic, as protocols differ so widely."""
    column = "energy_j" if measure == "energy" else measure
    is_partial = measure == "energy" and not radios.is_real(result)
    spent = {
        name: series.by_node(result, name, column).cumsum(axis=0) for name in series.protocols_of(result)
    }
    highest = [totals.max() for totals in spent.values() if totals.any()] or [10.0]
    powers = np.arange(np.floor(np.log10(min(highest))) - 1, np.ceil(np.log10(max(highest))) + 1)
    return Shading(
        {protocol: totals[periods] for protocol, totals in spent.items()},
        LogNorm(10 ** powers[0], 10 ** powers[-1]),
        colormaps["magma_r"],
        (10**powers).tolist(),
        "energy of traffic alone, without listening" if is_partial else MEASURES[measure],
        measure,
    )


def _by_tree(result: "Result", measure: str, periods: np.ndarray) -> Shading:
    """Shade by the model held. Models are ranked by how many nodes hold them, so agreement is one colour."""

    def ranks(trees: np.ndarray) -> np.ndarray:
        _, kinds, counts = np.unique(trees, return_inverse=True, return_counts=True)
        counts[kinds[np.isnan(trees)]] = 0
        return np.minimum(np.argsort(np.argsort(-counts, kind="stable"))[kinds], len(_TREE_RANKS) - 1)

    held = {name: series.trees_held(result, name)[periods] for name in series.protocols_of(result)}
    return Shading(
        {protocol: np.array([ranks(row) for row in trees], float) for protocol, trees in held.items()},
        Normalize(-0.5, len(_TREE_RANKS) - 0.5),
        ListedColormap([*style.COLOURS[: len(_TREE_RANKS) - 1], "#b9c0c9"]),
        list(range(len(_TREE_RANKS))),
        "model held, ranked by how many nodes hold it",
        measure,
    )
