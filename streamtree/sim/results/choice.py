"""Which protocol to use, by one stated rule. `report.recommendation` puts the choice into words."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from streamtree._errors import InputError
from streamtree._words import number

MARGIN = 0.01
F1_MARGIN = 0.03
_MOST_BEHIND = 0.1

# A protocol's row of a summary, with the run's number of `periods`. Older results lack some columns.
ProtocolSummary = Mapping[str, Any]
# A step of the rule: why it drops a protocol, given those that are left, or None if it does not.
Objection = Callable[[ProtocolSummary, Sequence[ProtocolSummary]], str | None]


class Aim(NamedTuple):
    """The rows on which a network should do well, and the summary's columns that score them."""

    rows: str
    accuracy: str
    macro_f1: str

    @property
    def rule(self) -> tuple[str, ...]:
        """The steps of `choose`, as sentences."""
        return (
            "Set aside those that empty a battery, or fall behind in more than a tenth of the periods.",
            f"Set aside those more than {F1_MARGIN} behind the best macro F1, which weighs rare classes.",
            f"Of the rest, keep those within 1 point of the best accuracy on {self.rows}.",
            "Of those that use the radio, keep the ones that end with the fewest distinct trees.",
            "Take the one that sends the fewest bytes.",
        )

    def accuracy_of(self, row: ProtocolSummary) -> float:
        return row[self.accuracy] or 0.0

    def macro_f1_of(self, row: ProtocolSummary) -> float:
        return row.get(self.macro_f1) or 0.0


OWN = Aim("a node's own rows", "accuracy", "macro_f1")
GLOBAL = Aim("the network's rows", "global_accuracy", "global_macro_f1")
_AIMS = {"own": OWN, "global": GLOBAL}


def find_aim(name: str, rows: Sequence[ProtocolSummary]) -> Aim:
    """The aim of that name, or `OWN` if no protocol has a score under it."""
    if name not in _AIMS:
        raise InputError(f"there is no aim {name!r}; choose from {', '.join(_AIMS)}")
    aim = _AIMS[name]
    return aim if any(row.get(aim.accuracy) is not None for row in rows) else OWN


def choose(rows: Sequence[ProtocolSummary], aim: Aim) -> tuple[ProtocolSummary, dict[str, str]]:
    """The row that the aim's rule picks, and why it drops the protocols that do not reach its last step.

    A step that all fail drops none.
    """
    reasons: dict[str, str] = {}
    steps: list[Objection] = [overloaded, partial(_misses_classes, aim), partial(_less_accurate, aim)]
    for objection in [*steps, _disagrees]:
        objections = {row["protocol"]: text for row in rows if (text := objection(row, rows))}
        if len(objections) < len(rows):
            reasons |= objections
            rows = [row for row in rows if row["protocol"] not in objections]
    # Where none sends a byte, as with one node, the plainest is the honest answer.
    chosen = min(rows, key=lambda row: (row["bytes"], row["protocol"] != "local", -aim.accuracy_of(row)))
    return chosen, reasons


def overloaded(row: ProtocolSummary, rivals: Sequence[ProtocolSummary] = ()) -> str | None:
    if row["first_battery_empty_s"] is not None:
        return "empties a battery"
    if row["periods_behind"] > _MOST_BEHIND * row["periods"]:
        return f"falls behind in {number(row['periods_behind'])} of {number(row['periods'])} periods"
    return None


def _misses_classes(aim: Aim, row: ProtocolSummary, rivals: Sequence[ProtocolSummary]) -> str | None:
    best = max(rivals, key=aim.macro_f1_of)
    if round(aim.macro_f1_of(best) - aim.macro_f1_of(row), 9) <= F1_MARGIN:
        return None
    # Where accuracy tells the same story, it is the plainer reason.
    return _less_accurate(aim, row, [best]) or (
        f"has a macro F1 of {aim.macro_f1_of(row):.2f}, to {best['protocol']}'s {aim.macro_f1_of(best):.2f}"
    )


def _less_accurate(aim: Aim, row: ProtocolSummary, rivals: Sequence[ProtocolSummary]) -> str | None:
    if row[aim.accuracy] is None:
        return f"has no score on {aim.rows}"
    best = max(rivals, key=aim.accuracy_of)
    gap = round(aim.accuracy_of(best) - aim.accuracy_of(row), 9)
    return f"is {100 * gap:.1f} points less accurate than {best['protocol']}" if gap > MARGIN else None


def _disagrees(row: ProtocolSummary, rivals: Sequence[ProtocolSummary]) -> str | None:
    if not row["bytes"]:
        return None
    if row["distinct_trees"] > min(rival["distinct_trees"] for rival in rivals if rival["bytes"]):
        return f"ends with {number(row['distinct_trees'])} different trees"
    return None
