"""Numbers as people spell them: with either decimal mark, grouped digits, or as fractions."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from streamtree.data.io.values.text import matches, mend_unicode


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+"
    return rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"


NUMBER_WITH_MARK = {".": _number_pattern(".", thousands=","), ",": _number_pattern(",", thousands=".")}
_GROUPING = {".": "[, ']", ",": "[. ']"}
ANY_NUMBER = "|".join(NUMBER_WITH_MARK.values())
# A number with something attached, such as "12.5 kg", "$3", "40%" or "(7)".
QUANTITY = (
    r"^[-+(]?[$€£¥]? ?-?\d+(?:[., ]\d{3})*(?:[.,]\d+)?(?: [^\d\s]{1,6}|[%°℃$€£)-][^\d\s]{0,2})?$"
    r"|^-?\d+[.,]\d+[a-zA-Zµ/]{1,4}$|^-?\d+(?:[kmc]?[gm]|h?Pa|m?[sVW]|km/h|m/s)$|(?i:^[-+]?inf(?:inity)?$)"
)
_MOST_FLAGS = 4
_LEAST_VALUES_TO_SHOW_FLAGS = 10
_PLAIN_DIGITS = str.maketrans("０１２３４５６７８９．，－＋−–\u00a0\u202f\u2009’", "0123456789.,-+--   '")


def decimal_evidence(cells: pa.Array) -> dict[str, int]:
    """Count, for each decimal mark, the cells that are numbers only with that mark."""
    point, comma = (matches(cells, NUMBER_WITH_MARK[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def usual_mark(cells: pa.Array) -> str | None:
    """Return the decimal mark, if some cells show one and none shows the other."""
    seen = [mark for mark, count in decimal_evidence(pc.utf8_trim_whitespace(cells)).items() if count]
    return seen[0] if len(seen) == 1 else None


def look_like_flagged(values: pa.Array) -> bool:
    """Say whether a column's distinct values are each a number, a comma and a flag, such as "-0020,1".

    Weather archives write these. Tenths take all ten digits, and halves or thirds include 0; flags are a few
    other digits. Numbers that are padded with zeros need fewer values to show it.
    """
    values = values.drop_null()
    if not matches(values, r"^[-+]?\d+,[1-9]$").all():
        return False
    n_digits = pc.count_distinct(pc.utf8_slice_codeunits(values, -1)).as_py()
    is_padded = matches(values, r"^[-+]?0\d{3,},").any()
    return n_digits <= _MOST_FLAGS and len(values) >= (2 if is_padded else _LEAST_VALUES_TO_SHOW_FLAGS)


def plain_digits(cells: pa.Array) -> pa.Array:
    """Replace full-width digits, and typographic signs and spaces, by ASCII ones."""
    return mend_unicode(cells, lambda cell: cell.translate(_PLAIN_DIGITS))


def as_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Convert cells that match `NUMBER_WITH_MARK[mark]` to float64."""
    ungrouped = pc.replace_substring_regex(cells, _GROUPING[mark], "")
    return pc.replace_substring(ungrouped, ",", ".").cast(pa.float64())


def as_number(cell: str, mark: str | None = None) -> float | None:
    """Read a single cell, such as a weight, as a number. Return None if it is not one.

    It is spelt as in a column, or is a fraction. Unless the file has shown its decimal `mark`, a lone
    comma or point is that mark.

    >>> [as_number(cell) for cell in ("0.25", "0,250", "1/4", "1,234.5", "north")]
    [0.25, 0.25, 0.25, 1234.5, None]
    """
    numerator, slash, denominator = cell.partition("/")
    above = _lone_number(numerator, mark)
    below = _lone_number(denominator, mark) if slash else 1.0
    return above / below if above is not None and below else None


def _lone_number(cell: str, usual_mark: str | None) -> float | None:
    cell = cell.translate(_PLAIN_DIGITS).strip()
    for mark in usual_mark or (",." if "," in cell else ".,"):
        if re.match(NUMBER_WITH_MARK[mark], cell):
            return float(re.sub(_GROUPING[mark], "", cell).replace(",", "."))
    return None
