"""The `Guard`, through which a node's own rows pass before they enter the shared model.

1. Once a node has a few rows, it broadcasts their profile (see `profiles`). It keeps the profiles that it
   hears, and their nodes are its *witnesses*. A healthy network sends little more than that.
2. As further rows come, the node compares their profile with its witnesses'.
3. Before it finds fault with itself, it holds a *hearing*: it asks its neighbours for fresh profiles, and
   for some of those that they have heard. Its rows wait meanwhile, for a tenth of a period. So a change that
   all nodes share is no fault, and nor is having a broken node as one's only neighbour. A node's first rows
   wait in the same way, as a sensor may be broken from the start.
4. If the fault stands, the node is a *suspect*, and holds back all its rows until they look usual again. It
   goes on predicting and relaying, and asks again at growing gaps.
5. Broken or not, a node may put in only a few times as many rows as its witnesses have. Beyond this *quota*
   it takes evenly spaced ones.

The guard knows nothing of the model or the protocol. Each node judges itself, so this is no defence against
one that lies.
"""

import math
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from streamtree._words import digits
from streamtree.data.task import Task
from streamtree.models.messages import Natural, Record
from streamtree.protocol.node import Node, Suspect
from streamtree.protocol.sensors import profiles
from streamtree.protocol.sensors.profiles import (
    CENTRE,
    KEPT_ROWS,
    LOG_SPREAD,
    MISLABELLED,
    N_ROWS,
    STUCK,
)

# A node makes a new profile once this many rows have come.
_REVIEW_ROWS = 8
# A verdict needs this many witnesses. With fewer than enough, a node asks for its neighbours' witnesses too.
_LEAST_WITNESSES = 2
_LEAST_ALIKE_WITNESSES = 4
_ENOUGH_WITNESSES = 8
_MOST_WITNESSES = 16
_MOST_PASSED_ON = 4
# Witnesses are alike if they disagree by at most this many standard errors. A few may exceed that by chance,
# so up to the second limit the fine tests can still call a hearing, which brings more witnesses.
_ALIKE_ERRORS = 2.2
_MAYBE_ALIKE_ERRORS = 3.2
# A node speaks within this time of its cause, at a moment of its own, and the rest of a hearing lasts longer.
_SPEAK_PERIODS = 0.02
_LISTEN_PERIODS = 0.05
# A new node's first hearing is over by then.
FIRST_VERDICT_PERIODS = 2.1 * _LISTEN_PERIODS
# The gap between a node's questions grows by this factor.
_GAP_GROWTH = 4
# A column is mended once its scores are below this share of their limits.
_MENDED_SCORE = 0.6
# The quota is this many times the witnesses' median rows, and less if they are alike, as a busy node then has
# little to add. Unused, it adds up for some periods.
_QUOTA_FACTOR = 8
_ALIKE_QUOTA_FACTOR = 2
_QUOTA_PERIODS = 16
_LEAST_USUAL_ROWS = 16
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Testimony(Record, frozen=True):
    """One node's profile."""

    node: Natural
    rows: Natural  # the mean number that it gets, in the periods in which it gets any
    profile: bytes


class Profiles(Record, frozen=True, tag=-4):
    """The sender's testimony, and then any that it passes on."""

    asks: Annotated[int, Meta(ge=0, le=2)]  # 1 for the hearers' testimony, and 2 for their witnesses' too
    testimonies: Annotated[tuple[Testimony, ...], Meta(min_length=1, max_length=1 + _MOST_PASSED_ON)]


class GuardTimer(Enum):
    """The tags of the timers that the guard sets with `wake_after`."""

    SPEAK = auto()
    VERDICT = auto()


class _Usual(NamedTuple):
    """What follows from the witnesses' testimony."""

    profile: np.ndarray
    disagreement: np.ndarray
    standard_errors: float  # by which their centres disagree
    quota_rows: float  # a period


Rows = tuple[np.ndarray, np.ndarray]


