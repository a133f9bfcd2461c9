"""Waiting for a file descriptor that other programs share, and that therefore stays in blocking mode."""

import asyncio
from collections.abc import Callable


async def until_readable(descriptor: int, wake: asyncio.Event) -> None:
    """Wait until a read would not block, or until someone else sets `wake`."""
    loop = asyncio.get_running_loop()
    wake.clear()
    await _until_ready(descriptor, wake, loop.add_reader, loop.remove_reader)


async def until_writable(descriptor: int) -> None:
    """Wait until a short write would not block."""
    loop = asyncio.get_running_loop()
    await _until_ready(descriptor, asyncio.Event(), loop.add_writer, loop.remove_writer)


async def _until_ready(
    descriptor: int, ready: asyncio.Event, watch: Callable[..., None], unwatch: Callable[[int], bool]
) -> None:
    try:
        watch(descriptor, ready.set)
    except PermissionError:
        return  # epoll refuses what is always ready, such as a plain file
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
