"""Choosing a radio, and what it does to batteries and to the result."""

import networkx as nx
import pytest

from streamtree._errors import InputError
from streamtree.protocol import find_protocol
from streamtree.sim import Result, simulate, sweep
from streamtree.sim.radio.link_layer import RadioState
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world
from tests.fault_checks.radio_checker import check_radios

DAY_S = 86_400


def run(radio, protocol="local", **settings):
    usual = {"rows": 1000, "period": 100, "settle_periods": 0, "nodes": 4, "topology": "star"}
    return simulate("sea", protocols=[protocol], radio=radio, **usual | settings)


def column(result, name):
    return result.nodes[name].to_pylist()


@pytest.mark.parametrize(
    "radio, hours",
    [
        ("802.15.4", 2500 / (0.006 * 18.8 + 0.994 * 0.02)),
        ("LoRa", 2500 / (0.002048 * 11.2 + 0.997952 * 0.0015)),
        ({"preset": "802.15.4", "listening": "always"}, 2500 / 18.8),
        ({"preset": "802.15.4", "listening": "always", "chip": "nRF52840", "battery_mah": 225}, 225 / 6.53),
        ({"preset": "802.15.4", "listening": "always", "battery_j": 7200, "receive_w": 0.1}, 20),
        ({"preset": "lora", "listening": "always"}, 2500 / 11.2),
    ],
)
def test_an_idle_networks_lifetime_is_the_figure_worked_out_by_hand(radio, hours):
    result = run(radio)
    assert column(result, "lifetime_days") == pytest.approx([hours / 24] * 4)
    assert result.to_dict()["protocols"]["local"]["lifetime_days"] == pytest.approx(hours / 24)


@pytest.mark.parametrize("preset", ["802.15.4", "lora"])
def test_by_default_lifetimes_tell_protocols_apart(preset):
    silent, talking = (
        min(column(run(preset, name, period_s=600), "lifetime_days")) for name in ("local", "central")
    )
    assert talking < 0.9 * silent


def test_the_ideal_link_has_no_lifetime_and_counts_only_traffic():
    result = run({"battery_mah": 2500}, "central")
    (summary,) = result.summary.to_pylist()
    assert summary["lifetime_days"] is None
    assert summary["lost_collision"] is None
    assert summary["energy_j"] == pytest.approx(summary["sending_j"] + summary["receiving_j"])


def test_idle_batteries_run_out_on_time_and_the_sink_is_on_the_mains():
    batteries = [{"nodes": [2], "j": 0.0336 * DAY_S}]
    radio = {"preset": "lora", "listening": "always", "battery_mah": 11.2 * 60, "batteries": batteries}
    result = run(radio, sink=0, period_s=DAY_S)
    assert column(result, "lifetime_days") == pytest.approx([None, 2.5, 1, 2.5])
    assert column(result, "off_s") == pytest.approx([0, 7.5 * DAY_S, 9 * DAY_S, 7.5 * DAY_S])
    assert column(result, "on_mains") == column(result, "alive") == [True, False, False, False]


def test_a_crashed_node_draws_nothing_until_it_restarts():
    radio = {"preset": "802.15.4", "listening": "always", "batteries": [{"nodes": [1], "j": 0.0564 * 150}]}
    result = run(radio, faults=[{"kind": "crash", "nodes": [1], "at": 1, "until": 5}])
    assert column(result, "battery_empty_s") == pytest.approx([None, 390, None, None])


def test_traffic_empties_a_dozing_nodes_battery_sooner():
    radio = {"preset": "802.15.4", "listening": "low-power", "battery_j": 0.1, "mains": [0]}
    idle = run(radio)
    busy = run(radio, "central")
    assert max(column(busy, "battery_empty_s")[1:]) < 0.9 * min(column(idle, "battery_empty_s")[1:])
    assert column(busy, "energy_j")[1:] == pytest.approx([0.1] * 3, rel=0.1)


def test_the_sink_is_where_central_sends_its_rows():
    def hears_most(**sink):
        received = column(run("ideal", "central", topology="complete", **sink), "bytes_received")
        return received.index(max(received))

    assert (hears_most(), hears_most(sink="2")) == (0, 2)


