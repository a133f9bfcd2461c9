"""The MAC, which takes one message at a time to one address, frame by frame.

For each frame:

1. Back off for a random time. With CSMA-CA, sense the channel, and back off again while it is busy.
   With ALOHA, wait until the duty cycle allows the frame.
2. Send it. To wake a dozing radio, repeat it or stretch its preamble over a check interval.
3. Unless it is a broadcast, wait for the acknowledgement, and retry from 1 without one.
4. Where the standard gives up, pause and resend the frame. When that has failed too often, drop the message.

Each node has two timers: number `node` for its transmitter, and `n_nodes + node` for its MAC.
"""

import math

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.sim.links.chains import uniform
from streamtree.sim.radio.air.phy import (
    begin_frame,
    book,
    decode,
    end_frame,
    is_busy,
    leave_path,
    notify,
    stay_awake,
    stop_receiving,
)
from streamtree.sim.radio.air.state import (
    AWAITING_ACK,
    BACKING_OFF,
    BUSY_CHANNEL,
    DEAF,
    DUTY_CYCLE,
    EVERYBODY,
    FRAME_HEARD,
    IDLE,
    LISTENING,
    MESSAGE_DONE,
    MESSAGE_HEARD,
    NOBODY,
    OFF,
    ON_AIR,
    QUIET,
    RECEIVING,
    SENSING,
    TRANSMITTING,
    TURNING,
    Air,
)
from streamtree.sim.radio.air.timers import ROOT, set_timer


@fixed_types
@lean_kernel
def take_message(air: Air, node: int, to: int, n_frames: int, last_bytes: int, now_s: float) -> float:
    """Give an idle MAC a message, and return the time of the air's next event."""
    mac = air.macs[node]
    mac.to = to
    mac.n_frames = n_frames
    mac.last_bytes = last_bytes
    mac.frames_done = 0
    mac.transmissions = 0
    for at in range(air.path_starts[node], air.path_starts[node + 1]):
        air.paths[at].frames_heard = 0
    _set_mac_timer(air, node, max(now_s, mac.free_at_s))
    return air.due_s[air.earliest[ROOT]]


@fixed_types
@lean_kernel
def advance(air: Air, until_s: float) -> tuple[float, int]:
    """Run events up to `until_s`, and stop after the first that leaves notices.

    Return that event's time and the number of notices, or else the time of the next event and 0.
    """
    n_nodes = len(air.radios)
    air.n_notices[0] = 0
    while True:
        timer = air.earliest[ROOT]
        now_s = air.due_s[timer]
        if now_s > until_s or now_s == math.inf:
            return now_s, air.n_notices[0]
        if timer >= n_nodes:
            set_timer(air.due_s, air.earliest, timer, _step(air, timer - n_nodes, now_s))
        elif air.radios[timer].transmitter == TURNING:
            begin_frame(air, timer, now_s)
            set_timer(air.due_s, air.earliest, timer, now_s + air.radios[timer].airtime_s)
        else:
            set_timer(air.due_s, air.earliest, timer, math.inf)
            _finish_frame(air, timer, now_s)
        if air.n_notices[0]:
            return now_s, air.n_notices[0]


@fixed_types
@lean_kernel
def book_all(air: Air, now_s: float) -> None:
    """Bring `air.seconds` up to date."""
    for node in range(len(air.radios)):
        book(air.radios[node], air.seconds[node], now_s)


def switch_off(air: Air, node: int, now_s: float) -> None:
    """Break off everything that a radio is doing. This is rare, so it is not compiled."""
    radio = air.radios[node]
    if radio.transmitter == ON_AIR:
        end_frame(air, node, now_s)
        for at in range(air.path_starts[node], air.path_starts[node + 1]):
            leave_path(air, node, air.paths[at], now_s)
    stop_receiving(radio, air.seconds[node], now_s)
    radio.account = OFF
    radio.transmitter = QUIET
    air.macs[node].step = IDLE
    air.paths["frames_heard"][air.paths["receiver"] == node] = 0
    set_timer(air.due_s, air.earliest, node, math.inf)
    _set_mac_timer(air, node, math.inf)


def switch_on(air: Air, node: int, now_s: float) -> None:
    book(air.radios[node], air.seconds[node], now_s)
    air.radios[node].account = LISTENING


@hot_kernel
def _set_mac_timer(air: Air, node: int, at_s: float) -> None:
    set_timer(air.due_s, air.earliest, len(air.radios) + node, at_s)


