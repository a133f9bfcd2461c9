"""A radio's settings, as a scenario's `[radio]` table holds them."""

from typing import Annotated

from msgspec import Meta, Struct

Positive = Annotated[float, Meta(gt=0, le=1e18)]
NotNegative = Annotated[float, Meta(ge=0, le=1e18)]
Chance = Annotated[float, Meta(ge=0, le=1)]
Tries = Annotated[int, Meta(ge=1, le=1000)]
Name = int | str


class LinkLoss(Struct, frozen=True, forbid_unknown_fields=True):
    """The share of frames that one link loses."""

    between: tuple[Name, Name]
    loss: Chance


class Radio(Struct, frozen=True, forbid_unknown_fields=True):
    """An ideal link with the bit rate and frame size of IEEE 802.15.4, and the power draw of a CC2420."""

    bits_per_s: Positive = 250_000.0
    frame_bytes: Annotated[int, Meta(ge=1)] = 127
    header_bytes: Annotated[int, Meta(ge=0)] = 17
    ack_bytes: Annotated[int, Meta(ge=0)] = 11
    max_tries: Tries = 100
    # A neighbour that does not answer a message's first frame is probably gone, so it is given up sooner.
    first_frame_tries: Tries = 24
    latency_s: NotNegative = 0.005
    jitter_s: NotNegative = 0.002

    loss: Chance = 0.0
    loss_by_distance: bool = False  # `loss` is then that of the longest link, and falls with length squared
    link_losses: tuple[LinkLoss, ...] = ()
    # The mean run of lost frames. With None, losses are independent.
    burst_frames: Annotated[float, Meta(ge=1, le=1e9)] | None = None
    duplicate: Chance = 0.0
    reorder: Chance = 0.0
    reorder_delay_s: NotNegative = 0.5

    # The data sheet gives 17.4 mA to send at 0 dBm and 18.8 mA to receive; these are at 3 V.
    send_w: NotNegative = 0.0522
    receive_w: NotNegative = 0.0564
    battery_j: Positive | None = None

    def __post_init__(self) -> None:
        if self.frame_bytes <= self.header_bytes:
            raise ValueError("frame_bytes must be more than header_bytes")

    @property
    def _payload_bytes(self) -> int:
        return self.frame_bytes - self.header_bytes

    @property
    def _byte_s(self) -> float:
        return 8 / self.bits_per_s
