"""Sessions and delivery, on a network and a clock that the test controls."""

import heapq
import random
from collections import Counter
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.live.limits import Complaints, TokenBucket
from streamtree.live.links import delivery as limits
from streamtree.live.links.delivery import Delivery
from streamtree.live.links.sealing import Sealer, claimed_header
from streamtree.live.links.sessions import WINDOW_FRAMES, ReplayWindow, Sessions
from streamtree.protocol import Send

KEY = bytes(range(32))
PIECE_BYTES = 100


class Timer:
    def __init__(self, call, arguments):
        self.ring = lambda: call(*arguments)

    def cancel(self):
        self.ring = lambda: None


class Network:
    """An event loop's timers, and links that lose, repeat and reorder frames."""

    def __init__(self, loss=0.0, repeats=0.0, seed=0):
        self.loss = loss
        self.repeats = repeats
        self.random = random.Random(seed)
        self.ends = {}
        self.recorded = []
        self._now = 0.0
        self._timers = []
        self._order = count()

    def time(self):
        return self._now

    def call_later(self, delay_s, call, *arguments):
        timer = Timer(call, arguments)
        heapq.heappush(self._timers, (self._now + delay_s, next(self._order), timer))
        return timer

    def call_soon(self, call, *arguments):
        return self.call_later(0, call, *arguments)

    def run(self):
        for _ in range(100_000):
            if not self._timers:
                return
            self._now, _, timer = heapq.heappop(self._timers)
            timer.ring()
        pytest.fail("the network never fell quiet")

    def transmit(self, recipient, frame):
        self.recorded.append((recipient, frame))
        for _ in range(1 + (self.random.random() < self.repeats)):
            if self.random.random() >= self.loss:
                self.call_later(self.random.uniform(0.001, 0.01), self._arrive, recipient, frame)

    def _arrive(self, recipient, frame):
        if recipient in self.ends:
            self.ends[recipient].sessions.receive(frame)


class End:
    """One of the two nodes, just started."""

    def __init__(self, network, index, key=KEY):
        self.counts = Counter()
        self.heard = []
        self.reports = []
        self.other = 1 - index
        self.sessions = Sessions(
            key, b"terms", index, [self.other], network.transmit, self.counts, network.time
        )
        self.delivery = Delivery(self.sessions.learning, [self.other], PIECE_BYTES, self.counts, network)
        self.delivery.on_message = lambda sender, payload: self.heard.append(payload)
        self.delivery.on_report = self.reports.append
        network.ends[index] = self

    def send(self, payload):
        self.delivery.send(Send(payload, (self.other,)))


def pair(**faults):
    network = Network(**faults)
    return network, End(network, 0), End(network, 1)


@given(st.lists(st.integers(0, 3_000), max_size=8), st.sampled_from([0, 0.2, 0.5]), st.integers(0, 99))
def test_a_message_arrives_whole_and_once_or_is_reported(sizes, loss, seed):
    network, a, b = pair(loss=loss, repeats=0.2, seed=seed)
    messages = [network.random.randbytes(size) + bytes([number]) for number, size in enumerate(sizes)]
    for message in messages:
        a.send(message)
    assert not a.reports
    network.run()
    assert [report.payload for report in a.reports] == messages
    assert b.heard == [message for message in messages if message in b.heard]
    assert {report.payload for report in a.reports if report.delivered} <= set(b.heard)
    assert loss or b.heard == messages


def test_a_report_counts_repeats():
    network, a, b = pair(loss=0.2)
    a.send(bytes(50 * PIECE_BYTES))
    network.run()
    (report,) = a.reports
    assert report.delivered and report.acknowledged == 50 < report.transmissions
    assert b.heard == [bytes(50 * PIECE_BYTES)]


@pytest.mark.parametrize("loss", [0, 0.2])
def test_messages_that_come_faster_than_round_trips_do_not_fall_behind(loss):
    network, a, b = pair(loss=loss)
    messages = [b"%d" % number for number in range(900)]
    for number, message in enumerate(messages):
        network.call_later(0.002 * number, a.send, message)
    network.run()
    assert b.heard == [report.payload for report in a.reports if report.delivered] == messages
    # One at a time, they would take ten seconds even without loss.
    assert b.delivery._links[0].heard_at_s < 3


def test_a_broadcast_is_sent_once_and_never_reported():
    network, a, b = pair()
    a.sessions.greet(1)
    network.run()
    network.recorded.clear()
    a.delivery.send(Send(bytes(250), None))
    network.run()
    assert (b.heard, a.reports, len(network.recorded)) == ([bytes(250)], [], 3)


def test_a_dead_neighbour_is_tried_ever_more_slowly_and_its_queue_is_bounded():
    network = Network()
    a = End(network, 0)
    for _ in range(2 * limits.MOST_QUEUED_MESSAGES):
        a.send(b"x")
    assert len(a.delivery._links[1].waiting) == limits.MOST_QUEUED_MESSAGES
    network.run()
    assert [report.delivered for report in a.reports] == [False] * 2 * limits.MOST_QUEUED_MESSAGES
    assert len(network.recorded) == limits.MOST_TRIES
    assert network.time() == pytest.approx(0.1 * (1 + 2 + 4 + 8 + 8 + 8 + 8))


