"""A radio's settings, as a scenario's `[radio]` table holds them. Its key `preset` picks the class."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from streamtree._errors import InputError
from streamtree.sim.radio.chips import CHIPS

Positive = Annotated[float, Meta(gt=0, le=1e18)]
NotNegative = Annotated[float, Meta(ge=0, le=1e18)]
Chance = Annotated[float, Meta(ge=0, le=1)]
Tries = Annotated[int, Meta(ge=1, le=1000)]
Repeats = Annotated[int, Meta(ge=0, le=1000)]
Exponent = Annotated[int, Meta(ge=0, le=20)]
Decibels = Annotated[float, Meta(ge=-300, le=300)]
Bytes = Annotated[int, Meta(ge=0, le=65_535)]
Name = int | str

# Regulators allow at most a watt in these bands.
_MOST_SEND_DBM = 30.0


class LinkLoss(Struct, frozen=True, forbid_unknown_fields=True):
    """The share of frames that one link loses."""

    between: tuple[Name, Name]
    loss: Chance


class Battery(Struct, frozen=True, forbid_unknown_fields=True):
    """A battery for some nodes, in place of the one that all others have."""

    nodes: tuple[Name, ...]
    mah: Positive | None = None
    j: Positive | None = None

    def __post_init__(self) -> None:
        if (self.mah is None) == (self.j is None):
            raise ValueError("a battery needs either `mah` or `j`")


class AnyRadio(Struct, frozen=True, forbid_unknown_fields=True, tag_field="preset"):
    """The keys that all presets have: loss on top of the radio's own, and the nodes' power supply."""

    loss: Chance = 0.0
    loss_by_distance: bool = False  # `loss` is then that of the longest link, and falls with length squared
    link_losses: tuple[LinkLoss, ...] = ()
    # The mean length of a burst of lost frames, in Gilbert's two-state model. None makes losses independent.
    burst_frames: Annotated[float, Meta(ge=1, le=1e9)] | None = None

    battery_j: Positive | None = None
    battery_mah: Positive | None = None
    batteries: tuple[Battery, ...] = ()
    mains: tuple[Name, ...] | None = None  # by default, the sink if one is named
    volts: Positive = 3.0

    def __post_init__(self) -> None:
        if self.battery_j is not None and self.battery_mah is not None:
            raise ValueError("give battery_j or battery_mah, not both")


class Radio(AnyRadio, frozen=True, tag="ideal"):
    """An ideal link with the bit rate and frame size of IEEE 802.15.4, and the power draw of a CC2420."""

    bits_per_s: Positive = 250_000.0
    frame_bytes: Annotated[int, Meta(ge=1)] = 127
    header_bytes: Annotated[int, Meta(ge=0)] = 17
    ack_bytes: Annotated[int, Meta(ge=0)] = 11
    max_tries: Tries = 100  # for each frame
    # A neighbour that does not answer a message's first frame is probably gone, so it is given up sooner.
    first_frame_tries: Tries = 24
    latency_s: NotNegative = 0.005
    jitter_s: NotNegative = 0.002

    # The chances that a message is sent twice, and that it is held up by at most the delay.
    duplicate: Chance = 0.0
    reorder: Chance = 0.0
    reorder_delay_s: NotNegative = 0.5

    # The data sheet gives 17.4 mA to send at 0 dBm and 18.8 mA to receive; these are at 3 V.
    send_w: NotNegative = 0.0522
    receive_w: NotNegative = 0.0564

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frame_bytes <= self.header_bytes:
            raise ValueError("frame_bytes must be more than header_bytes")

    @property
    def _payload_bytes(self) -> int:
        return self.frame_bytes - self.header_bytes

    @property
    def _byte_s(self) -> float:
        return 8 / self.bits_per_s


class _Standard(AnyRadio, frozen=True):
    """The keys of both standards' radios, with the defaults of IEEE 802.15.4. Sizes are bytes on the air."""

    _LONGEST_FRAME: ClassVar[int] = 133  # 127 bytes, after 6 of preamble, delimiter and length

    frame_bytes: Bytes | None = None  # by default, the most that the standard allows
    header_bytes: Bytes = 17
    fragment_header_bytes: Bytes = 4  # a message's tag, the frame's number, and whether it is the last
    ack_bytes: Annotated[int, Meta(ge=1, le=65_535)] = 11
    min_backoff_exponent: Exponent = 3
    max_backoff_exponent: Exponent = 5
    retries: Repeats = 3  # by the MAC, of a frame that is not acknowledged
    resends: Repeats = 5  # after a random pause, of a frame that the MAC has given up on
    queue_messages: Annotated[int, Meta(ge=1)] = 64

    send_dbm: Decibels = 0.0
    sensitivity_dbm: Annotated[float, Meta(ge=-300, lt=0)] | None = None
    # The log-distance path loss of the simulator Castalia.
    reference_loss_db: Decibels = 55.0
    reference_m: Positive = 1.0
    path_loss_exponent: Annotated[float, Meta(ge=1, le=10)] = 2.4
    shadowing_db: Annotated[float, Meta(ge=0, le=50)] = 4.0
    longest_link_m: Positive | None = None  # scales the positions, so that the longest link is this long

    # A radio that always listens empties two AA cells within days, whatever it sends.
    listening: Literal["always", "low-power"] = "low-power"
    check_interval_s: Annotated[float, Meta(gt=0, le=3600)] = 0.125
    check_s: Positive | None = None
    chip: str = "cc2420"
    # These take the place of the chip's figures.
    send_w: NotNegative | None = None
    receive_w: NotNegative | None = None
    sleep_w: NotNegative | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chip.lower() not in CHIPS:
            raise ValueError(f"there is no chip {self.chip!r}; choose from {', '.join(CHIPS)}")
        for key, n_bytes in ("frame_bytes", self._frame_bytes), ("ack_bytes", self.ack_bytes):
            if n_bytes > self._LONGEST_FRAME:
                raise ValueError(
                    f"{key} is {n_bytes:,}, but a frame has at most {self._LONGEST_FRAME} bytes; "
                    "the preset 'ideal' takes any size"
                )
        if self.send_dbm > _MOST_SEND_DBM:
            raise ValueError(f"send_dbm is {self.send_dbm:g}, but no such radio sends with over 30 dBm (1 W)")
        if self._payload_bytes < 1:
            raise ValueError("frame_bytes must be more than header_bytes and fragment_header_bytes together")
        if self.min_backoff_exponent > self.max_backoff_exponent:
            raise ValueError("min_backoff_exponent must not be above max_backoff_exponent")
        if self.listening == "low-power" and self._check_s > self.check_interval_s:
            raise ValueError(f"a check takes {self._check_s:g} s, which is more than check_interval_s")

    @property
    def _frame_bytes(self) -> int:
        return self._LONGEST_FRAME if self.frame_bytes is None else self.frame_bytes

    @property
    def _payload_bytes(self) -> int:
        return self._frame_bytes - self.header_bytes - self.fragment_header_bytes

    @property
    def _sensitivity_dbm(self) -> float:
        """The sensitivity, by default the figure that is usually given for a CC2420."""
        return -95.0 if self.sensitivity_dbm is None else self.sensitivity_dbm

    @property
    def _check_s(self) -> float:
        """The length of a channel check. Eight a second take 0.6% of the time, as in ContikiMAC."""
        return self.check_s or 0.00075


