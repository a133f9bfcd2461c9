import gzip
import json
import logging

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import simulate
from streamtree.sim.links.chains import NO_LINK, delivery_at
from streamtree.sim.links.losses import make_losses
from streamtree.sim.links.powers import PathLoss, received_powers
from streamtree.sim.radio.settings import LinkLoss, Radio
from streamtree.sim.topology.graph import Topology, build_topology
from streamtree.sim.topology.measurements import Measurements

HEADER = {"start_date": "2024-03-01T10:00:00.0", "stop_date": "2024-03-01T10:04:00.0", "channels": [15, 20]}
TRACE = f"""{json.dumps(HEADER)}
datetime,src,dst,channel,mean_rssi,pdr,tx_count
2024-03-01T10:00:00.0,1,2,20,-60,0.25,100
2024-03-01T10:00:00.0,1,2,15,-60,1.0,100
2024-03-01T10:00:30.0,2,1,,-90,0.8,100
2024-03-01T10:01:00.0,1,2,15,-70,0.0,100
"""


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="links.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return saved


def deliveries(topology, at_s=0.0):
    losses = make_losses(topology, Radio(), seed=0)
    return {
        f"{a}{b}": round(float(delivery_at(losses, topology.find_direction((a, b)), at_s)), 9)
        for a, heard in zip(topology.names, topology.neighbours, strict=True)
        for b in (topology.names[at] for at in heard)
    }


def heard_in_each_period(topology, frames, periods, **settings):
    """Every node broadcasts. Returns counts by period and receiver."""
    counts = np.zeros((periods, 2), int)

    class Beacon(Node):
        def observe(self, period, X, y):
            self.period = period
            for _ in range(frames):
                self.broadcast(b"")
            return self.learn(X, y)

        def receive(self, sender, payload):
            counts[self.period, self.setup.index] += 1

    simulate(
        rows=10 * periods, period=10, settle_periods=0, protocols=[Beacon], topology=topology, **settings
    )
    return counts


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,pdr\np,q,0.9\nq,p,0.5\nq,r,1\nr,q,0.25\np,r,0\nr,p,0\n",
        "Survey of May\nLoss Rate;From;To\n0,1;p;q\n0,5;q;p\n;;\n0;q;r\n0,75;r;q\n1;p;r\n",
        "u v PRR\np q 90\nq p 50\nq r 100\nr q 25\np r 80\n",
        "here,there,packet loss (%)\np,q,10\nq,p,50\nq,r,0\nr,q,75\n",
        "tx,rx,delivery\np,q,90%\nq,p,40%\nq,p,60%\nq,r,100 %\nr,q,1/4\np,p,0\n",
        "time,node1,node2,pdr\n5,p,q,0.9\n5,q,p,0.5\n5,q,r,1\n5,r,q,0.25\n",
    ],
)
def test_an_edge_file_gives_each_direction_its_quality(saved, text):
    assert deliveries(build_topology(saved(text))) == {"pq": 0.9, "qp": 0.5, "qr": 1, "rq": 0.25}


def test_a_link_that_is_listed_once_holds_both_ways(saved):
    graph = nx.Graph([("p", "q", {"loss": 0.2}), ("q", "r", {})])
    files = [
        saved("source,target,loss\np,q,0.2\nr,q,0\n"),
        saved("\n".join(nx.generate_gml(graph)), "lab.GML"),
        saved("\n".join(nx.generate_graphml(graph)), "lab.graphml"),
    ]
    for source in [graph, *files]:
        assert deliveries(build_topology(source)) == {"pq": 0.8, "qp": 0.8, "qr": 1, "rq": 1}


def test_a_directed_graph_gives_each_direction_its_quality():
    graph = nx.DiGraph([(2, 1, {"pdr": 0.3}), (1, 2, {"pdr": np.float64(0.6)})])
    assert deliveries(build_topology(graph)) == {"12": 0.6, "21": 0.3}


def test_gml_needs_no_labels(saved):
    text = "graph [ node [ id 4 ] node [ id 7 ] edge [ source 4 target 7 ] ]"
    assert build_topology(saved(text, "pair.gml")).names == ("4", "7")


