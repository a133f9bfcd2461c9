"""Keeps a long-running process from holding memory that it no longer needs."""

import asyncio
import ctypes
import gc
import platform

_M_MMAP_THRESHOLD = -3  # as in malloc.h
_LARGE_BYTES = 128 * 1024
_COLLECTION_S = 60

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def map_large_buffers() -> None:
    """Give each large buffer pages of its own, which go back to the system as it is freed.

    Left alone, glibc raises that limit to the largest buffer yet freed. Each save's copies of a growing tree
    then leave holes in the heap that the next, larger ones do not fit.
    """
    if _glibc is not None:
        _glibc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)


def release_freed_memory() -> None:
    """Give the system back the pages that many small freed objects have left empty."""
    if _glibc is not None:
        _glibc.malloc_trim(0)


async def keep_collecting_garbage() -> None:
    """Run a full garbage collection once a minute, for ever.

    Python starts one only as the number of objects rises, which in a node takes days. Until then it keeps
    all unreachable cycles, and its free lists of small objects fill up, so the process slowly grows.
    """
    await asyncio.sleep(_COLLECTION_S)
    gc.collect()
    gc.freeze()  # Later collections skip all that was imported and compiled, and so are quick.
    while True:
        await asyncio.sleep(_COLLECTION_S)
        gc.collect()
