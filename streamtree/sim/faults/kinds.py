"""The kinds of fault in a scenario's `[[faults]]`. Times count periods from 0, and may be fractions."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamtree.sim.radio.settings import Chance, Name

Time = Annotated[float, Meta(ge=0, le=1e9)]


class _Fault(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", kw_only=True):
    at: Time


class _TemporaryFault(_Fault, frozen=True, kw_only=True):
    """A fault that lasts from `at` to `until`, or for ever if there is no `until`."""

    until: Time | None = None

    def __post_init__(self) -> None:
        if self.until is not None and self.until <= self.at:
            raise ValueError("`until` must be later than `at`")


class Crash(_TemporaryFault, frozen=True, tag="crash"):
    """Some nodes stop. With `until`, they restart at the first whole period from then on."""

    nodes: tuple[Name, ...] = ()
    root: bool = False  # also crash the current root or sink, or else the graph's centre
    share: Chance = 0.0  # crash random nodes up to this share of all, but keep the rest connected
    keep_memory: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.nodes or self.root or self.share):
            raise ValueError("a crash needs `nodes`, `root = true` or a `share`")


class Join(_Fault, frozen=True, tag="join"):
    """Some nodes are off until the first whole period from `at` on."""

    nodes: tuple[Name, ...]


class LinkFailure(_TemporaryFault, frozen=True, tag="link"):
    """The named links carry no frames."""

    links: tuple[tuple[Name, Name], ...]


class Partition(_TemporaryFault, frozen=True, tag="partition"):
    """All links between `nodes` and the other nodes fail. By default, half the network is cut off."""

    nodes: tuple[Name, ...] = ()


class SensorFault(_TemporaryFault, frozen=True, kw_only=True, tag="sensor"):
    """Some nodes' sensors report wrong values. The manual's page on sensors says what `by` means."""

    nodes: Annotated[tuple[Name, ...], Meta(min_length=1)]
    effect: Literal["scale", "offset", "stuck", "noise", "drift", "wrong-labels"]
    columns: tuple[Name, ...] = ()  # by default, all numeric features
    by: float | None = None
    at: Time = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by is not None and not math.isfinite(self.by):
            raise ValueError("`by` must be a finite number")
        if self.effect == "wrong-labels" and not 0 <= (self.by or 0) <= 1:
            raise ValueError("for wrong-labels, `by` is the share of labels that are wrong, from 0 to 1")


Fault = Crash | Join | LinkFailure | Partition | SensorFault
