"""The link layers of IEEE 802.15.4 and LoRa, driven without nodes."""

import math
from itertools import pairwise

import msgspec
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtree.protocol import LinkReport, Send
from streamtree.sim.clock import Clock
from streamtree.sim.radio.air import phy, timers
from streamtree.sim.radio.link_layer import LossCause, RadioState
from streamtree.sim.radio.presets import bytes_per_period
from streamtree.sim.radio.settings import StandardRadio
from streamtree.sim.radio.standard import Activity, StandardLinkLayer
from streamtree.sim.radio.standards import lora_airtime_s
from streamtree.sim.topology.graph import build_topology
from tests.fault_checks.checkers import Violation
from tests.fault_checks.radio_checker import check_radios, check_trace

FULL = bytes(112)  # fills a frame of 802.15.4


class User:
    def __init__(self, clock):
        self.clock = clock
        self.heard = []
        self.heard_at_s = []
        self.reports = []
        self.given_up = []

    def receive(self, sender, payload):
        self.heard.append((sender, payload))
        self.heard_at_s.append(self.clock.now)

    def link_report(self, report):
        self.reports.append(report)

    def undelivered(self, neighbour):
        self.given_up.append(neighbour)


def air(graph, preset="802.15.4", *, places=None, on_mains=(), seed=0, traces=True, **keys):
    if places is not None:
        nx.set_node_attributes(graph, dict(enumerate(places)), "pos")
    radio = msgspec.convert(
        {"preset": preset, "shadowing_db": 0, "listening": "always", **keys}, StandardRadio
    )
    layer = StandardLinkLayer(Clock(), build_topology(graph), radio, seed, on_mains, traces)
    layer.users = [User(layer.clock) for _ in graph]
    layer.radio = radio
    return layer


def lost(layer):
    return {cause.value: count for cause, of_all in layer.lost_frames().items() if (count := of_all.sum())}


def sent_by(layer, node):
    return [frame for frame in layer.trace if frame.node == node and frame.is_sending]


# IEEE 802.15.4.


def test_one_sender_keeps_the_standards_timing():
    layer = air(nx.path_graph(2))
    layer.send(0, Send(FULL * 300, (1,)))
    layer.clock.run()
    frames = sent_by(layer, 0)
    acks = sent_by(layer, 1)
    assert {round(1e6 * (f.ended_s - f.began_s)) for f in frames} == {133 * 32}
    assert {round(1e6 * (a.began_s - f.ended_s)) for f, a in zip(frames, acks, strict=True)} == {192}
    waits_us = {round(1e6 * (f.began_s - a.ended_s)) for a, f in zip(acks, frames[1:], strict=False)}
    assert waits_us == {640 + 320 * units + 128 + 192 for units in range(8)}


@pytest.mark.parametrize("decibels, share", [(-1, 0.706), (0, 0.158), (1, 0.014)])
def test_noise_loses_full_frames_by_the_error_curve(decibels, share):
    assert 1 - (1 - phy.bit_error_rate(10 ** (decibels / 10))) ** (133 * 8) == pytest.approx(share, abs=1e-3)
    # At 1 m the power is -55 dBm, and the noise floor is 0.4 dB below the sensitivity.
    keys = {"sensitivity_dbm": -54.6 - decibels, "queue_messages": 2000}
    layer = air(nx.path_graph(2), places=[(0, 0), (1, 0)], traces=False, **keys)
    for _ in range(2000):
        layer.send(0, Send(FULL, None))
    layer.clock.run()
    assert lost(layer) == {"noise": 2000 - len(layer.users[1].heard)}
    assert lost(layer)["noise"] / 2000 == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("size, frames", [(0, 1), (112, 1), (113, 2), (1000, 9)])