class Ieee802154(_Standard, frozen=True, tag="802.15.4"):
    """IEEE 802.15.4 at 2.4 GHz, without beacons."""

    bits_per_s: Positive = 250_000.0
    backoffs: Repeats = 4  # further back-offs after the first, while the channel is busy
    carrier_sense_db: Decibels = 0.0  # a channel is busy from this far above the sensitivity


class LoRa(_Standard, frozen=True, tag="lora"):
    """LoRa on one channel, with LoRaWAN's frame sizes and Europe's limits."""

    _LONGEST_FRAME: ClassVar[int] = 255

    spreading_factor: Annotated[int, Meta(ge=7, le=12)] = 7
    bandwidth_hz: Annotated[float, Meta(ge=7_800, le=500_000)] = 125_000.0
    coding_rate: Annotated[int, Meta(ge=5, le=8)] = 5  # bits on the air for four of data
    duty_cycle: Annotated[float, Meta(gt=0, le=1)] = 0.01
    capture_db: Annotated[float, Meta(gt=0, le=300)] = 6.0

    header_bytes: Bytes = 13
    ack_bytes: Annotated[int, Meta(ge=1, le=255)] = 12
    min_backoff_exponent: Exponent = 5
    max_backoff_exponent: Exponent = 8
    resends: Repeats = 1
    send_dbm: Decibels = 14.0
    # The path loss of the simulator LoRaSim, which reaches only about 140 m at spreading factor 7.
    reference_loss_db: Decibels = 127.41
    reference_m: Positive = 40.0
    path_loss_exponent: Annotated[float, Meta(ge=1, le=10)] = 2.08
    shadowing_db: Annotated[float, Meta(ge=0, le=50)] = 0.0
    check_interval_s: Annotated[float, Meta(gt=0, le=3600)] = 1.0
    chip: str = "sx1272"

    @property
    def _frame_bytes(self) -> int:
        """The longest frame: the MAC payload that Europe allows, a header byte, and a 4-byte checksum."""
        mac_payload_bytes = {7: 230, 8: 230, 9: 123}.get(self.spreading_factor, 59)
        return mac_payload_bytes + 5 if self.frame_bytes is None else self.frame_bytes

    @property
    def _sensitivity_dbm(self) -> float:
        """The sensitivity: thermal noise, plus a 6 dB noise figure, plus the spreading factor's SNR."""
        noise_dbm = -174 + 10 * math.log10(self.bandwidth_hz) + 6
        needed_db = -7.5 - 2.5 * (self.spreading_factor - 7)
        return noise_dbm + needed_db if self.sensitivity_dbm is None else self.sensitivity_dbm

    @property
    def _check_s(self) -> float:
        """The length of a channel check. Detecting a preamble takes about two symbols."""
        return self.check_s or 2 * 2**self.spreading_factor / self.bandwidth_hz


StandardRadio = Ieee802154 | LoRa
RadioSettings = Radio | StandardRadio
_PRESETS = ("ideal", "802.15.4", "lora")


def radio_table(value: Any) -> Any:
    """Return a `radio` setting as a table. A preset's bare name stands for a table with only that key."""
    if isinstance(value, str):
        value = {"preset": value}
    if not isinstance(value, Mapping) or value.get("preset") is None:
        return value
    preset = str(value["preset"]).lower()
    if preset not in _PRESETS:
        raise InputError(f"there is no radio {value['preset']!r}; choose from {', '.join(_PRESETS)}")
    return {**value, "preset": preset}


def keys_to_keep(old: Mapping[str, Any], new: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the keys of `old` to merge with `new`: only the common ones if `new` changes the preset."""
    if "preset" in old and new.get("preset") not in (None, old["preset"]):
        return {key: value for key, value in old.items() if key in AnyRadio.__struct_fields__}
    return old
