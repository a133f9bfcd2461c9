"""The `Guard`, through which a node's own rows pass before they enter the shared model.

1. A node broadcasts the profile of its first rows (see `profiles`). It keeps the profiles that it hears, and
   their nodes are its *witnesses*. A healthy network sends little more than that.
2. It compares each block of its rows, labelled or not, with what its witnesses find usual (see `checks`).
3. Before it finds fault with itself, it holds a *hearing*: it asks its neighbours for fresh profiles, and
   for some of those that they have heard. Its rows wait meanwhile, for a twentieth of a period. So a change
   that all nodes share is no fault, and nor is having a broken node as one's only neighbour. A node's first
   rows wait in the same way, as a sensor may be broken from the start, and for one more block if in doubt.
4. If the fault stands, the node is a *suspect*, and holds back all its rows until they look usual again. It
   goes on predicting and relaying, and asks again at growing gaps.
5. Broken or not, it keeps to a `quota`, beyond which it takes evenly spaced rows.

The guard knows nothing of the model or the protocol. Each node judges itself, so this is no defence against
one that lies.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from streamtree._words import digits
from streamtree.data.task import Task
from streamtree.protocol.node import Node, Suspect
from streamtree.protocol.sensors import checks, profiles, quota, screen, witnesses
from streamtree.protocol.sensors.profiles import BLOCK_ROWS
from streamtree.protocol.sensors.screen import Sums
from streamtree.protocol.sensors.usual import ENOUGH_WITNESSES, LEAST_WITNESSES, find_usual
from streamtree.protocol.sensors.witnesses import Profiles, Testimony, Witnesses

# With fewer witnesses than this, a question asks for the neighbours' witnesses too.
_PLENTY_OF_WITNESSES = 6
# A node speaks within this time of its cause, at a moment of its own, and the rest of a hearing lasts longer.
_SPEAK_PERIODS = 0.02
_LISTEN_PERIODS = 0.05
# A new node's first hearing is over by then.
FIRST_VERDICT_PERIODS = 2.1 * _LISTEN_PERIODS
# The gap between a node's questions grows by this factor.
_GAP_GROWTH = 4
# A column is mended once its score is below this.
_MENDED_SCORE = 0.6
_MOST_MENDED = 64
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
NO_LABELS = np.empty(0)
_ONLY_GUARD = np.zeros(1, np.int64)


class GuardTimer(Enum):
    """The tags of the timers that the guard sets with `wake_after`."""

    SPEAK = auto()
    VERDICT = auto()


Rows = tuple[np.ndarray, np.ndarray]


def reason_for(symptom: int, latest: float, own: Sequence[float], theirs: Sequence[float]) -> str:
    """Say why a column looks broken, given its centre and spread, and the usual ones."""
    if symptom == checks.MISLABELLED:
        return "its labels do not go with its readings as other nodes' do"
    if symptom == checks.STUCK:
        return f"it is stuck at {latest:g}, while other nodes' readings vary"
    here, there = (
        f"{digits(centre, 5 if abs(centre) > 100 * spread else 3)} ± {digits(spread, 2)}"
        for centre, spread in (own, theirs)
    )
    text = f"it reads about {here}, where other nodes read about {there}"
    return f"{text}, and its labels have not moved with it" if symptom == checks.DRIFTED else text


class Guard:
    """Finds one node's broken columns, and decides which of its labelled rows enter the shared model.

    `broadcast` sends a message to the neighbours. `release` is given the rows that have waited for a verdict
    and may enter after all.

    Attributes:
        admitted: The places of this period's rows that may enter the model, or None if all may.
        is_new: Whether the first verdict is still to come.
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
        task = deployment.schema.task
        self._node = node
        self._broadcast = broadcast
        self._release = release
        self.is_on = deployment.options.guard and deployment.n_nodes > LEAST_WITNESSES
        self._features, self._names = deployment._numeric_columns
        self._has_classes = task is Task.CLASSIFICATION
        self._sums = Sums.blank(len(self._names))
        self._witnesses = Witnesses(node.setup.index, len(self._names))
        self._period = 0

        self._is_hearing = False
        self._waiting: list[Rows] = []
        self._may_ask_again = True  # in the first hearing
        self._is_doubtful = False  # so that the first rows wait for the verdict on the next block
        self._has_told_of_block = False
        self._asks = witnesses.NOTHING
        self._passes_on = False
        self._ask_from_period = 0
        self._gap_periods = 1
        self._to_start: list[GuardTimer] = []
        self._running: set[GuardTimer] = set()

        self._suspects: dict[int, Suspect] = {}
        self.admitted: np.ndarray | None = None
        self.is_new = self.is_on
        self.mended: list[tuple[Suspect, int]] = []
        self.rows_held_back = 0
        self._tell_screen()

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        """The columns that look broken now."""
        return tuple(self._suspects.values())

    @property
    def has_waiting_rows(self) -> bool:
        """Whether some rows await a verdict."""
        return bool(self._waiting)

    @property
    def is_quiet(self) -> bool:
        """Whether `begin_period` has nothing to do."""
        return not self._to_start and self.admitted is None

    # Events, which the node passes on.

    def inspect(self, X: np.ndarray) -> None:
        """Take note of rows that have no label. They are judged with the next rows to `admit`."""
        if self.is_on:
            self._add(X, NO_LABELS)

    def admit(self, period: int, X: np.ndarray, y: np.ndarray) -> None:
        """Decide which of a period's labelled rows may enter the model now, and note that in `admitted`.

        This makes no requests, so it may be called for many nodes before their `begin_period`.
        """
        if self.is_on:
            self._add(X, y)
            findings = np.empty(1, np.int64)
            screen.screen(*self._sums, _ONLY_GUARD, period, self._has_classes, findings)
            if findings[0] != screen.ROUTINE:
                self._decide(period, findings[0], X, y)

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
        self._witnesses.hear(message.testimonies)
        self._sums.blocks["has_news"] = True
        if message.asks and self._block.rows:
            self._passes_on |= message.asks == witnesses.THEIR_WITNESSES_TOO
            self._start(GuardTimer.SPEAK)

    def wake(self, timer: GuardTimer) -> None:
        """Handle one of the guard's timers."""
        self._running.discard(timer)
        if timer is GuardTimer.SPEAK:
            self._speak()
            return
        may_ask, self._may_ask_again = self._may_ask_again, False
        if may_ask and (self._score() > 1 or self._lacks_witnesses()):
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
        suspects = [[column, *suspect] for column, suspect in self._suspects.items()]
        return {"suspects": suspects, "waiting": [list(rows) for rows in self._waiting]}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take a `state`. Rows that were waiting now wait for the first verdict."""
        self._suspects = {column: Suspect(*rest) for column, *rest in state["suspects"] if self.is_on}
        self._waiting = [(X, y) for X, y in state.get("waiting", ())]
        self.rows_held_back = sum(len(y) for _, y in self._waiting)
        self._tell_screen()

    # Judging.

    @property
    def _block(self) -> Any:
        return self._sums.blocks[0]

    def _add(self, X: np.ndarray, y: np.ndarray) -> None:
        self._take_in_news()
        self._sums.add(np.zeros(len(X), np.int64), X, y, self._features)

    def _decide(self, period: int, finding: int, X: np.ndarray, y: np.ndarray) -> None:
        """Do `admit` for rows that are not routine."""
        self._period = period
        if self.is_new and not (self._is_hearing or self._is_doubtful):
            self._to_start.append(GuardTimer.SPEAK)
            self._begin_hearing()
        elif finding == screen.FULL and not self._is_hearing:
            self._review()
        if not (self._is_hearing or self.is_new):
            self.admitted = self._let_in(len(y), finding == screen.WILD)
        elif len(y):
            self._waiting.append((X.copy(), y.copy()))
            self.rows_held_back += len(y)
            self.admitted = np.arange(0)
        self._tell_screen()

    def _review(self) -> None:
        """Judge a full block, or begin a hearing on it. Ask for testimony if that may be out of date."""
        if not self._has_told_of_block:
            self._to_start.append(GuardTimer.SPEAK)
        if self._score() >= 1 and not self._suspects:
            self._ask()
            self._begin_hearing()
            return
        if self.is_new:
            self._begin_hearing()
            return
        self._judge()
        is_capped = quota.credit(self._sums.quotas[0], self._period) < self._block.rows
        if self._period >= self._ask_from_period and (self._suspects or is_capped or self._lacks_witnesses()):
            self._ask()

    def _begin_hearing(self) -> None:
        self._is_hearing = True
        self._to_start.append(GuardTimer.VERDICT)

    def _end_hearing(self) -> None:
        """Give the verdict, and release the rows that it lets in."""
        self._is_hearing = False
        score = self._score()
        if self._block.rows >= BLOCK_ROWS:
            self._judge()
        is_open = self.is_new and not (self._is_doubtful or self._suspects)
        self._is_doubtful = is_open and score > checks.DOUBTFUL_SCORE
        if self._is_doubtful:
            return
        waiting, self._waiting = self._waiting, []
        for X, y in waiting:
            self.rows_held_back -= len(y)
            places = self._let_in(len(y), score >= 1)
            self._release(*((X, y) if places is None else (X[places], y[places])))
        self.is_new = False
        self._tell_screen()

    def _score(self) -> float:
        """Score the block against the witnesses. Above 1 is a fault."""
        self._take_in_news()
        columns, usual = self._sums.columns[0], self._sums.usual[0]
        if self._block.rows < BLOCK_ROWS:
            return 2.0 * checks.is_wild(columns, usual, self._has_classes)
        return checks.score_block(self._block, columns, usual, self._has_classes)

    def _judge(self) -> None:
        """Bring the suspects up to date with the scores of a full block."""
        usual = self._sums.usual[0]
        scores = usual["score"].tolist()
        for column in list(self._suspects):
            if scores[column] < _MENDED_SCORE and usual[column].witnesses >= LEAST_WITNESSES:
                self.mended = [*self.mended[-_MOST_MENDED:], (self._suspects.pop(column), self._period)]
        broken = [column for column, score in enumerate(scores) if score > 1]
        # A broken feature loses its correlation with the labels too, and that is not their fault.
        if len(broken) > 1 or self._suspects:
            broken = [column for column in broken if usual[column].symptom != checks.MISLABELLED]
        for column in broken:
            if column not in self._suspects:
                self._suspects[column] = Suspect(self._names[column], self._period, self._reason(column))
        self._block.is_judged = True

    def _reason(self, place: int) -> str:
        column, usual = self._sums.columns[0, place], self._sums.usual[0, place]
        own, theirs = (column.average, profiles.spread(column)), (usual.centre, usual.spread)
        return reason_for(usual.symptom, column.latest, own, theirs)

    def _let_in(self, n_rows: int, looks_broken: bool) -> np.ndarray | None:
        """Return the places of the rows that the verdict and the quota let in, or None for all."""
        own_quota = self._sums.quotas[0]
        credit_rows = quota.credit(own_quota, self._period)
        n_allowed = 0 if self._suspects or looks_broken else int(min(n_rows, credit_rows))
        own_quota.credit_rows -= own_quota.credit_rows if self._suspects else n_allowed
        if n_allowed == n_rows:
            return None
        self.rows_held_back += n_rows - n_allowed
        return np.arange(n_allowed) * n_rows // max(n_allowed, 1)

    def _tell_screen(self) -> None:
        """Note in the block which rows the screen must leave to this guard."""
        block = self._block
        block.is_suspect = bool(self._suspects)
        block.is_held = self.is_new or self._is_hearing or block.is_suspect
        block.has_business = not self._has_told_of_block or self._lacks_witnesses()

    # The witnesses.

    def _lacks_witnesses(self) -> bool:
        return len(self._witnesses) < min(ENOUGH_WITNESSES, self._node.setup.n_nodes - 1)

    def _take_in_news(self) -> None:
        """Work out what is usual, if testimony has come since that was last done."""
        block = self._block
        if not block["has_news"]:
            return
        block.has_news = False
        if len(self._witnesses) >= LEAST_WITNESSES:
            are_alike = find_usual(*self._witnesses.profiles(), self._sums.usual[0], self._sums.columns[0])
            # No chance among the witnesses may clear a suspect.
            block.are_alike = are_alike or (block.are_alike and block.is_suspect)
            self._sums.quotas[0].rows = quota.quota_rows(self._witnesses.period_rows(), are_alike)

    def _ask(self) -> None:
        """Have the next broadcast ask for testimony, and put off the next routine question."""
        has_plenty = len(self._witnesses) >= _PLENTY_OF_WITNESSES
        self._asks = witnesses.THEIR_OWN if has_plenty else witnesses.THEIR_WITNESSES_TOO
        self._gap_periods *= _GAP_GROWTH
        self._ask_from_period = self._period + self._gap_periods
        self._to_start.append(GuardTimer.SPEAK)

    def _speak(self) -> None:
        profile = np.zeros(len(self._names), profiles.ENTRY)
        profiles.describe(self._sums.columns[0], profile)
        rows = round(self._sums.quotas[0].own_rows), int(self._block.rows_seen)
        testimonies = bytes(Testimony(self._node.setup.index, *rows, profile.tobytes()))
        self._broadcast(Profiles(self._asks, testimonies + self._witnesses.to_pass_on() * self._passes_on))
        self._asks = witnesses.NOTHING
        self._passes_on = False
        self._has_told_of_block = rows[1] >= BLOCK_ROWS
        self._tell_screen()

    def _start(self, timer: GuardTimer) -> None:
        """Set a timer unless it is running. Neighbours speak at different moments, so as not to collide."""
        if timer not in self._running:
            self._running.add(timer)
            moment = self._node.setup.index * _GOLDEN_RATIO % 1
            wait = _SPEAK_PERIODS * moment if timer is GuardTimer.SPEAK else _LISTEN_PERIODS
            self._node.wake_after(wait, timer)
