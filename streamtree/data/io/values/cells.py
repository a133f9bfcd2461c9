"""Parsing text cells as numbers, dates or categories.

A column's first block settles its kind, by what most of its cells hold. From then on a cell that does not fit
is refused with its line, so that one bad cell can never turn a column of numbers into categories. Plain
numbers are cast by Arrow in one call. Any other column is dictionary-encoded first, so that each distinct
cell is parsed once.
"""

import logging
from collections.abc import Callable, Hashable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.data.io.values.categories import Categories
from streamtree.data.io.values.dates import DateParser, Refusal, look_like_dates
from streamtree.data.io.values.numbers import (
    ANY_NUMBER,
    NUMBER_WITH_MARK,
    QUANTITY,
    as_number,
    as_numbers,
    decimal_evidence,
    look_like_flagged,
    plain_digits,
)
from streamtree.data.io.values.text import matches, respelled, tidied, without
from streamtree.data.options import ReadOptions

log = logging.getLogger("streamtree")

# How a column is read. Besides "number", "date" and "category":
#   nominal  categorical because the user said so; "NA" in it is a value like any other
#   name     a node's name: "NA" is a name too, but "North" and "north" are one
#   value    a number (True is 1) or a date, whichever the cells show
#   class    a number or a category, whichever the cells show
Kind = Literal["number", "date", "category", "nominal", "name", "value", "class"]
_UNSETTLED = (None, "value", "class")

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", *("-" * n for n in range(3, 9)))
# These could be categories, so they are missing only among numbers and dates. Any letter case counts.
_NO_NUMBER = r"na n/a n.a. nan -nan nat null none <na> \n - -- — . -.- --.- ---.-".split()  # noqa: SIM905
_FEW_VALUES = 12  # a column with no more different values may be a list of codes
_TRIAL_CELLS = 64
ADVICE = "Mend the cell, or pass --missing with its text, or --nominal or --drop with the column"


def look_like_values(cells: pa.Array) -> np.ndarray:
    """Return a mask of the cells that hold a number, a quantity or a date, rather than a word."""
    return matches(plain_digits(cells), f"{ANY_NUMBER}|{QUANTITY}") | look_like_dates(cells)


def is_blank(cell: str) -> bool:
    """Say whether a cell would be missing in a column of numbers."""
    return cell in MISSING or cell.lower() in _NO_NUMBER


