"""Builds the links' loss model from the radio's settings and the topology's measurements."""

import math

import numpy as np

from streamtree._errors import InputError
from streamtree.sim.links.chains import Losses
from streamtree.sim.radio.settings import AnyRadio
from streamtree.sim.topology.geometry import link_lengths
from streamtree.sim.topology.graph import Topology


def make_losses(topology: Topology, radio: AnyRadio, seed: int) -> Losses:
    """Return the loss model in its initial state, for one run."""
    loss = _configured_loss(topology, radio)
    after_success = loss
    after_loss = loss
    if radio.burst_frames is not None:
        # Both keep the long-run share of lost frames at `loss`. Heavy loss makes runs longer than asked.
        after_loss = np.where(loss > 0, np.maximum(1 - 1 / radio.burst_frames, 2 - 1 / loss.clip(1e-9)), 0.0)
        after_success = np.where(loss < 1, loss * (1 - after_loss) / (1 - loss).clip(1e-9), 1.0)
    directions = np.arange(len(loss))
    back = directions ^ 1
    chain = np.where(loss == loss[back], np.minimum(directions, back), directions)
    state = np.random.SeedSequence([seed, 0x7AD10]).generate_state(1, np.uint64)
    return Losses(
        after_success, after_loss, chain, np.zeros(len(loss), bool), *_delivery_steps(topology), state
    )


def is_lossless(losses: Losses) -> bool:
    """Return whether every frame passes, so that no loss need be drawn."""
    return not losses.loss_after_success.any() and bool((losses.step_delivery >= 1).all())


def _configured_loss(topology: Topology, radio: AnyRadio) -> np.ndarray:
    """Return the share of frames that the settings make each direction lose."""
    loss = np.full(2 * len(topology.links), radio.loss)
    if radio.loss_by_distance and len(loss):
        if topology.positions is None:
            raise InputError("radio.loss_by_distance needs a topology whose nodes have positions")
        lengths = link_lengths(topology.positions, topology.links)
        loss *= np.repeat(lengths / (lengths.max() or 1.0), 2) ** 2
    given = {topology.find_direction(link.between): link.loss for link in radio.link_losses}
    for direction, share in given.items():
        loss[direction] = share
        if direction ^ 1 not in given:
            loss[direction ^ 1] = share
    return loss


def _delivery_steps(topology: Topology) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the measured delivery ratios, as the fields of `Losses` from `step_starts` to `repeat_s`."""
    n_directions = 2 * len(topology.links)
    measured = topology.measured
    if measured is None:
        return np.zeros(n_directions + 1, np.int64), np.empty(0), np.empty(0), math.inf
    direction = topology.direction(measured.sender, measured.receiver)
    on_links = np.flatnonzero(direction >= 0)
    order = on_links[np.argsort(direction[on_links], kind="stable")]
    starts = np.searchsorted(direction[order], np.arange(n_directions + 1))
    return starts, measured.at_s[order], measured.delivery[order], measured.repeat_s
