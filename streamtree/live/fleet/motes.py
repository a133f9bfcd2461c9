"""Exports the motes of a fleet."""

from streamtree._errors import InputError
from streamtree.data.steps import LogSteps
from streamtree.export.mote_export import Mote, MoteExport, export_motes
from streamtree.export.mote_memory import check_start
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.fleet.warm_start import start_warm
from streamtree.protocol.node import replica_of


def exported(fleet: Fleet, ram_bytes: int) -> MoteExport:
    """Return the sources for the nodes that are marked as motes or, if none is, for all but the sink."""
    if fleet.kind.name != "exact":
        raise InputError(f"a mote runs the protocol 'exact', and this fleet has {fleet.kind.name!r}")
    if len(fleet.names) == 1:
        raise InputError("this fleet has only one node, and a mote needs a gateway beside it")
    numbers = fleet.motes or set(fleet.numbers) - {fleet.numbers[fleet.deployment.sink]}
    motes = {
        index: Mote(name, fleet.setup(index))
        for index, name in enumerate(fleet.names)
        if fleet.numbers[index] in numbers
    }
    if fleet.file.start_model is not None:
        node = fleet.kind(fleet.setup(0))
        start_warm(node, fleet)
        most_neighbours = max(len(mote.setup.neighbours) for mote in motes.values())
        check_start(fleet.deployment, replica_of(node), ram_bytes, most_neighbours)
    columns = fleet.file.input
    steps = LogSteps(read=columns.read, readings=fleet.readings, forecast=columns.forecast)
    return export_motes(motes, ram_bytes, fleet.file.period_s, steps)
