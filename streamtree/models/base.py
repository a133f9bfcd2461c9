"""The boundary between protocols and models.

A protocol moves *summaries* toward a node that decides, and *updates* back from it. What they mean is
the model's business. So a new model needs no change to a protocol, and a new protocol none to a model.

A model has *parts*, which are collected and decided on one by one: a tree's parts are its leaves, and
a running mean has just one. A part's *key* is an integer that names it alike at every node.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamtree.data.rows import Schema
from streamtree.models.messages import Snapshot, Update, Version, decoder_for, encode


class Summary(NamedTuple):
    """What some rows have told a model, in a form that adds up over nodes.

    `tallies` are cheap, and cover the whole model. They begin with the rows in each of its parts, in the
    order of `SharedModel.keys`, and end with the rows that are new since the last summary. A model may put
    counts of its own in between. `statistics` are dear, and cover only the parts in `keys`.
    """

    keys: tuple[int, ...]
    tallies: np.ndarray
    statistics: np.ndarray  # a row for each key

    @property
    def new_rows(self) -> float:
        return self.tallies[-1]

    def zeros(self) -> "Summary":
        """The summary of no rows, in the same shape."""
        return Summary(self.keys, np.zeros(self.tallies.shape), np.zeros(self.statistics.shape))

    def copy(self) -> "Summary":
        return Summary(self.keys, self.tallies.copy(), self.statistics.copy())

    def without_tallies(self) -> "Summary":
        """A view that also makes sense to a node whose model has other parts."""
        return self._replace(tallies=np.zeros(0))

    def narrowed(self, keys: Sequence[int]) -> "Summary":
        """The same tallies, with the statistics of only some parts."""
        place_of = {key: place for place, key in enumerate(self.keys)}
        return Summary(tuple(keys), self.tallies, self.statistics[[place_of[key] for key in keys]])

    def part(self, place: int) -> "Summary":
        """A view of one part's statistics."""
        span = slice(place, place + 1)
        return Summary(self.keys[span], np.zeros(0), self.statistics[span])


class Plan(NamedTuple):
    """When to collect next, and which parts' statistics."""

    period: int
    keys: tuple[int, ...]


class Pace(NamedTuple):
    """How often a protocol can afford to collect."""

    lazy: bool  # only when a part is due; otherwise in every period
    longest_wait_periods: int
    least_wait_periods: int = 0  # what a budget demands; it overrules the longest
    alarmed: bool = False  # some node's errors have risen since the last collection


class Decision(NamedTuple):
    """What a model makes of the network's summary. It takes effect by `apply` and `reschedule`."""

    update: Update
    due_rows: dict[int, int]  # for the parts that it speaks of, the rows that each needs for its next check
    plan: Plan


class Structure(NamedTuple):
    """A model's shape, for telling whether nodes agree."""

    digest: bytes  # equal for models that part the rows alike
    n_leaves: int


class RowAccount(NamedTuple):
    """Where the rows are that a node has counted."""

    held: int  # in the parts that are in use
    retired: int  # in parts that an update has since replaced
    discarded: int  # in parts of a version that lost to another


