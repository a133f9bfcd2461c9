import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import simulate
from streamtree.sim.links.chains import NO_LINK
from streamtree.sim.links.losses import make_losses
from streamtree.sim.radio import channel
from streamtree.sim.radio.settings import Radio
from streamtree.sim.topology.graph import build_topology

BYTE_S = 8 / 250_000


def exchange(start, *, topology="star", nodes=3, periods=1, period_s=60, **radio):
    """Node 0 runs `start` in each period. Returns the result and what happened at the nodes, in order."""
    log = []

    class Probe(Node):
        def observe(self, period, X, y):
            if self.setup.index == 0:
                start(self)
            return self.learn(X, y)

        def receive(self, sender, payload):
            log.append((self.setup.index, payload))

        def wake(self, tag):
            log.append((self.setup.index, tag))

        def undelivered(self, neighbour):
            log.append(("undelivered", neighbour))

    network = {"topology": topology, "nodes": nodes, "period_s": period_s, "radio": radio}
    return simulate(rows=10 * periods, period=10, settle_periods=0, protocols=[Probe], **network), log


@pytest.mark.parametrize("size, frames", [(0, 1), (110, 1), (111, 2), (1000, 10)])
@pytest.mark.parametrize("loss", [0.0, 1e-12])
def test_every_header_and_acknowledgement_is_counted(size, frames, loss):
    result, log = exchange(lambda node: node.send(bytes(size), [1, 2]), loss=loss)
    sent, acks = size + 17 * frames, 11 * frames
    assert log == [(1, bytes(size)), (2, bytes(size))]
    assert result.nodes["bytes"].to_pylist() == [sent, acks, acks]
    assert result.nodes["bytes_received"].to_pylist() == [2 * acks, sent, sent]
    assert result.nodes["energy_j"][1].as_py() == pytest.approx(BYTE_S * 3 * (0.0174 * acks + 0.0188 * sent))


def test_a_broadcast_is_sent_once_and_costs_every_hearer():
    result, _ = exchange(lambda node: node.broadcast(b"abc"), nodes=5)
    assert result.nodes["bytes"].to_pylist() == [20, 0, 0, 0, 0]
    assert result.nodes["bytes_received"].to_pylist() == [0, 20, 20, 20, 20]


def test_a_sender_gives_up_on_a_dead_link_and_is_told():
    dead = [{"between": [0, 2], "loss": 1.0}]
    result, log = exchange(lambda node: node.send(bytes(220), [1, 2]), link_losses=dead, max_tries=5)
    assert log == [(1, bytes(220)), ("undelivered", 2)]
    assert result.nodes["bytes"].to_pylist() == [(5 + 1) * 127, 22, 0]


def test_a_lost_acknowledgement_costs_a_repeat_too():
    result, log = exchange(
        lambda node: node.send(bytes(110 * 5000), [1]), loss=0.3, period_s=1e4, max_tries=99
    )
    assert len(log) == 1
    assert result.nodes["bytes"][0].as_py() == pytest.approx(5000 * 127 / 0.7**2, rel=0.03)


@pytest.mark.parametrize("burst_frames, run", [(None, 1.25), (6.0, 6.0)])
def test_bursts_keep_the_share_of_lost_frames(burst_frames, run):
    def start(node):
        for number in range(20_000):
            node.broadcast(number.to_bytes(2))

    _, log = exchange(start, nodes=2, loss=0.2, burst_frames=burst_frames)
    gaps = np.diff([int.from_bytes(payload) for _, payload in log]) - 1
    assert len(log) == pytest.approx(16_000, rel=0.04)
    assert gaps[gaps > 0].mean() == pytest.approx(run, rel=0.1)


def test_loss_by_distance_falls_with_the_square_of_the_length():
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, {0: (0, 0), 1: (1, 0), 2: (3, 0)}, "pos")
    links = make_losses(build_topology(graph), Radio(loss=0.4, loss_by_distance=True), seed=0)
    assert links.loss_after_success.tolist() == pytest.approx([0.1, 0.1, 0.4, 0.4])


