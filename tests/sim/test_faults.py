import numpy as np
import pyarrow.compute as pc
import pytest

from streamtree._errors import InputError
from streamtree.sim import simulate

SHARING = ["central", "consensus", "exact"]


def run(protocol, *faults, **settings):
    usual = {"rows": 15_000, "nodes": 10, "tree": {"tau": 0.1}, "rounds": 4}
    result = simulate(protocols=[protocol], faults=faults, **usual | settings)
    return result, result.to_dict()["protocols"][protocol]


def by_period_and_node(result, column):
    return result.history[column].to_numpy().reshape(len(result.periods), -1)


@pytest.mark.parametrize("protocol", SHARING)
def test_the_tree_goes_on_growing_when_the_root_dies_under_loss(protocol):
    _, calm = run(protocol)
    result, hurt = run(protocol, {"kind": "crash", "root": True, "share": 0.2, "at": 8.3}, loss=0.3)
    leaves = result.periods["leaves"].to_numpy()
    assert result.periods["live_nodes"].to_pylist()[7:9] == [10, 8]
    assert hurt["distinct_trees"] == 1
    assert leaves[-1] > leaves[12] + 3
    assert hurt["accuracy"] > calm["accuracy"] - 0.015


def test_a_share_of_crashes_takes_the_nodes_that_were_cut_off():
    crash = {"kind": "crash", "nodes": [2], "share": 0.3, "at": 1}
    result, _ = run("local", crash, topology="line")
    assert sorted(result.events["nodes"][0].as_py()) == ["0", "1", "2"]


@pytest.mark.parametrize("protocol", SHARING)
def test_after_a_partition_the_tree_of_more_rows_wins(protocol):
    cut = {"kind": "partition", "nodes": [0, 1, 2], "at": 0, "until": 30}
    result, summary = run(protocol, cut, topology="line")
    trees, leaves = by_period_and_node(result, "tree"), by_period_and_node(result, "leaves")
    assert min(leaves[29, 0], leaves[29, 9]) > 1
    assert len(set(trees[29])) == 2
    assert summary["distinct_trees"] == 1
    # Under consensus each side multiplies its mean by all ten nodes, so both claim about as many rows.
    assert protocol == "consensus" or trees[29, 0] not in trees[29:, 9]
    assert leaves[-1, 0] >= leaves[29, 9]


@pytest.mark.parametrize("protocol", SHARING)
def test_a_late_joiner_sees_and_sends_nothing_and_then_catches_up(protocol):
    result, _ = run(protocol, {"kind": "join", "nodes": [3], "at": 20}, topology="ring")
    trees = by_period_and_node(result, "tree")
    for column in "rows", "bytes", "bytes_received":
        counts = by_period_and_node(result, column)[:, 3]
        assert counts[:20].sum() == 0 < counts[20:].sum()
    assert (trees[23:, 3] == trees[23:, 4]).all()


@pytest.mark.parametrize("keep_memory", [True, False])
def test_exact_accounts_for_every_row(keep_memory):
    crash = {"kind": "crash", "nodes": [4], "at": 10, "until": 12, "keep_memory": keep_memory}
    _, summary = run("exact", crash, topology="ring")
    ledger = "rows_in_leaves", "rows_retired", "rows_lost_to_crashes", "rows_lost_to_rival_trees"
    assert sum(summary[name] for name in ledger) == summary["rows"] < 15_000
    assert (summary["rows_lost_to_crashes"] == 0) == keep_memory


@pytest.mark.parametrize("protocol", SHARING)
def test_a_failed_link_is_routed_around(protocol):
    links = {"kind": "link", "links": [[0, 1]], "at": 5}
    result, summary = run(protocol, links, topology="ring")
    assert summary["distinct_trees"] == 1
    assert summary["leaves"] > result.periods["leaves"][8].as_py() + 3
    assert result.events.select(["kind", "nodes"]).to_pylist() == [{"kind": "link", "nodes": ["0", "1"]}]


def test_a_network_may_die_altogether():
    result, summary = run("exact", {"kind": "crash", "share": 1.0, "at": 4})
    assert (summary["rows"], summary["distinct_trees"]) == (2000, 0)
    assert pc.sum(result.periods["bytes"][4:]).as_py() == 0


@pytest.mark.parametrize(
    "fault, cause",
    [
        ({"kind": "crash", "nodes": [99], "at": 1}, r"faults\[0\].*99"),
        ({"kind": "crash", "at": 1}, "needs `nodes`"),
        ({"kind": "crash", "root": True, "at": 500}, "only 50 periods"),
        ({"kind": "partition", "at": 5, "until": 5}, "later than"),
        ({"kind": "link", "links": [[0, 5]], "at": 1}, "no link between 0 and 5"),
        ({"kind": "flood", "at": 1}, r"flood.*faults\[0\].kind"),
    ],
)
def test_a_bad_fault_is_named(fault, cause):
    with pytest.raises(InputError, match=cause):
        run("exact", fault, topology="ring")


def test_drift_spreads_hop_by_hop_and_may_spare_some_nodes():
    drift = {"drift": {"kind": "abrupt", "at": [5000]}, "drift_delay_rows": 4000, "drift_share": 0.75}
    result, _ = run("local", source="led", nodes=4, topology="line", rows=20_000, period=1000, **drift)
    accuracy = by_period_and_node(result, "correct")[:20] / by_period_and_node(result, "rows")[:20]
    falls = np.diff(accuracy, axis=0)
    struck = falls.min(axis=0) < -0.3
    assert sorted(falls.argmin(axis=0)[struck] + 1) == [5, 9, 13]
