"""Collects the status of a whole fleet, for `streamtree fleet status`."""

import asyncio
import secrets
from collections import Counter
from contextlib import closing
from pathlib import Path

from streamtree._errors import InputError
from streamtree.live.fleet.fleet import OPERATOR, Fleet
from streamtree.live.links.control import Control, Status
from streamtree.live.links.mqtt import BrokerConnection
from streamtree.live.links.stack import LinkStack
from streamtree.live.node.folder import NodeFolder

_MOST_CONNECTING_S = 10


def survey(fleet: Fleet, states: Path) -> list[Status]:
    """Return a status for each node, in the order of the fleet's file.

    A fleet over MQTT is asked through its broker. Any node that has not answered, and that runs on this
    machine with its state in `states`, is then asked to survey the nodes that it can reach. Motes give no
    status, so whether they run is None.
    """
    is_at_broker = fleet.file.transport == "mqtt"
    through_broker = asyncio.run(_ask_through_broker(fleet)) if is_at_broker else None
    found = through_broker or {}
    folders = {name: NodeFolder.of(states, name) for name in fleet.names}
    for name, folder in folders.items():
        if name not in found:
            answer = folder.ask("fleet") or {}
            if isinstance(answer.get(name), dict):  # an earlier release gives only its own status
                found = answer | found
    if not found and through_broker is None and not any(folder.path.exists() for folder in folders.values()):
        cause = "the broker cannot be reached, and " if is_at_broker else ""
        raise InputError(
            f"{cause}no node has its state in {states}; ask on a node's machine, with its --state"
        )

    def absent(name: str) -> Status:
        number = fleet.numbers[fleet.index_of(name)]
        if number in fleet.motes:
            return {"node": name, "mote": True, "running": None, "healthy": None, "problems": {}}
        neighbours = fleet.neighbours_of(number)
        if folders[name].is_claimed():
            problem = {"starting": "it is still starting, or runs an earlier release"}
        elif folders[name].path.exists():
            problem = {"stopped": "it has stopped"}
        elif through_broker is not None or any(fleet.name_of[other] in found for other in neighbours):
            problem = {"stopped": "it does not answer, so it has stopped or is cut off"}
        else:
            problem = {"unreachable": "no node that answers has a link to it"}
        return {"node": name, "running": False, "healthy": False, "problems": problem}

    # A node that is not in this copy of the file is shown too.
    return [found.get(name) or absent(name) for name in dict.fromkeys([*fleet.names, *found])]


async def _ask_through_broker(fleet: Fleet) -> dict[str, Status] | None:
    """Return the nodes' answers by name, or None if the broker cannot be reached."""
    assert fleet.file.mqtt is not None
    client_id = f"streamtree-status-{secrets.token_hex(4)}"
    broker = BrokerConnection(fleet.file.mqtt, fleet.folder, client_id, Counter(), keeps_session=False)
    with closing(broker), closing(LinkStack(fleet, OPERATOR, broker, Counter(), loss=0.0)) as links:
        connected = asyncio.Event()
        broker.on_connected = connected.set
        broker.open()
        try:
            await asyncio.wait_for(connected.wait(), _MOST_CONNECTING_S)
        except TimeoutError:
            return None
        return await Control(fleet, links, dict).survey(is_for_all=False)
