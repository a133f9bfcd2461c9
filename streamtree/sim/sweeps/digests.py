"""Digests of settings, by which a finished run is recognised at the next start."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from streamtree.data.io.files import find_files
from streamtree.protocol.registry import name_of
from streamtree.sim.scenario import VERSION_1_DEFAULTS, Scenario

_FILE_KEYS = ("source", "topology", "weights", "read.label_file")
_HEX_DIGITS = 24
# The keys that each table had in the first release, "" being the scenario's own. Never add to these.
_FIRST_KEYS = {
    "": "version seed source label node time drop rows drift drift_delay_rows drift_share topology nodes "
    "degree radio_range weights period period_s arrivals sharing skew protocols rounds adaptive "
    "settle_periods max_memory_gib read tree protocol radio faults",
    "drift": "kind at width",
    "protocol": "agree network_size lazy accelerate heartbeat_periods bits_per_number",
    "radio": "bits_per_s frame_bytes header_bytes ack_bytes max_tries first_frame_tries latency_s jitter_s "
    "loss loss_by_distance link_losses burst_frames duplicate reorder reorder_delay_s send_w receive_w "
    "battery_j",
    "link_losses": "between loss",
    "faults": "at until nodes root share keep_memory links",
}


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The keys of inner tables become dotted."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


class Digester:
    """Gives settings a short digest, which is equal wherever they describe the same simulation.

    A file counts by what it holds, so it may move but not change. A user's protocol counts by its code.
    Each file and class is read once. Sweeps' folders hold these digests, so the method is part of the format.
    """

    def __init__(self) -> None:
        self._file_digests = cache(_file_digests)
        self._code_of = cache(_code_of)

    def __call__(self, settings: Any) -> str:
        plain = flattened(msgspec.to_builtins(settings, enc_hook=self._code_of))
        plain |= {key: self._contents(plain[key]) for key in _FILE_KEYS if key in plain}
        text = json.dumps(plain, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:_HEX_DIGITS]

    def of_scenario(self, scenario: Scenario, release: str) -> str:
        """A key that came after the first release counts only where it differs from its version-1 value.

        So adding a key moves no digest, and older folders still resume.
        """
        plain = msgspec.to_builtins(scenario, enc_hook=self._code_of)
        if plain["radio"]["preset"] == "ideal":
            del plain["radio"]["preset"]
        _drop_later_defaults(plain, scenario, "", VERSION_1_DEFAULTS)
        return self(plain | {"release": release})

    def _contents(self, value: Any) -> Any:
        """The value, with digests of files in place of their paths. Only a path is ever absolute."""
        if isinstance(value, list | tuple):
            return list(map(self._contents, value))
        if isinstance(value, str) and Path(value).is_absolute():
            return self._file_digests(value)
        return value


def _drop_later_defaults(plain: Any, value: Any, table: str, old_defaults: Any) -> None:
    """Delete the later keys that hold their version-1 values from `plain`, the built-in form of `value`."""
    if isinstance(value, tuple):
        for plain_item, item in zip(plain, value, strict=True):
            _drop_later_defaults(plain_item, item, table, {})
    elif isinstance(value, msgspec.Struct):
        first_keys = _FIRST_KEYS.get(table, "").split()
        for field in msgspec.structs.fields(value):
            key = field.encode_name
            inner = getattr(value, field.name)
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            if key not in first_keys and inner == old_defaults.get(key, default):
                plain.pop(key, None)
            elif key in plain:
                _drop_later_defaults(plain[key], inner, key, old_defaults.get(key, {}))


def _file_digests(pattern: str) -> list[str]:
    digests = []
    for path in filter(Path.is_file, find_files(pattern)):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def _code_of(protocol: Any) -> list[str]:
    """A protocol's name, and the source of its class and of each class that it inherits from."""
    texts = [name_of(protocol)]
    for kind in protocol.__mro__:
        # Python keeps no source for a class that was typed in or is built in.
        with suppress(OSError, TypeError):
            texts.append(inspect.getsource(kind))
    return texts
