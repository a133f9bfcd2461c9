"""The compiled draw of whether one frame crosses a link."""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel

NO_LINK = -1  # in place of a direction: nothing crosses


class Losses(NamedTuple):
    """The loss model of each direction of each link. `losses.make_losses` builds it.

    The loss in the settings is a two-state Markov chain, which steps once a frame and loses it in the bad
    state. A measured delivery ratio is a step function of time. Its losses are independent, and come on top.
    """

    loss_after_success: np.ndarray  # by direction
    loss_after_loss: np.ndarray
    chain: np.ndarray  # each direction's place in `bad`; the two of a symmetric link share one
    bad: np.ndarray
    step_starts: np.ndarray  # direction d has the steps from step_starts[d] up to step_starts[d + 1]
    step_at_s: np.ndarray  # rising within a direction, from 0
    step_delivery: np.ndarray
    repeat_s: float  # the measurements repeat after this time
    random_state: np.ndarray


@hot_kernel
def passes(losses: Losses, direction: int, now_s: float) -> bool:
    """Step a direction's chain, and return whether this frame gets through."""
    if direction == NO_LINK:
        return False
    chain = losses.chain[direction]
    chance = losses.loss_after_loss[direction] if losses.bad[chain] else losses.loss_after_success[direction]
    losses.bad[chain] = uniform(losses.random_state) < chance
    if losses.bad[chain]:
        return False
    delivery = delivery_at(losses, direction, now_s)
    return delivery >= 1 or uniform(losses.random_state) < delivery


@hot_kernel
def delivery_at(losses: Losses, direction: int, now_s: float) -> float:
    """Return a direction's measured delivery ratio at this time, or 1 where nothing was measured."""
    low = losses.step_starts[direction]
    high = losses.step_starts[direction + 1]
    if low == high:
        return 1.0
    at_s = now_s % losses.repeat_s
    while high - low > 1:
        middle = (low + high) // 2
        if losses.step_at_s[middle] <= at_s:
            low = middle
        else:
            high = middle
    return losses.step_delivery[low]


@hot_kernel
def uniform(random_state: np.ndarray) -> float:
    """Draw from [0, 1) with Knuth's MMIX generator. Only its high bits are used, as the low ones are poor."""
    state = random_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    random_state[0] = state
    return (state >> np.uint64(11)) * 2.0**-53
