"""Numbers, units and names, spelled for pages, figures and the terminal."""

import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

from streamtree._words import digits
from streamtree.sim.results.choice import is_error

_PREFIXES = (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3), ("µ", 1e-6))

SCORES = {
    "global_accuracy": "accuracy on the network's rows",
    "accuracy": "accuracy on a node's own rows",
    "global_mae": "mean absolute error on the network's rows",
    "mae": "mean absolute error on a node's own rows",
}


class Verdict(NamedTuple):
    """A sentence on how a model does against a baseline, and whether the model wins."""

    text: str
    is_win: bool


def percent(share: float | None, decimals: int = 1) -> str:
    """Spell a share such as `83.7%`, or a dash if it is unknown."""
    return "–" if share is None else f"{share:.{decimals}%}"


def score(value: float | None, measure: str, decimals: int = 1) -> str:
    """Spell a value of the summary's column `measure`: an error in the label's unit, or else a percentage."""
    if value is None or not is_error(measure):
        return percent(value, decimals)
    return digits(value)


def verdict(value: float | None, measure: str) -> str:
    """Describe a model by its score, such as `83.7% accurate` or `off by 2.214`."""
    return f"off by {score(value, measure)}" if is_error(measure) else f"{percent(value)} accurate"


def against_baselines(
    value: float | None, baselines: Mapping[str, float | None], measure: str
) -> Verdict | None:
    """Compare a model's score with the strongest of some baselines, which are given by description.

    >>> against_baselines(0.72, {"guessing": 0.5, "repeating the last label": 0.8}, "accuracy").text
    'The model loses to the best baseline, repeating the last label (80.0%), by 8.0 points.'
    """
    known = {name: other for name, other in baselines.items() if other is not None}
    if value is None or not known:
        return None
    sign = -1 if is_error(measure) else 1
    name = max(known, key=lambda name: sign * known[name])
    lead = sign * (value - known[name])
    baseline = f"the {'best ' * (len(baselines) > 1)}baseline, {name} ({score(known[name], measure)})"
    if score(value, measure) == score(known[name], measure):
        return Verdict(f"The model only ties with {baseline}.", is_win=False)
    if not is_error(measure):
        gap = f"{100 * abs(lead):.{1 if abs(lead) >= 0.001 else 2}f} points"
    elif known[name]:
        direction = "lower" if lead > 0 else "higher"
        gap = f"{digits(abs(lead), 3)}: its error is {abs(lead) / known[name]:,.1%} {direction}"
    else:
        gap = digits(abs(lead), 3)
    return Verdict(f"The model {'beats' if lead > 0 else 'loses to'} {baseline}, by {gap}.", is_win=lead > 0)


def points(gap: float, noise: float | None, measure: str = "accuracy") -> str:
    """Spell a gap and the half-width of its interval, such as `+0.42 ± 0.61`. Accuracies are in points."""
    if is_error(measure):
        return f"{'+' * (gap >= 0)}{digits(gap, 2)}" + ("" if noise is None else f" ± {digits(noise, 2)}")
    return f"{100 * gap:+z.2f}" + ("" if noise is None else f" ± {100 * noise:.2f}")


def size(n_bytes: float) -> str:
    """Spell a number of bytes in powers of 1,000, such as `1.5 MB`."""
    return _with_prefix(n_bytes, "B")


def joules(energy_j: float) -> str:
    """Spell an energy, such as `12.5 mJ`."""
    return _with_prefix(energy_j, "J")


def days(n_days: float | None) -> str:
    """Spell a time to three digits, such as `5.54 days` or `12 hours`, or a dash if it is unknown."""
    if n_days is None:
        return "–"
    amount, unit = (n_days, "days") if n_days >= 2 else (24 * n_days, "hours")
    return f"{float(f'{amount:.3g}'):,g} {unit}"


def source_name(source: str | Sequence[str]) -> str:
    """Name the source for a heading: the first file without its folder, and how many more there are."""
    first, *others = [source] if isinstance(source, str) else source
    name = "standard input" if first == "-" else shortened(PurePath(first).name, 80)
    return f"{name} and {len(others):,} more" if others else name


def predicting(label: Hashable | None, horizon: object = None, above: float | None = None) -> str:
    """Say what is predicted, such as `predicting Rain, 1d ahead`, or nothing if the label has no name."""
    ahead = f", {horizon}{' rows' if str(horizon).isdigit() else ''} ahead" if horizon else ""
    threshold = "" if above is None else f" above {above:g}"
    return "" if label is None else f"predicting {shortened(label, 60)}{threshold}{ahead}"


def warm_up(score_from: object) -> str:
    """Say which rows the scores leave out, or nothing if they leave out none."""
    rows = " rows" if str(score_from).isdigit() else ""
    return f"The scores leave out the first {score_from}{rows}, but the bytes do not." if score_from else ""


def shortened(label: Hashable, columns: int) -> str:
    """Put a name on one line, and cut it with an ellipsis if it is wider than `columns` Latin letters."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label)[: columns + 1])
    if width(text) <= columns:
        return text
    return text[: sum(total < columns for total in accumulate(map(width, text)))] + "…"


def width(text: str) -> int:
    """Return a text's width in Latin letters. A Chinese character counts as two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def _with_prefix(value: float, unit: str) -> str:
    """Spell a value to three significant digits, with the SI prefix that suits it."""
    rounded = float(f"{value:.3g}")
    for prefix, scale in _PREFIXES:
        if abs(rounded) >= scale:
            return f"{rounded / scale:g} {prefix}{unit}"
    return f"{rounded:g} {unit}"
