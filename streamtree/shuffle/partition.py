"""Hash partitioning. A key goes to the same partition in every process and on every platform."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._jit.kernels import kernel


def split_by_key(batch: pa.RecordBatch, key: Sequence[str], partitions: int) -> dict[int, pa.RecordBatch]:
    """Split a batch by the hash of its key. Return the rows of each non-empty partition, in order."""
    # Arrow cannot `take` from string views, in which polars hands over its text.
    fields = [f.with_type(pa.large_string()) if f.type == pa.string_view() else f for f in batch.schema]
    batch = batch.cast(pa.schema(fields))
    hashes = np.zeros(batch.num_rows, np.uint64)
    for name in key:
        if name not in batch.schema.names:
            raise InputError(f"the mapper's records have no key column {name!r}, only {batch.schema.names}")
        hashes = _mix(hashes + _key_bits(batch.column(name)))
    homes = (hashes % np.uint64(partitions)).astype(np.min_scalar_type(partitions))
    order = np.argsort(homes, kind="stable")
    rows = np.split(order, np.cumsum(np.bincount(homes))[:-1])
    # `take` copies. A slice would keep the whole batch alive, and be pickled with all of it.
    return {home: batch.take(chosen) for home, chosen in enumerate(rows) if len(chosen)}


def _key_bits(column: pa.Array) -> np.ndarray:
    """Return 64 bits for each value. Equal values get equal bits, whatever the width of their type."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _key_bits(column.dictionary_decode())
    if pa.types.is_temporal(kind):
        return _key_bits(column.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return column.cast(pa.int64(), safe=False).fill_null(0).to_numpy().view(np.uint64)
    if pa.types.is_floating(kind):
        values = column.cast(pa.float64()).fill_null(0.0).to_numpy()
        # Adding zero turns -0.0 into 0.0.
        return np.where(np.isnan(values), 0.0, values + 0.0).view(np.uint64)
    try:
        text = pc.fill_null(column.cast(pa.large_binary()), b"")
    except pa.ArrowNotImplementedError:
        raise InputError(f"a key column cannot be of type {kind}: use numbers, times or text") from None
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64, count=len(text) + 1, offset=np.int64().nbytes * text.offset)
    return _hash_strings(_read_only(bounds), _read_only(np.frombuffer(data, np.uint8)))


def _read_only(array: np.ndarray) -> np.ndarray:
    """Mark an array read-only. Some of Arrow's buffers are writable, and Numba compiles for each kind."""
    array.setflags(write=False)
    return array


@kernel
def _hash_strings(bounds: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Hash each string by FNV-1a, starting from zero so that an empty string hashes like a null."""
    hashes = np.zeros(len(bounds) - 1, np.uint64)
    for row in range(len(hashes)):
        for position in range(bounds[row], bounds[row + 1]):
            hashes[row] = (hashes[row] ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
    return hashes


def _mix(bits: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finaliser, which spreads out keys that share their low bits."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