@hot_kernel
def _step(air: Air, node: int, now_s: float) -> float:
    """Take a MAC's next step, now that its timer is due, and return when the timer is due again."""
    rules = air.rules
    mac = air.macs[node]
    radio = air.radios[node]
    pause_s = 0.0
    has_failed = False
    may_send = False

    if mac.step == IDLE:
        mac.backoffs = 0
        mac.retries = 0
        mac.resends = 0
    elif mac.step == BACKING_OFF and rules.senses_carrier:
        mac.step = SENSING
        # As in ns-3, the clear channel assessment misses a frame that ends during it.
        radio.sensed_busy = False
        stay_awake(radio, air.seconds[node], now_s, now_s + rules.sensing_s)
        return now_s + rules.sensing_s
    elif mac.step == BACKING_OFF:
        # An acknowledgement may have taken the transmitter or the airtime in the meantime.
        may_send = radio.transmitter == QUIET and now_s >= _allowed_at_s(air, node)
    elif mac.step == SENSING:
        may_send = not (radio.sensed_busy or is_busy(rules, radio, now_s))
        if not may_send:
            mac.backoffs += 1
            has_failed = mac.backoffs > rules.max_backoffs
            air.lost[node, BUSY_CHANNEL] += has_failed
    elif mac.copy_began_s < mac.repeat_until_s and radio.transmitter == QUIET:
        may_send = True  # one more copy, as the recipient may still be dozing
    else:
        mac.backoffs = 0
        mac.retries += 1
        has_failed = mac.retries > rules.max_retries

    if may_send:
        _send_data(air, node, now_s)
        return math.inf
    if has_failed:
        if mac.resends == rules.max_resends:
            mac.step = IDLE
            notify(air.notices, air.n_notices, MESSAGE_DONE, node, node, now_s)
            return math.inf
        pause_s = uniform(air.losses.random_state) * rules.resend_pause_s * (1 << min(mac.resends, 5))
        mac.backoffs = 0
        mac.retries = 0
        mac.resends += 1
    mac.step = BACKING_OFF
    return _backoff_ends_s(air, node, now_s + pause_s)


@hot_kernel
def _backoff_ends_s(air: Air, node: int, from_s: float) -> float:
    """Draw when a back-off ends. Its unit is the standard's for CSMA-CA, and a frame's airtime for ALOHA."""
    rules = air.rules
    mac = air.macs[node]
    draw = uniform(air.losses.random_state)
    if rules.senses_carrier:
        exponent = min(rules.min_exponent + mac.backoffs, rules.max_exponent)
        unit_s = rules.later_backoff_unit_s if mac.backoffs or mac.retries else rules.backoff_unit_s
        return from_s + int(draw * (1 << exponent)) * unit_s
    exponent = min(rules.min_exponent + mac.retries, rules.max_exponent)
    airtime_s = air.airtime_s[_frame_bytes(air, node)] + _preamble_s(air, node)
    return max(from_s, _allowed_at_s(air, node)) + draw * (1 << exponent) * airtime_s


@hot_kernel
def _allowed_at_s(air: Air, node: int) -> float:
    """Return when the duty cycle allows the current frame, with airtime left for one acknowledgement."""
    needed_s = air.airtime_s[_frame_bytes(air, node)] + _preamble_s(air, node) + air.rules.ack_s
    return air.radios[node].bucket_empty_at_s + needed_s * air.rules.earning_s


@hot_kernel
def _frame_bytes(air: Air, node: int) -> int:
    mac = air.macs[node]
    return mac.last_bytes if mac.frames_done == mac.n_frames - 1 else air.rules.full_bytes


@hot_kernel
def _waking_s(air: Air, node: int) -> float:
    """Return how long it may take to wake the message's recipients."""
    to = air.macs[node].to
    return air.rules.check_interval_s if to == EVERYBODY or air.radios[to].dozes else 0.0


@hot_kernel
def _preamble_s(air: Air, node: int) -> float:
    return _waking_s(air, node) if air.rules.stretches_preamble else 0.0


@hot_kernel
def _send_data(air: Air, node: int, now_s: float) -> None:
    """Send the current frame, or one more copy of it."""
    rules = air.rules
    mac = air.macs[node]
    radio = air.radios[node]
    begins_s = now_s + rules.turnaround_s
    radio.is_copy = mac.step == AWAITING_ACK
    radio.preamble_s = _preamble_s(air, node)
    if radio.is_copy:
        radio.wakes_checks_after_s = mac.copy_began_s
    else:
        radio.wakes_checks_after_s = begins_s - rules.check_s
        mac.repeat_until_s = begins_s + (_waking_s(air, node) - radio.preamble_s)
        mac.transmissions += 1
    mac.copy_began_s = begins_s
    mac.step = TRANSMITTING
    radio.is_ack = False
    radio.to = mac.to
    radio.frame_bytes = _frame_bytes(air, node)
    _turn_to_send(air, node, now_s)