def test_a_message_to_several_goes_to_each_in_turn_and_every_byte_counts(size, frames):
    layer = air(nx.star_graph(3))
    layer.send(0, Send(bytes(size), (2, 1)))
    layer.clock.run()
    once = size + frames * (17 + 4)
    assert layer.traffic.sent_bytes == [2 * once, 11 * frames, 11 * frames, 0]
    assert [user.heard for user in layer.users[1:]] == [[(0, bytes(size))], [(0, bytes(size))], []]
    assert layer.users[0].reports == [LinkReport(to, bytes(size), frames, frames, True) for to in (2, 1)]
    assert layer.seconds_in(RadioState.OVERHEARING, 3) == pytest.approx(2 * once * 32e-6)


def test_a_broadcast_is_not_acknowledged_and_needs_all_its_frames():
    layer = air(nx.star_graph(400), loss=0.2, traces=False)
    layer.send(0, Send(FULL * 3, None))
    layer.clock.run()
    assert layer.traffic.sent_bytes == [3 * 133] + [0] * 400
    assert sum(len(user.heard) for user in layer.users) / 400 == pytest.approx(0.8**3, abs=0.07)


@pytest.mark.parametrize("resends, tries", [(0, 4), (2, 12)])
def test_a_frame_gets_three_retries_each_time_that_it_is_sent(resends, tries):
    layer = air(nx.path_graph(2), resends=resends)
    layer.cut([0])
    layer.send(0, Send(FULL * 2, (1,)))
    layer.clock.run()
    assert layer.users[0].reports == [LinkReport(1, FULL * 2, tries, 0, False)]
    assert layer.users[0].given_up == [1]
    assert lost(layer) == {"unreachable": tries}
    assert layer.traffic.messages_lost == 1
    layer.heal([0])
    layer.send(0, Send(b"again", (1,)))
    layer.clock.run()
    assert layer.users[1].heard == [(0, b"again")]


def test_only_missing_parts_are_resent():
    layer = air(nx.path_graph(2), loss=0.3, traces=False)
    layer.send(0, Send(FULL * 3000, (1,)))
    layer.clock.run()
    (report,) = layer.users[0].reports
    assert len(layer.users[1].heard) == 1
    assert report.transmissions == pytest.approx(3000 / 0.7**2, rel=0.04)
    assert layer.traffic.sent_bytes[0] == 133 * report.transmissions
    assert lost(layer) == {"link": report.transmissions - 3000}


def test_a_restart_loses_the_parts_that_had_come():
    layer = air(nx.path_graph(2))
    layer.send(0, Send(FULL * 10, (1,)))
    layer.clock.run(0.03)
    layer.switch_off(1)
    layer.switch_on(1)
    layer.clock.run()
    assert layer.users[1].heard == []


@pytest.mark.parametrize("to, in_ns3", [((0,), 134.5), (None, 181.6)])
def test_ten_busy_senders_deliver_what_they_do_in_ns3(to, in_ns3):
    circle = [(5 * math.cos(k * math.pi / 5), 5 * math.sin(k * math.pi / 5)) for k in range(10)]
    keys = {"path_loss_exponent": 3, "sensitivity_dbm": -106.58, "resends": 0, "queue_messages": 1000}
    layer = air(nx.complete_graph(11), places=[(0, 0), *circle], traces=False, **keys)
    for sender in list(range(1, 11)) * 1000:
        layer.send(sender, Send(FULL, to))
    layer.clock.run(8.0)
    assert len(layer.users[0].heard) / 8 == pytest.approx(in_ns3, rel=0.05)


def test_hidden_senders_collide_far_more():
    def collisions(graph):
        layer = air(graph, traces=False)
        layer.send(1, Send(FULL * 300, None))
        layer.send(2, Send(FULL * 300, None))
        layer.clock.run()
        return lost(layer)["collision"]

    assert collisions(nx.star_graph(2)) > 4 * collisions(nx.complete_graph(3))


