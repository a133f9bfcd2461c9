"""Simulated time."""

from collections.abc import Callable
from typing import Any

import simpy


class Clock(simpy.Environment):
    """SimPy's environment, in seconds. What is due at one instant happens in the order it was asked for."""

    def call_after(self, delay_s: float, action: Callable[..., None], *arguments: Any) -> None:
        """A plain call costs far less than a SimPy process, and a run makes millions."""
        self.timeout(delay_s).callbacks.append(lambda _: action(*arguments))
