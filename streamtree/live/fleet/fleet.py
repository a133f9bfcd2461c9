"""Checks that a fleet's file is consistent, and derives each node's `Setup` from it."""

import codecs
import hashlib
import ipaddress
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

import numpy as np

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.task import Task
from streamtree.live.fleet.file import FleetFile, Name, read_fleet_file
from streamtree.protocol import Deployment, Node, Setup, find_protocol

FILE_NAME = "fleet.toml"
# The number under which `fleet status` talks to the nodes through a broker. No node has it.
OPERATOR = 2**31
# The payload of a frame. With its headers, a datagram fits the 1,280 bytes that every IPv6 link carries.
PIECE_BYTES = {"udp": 1_150, "mqtt": 16_000}
# The keys of a stored `Deployment` that follow from the rest of the file, so that an edit is made once.
DERIVED_KEYS = (
    "name",
    "n_nodes",
    "sink",
    "spectrum",
    "bytes_per_period",
    "frame_payload_bytes",
    "frames_collide",
)


class Address(NamedTuple):
    """Where a node listens for datagrams."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.strip().rpartition(":")
        try:
            number = ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            raise InputError(f"{text!r} is not an IP address and a port, such as 192.0.2.7:7400") from None
        if not (port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"the port of {text!r} must be from 1 to 65535")
        if number.is_unspecified or number.is_multicast:
            raise InputError(
                f"{text!r} is no one machine's address; give the one that its neighbours send to"
            )
        return cls(str(number), int(port))


class Fleet:
    """A checked fleet.

    A node's *index* is its place in the file. Its *number*, by which other nodes know it, is a hash of its
    name, and so stays the same when nodes are added or removed.
    """

    def __init__(self, file: FleetFile, folder: Path) -> None:
        self.file = file
        self.folder = folder
        self.states = folder / "state"  # holds each node's own folder, unless the node is given another
        self.names = [str(member.name) for member in file.nodes]
        _refuse_repeats(self.names, "two nodes have the name")
        self.numbers = list(map(_number_for, self.names))
        self.name_of = dict(zip(self.numbers, self.names, strict=True))
        for number, name in zip(self.numbers, self.names, strict=True):
            if self.name_of[number] != name:
                raise InputError(
                    f"the names {name!r} and {self.name_of[number]!r} have one hash; change either"
                )
        self._indices = {name: index for index, name in enumerate(self.names)}
        self.motes = {number for number, member in zip(self.numbers, file.nodes, strict=True) if member.mote}
        if len(self.motes) == len(self.names):
            raise InputError("motes need a gateway to decide for them, so one node must not be a mote")
        self.addresses = self._addresses() if file.transport == "udp" else {}
        if file.transport == "mqtt" and file.mqtt is None:
            raise InputError('transport = "mqtt" needs a table [mqtt] with the broker\'s host')
        self.kind: type[Node] = find_protocol(file.protocol)
        self.piece_bytes = PIECE_BYTES[file.transport]
        self._links = self._weighted_links()
        self._refuse_disconnected_graph()
        self.deployment = _with_room_for_categories(self._deployment())
        self.readings = self._readings()
        self._check_schema()
        self._check_input()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load a fleet from its file, or from the folder that holds the file."""
        path = path / FILE_NAME if path.is_dir() else path
        return cls(read_fleet_file(path), path.absolute().parent)

    def index_of(self, name: Name) -> int:
        if str(name) not in self._indices:
            raise InputError(f"the fleet has no node {str(name)!r}; it has {listed(self.names)}")
        return self._indices[str(name)]

    def setup(self, index: int) -> Setup:
        weights = self._links[index]
        places = sorted(weights)
        neighbours = tuple(self.numbers[place] for place in places)
        sink = self.numbers[self.deployment.sink]
        return Setup(
            self.numbers[index], neighbours, tuple(map(weights.__getitem__, places)), self.deployment, sink
        )

    def neighbours_of(self, number: int) -> tuple[int, ...]:
        """Return the numbers of a node's neighbours. The operator has all nodes as neighbours."""
        return (
            tuple(self.numbers) if number == OPERATOR else self.setup(self.numbers.index(number)).neighbours
        )

    def frame_topics(self) -> dict[int, str]:
        """Return, by number, the MQTT topic on which each node and the operator get their frames."""
        assert self.file.mqtt is not None
        stem = f"{self.file.mqtt.topic_prefix}/{quote(self.file.name, safe='')}/frames"
        topics = {number: f"{stem}/{quote(name, safe='')}" for number, name in self.name_of.items()}
        return topics | {OPERATOR: f"{stem}/@status"}  # a name's @ would be quoted

    def _readings(self) -> tuple[Hashable, ...]:
        """Return the features that a line of input brings. The schema's other features are made of them."""
        columns = self.file.input
        forecast = columns.forecast
        features = self.deployment.schema.features
        readings = tuple(forecast.readings_among(features))
        if forecast.feature_names(readings) != list(features):
            raise InputError(f"the schema's features are not some readings and their {forecast.lags} lags")
        if forecast.horizon_s is not None and forecast.interval_s is None:
            raise InputError("horizon_s needs interval_s, the usual time between a node's rows")
        if forecast.interval_s is not None and not columns.time:
            raise InputError("interval_s needs the columns of a row's time, as `time` in [input]")
        if forecast.calendar is not None and not columns.time:
            raise InputError("calendar needs the columns of a row's time, as `time` in [input]")
        schema = self.deployment.schema
        if forecast.above is not None and schema.classes != (False, True):
            raise InputError("above needs `classes = [false, true]` in [deployment.schema]")
        if forecast.present and not (schema.task is Task.REGRESSION and forecast.present.feature in readings):
            raise InputError("[input.forecast.present] is for regression, and its feature must be a reading")
        return readings

    def _check_schema(self) -> None:
        schema = self.deployment.schema
        if schema.task is Task.CLASSIFICATION and not schema.classes:
            raise InputError("[deployment.schema] needs its `classes`, or `regression = true`")
        _refuse_repeats(schema.classes, "the schema has two classes")
        _refuse_repeats(schema.features, "the schema has two features named")
        for feature, categories in zip(schema.features, schema.categories, strict=True):
            _refuse_repeats(categories or (), f"the feature {feature!r} has two categories")

    def _check_input(self) -> None:
        columns = self.file.input
        readings = [str(name) for name in self.readings]
        if columns.label in readings and not columns.forecast.looks_ahead:
            raise InputError(
                f"the label {columns.label!r} is a feature too, which it can be only with a horizon"
            )
        if columns.id == columns.label:
            raise InputError(f"the column {columns.id!r} cannot be both the id and the label")
        used = {*readings, columns.label, columns.id}
        _refuse_repeats((name for name in columns.columns if name in used), "[input] has two columns named")
        if "\n".encode(columns.read.encoding).removeprefix(codecs.BOM_UTF8) != b"\n":
            raise InputError(f"a node cannot find the lines of {columns.read.encoding}; give it UTF-8")

    def _addresses(self) -> dict[int, Address]:
        """Return the address of each node but the motes, by its index."""
        addresses = {}
        for index, member in enumerate(self.file.nodes):
            if member.mote:
                continue
            if member.address is None:
                raise InputError(f"node {member.name!r} needs an address, as the transport is UDP")
            addresses[index] = Address.parse(member.address)
        _refuse_repeats([f"{host}:{port}" for host, port in addresses.values()], "two nodes have the address")
        if len({":" in address.host for address in addresses.values()}) > 1:
            raise InputError("the nodes' addresses must be all IPv4 or all IPv6")
        return addresses

    def _weighted_links(self) -> list[dict[int, float]]:
        """Return for each node its neighbours, with the weight of the link to each."""
        declared = {}
        for link in self.file.links:
            low, high = sorted(map(self.index_of, link.between))
            if low == high:
                raise InputError(f"node {self.names[low]!r} has a link to itself")
            declared[low, high] = link.weight
        degrees = Counter(end for ends in declared for end in ends)
        links: list[dict[int, float]] = [{} for _ in self.names]
        for (low, high), weight in declared.items():
            metropolis = 1 / (1 + max(degrees[low], degrees[high]))
            links[low][high] = links[high][low] = metropolis if weight is None else weight
        for name, weights in zip(self.names, links, strict=True):
            if sum(weights.values()) > 1 + 1e-9:
                raise InputError(f"the weights of the links of node {name!r} add up to more than 1")
        return links

    def _deployment(self) -> Deployment:
        file = self.file
        if derived := [key for key in DERIVED_KEYS if key in file.deployment]:
            raise InputError(
                f"leave `{derived[0]}` out of [deployment]: it follows from the rest of the file"
            )
        return Deployment.from_dict(
            file.deployment
            | {
                "name": file.name,
                "n_nodes": len(self.names),
                "sink": 0 if file.sink is None else self.index_of(file.sink),
                "spectrum": self._spectrum(),
                "bytes_per_period": file.max_bytes_per_s * file.period_s,
                "frame_payload_bytes": self.piece_bytes,
            }
        )

    def _refuse_disconnected_graph(self) -> None:
        reached = frontier = {0}
        while frontier := {n for index in frontier for n in self._links[index]} - reached:
            reached = reached | frontier
        if apart := [name for index, name in enumerate(self.names) if index not in reached]:
            raise InputError(f"no chain of links leads from node {self.names[0]!r} to {listed(apart)}")

    def _spectrum(self) -> tuple[float, float]:
        """Return the second largest and the smallest eigenvalue of the weights, for `consensus`.

        The simulator has such a function too, but importing its graph libraries would cost a node 30 MB.
        """
        if len(self.names) == 1:
            return 0.0, 0.0
        matrix = np.zeros((len(self.names), len(self.names)))
        for index, weights in enumerate(self._links):
            matrix[index, list(weights)] = list(weights.values())
            matrix[index, index] = 1 - sum(weights.values())
        values = np.linalg.eigvalsh(matrix).tolist()
        return values[-2], values[0]


def _number_for(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) % OPERATOR


def _with_room_for_categories(deployment: Deployment) -> Deployment:
    """Stretch each categorical feature's range of codes, so that adding a category needs no second edit."""
    if deployment.ranges is None:
        return deployment
    ranges = (
        declared._replace(high=max(declared.high, len(known) - 1)) if known else declared
        for declared, known in zip(deployment.ranges, deployment.schema.categories, strict=True)
    )
    return replace(deployment, ranges=tuple(ranges))


def _refuse_repeats(values: Iterable[Hashable], complaint: str) -> None:
    if repeated := [value for value, count in Counter(map(str, values)).items() if count > 1]:
        raise InputError(f"{complaint} {repeated[0]!r}")