def test_a_hub_hears_no_more_than_its_bit_rate():
    layer = air(nx.star_graph(12), traces=False)
    for leaf in range(1, 13):
        layer.send(leaf, Send(FULL * 500, None))
    layer.clock.run(1.0)
    assert sum(layer.traffic.sent_bytes) * 8 > 1_500_000
    assert 0 < layer.traffic.received_bytes[0] * 8 <= 250_000


def test_a_full_queue_refuses_and_the_sender_is_told_later():
    layer = air(nx.path_graph(2), queue_messages=2)
    for number in range(5):
        layer.send(0, Send(bytes([number]), (1,)))
    assert layer.users[0].given_up == []
    layer.clock.run()
    assert layer.users[1].heard == [(0, b"\0"), (0, b"\1")]
    assert sorted(report.delivered for report in layer.users[0].reports) == [False] * 3 + [True] * 2
    assert lost(layer) == {"full_queue": 3}


# LoRa.


@pytest.mark.parametrize("size, factor, airtime_ms", [(10, 7, 41.216), (10, 8, 72.192), (50, 12, 2301.952)])
def test_lora_airtimes(size, factor, airtime_ms):
    assert lora_airtime_s(size, factor, 125_000) == pytest.approx(airtime_ms / 1000, abs=1e-12)
    layer = air(nx.path_graph(2), "lora", spreading_factor=factor, header_bytes=0, fragment_header_bytes=0)
    layer.send(0, Send(bytes(size), None))
    layer.clock.run()
    assert layer.seconds_in(RadioState.SENDING, 0) == pytest.approx(airtime_ms / 1000)


@pytest.mark.parametrize("factor, mac_payload", [(7, 230), (8, 230), (9, 123), (10, 59), (12, 59)])
def test_lora_payload_limits(factor, mac_payload):
    layer = air(nx.path_graph(2), "lora", spreading_factor=factor)
    room = mac_payload - 8 - 4
    layer.send(0, Send(bytes(room), (1,)))
    layer.send(0, Send(bytes(room + 1), (1,)))
    layer.clock.run()
    assert [report.acknowledged for report in layer.users[0].reports] == [1, 2]


def test_pure_aloha_meets_its_closed_form():
    keys = {"spreading_factor": 12, "coding_rate": 8, "duty_cycle": 1, "min_backoff_exponent": 0}
    layer = air(nx.star_graph(200), "lora", traces=False, **keys)
    random = np.random.default_rng(0)
    for at_s in random.exponential(1000 / 200, 20_000).cumsum():
        layer.clock.call_after(at_s, layer.send, random.integers(1, 201), Send(bytes(3), None))
    layer.clock.run()
    assert layer.seconds_in(RadioState.SENDING).sum() / 20_000 == pytest.approx(1.712, abs=1e-3)
    assert len(layer.users[0].heard) / 20_000 == pytest.approx(math.exp(-2 * 200 * 1.712 / 1000), rel=0.03)


@pytest.mark.parametrize("far_m, survivors", [(21, {1}), (18, set())])
@pytest.mark.parametrize("seed", range(4))
def test_a_lora_frame_six_decibels_stronger_survives_whichever_is_first(far_m, survivors, seed):
    places = [(0, 0), (10, 0), (-far_m, 0)]
    layer = air(nx.star_graph(2), "lora", places=places, seed=seed, duty_cycle=1, min_backoff_exponent=0)
    layer.send(1, Send(b"near", None))
    layer.send(2, Send(b"away", None))
    layer.clock.run()
    assert {sender for sender, _ in layer.users[0].heard} == survivors


@pytest.mark.parametrize("factor", [7, 12])
def test_no_node_passes_its_duty_cycle_and_the_gateway_runs_out_of_answers(factor):
    layer = air(nx.star_graph(12), "lora", spreading_factor=factor)
    for leaf in range(1, 13):
        # The first hours are quiet, so that all have saved what they can.
        for _ in range(60):
            layer.clock.call_after(7200, layer.send, leaf, Send(bytes(5), (0,)))
    layer.clock.call_after(7200, layer.send, 1, Send(bytes(100_000), None))
    layer.clock.run(5 * 3600)
    check_radios(layer, duty_cycle=0.01)
    with pytest.raises(Violation, match="duty cycle"):
        check_radios(layer, duty_cycle=0.008)
    assert layer.lost_frames()[LossCause.DUTY_CYCLE][0] > 0


