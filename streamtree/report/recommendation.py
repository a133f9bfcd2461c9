"""The advice on a simulation: which protocol to use, and what to know before using it.

`sim.results.choice` holds the rule that picks the protocol. This module puts the choice into sentences.
`Comparison` works on the rows of a summary, so a single run and each setting of a sweep get the same advice.
"""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from streamtree._words import counted, listed, number
from streamtree.data.task import Task
from streamtree.report.anomaly_advice import on_sharing
from streamtree.report.gains import findings
from streamtree.report.words import points, score, shortened, size
from streamtree.sim.results.choice import (
    F1_MARGIN,
    Aim,
    Noise,
    ProtocolSummary,
    choose,
    noise_in_run,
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
_SEND_STATISTICS = {"exact", "consensus"}
_SEND_ALL_ROWS = {"central", "central-packed"}


@dataclass(frozen=True)
class Recommendation:
    """The protocol to use, why each of the others was passed over, and what might change the choice.

    Attributes:
        protocol: The name of the protocol to use.
        passed_over: For each other protocol, a phrase such as "empties a battery".
        caveats: Whole sentences, the most serious first.
        findings: Whole sentences on which nodes gain by sharing, and on how long a newcomer needs.
    """

    protocol: str
    passed_over: dict[str, str]
    caveats: tuple[str, ...]
    findings: tuple[str, ...] = ()


def recommend(result: "Result", aim: str | None = None) -> Recommendation:
    """Choose the cheapest protocol of a simulation that keeps up, is about as good as any, and agrees.

    The steps are listed on the result's page and in the manual. The advice holds for this run's radio.

    Args:
        result: What `simulate` returned.
        aim: "own" goes by each node's own rows, and "global" by the whole network's. By default it is the
            scenario's `aim`.

    Returns:
        The choice, with its reasons and caveats.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=5000, nodes=4, sharing="label-skew", protocols=["local", "exact"])
        >>> advice = recommend(result, aim="global")
        >>> advice.protocol, list(advice.passed_over)
        ('exact', ['local'])
    """
    comparison = compare(result, aim)
    name = comparison.chosen["protocol"]
    if comparison.aim.task is Task.UNSUPERVISED:
        sentences = filter(None, [trouble_in(comparison.rows), on_sharing(result)])
        return Recommendation(name, comparison.passed_over(), tuple(sentences))
    classes = result.classes.filter(pc.field("protocol") == name).to_pylist()
    caveats = tuple(comparison.caveats(classes).values())
    return Recommendation(name, comparison.passed_over(), caveats, findings(result, comparison.best_sharing))


def compare(result: "Result", aim: str | None = None) -> "Comparison":
    """Return the comparison of one simulation's protocols."""
    scenario = tomllib.loads(result.scenario) | {"nodes": len(result.positions)}
    return Comparison(result._summaries(), result._aim(aim), noise_in_run(result.periods), scenario)


class Comparison:
    """The protocols that ran in one setting, the one that is chosen, and the sentences that explain why.

    `scenario` has the keys that they ran with, so that the advice suggests nothing that is already set.
    `aim` is the one by which they are judged, which is the cost of their errors if there is a `class_weight`.
    """

    def __init__(
        self, rows: Sequence[ProtocolSummary], aim: Aim, noise: Noise, scenario: Mapping[str, Any]
    ) -> None:
        self.rows = rows
        self.aim = aim.judged(rows)
        self._plain_aim = aim
        self.chosen, self._reasons = choose(rows, aim, noise)
        self._noise = noise
        self._scenario = scenario
        self._others = [row for row in rows if row is not self.chosen]
        self._talking = [row for row in rows if row["bytes"] and not overloaded(row)]

    @property
    def best_sharing(self) -> str:
        """The chosen protocol or, if that sends nothing, the one to use among those that do."""
        if self.chosen["bytes"] or not self._talking:
            return self.chosen["protocol"]
        return choose(self._talking, self.aim, self._noise)[0]["protocol"]

    def passed_over(self) -> dict[str, str]:
        """Return why each other protocol lost, as a phrase."""
        return {
            row["protocol"]: self._reasons.get(row["protocol"]) or self._extra_cost(row)
            for row in self._others
        }

    def gap(self, row: ProtocolSummary) -> str | None:
        """Spell how far a protocol's score lies above the chosen one's, such as `+0.42 ± 0.61`."""
        column = self.aim.score
        if row is self.chosen or None in (row[column], self.chosen[column]):
            return None
        return points(row[column] - self.chosen[column], self._noise(row, self.chosen, column), column)

    def ties(self) -> list[ProtocolSummary]:
        """Return the protocols that keep up, and neither clearly beat the chosen one nor lose to it."""
        beats = self.aim.beats
        return [
            row
            for row in self._others
            if not overloaded(row)
            and self.gap(row)
            and self._noise(row, self.chosen, self.aim.score) is not None
            and not beats(row, self.chosen, self._noise)
            and not beats(self.chosen, row, self._noise)
        ]

    def caveats(self, classes: Sequence[Mapping[str, Any]] = ()) -> dict[str, str]:
        """Return the sentences that apply, by topic, with the most serious first.

        `classes` holds the chosen protocol's rows of the table `classes`, where there is one.
        """
        if self.aim.task is Task.UNSUPERVISED:  # the other caveats are about labels
            return {"trouble": trouble} if (trouble := trouble_in(self.rows)) else {}
        sentences = {
            "trouble": trouble_in(self.rows),
            "sleep": self._on_sleep(),
            "agreement": self._on_agreement(),
            "no predictions": self._on_nodes_without_predictions(),
            "unlabelled": self._on_unlabelled_nodes(),
            "cost": self._on_costs(),
            "baseline": self._on_baselines(),
            "correction": self._on_correction(),
            "tie": self._on_ties(),
            "rare class": self._on_missed_classes(classes),
        }
        if self._scenario.get("nodes") != 1:
            sentences |= {
                "sharing": self._on_sharing(),
                "one model": self._on_one_model(),
                "bytes": self._on_fewer_bytes(),
                "other aim": self._on_other_aim(),
                "raw rows": self._on_raw_rows(),
            }
        return {topic: sentence for topic, sentence in sentences.items() if sentence}

    def _extra_cost(self, row: ProtocolSummary) -> str:
        """Say why a protocol that passed every other step loses on bytes."""
        if row["bytes"] == self.chosen["bytes"]:
            return "saves nothing"
        if self.chosen[self.aim.score] is None and not self.chosen["bytes"]:
            return f"sends {size(row['bytes'])}"
        if not self.chosen["bytes"]:
            return f"ties on {self.aim.metric.noun}, but sends {size(row['bytes'])}"
        if (times := row["bytes"] / self.chosen["bytes"]) < 2:
            return f"sends {times - 1:.1%} more bytes"
        return f"sends {number(float(f'{times:.2g}'))} times the bytes"

    def _on_sleep(self) -> str | None:
        radio = self._scenario.get("radio", {})
        # Under LoRa the duty cycle holds a sender back, whether or not its neighbours sleep.
        if radio.get("preset") != "802.15.4" or radio.get("listening") != "low-power":
            return None
        if not any(overloaded(row) and row["first_battery_empty_s"] is None for row in self.rows):
            return None
        return (
            "Waking a sleeping neighbour takes time. "
            "--listening always sends faster, but empties batteries far sooner."
        )

    def _on_agreement(self) -> str | None:
        if not self.chosen["bytes"] or self.chosen["distinct_trees"] <= 1:
            return None
        return (
            f"Its nodes do not agree: they end with {number(self.chosen['distinct_trees'])} different models."
        )

    def _on_nodes_without_predictions(self) -> str | None:
        """Name the protocols under which some nodes have rows, but never predict one."""
        counts = {row["protocol"]: math.ceil(row.get("nodes_without_predictions") or 0) for row in self.rows}
        left_out = [f"{name} leaves {counted(count, 'node')}" for name, count in counts.items() if count]
        return f"{listed(left_out, quoted=False)} without any prediction." if left_out else None

    def _on_unlabelled_nodes(self) -> str | None:
        if not (n_nodes := round(self.chosen.get("unlabelled_nodes") or 0)):
            return None
        own = self.aim.own
        where = f"the {counted(n_nodes, 'node')} without labels"
        if (value := self.chosen.get(f"unlabelled_{own.score}")) is None:
            return (
                f"No score includes {where}. To see what such nodes get, try --labelled-nodes on the others."
            )
        sentence = f"At {where}, {self.chosen['protocol']} {own.metric.verb} {score(value, own.score)}."
        # In a forecast of a number, every node can repeat the present value.
        is_forecast = self._scenario.get("horizon")
        if not (is_forecast and self._scenario.get("regression")):
            sentence += " The baselines make no prediction there."
        if is_forecast:
            sentence += " Real nodes that read the label's column would label their own rows."
        return sentence

    def _on_costs(self) -> str | None:
        if self.aim == self._plain_aim:
            return None
        column = self.aim.score
        costs = [f"{row['protocol']} {score(row[column], column)}" for row in self.rows]
        return (
            "The choice goes by class_weight: an error costs the weight of the row's true class. "
            f"The mean costs a row are: {', '.join(costs)}."
        )

    def _on_correction(self) -> str | None:
        """Say so if the chosen protocol's score rests on the nodes' own corrections."""
        own, chosen = self.aim.own, self.chosen
        shared = chosen.get(f"shared_{own.score}")
        if (
            shared is None
            or not chosen["bytes"]
            or not own.beats(chosen, {own.score: shared}, lambda *_: None)
        ):
            return None
        return (
            "Without each node's own correction, as --save and export give it, "
            f"the shared model {own.metric.verb} {score(shared, own.score)} on {own.rows}."
        )

    def _on_baselines(self) -> str | None:
        """Name the better baseline, if it does as well as the choice. Baselines are scored on own rows."""
        aim, chosen = self.aim, self.chosen
        if self._plain_aim != aim.own:
            return None
        # Each baseline is put in the shape of a summary's row.
        baselines = {
            name: {aim.score: chosen[f"{name}_{aim.score}"], "macro_f1": chosen.get(f"{name}_macro_f1")}
            for name in aim.baselines
            if chosen.get(f"{name}_{aim.score}") is not None
        }
        name = max(baselines, key=lambda name: aim.merit_of(baselines[name]), default=None)
        if name is None or aim.merit_of(baselines[name]) < aim.merit_of(chosen):
            return None
        baseline = baselines[name]

        def spelled(row: ProtocolSummary) -> str:
            return score(row[aim.score], aim.score, decimals=2)

        def finds_more(row: ProtocolSummary) -> bool:
            return aim.macro_f1_of(row) > aim.macro_f1_of(baseline) + F1_MARGIN

        verb = aim.metric.verb
        scores = f"{_BASELINES[name]} {verb} {spelled(baseline)}, to {chosen['protocol']}'s {spelled(chosen)}"
        if finds_more(chosen):
            return (
                f"{scores}, but with a macro F1 of {baseline['macro_f1']:.2f}, to {chosen['macro_f1']:.2f}."
            )
        if any(finds_more(row) or aim.merit_of(row) > aim.merit_of(baseline) for row in self.rows):
            return f"{chosen['protocol']} does not beat a baseline. {scores}."
        return f"No protocol beats a baseline that needs no model and no radio. {scores}."

    def _on_ties(self) -> str | None:
        unit = self.aim.metric.unit
        gaps = [f"{row['protocol']} ({self.gap(row)}{unit})" for row in self.ties()]
        if not gaps:
            return None
        return (
            f"It is a tie on {self.aim.metric.noun}: against {self.chosen['protocol']}, the gap is too small "
            f"to matter or within the noise for {', '.join(gaps)}."
        )

    def _on_missed_classes(self, classes: Sequence[Mapping[str, Any]]) -> str | None:
        rare_below = _RARE * sum(row["rows"] for row in classes) / max(len(classes), 1)
        missed = [row for row in classes if 0 < row["rows"] < rare_below and row["recall"] < _MISSED]
        if not missed:
            return None
        largest = max(missed, key=lambda row: row["rows"])
        others = f", and misses most of {len(missed) - 1:,} more" if len(missed) > 1 else ""
        is_weighted = self._scenario.get("tree", {}).get("class_weight")
        return (
            f"{self.chosen['protocol']} finds only {round(largest['recall'] * largest['rows']):,} of the "
            f"{largest['rows']:,} rows of the rare class '{shortened(largest['label'], 40)}'{others}."
        ) + ("" if is_weighted else " If that matters, give it more weight with tree.class_weight.")

    def _on_sharing(self) -> str | None:
        if self.chosen["bytes"] or not self._talking:
            return None
        return (
            f"Sharing does not pay here: on {self.aim.rows}, no protocol is clearly more than "
            f"{self.aim.metric.margin} better than sending nothing."
        )

    def _on_one_model(self) -> str | None:
        agreeing = [row for row in self._talking if row["distinct_trees"] == 1]
        if self.chosen["bytes"] or not agreeing:
            return None
        return (
            f"Each node then has a model of its own. If all must share one model, {self._best_of(agreeing)}"
        )

    def _on_fewer_bytes(self) -> str | None:
        cheap = [
            row
            for row in self._talking
            if row["distinct_trees"] == 1 and 2 * row["bytes"] <= self.chosen["bytes"]
        ]
        return f"If bytes matter more than {self.aim.metric.noun}, {self._best_of(cheap)}" if cheap else None

    def _best_of(self, rows: Sequence[ProtocolSummary]) -> str:
        row, _ = choose(rows, self.aim, self._noise)
        verb = self.aim.metric.verb
        column = self.aim.score
        return f"{row['protocol']} {verb} {score(row[column], column)} for {size(row['bytes'])}."

    def _on_other_aim(self) -> str | None:
        other = self._plain_aim.other
        if self.chosen.get(other.score) is None:
            return None
        is_own, other = other == other.own, other.judged(self.rows)
        rival, _ = choose(self.rows, other, self._noise)
        if not other.beats(rival, self.chosen, self._noise):
            return None
        case = "will only ever meet rows like its own" if is_own else "must also predict others' rows"
        theirs, ours = (score(row[other.score], other.score) for row in (rival, self.chosen))
        return f"If a node {case}, {rival['protocol']} does better on those: {theirs} against {ours}."

    def _on_raw_rows(self) -> str | None:
        """Say so if a model's statistics cost more to send than the rows, as they may for a large model."""
        sent = {row["protocol"]: row["bytes"] for row in self.rows if row["bytes"]}
        summing = min(sorted(sent.keys() & _SEND_STATISTICS), key=sent.__getitem__, default=None)
        raw = min(sorted(sent.keys() & _SEND_ALL_ROWS), key=sent.__getitem__, default=None)
        if summing is None or raw is None or sent[summing] <= sent[raw]:
            return None
        return (
            "Here the rows are cheaper to send than the model's statistics: "
            f"{summing} sends {size(sent[summing])}, and {raw} {size(sent[raw])}."
        )


def trouble_in(rows: Sequence[ProtocolSummary]) -> str | None:
    """Return a sentence on empty batteries, radios that fall behind and dead networks, if there are any."""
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
    """Tell whether every protocol is in trouble, so that the choice is only the least bad."""
    return all(overloaded(row) or not row["distinct_trees"] for row in rows)
