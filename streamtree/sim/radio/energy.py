"""The energy that radios use, and the batteries that it comes from."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.sim.radio.chips import CHIPS
from streamtree.sim.radio.link_layer import LinkLayer, RadioState
from streamtree.sim.radio.settings import Radio, RadioSettings
from streamtree.sim.topology.graph import Topology

# Two AA cells. A node without a battery never stops, and its lifetime is projected for these.
NOMINAL_MAH = 2500.0
_COULOMBS_PER_MAH = 3.6
_DAY_S = 86_400.0
# A battery with less than this share left is empty, or rounding could delay its end for ever.
_EMPTY_SHARE = 1e-9


class PowerSupply(NamedTuple):
    """The power that a radio draws in each state, and each node's battery."""

    power_w: dict[RadioState, float]
    idle_w: float | None  # of a battery node without traffic; None on the ideal link, where idling is free
    battery_j: np.ndarray  # infinite on the mains, or where none was given
    on_mains: np.ndarray
    nominal_j: float  # the battery that lifetimes assume where none was given


def power_supply(radio: RadioSettings, topology: Topology, sink: int | None = None) -> PowerSupply:
    """Work out every node's power supply.

    The `sink` is on the mains, unless it has a battery of its own or the settings list the mains nodes.
    """
    j_per_mah = _COULOMBS_PER_MAH * radio.volts
    battery_j = np.full(len(topology), radio.battery_j or (radio.battery_mah or math.inf) * j_per_mah)
    has_own = np.zeros(len(topology), bool)
    for battery in radio.batteries:
        nodes = topology.indices_of(battery.nodes)
        battery_j[nodes] = battery.j or (battery.mah or 0) * j_per_mah
        has_own[nodes] = True

    on_mains = np.zeros(len(topology), bool)
    if radio.mains is not None:
        on_mains[topology.indices_of(radio.mains)] = True
    elif sink is not None:
        on_mains[sink] = not has_own[sink]
    if len(both := np.flatnonzero(on_mains & has_own)):
        raise InputError(f"node {topology.names[both[0]]} is in both radio.mains and radio.batteries")
    battery_j[on_mains] = math.inf
    return PowerSupply(*_power_draws(radio), battery_j, on_mains, NOMINAL_MAH * j_per_mah)


def _power_draws(radio: RadioSettings) -> tuple[dict[RadioState, float], float | None]:
    """Return the watts of each state, and the mean watts of an idle radio."""
    if isinstance(radio, Radio):
        return {RadioState.SENDING: radio.send_w, RadioState.RECEIVING: radio.receive_w}, None

    def watts(given_w: float | None, chip_ma: float) -> float:
        return chip_ma / 1000 * radio.volts if given_w is None else given_w

    chip = CHIPS[radio.chip.lower()]
    receive_w = watts(radio.receive_w, chip.receive_ma)
    sleep_w = watts(radio.sleep_w, chip.sleep_ma)
    power_w = {
        RadioState.SENDING: watts(radio.send_w, chip.send_ma),
        RadioState.RECEIVING: receive_w,
        RadioState.OVERHEARING: receive_w,
        RadioState.LISTENING: receive_w,
        RadioState.SLEEP: sleep_w,
    }
    awake = 1.0 if radio.listening == "always" else radio._check_s / radio.check_interval_s
    return power_w, awake * receive_w + (1 - awake) * sleep_w


class EnergyMeter:
    """Turns the time that each radio has spent in each state into joules, whatever the link layer.

    It calls `on_empty` once for a node whose battery is empty: at that instant if the radio is idle, and
    otherwise as soon as the link layer reports the work that emptied it.
    """

    def __init__(self, link_layer: LinkLayer, supply: PowerSupply, on_empty: Callable[[int], None]) -> None:
        self.supply = supply
        self.empty_at_s: dict[int, float] = {}
        self.processor_j = np.zeros(len(supply.battery_j))  # only motes add to it
        self._link_layer = link_layer
        self._clock = link_layer.clock
        self._on_empty = on_empty
        self._safe_until_s = 0.0  # no battery can be empty before this time
        self._alarm_s = math.inf
        if np.isinf(supply.battery_j).all():
            return
        if supply.idle_w is None:
            link_layer.on_activity = self._check_batteries_of
        else:
            link_layer.on_activity = self._note_activity
            self._set_alarm(0.0)

    def used_j(self, node: int | None = None) -> Any:
        """Return the joules that one node has used so far, or without a node an array for all."""
        radio_j = sum(self.used_in_j(state, node) for state in self.supply.power_w)
        return radio_j + (self.processor_j if node is None else self.processor_j[node])

    def used_in_j(self, state: RadioState, node: int | None = None) -> Any:
        """Return the part of `used_j` that was spent in one state."""
        return self.supply.power_w.get(state, 0.0) * self._link_layer.seconds_in(state, node)

    def lifetime_days(self) -> np.ndarray:
        """Return how long each battery lasts at its node's mean power while on, or when it did run out.

        It is NaN on the mains, for a node that has used nothing, and on the ideal link.
        """
        supply = self.supply
        lifetime_s = np.full(len(supply.battery_j), np.nan)
        if supply.idle_w is not None:
            used_j = self.used_j()
            on_s = self._clock.now - self._link_layer.seconds_in(RadioState.OFF)
            battery_j = np.where(np.isinf(supply.battery_j), supply.nominal_j, supply.battery_j)
            np.divide(battery_j * on_s, used_j, out=lifetime_s, where=(used_j > 0) & ~supply.on_mains)
            lifetime_s[list(self.empty_at_s)] = list(self.empty_at_s.values())
        return lifetime_s / _DAY_S

    def _switch_off(self, node: int) -> None:
        self.empty_at_s[node] = self._clock.now
        self._on_empty(node)

    # On the ideal link only traffic costs energy, so only the nodes that took part in it are checked.

    def _check_batteries_of(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            if self._link_layer.is_on[node] and self.used_j(node) >= self.supply.battery_j[node]:
                self._switch_off(node)

    # On a real radio idling costs energy too. All nodes are checked, at the earliest time one could be empty.

    def _note_activity(self, nodes: Iterable[int]) -> None:
        self._set_alarm(max(self._safe_until_s, self._clock.now))

    def _set_alarm(self, at_s: float) -> None:
        if at_s < self._alarm_s:
            self._alarm_s = at_s
            self._clock.call_after(at_s - self._clock.now, self._check_all, at_s)

    def _check_all(self, alarm_s: float) -> None:
        if alarm_s != self._alarm_s:
            return
        supply = self.supply
        now_s = self._clock.now
        left_j = supply.battery_j - self.used_j()
        is_empty = np.isfinite(left_j) & (left_j <= _EMPTY_SHARE * supply.battery_j)
        for node in np.flatnonzero(is_empty).tolist():
            if node not in self.empty_at_s:
                self._switch_off(node)
        self._alarm_s = math.inf
        is_on = np.array(self._link_layer.is_on)
        least_j = float(left_j[is_on].min(initial=math.inf))
        most_w = max(supply.power_w.values())
        self._safe_until_s = now_s + least_j / most_w if most_w else math.inf
        if supply.idle_w:
            self._set_alarm(max(now_s + least_j / supply.idle_w, math.nextafter(now_s, math.inf)))

    def note_restart(self) -> None:
        """Check the batteries anew, as a node that was off draws on its own again."""
        if self._link_layer.on_activity == self._note_activity:
            self._set_alarm(self._clock.now)
