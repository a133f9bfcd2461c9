"""Intervals from blocks of time."""

import numpy as np
import pyarrow as pa
import pytest

from streamtree.report import recommend
from streamtree.sim import simulate
from streamtree.sim.results.blocks import block_counts, half_width, noise_between, resampled

ROWS = 200


def periods_of(**accuracies):
    return pa.Table.from_pylist(
        [
            {"protocol": name, "period": period, "rows": ROWS, "correct": round(ROWS * share)}
            for name, shares in accuracies.items()
            for period, share in enumerate(shares)
        ]
    )


def test_the_interval_covers_the_truth_though_periods_come_in_spells():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(200):
        spells = np.convolve(random.normal(0, 0.03, 204), np.ones(5), "valid")
        counts = block_counts(periods_of(a=0.7 + spells), "a", "accuracy")
        correct, rows = counts.sum(axis=1)
        covered.append(abs(correct / rows - 0.7) <= half_width(resampled(counts), counts.shape[1]))
    assert 0.88 <= np.mean(covered) <= 0.99


def test_luck_that_two_protocols_share_drops_out_of_their_gap():
    shares = np.random.default_rng(0).integers(100, 180, 40) / ROWS
    periods = periods_of(a=shares, b=shares + 0.02, c=shares[::-1])
    assert noise_between(periods, "a", "b", "accuracy") == pytest.approx(0)
    assert noise_between(periods, "a", "c", "accuracy") > 0.02


def test_a_few_periods_give_no_interval():
    assert noise_between(periods_of(a=[0.5] * 4, b=[0.6] * 4), "a", "b", "accuracy") is None


def test_the_advice_calls_a_gap_noise_only_if_it_is():
    def caveats(source, **settings):
        result = simulate(source, nodes=4, period=200, protocols=["local", "exact"], **settings)
        return " ".join(recommend(result).caveats)

    random = np.random.default_rng(0)
    assert "within the noise for" in caveats((random.random((4000, 2)), random.integers(2, size=4000)))
    assert "noise" not in caveats("sea", rows=6000, sharing="label-skew", skew=1, aim="global")
