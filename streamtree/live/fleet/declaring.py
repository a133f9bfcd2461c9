"""Makes a fleet's file from the simulator's `World`, so that what was studied is what is deployed."""

import re
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from streamtree._errors import InputError
from streamtree._files import atomic_folder
from streamtree.live.fleet.file import BrokerSettings, FleetFile, InputSettings, checked, fleet_toml
from streamtree.live.fleet.fleet import DERIVED_KEYS, FILE_NAME, Fleet
from streamtree.live.fleet.keys import write_new_key
from streamtree.live.links.mqtt import LOOPBACK_HOSTS
from streamtree.protocol.registry import find_protocol, name_of
from streamtree.sim.scenario import Scenario
from streamtree.sim.world import World

FIRST_PORT = 7400

_DEFAULT_PROTOCOL = "exact"


def with_one_protocol(scenario: Scenario) -> Scenario:
    """Return the scenario with just the protocol that the fleet is to run: its only one, or else `exact`."""
    names = [name_of(find_protocol(protocol)) for protocol in scenario.protocols]
    if len(names) != 1 and _DEFAULT_PROTOCOL not in names:
        raise InputError(f"a fleet runs one protocol; choose with --protocol from {', '.join(names)}")
    return msgspec.structs.replace(scenario, protocols=names if len(names) == 1 else [_DEFAULT_PROTOCOL])


def declare(
    world: World, columns: InputSettings, addresses: Sequence[str] = (), **settings: Any
) -> FleetFile:
    """Return the fleet's file for a world, with `settings` as further keys. Addresses default to loopback."""
    names = [str(name) for name in world.topology.names]
    if addresses and len(addresses) != len(names):
        raise InputError(f"give an address for each of the {len(names)} nodes, not for {len(addresses)}")
    addresses = addresses or [f"127.0.0.1:{FIRST_PORT + index}" for index in range(len(names))]
    has_motes = world.scenario.motes is not None
    motes = {setup.index for setup in world.setups if has_motes and not setup.is_sink}
    needs_addresses = settings.get("transport", "udp") == "udp"
    has_own_weights = not isinstance(world.scenario.weights, str) or world.scenario.weights != "metropolis"
    links = [
        {"between": (names[setup.index], names[neighbour]), "weight": weight if has_own_weights else None}
        for setup in world.setups
        for neighbour, weight in zip(setup.neighbours, setup.weights, strict=True)
        if setup.index < neighbour
    ]
    # It holds every setting of the model, so a later release's defaults change nothing in the field.
    stored = world.deployment.to_dict()
    tables = {
        "name": f"fleet-{secrets.token_hex(4)}",
        "protocol": world.scenario.protocols[0],
        "period_s": world.period_s,
        "sink": names[world.deployment.sink],
        "nodes": [
            {"name": name, "mote": True}
            if index in motes
            else {"name": name, "address": addresses[index] if needs_addresses else None}
            for index, name in enumerate(names)
        ],
        "links": links,
        "input": columns,
        "deployment": {key: value for key, value in stored.items() if key not in DERIVED_KEYS},
    }
    return checked(tables | settings, "the fleet")


def broker_at(address: str) -> BrokerSettings:
    """Return the settings for a broker at HOST or HOST:PORT, with TLS unless it is on this machine."""
    found = re.fullmatch(
        r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>[^:/\s]+))(?::(?P<port>\d{1,5}))?", address.strip()
    )
    if found is None or not 0 < int(found["port"] or 1) < 2**16:
        raise InputError(
            f"the broker is a host and perhaps a port, such as hub.example:8883, not {address!r}"
        )
    host = found["ipv6"] or found["name"]
    tls = host not in LOOPBACK_HOSTS
    return BrokerSettings(host=host, port=int(found["port"] or (8883 if tls else 1883)), tls=tls)


def write_fleet(file: FleetFile, folder: Path, model: Path | None = None) -> Fleet:
    """Write the file and new keys, all or nothing. A folder in use is refused, as its key would be lost.

    `model` is copied to the `start_model` that the file names.
    """
    fleet = Fleet(file, folder.absolute())
    refuse_used_folder(folder)
    with atomic_folder(folder, overwrite=False) as scratch:
        (scratch / FILE_NAME).write_text(fleet_toml(file), encoding="utf-8")
        write_new_key(scratch / file.key_file)
        if model is not None:
            shutil.copyfile(model, scratch / str(file.start_model))
        if file.mqtt is not None:
            write_new_key(scratch / file.mqtt.topic_key_file)
    return fleet


def refuse_used_folder(folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; choose another folder, so that no key or state is lost")
