"""All nodes' baselines at once, beside a loop over the rows."""

import numpy as np
import pytest

from streamtree.sim.arrivals import Arrivals
from streamtree.sim.labels import Releases
from streamtree.sim.results.baselines import own_guesses

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("share_labelled", [0, 0.3, 1])
@pytest.mark.parametrize(
    ("twin", "kind", "no_guess"),
    [(lambda known: np.bincount(known).argmax(), np.int32, -1), (np.mean, float, np.nan)],
)
def test_each_guess_rests_on_the_labels_that_its_node_has(twin, kind, no_guess, share_labelled):
    random = np.random.default_rng(0)
    n = 400
    y = random.integers(4, size=n).astype(kind)
    node = random.choice([0, 1, 3, 4, 7, 9], n, p=[0.4, 0.3, 0.2, 0.08, 0.01, 0.01]).astype(np.int32)
    late = np.arange(n) + random.integers(30, size=n)
    releases = Releases.before_rows(late, Arrivals(node, np.array([0, n]), None))
    releases = releases.only(random.random(n) < share_labelled)
    guesses = own_guesses(y, node, releases)
    as_they_come = np.argsort(releases.from_row, kind="stable")
    for row in range(n):
        known = y[[r for r in as_they_come if node[r] == node[row] and releases.from_row[r] <= row]]
        expected = [twin(known), known[-1]] if len(known) else [no_guess, no_guess]
        assert guesses[:, row] == pytest.approx(expected, nan_ok=True)