class SharedModel(ABC):
    """One node's replica of a model that many nodes keep, with the counts of that node's own rows.

    What the replicas share changes only by `apply` and `restore`, so replicas of one version agree on it.
    Rows have been checked: X is float64 and C-contiguous, and fits the schema, as does y.
    """

    version = Version()

    @classmethod
    @abstractmethod
    def factory(cls, schema: Schema, settings: Mapping[str, Any]) -> Callable[[], Self]:
        """Check the settings, and return what makes blank replicas. They may share all that never changes."""

    @classmethod
    def pooled_factory(cls, schema: Schema, settings: Mapping[str, Any]) -> Callable[[], Self]:
        """The same for replicas that one thread drives. They behave alike, but may share memory and work."""
        return cls.factory(schema, settings)

    @classmethod
    def agreed_settings(cls, schema: Schema, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that change the meaning of summaries and updates, with defaults filled in."""
        return {name: value for name, value in settings.items() if value is not None}

    @classmethod
    def together(cls, replicas: Sequence[Self]) -> "Replicas":
        """What works on all of these at once. Meanwhile none may learn alone."""
        return Replicas(replicas)

    # A node's own rows.

    @abstractmethod
    def predict(self, X: np.ndarray) -> np.ndarray:
        """A prediction for each row. It changes nothing."""

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """A classifier's probabilities, rows by classes, all 0 where it has none. It changes nothing."""
        raise NotImplementedError(f"{type(self).__name__} gives no class probabilities")

    def misses(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each row, whether the model gets its class wrong, or its number by more than the average."""
        predicted = self.predict(X)
        if y.dtype.kind != "f":
            return predicted != y
        errors = np.abs(predicted - y)
        return ~(errors * len(errors) <= errors.sum())

    def class_factors(self) -> np.ndarray | None:
        """How much each class matters, or None if all matter alike."""
        return None

    @abstractmethod
    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Predict each row and then learn it, deciding by these rows alone. This shares nothing."""

    @abstractmethod
    def observe(self, X: np.ndarray, y: np.ndarray, *, count: bool = True) -> np.ndarray:
        """Predict each row, then adapt this replica's predictions to it and, if asked, count it."""

    @abstractmethod
    def count(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Count rows for the next summary, each once or by its weight, and do no more with them."""

    @property
    def can_alarm(self) -> bool:
        """Whether `take_alarm` is ever true."""
        return False

    def take_alarm(self, least_log_odds: float) -> bool:
        """Whether this node's errors have risen, by so much evidence. Each rise is told once."""
        return False

    # Summaries.

    @property
    @abstractmethod
    def keys(self) -> Sequence[int]:
        """Those of all parts, in an order that replicas of one version agree on."""

    @abstractmethod
    def summarise(self, keys: Sequence[int]) -> Summary:
        """A copy of this node's counts. It starts the tally of new rows afresh."""

    def focus(self, keys: Sequence[int]) -> bytes:
        """At a node that has been deciding: what it no longer needs of these parts. Empty asks for all."""
        return b""

    def apply_focus(self, summary: Summary, focus: bytes) -> None:  # noqa: B027 (only with a `focus`)
        """Make a summary cheaper to send, by leaving out what the deciding node no longer needs."""

    @abstractmethod
    def merge(self, target: Summary, other: Summary, factor: float = 1.0) -> None:
        """Add `factor` times another summary of the same shape. The order of merges does not matter."""

    def merge_common(
        self, target: Summary, other: Summary, factor: float, among: Container[int] | None = None
    ) -> None:
        """`merge` for summaries that may cover different parts: only those that both have are added."""
        if other.keys == target.keys and among in (None, target.keys):
            self.merge(target, other, factor)
            return
        np.add(target.tallies, factor * other.tallies, out=target.tallies)
        their_place = {key: place for place, key in enumerate(other.keys) if among is None or key in among}
        for place, key in enumerate(target.keys):
            if key in their_place:
                self.merge(target.part(place), other.part(their_place[key]), factor)

    @abstractmethod
    def scale_to_totals(self, mean: Summary, n_nodes: int) -> None:
        """Turn an estimate of the nodes' mean summary into one of their sum, fit to decide on."""

    @abstractmethod
    def rows_in(self, summary: Summary) -> np.ndarray:
        """The rows behind each part's statistics."""

    def rows_by_class(self, summary: Summary) -> np.ndarray | None:
        """The rows of each class behind all its statistics, or None if the model does not count classes."""
        return None

    @abstractmethod
    def encode_counts(self, summary: Summary) -> bytes:
        """A sum of nodes' summaries. Counts arrive exactly, and sums of real numbers may be rounded."""

    @abstractmethod
    def decode_counts(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        """The reverse of `encode_counts`."""

    @abstractmethod
    def encode_change(self, change: Summary, level: Summary, rounding: float) -> bytes:
        """A change in a node's estimate of the mean summary, which is now about `level`.

        It may be rounded, to steps of `rounding` times the sampling noise in `level`, and then `change`
        itself is rounded too, to just what hearers will read. With 0 it keeps at least 32-bit floats.
        """

    @abstractmethod
    def decode_change(
        self, payload: bytes, keys: tuple[int, ...], n_tallies: int, rounding: float
    ) -> Summary:
        """The reverse of `encode_change`. Hearers may share the result, so none may change it."""

    # Deciding.

    @abstractmethod
    def due_keys(self, totals: Summary | None = None) -> list[int]:
        """The parts that have enough rows for a check: in `totals`, or else by this node's own counts."""

    @abstractmethod
    def decide(self, totals: Summary, period: int, pace: Pace) -> Decision:
        """Check the parts whose statistics are in `totals`, and plan the next collection."""

    def monitor(self, totals: Summary) -> None:  # noqa: B027 (most models have nothing to do here)
        """Take note of totals that another node decides on, since this one may have to decide next."""

    @abstractmethod
    def reschedule(self, due_rows: Mapping[int, int]) -> None:
        """Keep a decision's schedule of checks, once its update has been applied."""

    # Staying in step.

    def check(self, update: Update) -> None:  # noqa: B027 (a model may take any update that decodes)
        """Raise `MalformedMessage` if an update whose base is this version could not be applied."""

    @abstractmethod
    def apply(self, update: Update) -> None:
        """Make the changes of an update whose base is this version, and take `version.after(update)`."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """All that a replica of another version needs to take this one."""

    @abstractmethod
    def restore(self, snapshot: Snapshot) -> None:
        """Take another version, and keep this node's own counts in the parts that both have."""

    # Over a restart.

    def state(self) -> dict[str, Any]:
        """All that this replica needs to go on, in plain values and arrays. It is a stored format.

        As it stands it is the snapshot alone, so a restart loses the node's own counts.
        """
        return {"snapshot": encode(self.snapshot())}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make a blank replica the one that gave `state`."""
        self.restore(decoder_for(Snapshot)(state["snapshot"]))

    # Looking from outside.

    @abstractmethod
    def structure(self) -> Structure:
        """Cheap while the model is unchanged, as a simulator asks every node in every period."""

    @abstractmethod
    def own_rows(self) -> dict[int, int]:
        """The rows that this node has counted in each part."""

    @abstractmethod
    def account(self) -> RowAccount:
        """Its three numbers add up to all the rows that this replica has counted."""

    @abstractmethod
    def expected_bytes(self, n_rows: int, n_own_rows: int) -> float:
        """About the memory that a replica does not share, once the network and its node have had so many."""

    @abstractmethod
    def estimator(self) -> Any:
        """The model under its usual public class, to predict with and to save."""


class Replicas:
    """Many nodes' replicas, which take their rows in one call. A model may do that faster, and no otherwise.

    A row's *owner* is the place of its replica among them. Each owner's rows lie together, in their order.
    There is at least one row.
    """

    def __init__(self, replicas: Sequence[SharedModel]) -> None:
        self._replicas = replicas

    def predict(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        return np.concatenate([self._replicas[owner].predict(X[rows]) for owner, rows in runs_of(owners)])

    def predict_proba(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        runs = runs_of(owners)
        return np.concatenate([self._replicas[owner].predict_proba(X[rows]) for owner, rows in runs])

    def observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool = True) -> np.ndarray:
        return np.concatenate(
            [self._replicas[owner].observe(X[rows], y[rows], count=count) for owner, rows in runs_of(owners)]
        )


def runs_of(owners: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each owner, and its rows."""
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    bounds = [*starts.tolist(), len(owners)]
    return zip(owners[starts].tolist(), map(slice, bounds, bounds[1:]), strict=True)
