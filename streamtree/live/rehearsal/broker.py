"""Runs Mosquitto on loopback, for rehearsals and tests."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from streamtree._errors import InputError

LOOPBACK = "127.0.0.1"

_START_TIMEOUT_S = 10


def find_mosquitto() -> str | None:
    """Return Mosquitto's path, or None. Debian puts it in a folder that is only on root's PATH."""
    return shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")


def free_ports(count: int, kind: socket.SocketKind) -> list[int]:
    """Return loopback ports that were free a moment ago."""
    probes = [socket.socket(socket.AF_INET, kind) for _ in range(count)]
    try:
        for probe in probes:
            probe.bind((LOOPBACK, 0))
        return [probe.getsockname()[1] for probe in probes]
    finally:
        for probe in probes:
            probe.close()


class LocalBroker:
    """A broker that keeps its port when it is stopped and started. `settings` are lines of mosquitto.conf."""

    def __init__(self, folder: Path, settings: Sequence[str] = ("allow_anonymous true",)) -> None:
        if (program := find_mosquitto()) is None:
            raise InputError("a rehearsal over MQTT needs the broker Mosquitto, which is not installed")
        (self.port,) = free_ports(1, socket.SOCK_STREAM)
        configuration = folder / "mosquitto.conf"
        configuration.write_text(
            "\n".join([f"listener {self.port} {LOOPBACK}", "set_tcp_nodelay true", *settings, ""])
        )
        self._command = [program, "-c", str(configuration)]
        self._log_path = folder / "mosquitto.log"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline_s:
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, self.port)) == 0:
                    return
            time.sleep(0.02)
        self.stop()
        raise InputError(f"Mosquitto did not start: {self._log_path.read_text()[-500:]}")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
