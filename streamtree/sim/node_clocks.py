"""Each node's own clock, which reads `offset + rate * true time`.

A node's period k begins when its clock reads k periods. An offset therefore changes both when the node's
periods begin and how it numbers them. Times here are in periods, unless their names end in `_s`.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from streamtree._errors import InputError
from streamtree.sim.radio.settings import Name
from streamtree.sim.topology.graph import Topology

_MOST_PPM = 200_000  # a crystal is off by tens of ppm, and an uncalibrated RC oscillator by some percent
_MOST_OFFSET_PERIODS = 1e9
_SEED_TAG = 0xC10C

Offset = Annotated[float, Meta(ge=0, le=1e18)]


class ClockOfNode(Struct, frozen=True, forbid_unknown_fields=True):
    """One node's clock: what it reads as the run begins, and how much faster than true time it runs."""

    node: Name
    offset_s: Offset = 0.0
    drift_ppm: Annotated[float, Meta(ge=-_MOST_PPM, le=_MOST_PPM)] = 0.0


class ClockSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A scenario's `[clocks]`. Nodes not listed in `nodes` draw uniform values up to these limits."""

    offset_s: Offset = 0.0
    drift_ppm: Annotated[float, Meta(ge=0, le=_MOST_PPM)] = 0.0  # fast or slow
    nodes: tuple[ClockOfNode, ...] = ()


class NodeClock(NamedTuple):
    """Converts between true time and one node's periods."""

    offset: float
    rate: float

    def periods_beginning_in(self, period: int) -> range:
        """Return the numbers of the node's periods that begin during a true period. Usually there is one."""
        return range(self._next_number(period), self._next_number(period + 1))

    def wait_for(self, number: int, now: int) -> float:
        """Return the true time from `now` until the node's period `number` begins."""
        return (number - self._reading(now)) / self.rate

    def wait_for_next(self, now: int) -> float:
        """Return the true time from `now` until the node's next period begins."""
        return self.wait_for(self._next_number(now), now)

    def _reading(self, now: int) -> float:
        return self.offset + self.rate * now

    def _next_number(self, now: int) -> int:
        return math.ceil(self._reading(now))


def plan_clocks(
    settings: ClockSettings, topology: Topology, period_s: float, seed: int
) -> tuple[NodeClock, ...]:
    """Return a clock for each node. By default all show true time."""
    random = np.random.default_rng([seed, _SEED_TAG])
    offset_s = settings.offset_s * random.random(len(topology))
    drift_ppm = settings.drift_ppm * random.uniform(-1, 1, len(topology))
    for own in settings.nodes:
        index = topology.indices_of([own.node])
        offset_s[index] = own.offset_s
        drift_ppm[index] = own.drift_ppm
    if offset_s.max() > _MOST_OFFSET_PERIODS * period_s:
        raise InputError(f"clocks.offset_s is past the limit of {_MOST_OFFSET_PERIODS:,.0f} periods")
    return tuple(map(NodeClock, (offset_s / period_s).tolist(), (1 + drift_ppm / 1e6).tolist()))
