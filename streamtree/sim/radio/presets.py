"""Builds the link layer for a radio's settings, and works out its capacity before a run."""

import logging

import numpy as np

from streamtree.sim.clock import Clock
from streamtree.sim.links.chains import NO_LINK
from streamtree.sim.radio.air.building import powers_of
from streamtree.sim.radio.energy import PowerSupply
from streamtree.sim.radio.ideal import IdealLinkLayer
from streamtree.sim.radio.link_layer import LinkLayer
from streamtree.sim.radio.settings import LoRa, Radio, RadioSettings
from streamtree.sim.radio.standard import StandardLinkLayer
from streamtree.sim.radio.standards import payload_bytes_per_s
from streamtree.sim.topology.graph import Topology

# Short frames and acknowledgements take more airtime for each byte than long messages do.
_BUDGET_SHARE = 0.8

_log = logging.getLogger("streamtree")


def make_link_layer(
    clock: Clock, topology: Topology, radio: RadioSettings, seed: int, supply: PowerSupply, traces: bool
) -> LinkLayer:
    """Build the preset's link layer. With `traces`, a real radio records every frame."""
    if isinstance(radio, Radio):
        return IdealLinkLayer(clock, topology, radio, seed)
    return StandardLinkLayer(clock, topology, radio, seed, np.flatnonzero(supply.on_mains), traces)


def bytes_per_period(radio: RadioSettings, period_s: float) -> float:
    """Return the payload bytes that one node can send in a period, if no other node sends."""
    if isinstance(radio, Radio):
        return period_s / radio._byte_s * radio._payload_bytes / radio.frame_bytes
    return period_s * payload_bytes_per_s(radio)


def duty_cycle_budget(radio: RadioSettings, period_s: float) -> float | None:
    """Return the bytes in a period that the duty cycle allows, or None if there is no such limit."""
    if isinstance(radio, LoRa) and radio.duty_cycle < 1:
        return _BUDGET_SHARE * bytes_per_period(radio, period_s)
    return None


def warn_of_weak_links(topology: Topology, radio: RadioSettings, seed: int) -> None:
    """Warn of links below the sensitivity, which often mean that the positions are not in metres."""
    if isinstance(radio, Radio):
        return
    powers = powers_of(topology, radio, seed)
    is_weak = (powers.direction != NO_LINK) & (powers.power_dbm < radio._sensitivity_dbm)
    if n_weak := len(np.unique(powers.direction[is_weak] // 2)):
        _log.warning(
            f"{n_weak:,} of {len(topology.links):,} links are below the radio's sensitivity, and will lose "
            "many or all frames. Positions count as metres, unless radio.longest_link_m scales them."
        )
