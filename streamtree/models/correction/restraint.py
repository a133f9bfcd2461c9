"""With late labels, a correction may overrule the shared model only as far as it has earned.

A *dissent* is a row for which the experts' blend prefers another class than the shared model does. It is
*open* until the row's label comes. Late labels describe the past: a node whose labels have long said
"healthy" goes on hearing so after its machine has begun to fail, and the blend would overrule the shared
model's warning all that while. So every open dissent is taken to be wrong, and the blend gets its way only
while its *lead* can pay for that. The lead is how many more of the settled dissents it has won than lost.

A dissent that is held back is still judged when its label comes, so a blend that is right gains its lead at
no risk.
"""

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.models.correction.notes import DISSENTS_FROM, N_DISSENTS, NO_DISSENT, NO_NOTE, Notes, place_of

# One open dissent needs no lead, and each label adds this allowance to it. So the harm that a node risks is
# about half a point of accuracy.
_CREDIT = 1.0
_ALLOWANCE = 0.005
# The lead's decay for each label. A node must be able to lose an old lead, or to live down a bad start.
_LEAD_KEPT = 0.999


@hot_kernel
def may_overrule(lead: np.ndarray, n_dissents: int) -> bool:
    """Return whether the lead can pay for this many open dissents."""
    return n_dissents <= _CREDIT + lead[0]


@hot_kernel
def open_dissent(notes: Notes, number: int, blend: int, shared: int) -> None:
    """Add a dissent to the note of its row."""
    notes.dissents[place_of(notes, number), 0] = blend
    notes.dissents[place_of(notes, number), 1] = shared
    notes.counts[N_DISSENTS] += 1


@hot_kernel
def settle(lead: np.ndarray, notes: Notes, number: int, truth: int, weight: float) -> None:
    """Update the lead with a label, given the number of its row's note."""
    lead[0] = _LEAD_KEPT * lead[0] + _ALLOWANCE
    if number == NO_NOTE or notes.dissents[place_of(notes, number), 0] == NO_DISSENT:
        return
    blend, shared = notes.dissents[place_of(notes, number)]
    lead[0] += weight * (int(blend == truth) - int(shared == truth))
    # Labels come in order, so those of any earlier dissents are not going to.
    for earlier in range(notes.counts[DISSENTS_FROM], number + 1):
        notes.counts[N_DISSENTS] -= notes.dissents[place_of(notes, earlier), 0] != NO_DISSENT
        notes.dissents[place_of(notes, earlier), 0] = NO_DISSENT
    notes.counts[DISSENTS_FROM] = number + 1
