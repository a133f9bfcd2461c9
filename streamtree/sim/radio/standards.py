"""The constants of IEEE 802.15.4 and LoRa, and the `Rules` that follow from them and a radio's settings.

IEEE 802.15.4 uses unslotted CSMA-CA. At 250 kbit/s a back-off unit is 320 µs, a channel check 128 µs, a
turnaround 192 µs, and the wait for an acknowledgement 864 µs. A frame is followed by a gap of 640 µs, or of
192 µs if it has up to 18 bytes. To wake a dozing radio, a sender repeats a frame for up to a check interval.

LoRa uses ALOHA: a sender waits for a random number of frame times, and sends without listening. To wake a
dozing radio it lengthens the preamble by a check interval. The duty cycle is a token bucket of airtime, which
starts empty. Frames wait for it; an acknowledgement cannot, and is left out.
"""

import math
from functools import partial

import numpy as np

from streamtree._errors import InputError
from streamtree.sim.radio.air.state import Rules
from streamtree.sim.radio.settings import Ieee802154, LoRa, StandardRadio

# IEEE 802.15.4, in symbols of four bits, under the standard's names.
_BITS_PER_SYMBOL = 4
_UNIT_BACKOFF_PERIOD = 20
_CCA_DURATION = 8
_TURNAROUND_TIME = 12
_SIFS_PERIOD = 12
_LIFS_PERIOD = 40
_MAX_SIFS_FRAME_BYTES = 18 + 6  # with the physical layer's header
# The sensitivity is the power at which 1% of 20-byte frames are lost. The error curve gives it this SNR.
_SENSITIVITY_SNR_DB = 0.4
_LEAST_SNR_DB = -5.0  # as in ns-3; hardly a frame survives below it
_RESEND_PAUSE_FRAMES = 8  # long enough for two hidden senders to miss each other

_HOUR_S = 3600.0
_BUCKET_SHARE = 0.05  # of an hour's airtime
_LORA_TURNAROUND_S = 0.001


def lora_airtime_s(n_bytes: int, spreading_factor: int, bandwidth_hz: float, coding_rate: int = 5) -> float:
    """Return a frame's airtime by Semtech's formula, with 8 preamble symbols, a header and a CRC.

    >>> round(lora_airtime_s(10, 7, 125_000), 6)
    0.041216
    """
    symbol_s = 2**spreading_factor / bandwidth_hz
    # Symbols of over 16 ms carry two bits less, to tolerate the crystal's drift.
    bits_per_symbol = spreading_factor - 2 * (symbol_s > 0.016)
    blocks = math.ceil((8 * n_bytes - 4 * spreading_factor + 44) / (4 * bits_per_symbol))
    return (12.25 + 8 + max(blocks, 0) * coding_rate) * symbol_s


def airtimes_s(radio: StandardRadio) -> np.ndarray:
    """Return a table of airtimes, indexed by a frame's bytes."""
    sizes = range(max(radio._frame_bytes, radio.ack_bytes) + 1)
    if isinstance(radio, Ieee802154):
        return np.array(sizes) * 8 / radio.bits_per_s
    modulation = (radio.spreading_factor, radio.bandwidth_hz, radio.coding_rate)
    return np.array([lora_airtime_s(size, *modulation) for size in sizes])


def noise_dbm(radio: StandardRadio) -> float:
    """Return the noise floor. LoRa has no error curve here, so its sensitivity serves instead."""
    return radio._sensitivity_dbm - (_SENSITIVITY_SNR_DB if isinstance(radio, Ieee802154) else 0.0)


def make_rules(radio: StandardRadio, traces: bool = False) -> Rules:
    """Return the constants that the air's kernels follow for this radio."""
    airtime_s = airtimes_s(radio)
    full_s = float(airtime_s[radio._frame_bytes])
    ack_s = float(airtime_s[radio.ack_bytes])
    interval_s = radio.check_interval_s if radio.listening == "low-power" else 0.0
    rules = partial(
        Rules,
        ack_bytes=radio.ack_bytes,
        ack_s=ack_s,
        min_exponent=radio.min_backoff_exponent,
        max_exponent=radio.max_backoff_exponent,
        max_retries=radio.retries,
        full_bytes=radio._frame_bytes,
        max_resends=radio.resends,
        resend_pause_s=max(_RESEND_PAUSE_FRAMES * full_s, interval_s),
        check_interval_s=interval_s,
        check_s=radio._check_s,
        traces=traces,
    )
    if isinstance(radio, Ieee802154):
        return _csma_rules(rules, radio, ack_s, interval_s)
    return _aloha_rules(rules, radio, full_s + interval_s, ack_s)


