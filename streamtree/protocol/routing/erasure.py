"""An erasure code: cut a payload into `count` pieces and add spare ones, so that any `count` rebuild it.

It is a systematic Reed-Solomon code with a Cauchy matrix over GF(256). The first `count` pieces are the
payload itself, so a receiver that misses none has nothing to solve. Each spare is a weighted sum of them.

It is here for `consensus` on lossy links, where every neighbour misses different frames of the same
broadcast. The alternatives are to send to each neighbour with acknowledgements, or to broadcast once and
resend on request. With 20 nodes that lose 30% of their frames, the better of those takes 1.5 times the bytes
on SEA and 3 times on Agrawal, for the same accuracy. At 10% loss the gain is a few percent.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache

from streamtree.protocol.wire.envelope import MalformedMessage

# Spare pieces have places below this, the size of the field.
MOST_PIECES = 256
_POLYNOMIAL = 0x11D
# This byte marks the end of the payload, and zeros then fill the last piece.
_END = b"\x01"


def count_pieces(payload: bytes, most_bytes: int) -> int:
    """Return how many pieces of at most `most_bytes` a payload needs."""
    return math.ceil((len(payload) + len(_END)) / most_bytes)


def cut(payload: bytes, count: int, n_spares: int = 0) -> list[bytes]:
    """Return `count` pieces of equal length, followed by the spare ones."""
    size = math.ceil((len(payload) + len(_END)) / count)
    padded = (payload + _END).ljust(count * size, b"\0")
    pieces = [padded[start : start + size] for start in range(0, len(padded), size)]
    return pieces + [_combined(pieces, _factors(count + spare, count)) for spare in range(n_spares)]


def join(pieces: Mapping[int, bytes], count: int) -> bytes:
    """Rebuild a payload from `count` pieces, keyed by place. Raise `MalformedMessage` if they do not fit."""
    if len(set(map(len, pieces.values()))) != 1 or max(pieces) >= max(count, MOST_PIECES):
        raise MalformedMessage("the pieces do not belong to one message")
    missing = [place for place in range(count) if place not in pieces]
    if missing:
        pieces = {**pieces, **_recovered(pieces, count, missing)}
    return b"".join(pieces[place] for place in range(count)).rstrip(b"\0").removesuffix(_END)


def _recovered(pieces: Mapping[int, bytes], count: int, missing: list[int]) -> dict[int, bytes]:
    """Solve for the missing pieces by Gauss-Jordan elimination. In a Cauchy matrix no pivot is 0."""
    known = [place for place in pieces if place < count]
    # A row holds a spare's factors for the missing pieces, then the spare less its known pieces.
    rows = []
    for spare in sorted(pieces.keys() - known):
        factors = _factors(spare, count)
        rest = _combined([pieces[place] for place in (spare, *known)], [1, *(factors[k] for k in known)])
        rows.append(bytes(factors[place] for place in missing) + rest)
    for at in range(len(missing)):
        pivot = rows[at].translate(_times(_inverse(rows[at][at])))
        rows = [_combined([row, pivot], [1, row[at]]) for row in rows]
        rows[at] = pivot
    return {place: row[len(missing) :] for place, row in zip(missing, rows, strict=True)}


def _factors(spare: int, count: int) -> list[int]:
    """Return the weight of each piece in a spare: that spare's row of the Cauchy matrix."""
    return [_inverse(spare ^ place) for place in range(count)]


def _combined(pieces: Sequence[bytes], factors: Sequence[int]) -> bytes:
    """Return the weighted sum of some pieces, byte by byte. In GF(256), adding is XOR."""
    total = 0
    for piece, factor in zip(pieces, factors, strict=True):
        total ^= int.from_bytes(piece.translate(_times(factor)))
    return total.to_bytes(len(pieces[0]))


@cache
def _times(factor: int) -> bytes:
    """Return a table for `bytes.translate` that multiplies each byte by `factor` in GF(256)."""
    if factor < 2:
        return bytes(byte * factor for byte in range(256))
    doubled = (half << 1 ^ _POLYNOMIAL * (half >> 7) for half in _times(factor >> 1))
    return bytes(product ^ byte * (factor & 1) for byte, product in enumerate(doubled))


@cache
def _inverse(number: int) -> int:
    return _times(number).index(1)
