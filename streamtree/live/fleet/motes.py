"""Exports the motes of a fleet."""

from streamtree._errors import InputError
from streamtree.data.steps import LogSteps
from streamtree.export.mote_export import Mote, MoteExport, export_motes
from streamtree.live.fleet.fleet import Fleet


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
    columns = fleet.file.input
    steps = LogSteps(read=columns.read, readings=fleet.readings, forecast=columns.forecast)
    return export_motes(motes, ram_bytes, fleet.file.period_s, steps)