@pytest.mark.parametrize("preset, period_s", [("802.15.4", 60), ("lora", DAY_S)])
@pytest.mark.parametrize("listening", ["always", "low-power"])
def test_a_whole_run_passes_the_checker(preset, period_s, listening):
    radio = {"preset": preset, "listening": listening, "loss": 0.1}
    faults = [{"kind": "crash", "root": True, "at": 3.001, "until": 6}]
    keys = {"rows": 5000, "nodes": 6, "period_s": period_s, "radio": radio, "faults": faults}
    played = Run(build_world(make_scenario(keys)), find_protocol("exact"), traces=True).play()
    check_radios(played.network.link_layer, duty_cycle=0.01 if preset == "lora" else 1.0)
    assert len(set(played.tree_ids[-1])) == 1
    assert played.network.link_layer.seconds_in(RadioState.OFF).sum() == pytest.approx(2.999 * period_s)


def test_a_stored_result_keeps_its_radio_and_can_be_run_on_another(tmp_path):
    result = run({"preset": "lora", "spreading_factor": 9}, "central", loss=0.1, period_s=DAY_S)
    (summary,) = result.summary.to_pylist()
    states = ("sending", "receiving", "overhearing", "listening", "sleep")
    assert sum(summary[f"{state}_j"] for state in states) == pytest.approx(summary["energy_j"])
    assert summary["lost_link"] > 0
    result.save(tmp_path / "run")
    assert Result.load(tmp_path / "run").nodes == result.nodes
    assert simulate(tmp_path / "run/scenario.toml").nodes == result.nodes
    other = simulate(tmp_path / "run/scenario.toml", radio="802.15.4")
    assert other.nodes == run("802.15.4", "central", loss=0.1, period_s=DAY_S).nodes


def test_a_sweep_may_vary_the_radio(tmp_path):
    scenario = {"rows": 500, "nodes": 3, "protocols": ["local"], "radio": {"loss": 0.1}}
    swept = sweep(scenario | {"sweep": {"seeds": 1, "radio": ["ideal", "802.15.4"]}}, tmp_path, n_jobs=1)
    assert swept.runs["lifetime_days"].to_pylist() == pytest.approx([None, 785.1], abs=0.1)


@pytest.mark.parametrize(
    "radio, cause",
    [
        ("zigbee", "choose from ideal, 802.15.4, lora"),
        ({"spreading_factor": 9}, "spreading_factor"),
        ({"preset": "802.15.4", "max_tries": 9}, "max_tries"),
        ({"preset": "lora", "spreading_factor": 13}, "spreading_factor"),
        ({"preset": "lora", "frame_bytes": 256}, "255"),
        ({"preset": "lora", "spreading_factor": 12, "duty_cycle": 0.0001}, "duty_cycle"),
        ({"preset": "802.15.4", "frame_bytes": 21}, "frame_bytes"),
        ({"preset": "802.15.4", "frame_bytes": 134}, "frame_bytes is 134.* at most 133"),
        ({"preset": "802.15.4", "ack_bytes": 500}, "ack_bytes is 500"),
        ({"preset": "802.15.4", "sensitivity_dbm": 95}, "sensitivity_dbm"),
        ({"preset": "lora", "send_dbm": 100}, "send_dbm"),
        ({"preset": "802.15.4", "chip": "cc9"}, "cc2420"),
        ({"battery_j": 1, "battery_mah": 1}, "not both"),
        ({"batteries": [{"nodes": [1]}]}, "mah"),
        ({"mains": ["attic"]}, "attic"),
        ({"mains": [1], "batteries": [{"nodes": [1], "j": 1}]}, "both"),
    ],
)
def test_bad_settings_are_refused_by_name(radio, cause):
    with pytest.raises(InputError, match=cause):
        run(radio)


def test_links_out_of_range_are_pointed_out(caplog):
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, {0: (0, 0), 1: (10, 0), 2: (900, 0)}, "pos")
    run("802.15.4", topology=graph, nodes=None)
    assert "1 of 2 links are below" in caplog.text
