"""Keeping a node within the bytes that it may send."""

import math

_GROWTH = 1.25


class Budget:
    """A token bucket. It fills by the deployment's budget in each period, and the radio's bytes empty it.

    A protocol that waits as long as `periods_until` says keeps its mean within the budget, but for the
    error of its last estimate. Without a budget nothing ever has to wait.
    """

    def __init__(self, bytes_per_period: float | None) -> None:
        self.bytes_per_period = bytes_per_period
        self.credit = math.inf if bytes_per_period is None else 0.0  # bytes; negative is a debt
        self._spent_in_cycle = 0

    def settle(self, sent_bytes: int) -> None:
        """A period begins, and the radio has sent so much since the last began."""
        if self.bytes_per_period is not None:
            self.credit += self.bytes_per_period - sent_bytes
            self._spent_in_cycle += sent_bytes

    def periods_until_next(self, estimate_bytes: float) -> int:
        """During a collection, which should cost about this: how long to save before the next.

        The last one's true cost is the estimate if it was more, since that included the relaying.
        """
        cost_bytes = max(estimate_bytes, self._spent_in_cycle)
        self._spent_in_cycle = 0
        # This one is yet to be paid for, and the next may well be larger.
        return self.periods_until((1 + _GROWTH) * cost_bytes)

    def periods_until(self, cost_bytes: float) -> int:
        """How long to save before so many more bytes can be put on the air."""
        if self.bytes_per_period is None or cost_bytes <= self.credit:
            return 0
        return math.ceil((cost_bytes - self.credit) / self.bytes_per_period)


def wait_for_parts(wait_periods: int, n_parts: int, n_next_parts: int) -> int:
    """Nodes price the next collection by the last. The one that plans it knows if it has many more parts."""
    return max(wait_periods, math.ceil(wait_periods * n_next_parts / (_GROWTH * n_parts)) if n_parts else 0)
