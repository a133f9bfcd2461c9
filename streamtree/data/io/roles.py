"""The roles that the user gives to a source's columns: label, node, time, feature or dropped."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamtree._errors import InputError
from streamtree.data.io.node_names import JOINED
from streamtree.data.io.values.cells import Kind
from streamtree.data.task import Task

# The column that is added for `node_from_file`. No feature has this name.
FILE = "(file)"


@dataclass(frozen=True)
class Roles:
    """Columns as the user named them. `node`, `time` and `drop` may each be one column or several."""

    labelled: bool = True  # if so and `label` is None, the last column is the label
    label: Hashable | None = None
    regression: bool = False  # the user's keyword; see `task`
    anomalies: bool = False  # whether the rows are for an anomaly detector, and any label only scores it
    node: Any = None  # several columns move to `node_columns`, and this becomes `JOINED`
    node_columns: tuple[Hashable, ...] = ()
    time: Any = ()  # the columns that together make a row's time
    find_times: bool = False  # with no `time`, whether to pass on the columns that look like times
    drop: Any = ()
    node_from_file: bool = False
    pivot: Sequence[Hashable] | None = None  # a long table's column of names, and its column of values
    keep_unlabelled: bool = False  # whether a row may lack its label
    label_is_reading: bool = False  # in a forecast the label is a feature too, so none other is needed
    # If given, the only features, under the names that they are to have; None lets the cells decide the kind.
    features: Mapping[Hashable, Kind | None] | None = None
    text: Sequence[Hashable] = ()  # features that are left as they were written

    def __post_init__(self) -> None:
        object.__setattr__(self, "time", _several(self.time))
        object.__setattr__(self, "drop", _several(self.drop))
        nodes = _several(self.node)
        if len(nodes) > 1:
            object.__setattr__(self, "node_columns", nodes)
        object.__setattr__(self, "node", JOINED if self.node_columns else next(iter(nodes), None))
        if self.node_from_file and self.node is not None:
            raise InputError("the nodes come from --node or from --node-from-file, not from both")
        if self.anomalies and self.regression:
            raise InputError("--anomalies predicts no label, so it does not go with --regression")
        if self.pivot is not None and len(_several(self.pivot)) != 2:
            raise InputError(f"pivot takes a column of names and a column of values, not {self.pivot!r}")

    @property
    def task(self) -> Task:
        return Task.of(self.regression)

    @property
    def node_column(self) -> Hashable | None:
        return FILE if self.node_from_file else self.node

    @property
    def wanted(self) -> list[str]:
        """The names that the header must have. A long table's quantities are cells, so they are left out."""
        others = self.pivot or (self.label, *self.drop, *self.text, *(self.features or ()))
        nodes = self.node_columns or (self.node,)
        return [str(name) for name in (*nodes, *self.time, *others) if name is not None]


def _several(columns: Any) -> tuple[Hashable, ...]:
    if columns is None:
        return ()
    return (columns,) if isinstance(columns, str) or not isinstance(columns, Iterable) else tuple(columns)
