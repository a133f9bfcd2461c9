"""The rule that chooses a protocol from the rows of a summary. `report.recommendation` puts it into words.

The rule narrows the protocols down in steps, which `Aim.rule` lists: those that leave nodes without
predictions go first, then those that overload the radio or a battery, then those that predict clearly worse,
then those whose nodes disagree. The cheapest of the rest wins. A step that every remaining protocol fails
drops none. If the user gave a `class_weight`, "worse" means that the errors cost more.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import counted, number
from streamtree.data.task import Task
from streamtree.sim.results.blocks import noise_between

MARGIN = 0.01
F1_MARGIN = 0.03
ERROR_MARGIN = 0.02  # as a share of the smaller error
_MOST_BEHIND = 0.1  # the share of periods in which a radio may still be sending as the period ends

# A protocol's row of a summary, with the run's number of `periods`. Older results lack some columns.
ProtocolSummary = Mapping[str, Any]
# A step of the rule. It takes a protocol and all that are left, and returns why it drops that one, or None.
Objection = Callable[[ProtocolSummary, Sequence[ProtocolSummary]], str | None]
# Half the width of the 95% interval around the gap between two protocols in one column, if it is known.
Noise = Callable[[ProtocolSummary, ProtocolSummary, str], float | None]


def noise_in_run(periods: pa.Table) -> Noise:
    """Return the noise of one simulation, which comes from resampling its table of periods."""
    return lambda row, rival, column: noise_between(periods, row["protocol"], rival["protocol"], column)


def noise_in_sweep(row: ProtocolSummary, rival: ProtocolSummary, column: str) -> float | None:
    """Return the noise between two rows of a sweep's table.

    The table has each protocol's paired gap to the best one. Between two others, the wider interval is used.
    """
    gap = f"{column}_gap"
    known = [one for one in (row, rival) if one.get(f"{gap}_high") is not None]
    return max((one[f"{gap}_high"] - one[gap] for one in known), default=None)


class Metric(NamedTuple):
    """The score by which protocols are compared in one task, with the words that describe it."""

    name: str
    noun: str  # a short name
    verb: str  # what stands between a model and its score
    unit: str  # what follows a gap
    margin: str  # the least gap that matters
    lower_is_better: bool
    second: str  # the summary's column that is shown beside the score
    baselines: dict[str, str]  # each baseline's name, with what a node guesses under it


METRICS = {
    Task.CLASSIFICATION: Metric(
        name="accuracy",
        noun="accuracy",
        verb="scores",
        unit=" points",
        margin="1 point",
        lower_is_better=False,
        second="macro_f1",
        baselines={"majority": "commonest class", "repeat": "last label"},
    ),
    Task.REGRESSION: Metric(
        name="mean absolute error",
        noun="error",
        verb="is off by",
        unit="",
        margin=f"{ERROR_MARGIN:.0%}",
        lower_is_better=True,
        second="rmse",
        baselines={"mean": "mean label", "repeat": "last label"},
    ),
    Task.UNSUPERVISED: Metric(
        name="ROC AUC",
        noun="ROC AUC",
        verb="has a ROC AUC of",
        unit=" points",
        margin="1 point",
        lower_is_better=False,
        second="average_precision",
        baselines={},
    ),
}


# With `class_weight`, a row that is not predicted correctly costs the weight of its true class.
_COST = METRICS[Task.CLASSIFICATION]._replace(
    name="cost of errors a row",
    noun="cost",
    verb="has a cost of",
    unit="",
    margin=f"{ERROR_MARGIN:.0%}",
    lower_is_better=True,
)


class Aim(NamedTuple):
    """Which rows a network should predict well, and the columns of the summary that score those rows."""

    task: Task
    rows: str
    score: str
    macro_f1: str | None = None

    @property
    def metric(self) -> Metric:
        return _COST if self.score.endswith("cost") else METRICS[self.task]

    @property
    def baselines(self) -> dict[str, str]:
        return self.metric.baselines

    @property
    def own(self) -> "Aim":
        """The aim of predicting a node's own rows, for the same task."""
        return _AIMS[self.task]["own"]

    @property
    def overall(self) -> "Aim":
        """The aim of predicting the whole network's rows, for the same task."""
        return _AIMS[self.task]["global"]

    @property
    def other(self) -> "Aim":
        return self.overall if self == self.own else self.own

    def judged(self, rows: Sequence[ProtocolSummary]) -> "Aim":
        """Return the aim by which these protocols are chosen: the cost on the same rows, if they have one."""
        cost = self.score.replace("accuracy", "cost")
        has_costs = cost != self.score and all(row.get(cost) is not None for row in rows)
        return self._replace(score=cost, macro_f1=None) if has_costs else self

    @property
    def rule(self) -> tuple[str, ...]:
        """The steps of `choose`, as sentences."""
        on_classes = (
            f"Set aside those more than {F1_MARGIN} behind the best macro F1, which weighs rare classes."
        )
        return (
            "Set aside protocols under which some nodes never predict, if another has fewer such nodes.",
            "Set aside those that empty a battery, or fall behind in more than a tenth of the periods.",
            *((on_classes,) if self.macro_f1 else ()),
            f"Set aside those clearly behind the best {self.metric.name} on {self.rows}: by more than "
            f"{self.metric.margin} plus one standard error, and by more than the 95% interval. The rest tie.",
            "Of those that use the radio, keep the ones that end with the fewest distinct models.",
            "Take the one that sends the fewest bytes.",
        )

    def merit_of(self, row: ProtocolSummary) -> float:
        """Return a protocol's score, negated if it is an error, so that higher is always better."""
        if self.metric.lower_is_better:
            return -math.inf if row[self.score] is None else -row[self.score]
        return row[self.score] or 0.0

    def beats(self, row: ProtocolSummary, rival: ProtocolSummary, noise: Noise) -> bool:
        """Tell whether one protocol leads another by enough to matter, and by more than luck would give.

        The lead must pass the margin by one standard error, about half of the noise, as in Breiman's rule
        for pruning trees. Otherwise a true lead of about the margin would turn the choice from seed to seed.
        """
        lead = self.merit_of(row) - self.merit_of(rival)
        margin = -ERROR_MARGIN * self.merit_of(row) if self.metric.lower_is_better else MARGIN + 1e-9
        if not lead > margin:
            return False
        luck = noise(row, rival, self.score) or 0.0
        return lead > max(margin + luck / 2, luck)

    def macro_f1_of(self, row: ProtocolSummary) -> float:
        """Return a protocol's macro F1, or 0 if it has none."""
        return (self.macro_f1 and row.get(self.macro_f1)) or 0.0


