"""What bounds a rate, and the log."""

import logging
import time
from collections.abc import Callable

_log = logging.getLogger("streamtree")


class Allowance:
    """A token bucket. It starts full, and fills at a steady rate up to `burst`."""

    def __init__(self, per_s: float, burst: float, now: Callable[[], float] = time.monotonic) -> None:
        self._per_s = per_s
        self._burst = burst
        self._now = now
        self._tokens = burst
        self._filled_at_s = now()

    def take(self, tokens: float = 1.0) -> bool:
        """Spend so many tokens, if they are there."""
        now_s = self._now()
        self._tokens = min(self._tokens + (now_s - self._filled_at_s) * self._per_s, self._burst)
        self._filled_at_s = now_s
        if tokens > self._tokens:
            return False
        self._tokens -= tokens
        return True


class Complaints:
    """Warnings of one kind: the first twenty, and then one a minute, so that no input can fill a disk."""

    def __init__(self) -> None:
        self._allowance = Allowance(per_s=1 / 60, burst=20)
        self._unsaid = 0

    def warn(self, message: str) -> None:
        if not self._allowance.take():
            self._unsaid += 1
            return
        _log.warning("%s%s", message, f" (and {self._unsaid:,} more, not shown)" if self._unsaid else "")
        self._unsaid = 0
