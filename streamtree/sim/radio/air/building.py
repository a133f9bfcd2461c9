"""Builds the air's initial state from a topology and a radio's settings."""

import numpy as np

from streamtree.sim.links.losses import make_losses
from streamtree.sim.links.powers import PathLoss, Powers, received_powers
from streamtree.sim.radio import standards
from streamtree.sim.radio.air import state
from streamtree.sim.radio.air.timers import make_timers
from streamtree.sim.radio.settings import StandardRadio
from streamtree.sim.topology.graph import Topology

_SEED_TAG = 0xA12


def powers_of(topology: Topology, radio: StandardRadio, seed: int) -> Powers:
    """Return how strongly each node hears each other with this radio."""
    return received_powers(
        topology,
        PathLoss(radio.reference_loss_db, radio.reference_m, radio.path_loss_exponent, radio.shadowing_db),
        send_dbm=radio.send_dbm,
        sensitivity_dbm=radio._sensitivity_dbm,
        seed=seed,
        longest_link_m=radio.longest_link_m,
    )


def build_air(
    topology: Topology, radio: StandardRadio, seed: int, on_mains: list[int], traces: bool
) -> state.Air:
    """Build the air with all radios on and idle. The nodes `on_mains` never doze."""
    n_nodes = len(topology)
    rules = standards.make_rules(radio, traces)
    radios = _records(n_nodes, state.TRANSCEIVER)
    radios.account = state.LISTENING
    radios.locked_on = state.NOBODY
    radios.dozes = rules.check_interval_s > 0
    radios["dozes"][on_mains] = False
    radios.first_check_s = np.random.default_rng([seed, _SEED_TAG]).random(n_nodes) * rules.check_interval_s

    powers = powers_of(topology, radio, seed)
    paths = _records(len(powers.receiver), state.PATH)
    paths.receiver = powers.receiver
    paths.direction = powers.direction
    paths.snr = 10 ** ((powers.power_dbm - standards.noise_dbm(radio)) / 10)

    due_s, earliest = make_timers(2 * n_nodes)
    return state.Air(
        rules,
        airtime_s=standards.airtimes_s(radio),
        radios=radios,
        macs=_records(n_nodes, state.MAC),
        path_starts=powers.starts,
        paths=paths,
        losses=make_losses(topology, radio, seed),
        due_s=due_s,
        earliest=earliest,
        seconds=np.zeros((n_nodes, state.N_ACCOUNTS)),
        lost=np.zeros((n_nodes, state.N_CAUSES), np.int64),
        notices=_records(2 * n_nodes + 2, state.NOTICE),  # a frame's end leaves at most two for each node
        n_notices=np.zeros(1, np.int64),
    )


def _records(length: int, fields: np.dtype) -> np.recarray:
    """Return zeroed records whose fields are attributes in Python too, so kernels can run uncompiled."""
    return np.zeros(length, fields).view(np.recarray)
