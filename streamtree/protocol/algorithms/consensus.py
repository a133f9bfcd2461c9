"""`consensus`: nodes average their counts with their neighbours, and no node is special.

The network collects in *episodes*:

1. When the last decision's wait is over, a node summarises its counts, draws a lottery ticket and begins. So
   does any node that hears of an episode that it has not joined. Under a budget, it first saves up.
2. For some rounds, neighbours mix their estimates (`averaging`, `episode`). The lowest ticket spreads too.
3. A node that has heard of no lower ticket than its own multiplies its average by the number of nodes,
   decides on those totals, and floods a `Proposal`.
4. Every node adopts the best proposal, once no better one has come for a while. Where frames are lost, a
   neighbour that was not heard to pass it on is sent it with acknowledgements. A node that still misses it
   reveals that in its next message, and is then sent it.

*Lazy* nodes hold an episode only when a part of the model is due, and only on such parts. They start it from
their own counts, and round what they send. *Eager* nodes, as in the paper, hold an episode on all parts in
every period, and carry the result forward. Nodes that need not `agree` skip steps 3 and 4, and each decides
for itself.

A link that fails in mid-episode takes some counts out of the average. For lazy nodes that error ends with the
episode, and for eager ones it can add up.
"""

import hashlib
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from streamtree.models.decider import Plan
from streamtree.models.messages import Key, Natural, Record, Update, Version, encode
from streamtree.models.summary import Summary, merge_common
from streamtree.protocol.algorithms.episode import (
    Episode,
    EpisodeName,
    Mix,
    Opening,
    Resend,
    Rounds,
    RoundTimer,
    expected_cost_bytes,
    rounding_for,
)
from streamtree.protocol.algorithms.rounds import SkewGauge, default_rounds, steps
from streamtree.protocol.budget import wait_for_parts
from streamtree.protocol.catch_up import Beacon, CatchUpMessage
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import Setup
from streamtree.protocol.options import ProtocolOptions
from streamtree.protocol.sharing import SharingNode

# A proposal is adopted when no better one has come for this long.
_AGREEMENT_PERIODS = 0.2
# Neighbours have had time to pass it on after this long.
_ECHO_PERIODS = 0.03
# If no proposal comes within this long, the episode is held again, and the wait doubles.
_FIRST_PATIENCE_PERIODS = 2
_INDEX_BITS = 20
# The chance with which a proposal should reach each neighbour.
_LEAST_DELIVERY = 0.9


class Proposal(Record, frozen=True, tag=13):
    """A decision that floods the network. That of the later episode wins, and then the lower ticket."""

    episode: Natural
    ticket: Natural
    update: Update
    due_rows: tuple[tuple[Key, Natural], ...]
    wait_periods: Natural
    next_keys: tuple[Key, ...]
    next_rounds: Rounds

    @property
    def rank(self) -> tuple[int, int]:
        return -self.episode, self.ticket


class Status(Record, frozen=True, tag=15):
    """The sender's version and progress: a heartbeat, or its reply to an episode that it cannot join."""

    version: Version
    last_adopted: Natural
    wait_periods: Natural  # until the sender's next episode


class _EchoTimer(NamedTuple):
    """The tag of the wait for the neighbours to pass a proposal on."""

    rank: tuple[int, int]


