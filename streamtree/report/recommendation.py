"""Which protocol to use, by one stated rule."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamtree._words import number
from streamtree.report.words import percent, size

if TYPE_CHECKING:
    from streamtree.sim import Result

_MARGIN = 0.01
_MOST_BEHIND = 0.1
RULE = (
    "Set aside those that empty a battery, or whose radios fall behind in more than a tenth of the periods.",
    "Of the rest, keep those within 1 point of the best accuracy on the whole network's rows.",
    "Of those that use the radio, keep the ones that end with the fewest distinct trees.",
    "Take the one that sends the fewest bytes.",
)

# A protocol's row of a summary, with the run's number of `periods`.
ProtocolSummary = Mapping[str, Any]
# A step of `RULE`: why it drops a protocol, given those that are left, or None if it does not.
Objection = Callable[[ProtocolSummary, Sequence[ProtocolSummary]], str | None]


@dataclass(frozen=True)
class Recommendation:
    """The protocol to use, why each of the others was passed over, and what might change the choice.

    >>> from streamtree.sim import simulate
    >>> result = simulate("sea", rows=10_000, nodes=4, sharing="label-skew", protocols=["local", "exact"])
    >>> advice = recommend(result)
    >>> advice.protocol, list(advice.passed_over)
    ('exact', ['local'])
    """

    protocol: str
    passed_over: dict[str, str]  # for each other protocol, a phrase such as "empties a battery"
    caveats: tuple[str, ...]  # whole sentences


def recommend(result: "Result") -> Recommendation:
    """Choose the cheapest protocol of a simulation that keeps up, is about as accurate as any, and agrees.

    It sets aside those that empty a battery or fall behind in over a tenth of the periods, then those
    more than 1 point behind on `global_accuracy`, then those that use the radio and end with more
    distinct trees than another that does. Of the rest it takes the one that sends the fewest bytes. The
    advice holds for this run's seed and radio.
    """
    periods = result.to_dict()["periods"]
    rows = [row | {"periods": periods} for row in result.summary.to_pylist()]
    chosen, passed_over = choose(rows)
    caveats = tuple(_caveats(chosen, rows, len(result.positions)))
    return Recommendation(chosen["protocol"], passed_over, caveats)


def choose(rows: Sequence[ProtocolSummary]) -> tuple[ProtocolSummary, dict[str, str]]:
    """The row that `RULE` picks, and why it drops each other protocol. A step that all fail drops none."""
    reasons: dict[str, str] = {}
    steps: list[Objection] = [_overloaded, _less_accurate, _disagrees]
    for objection in steps:
        objections = {row["protocol"]: text for row in rows if (text := objection(row, rows))}
        if len(objections) < len(rows):
            reasons |= objections
            rows = [row for row in rows if row["protocol"] not in objections]
    # Where none sends a byte, as with one node, the plainest is the honest answer.
    chosen = min(rows, key=lambda row: (row["bytes"], row["protocol"] != "local", -_global_accuracy(row)))
    return chosen, reasons | {row["protocol"]: _costs_more(row, chosen) for row in rows if row is not chosen}


def _global_accuracy(row: ProtocolSummary) -> float:
    return row["global_accuracy"] or 0.0


def _overloaded(row: ProtocolSummary, rivals: Sequence[ProtocolSummary] = ()) -> str | None:
    if row["first_battery_empty_s"] is not None:
        return "empties a battery"
    if row["periods_behind"] > _MOST_BEHIND * row["periods"]:
        return f"falls behind in {number(row['periods_behind'])} of {number(row['periods'])} periods"
    return None


def _less_accurate(row: ProtocolSummary, rivals: Sequence[ProtocolSummary]) -> str | None:
    best = max(rivals, key=_global_accuracy)
    gap = round(_global_accuracy(best) - _global_accuracy(row), 9)
    return f"is {100 * gap:.1f} points less accurate than {best['protocol']}" if gap > _MARGIN else None


def _disagrees(row: ProtocolSummary, rivals: Sequence[ProtocolSummary]) -> str | None:
    if not row["bytes"]:
        return None
    if row["distinct_trees"] > min(rival["distinct_trees"] for rival in rivals if rival["bytes"]):
        return f"ends with {number(row['distinct_trees'])} different trees"
    return None


def _costs_more(row: ProtocolSummary, chosen: ProtocolSummary) -> str:
    """Why a protocol that passed every other step loses on bytes."""
    if row["bytes"] == chosen["bytes"]:
        return "saves nothing"
    if not chosen["bytes"]:
        return f"sends {size(row['bytes'])} to gain 1 point at most"
    if (times := row["bytes"] / chosen["bytes"]) < 2:
        return f"sends {times - 1:.1%} more bytes"
    return f"sends {number(float(f'{times:.2g}'))} times the bytes"


def _caveats(chosen: ProtocolSummary, rows: Sequence[ProtocolSummary], n_nodes: int) -> Iterator[str]:
    """Sentences on what is wrong with the choice, and on the aims under which another would win."""
    if overload := _overloaded(chosen):
        yield f"No protocol copes with this radio and these batteries: {chosen['protocol']} too {overload}."
    if chosen["bytes"] and chosen["distinct_trees"] > 1:
        yield f"Its nodes do not agree: they end with {chosen['distinct_trees']:,} different trees."
    coping = [row for row in rows if not _overloaded(row)]
    agreeing = [row for row in coping if row["bytes"] and row["distinct_trees"] == 1]
    if not chosen["bytes"] and n_nodes > 1 and agreeing:
        yield f"Each node then has a model of its own. If all must share one tree, {_best_offer(agreeing)}"
    if much_cheaper := [row for row in agreeing if 2 * row["bytes"] <= chosen["bytes"]]:
        yield f"If bytes matter more than accuracy, {_best_offer(much_cheaper)}"
    best_on_own_rows = max(coping, key=lambda row: row["accuracy"] or 0.0, default=chosen)
    if (best_on_own_rows["accuracy"] or 0.0) > (chosen["accuracy"] or 0.0) + _MARGIN:
        yield (
            f"If a node will only ever meet rows like its own, {best_on_own_rows['protocol']} does better "
            f"on those: {percent(best_on_own_rows['accuracy'])} against {percent(chosen['accuracy'])}."
        )


def _best_offer(rows: Sequence[ProtocolSummary]) -> str:
    row, _ = choose(rows)
    return f"{row['protocol']} gives {percent(row['global_accuracy'])} for {size(row['bytes'])}."
