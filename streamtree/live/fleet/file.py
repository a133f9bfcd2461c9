"""The format of `fleet.toml`. Every node has a copy of the file, and it holds no secret."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w
from msgspec import Meta, Struct

from streamtree._errors import InputError
from streamtree.data.options import ReadOptions
from streamtree.data.series.forecast import Forecast

VERSION = 1
MOST_NODES = 1_000

Transport = Literal["udp", "mqtt"]
Name = str | int

_PREAMBLE = (
    "# Give every node a copy of this file, and of its key. docs/reference/live.md has each setting.\n"
)


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the file. A misspelt key is refused, and not ignored."""


class Member(Table, frozen=True, kw_only=True):
    """One node."""

    name: Name
    address: str | None = None  # "192.0.2.7:7400" or "[2001:db8::7]:7400"; only UDP needs it
    mote: bool | None = None  # whether it runs the C node, and is reached over a serial line


class Link(Table, frozen=True, kw_only=True):
    """Two nodes that may talk, both ways."""

    between: tuple[Name, Name]
    weight: Annotated[float, Meta(ge=0, le=1)] | None = None  # for averaging; by default, Metropolis's


class BrokerSettings(Table, frozen=True, kw_only=True):
    """How to reach the MQTT broker. Files are found from the fleet's folder."""

    host: Annotated[str, Meta(min_length=1)]
    port: Annotated[int, Meta(ge=1, le=65_535)] = 8883
    tls: bool = True
    ca_file: str | None = None  # by default, the system's authorities
    certificate_file: str | None = None  # the client's own, with its private key
    username: str | None = None
    password_file: str | None = None
    topic_prefix: Annotated[str, Meta(pattern=r"^[^#+$\x00][^#+\x00]*$")] = "streamtree"
    topic_key_file: str = "topics.key"  # signs rows and predictions
    sign_topics: bool = True


class InputSettings(Table, frozen=True, kw_only=True):
    """How a node reads its rows, and which columns they have besides the schema's features."""

    label: str = "label"
    id: str = "id"
    node: str | tuple[str, ...] | None = None  # rows that name another node are passed over
    time: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()  # of CSV lines, until a header comes; by default, times, readings, label
    read: ReadOptions = ReadOptions()
    forecast: Forecast = Forecast()  # the schema lists the readings, their lags, and any calendar features

    @property
    def node_columns(self) -> tuple[str, ...]:
        return (self.node,) if isinstance(self.node, str) else self.node or ()


class FleetFile(Table, frozen=True, kw_only=True):
    """The whole file. `deployment` is a stored `Deployment`, without what the nodes and links imply."""

    version: int = VERSION
    name: Annotated[str, Meta(min_length=1, max_length=100)]
    protocol: str = "exact"
    period_s: Annotated[float, Meta(ge=0.01, le=1e8)] = 60.0
    transport: Transport = "udp"
    key_file: str = "fleet.key"
    start_model: str | None = None  # the model file with which a node starts if it has no state
    sink: Name | None = None
    max_bytes_per_s: Annotated[float, Meta(ge=1_000, le=1e10)] = 2_000_000.0  # of frames, each way
    nodes: Annotated[tuple[Member, ...], Meta(min_length=1, max_length=MOST_NODES)]
    links: tuple[Link, ...] = ()
    mqtt: BrokerSettings | None = None
    input: InputSettings = InputSettings()
    deployment: dict[str, Any]


def read_fleet_file(path: Path) -> FleetFile:
    """Read the file and check its types. `Fleet` checks that its parts agree."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the fleet {path}: {error}") from None
    if "deployment" not in tables:
        raise InputError(f"{path} declares no fleet; `streamtree fleet init` writes one")
    if tables.get("version") != VERSION:
        raise InputError(f"{path} has version {tables.get('version')!r}, and this release reads {VERSION}")
    return checked(tables, str(path))


def checked(tables: Any, origin: str) -> FleetFile:
    """Convert plain tables to a `FleetFile`. An unknown key or a bad value is refused by name."""
    try:
        return msgspec.convert(tables, FleetFile)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting in {origin}: {error}".replace("`$.", "`")) from None


def fleet_toml(file: FleetFile) -> str:
    return _PREAMBLE + tomli_w.dumps(_without_none(msgspec.to_builtins(file)))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list | tuple) else value
