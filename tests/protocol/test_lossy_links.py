"""What one node does about loss: spare pieces, and telling a fade from a lost neighbour."""

import random
from itertools import combinations

import pytest

from streamtree.models.messages import MalformedMessage
from streamtree.protocol import LinkReport
from streamtree.protocol.routing import erasure
from streamtree.protocol.routing.link_quality import LinkQuality


@pytest.mark.parametrize("payload", [b"", b"\0\0\0", b"ends like padding\x01\0\0", bytes(range(256))])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_any_pieces_give_the_payload_back_if_they_are_enough(payload, count):
    pieces = erasure.cut(payload, count, n_spares=4)
    for kept in combinations(enumerate(pieces), count):
        assert erasure.join(dict(reversed(kept)), count) == payload


def test_the_most_pieces_and_spares_work_too():
    draw = random.Random(0)
    payload = draw.randbytes(6000)
    count = erasure.count_pieces(payload, 97)
    pieces = erasure.cut(payload, count, erasure.MOST_PIECES - count)
    assert max(map(len, pieces)) <= 97
    assert erasure.join(dict(draw.sample(list(enumerate(pieces)), count)), count) == payload


@pytest.mark.parametrize("pieces", [{0: b"ab", 1: b"c"}, {0: b"ab", erasure.MOST_PIECES: b"cd"}])
def test_pieces_that_cannot_be_of_one_message_are_refused(pieces):
    with pytest.raises(MalformedMessage):
        erasure.join(pieces, 2)


def fail(links, times):
    for _ in range(times):
        links.record(LinkReport(1, b"", 24, 0, False))


def succeed(links):
    links.record(LinkReport(1, b"", 1, 1, True))


def test_a_link_that_has_faded_and_come_back_is_given_longer():
    links = LinkQuality()
    fail(links, 3)
    succeed(links)
    fail(links, 8)
    assert not links.lost
    fail(links, 1)
    assert links.lost == {1}


def test_a_neighbour_that_was_gone_is_lost_as_soon_the_next_time():
    links = LinkQuality()
    for _ in range(2):
        fail(links, 5)
        assert links.lost == {1}
        succeed(links)


def test_fades_call_for_no_spares_and_scattered_losses_do():
    fading, scattered = LinkQuality(), LinkQuality()
    for _ in range(24):
        succeed(fading)
        scattered.record(LinkReport(1, b"", 2, 1, True))
    fail(fading, 1)
    assert fading.frame_delivery() == 1
    assert scattered.frame_delivery() < 0.75
