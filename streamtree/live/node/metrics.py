"""Serves a node's status as Prometheus metrics, over HTTP."""

import ipaddress
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from streamtree._errors import InputError

# For each key of the status that is one number: the gauge's name, and what it means.
_GAUGES = {
    "healthy": ("healthy", "1 if the node has no problem."),
    "drift": ("drift", "1 if the model's error has lately risen."),
    "paused": ("paused", "1 while a change of the fleet pauses the model's growth."),
    "model_version": ("model_version", "The number of updates behind the shared model."),
    "leaves": ("leaves", "The leaves of the shared model."),
    "rows_awaiting_labels": ("rows_awaiting_labels", "The rows that wait for a label."),
    "rows_held_back": ("rows_held_back", "The rows that the sensor check has kept out of the shared model."),
    "is_root": ("root", "1 if the node is the root of the spanning tree."),
    "broker_connected": ("broker_connected", "1 if the node is connected to the MQTT broker."),
}


@contextmanager
def serving_metrics(address: str, status: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Listen at IP:PORT while the block runs. Each request calls `status`, in a thread of its own."""
    try:
        from prometheus_client import CollectorRegistry, start_http_server
    except ImportError:
        command = f"{sys.executable} -m pip install prometheus-client"
        raise InputError(f"--metrics needs prometheus-client; run: {command}") from None
    host, _, port = address.rpartition(":")
    registry = CollectorRegistry()
    registry.register(_Collector(status))  # type: ignore[arg-type]
    try:
        if not 0 < int(port) < 2**16:
            raise ValueError(port)
        server, _ = start_http_server(int(port), str(ipaddress.ip_address(host.strip("[]"))), registry)
    except ValueError:
        raise InputError(f"--metrics takes IP:PORT, such as 127.0.0.1:9400, not {address!r}") from None
    except OSError as error:
        raise InputError(f"cannot serve metrics at {address}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class _Collector:
    """Turns the status into metrics. Users' text goes only into label values, which the library escapes."""

    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status = status

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import Metric

        status = self._status()

        def metric(name: str, meaning: str, kind: str, *samples: tuple[dict[str, str], float]) -> Metric:
            family = Metric(f"streamtree_{name}", meaning, kind)
            for labels, value in samples:
                suffix = "_total" if kind == "counter" else ""
                family.add_sample(family.name + suffix, {"node": status["node"]} | labels, float(value))
            return family

        about = {key: status[key] for key in ("version", "protocol")}
        yield metric("info", "The node's release and protocol.", "gauge", (about, 1))
        for key, (name, meaning) in _GAUGES.items():
            if key in status:
                yield metric(name, meaning, "gauge", ({}, status[key]))
        problems = [({"kind": kind}, 1) for kind in status["problems"]]
        yield metric("problem", "1 for each kind of problem that the node has.", "gauge", *problems)
        if status["last_row_at"] is not None:
            last_s = datetime.fromisoformat(status["last_row_at"]).timestamp()
            yield metric("last_row_timestamp_seconds", "When the last row came.", "gauge", ({}, last_s))
        errors = [({"of": name}, error) for name, error in (status["errors"] or {}).items() if name != "rows"]
        yield metric("error", "The recent error rate or mean absolute error.", "gauge", *errors)
        silences = status["neighbours_silent_s"].items()
        heard = [({"neighbour": name}, silence_s) for name, silence_s in silences if silence_s is not None]
        yield metric("neighbour_silent_seconds", "The time since a neighbour was heard.", "gauge", *heard)
        for name, count in status["counts"].items():
            yield metric(name, f"The status's count of {name}, over all runs.", "counter", ({}, count))