def _csma_rules(rules: partial[Rules], radio: Ieee802154, ack_s: float, interval_s: float) -> Rules:
    symbol_s = _BITS_PER_SYMBOL / radio.bits_per_s
    unit_s = _UNIT_BACKOFF_PERIOD * symbol_s
    turnaround_s = _TURNAROUND_TIME * symbol_s
    ack_wait_s = unit_s + turnaround_s + ack_s
    long_gap_s = _LIFS_PERIOD * symbol_s
    sensing_s = _CCA_DURATION * symbol_s
    if interval_s:
        sensing_s += ack_wait_s + turnaround_s  # or it might fall between two copies of another's frame
    first_window = 2**radio.min_backoff_exponent
    return rules(
        least_snr=_ratio(_LEAST_SNR_DB),
        capture_ratio=0.0,
        bits_per_s=radio.bits_per_s,
        turnaround_s=turnaround_s,
        senses_carrier=True,
        busy_power=_ratio(_SENSITIVITY_SNR_DB + radio.carrier_sense_db),
        sensing_s=sensing_s,
        backoff_unit_s=unit_s,
        # A channel that is busy with copies stays so for up to a check interval.
        later_backoff_unit_s=max(unit_s, interval_s / first_window),
        max_backoffs=radio.backoffs,
        ack_wait_s=ack_wait_s,
        short_frame_bytes=_MAX_SIFS_FRAME_BYTES,
        short_gap_s=_SIFS_PERIOD * symbol_s,
        long_gap_s=long_gap_s,
        earning_s=0.0,
        filling_s=0.0,
        stretches_preamble=False,
        linger_s=ack_wait_s + long_gap_s + first_window * unit_s + sensing_s + turnaround_s,
    )


def _aloha_rules(rules: partial[Rules], radio: LoRa, longest_s: float, ack_s: float) -> Rules:
    """Return LoRa's rules. A full bucket plus an hour's earnings is the airtime allowed in an hour."""
    earning_s = 0.0
    bucket_s = 0.0
    if radio.duty_cycle < 1:
        hourly_s = radio.duty_cycle * _HOUR_S
        # The extra half frame leaves room for the airtime that is earned during the random wait.
        bucket_s = max(_BUCKET_SHARE * hourly_s, 1.5 * longest_s + ack_s)
        if bucket_s >= hourly_s:
            raise InputError(
                f"radio.duty_cycle allows {hourly_s:.3g} s an hour, too little for frames of "
                f"{longest_s:.3g} s; lower spreading_factor, frame_bytes or check_interval_s"
            )
        earning_s = _HOUR_S / (hourly_s - bucket_s)
    return rules(
        least_snr=1.0,
        capture_ratio=_ratio(radio.capture_db),
        bits_per_s=0.0,
        turnaround_s=_LORA_TURNAROUND_S,
        senses_carrier=False,
        busy_power=math.inf,
        sensing_s=0.0,
        backoff_unit_s=0.0,
        later_backoff_unit_s=0.0,
        max_backoffs=0,
        ack_wait_s=2 * _LORA_TURNAROUND_S + ack_s,
        short_frame_bytes=0,
        short_gap_s=0.0,
        long_gap_s=0.0,
        earning_s=earning_s,
        filling_s=bucket_s * earning_s,
        stretches_preamble=True,
        linger_s=0.0,
    )


def payload_bytes_per_s(radio: StandardRadio) -> float:
    """Return the payload rate of long messages to one neighbour, when the sender has the channel alone."""
    rules = make_rules(radio)
    frame_s = airtimes_s(radio)[rules.full_bytes]
    exchange_s = 2 * rules.turnaround_s + rules.ack_s
    window = 2**rules.min_exponent
    if rules.senses_carrier:
        waiting_s = (window - 1) / 2 * rules.backoff_unit_s + rules.sensing_s + rules.long_gap_s
        cycle_s = waiting_s + frame_s + exchange_s
    else:
        frame_s += rules.check_interval_s
        cycle_s = max((window / 2 + 1) * frame_s + exchange_s, frame_s * rules.earning_s)
    return float(radio._payload_bytes / cycle_s)


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)