OWN = Aim(Task.CLASSIFICATION, "a node's own rows", "accuracy", "macro_f1")
GLOBAL = Aim(Task.CLASSIFICATION, "the network's rows", "global_accuracy", "global_macro_f1")
OWN_ERROR = Aim(Task.REGRESSION, OWN.rows, "mae")
GLOBAL_ERROR = Aim(Task.REGRESSION, GLOBAL.rows, "global_mae")
_AIMS = {
    Task.CLASSIFICATION: {"own": OWN, "global": GLOBAL},
    Task.REGRESSION: {"own": OWN_ERROR, "global": GLOBAL_ERROR},
    # A detector is judged on its own node's rows alone.
    Task.UNSUPERVISED: dict.fromkeys(("own", "global"), Aim(Task.UNSUPERVISED, OWN.rows, "roc_auc")),
}


def is_error(column: str) -> bool:
    """Tell whether a summary's column is an error, which is in the label's unit and better when lower."""
    return column.removesuffix("_gap").endswith(("mae", "rmse", "cost"))


def find_aim(name: str, rows: Sequence[ProtocolSummary]) -> Aim:
    """Return the aim called `name` for these rows' task. If no protocol has a score for it, return "own"."""
    has_errors = any("mae" in row for row in rows) and all(row.get("accuracy") is None for row in rows)
    aims = _AIMS[Task.UNSUPERVISED if any("alarms" in row for row in rows) else Task.of(has_errors)]
    if name not in aims:
        raise InputError(f"there is no aim {name!r}; choose from {', '.join(aims)}")
    aim = aims[name]
    return aim if any(row.get(aim.score) is not None for row in rows) else aim.own