def test_a_neighbour_that_is_heard_is_tried_at_a_steady_pace():
    network, a, b = pair()
    a.sessions.greet(1)
    network.run()
    began_s = network.time()
    b.sessions.learning.on_body = lambda sender, body: None
    for step in range(100):
        network.call_later(0.05 * step, b.delivery.send, Send(b"alive", None))
    failed_at_s = []
    a.delivery.on_report = lambda report: failed_at_s.append(network.time() - began_s)
    a.send(b"x")
    network.run()
    assert failed_at_s == [pytest.approx(0.1 * limits.MOST_TRIES)]


def test_a_message_past_the_limit_is_not_sent():
    network, a, _ = pair()
    a.send(bytes(limits.MOST_MESSAGE_BYTES + 1))
    network.run()
    assert not a.reports[0].delivered and not network.recorded


@pytest.mark.parametrize("restarted", [(), (0,), (1,), (0, 1)])
def test_a_recording_is_refused_even_after_restarts_and_the_link_still_works(restarted):
    network, a, b = pair()
    a.send(b"one")
    b.send(b"two")
    network.run()
    recording = list(network.recorded)
    for index in restarted:
        End(network, index)
    a, b = network.ends[0], network.ends[1]
    for number in range(2):
        a.heard.clear()
        b.heard.clear()
        for recipient, frame in recording * 2:
            network.transmit(recipient, frame)
        network.run()
        assert a.heard == b.heard == []
        a.send(b"three%d" % number)
        b.send(b"four")
        network.run()
        assert (a.heard, b.heard) == ([b"four"], [b"three%d" % number])


def test_a_message_is_begun_again_for_a_neighbour_that_restarts_in_its_middle():
    network, a, _ = pair()
    message = network.random.randbytes(200 * PIECE_BYTES)
    a.send(message)
    network.call_later(0.06, End, network, 1)
    network.run()
    assert network.ends[1].heard == [message]


def test_another_key_gets_no_answer():
    network = Network()
    a = End(network, 0, key=bytes(32))
    b = End(network, 1)
    a.send(b"x")
    network.run()
    assert b.counts["frames_unauthentic"] == len(network.recorded) == limits.MOST_TRIES


def test_no_key_and_nonce_come_twice_in_either_direction_or_after_a_restart():
    network = Network()
    for _ in range(3):
        a, b = End(network, 0), End(network, 1)
        a.send(bytes(3 * PIECE_BYTES))
        b.send(bytes(3 * PIECE_BYTES))
        network.run()
    # Zeros encrypt to the key stream itself, so a repeat would show as equal bytes.
    streams = [frame[-60:-20] for _, frame in network.recorded if len(frame) > PIECE_BYTES]
    assert len(set(streams)) == len(streams) >= 18


def test_100_000_bad_frames_change_nothing():
    network, a, b = pair()
    a.send(bytes(1_000))
    network.run()
    frames = [frame for _, frame in network.recorded]  # those of b itself too, turned back on it
    stranger = Sealer(bytes(32), 0)
    wrongly_keyed = [stranger.seal(claimed_header(frame), 1, frame[:20]) for frame in frames]
    rng = random.Random(0)
    for _ in range(25_000):
        frame = rng.choice(frames)
        at = rng.randrange(len(frame))
        flipped = frame[:at] + bytes([frame[at] ^ 1 << rng.randrange(8)]) + frame[at + 1 :]
        for bad in (rng.choice(wrongly_keyed), frame[:at], flipped, frame):
            b.sessions.receive(bad)
    assert b.counts["frames_unauthentic"] >= 75_000 and b.counts["frames_replayed"] > 5_000
    assert len(network.recorded) - len(frames) <= 100
    a.send(b"after")
    network.run()
    assert b.heard == [bytes(1_000), b"after"]


@given(st.lists(st.binary(max_size=130), max_size=20))
def test_nonsense_from_a_holder_of_the_key_raises_nothing(bodies):
    network, a, b = pair()
    a.send(b"x")
    network.run()
    for body in bodies:
        a.sessions.learning.send(1, body)
    network.run()
    assert b.counts["frames_malformed"] >= sum(len(body) < limits.HEADER_BYTES for body in bodies)


@given(st.lists(st.integers(1, 3 * WINDOW_FRAMES) | st.integers(1, 9) | st.just(2**63)))
def test_the_window_is_a_set_that_forgets_the_old(numbers):
    window = ReplayWindow()
    seen = {0}
    for number in numbers:
        assert window.admit(number) == (number not in seen and max(seen) - number < WINDOW_FRAMES)
        seen.add(number)


def test_a_token_bucket_fills_at_its_rate():
    network = Network()
    allowance = TokenBucket(10, 20, network.time)
    assert [allowance.take(15), allowance.take(15)] == [True, False]
    network.call_later(1, int)
    network.run()
    assert [allowance.take(15), allowance.take(1)] == [True, False]


def test_complaints_cannot_fill_the_log(caplog):
    complaints = Complaints()
    for _ in range(1_000):
        complaints.warn("bad")
    assert len(caplog.records) == 20
