"""Faults, as a scenario's `[[faults]]` hold them. Times are in periods from 0, and may be fractions."""

from typing import Annotated

from msgspec import Meta, Struct

from streamtree.sim.radio.settings import Chance, Name

Time = Annotated[float, Meta(ge=0, le=1e9)]


class _Fault(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", kw_only=True):
    at: Time


class _Spell(_Fault, frozen=True, kw_only=True):
    """A fault that may end."""

    until: Time | None = None

    def __post_init__(self) -> None:
        if self.until is not None and self.until <= self.at:
            raise ValueError("`until` must be later than `at`")


class Crash(_Spell, frozen=True, tag="crash"):
    """Nodes stop. With `until` they restart, at the first whole period from then."""

    nodes: tuple[Name, ...] = ()
    root: bool = False  # whichever node is then the root or the sink; the centre where there is none
    share: Chance = 0.0  # add nodes at random up to this share of all, leaving the rest connected
    keep_memory: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.nodes or self.root or self.share):
            raise ValueError("a crash needs `nodes`, `root = true` or a `share`")


class Join(_Fault, frozen=True, tag="join"):
    """Nodes are off until the first whole period from `at`."""

    nodes: tuple[Name, ...]


class LinkFailure(_Spell, frozen=True, tag="link"):
    """These links carry nothing."""

    links: tuple[tuple[Name, Name], ...]


class Partition(_Spell, frozen=True, tag="partition"):
    """The links between `nodes` and the others fail. By default, one end's half is cut off."""

    nodes: tuple[Name, ...] = ()


Fault = Crash | Join | LinkFailure | Partition
