"""The protocols' settings, as a scenario's `[protocol]` table holds them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

MAX_ROUNDS = 10_000


class ProtocolOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of all protocols. Every node has the same, and each protocol reads those that it needs."""

    # Whether a node holds back rows that look broken, and rows far beyond the number that others have.
    guard: bool = True
    # The four improvements to `consensus`. `consensus-printed`, which is the paper's method, has none of
    # them.
    agree: bool = True
    network_size: Literal["given", "ignored"] = "given"
    lazy: bool = True
    accelerate: bool = True
    # The step to which lazy nodes round a count, as a share of the sampling noise in the network's total.
    rounding: Annotated[float, Meta(ge=0, le=100)] = 1.0
    # The longest that a root, or a lazy network, stays silent. Failures are noticed about this late.
    heartbeat_periods: Annotated[int, Meta(ge=1)] = 8
    # `central-packed` and `sampled`
    bits_per_number: Annotated[int, Meta(ge=1, le=24)] = 6
    # `sampled`: about the rows that the network sends before the share starts to fall.
    sample_rows: Annotated[int, Meta(ge=1)] = 3000
    # `gossip`: after a broadcast, a node stays silent for this share of its age.
    gossip_gap: Annotated[float, Meta(ge=0, le=1)] = 0.04

    def __post_init__(self) -> None:
        if self.lazy and not self.agree:
            raise ValueError(
                "lazy nodes must agree on which leaves are due, so agree = false needs lazy = false"
            )


def migrated_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Bring the options of a stored scenario or fleet up to date."""
    options = {name: value for name, value in stored.items() if name != "contenders_only"}
    if options.get("network_size") == "estimated":
        options["network_size"] = "given"
    return options
