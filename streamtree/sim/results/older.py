"""Migrate the results of earlier releases: the columns and tables that they lack are loaded as blanks."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from streamtree.sim.radio.link_layer import LossCause, RadioState

_TEXT = pa.string()
_COUNT = pa.int64()
_NUMBER = pa.float64()
_COUNTS = {"unpredicted": _COUNT, "shared_correct": _COUNT, "shared_absolute_error": _NUMBER}
_RATES = {"shared_accuracy": _NUMBER, "shared_mae": _NUMBER}
_RADIO = {
    "lifetime_days": _NUMBER,
    "processor_j": _NUMBER,
    **{f"{state.value}_j": _NUMBER for state in RadioState if state != RadioState.OFF},
    **{f"lost_{cause.value}": _COUNT for cause in LossCause},
}
_SCORES = (
    "macro_f1",
    "global_macro_f1",
    "majority_accuracy",
    "majority_macro_f1",
    "repeat_accuracy",
    "repeat_macro_f1",
    "unlabelled_accuracy",
    "newcomer_accuracy",
    "healthy_accuracy",
    "healthy_shared_accuracy",
)
_ERRORS = ("unlabelled_mae", "newcomer_mae", "healthy_mae", "healthy_shared_mae")
_ONLY_FOR_CLASSES = {*_SCORES, "shared_correct", "shared_accuracy"}
_ONLY_FOR_NUMBERS = {"shared_absolute_error", "shared_mae", *_ERRORS}

# By table. A column that is added to a result needs an entry here.
_LATER_COLUMNS = {
    "history": _COUNTS,
    "periods": _COUNTS | _RATES | {"start": pa.timestamp("ms")},
    "summary": _COUNTS
    | _RATES
    | dict.fromkeys((*_SCORES, *_ERRORS), _NUMBER)
    | dict.fromkeys(("unlabelled_nodes", "nodes_without_predictions", "rows_held_back"), _COUNT)
    | _RADIO,
    "nodes": _COUNTS
    | _RATES
    | _RADIO
    | dict.fromkeys(("on_mains", "unlabelled", "never_predicted"), pa.bool_())
    | {"joined": _COUNT, "rows_held_back": _COUNT}
    | {f"{state.value}_s": _NUMBER for state in RadioState},
}
_LATER_TABLES = {
    "classes": {"label": _TEXT, "rows": _COUNT, "precision": _NUMBER, "recall": _NUMBER, "f1": _NUMBER},
    "confusion": {"label": _TEXT, "predicted": _TEXT, "rows": _COUNT},
    "predictions": {"row": _COUNT, "period": pa.int32(), "node": _TEXT, "label": _TEXT, "predicted": _TEXT},
}
LATER_TABLES = tuple(_LATER_TABLES)


def empty_table(name: str) -> pa.Table:
    """Return one of `LATER_TABLES`, with its columns and no rows."""
    return pa.schema({"protocol": _TEXT} | _LATER_TABLES[name]).empty_table()


def tables_in(folder: Path, names: Sequence[str]) -> list[str]:
    """Return the tables to read from a folder of format 1, in which the later tables are optional."""
    return [name for name in names if name not in LATER_TABLES or (folder / f"{name}.parquet").exists()]


def with_later_columns(name: str, table: pa.Table) -> pa.Table:
    """Return the stored table of that name, with a column of nulls for each that it lacks."""
    if "alarms" in table.column_names:
        return table  # no earlier release looked for anomalies
    is_regression = "absolute_error" in table.column_names
    of_other_task = _ONLY_FOR_CLASSES if is_regression else _ONLY_FOR_NUMBERS
    for column, kind in _LATER_COLUMNS.get(name, {}).items():
        if column not in table.column_names and column not in of_other_task:
            table = table.append_column(column, pa.nulls(len(table), kind))
    return table
