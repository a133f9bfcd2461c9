"""What all nodes are told before they are put in the field. It costs no messages."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models import Factory, find_model, model_name
from streamtree.models.sensor_ranges import SensorRange
from streamtree.protocol.options import ProtocolOptions, migrated_options
from streamtree.protocol.wire.rows import as_readings

_FORMAT = 1
# Numeric labels must fit a 32-bit float.
_LARGEST_LABEL = float(np.finfo(np.float32).max)
# Under a budget, a heartbeat is sent once in this many bytes of it. It costs a relay about an eighth.
_BUDGET_BYTES_PER_HEARTBEAT = 400
# A name or a label that JSON and TOML can hold.
_Plain = str | bool | int | float


@dataclass(frozen=True, eq=False)
class Deployment:
    """The settings that all nodes of one network have in common. It can be declared without any data.

    Attributes:
        schema: The features, with the values of the categorical ones, and the classes or `regression=True`.
        n_nodes: The number of nodes. They are numbered from 0.
        model: The model that the nodes learn: "tree", "forest", or a subclass of `SharedModel`.
        settings: The model's hyperparameters, such as `{"tau": 0.1, "adaptive": True}`.
        personal: Whether each node corrects the model's predictions by what it learns from its own rows.
        options: The protocols' settings, with the keys of a scenario's `[protocol]` table.
        sink: The node to which `central` sends the rows.
        spectrum: The second largest and the smallest eigenvalue of the matrix of link weights. `consensus`
            accelerates by them.
        rounds: The rounds of averaging in an episode of `consensus`. None chooses them by the spectrum.
        bytes_per_period: The payload that a radio can send in a period. Nodes set their time-outs by it.
        frame_payload_bytes: The payload of one frame. A long message that fails is resent in such pieces.
        frames_collide: Whether frames sent at once can collide. If so, neighbours send at random moments.
        budget: The mean bytes that a node may send in a period, or None for no limit.
        name: Separates this deployment's messages from those of another that is declared alike.
        ranges: For `central-packed`, `sampled` and `gossip`, what each sensor can read, as
            (low, high, whole numbers only, may be missing).
        label_range: The same for a numeric label. It is needed wherever `ranges` are.
        float64_columns: The positions of columns that vary too little for 32-bit floats, such as timestamps.
            A numeric label comes after the features. `central` sends these in eight bytes, not four.

    Examples:
        >>> schema = Schema(("level", "wind"), (None, ("N", "E", "S", "W")), ("dry", "wet"))
        >>> stored = Deployment(schema, n_nodes=12, settings={"tau": 0.1}).to_dict()
        >>> Deployment.from_dict(stored).schema == schema
        True
    """

    schema: Schema
    n_nodes: int
    model: Any = field(default="tree", kw_only=True)
    settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    personal: bool = field(default=True, kw_only=True)
    options: ProtocolOptions = field(default=ProtocolOptions(), kw_only=True)
    sink: int = field(default=0, kw_only=True)
    spectrum: tuple[float, float] = field(default=(0.0, 0.0), kw_only=True)
    rounds: int | None = field(default=None, kw_only=True)
    bytes_per_period: float = field(default=math.inf, kw_only=True)
    frame_payload_bytes: int = field(default=110, kw_only=True)
    frames_collide: bool = field(default=True, kw_only=True)
    budget: float | None = field(default=None, kw_only=True)
    name: str = field(default="", kw_only=True)
    ranges: tuple[SensorRange, ...] | None = field(default=None, kw_only=True)
    label_range: SensorRange | None = field(default=None, kw_only=True)
    float64_columns: tuple[int, ...] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        n_features = len(self.schema.features)
        if len(self.schema.categories) != n_features:
            raise InputError("the schema needs an entry of categories for each feature, None for numbers")
        if self.schema.task is not Task.CLASSIFICATION and self.schema.classes:
            raise InputError("a schema for regression has no classes")
        if self.ranges is not None and len(self.ranges) != n_features:
            raise InputError(f"there are {len(self.ranges)} ranges for {n_features} features")
        if self.ranges is not None:
            object.__setattr__(self, "ranges", tuple(SensorRange(*declared) for declared in self.ranges))
        if self.label_range is not None:
            if self.schema.task is not Task.REGRESSION:
                raise InputError("a label_range is only for regression")
            object.__setattr__(self, "label_range", SensorRange(*self.label_range))
        if not all(0 <= column <= n_features for column in self.float64_columns or ()):
            raise InputError(f"float64_columns must be from 0 to {n_features}, which is the label")
        if not 0 <= self.sink < self.n_nodes:
            raise InputError(f"the sink, {self.sink}, is not one of the {self.n_nodes} nodes")
        if self.budget is not None and not self.budget > 0:
            raise InputError(f"the budget must be above 0 bytes, not {self.budget}")
        if self.schema.task is Task.UNSUPERVISED:
            object.__setattr__(self, "personal", False)  # a correction learns from labels
        object.__setattr__(self, "options", _converted(self.options, ProtocolOptions))
        self._factory  # noqa: B018 (bad settings are refused now, and not when a node starts)

    def to_dict(self) -> dict[str, Any]:
        """Return the deployment in plain types, for JSON or TOML. Keys without a value are left out."""
        schema: Any = self.schema  # its names may be any hashable, and only plain ones can be stored
        stored = {entry.name: getattr(self, entry.name) for entry in fields(self)} | {
            "version": _FORMAT,
            "model": model_name(find_model(self.model)),
            "schema": _StoredSchema(
                tuple(map(_Feature, schema.features, schema.categories)),
                schema.classes,
                regression=schema.task is Task.REGRESSION,
                unsupervised=schema.task is Task.UNSUPERVISED,
            ),
            "settings": {name: value for name, value in self.settings.items() if value is not None},
        }
        return msgspec.to_builtins({key: value for key, value in stored.items() if value not in _UNSET})

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the result of `to_dict`. An unknown key or a bad value raises a `ValueError` that names it."""
        if isinstance(stored.get("options"), Mapping):
            stored = {**stored, "options": migrated_options(stored["options"])}
        values = msgspec.structs.asdict(_converted(stored, _StoredDeployment))
        if (version := values.pop("version")) != _FORMAT:
            raise InputError(f"the deployment has version {version}, and this release reads only {_FORMAT}")
        declared = values.pop("schema")
        names = tuple(feature.name for feature in declared.features)
        categories = tuple(feature.categories for feature in declared.features)
        task = Task.UNSUPERVISED if declared.unsupervised else Task.of(declared.regression)
        return cls(Schema(names, categories, declared.classes, task=task), **values)

    @cached_property
    def _factory(self) -> Factory:
        """Makes blank replicas of the model."""
        return find_model(self.model).factory(self.schema, self.settings)

    def _pooled(self) -> Self:
        """Return a copy for nodes that one thread drives, whose replicas may share memory and work."""
        twin = copy.copy(self)
        vars(twin)["_factory"] = find_model(self.model).factory(self.schema, self.settings, pooled=True)
        return twin

    @cached_property
    def _fingerprints(self) -> dict[type, int]:
        """The fingerprint of each protocol, kept here so that a large network computes it only once."""
        return {}

    @cached_property
    def _numeric_columns(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """The positions of the numeric features, and their names followed by the label's."""
        positions = np.flatnonzero([known is None for known in self.schema.categories])
        return positions, (*(str(self.schema.features[at]) for at in positions), "label")

    @cached_property
    def _heartbeat_periods(self) -> int:
        """The longest that a root stays silent. A small budget lengthens it, to leave room for learning."""
        affordable = 0 if self.budget is None else math.ceil(_BUDGET_BYTES_PER_HEARTBEAT / self.budget)
        return max(self.options.heartbeat_periods, affordable)

    def _ranges_for(self, protocol: str) -> tuple[SensorRange, ...]:
        """Return the features' ranges, or refuse if a range that this protocol needs is not declared."""
        if self.ranges is None:
            raise InputError(f"{protocol} needs a deployment that declares the sensors' ranges")
        if self.schema.task is Task.REGRESSION and self.label_range is None:
            raise InputError(f"in regression, {protocol} needs a deployment that declares a label_range")
        return self.ranges

    def _declared_ranges(self) -> dict[str, Any]:
        """Return the ranges as floats, so that a range compares equal whether it was typed as 1 or 1.0."""
        return {
            "ranges": np.array(self.ranges or (), float).tolist(),
            "label_range": np.array(self.label_range or (), float).tolist(),
        }

    def _as_readings(self, X: np.ndarray) -> np.ndarray:
        """Round features to the precision at which `central` sends them, so all protocols learn the same."""
        return as_readings(X, self.float64_columns or ())

    def _checked_features(self, X: np.ndarray) -> np.ndarray:
        """Check rows against the schema, and convert them for the kernels, which check nothing."""
        X = _kernel_array(X, np.float64)
        if X.ndim != 2 or X.shape[1] != len(self.schema.features):
            raise InputError(f"rows of shape {X.shape} do not fit the schema")
        return X

    def _checked_rows(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Check and convert features and labels, as `_checked_features` does."""
        X = self._checked_features(X)
        y = _kernel_array(y, self.schema.task.label_dtype)
        if y.shape != (len(X),):
            raise InputError(f"rows of shape {X.shape} and labels of shape {y.shape} do not fit the schema")
        if self.schema.task is Task.UNSUPERVISED:
            return X, y
        if self.schema.task is Task.REGRESSION:
            if not (np.abs(y) <= _LARGEST_LABEL).all():
                raise InputError(
                    f"a label must be a number from {-_LARGEST_LABEL:.1e} to {_LARGEST_LABEL:.1e}"
                )
        # Read as unsigned, a negative code is a large one, so one comparison checks both ends.
        elif len(y) and np.maximum.reduce(y.view(np.uint32)) >= len(self.schema.classes):
            raise InputError(f"a label's code must be from 0 to {len(self.schema.classes) - 1}")
        return X, y


_UNSET = (None, math.inf)


class _Feature(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A feature as it is stored. Only a categorical one has categories."""

    name: _Plain
    categories: tuple[_Plain, ...] | None = None


class _StoredSchema(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A schema as it is stored, with names and classes as plain values."""

    features: tuple[_Feature, ...]
    classes: tuple[_Plain, ...] = ()
    regression: bool = False
    unsupervised: bool = False


class _StoredDeployment(msgspec.Struct, forbid_unknown_fields=True):
    """A deployment as it is stored. A field that is unknown or of the wrong type is refused."""

    version: int
    schema: _StoredSchema
    n_nodes: int
    model: str = "tree"
    settings: dict[str, Any] = {}
    personal: bool = True
    options: ProtocolOptions = ProtocolOptions()
    sink: int = 0
    spectrum: tuple[float, float] = (0.0, 0.0)
    rounds: int | None = None
    bytes_per_period: float = math.inf
    frame_payload_bytes: int = 110
    frames_collide: bool = True
    budget: float | None = None
    name: str = ""
    ranges: tuple[SensorRange, ...] | None = None
    label_range: SensorRange | None = None
    float64_columns: tuple[int, ...] | None = None


def _converted(value: Any, kind: type) -> Any:
    """Convert stored values to a msgspec type, or refuse them by name."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"bad deployment: {error}") from None


def _kernel_array(values: Any, dtype: type) -> np.ndarray:
    """Return the values as an aligned, writable and C-contiguous array of this type."""
    # Nearly every array is right already, and `np.require` takes microseconds to find that out.
    if type(values) is np.ndarray and values.dtype == dtype and values.flags.carray:
        return values
    return np.require(values, dtype, ["C", "W", "A", "E"])
