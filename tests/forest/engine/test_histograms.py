import numpy as np
import pytest

from streamtree._jit.kernels import kernel
from streamtree.forest.engine.bins import MISSING_BIN, N_BINS, bin_rows
from streamtree.forest.engine.growth.histograms import (
    CLASS_STRIDE,
    LANES,
    SAMPLE,
    columns_of,
    empty_histograms,
    fill,
    list_occupied,
    wipe,
)

pytestmark = pytest.mark.kernels


@kernel
def count(histograms, data, features, samples, chained):
    fill(histograms, columns_of(data, features, False), samples, chained)


@kernel
def occupied(histograms, lane, slots):
    return slots[: list_occupied(histograms, lane, slots)]


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("features", [[2], [4, 0, 3], [1, 2, 3, 4]])
def test_each_slot_holds_its_rows_until_it_is_wiped(features, chained):
    random = np.random.default_rng(0)
    X = np.where(random.random((400, 5)) < 0.1, np.nan, random.normal(size=(400, 5)))
    data, labels = bin_rows(X), random.integers(3, size=60)
    samples, class_starts = np.zeros(60, SAMPLE), np.arange(3, dtype=np.uint64) * CLASS_STRIDE
    samples["row"], samples["class_start"], samples["weight"] = (
        np.arange(60) * 6,
        class_starts[labels],
        random.random(60),
    )
    histograms = empty_histograms(3, count_rows=True)
    count(histograms, data, np.array(features), samples, chained)

    for lane, feature in enumerate(features):
        slot_of = data.bins.reshape(5, 400)[feature, samples["row"]].astype(int) + lane * N_BINS
        slots = occupied(histograms, lane, np.empty(N_BINS, np.uint32))
        assert slots.tolist() == sorted(set(slot_of)) and slots[-1] % N_BINS == MISSING_BIN
        for slot in slots:
            inside = np.flatnonzero(slot_of == slot)
            if chained:
                chain = [histograms.heads[slot]]
                while chain[-1]:
                    chain.append(histograms.links[chain[-1] * LANES + lane])
                assert sorted(chain[:-1]) == (inside + 1).tolist()
            else:
                expected = np.bincount(labels[inside], samples["weight"][inside], 3)
                assert histograms.weights[class_starts + slot] == pytest.approx(expected)
                assert histograms.sizes[slot] == len(inside)
        wipe(histograms, slots, class_starts, chained)
    assert not any(array.any() for array in histograms[:-1])
