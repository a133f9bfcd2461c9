"""The result's columns about the radios: time and energy by state, lifetime, and lost frames by cause."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamtree.sim.network import Network
from streamtree.sim.radio.link_layer import LossCause, RadioState


def radio_columns(network: Network) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the columns for `nodes` and for `summary`. What the link layer does not model is null."""
    meter = network.meter
    link_layer = network.link_layer
    energy = {f"{state.value}_j": meter.used_in_j(state) for state in RadioState if state != RadioState.OFF}
    energy["processor_j"] = meter.processor_j
    times = {f"{state.value}_s": link_layer.seconds_in(state) for state in RadioState}
    counted = link_layer.lost_frames()
    blank = pa.nulls(len(network.hosts), pa.int64())
    lost = {f"lost_{cause.value}": counted.get(cause, blank) for cause in LossCause}
    lifetime_days = pa.array(meter.lifetime_days(), from_pandas=True)

    nodes = {"lifetime_days": lifetime_days, "on_mains": meter.supply.on_mains, **energy, **times, **lost}
    summary = {
        "lifetime_days": pa.repeat(pc.min(lifetime_days), 1),
        **{name: pa.repeat(pc.sum(column), 1) for name, column in (energy | lost).items()},
    }
    return nodes, summary
