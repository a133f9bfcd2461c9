"""Simulated time."""

from collections.abc import Callable
from typing import Any

import simpy
from simpy.events import NORMAL


class _Call(simpy.Event):
    """An event that calls one function. It is far cheaper than a SimPy process, and a run has millions."""

    _ok = True
    _value = None

    def __init__(self, action: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        self.callbacks = _MAKE_THE_CALL
        self.action = action
        self.arguments = arguments


_MAKE_THE_CALL: Any = (lambda call: call.action(*call.arguments),)


class Clock(simpy.Environment):
    """A SimPy environment that counts seconds. Simultaneous events happen in the order of scheduling."""

    def call_after(self, delay_s: float, action: Callable[..., None], *arguments: Any) -> None:
        """Schedule the call `action(*arguments)` for `delay_s` seconds from now."""
        if delay_s < 0:
            raise ValueError(f"Negative delay {delay_s}")
        self.schedule(_Call(action, arguments), NORMAL, delay_s)
