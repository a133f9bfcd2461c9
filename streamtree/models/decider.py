"""How a model turns the network's summed statistics into an update, and plans the next collection."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from streamtree.models.messages import Snapshot, Update
from streamtree.models.summary import Summary


class Plan(NamedTuple):
    """The period of the next collection, and the parts whose statistics it should collect."""

    period: int
    keys: tuple[int, ...]


class Pace(NamedTuple):
    """How often a protocol can afford to collect.

    Attributes:
        lazy: Whether it collects only when the plan says so. Otherwise it collects in every period.
        longest_wait_periods: The usual limit on the time between two collections.
        least_wait_periods: The wait that the nodes' byte budgets need. It overrules the longest.
        alarmed: Whether some node has raised an alarm since the last collection.
        hoeffding_only: Whether a tree must split by the Hoeffding rule alone, as in the consensus paper.
    """

    lazy: bool
    longest_wait_periods: int
    least_wait_periods: int = 0
    alarmed: bool = False
    hoeffding_only: bool = False


class Room(NamedTuple):
    """The limits that a mote's fixed memory puts on the model and on messages.

    Attributes:
        leaves: The leaves of the tree.
        tree_bytes: The bytes of its splits, predictors and trunk, as they travel.
        counting_leaves: The leaves that have statistics. The others must rest.
        poll_leaves: The leaves whose statistics are collected at once.
        message_bytes: The bytes of one message, such as an update.
    """

    leaves: int
    tree_bytes: int
    counting_leaves: int
    poll_leaves: int
    message_bytes: int


class Decision(NamedTuple):
    """The outcome of one collection.

    Attributes:
        update: The changes that every replica will apply. It may be empty.
        due_rows: For some parts, the number of rows at which each should next be checked.
        plan: The next collection.
    """

    update: Update
    due_rows: dict[int, int]
    plan: Plan


class Decider(ABC):
    """Decides how one replica's model changes. Any node may be asked to, so every replica can make one."""

    @abstractmethod
    def due_keys(self, totals: Summary | None = None) -> list[int]:
        """Return the parts that have enough rows for a check, in `totals` or else in the node's counts."""

    @abstractmethod
    def decide(self, totals: Summary, period: int, pace: Pace) -> Decision:
        """Check the parts in `totals`, and plan the next collection. The replica itself must not change."""

    @abstractmethod
    def check(self, update: Update) -> None:
        """Raise `MalformedMessage` if another node's update could not be applied to this replica."""

    def reschedule(self, due_rows: Mapping[int, int]) -> None:  # noqa: B027
        """Remember a decision's `due_rows`, once its update has been applied. By default, do nothing."""

    def fit(self, room: Room, period: int) -> Snapshot | None:
        """Keep the model within a room from now on. If it is too large, return a version that fits."""
        return None

    def monitor(self, totals: Summary) -> None:  # noqa: B027
        """Take note of totals on which another node decides. By default, do nothing."""
