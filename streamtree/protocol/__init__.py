"""What one node does, and its messages. There is no simulator, clock or I/O in here.

A *host* drives a `Node`: it calls the node's events, and then carries out the node's requests.
The simulator is one host. This is another, for three nodes in a line and a radio that loses nothing.

Examples:
    >>> import numpy as np
    >>> schema = Schema(features=("level",), categories=(None,), classes=("low", "high"))
    >>> deployment = Deployment(schema, n_nodes=3)
    >>> exact = find_protocol("exact")
    >>> links = [(1,), (0, 2), (1,)]
    >>> nodes = [exact(Setup(i, near, (1 / 3,) * len(near), deployment)) for i, near in enumerate(links)]
    >>> nodes[0].observe(0, np.array([[0.2], [0.1]]), np.array([0, 0])).tolist()
    [-1, 0]
    >>> first = nodes[0].take_requests()[0]
    >>> nodes[0].wake(first.tag)
    >>> [(type(request).__name__, request.to) for request in nodes[0].take_requests()]
    [('Send', None)]
"""

from streamtree.data.rows import Schema
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import LinkReport, Node, Send, Setup, Wake
from streamtree.protocol.registry import find_protocol

__all__ = ["Deployment", "LinkReport", "Node", "Schema", "Send", "Setup", "Wake", "find_protocol"]