# Both.


@pytest.mark.parametrize(
    "preset, keys",
    [
        ("802.15.4", {}),
        ("lora", {}),
        ("lora", {"spreading_factor": 12}),
        ("lora", {"duty_cycle": 1}),
        ("lora", {"listening": "low-power"}),
    ],
)
def test_bytes_per_period_is_what_a_lone_sender_gets_across(preset, keys):
    layer = air(nx.path_graph(2), preset, traces=False, **keys)
    layer.send(0, Send(bytes(200_000), (1,)))
    layer.clock.run()
    assert bytes_per_period(layer.radio, layer.users[1].heard_at_s[0]) == pytest.approx(200_000, rel=0.05)


def test_a_dozing_recipient_costs_half_an_interval_and_one_on_the_mains_nothing():
    def means_s(on_mains):
        layer = air(nx.path_graph(2), listening="low-power", on_mains=on_mains)
        sent_at_s = np.random.default_rng(0).uniform(1, 2, 400).cumsum()
        for at_s in sent_at_s:
            layer.clock.call_after(at_s, layer.send, 0, Send(FULL, (1,)))
        layer.clock.run()
        assert {report.transmissions for report in layer.users[0].reports} == {1}
        return np.mean(layer.users[1].heard_at_s - sent_at_s), layer.seconds_in(RadioState.SENDING, 0) / 400

    delay_s, airtime_s = means_s(on_mains=[])
    prompt_s, frame_s = means_s(on_mains=[1])
    assert frame_s == pytest.approx(133 * 32e-6)
    assert delay_s - prompt_s == pytest.approx(0.125 / 2, rel=0.1)
    assert 0.04 < airtime_s < delay_s


@pytest.mark.parametrize("preset, interval_s", [("802.15.4", 0.125), ("lora", 1.0)])
def test_a_broadcast_lasts_a_whole_interval_and_wakes_everyone(preset, interval_s):
    layer = air(nx.star_graph(50), preset, listening="low-power")
    layer.send(0, Send(b"wake up", None))
    layer.clock.run()
    assert all(user.heard == [(0, b"wake up")] for user in layer.users[1:])
    frames = sent_by(layer, 0)
    assert interval_s < frames[-1].ended_s - frames[0].began_s < 1.1 * interval_s


def test_a_recipient_stays_awake_for_the_rest_of_a_message():
    layer = air(nx.path_graph(2), listening="low-power")
    layer.send(0, Send(FULL * 100, (1,)))
    layer.clock.run()
    assert layer.users[1].heard_at_s[0] < 0.125 + 100 * 0.009


@pytest.mark.parametrize("preset", ["802.15.4", "lora"])
def test_quiet_time_has_no_events(preset):
    layer = air(nx.path_graph(3), preset, listening="low-power", traces=False)
    layer.send(0, Send(b"last words", (1,)))
    for _ in range(10):
        if layer.clock.peek() < math.inf:
            layer.clock.step()
    assert layer.users[1].heard
    assert layer.clock.peek() == math.inf


