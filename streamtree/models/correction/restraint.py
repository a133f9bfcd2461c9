"""With late labels, a correction may overrule the shared model only as far as it has earned.

A *dissent* is a row for which the experts' blend prefers another class than the shared model does. It is
*open* until the row's label comes. Late labels describe the past: a node whose labels have long said
"healthy" goes on hearing so after its machine has begun to fail, and the blend would overrule the shared
model's warning all that while. So every open dissent is taken to be wrong, and the blend gets its way only
while its *lead* can pay for that. The lead is how many more of the settled dissents it has won than lost.

A dissent that is held back is still judged when its label comes, so a blend that is right gains its lead at
no risk.
"""

from collections import Counter, deque
from typing import NamedTuple

import numpy as np

# One open dissent needs no lead, and each label adds this allowance to it. So the harm that a node risks is
# about half a point of accuracy.
_CREDIT = 1.0
_ALLOWANCE = 0.005
# The lead's decay for each label. A node must be able to lose an old lead, or to live down a bad start.
_LEAD_KEPT = 0.999
_MOST_OPEN = 4096


class _Dissent(NamedTuple):
    row: bytes
    blend: int
    shared: int


class Restraint:
    """Keeps one node's open dissents and its lead. Where `shared` is -1, the blend always decides."""

    def __init__(self) -> None:
        self.lead = np.zeros(1)
        self._open: deque[_Dissent] = deque()
        self._open_rows: Counter[bytes] = Counter()

    def held_back(self, blend: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Mark the new rows for which the shared model's class would stand. Nothing is changed."""
        dissents = (blend != shared) & (shared >= 0)
        return dissents & (len(self._open) + np.cumsum(dissents) > _CREDIT + self.lead[0])

    def take_turns(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, blend: np.ndarray, shared: np.ndarray
    ) -> None:
        """Settle the dissents whose labels come, open new ones, and undo in `blend` those held back."""
        lead = self.lead.item()
        turns = zip(y.tolist(), blend.tolist(), shared.tolist(), strict=True)
        for turn, (label, ours, theirs) in enumerate(turns):
            if label >= 0:
                lead = _LEAD_KEPT * lead + _ALLOWANCE
                if self._open and (row := X[turn].tobytes()) in self._open_rows:
                    # Labels come in order, so those of any earlier dissents are not going to.
                    while (dissent := self._close_oldest()).row != row:
                        pass
                    lead += weights[turn] * ((dissent.blend == label) - (dissent.shared == label))
            elif theirs >= 0 and ours != theirs:
                if len(self._open) + 1 > _CREDIT + lead:
                    blend[turn] = theirs
                self._open.append(_Dissent(row := X[turn].tobytes(), ours, theirs))
                self._open_rows[row] += 1
                if len(self._open) > _MOST_OPEN:
                    self._close_oldest()
        self.lead[0] = lead

    def _close_oldest(self) -> _Dissent:
        dissent = self._open.popleft()
        self._open_rows[dissent.row] -= 1
        if not self._open_rows[dissent.row]:
            del self._open_rows[dissent.row]
        return dissent
