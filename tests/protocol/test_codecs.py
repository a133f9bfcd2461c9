import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.data.rows import Schema
from streamtree.models.sensor_ranges import SensorRange
from streamtree.models.summary import Summary
from streamtree.models.tree.codecs.change_codec import ChangeCodec
from streamtree.models.tree.codecs.count_codec import CountCodec
from streamtree.models.tree.codecs.predictor_codec import PredictorCodec
from streamtree.protocol.wire.rows import PackedRows, PlainRows
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, REFIT
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.counting.statistics import add_scaled
from streamtree.stream.leaves.layout import count_categories, make_layout, statistics_of, summary_of
from streamtree.stream.settings import Settings

SCHEMA = Schema(("level", "wind", "count"), (None, ("N", "E", "S"), None), ("a", "b", "c"))
LAYOUT = make_layout(3, SCHEMA.categories, linear=True)

readings = st.floats(-(2.0**100), 2.0**100, width=32) | st.floats(-8, 8, width=32) | st.just(np.nan)
rows = st.lists(
    st.tuples(readings, st.sampled_from([0, 1, 2, np.nan]), st.integers(-40, 40), st.integers(0, 2)),
    max_size=120,
)


def arrays(rows):
    table = np.array(rows, float).reshape(-1, 4)
    return table[:, :3].copy(), table[:, 3].astype(np.int32)


def leaf_of(X, y):
    tree = GrowingTree(LAYOUT, Settings())
    predict_then_learn(tree, X, y, np.ones(len(y)), np.arange(3), COUNT | ADAPT | REFIT)
    return tree


def cells_in_use(vector):
    statistics = statistics_of(LAYOUT, vector)
    cells = [statistics.class_weights.tolist(), statistics.hits.tolist()]
    for feature, used in enumerate(statistics.used.astype(int)):
        span = slice(LAYOUT.first_bin[feature], LAYOUT.first_bin[feature] + used)
        cells.append(statistics.counts.reshape(-1, 3)[span].tolist())
        if used and not count_categories(LAYOUT, feature):
            cells += [statistics.edges[span].tolist(), statistics.widths[feature]]
    return cells


def exp_golomb_bits(values, expected):
    bits = 0
    for value in values:
        order = max(expected.bit_length() - 1, 0)
        bits += 2 * (value + 2**order).bit_length() - 1 - order
        expected = (expected + value) // 2
    return bits


@pytest.mark.kernels
@given(rows, st.lists(st.integers(0, 2**40), max_size=20))
def test_whole_counts_arrive_exactly(rows, tallies):
    codec, sent = (
        CountCodec(LAYOUT),
        Summary((0,), np.array(tallies, float), leaf_of(*arrays(rows)).statistics),
    )
    expected = cells_in_use(sent.statistics[0])
    heard = codec.decode(codec.encode(sent), (0,), len(tallies))
    assert heard.tallies.tolist() == tallies
    assert cells_in_use(heard.statistics[0]) == expected


@pytest.mark.kernels
@given(st.lists(st.integers(0, 10**6), max_size=40))
def test_tallies_take_the_bits_of_the_slow_twin(tallies):
    payload = CountCodec(LAYOUT).encode(Summary((), np.array(tallies, float), np.empty((0, 0))))
    assert len(payload) == -(-exp_golomb_bits(tallies, 4) // 8)


@pytest.mark.kernels
def test_counts_that_contradict_each_other_are_refused():
    statistics = leaf_of(*arrays([(0.5, 1, 3, 0)] * 50)).statistics
    statistics_of(LAYOUT, statistics[0]).class_weights[0] = 1
    for sums in Summary((0,), np.zeros(0), statistics), Summary((), np.array([-9.0]), np.empty((0, 0))):
        with pytest.raises(ValueError, match="cannot be sent"):
            CountCodec(LAYOUT).encode(sums)


@pytest.mark.kernels
@given(
    rows.filter(len), st.floats(-3, 3).filter(lambda factor: abs(factor) > 0.01), st.sampled_from([0, 0.2])
)
def test_a_change_is_rounded_to_what_its_hearers_read_and_no_further(rows, factor, rounding):
    level = Summary((0,), np.array([1 / 3]), leaf_of(*arrays(rows)).statistics)
    sent = level.zeros()
    add_scaled(LAYOUT, sent.statistics[0], level.statistics[0], factor)
    exact = statistics_of(LAYOUT, sent.statistics[0].copy())
    payload = ChangeCodec(LAYOUT).encode(sent, level, rounding)
    heard = ChangeCodec(LAYOUT).decode(payload, (0,), 1, rounding)
    np.testing.assert_array_equal(heard.statistics, sent.statistics)

    # A step is at most the root of two times what the class's weight makes it.
    half_step = 0.71 * max(rounding, 2**-18) * np.sqrt(max(abs(factor), 1) * len(rows))
    errors = (statistics_of(LAYOUT, heard.statistics[0]).counts - exact.counts).reshape(-1, 3)
    for start, stop in itertools.pairwise(LAYOUT.first_bin):
        assert abs(errors[start:stop].cumsum(axis=0)).max() <= half_step


@pytest.mark.parametrize("offset, scale", [(0, 1), (1e5, 50), (-3e-9, 1e-9)])
def test_a_predictor_keeps_its_moments_at_any_scale(offset, scale):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 500).astype(np.int32)
    X = np.column_stack([offset + scale * random.normal(y), random.binomial(2, 0.2 + y / 2), y * np.nan])
    codec, predictor = PredictorCodec(LAYOUT, majority_only=False), leaf_of(X, y).predictors[0]
    sent, heard = (summary_of(LAYOUT, p) for p in (predictor, codec.decode(codec.encode(predictor))))
    np.testing.assert_array_equal(heard.class_weights, sent.class_weights)
    np.testing.assert_array_equal(heard.seen[[0, 3, 2, 5]], sent.seen[[0, 3, 2, 5]])
    np.testing.assert_allclose(heard.means[[0, 3]], sent.means[[0, 3]], atol=0.01 * scale, rtol=0)
    np.testing.assert_allclose(heard.squares[[0, 3]], sent.squares[[0, 3]], rtol=0.1)
    np.testing.assert_allclose(heard.category_counts, sent.category_counts, rtol=0.03)


@given(rows.filter(len))
def test_plain_rows_take_four_bytes_a_number_and_one_a_code(rows):
    (X, y), codec = arrays(rows), PlainRows(SCHEMA)
    packed = codec.encode(X, y)
    assert len(packed) == len(y) * (4 + 1 + 4 + 1)
    np.testing.assert_equal(codec.decode(packed, len(y)), (X, y))


@given(st.integers(0, 99), st.integers(7, 12))
def test_packed_rows_round_only_what_does_not_fit(seed, bits):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.uniform(5, 7, 50), random.integers(0, 3, 50), random.integers(-40, 40, 50)])
    X[::7, :2], y = np.nan, random.integers(0, 3, 50).astype(np.int32)
    ranges = SensorRange(5, 7, False, True), SensorRange(0, 2, True, True), SensorRange(-40, 40, True, False)
    codec = PackedRows(SCHEMA, ranges, bits)
    packed = codec.encode(X, y)
    heard, labels = codec.decode(packed, 50)
    assert len(packed) == -(-50 * (bits + 2 + 7 + 2) // 8)
    np.testing.assert_equal((heard[:, 1:], labels), (X[:, 1:], y))
    np.testing.assert_allclose(heard[:, 0], X[:, 0], atol=1.001 / (2**bits - 2), rtol=0)
