"""Keeps a long-running process from holding memory that it has freed. Only glibc needs telling."""

import ctypes
import platform

_M_MMAP_THRESHOLD = -3  # as in malloc.h
_LARGE_BYTES = 128 * 1024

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
