"""`SharedModel`: the boundary between protocols and models.

Every node holds a *replica* of the model. The replicas stay alike through this cycle:

1. Each replica counts its own node's rows (`observe`).
2. The protocol asks each replica for a summary of its counts (`summarise`), and adds the summaries up. The
   model's `codec` does the adding and the encoding.
3. At one node, the model's `decider` turns the sum into an update, and plans the next collection.
4. Every replica applies the update (`apply`). One that missed it fetches a `snapshot`, and calls `restore`.

A protocol moves summaries and updates without looking inside them. So a new model needs no change to a
protocol, and a new protocol needs no change to a model.

`SharedModel` implements the whole cycle for a model whose statistics are one array that adds up over rows.
The tree and the forest override it, because they collect and change one leaf at a time.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.models.decider import Decider, Decision, Pace, Plan
from streamtree.models.messages import Opaque, Snapshot, Update, Version, decoder_for, encode
from streamtree.models.replicas import Replicas
from streamtree.models.summary import Codec, Summary, pack_numbers, unpack_numbers

# By default, the totals are sent anew each time that the rows have grown by about this share.
_GROWTH_SHARE = 0.1

_decode_bytes = decoder_for(bytes)
_decode_one_change = decoder_for(tuple[bytes])


class Structure(NamedTuple):
    """A model's shape, by which a report tells whether nodes agree."""

    digest: bytes  # equal for two replicas that have the same shape
    n_leaves: int


class RowAccount(NamedTuple):
    """Where the rows are that a replica has counted. The three numbers add up to all of them."""

    held: int  # in the parts that are in use
    retired: int = 0  # in parts that an update has since replaced
    discarded: int = 0  # in parts of a version that lost to another


class Alarm(Protocol):
    """Watches one node's own rows for news that should not wait for the next planned collection.

    It may also have an attribute `calm_rows`: `take` will not return True until the node has observed that
    many more rows, or its model has changed. A simulation then saves the calls in between.
    """

    def take(self, n_nodes: int) -> bool:
        """Return whether there is news, in a network of this size. The same news is reported only once."""


