"""The boundary between hosts and the radio.

A host hands whole messages to a link layer, and receives whole messages from it. Frames, retransmissions
and their timing are the link layer's affair, so a new one needs no change to a host or a protocol.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

import numpy as np

from streamtree.protocol import LinkReport, Send
from streamtree.sim.clock import Clock


class RadioState(Enum):
    """What a radio is doing, which sets the power that it draws."""

    SENDING = "sending"
    RECEIVING = "receiving"
    OVERHEARING = "overhearing"  # a frame that is meant for another
    LISTENING = "listening"
    SLEEP = "sleep"
    OFF = "off"  # crashed, not yet joined, or out of battery


class LossCause(Enum):
    """Why a frame did not reach a node that it was meant for."""

    COLLISION = "collision"
    NOISE = "noise"  # it was too weak
    LINK = "link"  # `loss`, or a measured delivery ratio
    HALF_DUPLEX = "half_duplex"  # the recipient was sending
    UNREACHABLE = "unreachable"  # the recipient was off, or the link cut
    BUSY_CHANNEL = "busy_channel"  # it never got on the air
    DUTY_CYCLE = "duty_cycle"  # an acknowledgement that there was no airtime for
    FULL_QUEUE = "full_queue"


class LinkUser(Protocol):
    """The methods that a link layer calls on a node's host, and only while that node's radio is on."""

    def receive(self, sender: int, payload: bytes) -> None:
        """Take a whole message from a neighbour."""

    def link_report(self, report: LinkReport) -> None:
        """Take the result of sending a message to one named recipient, whether or not it arrived."""

    def undelivered(self, neighbour: int) -> None:
        """Note that the link layer has given up on sending a message to this neighbour."""


@dataclass
class Traffic:
    """Counts of everything that has been on the air, with headers, acknowledgements and retransmissions."""

    sent_bytes: list[int]  # by each node
    received_bytes: list[int]
    messages: int = 0
    messages_lost: int = 0  # messages that some named recipient did not get


class LinkLayer(ABC):
    """All nodes' radios, and the air between them.

    A message arrives whole or not at all, only over a link of the topology, and never at the instant of
    sending. Every byte on the air is counted in `traffic`. Nodes are known by their index.
    """

    def __init__(self, clock: Clock, n_nodes: int) -> None:
        self.clock = clock
        self._traffic = Traffic([0] * n_nodes, [0] * n_nodes)
        self.is_on = [True] * n_nodes
        self.cuts: Counter[int] = Counter()  # for each link that is down, how many faults hold it down
        self.users: Sequence[LinkUser] = ()
        # Whether even a send that could not fail is reported. A mote keeps each payload until it is.
        self.always_reports = False
        # Called with the nodes whose radios have just been busy. The energy meter sets it to watch batteries.
        self.on_activity: Callable[[Iterable[int]], None] | None = None

    @property
    def traffic(self) -> Traffic:
        return self._traffic

    @abstractmethod
    def send(self, sender: int, message: Send) -> None:
        """Queue a message for the sender's neighbours. Its outcome comes later, through `users`."""

    def switch_off(self, node: int) -> None:
        """Turn a node's radio off. Whatever it had queued or on the air is lost."""
        self.is_on[node] = False

    def switch_on(self, node: int) -> None:
        self.is_on[node] = True

    def cut(self, links: Iterable[int]) -> None:
        """Block these links, until each has been healed as often as it was cut."""
        self.cuts += Counter(set(links))

    def heal(self, links: Iterable[int]) -> None:
        self.cuts -= Counter(set(links))

    @abstractmethod
    def backlog_s(self) -> np.ndarray:
        """Return for each node the least airtime that its queued messages need."""

    @abstractmethod
    def seconds_in(self, state: RadioState, node: int | None = None) -> np.ndarray | float:
        """Return how long one node's radio has been in a state, or without a node an array for all."""

    def lost_frames(self) -> dict[LossCause, np.ndarray]:
        """Return each sender's lost frames by cause, or nothing if this link layer does not track causes."""
        return {}
