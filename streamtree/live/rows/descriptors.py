"""Waiting for a descriptor that other programs share, and that therefore stays in blocking mode."""

import asyncio
from collections.abc import Callable


async def until_readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    await _until_ready(descriptor, loop.add_reader, loop.remove_reader)


async def until_writable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    await _until_ready(descriptor, loop.add_writer, loop.remove_writer)


async def _until_ready(descriptor: int, watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
    ready = asyncio.Event()
    try:
        watch(descriptor, ready.set)
    except PermissionError:
        return  # epoll refuses what is always ready, such as a plain file
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
