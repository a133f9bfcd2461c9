"""Collect the warnings that a run logs, so that they can be stored with its results."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each distinct warning that this thread logs. They are still logged as usual.

    >>> with collect_warnings() as warnings:
    ...     logging.getLogger("streamtree").warning("column %r looks like an id", "serial")
    >>> warnings
    ["column 'serial' looks like an id"]
    """
    warnings: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        is_ours = record.levelno == logging.WARNING and threading.get_ident() == thread
        if is_ours and record.getMessage() not in warnings:
            warnings.append(record.getMessage())
        return True

    # A handler would stop Python from printing warnings in a program that has set up no logging.
    logger = logging.getLogger("streamtree")
    logger.addFilter(note)
    try:
        yield warnings
    finally:
        logger.removeFilter(note)
