"""Rate limits, for bytes and for warnings."""

import logging
import time
from collections.abc import Callable

_log = logging.getLogger("streamtree")


class TokenBucket:
    """Limits a rate. It starts with `burst` tokens, and refills to that many at `per_s` a second."""

    def __init__(self, per_s: float, burst: float, now: Callable[[], float] = time.monotonic) -> None:
        self._per_s = per_s
        self._burst = burst
        self._now = now
        self._tokens = burst
        self._filled_at_s = now()

    def take(self, tokens: float = 1.0) -> bool:
        """Spend tokens if there are enough, and return whether there were."""
        now_s = self._now()
        self._tokens = min(self._tokens + (now_s - self._filled_at_s) * self._per_s, self._burst)
        self._filled_at_s = now_s
        if tokens > self._tokens:
            return False
        self._tokens -= tokens
        return True


class Complaints:
    """Logs the first twenty warnings of one kind, and then one a minute, so no input can fill a disk."""

    def __init__(self) -> None:
        self._bucket = TokenBucket(per_s=1 / 60, burst=20)
        self._n_hidden = 0

    def warn(self, message: str) -> None:
        if not self._bucket.take():
            self._n_hidden += 1
            return
        _log.warning("%s%s", message, f" (and {self._n_hidden:,} more, not shown)" if self._n_hidden else "")
        self._n_hidden = 0