def choose(
    rows: Sequence[ProtocolSummary], aim: Aim, noise: Noise = noise_in_sweep
) -> tuple[ProtocolSummary, dict[str, str]]:
    """Return the chosen row, and the reason for each protocol that was dropped before bytes were compared."""
    reasons: dict[str, str] = {}
    aim = aim.judged(rows)
    steps: list[Objection] = [
        _leaves_nodes_out,
        overloaded,
        partial(_misses_classes, aim, noise),
        partial(_less_accurate, aim, noise),
    ]
    for objection in [*steps, _disagrees]:
        objections = {row["protocol"]: text for row in rows if (text := objection(row, rows))}
        if len(objections) < len(rows):
            reasons |= objections
            rows = [row for row in rows if row["protocol"] not in objections]
    # If no protocol sends anything, as with a single node, prefer the simplest.
    chosen = min(rows, key=lambda row: (row["bytes"], row["protocol"] != "local", -aim.merit_of(row)))
    return chosen, reasons


def overloaded(row: ProtocolSummary, rivals: Sequence[ProtocolSummary] = ()) -> str | None:
    """Say how a protocol overloads a battery or the radio, or return None if it does not."""
    if row["first_battery_empty_s"] is not None:
        return "empties a battery"
    if row["periods_behind"] > _MOST_BEHIND * row["periods"]:
        return f"falls behind in {number(row['periods_behind'])} of {number(row['periods'])} periods"
    return None


def _leaves_nodes_out(row: ProtocolSummary, rivals: Sequence[ProtocolSummary]) -> str | None:
    """Object to a protocol under which more nodes never make a prediction than under another."""
    n_nodes = row.get("nodes_without_predictions") or 0
    if n_nodes <= min(rival.get("nodes_without_predictions") or 0 for rival in rivals):
        return None
    return f"leaves {counted(math.ceil(n_nodes), 'node')} without predictions"


def _misses_classes(
    aim: Aim, noise: Noise, row: ProtocolSummary, rivals: Sequence[ProtocolSummary]
) -> str | None:
    """Object to a protocol whose macro F1 is too far below the best."""
    best = max(rivals, key=aim.macro_f1_of)
    if round(aim.macro_f1_of(best) - aim.macro_f1_of(row), 9) <= F1_MARGIN:
        return None
    # Where accuracy tells the same story, it is the plainer reason.
    return _less_accurate(aim, noise, row, [best]) or (
        f"has a macro F1 of {aim.macro_f1_of(row):.2f}, to {best['protocol']}'s {aim.macro_f1_of(best):.2f}"
    )


def _less_accurate(
    aim: Aim, noise: Noise, row: ProtocolSummary, rivals: Sequence[ProtocolSummary]
) -> str | None:
    """Object to a protocol that the best one clearly beats."""
    if row[aim.score] is None:
        return f"has no score on {aim.rows}"
    best = max(rivals, key=aim.merit_of)
    if not aim.beats(best, row, noise):
        return None
    gap = aim.merit_of(best) - aim.merit_of(row)
    if aim.task is Task.UNSUPERVISED:
        return f"has a ROC AUC {gap:.3f} below {best['protocol']}'s"
    if not aim.metric.lower_is_better:
        return f"is {100 * gap:.1f} points less accurate than {best['protocol']}"
    if not best[aim.score]:
        return f"errs where {best['protocol']} does not"
    return f"has {gap / best[aim.score]:.1%} more {aim.metric.noun} than {best['protocol']}"


def _disagrees(row: ProtocolSummary, rivals: Sequence[ProtocolSummary]) -> str | None:
    """Object to a protocol that uses the radio, but ends with more distinct models than another that does."""
    if not row["bytes"]:
        return None
    if row["distinct_trees"] > min(rival["distinct_trees"] for rival in rivals if rival["bytes"]):
        return f"ends with {number(row['distinct_trees'])} different models"
    return None