class Guard:
    """Decides which of one node's labelled rows enter the shared model.

    `broadcast` sends a message to the neighbours. `release` is given the rows that have waited for a verdict
    and may enter after all.

    Attributes:
        admitted: The places of this period's rows that may enter the model, or None if all may.
        suspects: The columns that look broken now.
        mended: The latest earlier suspects, each with the period in which it looked usual again.
        rows_held_back: The rows that have not entered the model, as broken, beyond the quota or waiting.
    """

    def __init__(
        self,
        node: Node,
        broadcast: Callable[[Profiles], Any],
        release: Callable[[np.ndarray, np.ndarray], None],
    ) -> None:
        deployment = node.setup.deployment
        schema = deployment.schema
        self._node = node
        self._broadcast = broadcast
        self._release = release
        # A detector of anomalies must see the very rows that a guard would hold back.
        has_labels = schema.task is not Task.UNSUPERVISED
        self.is_on = deployment.options.guard and has_labels and deployment.n_nodes > _LEAST_WITNESSES
        self._features, self._names = deployment._numeric_columns
        self._has_classes = schema.task is Task.CLASSIFICATION
        self._kept = np.zeros((len(self._names), KEPT_ROWS))
        self._n_kept = self._n_described = 0
        self._profile = np.zeros((N_ROWS, len(self._names)))
        self._scores = np.zeros((profiles.N_SYMPTOMS, len(self._names)))
        self._fine_weight = 1.0
        self._were_alike = False  # the witnesses, when the node last became a suspect
        self._mean_rows = 0.0
        self._credit_rows = 0.0
        self._period = self._credited_at = 0

        self._witnesses: dict[int, Testimony] = {}  # the latest heard come last
        self._usual: _Usual | None = None
        self._waiting: list[Rows] | None = None  # the rows of the hearing that is under way
        self._questions_left = 0  # in that hearing
        self._asks = 0
        self._passes_on = False
        self._ask_from_period = 0
        self._gap_periods = 1
        self._held_when_asked = 0
        self._to_start: list[GuardTimer] = []
        self._running: set[GuardTimer] = set()
        self.is_new = self.is_on  # until its first verdict

        self._suspects: dict[int, Suspect] = {}
        self.mended: list[tuple[Suspect, int]] = []
        self.rows_held_back = 0
        self.admitted: np.ndarray | None = None

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        return tuple(self._suspects.values())

    @property
    def is_quiet(self) -> bool:
        """Whether `begin_period` has nothing to do."""
        return not self._to_start and self.admitted is None

    # Events, which the node passes on.

    def admit(self, period: int, X: np.ndarray, y: np.ndarray) -> None:
        """Decide which of a period's rows may enter the model now, and note that in `admitted`.

        This makes no requests, so it may be called for many nodes before their `begin_period`.
        """
        if not (self.is_on and len(y)):
            return
        self._period = period
        self._mean_rows += (len(y) - self._mean_rows) / (4 if self._n_kept else 1)
        self._n_kept = profiles.keep_rows(self._kept, self._n_kept, X, y.astype(np.float64), self._features)
        if self._n_kept - self._n_described >= _REVIEW_ROWS:
            n_new = self._n_kept - self._n_described
            profiles.describe(self._kept, self._n_kept, n_new, self._has_classes, self._profile)
            self._n_described = self._n_kept
            if self._waiting is None:
                self._review()
        if self._waiting is None:
            self.admitted = self._let_in(len(y))
        else:
            self._waiting.append((X.copy(), y.copy()))
            self.rows_held_back += len(y)
            self.admitted = np.arange(0)

    def admitted_of(self, X: np.ndarray, y: np.ndarray) -> Rows:
        """Return the `admitted` ones of the period's rows."""
        return (X, y) if self.admitted is None else (X[self.admitted], y[self.admitted])

    def begin_period(self) -> None:
        """Forget the period's rows, and start the timers that `admit` has found need of."""
        self.admitted = None
        while self._to_start:
            self._start(self._to_start.pop())

    def receive(self, message: Profiles) -> None:
        """Keep a neighbour's testimonies, and prepare a reply if it asks for one."""
        for testimony in message.testimonies:
            profiles.check_packed(testimony.profile, len(self._names))
        own, *passed_on = message.testimonies
        for testimony in passed_on:
            # A neighbour speaks for itself, and more freshly.
            is_known = testimony.node in self._witnesses and testimony.node in self._node.setup.neighbours
            if not is_known and testimony.node != self._node.setup.index:
                self._hear(testimony)
        self._hear(own)
        if message.asks and self._n_described:
            self._passes_on |= message.asks == 2
            self._start(GuardTimer.SPEAK)

    def wake(self, timer: GuardTimer) -> None:
        """Handle one of the guard's timers."""
        self._running.discard(timer)
        if timer is GuardTimer.SPEAK:
            self._speak()
        elif self._questions_left and self._needs_second_opinion():
            self._questions_left -= 1
            self._ask()
            self._to_start.append(GuardTimer.VERDICT)
            self.begin_period()
        else:
            self._end_hearing()

    def resume(self) -> None:
        """Start again the waits that were lost as the node was switched off."""
        self._to_start += sorted(self._running, key=lambda timer: timer.value)
        self._running.clear()

    def state(self) -> dict[str, Any]:
        """Return what should outlast a restart. The rest is soon heard or measured again."""
        return {"suspects": [[column, *suspect] for column, suspect in self._suspects.items()]}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._suspects = {column: Suspect(*rest) for column, *rest in state["suspects"] if self.is_on}

    # Judging.

    def _review(self) -> None:
        """Compare a new profile with the witnesses', and begin a hearing or ask again if there is cause."""
        if self.is_new:
            self._to_start.append(GuardTimer.SPEAK)
            self._begin_hearing(questions=1)
            return
        may_ask = self._period >= self._ask_from_period
        looks_broken = bool(self._witnesses) and self._worst_score(self._find_usual()) > 1
        if self._suspects:
            self._judge()
        elif looks_broken and (may_ask or len(self._witnesses) >= _LEAST_WITNESSES):
            self._ask()
            self._begin_hearing(questions=0)
            return
        is_capped = self.rows_held_back > self._held_when_asked + KEPT_ROWS
        if may_ask and (self._suspects or is_capped):
            self._ask()

    def _begin_hearing(self, questions: int) -> None:
        self._waiting = []
        self._questions_left = questions
        self._to_start.append(GuardTimer.VERDICT)

    def _needs_second_opinion(self) -> bool:
        """Return whether a new node has heard nobody, or has something against it in what it has heard."""
        if not self._witnesses:
            return True
        if self._worst_score(self._find_usual()) > 1:
            return True
        # Among very few witnesses, a single broken one would hide this node's fault.
        are_few = 1 < len(self._witnesses) < _LEAST_ALIKE_WITNESSES
        return are_few and any(self._worst_score(_usual_of([one])) > 2 for one in self._witnesses.values())

    def _end_hearing(self) -> None:
        """Give the verdict, and release the rows that it lets in."""
        X, y = map(np.concatenate, zip(*self._waiting or (), strict=True))
        self._waiting = None
        self.rows_held_back -= len(y)
        self._judge()
        if not self.is_new and self._scores.max() < _MENDED_SCORE:
            self._fine_weight /= 2  # sound readings move about here, and each false alarm costs bytes
        if (places := self._let_in(len(y))) is not None:
            X, y = X[places], y[places]
        self._release(X, y)
        self.is_new = False

    def _judge(self) -> None:
        """Bring the suspects up to date with the latest profile."""
        if len(self._witnesses) < _LEAST_WITNESSES:
            return
        usual = self._find_usual()
        are_alike = len(self._witnesses) >= _LEAST_ALIKE_WITNESSES and usual.standard_errors <= _ALIKE_ERRORS
        self._worst_score(usual, finely=are_alike)
        worst = self._scores.max(axis=0)
        for column in [column for column in self._suspects if worst[column] < _MENDED_SCORE]:
            self.mended = [*self.mended[-KEPT_ROWS:], (self._suspects.pop(column), self._period)]
        broken = np.flatnonzero(worst > 1).tolist()
        # A broken feature loses its correlation with the labels too, and that is not their fault.
        if len(broken) > 1 or self._suspects:
            broken = [column for column in broken if self._scores[:MISLABELLED, column].max() > 1]
        if broken and not self._suspects:
            self._were_alike = are_alike
        for column in broken:
            if column not in self._suspects:
                reason = self._reason(column, usual.profile)
                self._suspects[column] = Suspect(self._names[column], self._period, reason)

    def _worst_score(self, usual: _Usual, finely: bool | None = None) -> float:
        """Fill in the scores of the node's profile, and return the highest. Above 1 is a fault.

        Unless `finely` says, the fine tests apply if the witnesses may be alike.
        """
        if finely is None:
            finely = usual.standard_errors <= _MAYBE_ALIKE_ERRORS
        own = self._kept, self._n_kept, self._profile
        if self._suspects and self._were_alike:
            strictness = 1.0, 1.0  # no chance in the witnesses or the labels may clear a suspect
        else:
            strictness = self._fine_weight * finely, profiles.LENIENCE
        theirs = usual.profile, usual.disagreement
        return profiles.compare(*own, *theirs, *strictness, self._has_classes, self._scores)

    def _reason(self, column: int, usual: np.ndarray) -> str:
        """Say why a column looks broken, by the first symptom that it shows."""
        symptom = (self._scores[:, column] > 1).argmax()
        if symptom == MISLABELLED:
            return "its labels do not go with its readings as other nodes' do"
        if symptom == STUCK:
            return f"it is stuck at {self._profile[CENTRE, column]:g}, while other nodes' readings vary"
        own, theirs = (
            f"{digits(profile[CENTRE, column], 3)} ± {digits(_spread(profile, column), 2)}"
            for profile in (self._profile, usual)
        )
        return f"it reads about {own}, where other nodes read about {theirs}"

    def _let_in(self, n_rows: int) -> np.ndarray | None:
        """Return the places of the rows that the verdict and the quota let in, or None for all."""
        n_allowed = 0 if self._suspects else n_rows
        if n_allowed and len(self._witnesses) >= _LEAST_WITNESSES:
            quota = self._find_usual().quota_rows
            earned = quota * max(self._period - self._credited_at, 1)
            self._credited_at = self._period
            self._credit_rows = min(self._credit_rows + earned, quota * _QUOTA_PERIODS)
            n_allowed = min(n_rows, int(self._credit_rows))
            self._credit_rows -= n_allowed
        if n_allowed == n_rows:
            return None
        self.rows_held_back += n_rows - n_allowed
        return np.arange(n_allowed) * n_rows // max(n_allowed, 1)

    # The witnesses.

    def _hear(self, testimony: Testimony) -> None:
        self._witnesses.pop(testimony.node, None)
        self._witnesses[testimony.node] = testimony
        if len(self._witnesses) > _MOST_WITNESSES:
            del self._witnesses[next(iter(self._witnesses))]
        self._usual = None

    def _find_usual(self) -> _Usual:
        if self._usual is None:
            self._usual = _usual_of(list(self._witnesses.values()))
        return self._usual

    def _ask(self) -> None:
        """Have the next broadcast ask for testimony, and put off the next routine question."""
        self._asks = 1 if len(self._witnesses) >= _ENOUGH_WITNESSES else 2
        self._held_when_asked = self.rows_held_back
        self._gap_periods *= _GAP_GROWTH
        self._ask_from_period = self._period + self._gap_periods
        self._to_start.append(GuardTimer.SPEAK)

    def _speak(self) -> None:
        own = Testimony(self._node.setup.index, round(self._mean_rows), profiles.pack(self._profile))
        others = list(self._witnesses.values())[-_MOST_PASSED_ON:] if self._passes_on else []
        self._broadcast(Profiles(self._asks, (own, *others)))
        self._asks = 0
        self._passes_on = False

    def _start(self, timer: GuardTimer) -> None:
        """Set a timer unless it is running. Neighbours speak at different moments, so as not to collide."""
        if timer not in self._running:
            self._running.add(timer)
            moment = self._node.setup.index * _GOLDEN_RATIO % 1
            wait = _SPEAK_PERIODS * moment if timer is GuardTimer.SPEAK else _LISTEN_PERIODS
            self._node.wake_after(wait, timer)


def _usual_of(witnesses: list[Testimony]) -> _Usual:
    theirs = profiles.unpack([witness.profile for witness in witnesses])
    profile, disagreement = np.zeros((2, N_ROWS, theirs.shape[1]))
    standard_errors = profiles.find_usual(np.ascontiguousarray(theirs), profile, disagreement)
    rows = sorted(witness.rows for witness in witnesses)
    usual_rows = rows[len(rows) // 2]
    is_plenty = standard_errors <= _ALIKE_ERRORS and usual_rows >= _LEAST_USUAL_ROWS
    quota_rows = (_ALIKE_QUOTA_FACTOR if is_plenty else _QUOTA_FACTOR) * max(usual_rows, _LEAST_USUAL_ROWS)
    return _Usual(profile, disagreement, standard_errors, quota_rows)


def _spread(profile: np.ndarray, column: int) -> float:
    return 0.0 if profile[profiles.N_VALUES, column] < 2 else 2.0 ** profile[LOG_SPREAD, column]
