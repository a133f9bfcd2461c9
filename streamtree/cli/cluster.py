"""Connecting to the Dask cluster that `--scheduler` names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamtree._errors import InputError

_CONNECT_TIMEOUT_S = 10


@contextmanager
def cluster_client(address: str | None) -> Iterator[Any]:
    """Yield a client that is closed afterwards, or None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask: run `pip install ".[dask]"` in the clone') from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            print(f"waiting for a worker to join {address}", file=sys.stderr)
        yield client
