"""What one node does, and its messages. There is no simulator, clock or I/O in here."""

from streamtree.protocol.node import Node, Setup

__all__ = ["Node", "Setup"]
