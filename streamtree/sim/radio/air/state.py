"""The state that the air's kernels work on. Powers are ratios to the noise floor, and times are seconds."""

from typing import NamedTuple

import numpy as np

from streamtree.sim.links.chains import Losses

NOBODY = -1
EVERYBODY = -2  # the address of a broadcast

# The accounts that a radio's time is added to. Dozing is sleep with a short look at the channel now and then.
N_ACCOUNTS = 6
SENDING, RECEIVING, OVERHEARING, LISTENING, DOZING, OFF = range(N_ACCOUNTS)
# What a transmitter is doing.
QUIET, TURNING, ON_AIR = range(3)
# What a MAC is doing.
IDLE, BACKING_OFF, SENSING, TRANSMITTING, AWAITING_ACK = range(5)
# Why a frame was lost, in the order of `link_layer.LossCause`.
N_CAUSES = 8
COLLISION, NOISE, LINK, DEAF, UNREACHABLE, BUSY_CHANNEL, DUTY_CYCLE, FULL_QUEUE = range(N_CAUSES)
NOT_LOST = -1
# The kinds of notices for the link layer. The last two are left only while tracing.
MESSAGE_HEARD, MESSAGE_DONE, FRAME_SENT, FRAME_HEARD = range(4)


class Rules(NamedTuple):
    """A standard's constants, as the settings give them."""

    # The physical layer.
    least_snr: float  # a weaker frame is not noticed
    capture_ratio: float  # a frame survives if this far above all others; with 0, the error curve decides
    bits_per_s: float
    turnaround_s: float
    ack_bytes: int
    ack_s: float
    # Channel access.
    senses_carrier: bool  # CSMA-CA, or else ALOHA
    busy_power: float
    sensing_s: float
    backoff_unit_s: float
    later_backoff_unit_s: float  # once the channel has been found busy, or a try has failed
    min_exponent: int
    max_exponent: int
    max_backoffs: int
    max_retries: int
    ack_wait_s: float
    short_frame_bytes: int
    short_gap_s: float
    long_gap_s: float
    # The duty cycle: a bucket of airtime that fills steadily. Both are 0 where there is no limit.
    earning_s: float  # the time that it takes to earn a second of airtime
    filling_s: float  # the time that the bucket takes to fill
    # Fragments.
    full_bytes: int
    max_resends: int
    resend_pause_s: float
    # Low-power listening.
    check_interval_s: float  # 0 where no radio dozes
    check_s: float
    stretches_preamble: bool  # to wake a radio; or else the frame is repeated
    linger_s: float  # a radio stays awake this long for a message's next frame

    traces: bool


TRANSCEIVER = np.dtype(
    [
        ("account", "i8"),  # LISTENING stands for an idle radio, which may doze
        ("booked_until_s", "f8"),
        ("sent_bytes", "i8"),
        ("received_bytes", "i8"),
        # Low-power listening.
        ("dozes", "?"),
        ("first_check_s", "f8"),
        ("awake_until_s", "f8"),
        ("wakes_at_s", "f8"),  # within the long preamble of the frame that it receives
        # The frame that it sends.
        ("transmitter", "i8"),
        ("is_ack", "?"),
        ("to", "i8"),
        ("frame_bytes", "i8"),
        ("airtime_s", "f8"),
        ("preamble_s", "f8"),  # the part of the airtime that is there to wake others
        ("began_s", "f8"),
        ("wakes_checks_after_s", "f8"),  # a dozing radio whose check falls after this catches the frame
        ("is_copy", "?"),
        ("deaf_until_s", "f8"),
        ("bucket_empty_at_s", "f8"),
        # What it hears.
        ("power", "f8"),
        ("n_signals", "i8"),
        ("sensed_busy", "?"),
        ("locked_on", "i8"),  # the sender of the frame that it receives
        ("signal", "f8"),
        ("log_survival", "f8"),
        ("judged_until_s", "f8"),
    ],
    align=True,
)

MAC = np.dtype(
    [
        ("step", "i8"),
        ("free_at_s", "f8"),  # the end of the gap after its last frame
        # The current message.
        ("to", "i8"),
        ("n_frames", "i8"),
        ("last_bytes", "i8"),
        ("frames_done", "i8"),
        ("transmissions", "i8"),
        # The current frame.
        ("backoffs", "i8"),
        ("retries", "i8"),
        ("resends", "i8"),
        ("copy_began_s", "f8"),
        ("repeat_until_s", "f8"),
    ],
    align=True,
)

# The path from a sender to one radio within range.
PATH = np.dtype(
    [
        ("receiver", "i8"),
        ("direction", "i8"),  # of the link, or NO_LINK for a radio that only gets interference
        ("snr", "f8"),
        ("is_cut", "?"),
        ("carries", "?"),  # whether the sender's current frame is on this path
        ("frames_heard", "i8"),  # how many frames of the sender's message have arrived, without a gap
    ],
    align=True,
)

NOTICE = np.dtype([("kind", "i8"), ("node", "i8"), ("sender", "i8"), ("began_s", "f8")])


class Air(NamedTuple):
    """Every radio of a network, and what is between them."""

    rules: Rules
    airtime_s: np.ndarray  # of a frame, by its bytes
    radios: np.ndarray  # TRANSCEIVER
    macs: np.ndarray  # MAC
    path_starts: np.ndarray  # a sender has the paths from its start up to the next sender's
    paths: np.ndarray  # PATH
    losses: Losses
    due_s: np.ndarray  # see timers.py
    earliest: np.ndarray
    seconds: np.ndarray  # by node and account
    lost: np.ndarray  # frames, by sender and cause
    notices: np.ndarray  # NOTICE: what the last event left for the link layer
    n_notices: np.ndarray  # one number