@pytest.mark.parametrize("header", ["round,sensor,parent", "id,Node ID,Next hop", "time,node_a,node_b"])
def test_the_ends_need_not_come_first_and_the_columns_are_told(saved, header, caplog):
    with caplog.at_level(logging.INFO, "streamtree"):
        topology = build_topology(saved(f"{header}\n9,1,2\n9,2,3\n"))
    assert topology == build_topology(nx.path_graph("123"))
    unused, source, target = header.split(",")
    assert f"links from {source!r} to {target!r}. Not used: {unused!r}" in caplog.text


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("epoch,left,right\n7,1,2\n7,2,3\n", {}, "do not show a link's two ends"),
        ("src,dst,loss\np,q,71.5\n", {}, "Line 2 .* '71.5' as its 'loss'"),
        ("src,dst,pdr\np,q,0.5\nq,r,\n", {}, "Line 3 .* '' as its 'pdr'"),
        ("src,dst,pdr\np,q,0.5\nq,r,0.7\nr,s,1.2\n", {}, "Line 4"),
        ("src,dst,pdr\np,q,0,95\n", {}, "more cells than the header"),
        ("src,dst,pdr\np,q,1\nq,r,0\n", {}, "do not reach 1 of 3 nodes: r. .*drop_unreachable"),
        ("src,dst,pdr\np,q,0\n", {}, "do not reach 1 of 2"),
        ("src,dst,pdr\np,p,1\nq,q,1\n", {}, "do not reach 1 of 2"),
        ("p,q\n", {"min_delivery": 0.5}, "needs measured links"),
        ("p,q\n", {"trace_channel": 11}, "applies to a k7 trace"),
        (TRACE, {"trace_channel": 11}, "no channel 11. It has 15, 20"),
        (TRACE.replace("pdr", "lqi"), {}, "A k7 trace has the columns"),
        (TRACE.replace(",2,1,", ",,1,"), {}, "Line 5 .* no 'src'"),
        (TRACE.split("2024-03-01T10:00:00.0,")[0], {}, "no rows"),
    ],
)
def test_mistakes_are_named(saved, text, options, cause):
    with pytest.raises(InputError, match=cause):
        build_topology(saved(text), **options)


def test_a_trace_changes_and_repeats(saved):
    path = saved(gzip.compress(TRACE.encode()), "site.k7.gz")
    assert heard_in_each_period(path, frames=5, periods=6)[:, 1].tolist() == [5, 0, 0, 0, 5, 0]
    assert deliveries(build_topology(path, trace_channel=20), at_s=100) == {"12": 0.25, "21": 0.8}


def test_min_delivery_goes_by_the_mean_over_time_of_the_worse_direction(saved):
    assert len(build_topology(saved(TRACE), min_delivery=0.25).links) == 1
    with pytest.raises(InputError, match="do not reach"):
        build_topology(saved(TRACE), min_delivery=0.26)


def test_links_that_are_not_kept_still_disturb(saved):
    text = "src,dst,loss,rssi\np,q,0.3,-60\nq,r,0,-99\np,r,0.31,\n"
    topology = build_topology(saved(text), min_delivery=0.7)
    powers = received_powers(topology, PathLoss(40, 1, 3, 4), send_dbm=0, sensitivity_dbm=-95, seed=0)
    assert powers.direction.tolist() == [0, NO_LINK, 1, 2, NO_LINK, 3]
    assert powers.power_dbm.tolist() == [-60, -85, -60, -85, -85, -85]


def test_the_ideal_radio_loses_what_was_measured_and_the_set_loss_on_top(saved):
    counts = heard_in_each_period(saved("src,dst,pdr\np,q,0.9\nq,p,0.4\n"), frames=3000, periods=1, loss=0.5)
    assert counts[0] / 3000 == pytest.approx([0.2, 0.45], abs=0.03)


def test_unreachable_nodes_leave_with_their_rows(saved, caplog):
    links = saved("src,dst,pdr\na,b,0\nb,c,0.9\nc,d,0.5\n")
    rows = saved("at,x,y\n" + "".join(f"{'cab'[i % 3]},{i},{i % 2}\n" for i in range(30)), "rows.csv")
    result = simulate(rows, node="at", label="y", topology=links, drop_unreachable=True, protocols=["local"])
    assert result.nodes["node"].to_pylist() == ["b", "c", "d"]
    assert result.nodes["rows"].to_pylist() == [10, 10, 0]
    assert "1 of 4 nodes: a" in caplog.text
    assert deliveries(build_topology(links, drop_unreachable=True))["dc"] == 0.5


@pytest.mark.parametrize("burst_frames", [None, 4.0])
def test_link_losses_hold_each_way(burst_frames):
    both = [{"between": [0, 1], "loss": 0.9}, {"between": [1, 0], "loss": 0}]
    radio = {"link_losses": both, "burst_frames": burst_frames}
    counts = heard_in_each_period("line", frames=2000, periods=1, nodes=2, radio=radio)
    assert counts[0] / 2000 == pytest.approx([1, 0.1], abs=0.03)


def test_one_entry_of_link_losses_holds_both_ways():
    losses = make_losses(build_topology("line", nodes=3), Radio(link_losses=(LinkLoss((2, 1), 0.9),)), seed=0)
    assert losses.loss_after_success.tolist() == [0, 0, 0.9, 0.9]


@given(st.dictionaries(st.integers(0, 99), st.floats(0, 1), min_size=1), st.integers(0, 300))
def test_delivery_at_equals_its_slow_twin(readings, now_s):
    n = len(readings)
    columns = (np.array(list(readings), float), np.array(list(readings.values())), np.zeros(n))
    measured = Measurements.from_readings(np.tile([1, 0], (n, 1)), *columns, repeat_s=100.0)
    losses = make_losses(Topology((0, 1), ((1,), (0,)), measured=measured), Radio(), seed=0)
    latest = max((at_s for at_s in readings if at_s <= now_s % 100), default=min(readings))
    assert delivery_at(losses, 1, now_s) == readings[latest]
