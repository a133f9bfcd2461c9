"""The physical layer: what each radio hears of the frames on the air, and how it spends its time.

A radio locks on to the first frame that it notices, and all others are interference. A radio that sends hears
nothing. The interference changes whenever another frame begins or ends, so the locked frame's chance of
survival is a product over the *stretches* between those moments: by the bit error rate for IEEE 802.15.4, and
by a capture threshold for LoRa. One draw at the frame's end decides.

Each radio's time is *booked* to the account of its state, from which the energy follows.
"""

import math
from typing import Any

from streamtree._jit.kernels import hot_kernel
from streamtree.sim.links.chains import NO_LINK, passes, uniform
from streamtree.sim.radio.air.state import (
    COLLISION,
    DEAF,
    DOZING,
    EVERYBODY,
    FRAME_SENT,
    LINK,
    LISTENING,
    NOBODY,
    NOISE,
    NOT_LOST,
    OFF,
    ON_AIR,
    OVERHEARING,
    QUIET,
    RECEIVING,
    SENDING,
    UNREACHABLE,
    Air,
    Rules,
)

# Above this signal to noise ratio, fewer than one bit in 1e16 is wrong.
_FLAWLESS_SINR = 4.0
_CHIP_SEQUENCES = 16


@hot_kernel
def bit_error_rate(sinr: float) -> float:
    """Return the bit error rate of O-QPSK at 2.4 GHz, by IEEE 802.15.4's annex on coexistence."""
    if sinr > _FLAWLESS_SINR:
        return 0.0
    total = 0.0
    signed_binomial = -float(_CHIP_SEQUENCES)
    for k in range(2, _CHIP_SEQUENCES + 1):
        signed_binomial *= -(_CHIP_SEQUENCES - k + 1) / k
        total += signed_binomial * math.exp(20 * sinr * (1 / k - 1))
    return total / 30


@hot_kernel
def book(radio: Any, seconds: Any, now_s: float) -> None:
    """Add a radio's time up to now to its account. Call this before its state or waking time changes."""
    since_s = radio.booked_until_s
    if now_s <= since_s:
        return
    dozed_s = 0.0
    if radio.account == LISTENING and radio.dozes:
        dozed_s = now_s - min(max(radio.awake_until_s, since_s), now_s)
    elif radio.locked_on != NOBODY:
        dozed_s = min(max(radio.wakes_at_s, since_s), now_s) - since_s
    seconds[DOZING] += dozed_s
    seconds[radio.account] += now_s - since_s - dozed_s
    radio.booked_until_s = now_s


@hot_kernel
def stay_awake(radio: Any, seconds: Any, now_s: float, until_s: float) -> None:
    book(radio, seconds, now_s)
    radio.awake_until_s = max(radio.awake_until_s, until_s)


@hot_kernel
def stop_receiving(radio: Any, seconds: Any, now_s: float) -> None:
    book(radio, seconds, now_s)
    radio.account = LISTENING
    radio.locked_on = NOBODY


@hot_kernel
def is_busy(rules: Rules, radio: Any, now_s: float) -> bool:
    """Return whether a clear channel assessment finds the channel busy at this instant."""
    is_sending = radio.transmitter != QUIET or now_s < radio.deaf_until_s
    return is_sending or radio.locked_on != NOBODY or radio.power >= rules.busy_power


@hot_kernel
def notify(notices: Any, n_notices: Any, kind: int, node: int, sender: int, began_s: float) -> None:
    """Leave a notice for the link layer above."""
    notice = notices[n_notices[0]]
    notice.kind = kind
    notice.node = node
    notice.sender = sender
    notice.began_s = began_s
    n_notices[0] += 1


@hot_kernel
def begin_frame(air: Air, sender: int, now_s: float) -> None:
    """Put the sender's frame on the air. Each radio in earshot locks on to it, or is disturbed by it."""
    frame = air.radios[sender]
    book(frame, air.seconds[sender], now_s)
    frame.account = SENDING
    frame.transmitter = ON_AIR
    frame.began_s = now_s
    frame.sent_bytes += frame.frame_bytes
    for at in range(air.path_starts[sender], air.path_starts[sender + 1]):
        path = air.paths[at]
        is_wanted = frame.to == path.receiver or (frame.to == EVERYBODY and path.direction != NO_LINK)
        path.carries = not path.is_cut
        cause = _reach(air, sender, path, is_wanted, now_s) if path.carries else UNREACHABLE
        # A recipient that is off or sending counts as one loss, and not as one for each wake-up copy.
        if is_wanted and cause != NOT_LOST and not (frame.is_copy and cause in (UNREACHABLE, DEAF)):
            air.lost[sender, cause] += 1


