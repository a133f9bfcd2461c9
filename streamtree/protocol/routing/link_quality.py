"""Estimate the quality of a node's links from its own traffic, and decide when a neighbour is lost.

The measure is ETX, as in CTP and RPL: the expected transmissions for one acknowledged frame. It covers both
directions, since the acknowledgement has to come back.

Real links also *fade*: they fail completely for a while, and then recover. So a neighbour is lost only after
five failed messages in a row with at least 20 transmissions, or more if its link has outlasted longer fades.
"""

import math
from dataclasses import dataclass

from streamtree.protocol.node import LinkReport

# A cost is ETX times this, rounded. So this is the cost of a link that never loses a frame.
PERFECT_COST = 8
_POOR_COST = 6 * PERFECT_COST
_WORST_COST = 100 * PERFECT_COST
# An estimate rests on about this many of the latest transmissions.
_WINDOW = 200.0
# The prior for a link is the ETX of all the node's links, up to this limit, with the weight of a few frames.
_WORST_PRIOR_ETX = 2.0
_PRIOR_FRAMES = 3.0
# A neighbour is lost when so many messages have failed, with so many transmissions, since it last answered.
_LOST_AFTER_FAILURES = 5
_LOST_AFTER_TRANSMISSIONS = 20
# A link that has recovered from fades may fail for this many times its longest fade before it is lost.
_FADES_OF_PATIENCE = 3
# This many failures lose a neighbour in any case: on a busy channel, messages fail with no transmission.
_MOST_FAILURES = 12
# This many failed transmissions for one frame count as a fade, and not as independent losses.
_FADE_TRANSMISSIONS = 8


@dataclass(slots=True)
class _Tally:
    """Counts of recent frames on one link, or on all. Older frames decay once the window is full."""

    transmissions: float = 0.0
    acknowledged: float = 0.0
    in_fades: float = 0.0  # the failed transmissions that were part of a fade

    def add(self, report: LinkReport) -> None:
        self.transmissions += report.transmissions
        self.acknowledged += report.acknowledged
        failed = report.transmissions - report.acknowledged
        if failed >= _FADE_TRANSMISSIONS + 2 * report.acknowledged:
            self.in_fades += failed
        if self.transmissions > _WINDOW:
            self.acknowledged *= _WINDOW / self.transmissions
            self.in_fades *= _WINDOW / self.transmissions
            self.transmissions = _WINDOW


@dataclass(slots=True)
class _Silence:
    """What has failed on a link since it last carried a frame."""

    failures: int = 0
    transmissions: int = 0
    was_loss: bool = False  # whether it lasted so long that the neighbour was lost


class LinkQuality:
    """One node's estimates of its links, and the neighbours that it has lost.

    A neighbour stays lost until it is heard, or acknowledges something. One that is only heard is lost again
    at the next failure, as its link may work one way alone.
    """

    def __init__(self) -> None:
        self.lost: set[int] = set()
        self._tallies: dict[int, _Tally] = {}
        self._overall = _Tally()
        self._silences: dict[int, _Silence] = {}
        self._longest_fades: dict[int, int] = {}  # in transmissions

    def cost(self, neighbour: int) -> int:
        """Return the cost of the link to a neighbour: its ETX times `PERFECT_COST`."""
        overall = self._overall
        if not overall.transmissions:
            return PERFECT_COST
        prior = min(overall.transmissions / max(overall.acknowledged, 1e-9), _WORST_PRIOR_ETX)
        tally = self._tallies.get(neighbour, _Tally())
        etx = (tally.transmissions + _PRIOR_FRAMES * prior) / (tally.acknowledged + _PRIOR_FRAMES)
        return min(max(round(PERFECT_COST * etx), PERFECT_COST), _WORST_COST)

    @property
    def has_seen_loss(self) -> bool:
        return self._overall.transmissions > self._overall.acknowledged

    def frame_delivery(self) -> float:
        """Return the share of frames that get through one way, outside fades and on links that are not lost.

        A fade destroys a whole message however many frames it has, so fades are no reason to add spares.
        """
        acknowledged = transmissions = _PRIOR_FRAMES
        for neighbour, tally in self._tallies.items():
            if neighbour not in self.lost:
                acknowledged += tally.acknowledged
                transmissions += tally.transmissions - tally.in_fades
        return math.sqrt(acknowledged / transmissions)

    def is_poor(self, neighbour: int) -> bool:
        """Return whether a link is worth using only if there is no other."""
        return self.cost(neighbour) > _POOR_COST

    def has_worked(self, neighbour: int) -> bool:
        """Return whether the neighbour has ever acknowledged a frame."""
        return self._tallies.get(neighbour, _Tally()).acknowledged > 0

    def failures(self, neighbour: int) -> int:
        """Count the messages that have failed since the link last carried a frame."""
        return self._silences.get(neighbour, _Silence()).failures

    def is_doubtful(self, neighbour: int) -> bool:
        """Return whether more transmissions have failed in a row than chance would explain."""
        return self._silences.get(neighbour, _Silence()).transmissions >= _LOST_AFTER_TRANSMISSIONS

    def record(self, report: LinkReport) -> None:
        """Add a send's outcome to the estimates, and mark its neighbour as lost or found."""
        neighbour = report.neighbour
        self._tallies.setdefault(neighbour, _Tally()).add(report)
        self._overall.add(report)
        if report.acknowledged:
            self.lost.discard(neighbour)
            fade = self._silences.pop(neighbour, None)
            if fade is not None and not fade.was_loss:
                self._longest_fades[neighbour] = max(
                    self._longest_fades.get(neighbour, 0), fade.transmissions
                )
            return
        silence = self._silences.setdefault(neighbour, _Silence())
        silence.failures += 1
        silence.transmissions += report.transmissions
        patience = max(_LOST_AFTER_TRANSMISSIONS, _FADES_OF_PATIENCE * self._longest_fades.get(neighbour, 0))
        if silence.failures >= (
            _LOST_AFTER_FAILURES if silence.transmissions >= patience else _MOST_FAILURES
        ):
            silence.was_loss = True
            self.lost.add(neighbour)
