"""Checking labels and categories against the limits and against a model, and reporting what was read."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.columns import factorize, is_number
from streamtree.data.spelling import UNSEEN, Matcher

log = logging.getLogger("streamtree")

MAX_CLASSES = 5_000
MAX_STREAM_CLASSES = 1_000
MAX_NUMERIC_CLASSES = 100
MAX_CATEGORIES = 100_000
REGRESSION_HINT = "With --regression, simulate and evaluate predict a number."
_FEW_CLASSES = 20  # so few are classes, whatever their values


def log_reading(
    origin: str, n_rows: int, kinds: Iterable[str], n_missing: int, left_out: Mapping[str, int]
) -> None:
    """Say in one line how many rows and columns were read, and what was missing or left out."""
    counts = Counter(kinds)
    columns = " and ".join(f"{count:,} {kind}" for kind, count in sorted(counts.items(), reverse=True))
    parts = [counted(n_rows, "row")]
    parts.append(f"{columns} column{'s' * (counts.total() != 1)}" if counts else "no column but the label")
    parts.append(counted(n_missing, "missing cell"))
    parts += [f"{counted(count, 'row')} left out for lack of a {role}" for role, count in left_out.items()]
    log.info("read %s: %s", origin, ", ".join(parts))


def check_classes(label: Hashable, classes: Sequence[Hashable]) -> None:
    """Refuse a label that is a measurement or an id."""
    if len(classes) <= _FEW_CLASSES:
        return
    fractional = any(isinstance(value, float) and not value.is_integer() for value in classes)
    if fractional or (len(classes) > MAX_NUMERIC_CLASSES and all(map(is_number, classes))):
        raise InputError(
            f"the label, column {label!r}, is continuous: it has the values {listed(classes, 4)}. "
            f"{REGRESSION_HINT} To predict classes, choose another --label or cut this one into ranges; "
            "if these numbers are the codes of classes, name the column as --nominal, or give them as text"
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"the label, column {label!r}, has more than {MAX_CLASSES:,} classes, the limit")


def check_stream_classes(classes: Sequence[Hashable]) -> None:
    """Refuse more classes than a Hoeffding tree can afford, as each leaf counts each class in each bin."""
    if len(classes) > MAX_STREAM_CLASSES:
        raise InputError(f"the label has more than {MAX_STREAM_CLASSES:,} classes, the limit")


def check_categories(name: Hashable, n_categories: int) -> None:
    if n_categories > MAX_CATEGORIES:
        raise InputError(
            f"column {name!r} is past the limit of {MAX_CATEGORIES:,} categories; --drop leaves it out"
        )


def check_test_labels(known: Iterable[Hashable], test: Iterable[Hashable]) -> None:
    """Name test labels that training never had; refuse them if they are on most rows."""
    classes = factorize(known).values
    coded = factorize(test)
    seen = set(classes)
    unseen = [label for label in coded.values if label not in seen]
    if not unseen:
        return
    n_rows = int(coded.recode([label not in seen for label in coded.values], False).sum())
    message = (
        f"{n_rows:,} of {len(coded.codes):,} test rows have labels that training never had: "
        f"{listed(unseen)} (it had {listed(classes)})"
    )
    if 2 * n_rows > len(coded.codes):
        raise InputError(message)
    log.warning("%s; they count as wrong", message)


def warn_of_unseen(columns: Mapping[Any, Any], categories: Mapping[Any, Sequence[Hashable] | None]) -> None:
    """Count and name the values of each column that are none of the `categories` that a model knows."""
    for name, known in categories.items():
        if not known:
            continue
        coded = factorize(columns[name])
        matcher = Matcher(known)
        counts = np.bincount(coded.codes[coded.codes >= 0], minlength=len(coded.values)).tolist()
        pairs = zip(coded.values, counts, strict=True)
        if unseen := Counter({value: count for value, count in pairs if matcher.code_of(value) == UNSEEN}):
            log.warning(
                "column %r: %s of %s have values that the model does not know: %s (it knows %s)",
                name,
                f"{unseen.total():,}",
                counted(len(coded.codes), "row"),
                listed(value for value, _ in unseen.most_common()),
                listed(known),
            )


def respell_labels(known: Iterable[Hashable], test: np.ndarray) -> np.ndarray:
    """Return the test labels, spelled as in training where they differ only in case or a final dot."""
    classes = factorize(known).values
    coded = factorize(test)
    codes = map(Matcher(classes).code_of, coded.values)
    labels = [old if code == UNSEEN else classes[code] for old, code in zip(coded.values, codes, strict=True)]
    changed = {old: new for old, new in zip(coded.values, labels, strict=True) if old != new}
    if not changed:
        return test
    log.warning("training never had the labels %s: taken as %s", listed(changed), listed(changed.values()))
    return label_array(labels)[coded.codes]


def label_array(labels: Sequence[Hashable]) -> np.ndarray:
    """Return the labels as an array: numeric if all are of one numeric type, and otherwise of objects."""
    plain = len({type(label) for label in labels}) == 1 and isinstance(labels[0], int | float)
    return np.array(labels) if plain else np.fromiter(labels, object)
