import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import simulate
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

PERIOD_ROWS = 6
PERIOD_S = 10
N_PERIODS = 12


def play(clocks, **keys):
    """A row's one feature is its true period. Returns the run, and each node's events in true seconds."""
    events = {0: [], 1: []}

    class Diary(Node):
        def observe(self, period, X, y):
            self.note("period", period, X)
            self.wake_after(0.5, period)
            return np.zeros(len(y), int)

        def predict(self, X):
            return np.zeros(len(X), int)

        def wake(self, tag):
            self.note("wake", tag, np.empty((0, 1)))

        def note(self, kind, number, X):
            events[self.setup.index].append((kind, number, run.network.clock.now, X[:, 0].tolist()))

    rows = np.arange(PERIOD_ROWS * N_PERIODS)
    source = ((rows // PERIOD_ROWS)[:, None].astype(float), rows % 2)
    network = {
        "topology": "line",
        "nodes": 2,
        "arrivals": "steady",
        "period": PERIOD_ROWS,
        "period_s": PERIOD_S,
    }
    scenario = make_scenario({"source": source, "settle_periods": 2, "clocks": clocks, **network, **keys})
    run = Run(build_world(scenario), Diary)
    return run.play(), events


def test_periods_and_waits_follow_the_node_s_own_clock():
    _, events = play({"nodes": [{"node": 1, "offset_s": 73, "drift_ppm": 100_000}]})
    assert [event[:3] for event in events[0][:3]] == [("period", 0, 0), ("wake", 0, 5), ("period", 1, 10)]
    assert [event[:2] for event in events[1][:3]] == [("period", 8), ("wake", 8), ("period", 9)]
    assert [event[2] for event in events[1][:3]] == pytest.approx([7 / 1.1, 12 / 1.1, 17 / 1.1])


@settings(max_examples=25)
@given(st.floats(0, 1000), st.floats(-200_000, 200_000), st.sampled_from([0, 2]))
def test_every_row_comes_once_and_never_before_its_time(offset_s, drift_ppm, label_delay):
    own = {"node": 1, "offset_s": offset_s, "drift_ppm": drift_ppm}
    run, events = play({"nodes": [own]}, label_delay=label_delay)
    periods = [event for event in events[1] if event[0] == "period"]
    assert (np.diff([number for _, number, _, _ in periods]) == 1).all()
    assert all(row * PERIOD_S <= at_s for _, _, at_s, rows in periods for row in rows)
    assert (run.predicted == 0).all()
    on_true_time = [row for *_, rows in events[0] for row in rows]
    assert [row for *_, rows in periods for row in rows] == on_true_time


def test_a_node_misses_the_rows_of_the_time_that_it_was_off():
    crash = {"kind": "crash", "nodes": [1], "at": 3.2, "until": 6}
    _, events = play({"nodes": [{"node": 1, "offset_s": 5}]}, faults=[crash])
    assert {row for *_, rows in events[1] for row in rows} == set(range(N_PERIODS)) - {3, 4, 5}


def test_drawn_clocks_differ_and_follow_the_seed():
    def clocks(seed):
        return play({"offset_s": 50, "drift_ppm": 40}, seed=seed)[0].world.clocks

    first, second = clocks(0)
    assert first.offset != second.offset
    assert 0 < abs(first.rate - 1) <= 40e-6
    assert clocks(0) == (first, second) != clocks(1)


def test_a_message_in_flight_as_a_true_period_ends_is_no_backlog():
    class Talker(Node):
        def observe(self, period, X, y):
            self.broadcast(bytes(10_000))
            return self.learn(X, y)

    late = {"nodes": [{"node": 0, "offset_s": 0.1}]}
    result = simulate(rows=30, period=10, period_s=1, nodes=3, protocols=[Talker], clocks=late)
    assert result.summary["periods_behind"].to_pylist() == [0]


@pytest.mark.parametrize(
    ("clocks", "cause"),
    [
        ({"drift_ppm": 1e6}, "drift_ppm"),
        ({"nodes": [{"node": 9}]}, "no node 9"),
        ({"offset_s": 1e17}, "limit"),
    ],
)
def test_mistakes_are_named(clocks, cause):
    with pytest.raises(InputError, match=cause):
        play(clocks)
