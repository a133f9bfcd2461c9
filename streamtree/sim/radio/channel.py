"""What becomes of one message's frames on lossy links."""

from typing import NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.sim.radio.settings import Radio
from streamtree.sim.topology.geometry import link_lengths
from streamtree.sim.topology.graph import Topology

UNREACHABLE = -1
# Columns of a transmission's outcome, which has a row for each recipient.
OUTCOME_COLUMNS = 7
HEARD_BYTES, ACKS_SENT, FRAMES_HEARD, FRAMES_CONFIRMED, TRANSMISSIONS, _GOT, _AWAITED = range(OUTCOME_COLUMNS)


class Links(NamedTuple):
    """Each link is a two-state chain that steps once a frame, and loses the frame in its bad state."""

    loss_after_success: np.ndarray
    loss_after_loss: np.ndarray
    bad: np.ndarray
    random_state: np.ndarray


class Frames(NamedTuple):
    """A message as it is cut up, and how often each frame may be tried."""

    n_frames: int
    full_bytes: int
    last_bytes: int
    first_tries: int
    later_tries: int
    acknowledged: bool


def make_links(topology: Topology, radio: Radio, seed: int) -> Links:
    """Each link of the topology, with the loss that the radio's settings give it."""
    loss = np.full(len(topology.links), radio.loss)
    if radio.loss_by_distance and len(loss):
        if topology.positions is None:
            raise InputError("radio.loss_by_distance needs a topology whose nodes have positions")
        lengths = link_lengths(topology.positions, topology.links)
        loss *= (lengths / (lengths.max() or 1.0)) ** 2
    for link in radio.link_losses:
        loss[find_link(topology, link.between)] = link.loss
    after_success = after_loss = loss
    if radio.burst_frames is not None:
        # Both keep the long-run share of lost frames at `loss`. Heavy loss makes runs longer than asked.
        after_loss = np.where(loss > 0, np.maximum(1 - 1 / radio.burst_frames, 2 - 1 / loss.clip(1e-9)), 0.0)
        after_success = np.where(loss < 1, loss * (1 - after_loss) / (1 - loss).clip(1e-9), 1.0)
    state = np.random.SeedSequence([seed, 0x7AD10]).generate_state(1, np.uint64)
    return Links(after_success, after_loss, np.zeros(len(loss), bool), state)


def find_link(topology: Topology, ends: tuple[object, object]) -> int:
    """The index of the link between two named nodes."""
    found = np.flatnonzero((topology.links == np.sort(topology.indices_of(ends))).all(axis=1))
    if not len(found):
        raise InputError(f"the topology has no link between {ends[0]!r} and {ends[1]!r}")
    return int(found[0])


@fixed_types
@lean_kernel
def transmit(links: Links, frames: Frames, routes: np.ndarray, outcome: np.ndarray) -> tuple[int, int, int]:
    """Send over `routes`, a link for each recipient. Returns bytes sent, acks waited for and acks heard.

    A frame is repeated until every recipient has acknowledged it. One that has not, after the last try,
    is left out of the remaining frames.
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
                if outcome[at, _AWAITED] and _passes(links, routes[at]):
                    outcome[at, HEARD_BYTES] += size
                    outcome[at, FRAMES_HEARD] += 1 - outcome[at, _GOT]
                    outcome[at, _GOT] = 1
                    outcome[at, ACKS_SENT] += frames.acknowledged
                    if frames.acknowledged and _passes(links, routes[at]):
                        outcome[at, FRAMES_CONFIRMED] += 1
                        outcome[at, _AWAITED] = 0
                        awaited -= 1
                        acks_heard += 1
    return sent_bytes, acks_awaited, acks_heard


@hot_kernel
def _passes(links: Links, link: int) -> bool:
    """Step a link's chain, and say whether this frame gets through."""
    if link == UNREACHABLE:
        return False
    # Knuth's MMIX generator, of which only the good, high bits are used.
    state = links.random_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    links.random_state[0] = state
    chance = links.loss_after_loss[link] if links.bad[link] else links.loss_after_success[link]
    links.bad[link] = (state >> np.uint64(11)) * 2.0**-53 < chance
    return not links.bad[link]
