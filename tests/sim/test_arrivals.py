from dataclasses import replace
from datetime import timedelta

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.data.rows import Rows, Schema
from streamtree.sim import simulate
from streamtree.sim.arrivals import ARRIVALS, SHARINGS, plan_arrivals, side_by_side
from streamtree.sim.topology.graph import build_topology

RING = build_topology("ring", nodes=20)
DAY = 86_400.0


def make_rows(n, **columns):
    """A clock, a constant and a reading; the classes hold 70, 20 and 10 percent of the rows."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(n), np.ones(n), rng.random(n)])
    y = rng.choice(3, size=n, p=[0.7, 0.2, 0.1]).astype(np.int32)
    return Rows(Schema(("clock", "constant", "reading"), (None,) * 3, tuple("abc")), X, y, **columns)


ROWS = make_rows(50_000)
TIMED = make_rows(5, time_s=1.7e9 + DAY * np.array([0, 6.9, 7, 21, 21]))


def counts(plan):
    return np.array(
        [np.bincount(part, minlength=20) for part in np.split(plan.node, plan.period_starts[1:-1])]
    )


@given(
    st.integers(2, 300),
    st.integers(1, 40),
    st.integers(1, 400),
    st.sampled_from(ARRIVALS),
    st.sampled_from(SHARINGS),
    st.floats(0, 1),
)
def test_every_row_gets_one_node_and_one_period(n_rows, n_nodes, period, arrivals, sharing, skew):
    rows, topology = make_rows(n_rows), build_topology("line", nodes=n_nodes)
    plan, again = (
        plan_arrivals(rows, topology, period=period, arrivals=arrivals, sharing=sharing, skew=skew)
        for _ in "12"
    )
    assert (plan.node.dtype, plan.period_starts.dtype, plan.period_s) == (np.int32, np.int64, None)
    assert len(plan.node) == n_rows
    assert set(plan.node) <= set(range(n_nodes))
    assert plan.period_starts.tolist() == [*range(0, n_rows, period), n_rows]
    np.testing.assert_array_equal(plan.node, again.node)


def test_poisson_counts_vary_as_much_as_their_mean_and_follow_the_seed():
    table = counts(plan_arrivals(ROWS, RING))
    assert table.shape == (100, 20)
    assert table.var() == pytest.approx(25, rel=0.15)
    assert (table != counts(plan_arrivals(ROWS, RING, seed=1))).any()


def test_steady_counts_are_equal():
    assert (counts(plan_arrivals(ROWS, RING, arrivals="steady")) == 25).all()


def test_bursts_are_large_and_last_and_move_on():
    table = counts(plan_arrivals(ROWS, RING, arrivals="Bursts"))
    assert table.var() > 20 * table.mean()
    assert np.corrcoef(table[1:].ravel(), table[:-1].ravel())[0, 1] > 0.6
    assert len(set(table.argmax(axis=1))) > 10


@pytest.mark.parametrize("arrivals", ["poisson", "steady"])
@pytest.mark.parametrize(("skew", "purity"), [(0, 0.7), (0.9, 0.954), (1, 1)])
def test_label_skew_gives_each_node_one_class_and_an_equal_load(skew, purity, arrivals):
    node = plan_arrivals(ROWS, RING, arrivals=arrivals, sharing="label_skew", skew=skew).node
    table = np.array([np.bincount(ROWS.y[node == i], minlength=3) for i in range(20)])
    assert table.max(axis=1).sum() / len(node) == pytest.approx(purity, abs=0.015)
    np.testing.assert_allclose(table.sum(axis=1), 2500, rtol=0.08)


def test_feature_skew_passes_over_clocks_and_spreads_missing_values():
    rows = make_rows(20_000)
    rows.X[::10, 2] = np.nan
    node = plan_arrivals(rows, RING, sharing="feature-skew", skew=1).node
    for i in range(20):
        reading = rows.X[node == i, 2]
        assert np.nanmax(reading) - np.nanmin(reading) < 0.06
        assert 0.05 < np.isnan(reading).mean() < 0.15


@pytest.mark.parametrize(
    "period", ["7d", "1W", " 7 Days", "168h", "6d 23h 60m", "10080 MIN", timedelta(weeks=1)]
)
def test_durations_keep_empty_periods(period):
    plan = plan_arrivals(TIMED, RING, period=period)
    assert (plan.period_starts.tolist(), plan.period_s, plan.n_periods) == ([0, 2, 3, 3, 5], 7 * DAY, 4)


def test_rows_on_a_boundary_are_not_moved_by_rounding():
    plan = plan_arrivals(make_rows(50, time_s=1.7e9 + np.arange(50) / 10), RING, period="100ms")
    assert plan.period_starts.tolist() == list(range(51))


@pytest.mark.parametrize("period", ["1000", "1,000", "1000 rows", np.int64(1000)])
def test_row_counts_as_typed(period):
    assert plan_arrivals(ROWS, RING, period=period).n_periods == 50


@pytest.mark.parametrize(
    ("codes", "time_s", "replayed"),
    [
        ([0, 0, 0, 0, 1, 1], None, [0, 1, 0, 1, 0, 0]),
        ([0, 0, 0, 1, 1, 1], np.arange(6.0), [0, 0, 0, 1, 1, 1]),
        ([0, 1, 1, 0, 1, 0], None, [0, 1, 1, 0, 1, 0]),
    ],
)
def test_nodes_are_replayed_by_name_and_blocks_without_times_take_turns(codes, time_s, replayed):
    rows = make_rows(6, node=np.array(codes, dtype=np.int32), node_names=(10, 2), time_s=time_s)
    plan = plan_arrivals(side_by_side(rows), build_topology(nx.path_graph(["10", "5", "2"])))
    assert plan.node.tolist() == [[2, 0][code] for code in replayed]


@pytest.mark.parametrize("at", [np.arange(60) % 3, np.arange(60) // 20])
def test_a_forecasts_labels_stay_late_when_rows_are_dropped_or_interleaved(at):
    graph = nx.path_graph(2)
    graph.add_node(2)
    log = {"at": at, "level": np.argsort(np.argsort(at, kind="stable")) * 1.0}
    settings = {"node": "at", "horizon": 4, "regression": True, "drop_unreachable": True}
    result = simulate(log, topology=graph, protocols=["local"], period=10, **settings)
    assert result.to_dict()["baselines"]["repeat"] == 4


REPLAYED = make_rows(2, node=np.array([0, 1]), node_names=(0, 99))


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (ROWS, {"period": "7d"}, "needs a time column"),
        (ROWS, {"period": 0}, "above zero"),
        (ROWS, {"period": 2.5}, "neither"),
        (TIMED, {"period": "-7d"}, "neither"),
        (TIMED, {"period": "1 month"}, "neither"),
        (TIMED, {"period": "1M"}, "minutes or months"),
        (TIMED, {"period": "0d"}, "above zero"),
        (TIMED, {"period": "1ms"}, "1,814,400,001 periods"),
        (TIMED[::-1], {"period": "1d"}, "in order"),
        (ROWS, {"arrivals": "burst"}, "one of poisson"),
        (ROWS, {"skew": 1.5}, "from 0 to 1"),
        (ROWS[:0], {}, "no rows"),
        (replace(TIMED, X=np.ones((5, 3))), {"sharing": "feature-skew"}, "constant"),
        (REPLAYED, {"sharing": "label-skew"}, "label-skew cannot apply"),
        (REPLAYED, {"arrivals": "bursts"}, "bursts cannot apply"),
        (REPLAYED, {}, "no node 99"),
    ],
)
def test_mistakes_are_named(rows, options, cause):
    with pytest.raises(InputError, match=cause):
        plan_arrivals(rows, RING, **options)
