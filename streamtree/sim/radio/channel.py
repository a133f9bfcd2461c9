"""The ideal link's kernel, which draws the losses and retransmissions of one message's frames."""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.sim.links.chains import Losses, passes

# Columns of a transmission's outcome, which has a row for each recipient.
OUTCOME_COLUMNS = 7
HEARD_BYTES, ACKS_SENT, FRAMES_HEARD, FRAMES_CONFIRMED, TRANSMISSIONS, _GOT, _AWAITED = range(OUTCOME_COLUMNS)


class Frames(NamedTuple):
    """The frames of one message, and how often each frame may be tried."""

    n_frames: int
    full_bytes: int
    last_bytes: int
    first_tries: int
    later_tries: int
    acknowledged: bool


@fixed_types
@lean_kernel
def transmit(
    losses: Losses, frames: Frames, routes: np.ndarray, now_s: float, outcome: np.ndarray
) -> tuple[int, int, int]:
    """Send a message to each recipient over its link direction in `routes`, and fill in `outcome`.

    A frame is retransmitted until every recipient has acknowledged it. A recipient that still has not after
    the last try is left out of the remaining frames.

    Returns:
        The bytes sent, the number of acknowledgements that were waited for, and the number that were heard.
    """
    sent_bytes = acks_awaited = acks_heard = 0
    for frame in range(frames.n_frames):
        size = frames.full_bytes if frame < frames.n_frames - 1 else frames.last_bytes
        awaited = 0
        tries = frames.later_tries if frame else frames.first_tries
        for at in range(len(routes)):
            outcome[at, _GOT] = 0
            outcome[at, _AWAITED] = not frames.acknowledged or outcome[at, FRAMES_CONFIRMED] == frame
            awaited += outcome[at, _AWAITED]
        for _ in range(tries if frames.acknowledged else 1):
            if frames.acknowledged and awaited == 0:
                break
            sent_bytes += size
            acks_awaited += awaited * frames.acknowledged
            for at in range(len(routes)):
                outcome[at, TRANSMISSIONS] += outcome[at, _AWAITED]
                if outcome[at, _AWAITED] and passes(losses, routes[at], now_s):
                    outcome[at, HEARD_BYTES] += size
                    outcome[at, FRAMES_HEARD] += 1 - outcome[at, _GOT]
                    outcome[at, _GOT] = 1
                    outcome[at, ACKS_SENT] += frames.acknowledged
                    if frames.acknowledged and passes(losses, routes[at] ^ 1, now_s):
                        outcome[at, FRAMES_CONFIRMED] += 1
                        outcome[at, _AWAITED] = 0
                        awaited -= 1
                        acks_heard += 1
    return sent_bytes, acks_awaited, acks_heard