def stormy_run(preset, listening, seed, traces=True):
    """Random messages, crashes and cuts on a grid."""
    random = np.random.default_rng(seed)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3))
    places = random.uniform(0, 30, (9, 2)).tolist()
    keys = {"listening": listening, "loss": 0.1, "burst_frames": 2, "queue_messages": 4}
    layer = air(graph, preset, places=places, seed=seed, on_mains=[4], traces=traces, **keys)
    span_s = 3000 if preset == "lora" else 3
    for number in range(60):
        node = int(random.integers(9))
        to = tuple(n for n in graph[node] if random.random() < 0.5) or None
        payload = bytes([number]) * int(random.integers(1, 500))
        layer.clock.call_after(random.uniform(0, span_s), layer.send, node, Send(payload, to))
    for _ in range(8):
        off_s, on_s = np.sort(random.uniform(0, span_s, 2))
        target = int(random.integers(9))
        layer.clock.call_after(off_s, layer.switch_off, target)
        layer.clock.call_after(off_s + span_s / 20, layer.switch_on, target)
        layer.clock.call_after(off_s, layer.cut, [target])
        layer.clock.call_after(on_s, layer.heal, [target])
    layer.clock.run(span_s)
    return layer


@pytest.mark.parametrize("preset", ["802.15.4", "lora"])
@pytest.mark.parametrize("listening", ["always", "low-power"])
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_radios_do_one_thing_at_a_time_and_account_for_all_of_it(preset, listening, seed):
    layer = stormy_run(preset, listening, seed)
    check_radios(layer, duty_cycle=0.01 if preset == "lora" else 1.0)
    assert len(layer.trace) > 100
    layer.clock.run()
    assert not layer.backlog_s().any()
    assert not layer._air.radios.n_signals.any()


@pytest.mark.kernels
@pytest.mark.parametrize("preset", ["802.15.4", "lora"])
def test_tracing_changes_nothing(preset):
    traced, plain = (stormy_run(preset, "low-power", 0, traces) for traces in (True, False))
    assert traced.traffic == plain.traffic
    assert lost(traced) == lost(plain) != {}


def test_one_seed_gives_one_trace():
    first, again, other = (stormy_run("802.15.4", "low-power", seed).trace for seed in (1, 1, 2))
    assert first == again != other


def test_the_checker_fails_on_wrong_books_and_traces():
    layer = stormy_run("802.15.4", "always", seed=0)
    layer.clock.run()
    frame = sent_by(layer, 0)[0]

    def check(trace=layer.trace, **changes):
        seconds = {state: layer.seconds_in(state) + changes.get(state.value, 0) for state in RadioState}
        check_trace(trace, seconds, layer.clock.now, duty_cycle=1.0)

    check()
    with pytest.raises(Violation, match="add up"):
        check(sleep=1e-4)
    with pytest.raises(Violation, match="do not fit"):
        check(sending=1e-4, listening=-1e-4)
    with pytest.raises(Violation, match="two things at once"):
        check([*layer.trace, Activity(0, False, frame.began_s + 1e-4, frame.ended_s)])


def test_the_checker_catches_a_radio_that_receives_before_it_has_stopped_sending():
    layer = air(nx.path_graph(2))
    # With a turnaround below nothing, an acknowledgement begins before the frame has ended.
    layer._air = layer._air._replace(rules=layer._air.rules._replace(turnaround_s=-1e-4))
    layer.send(0, Send(FULL, (1,)))
    layer.clock.run(1.0)
    with pytest.raises(Violation, match="two things at once"):
        check_radios(layer)


@given(st.integers(2, 9), st.lists(st.tuples(st.integers(0, 8), st.sampled_from([0, 1, 2, 3, math.inf]))))
def test_timers_equal_their_slow_twin(n_timers, changes):
    due_s, earliest = timers.make_timers(n_timers)
    for timer, at_s in changes:
        timers.set_timer(due_s, earliest, timer % n_timers, at_s)
        assert earliest[timers.ROOT] == np.argmin(due_s)


def test_the_error_curve_equals_its_slow_twin():
    ratios = np.geomspace(0.1, 3.9, 20)
    for ratio in ratios:
        terms = ((-1) ** k * math.comb(16, k) * math.exp(20 * ratio * (1 / k - 1)) for k in range(2, 17))
        assert phy.bit_error_rate(ratio) == pytest.approx(sum(terms) / 30)
    assert all(phy.bit_error_rate(low) > phy.bit_error_rate(high) for low, high in pairwise(ratios))