class ConsensusNode(SharingNode):
    """Averages with doubly-stochastic weights, so the nodes' estimates keep the network's total."""

    name = "consensus"
    summaries_held = 6
    messages = Mix | Resend | Proposal | Status

    def __init__(self, setup: Setup) -> None:
        deployment = setup.deployment
        self._options = self._choose_options(deployment.options)
        super().__init__(setup, self._options.lazy)
        self._codec = self._replica.codec
        self._gauge = SkewGauge()
        self._next_rounds = self._most_rounds = self._rounds_for(skew=1.0)
        self._weights = dict(zip(setup.neighbours, setup.weights, strict=True))
        self._rounding = self._options.rounding if self._pace.lazy else 0.0

        self._plan = Plan(0, tuple(self._replica.keys))  # in this node's own count of periods
        self._episode: Episode | None = None  # the one under way
        self._last_episode: Episode | None = None  # kept for neighbours that lack some of its rounds
        self._last_name = EpisodeName(0, 0)
        self._opening_asked: dict[int, EpisodeName] = {}
        self._was_drawn_in = False
        self._active_at = 0
        self._carried: Summary | None = None  # what eager averaging has added to this node's own counts
        self._patience_periods = _FIRST_PATIENCE_PERIODS
        self._proposal: Proposal | None = None  # the best that is waiting to be adopted
        self._holders: set[int] = set()  # the neighbours that are known to have it
        self._adopted: Proposal | None = None  # kept for neighbours that have missed it
        self._has_asked = False  # whether it has asked for a missed decision since it last adopted one

    @classmethod
    def _choose_options(cls, options: ProtocolOptions) -> ProtocolOptions:
        return options

    @classmethod
    def _agreed_terms(cls, deployment: Deployment) -> dict[str, Any]:
        options = cls._choose_options(deployment.options)
        return super()._agreed_terms(deployment) | {
            "agree": options.agree,
            "lazy": options.lazy,
            "network_size": options.network_size,
            "accelerate": options.accelerate,
            "rounding": float(options.rounding) if options.lazy else 0.0,
        }

    # Events.

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        if due := self.courier.due_for_probe(sorted(self.courier.links.lost), self.period):
            self.courier.probe(self._status(), due)
        if self._episode is not None or self._proposal is not None:
            return
        is_due = self.period >= self._plan.period
        # Alarms in every period would spend all that the nodes are saving for the planned collection.
        is_saving = self._last_episode is not None and self._last_episode.wait_periods > 0
        if is_due or (not is_saving and self.budget.periods_until(0) == 0 and self._has_news()):
            # An alarm must not displace a collection that the other nodes begin now.
            self._begin_episode(self._plan.keys if self.period + 1 >= self._plan.period else ())
        elif (self.period - self._active_at) % self._pace.longest_wait_periods == 0:
            self.courier.broadcast(self._status())

    def _hear(self, sender: int, message: Mix | Resend | Proposal | Status) -> None:
        if isinstance(message, Mix):
            self._hear_mix(sender, message)
        elif isinstance(message, Resend):
            self._hear_resend(sender, message)
        elif isinstance(message, Proposal):
            self._consider(message, sender)
        else:
            self._hear_status(sender, message)
        self._conclude_if_over()

    def _hear_of_version(self, sender: int, message: CatchUpMessage) -> None:
        if isinstance(message, Beacon):
            self._compare_versions(sender, message.version)
            self._conclude_if_over()
        else:
            self.catch_up.receive(sender, message)

    def _on_timer(self, tag: Hashable) -> None:
        if isinstance(tag, RoundTimer):
            if self._episode is not None and self._episode.name == tag.episode:
                self._episode.wake(tag)
                self._conclude_if_over()
        elif isinstance(tag, _EchoTimer):
            if self._proposal is not None and self._proposal.rank == tag.rank:
                spared = self._holders | self.courier.links.lost
                self.courier.send(self._proposal, [n for n in self.setup.neighbours if n not in spared])
        elif self._proposal is not None and self._proposal.rank == tag:
            self._adopt(self._proposal)

    def _on_lost(self, neighbour: int) -> None:
        if self._episode is not None:
            self._episode.lose(neighbour)
            self._conclude_if_over()

    def _on_resume(self) -> None:
        self._episode = None
        self._proposal = None
        self._plan = Plan(self.period, self._plan.keys)

    def _on_model_changed(self) -> None:
        self._close_episode()
        self._proposal = None
        self._adopted = None

    # Joining.

    def _rounds_for(self, skew: float) -> int:
        """Return the number of rounds for an episode, given how much the nodes' classes differ."""
        second_eigenvalue, _ = self._deployment.spectrum
        return self._deployment.rounds or default_rounds(second_eigenvalue, self._options.lazy, skew)

    def _own_counts(self, wanted: tuple[int, ...]) -> Summary:
        """Summarise this node's counts: of the wanted parts that it has or, if it is eager, of all parts."""
        if not self._pace.lazy:
            return self._replica.summarise(self._replica.keys)
        known = set(self._replica.keys)
        return self._replica.summarise([key for key in dict.fromkeys(wanted) if key in known])

    def _begin_episode(self, wanted: tuple[int, ...]) -> None:
        """Start an episode of this node's own accord, unless its budget cannot pay for a first one yet."""
        self._was_drawn_in = False
        start = self._own_counts(wanted)
        # Tallies alone need be only roughly right.
        rounds = self._next_rounds if wanted else self._rounds_for(skew=0.0)
        if self._last_episode is None and (saving_periods := self._periods_until_first(start, rounds)):
            self._wait(saving_periods, self._plan.keys)
        else:
            self._join(self._last_name._replace(number=self._last_name.number + 1), start, rounds)

    def _periods_until_first(self, start: Summary, rounds: int) -> int:
        """Return how long to save for the first episode, priced by the node's own counts."""
        if self.budget.bytes_per_period is None or not self._pace.lazy:
            return 0
        if not self._codec.rows_in(start).any():
            return 1
        rounding = rounding_for(self._rounding, self.setup.n_nodes)
        first_round = self._codec.encode_change(start.copy(), start, rounding)
        return self.budget.periods_until(expected_cost_bytes(len(first_round), rounds))

    def _join(self, name: EpisodeName, start: Summary, rounds: int) -> None:
        """Take part in an episode, starting from the summary `start`."""
        options = self._options
        rounds = min(rounds, self._most_rounds)
        if self._carried is not None:
            merge_common(self._codec, start.without_tallies(), self._carried, 1.0)

        self._last_name = name
        # An episode that comes well before the planned period was started by some node's alarm.
        self._pace = self._pace._replace(alarmed=self.period + 2 < self._plan.period)
        self._active_at = self.period
        self._episode = self._last_episode = Episode(
            self,
            name,
            start if options.agree else start.without_tallies(),
            weights=self._weights,
            schedule=list(steps(rounds, self._deployment.spectrum if options.accelerate else None)),
            ticket=self._ticket(name.number) if options.agree else 0,
            rounding=self._rounding,
            rounds_wanted=self._rounds_for(self._gauge.skew),
        )
        self._episode.begin()
        self._conclude_if_over()

    def _hear_mix(self, sender: int, mix: Mix) -> None:
        """Pass a neighbour's round to the episode, joining that episode first if it is a later one."""
        episode = self._episode
        if episode is not None and episode.name == mix.episode and mix.opening is None and not self._proposal:
            episode.hear(sender, mix)  # the usual case
            return
        if self._options.agree and not self._is_in_step(sender, mix):
            return
        if mix.episode > self._last_name:
            if mix.opening is None:
                self._ask_for_opening(sender, mix.episode)
                return
            if not self._give_way_to(mix.episode, mix.opening):
                return
        if self._episode is not None and self._episode.name == mix.episode:
            self._episode.hear(sender, mix)
        elif (
            mix.opening is not None and mix.episode.number < self._last_name.number and self._episode is None
        ):
            self.courier.send(self._status(), [sender])

    def _ask_for_opening(self, neighbour: int, name: EpisodeName) -> None:
        """Ask a neighbour, once, for an episode's first round. The reply brings its later rounds too."""
        if self._opening_asked.get(neighbour) != name:
            self._opening_asked[neighbour] = name
            self.courier.send(Resend(name, 1), [neighbour])

    def _is_in_step(self, sender: int, mix: Mix) -> bool:
        """Return whether a neighbour's episode follows this node's last decision, on the same version."""
        if self._proposal is not None and mix.episode.after == self._proposal.episode:
            self._adopt(self._proposal)
        if mix.opening is None:
            return mix.episode.after >= self._last_name.after
        if mix.opening.version == self._replica.version and mix.episode.after >= self._last_name.after:
            return True
        self._compare_versions(sender, mix.opening.version)
        # Whichever of the two is behind, the neighbour must hear that it need not wait for this node.
        self.courier.send(self._status(), [sender])
        return False

    def _give_way_to(self, name: EpisodeName, opening: Opening) -> bool:
        """Join a later episode, unless the current one still brings a decision. Return whether it did."""
        if self._episode is not None and self._episode.is_half_done and self._options.agree:
            self._conclude(self._episode)
        if self._proposal is not None and name.after == self._last_name.after:
            return False
        self._close_episode()
        self._was_drawn_in = True
        self._join(name, self._own_counts(opening.keys), opening.rounds)
        return True

    def _hear_resend(self, sender: int, request: Resend) -> None:
        if self._last_episode is not None and self._last_episode.name == request.episode:
            self._last_episode.resend(sender, request)
        elif request.episode > self._last_name and self._proposal is None:
            self._ask_for_opening(sender, request.episode)
        else:
            self.courier.send(self._proposal or self._status(), [sender])

    def _hear_status(self, sender: int, status: Status) -> None:
        self._compare_versions(sender, status.version)
        if status.version == self._replica.version and status.last_adopted > self._last_name.after:
            # This node has missed a decision that changed nothing, or has caught up by a snapshot.
            self._close_episode()
            self._proposal = None
            self._last_name = EpisodeName(status.last_adopted, status.last_adopted)
            self._plan = Plan(self.period + status.wait_periods + 1, self._plan.keys)
        elif self._episode is not None:
            self._episode.excuse(sender)

    def _compare_versions(self, neighbour: int, version: Version) -> None:
        """Bring whichever is behind up to date. If one decision is missing, send that and not a snapshot."""
        ours = self._replica.version
        if version == ours or not self._options.agree:
            return
        if self._adopted is not None and version.after(self._adopted.update) == ours:
            self.courier.send(self._adopted, [neighbour])
        elif version.revision == ours.revision + 1 and self._last_episode is not None and not self._has_asked:
            self._has_asked = True
            self.catch_up.send_beacon([neighbour])
        else:
            self.catch_up.compare(neighbour, version)
        if self._episode is not None:
            self._episode.excuse(neighbour)

    def _status(self) -> Status:
        return Status(self._replica.version, self._last_name.after, max(self._plan.period - self.period, 0))

    def _ticket(self, episode: int) -> int:
        """Return this node's pseudo-random ticket for an episode. Its low bits make every ticket distinct."""
        draw = hashlib.blake2b(encode((episode, self.setup.index)), digest_size=2).digest()
        return int.from_bytes(draw) >> 4 << _INDEX_BITS | self.setup.index

    # Deciding.

    def _conclude_if_over(self) -> None:
        if self._episode is not None and self._episode.is_over:
            self._conclude(self._episode)

    def _close_episode(self) -> Summary | None:
        """Stop averaging, and return this node's estimate of the mean."""
        episode = self._episode
        if episode is None:
            return None
        self._episode = None
        episode.is_over = True
        mean = episode.averaging.start.zeros()
        self._codec.merge(mean, episode.averaging.estimate())
        if not self._pace.lazy:
            self._carry_forward(episode.averaging.start.without_tallies(), mean.without_tallies())
        return mean

    def _carry_forward(self, start: Summary, mean: Summary) -> None:
        """Add what an eager episode moved into or out of this node to the start of the next episode."""
        carried = start.zeros()
        if self._carried is not None:
            merge_common(self._codec, carried, self._carried, 1.0)
        self._codec.merge(carried, mean, 1.0)
        self._codec.merge(carried, start, -1.0)
        self._carried = carried

    def _conclude(self, episode: Episode) -> None:
        """End an episode. If this node holds the lowest ticket, decide, and propose the decision."""
        totals = self._close_episode()
        assert totals is not None
        if (own_rows := self._codec.rows_by_class(episode.averaging.start)) is not None:
            self._gauge.add(own_rows, cast(np.ndarray, self._codec.rows_by_class(totals)))
        # The paper leaves out the factor that turns a mean count into the network's.
        self._codec.scale_to_totals(
            totals, self.setup.n_nodes if self._options.network_size == "given" else 1
        )
        lazy = self._pace.lazy
        # A proposal will bring a plan. If none comes, the episode is held again.
        self._wait(max(self._patience_periods if lazy else 1, episode.wait_periods), self._plan.keys)
        self._patience_periods = min(2 * self._patience_periods, self._pace.longest_wait_periods)
        if episode.lowest_ticket != episode.own_ticket or self.catch_up.is_behind:
            self._replica.decider.monitor(totals)
            return

        if not lazy:
            # Without new rows, only the error of the average could make a part seem due.
            is_quiet = self._options.agree and not totals.new_rows
            totals = totals.narrowed([] if is_quiet else self._replica.decider.due_keys(totals))
        self._pace = self._pace._replace(least_wait_periods=episode.wait_periods)
        age = max(self.catch_up.age, 0)  # a neighbour can draw a live node in before its first period
        update, due_rows, plan = self._decide(totals, age)
        if not self._options.agree:
            self._replica.apply(update)
            self._replica.decider.reschedule(due_rows)
        elif lazy or due_rows or not update.is_empty:
            schedule = tuple(due_rows.items())
            saving_periods = wait_for_parts(episode.wait_periods, len(totals.keys), len(plan.keys))
            wait_periods = max(plan.period - age, saving_periods)
            upcoming = wait_periods, plan.keys, min(episode.rounds_wanted, self._most_rounds)
            self._consider(Proposal(episode.name.number, episode.own_ticket, update, schedule, *upcoming))

    def _wait(self, periods: int, keys: tuple[int, ...]) -> None:
        """Plan the next episode. A node that was drawn into the last waits a period longer.

        So the same nodes begin each episode. Otherwise, nodes whose periods are out of phase all would.
        """
        self._plan = Plan(max(self.period, 0) + periods + self._was_drawn_in, keys)

    # Agreeing.

    def _consider(self, proposal: Proposal, sender: int | None = None) -> None:
        """Keep a proposal and flood it on, if it is the best so far and fits this node's version."""
        holders = set() if sender is None else {sender}
        if self._proposal is not None and self._proposal.rank <= proposal.rank:
            if self._proposal.rank == proposal.rank:
                self._holders |= holders
            else:  # the sender has missed the better one, even if this node has never seen a frame lost
                self.wake_after(_ECHO_PERIODS, _EchoTimer(self._proposal.rank))
            return
        if proposal.update.base != self._replica.version.digest:
            ours = self._adopted
            if ours is not None and ours.update.base == proposal.update.base and proposal.rank < ours.rank:
                # A better proposal has come after ours was applied, so the versions have diverged.
                self.catch_up.send_beacon(holders)
            return
        if proposal.episode <= self._last_name.after and proposal.update.is_empty:
            return
        self._replica.decider.check(proposal.update)
        self._proposal = proposal
        self._holders = holders
        self.courier.spread(proposal, _LEAST_DELIVERY, but=sender)
        if self.courier.links.has_seen_loss:
            # A flood that misses the one link between two halves would leave them out of step.
            self.wake_after(_ECHO_PERIODS, _EchoTimer(proposal.rank))
        self.wake_after(_AGREEMENT_PERIODS, proposal.rank)

    def _adopt(self, proposal: Proposal) -> None:
        """Apply a proposal, and wait for the episode that it plans."""
        self._close_episode()
        self._replica.apply(proposal.update)
        self._replica.decider.reschedule(dict(proposal.due_rows))
        self.catch_up.hear_age(proposal.update.period)
        self._proposal = None
        if not proposal.update.is_empty:
            self._adopted = proposal
            self._has_asked = False
        number = max(proposal.episode, self._last_name.after + 1)
        self._last_name = EpisodeName(number, number)
        self._patience_periods = _FIRST_PATIENCE_PERIODS
        self._next_rounds = proposal.next_rounds
        # The wait runs from the episode, and not from now.
        self._wait(proposal.wait_periods - (self.period - self._active_at), proposal.next_keys)


class PrintedConsensusNode(ConsensusNode):
    """`consensus` as in its paper: eager, unrounded and unaccelerated, with no agreement and no factor N.

    Its tree splits by the Hoeffding rule alone.
    """

    name = "consensus-printed"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._pace = self._pace._replace(hoeffding_only=True)

    @classmethod
    def _choose_options(cls, options: ProtocolOptions) -> ProtocolOptions:
        return replace(options, agree=False, network_size="ignored", lazy=False, accelerate=False)
