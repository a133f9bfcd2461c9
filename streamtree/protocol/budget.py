"""Keeping a node within the bytes that it may send."""

import math

_GROWTH = 1.25


class Budget:
    """A token bucket. Each period adds the deployment's budget, and the bytes that are sent drain it.

    A protocol that waits as long as `periods_until` says keeps its mean within the budget, apart from the
    error in its last estimate. Without a budget, nothing ever has to wait.
    """

    def __init__(self, bytes_per_period: float | None) -> None:
        self.bytes_per_period = bytes_per_period
        self.credit = math.inf if bytes_per_period is None else 0.0  # bytes; negative is a debt
        self._spent_in_cycle = 0

    def settle(self, sent_bytes: int) -> None:
        """Begin a period: add its budget, and subtract the bytes that were sent in the last one."""
        if self.bytes_per_period is not None:
            self.credit += self.bytes_per_period - sent_bytes
            self._spent_in_cycle += sent_bytes

    def periods_until_next(self, estimate_bytes: float) -> int:
        """Return how long to save for the next collection, given the estimated cost of the current one.

        If the last collection really cost more, because of relaying, that cost is used instead.
        """
        cost_bytes = max(estimate_bytes, self._spent_in_cycle)
        self._spent_in_cycle = 0
        # The current collection has not been paid for yet, and the next may be larger.
        return self.periods_until((1 + _GROWTH) * cost_bytes)

    def periods_until(self, cost_bytes: float) -> int:
        """Return how many periods to save before this many more bytes can be sent."""
        if self.bytes_per_period is None or cost_bytes <= self.credit:
            return 0
        return math.ceil((cost_bytes - self.credit) / self.bytes_per_period)


def wait_for_parts(wait_periods: int, n_parts: int, n_next_parts: int) -> int:
    """Lengthen a wait if the next collection has many more parts than the one that nodes priced it by."""
    return max(wait_periods, math.ceil(wait_periods * n_next_parts / (_GROWTH * n_parts)) if n_parts else 0)
