"""The parts of a simulated network, connected to each other."""

from collections.abc import Sequence

from streamtree.protocol import Node
from streamtree.sim.host import Host
from streamtree.sim.radio.energy import EnergyMeter, PowerSupply
from streamtree.sim.radio.link_layer import LinkLayer


class Network:
    """A host for each node, the link layer between the hosts, and an energy meter, all on one clock.

    Nodes reach each other only through the link layer. A node whose battery empties is switched off.
    """

    def __init__(
        self, nodes: Sequence[Node], link_layer: LinkLayer, supply: PowerSupply, period_s: float
    ) -> None:
        self.clock = link_layer.clock
        self.link_layer = link_layer
        self.hosts = [Host(node, link_layer, period_s) for node in nodes]
        self.meter = EnergyMeter(link_layer, supply, on_empty=lambda index: self.hosts[index].switch_off())
        link_layer.users = self.hosts

    @property
    def nodes(self) -> list[Node]:
        return [host.node for host in self.hosts]

    @property
    def alive(self) -> list[bool]:
        return list(self.link_layer.is_on)
