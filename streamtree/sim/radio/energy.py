"""The energy that radios use, and the batteries that it comes from."""

from collections.abc import Callable, Iterable
from typing import Any

from streamtree.sim.radio.link_layer import LinkLayer, RadioState
from streamtree.sim.radio.settings import Radio


class EnergyMeter:
    """Turns the time that each radio has spent in each state into joules, whatever the link layer.

    With batteries, it calls `on_empty` once for a node, as soon as the link layer reports the work that
    emptied its battery.
    """

    def __init__(self, link_layer: LinkLayer, radio: Radio, on_empty: Callable[[int], None]) -> None:
        self._link_layer = link_layer
        self._power_w = {RadioState.SENDING: radio.send_w, RadioState.RECEIVING: radio.receive_w}
        self._battery_j = radio.battery_j
        self._on_empty = on_empty
        self.empty_at_s: dict[int, float] = {}
        if radio.battery_j is not None:
            link_layer.on_activity = self._check_batteries

    def used_j(self, node: int | None = None) -> Any:
        """By one node so far. Without a node, an array of all."""
        return sum(watts * self._link_layer.seconds_in(state, node) for state, watts in self._power_w.items())

    def _check_batteries(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            if self._link_layer.is_on[node] and self.used_j(node) >= self._battery_j:
                self.empty_at_s[node] = self._link_layer.clock.now
                self._on_empty(node)