class ColumnParser:
    """Reads one column, block after block. Its first values fix its kind, unless that is given."""

    def __init__(self, name: Hashable, options: ReadOptions, kind: Kind | None = None) -> None:
        self.name = name
        self.kind = kind
        self._kind_was_given = kind not in _UNSETTLED
        self._takes_truths = kind == "value"
        self._options = options
        self._missing = ["", *map(str, options.missing), *(() if kind in ("nominal", "name") else MISSING)]
        self._categories = Categories(name, self._missing, options.missing, is_label=kind == "class")
        self.begin_file(None)

    def begin_file(self, usual_mark: str | None) -> None:
        """Forget the last file's decimal mark and date order.

        `usual_mark` is the decimal mark of the new file's other columns, which settles a cell such as 1,234.
        """
        self._usual_mark = usual_mark
        self._mark: str | None = self._options.decimal
        self._dates = DateParser(self._options.date_order, self._options.time_zone)

    def parse(self, cells: pa.Array, where: Callable[[int], str]) -> pa.Array:
        """Return text cells as float64, timestamps or strings, or as nulls while the kind is still unknown.

        `where` gives the place of a row, for the message that refuses its cell.
        """
        if (numbers := self._plain_numbers(cells)) is not None:
            return numbers
        # Each distinct value is looked at once.
        coded = cells.dictionary_encode()
        written = tidied(coded.dictionary)
        values = without(written, self._missing)
        if self._takes_truths:
            values = respelled(values, {"true": "1", "false": "0"})

        def refuse(value: int, problem: str) -> InputError:
            row = pc.index(coded.indices, value).as_py()
            cell = cells[row].as_py()
            return InputError(f"{where(row)}, column {self.name!r}: {cell[:60]!r} {problem}")

        if (debris := pc.starts_with(values, "\0")).true_count:
            problem = "begins with NUL bytes, as a power cut leaves them; see --skip-bad-lines"
            raise refuse(pc.index(debris, True).as_py(), problem)
        doubtful = self.kind == "category" and not self._kind_was_given and len(values) > _FEW_VALUES
        counts = np.bincount(coded.indices.drop_null().to_numpy(), minlength=len(values))
        if self.kind in _UNSETTLED or doubtful:
            self._decide(values, counts, refuse)
        if self.kind == "name" or not (self._kind_was_given or self.kind in ("number", "date")):
            values = self._categories.read(written, counts, refuse)
        if self.kind in _UNSETTLED:
            return pa.nulls(len(cells))
        if self.kind == "number":
            values = self._numbers(plain_digits(without(values, _NO_NUMBER, any_case=True)), refuse)
        elif self.kind == "date":
            seconds = self._dates.seconds(without(values, _NO_NUMBER, any_case=True), refuse)
            values = pa.array(np.round(seconds * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
            values = values.cast(pa.timestamp("us"))
        return values.take(coded.indices)

    def check(self, column: pa.Array, where: Callable[[int], str]) -> pa.Array:
        """Return a column that came with a type, with null for missing values, and as text if nominal."""
        if pa.types.is_floating(column.type):
            column = column.cast(pa.float64())
            if (row := pc.index(pc.is_inf(column), True).as_py()) >= 0:
                raise InputError(f"{where(row)}, column {self.name!r} holds infinity")
            column = pc.if_else(pc.is_nan(column), None, column)
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            column = self._without_fills(column)
        return column.cast(pa.string()) if self.kind in ("category", "nominal", "name") else column

    def _plain_numbers(self, cells: pa.Array) -> pa.Array | None:
        """Cast the cells if all are numbers as a program writes them, which is quick. Else return None."""
        if self.kind not in (*_UNSETTLED, "number") or "," in (self._mark, self._usual_mark):
            return None
        cells = without(pc.ascii_trim_whitespace(cells), [*self._missing, "na"])
        try:
            cells[:_TRIAL_CELLS].cast(pa.float64())  # a cast that fails is slow, so let it fail on a few
            numbers = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        if not pc.all(pc.is_finite(numbers)).as_py():
            return None
        self.kind = "number"
        return self._without_fills(numbers)

    def _decide(self, values: pa.Array, counts: np.ndarray, refuse: Refusal) -> None:
        """Settle the kind by what most cells hold, or refuse a column of text that has turned into numbers.

        `values` are the different cells of a block, and `counts` says how often each comes.
        """
        filled = without(values, _NO_NUMBER, any_case=True).is_valid().to_numpy(zero_copy_only=False)
        if not filled.any():
            # Words such as "none" alone may open a column of either kind.
            return

        def most(which: np.ndarray) -> bool:
            return 2 * counts[which].sum() >= counts[filled].sum() or 2 * which.sum() > filled.sum()

        digits = plain_digits(values)
        numeric = matches(digits, ANY_NUMBER)
        if self.kind == "category":
            if numeric.sum() > _FEW_VALUES and 2 * counts[numeric].sum() > counts[filled].sum():
                raise refuse(int(numeric.argmax()), f"is a number, but the column began as text. {ADVICE}")
        elif self.kind != "class" and not most(numeric) and most(look_like_dates(values)):
            self.kind = "date"
        elif self.kind == "value":
            self.kind = "number"
        elif not (most(numeric) or most(numeric | matches(digits, QUANTITY))):
            self.kind = "category"
        elif _is_code_list(values, counts, numeric, filled & ~numeric):
            self.kind = "category"
            word = values[int((filled & ~numeric).argmax())].as_py()
            log.warning("column %r is read as categories, since it has values such as %r", self.name, word)
        else:
            self.kind = "number"

    def _numbers(self, values: pa.Array, refuse: Refusal) -> pa.Array:
        """Convert `values` to float64. The first block that shows a decimal mark fixes it for the file."""
        if self._mark is None and any((evidence := decimal_evidence(values)).values()):
            self._mark = max(evidence, key=evidence.__getitem__)
            if self._mark == "," and look_like_flagged(values):
                raise refuse(
                    int(matches(values, ",").argmax()),
                    "may be a value and its quality flag, and not one number. Split the column in two, or "
                    "--drop it; if the comma is a decimal mark, pass --decimal ,",
                )
        mark = self._mark or self._usual_mark
        bad = ~matches(values, NUMBER_WITH_MARK[mark or "."]) & values.is_valid().to_numpy(
            zero_copy_only=False
        )
        if bad.any():
            raise refuse(int(bad.argmax()), f"is not a finite number, in a column of numbers. {ADVICE}")
        if mark is None and (unclear := matches(values, ",")).any():
            raise refuse(int(unclear.argmax()), "may have a decimal comma or not; pass --decimal , or .")
        numbers = as_numbers(values, mark or ".")
        if (row := pc.index(pc.is_inf(numbers), True).as_py()) >= 0:
            raise refuse(row, "is too large a number")
        return self._without_fills(numbers)

    def _without_fills(self, numbers: pa.Array) -> pa.Array:
        """Make null the numbers that `--missing` names, however they are spelled: -999.0 as -999."""
        if not self._options.missing:
            return numbers
        named = (as_number(str(word)) for word in self._options.missing if "/" not in str(word))
        fills = pa.array([number for number in named if number is not None], pa.float64())
        return pc.if_else(pc.is_in(numbers.cast(pa.float64(), safe=False), fills), None, numbers)


def _is_code_list(values: pa.Array, counts: np.ndarray, numeric: np.ndarray, words: np.ndarray) -> bool:
    """Say whether these are a few codes, such as 2, 3, 4 and "5more", and not numbers with bad cells."""
    if not words.any() or matches(values, r"^#|\d[.,]\d|(?i:^-?inf)").any():
        return False
    if not numeric.any():
        return len(values) <= _FEW_VALUES
    common = counts[words].min() >= 3 and counts[words].sum() >= 0.05 * counts.sum()
    return bool(common and matches(values, r"\d").sum() <= _FEW_VALUES)