@hot_kernel
def _reach(air: Air, sender: int, path: Any, is_wanted: bool, now_s: float) -> int:
    """Let a new frame reach one radio. Return the cause if it is lost there at once, or else `NOT_LOST`."""
    rules = air.rules
    frame = air.radios[sender]
    radio = air.radios[path.receiver]
    seconds = air.seconds[path.receiver]
    _judge_stretch(rules, radio, now_s)
    interference = radio.power
    radio.power += path.snr
    radio.n_signals += 1
    if radio.power >= rules.busy_power:
        radio.sensed_busy = True

    if radio.account == OFF:
        return UNREACHABLE
    if radio.transmitter != QUIET or now_s < radio.deaf_until_s:
        return DEAF
    wakes_at_s = now_s
    if radio.dozes and now_s >= radio.awake_until_s and radio.locked_on == NOBODY:
        preamble_ends_s = now_s + frame.preamble_s
        wakes_at_s = preamble_ends_s - (preamble_ends_s - radio.first_check_s) % rules.check_interval_s
        if wakes_at_s <= frame.wakes_checks_after_s:
            return NOT_LOST  # a later copy is meant for it
    if path.snr < rules.least_snr:
        return NOISE
    if radio.locked_on != NOBODY:
        if rules.capture_ratio == 0 or path.snr < rules.capture_ratio * interference:
            return COLLISION
        if radio.account == RECEIVING:
            air.lost[radio.locked_on, COLLISION] += 1
    elif rules.capture_ratio == 0 and path.snr < rules.least_snr * (1 + interference):
        return COLLISION

    if wakes_at_s < now_s:
        # Its check found an earlier copy on the air, and it has listened since.
        stay_awake(radio, seconds, wakes_at_s, now_s)
    book(radio, seconds, now_s)
    radio.account = RECEIVING if is_wanted else OVERHEARING
    radio.wakes_at_s = wakes_at_s
    radio.locked_on = sender
    radio.signal = path.snr
    radio.log_survival = 0.0
    radio.judged_until_s = now_s
    return NOT_LOST


@hot_kernel
def _judge_stretch(rules: Rules, radio: Any, now_s: float) -> None:
    """Update the survival chance of the frame that a radio receives, before the interference changes."""
    if radio.account != RECEIVING or now_s <= radio.judged_until_s:
        return
    interference = radio.power - radio.signal if radio.n_signals > 1 else 0.0
    stretch_s = now_s - radio.judged_until_s
    radio.log_survival += _log_survival(rules, radio.signal, interference, stretch_s)
    radio.judged_until_s = now_s


@hot_kernel
def _log_survival(rules: Rules, signal: float, interference: float, stretch_s: float) -> float:
    """Return the logarithm of the chance that a frame survives a stretch of constant interference."""
    if rules.capture_ratio > 0:
        return 0.0 if signal >= rules.capture_ratio * interference else -math.inf
    return stretch_s * rules.bits_per_s * math.log1p(-bit_error_rate(signal / (1 + interference)))


@hot_kernel
def end_frame(air: Air, sender: int, now_s: float) -> None:
    """Stop a sender, which turns round to listen. Call `leave_path` next, for each of its paths."""
    frame = air.radios[sender]
    book(frame, air.seconds[sender], now_s)
    frame.account = LISTENING
    frame.transmitter = QUIET
    frame.deaf_until_s = now_s + air.rules.turnaround_s
    if air.rules.traces:
        notify(air.notices, air.n_notices, FRAME_SENT, sender, sender, frame.began_s)


@hot_kernel
def leave_path(air: Air, sender: int, path: Any, now_s: float) -> int:
    """Remove a frame's signal at one radio. Return its account if it was locked on, or else LISTENING."""
    if not path.carries:
        return LISTENING
    radio = air.radios[path.receiver]
    _judge_stretch(air.rules, radio, now_s)
    radio.n_signals -= 1
    # Rounding errors must not leave some power behind on an empty channel.
    radio.power = max(radio.power - path.snr, 0.0) if radio.n_signals else 0.0
    if radio.locked_on != sender:
        return LISTENING
    account = radio.account
    stop_receiving(radio, air.seconds[path.receiver], now_s)
    return account


@hot_kernel
def decode(air: Air, sender: int, path: Any, now_s: float) -> bool:
    """Draw whether a frame that its recipient followed to the end is free of errors."""
    frame = air.radios[sender]
    radio = air.radios[path.receiver]
    radio.received_bytes += frame.frame_bytes
    draw = uniform(air.losses.random_state)
    if draw >= math.exp(radio.log_survival):
        survival_alone = math.exp(_log_survival(air.rules, path.snr, 0.0, frame.airtime_s))
        air.lost[sender, COLLISION if draw < survival_alone else NOISE] += 1
        return False
    if path.is_cut or not passes(air.losses, path.direction, now_s):
        air.lost[sender, UNREACHABLE if path.is_cut else LINK] += 1
        return False
    return True