@hot_kernel
def _acknowledge(air: Air, node: int, to: int, now_s: float) -> None:
    """Send an acknowledgement at once, without sensing the channel, or drop it for the duty cycle."""
    radio = air.radios[node]
    if now_s < radio.bucket_empty_at_s + air.rules.ack_s * air.rules.earning_s:
        air.lost[node, DUTY_CYCLE] += 1
        return
    radio.is_copy = False
    radio.preamble_s = 0.0
    radio.wakes_checks_after_s = math.inf
    radio.is_ack = True
    radio.to = to
    radio.frame_bytes = air.rules.ack_bytes
    _turn_to_send(air, node, now_s)


@hot_kernel
def _turn_to_send(air: Air, node: int, now_s: float) -> None:
    """Begin the turnaround from receiving to sending, and charge the frame to the duty cycle."""
    rules = air.rules
    radio = air.radios[node]
    if radio.account == RECEIVING:
        air.lost[radio.locked_on, DEAF] += 1
    stop_receiving(radio, air.seconds[node], now_s)
    radio.transmitter = TURNING
    radio.airtime_s = air.airtime_s[radio.frame_bytes] + radio.preamble_s
    radio.awake_until_s = max(radio.awake_until_s, now_s + rules.turnaround_s)
    empty_at_s = max(radio.bucket_empty_at_s, now_s - rules.filling_s)
    radio.bucket_empty_at_s = empty_at_s + radio.airtime_s * rules.earning_s
    set_timer(air.due_s, air.earliest, node, now_s + rules.turnaround_s)


@hot_kernel
def _finish_frame(air: Air, sender: int, now_s: float) -> None:
    """End a frame: let the radios that decoded it react, and move the sender to its next step."""
    rules = air.rules
    frame = air.radios[sender]
    mac = air.macs[sender]
    succeeded = NOBODY  # the node whose current frame is now done
    end_frame(air, sender, now_s)
    for at in range(air.path_starts[sender], air.path_starts[sender + 1]):
        path = air.paths[at]
        node = path.receiver
        account = leave_path(air, sender, path, now_s)
        if account != LISTENING and rules.traces:
            woke_s = max(frame.began_s, air.radios[node].wakes_at_s)
            notify(air.notices, air.n_notices, FRAME_HEARD, node, sender, woke_s)
        if account != RECEIVING or not decode(air, sender, path, now_s):
            continue
        if frame.is_ack:
            if air.macs[node].step == AWAITING_ACK:
                succeeded = node
            continue
        # The header's tag and number tell a repeated frame from the next one.
        if path.frames_heard == mac.frames_done:
            path.frames_heard += 1
            if path.frames_heard == mac.n_frames:
                notify(air.notices, air.n_notices, MESSAGE_HEARD, node, sender, now_s)
        if frame.to != EVERYBODY:
            _acknowledge(air, node, sender, now_s)
            if mac.frames_done < mac.n_frames - 1:
                stay_awake(air.radios[node], air.seconds[node], now_s, now_s + rules.linger_s)

    if not frame.is_ack:
        if frame.to == EVERYBODY and mac.copy_began_s >= mac.repeat_until_s:
            succeeded = sender
        else:
            # A broadcast's next copy follows at once.
            wait_s = 0.0 if frame.to == EVERYBODY else rules.ack_wait_s
            mac.step = AWAITING_ACK
            stay_awake(frame, air.seconds[sender], now_s, now_s + wait_s)
            _set_mac_timer(air, sender, now_s + wait_s)
    if succeeded != NOBODY:
        _go_to_next_frame(air, succeeded, now_s)


@hot_kernel
def _go_to_next_frame(air: Air, node: int, now_s: float) -> None:
    rules = air.rules
    mac = air.macs[node]
    is_short = _frame_bytes(air, node) <= rules.short_frame_bytes
    mac.free_at_s = now_s + (rules.short_gap_s if is_short else rules.long_gap_s)
    mac.step = IDLE
    mac.frames_done += 1
    is_done = mac.frames_done == mac.n_frames
    if is_done:
        notify(air.notices, air.n_notices, MESSAGE_DONE, node, node, now_s)
    _set_mac_timer(air, node, math.inf if is_done else mac.free_at_s)
