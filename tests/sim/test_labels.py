"""Late and scarce labels."""

import numpy as np
import pyarrow as pa
import pytest

from streamtree import HoeffdingTreeClassifier, evaluate
from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import simulate

DAY_S = 86_400


def log(days=30, labels=None):
    """Three stations, with a row each on most days. The feature `day` tells a protocol which row it has."""
    day = np.repeat([d for d in range(days) if not 10 <= d < 16], 3)
    noise = np.random.default_rng(0).random(len(day))
    columns = {"at": day * DAY_S, "station": np.arange(len(day)) % 3, "day": day + 0.5, "noise": noise}
    return pa.table(columns | {"y": labels or (noise > 0.5).tolist()})


def watch(table, **settings):
    """What station 0 is asked and told, as (event, period, days)."""
    events = []

    class Watcher(Node):
        def observe(self, period, X, y):
            if self.setup.index == 0:
                events.append(("observe", period, X[:, 0].astype(int).tolist()))
            return self.learn(X, y)

        def adapt(self, X, y):
            if self.setup.index == 0:
                events.append(("adapt", None, X[:, 0].astype(int).tolist()))

    usual = {"node": "station", "time": "at", "label": "y", "period": "2d", "topology": "line"}
    return simulate(table, protocols=[Watcher], **usual | settings), events


def test_observe_is_called_once_a_period_with_the_labels_that_it_brings():
    result, events = watch(log(), label_delay="3d")
    observed = [(period, days) for event, period, days in events if event == "observe"]
    assert [period for period, _ in observed] == list(range(35))
    # Day d's label comes as day d + 3 begins, which is the end of day d + 2.
    expected = {day: (day + 2) // 2 for day in [*range(10), *range(16, 28)]}
    assert {day: period for period, days in observed for day in days} == expected
    assert [day for event, _, days in events if event == "adapt" for day in days] == list(expected)
    assert result.summary["rows"].to_pylist() == [72]


@pytest.mark.parametrize("delay", [1, 7, 300])
def test_a_delay_in_rows_on_one_node_is_that_of_evaluate(delay):
    result = simulate("sea", rows=1500, nodes=1, protocols=["local"], label_delay=delay, version=1)
    alone = evaluate(HoeffdingTreeClassifier(leaf_prediction="nba", tau=0.05), "sea", rows=1500, delay=delay)
    for column in ("accuracy", "unpredicted"):
        assert result.summary[column][0] == alone[column][-1]


@pytest.mark.parametrize("protocol", ["local", "central", "exact"])
def test_no_label_is_used_before_its_release(protocol):
    def right_by_period(labels):
        table = log(labels=labels)
        settings = {"node": "station", "time": "at", "period": "1d", "topology": "line", "label_delay": "4d"}
        return simulate(table, protocols=[protocol], **settings).periods["correct"].to_pylist()

    # The labels flip for good on day 2. Until day 6 no node can know, so it is wrong or silent.
    right = right_by_period([0] * 6 + [1] * 66)
    assert right[:6] == [0] * 6
    assert right[-21] == 3


def test_a_share_of_labels_is_learned_and_all_are_scored():
    result = simulate("sea", rows=4000, nodes=4, protocols=["exact"], labelled=0.1)
    [summary] = result.summary.to_pylist()
    assert summary["rows"] == 4000
    assert 330 < summary["rows_in_leaves"] + summary["rows_retired"] < 470
    assert summary["accuracy"] > 0.7


def test_rows_without_a_label_are_neither_learned_nor_scored():
    labels = [None if row % 6 == 0 else row % 2 for row in range(72)]
    result, events = watch(log(labels=labels))
    assert (result.rows, result.summary["rows"].to_pylist()) == (72, [60])
    assert sum(len(days) for *_, days in events) == 12
    with pytest.raises(InputError, match="no rows with a label"):
        watch(log(labels=[None] * 72))


def test_a_crash_loses_the_rows_that_await_their_labels():
    crash = {"kind": "crash", "nodes": [0], "at": 2, "until": 3}
    _, events = watch(log(days=10), label_delay=4, faults=[crash | {"keep_memory": True}])
    assert [day for event, _, days in events if event == "observe" for day in days] == [0, 3, 6]
    _, events = watch(log(days=10), label_delay=4, faults=[crash])
    assert [day for event, _, days in events if event == "observe" for day in days] == [0, 6]


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"label_delay": "1d"}, "time column"),
        ({"label_delay": "soon"}, "label delay 'soon'"),
        ({"label_delay": -1}, "negative"),
        ({"labelled": 5}, "`labelled`"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        simulate("sea", rows=100, **settings)
