"""The advice on a simulation: the protocol to use, and what to know before using it."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from streamtree._words import listed, number
from streamtree.report.words import points, score, shortened, size
from streamtree.sim.results.blocks import noise_between
from streamtree.sim.results.choice import (
    F1_MARGIN,
    OWN,
    OWN_ERROR,
    Aim,
    ProtocolSummary,
    choose,
    overloaded,
)

if TYPE_CHECKING:
    from streamtree.sim import Result

_BASELINES = {
    "majority": "Always saying a node's commonest class",
    "mean": "Always saying a node's mean label",
    "repeat": "Repeating a node's last label",
}
# A class is rare if it has less than this share of an average class's rows, and missed below this recall.
_RARE = 0.2
_MISSED = 0.5
_SEND_COUNTS = {"exact", "consensus"}
_SEND_ALL_ROWS = {"central", "central-packed"}


@dataclass(frozen=True)
class Recommendation:
    """The protocol to use, why each of the others was passed over, and what might change the choice.

    >>> from streamtree.sim import simulate
    >>> result = simulate("sea", rows=10_000, nodes=4, sharing="label-skew", protocols=["local", "exact"])
    >>> advice = recommend(result, aim="global")
    >>> advice.protocol, list(advice.passed_over)
    ('exact', ['local'])
    """

    protocol: str
    passed_over: dict[str, str]  # for each other protocol, a phrase such as "empties a battery"
    caveats: tuple[str, ...]  # whole sentences, the gravest first


def recommend(result: "Result", aim: str | None = None) -> Recommendation:
    """Choose the cheapest protocol of a simulation that keeps up, is about as good as any, and agrees.

    `aim` is "own", to go by each node's own rows, or "global", by the whole network's. By default it is
    the scenario's, which is "own" unless it was set.

    It sets aside those that empty a battery or fall behind in over a tenth of the periods, then those
    more than 0.03 behind on macro F1, then those more than 1 point behind on accuracy, then those that
    use the radio and end with more distinct trees than another that does. Of the rest it takes the one
    that sends the fewest bytes. In regression there is no F1, and the margin is 2% of the mean absolute
    error. The advice holds for this run's seed and radio.
    """
    rows = result._summaries()
    goal = result._aim(aim)
    chosen, reasons = choose(rows, goal)
    passed_over = {
        row["protocol"]: reasons.get(row["protocol"]) or _costs_more(row, chosen, goal)
        for row in rows
        if row is not chosen
    }
    caveats = (
        *filter(None, [trouble_in(rows)]),
        *_on_agreement(chosen),
        *(_on_baselines(chosen, rows) if goal is OWN else ()),
        *(_on_error_baselines(chosen, rows) if goal is OWN_ERROR else ()),
        *_on_noise(result, chosen, rows, goal),
        *_on_missed_classes(result, chosen),
        *(_on_other_choices(chosen, rows, goal) if len(result.positions) > 1 else ()),
        *(_on_forest_bytes(rows) if tomllib.loads(result.scenario).get("model") == "forest" else ()),
    )
    return Recommendation(chosen["protocol"], passed_over, caveats)


def _costs_more(row: ProtocolSummary, chosen: ProtocolSummary, aim: Aim) -> str:
    """Why a protocol that passed every other step loses on bytes."""
    if row["bytes"] == chosen["bytes"]:
        return "saves nothing"
    if not chosen["bytes"]:
        return f"sends {size(row['bytes'])} to gain {aim.margin} at most"
    if (times := row["bytes"] / chosen["bytes"]) < 2:
        return f"sends {times - 1:.1%} more bytes"
    return f"sends {number(float(f'{times:.2g}'))} times the bytes"


def trouble_in(rows: Sequence[ProtocolSummary]) -> str | None:
    """A sentence on empty batteries, radios that fall behind and dead networks. It precedes any advice."""
    drained = [row["protocol"] for row in rows if row["first_battery_empty_s"] is not None]
    behind = [row["protocol"] for row in rows if overloaded(row) and row["protocol"] not in drained]
    troubles = [
        f"{what} under {listed(names, quoted=False)}"
        for what, names in (("batteries run out", drained), ("radios fall behind", behind))
        if names
    ]
    if not any(row["distinct_trees"] for row in rows):
        troubles.append("every node is down by the end")
    if not troubles:
        return None
    text = "; ".join(troubles)
    return f"No protocol copes: {text}." if none_copes(rows) else f"{text[0].upper()}{text[1:]}."


def none_copes(rows: Sequence[ProtocolSummary]) -> bool:
    """Whether the choice is only the least bad."""
    return all(overloaded(row) or not row["distinct_trees"] for row in rows)


def _on_noise(
    result: "Result", chosen: ProtocolSummary, rows: Sequence[ProtocolSummary], aim: Aim
) -> Iterator[str]:
    """A sentence on each gap to the choice that other stretches of time might have turned round."""
    within = []
    unit = "" if aim.regression else " points"
    for row in rows:
        if row is chosen or overloaded(row) or None in (row[aim.score], chosen[aim.score]):
            continue
        gap = row[aim.score] - chosen[aim.score]
        noise = noise_between(result.periods, row["protocol"], chosen["protocol"], aim.score)
        if noise and abs(gap) <= noise:
            within.append(f"{row['protocol']} ({points(gap, noise, aim.score)}{unit})")
    if within:
        gaps = "gap is" if len(within) == 1 else "gaps are"
        ours = f"{chosen['protocol']}'s {aim.noun}"
        yield f"Against {ours}, the {gaps} within the noise for {', '.join(within)}."


def _on_agreement(chosen: ProtocolSummary) -> Iterator[str]:
    if chosen["bytes"] and chosen["distinct_trees"] > 1:
        yield f"Its nodes do not agree: they end with {chosen['distinct_trees']:,} different trees."


def _on_baselines(chosen: ProtocolSummary, rows: Sequence[ProtocolSummary]) -> Iterator[str]:
    """A sentence on the better baseline, if it is as accurate as the choice."""
    name = max(OWN.baselines, key=lambda name: chosen.get(f"{name}_accuracy") or 0.0)
    accuracy = chosen.get(f"{name}_accuracy")
    if not accuracy or accuracy < OWN.merit_of(chosen):
        return
    macro_f1 = chosen[f"{name}_macro_f1"]
    ours = f"{chosen['protocol']}'s {chosen['accuracy'] or 0:.2%}"
    scores = f"{_BASELINES[name]} scores {accuracy:.2%}, to {ours}"

    def finds_more(row: ProtocolSummary) -> bool:
        return OWN.macro_f1_of(row) > macro_f1 + F1_MARGIN

    if finds_more(chosen):
        yield f"{scores}, but with a macro F1 of {macro_f1:.2f}, to {chosen['macro_f1']:.2f}."
    elif any(finds_more(row) or OWN.merit_of(row) > accuracy for row in rows):
        yield f"{chosen['protocol']} does not beat a baseline. {scores}."
    else:
        yield f"No protocol beats a baseline that needs no model and no radio. {scores}."


def _on_error_baselines(chosen: ProtocolSummary, rows: Sequence[ProtocolSummary]) -> Iterator[str]:
    """The same in regression."""
    name = min(OWN_ERROR.baselines, key=lambda name: chosen[f"{name}_mae"])
    error = chosen[f"{name}_mae"]
    if -error < OWN_ERROR.merit_of(chosen):
        return
    ours = f"{chosen['protocol']}'s {score(chosen['mae'], 'mae')}"
    scores = f"{_BASELINES[name]} is off by {score(error, 'mae')}, to {ours}"
    if any(OWN_ERROR.merit_of(row) > -error for row in rows):
        yield f"{chosen['protocol']} does not beat a baseline. {scores}."
    else:
        yield f"No protocol beats a baseline that needs no model and no radio. {scores}."


def _on_missed_classes(result: "Result", chosen: ProtocolSummary) -> Iterator[str]:
    classes = result.classes.filter(pc.field("protocol") == chosen["protocol"]).to_pylist()
    rare_below = _RARE * sum(row["rows"] for row in classes) / max(len(classes), 1)
    missed = [row for row in classes if 0 < row["rows"] < rare_below and row["recall"] < _MISSED]
    if missed:
        largest = max(missed, key=lambda row: row["rows"])
        others = f", and misses most of {len(missed) - 1:,} more" if len(missed) > 1 else ""
        yield (
            f"{chosen['protocol']} finds only {round(largest['recall'] * largest['rows']):,} of the "
            f"{largest['rows']:,} rows of the rare class '{shortened(largest['label'], 40)}'{others}. "
            "If that matters, give it more weight with tree.class_weight."
        )


def _on_other_choices(chosen: ProtocolSummary, rows: Sequence[ProtocolSummary], aim: Aim) -> Iterator[str]:
    """Sentences on whether sharing pays, and on the priorities under which another protocol would win."""
    coping = [row for row in rows if not overloaded(row)]
    talking = [row for row in coping if row["bytes"]]
    agreeing = [row for row in talking if row["distinct_trees"] == 1]
    if not chosen["bytes"] and talking:
        yield f"Sharing does not pay here: on {aim.rows}, nothing beats silence by more than {aim.margin}."
    if not chosen["bytes"] and agreeing:
        offer = _best_offer(agreeing, aim)
        yield f"Each node then has a model of its own. If all must share one tree, {offer}"
    if much_cheaper := [row for row in agreeing if 2 * row["bytes"] <= chosen["bytes"]]:
        yield f"If bytes matter more than {aim.noun}, {_best_offer(much_cheaper, aim)}"
    other = aim.other
    rival, _ = choose(rows, other)
    if chosen[other.score] is not None and other.beats(rival, chosen):
        case = "must also predict others' rows" if aim is aim.own else "will only ever meet rows like its own"
        yield (
            f"If a node {case}, {rival['protocol']} does better on those: "
            f"{score(rival[other.score], other.score)} against {score(chosen[other.score], other.score)}."
        )


def _on_forest_bytes(rows: Sequence[ProtocolSummary]) -> Iterator[str]:
    """Whether a forest's counts or the rows themselves are cheaper to send, if both ways were run."""
    sent = {row["protocol"]: row["bytes"] for row in rows if row["bytes"]}
    counts = min(sent.keys() & _SEND_COUNTS, key=lambda name: (sent[name], name), default=None)
    raw = min(sent.keys() & _SEND_ALL_ROWS, key=lambda name: (sent[name], name), default=None)
    if counts and raw:
        verdict = (
            "its rows are cheaper to send than its counts" if sent[raw] < sent[counts] else "counts still pay"
        )
        yield (
            f"A forest has counts for every tree, and here {verdict}: "
            f"{counts} sends {size(sent[counts])}, and {raw} {size(sent[raw])}."
        )


def _best_offer(rows: Sequence[ProtocolSummary], aim: Aim) -> str:
    row, _ = choose(rows, aim)
    gives = "is off by" if aim.regression else "gives"
    return f"{row['protocol']} {gives} {score(row[aim.score], aim.score)} for {size(row['bytes'])}."
