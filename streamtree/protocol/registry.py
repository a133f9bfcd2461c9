"""The built-in protocols, by name."""

from streamtree._errors import InputError
from streamtree.protocol.algorithms.central import CentralNode, PackedCentralNode
from streamtree.protocol.algorithms.consensus import ConsensusNode, PrintedConsensusNode
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.algorithms.gossip import GossipNode
from streamtree.protocol.algorithms.sampled import SampledNode
from streamtree.protocol.node import Node

_BUILT_IN = {
    kind.name: kind
    for kind in (
        Node,
        CentralNode,
        PackedCentralNode,
        ConsensusNode,
        PrintedConsensusNode,
        ExactNode,
        SampledNode,
        GossipNode,
    )
}


def find_protocol(protocol: object) -> type[Node]:
    """Return the class of a protocol's nodes.

    Args:
        protocol: A built-in protocol's name, such as "exact", or a subclass of `Node`.

    Examples:
        >>> find_protocol("central_packed").name
        'central-packed'
    """
    if isinstance(protocol, type) and issubclass(protocol, Node):
        return protocol
    name = str(protocol).strip().casefold().replace("_", "-")
    if name not in _BUILT_IN:
        raise InputError(f"there is no protocol {protocol!r}; choose from {', '.join(_BUILT_IN)}")
    return _BUILT_IN[name]


def name_of(kind: type[Node]) -> str:
    """Return a protocol's name. A subclass that sets no `name` of its own goes by its class name."""
    return vars(kind).get("name", kind.__name__)