class SharedModel(ABC):
    """One node's replica of a model that many nodes learn together.

    A subclass writes two methods: `statistics` says what to count of some rows, and `predict` uses
    `self.totals`, which is the sum of those statistics over the network. All other methods have defaults.
    A model with hyperparameters takes them as keyword arguments of `__init__`, after the schema.

    `X` is a matrix of floats, in which NaN is missing and a category is its code. `y` holds class codes, or
    numbers in regression. A model that needs no labels ignores `y`, and predicts a score.

    Attributes:
        schema: The features, and the classes if there are any.
        version: Identifies what this replica shares with the others. `apply` and `restore` change it.
        alarm: Optional. Its `take(n_nodes)` is called once a period, and True brings a collection forward.

    Examples:
        >>> class MeanLabel(SharedModel):
        ...     def statistics(self, X, y, weights):
        ...         return np.array([weights.sum(), weights @ y])
        ...
        ...     def predict(self, X):
        ...         rows, total = self.totals
        ...         return np.full(len(X), total / rows if rows else np.nan)
        >>> model = MeanLabel(Schema(features=("wind",), categories=(None,), regression=True))
        >>> _ = model.learn_alone(np.array([[3.0], [5.0]]), np.array([10.0, 20.0]))
        >>> model.predict(np.array([[4.0]])).tolist()
        [15.0]
    """

    version = Version()
    alarm: Alarm | None = None
    _n_rows = 0.0  # the weight of the rows in `_own_statistics`
    _n_summarised_rows = 0.0

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    # What a model must say for itself.

    def statistics(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return an array that summarises some rows, each counted by its weight.

        Its shape must always be the same, for no rows too. The statistics of two sets of rows must add up to
        those of both together. Only a model that overrides the whole cycle can do without this method.
        """
        raise NotImplementedError(f"{type(self).__name__} must define statistics(X, y, weights)")

    @abstractmethod
    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return a prediction for each row, without changing anything. -1 or NaN is no prediction."""

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return a matrix of class probabilities, in which a row of zeros is no prediction.

        A node's own correction builds on these. By default, the predicted class has probability 1.
        """
        return (self.predict(X)[:, None] == np.arange(len(self.schema.classes))).astype(float)

    @cached_property
    def totals(self) -> np.ndarray:
        """The network's summed `statistics`, as of the last update. They start as zeros.

        Under `consensus` they are an estimate, so a count can be fractional or slightly negative.
        """
        return np.zeros_like(self._own_statistics)

    # A node's own rows.

    def observe(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        count: bool = True,
        adapt: bool = True,
    ) -> np.ndarray:
        """Take in some rows, and return what was predicted for each before it was learned.

        Args:
            X: The features.
            y: The labels.
            weights: The weight of each row. None gives each a weight of 1.
            count: Whether the rows go into this replica's summaries. They do not if another node counts them.
            adapt: Whether they are this node's own rows, to which it may adapt its predictions. By default
                a replica does not adapt. For other nodes' rows, the predictions are not used.
        """
        predicted = self.predict(X)
        if count:
            self._own_statistics += self._checked_statistics(X, y, weights)
            self._n_rows += len(y) if weights is None else weights.sum()
        return predicted

    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Learn some rows at once, without the network, and return what was predicted for each before."""
        predicted = self.predict(X)
        self.totals = self.totals + self._checked_statistics(X, y, None)
        return predicted

    @property
    def class_factors(self) -> np.ndarray | None:
        """The weight of each class, or None if all classes matter alike."""
        return None

    # Sharing.

    @property
    def keys(self) -> Sequence[int]:
        """The keys of the model's parts, in an order on which replicas of one version agree."""
        return (0,)

    @cached_property
    def codec(self) -> Codec:
        """Adds up this model's summaries, and encodes them."""
        return Codec(part_size=1 + self._own_statistics.size)

    @cached_property
    def decider(self) -> Decider:
        """Turns the sum of the network's summaries into an update for this replica's version."""
        return _TotalsDecider(self)

    def summarise(self, keys: Sequence[int]) -> Summary:
        """Return a copy of this node's counts, with the statistics of these parts."""
        tallies = np.array([self._n_rows, self._n_rows - self._n_summarised_rows])
        self._n_summarised_rows = self._n_rows
        part = np.append(self._n_rows, self._own_statistics)
        return Summary(tuple(keys), tallies, np.tile(part, (len(keys), 1)))

    def apply(self, update: Update) -> None:
        """Make the changes of an update to this version, which `decider.check` has accepted."""
        if not update.is_empty:
            self.totals = self._totals_in(update)
            self.version = self.version.after(update)

    def snapshot(self) -> Snapshot:
        """Return everything that a replica of another version needs to take this version."""
        return Snapshot(self.version, Opaque(encode(pack_numbers(self.totals))))

    def restore(self, snapshot: Snapshot) -> None:
        """Take another version, and keep this node's own counts. A bad snapshot raises `MalformedMessage`."""
        self.totals = self._unpacked(_decode_bytes(bytes(snapshot.state)))
        self.version = snapshot.version

    # For hosts and reports.

    @classmethod
    def factory(cls, schema: Schema, settings: Mapping[str, Any], pooled: bool = False) -> "Factory":
        """Check the settings, and return what makes blank replicas.

        If `pooled`, one thread drives all the replicas, so they may share memory and work.
        """
        return Factory(cls, schema, _with_defaults(cls, settings))

    def state(self) -> dict[str, Any]:
        """Return everything that this replica needs after a restart, as plain values and arrays."""
        own = {"statistics": self._own_statistics.copy(), "rows": float(self._n_rows)}
        return {"version": self.version._asdict(), "totals": self.totals.copy(), **own}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make a blank replica into the one whose `state` this is."""
        self.version = Version(**state["version"])
        self.totals = np.array(state["totals"])
        self._own_statistics[...] = state["statistics"]
        self._n_rows = self._n_summarised_rows = state["rows"]

    def structure(self) -> Structure:
        """Return the model's shape. This must be cheap, as a simulation asks every node in every period."""
        return Structure(encode(self.version), n_leaves=1)

    def estimator(self) -> Any:
        """Return the object that users get in `result.trees`. By default it is the replica itself."""
        return self

    @property
    def account(self) -> RowAccount:
        """Where the rows are that this replica has counted."""
        return RowAccount(round(self._n_rows))

    @cached_property
    def _own_statistics(self) -> np.ndarray:
        no_rows = np.empty((0, len(self.schema.features)))
        return np.zeros(np.shape(self.statistics(no_rows, self.schema.task.no_labels(0), np.empty(0))))

    def _checked_statistics(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        statistics = np.asarray(self.statistics(X, y, np.ones(len(y)) if weights is None else weights))
        if statistics.shape != self.totals.shape:
            raise InputError(
                f"{type(self).__name__}.statistics must always return the same shape, but it returned "
                f"{self.totals.shape} for no rows and {statistics.shape} for {len(y)}"
            )
        if not np.isfinite(statistics).all():
            raise InputError(
                f"{type(self).__name__}.statistics returned NaN or infinity; a missing reading is NaN in X"
            )
        return statistics

    def _totals_in(self, update: Update) -> np.ndarray:
        return self._unpacked(*_decode_one_change(bytes(update.changes)))

    def _unpacked(self, packed: bytes) -> np.ndarray:
        return unpack_numbers(packed, self.totals.size).reshape(self.totals.shape)


class _TotalsDecider(Decider):
    """The default decider. Its update is the network's totals, at gaps that grow with the network's age.

    A version's `rows` are those behind its totals, so totals never replace others that cover more rows.
    """

    def __init__(self, model: SharedModel) -> None:
        self._model = model

    def due_keys(self, totals: Summary | None = None) -> list[int]:
        rows = self._model.account.held if totals is None else self._model.codec.rows_in(totals).sum()
        return [0] if rows > (1 + _GROWTH_SHARE) * self._model.version.rows else []

    def decide(self, totals: Summary, period: int, pace: Pace) -> Decision:
        version = self._model.version
        new_rows = max(round(self._model.codec.rows_in(totals).sum()) - version.rows, 0)
        changes = [pack_numbers(totals.statistics[0, 1:])] if new_rows else []
        wait_periods = max(1 + int(_GROWTH_SHARE * period) * pace.lazy, pace.least_wait_periods)
        return Decision(Update.of(version, period, new_rows, changes), {}, Plan(period + wait_periods, (0,)))

    def check(self, update: Update) -> None:
        if not update.is_empty:
            self._model._totals_in(update)


class Factory:
    """Makes blank replicas of one deployment's model. Subclass it if they can share memory or work.

    Attributes:
        settings: All of the model's settings, with the defaults filled in.
    """

    def __init__(self, kind: type[SharedModel], schema: Schema, settings: Mapping[str, Any]) -> None:
        self._kind = kind
        self._schema = schema
        self.settings = dict(settings)

    def __call__(self) -> SharedModel:
        """Return a blank replica."""
        return self._kind(self._schema, **self.settings)

    def lone(self, state: Mapping[str, Any] | None = None) -> SharedModel:
        """Return a blank model for a node's correction to teach alone, or one that can load this `state`."""
        return self()

    def agreed_settings(self) -> dict[str, Any]:
        """Return the settings that change the meaning of summaries and updates. By default, all do."""
        return self.settings

    def expected_bytes(self, n_rows: int, n_own_rows: int) -> float:
        """Estimate one replica's memory, once the network and its own node have seen this many rows."""
        return 2 * self().totals.nbytes

    def together(self, replicas: Sequence[Any]) -> Replicas:
        """Return an object that passes rows to many of this factory's replicas in one call."""
        return Replicas(replicas, self._schema.task)


def _with_defaults(kind: type[SharedModel], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Check settings against a model's constructor, and fill in the defaults of the others."""
    if inspect.isabstract(kind):
        raise InputError(f"{kind.__name__} must define predict(X)")
    parameters = list(inspect.signature(kind).parameters.values())[1:]
    defaults = {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    # A scenario always says whether it is `adaptive`, which not every model can be.
    given = {
        name: value for name, value in settings.items() if name in defaults or name != "adaptive" or value
    }
    if unknown := [name for name in given if name not in defaults]:
        known = ", ".join(defaults) or "none"
        raise InputError(f"bad setting: {kind.__name__} has no setting `{unknown[0]}`; it has {known}")
    if missing := [name for name, value in (defaults | given).items() if value is inspect.Parameter.empty]:
        raise InputError(f"bad setting: {kind.__name__} needs a value for `{missing[0]}`")
    return defaults | given