def test_messages_keep_their_order_unless_the_radio_mixes_it():
    def start(node):
        for number in range(200):
            node.send(bytes([number]), [1])

    def heard(**radio):
        return [payload[0] for _, payload in exchange(start, **radio)[1]]

    assert heard(jitter_s=1.0) == list(range(200))
    assert sorted(mixed := heard(reorder=0.3)) == list(range(200)) != mixed
    assert 240 < len(heard(duplicate=0.3)) < 280


def test_a_message_that_arrives_as_a_wait_ends_comes_first():
    def start(node):
        node.wake_after(0.5, "time-out")
        node.broadcast(bytes(15))

    # 32 bytes at 64 a second take half of a period, exactly.
    _, log = exchange(start, nodes=2, period_s=1, bits_per_s=512, latency_s=0, jitter_s=0)
    assert log == [(1, bytes(15)), (0, "time-out")]


def test_a_node_that_asks_for_too_much_airtime_falls_behind():
    result, log = exchange(lambda node: node.broadcast(bytes(110 * 369)), nodes=2, periods=10, period_s=1)
    backlog = result.periods["backlog_s"].to_numpy()
    assert len(log) == int(10 / (369 * 127 * BYTE_S))
    assert result.summary["periods_behind"][0].as_py() == 10
    assert backlog[-1] > backlog[4] > backlog[0] > 0


def test_a_node_with_an_empty_battery_stops():
    message_j = 127 * BYTE_S * 0.0522
    receiving = {"receive_w": 0, "battery_j": 3.5 * message_j}
    result, _ = exchange(lambda node: node.broadcast(bytes(110)), periods=8, **receiving)
    assert result.summary["first_battery_empty_s"][0].as_py() == 3 * 60
    assert result.nodes["alive"].to_pylist() == [False, True, True]
    assert result.nodes["bytes"][0].as_py() == 4 * 127


@pytest.mark.parametrize(
    "start, cause",
    [
        (lambda node: node.broadcast({"rows": 3}), "only bytes"),
        (lambda node: node.send(b"", [2]), "neighbours"),
    ],
)
def test_only_bytes_travel_and_only_over_links(start, cause):
    with pytest.raises(InputError, match=cause):
        exchange(start, topology="line")


@pytest.mark.kernels
@given(
    st.lists(st.integers(-1, 2), min_size=1, max_size=3, unique=True), st.integers(1, 5), st.integers(1, 4)
)
def test_transmit_equals_its_slow_twin(routes, n_frames, tries):
    links = make_losses(build_topology("star", nodes=4), Radio(loss=0.4), seed=n_frames)
    state = int(links.random_state[0])

    def passes(route):
        nonlocal state
        if route == NO_LINK:
            return False
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (state >> 11) / 2**53 >= 0.4

    sent, heard, listening = 0, {route: set() for route in routes}, list(routes)
    for frame in range(n_frames):
        waiting = list(listening)
        for _ in range(tries + 2 * bool(frame)):
            sent += bool(waiting) * (127 if frame < n_frames - 1 else 30)
            for route in list(waiting):
                if passes(route):
                    heard[route].add(frame)
                    if passes(route):
                        waiting.remove(route)
        listening = [route for route in listening if route not in waiting]

    outcome = np.zeros((len(routes), channel.OUTCOME_COLUMNS), np.int64)
    frames = channel.Frames(n_frames, 127, 30, tries, tries + 2, True)
    assert channel.transmit(links, frames, np.array(routes), 0.0, outcome)[0] == sent
    assert outcome[:, channel.FRAMES_HEARD].tolist() == [len(heard[route]) for route in routes]
    assert (outcome[:, channel.FRAMES_CONFIRMED] == n_frames).tolist() == [r in listening for r in routes]
