"""JSON records, whose nested fields become columns such as `place.x`."""

import json
import re
from collections.abc import Hashable, Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.io.blocks import Block, batched
from streamtree.data.io.formats.damage import UNDECODED, BadLines
from streamtree.data.io.opening import stripped_lines

# Numbers stay as they were written, so that long ids keep their digits.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
# Firmware that builds its JSON with printf writes a failed reading as nan or inf, and Arduino's as ovf.
_STRING_OR_NAN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+"?)|-?\b(?:nan|inf|ovf)\b', re.IGNORECASE)
_CELL_TYPES = {str, type(None)}


def json_records(text: str) -> list[dict[str, str | None]]:
    """Return the fields of a JSON object, or of each in an array, as the text cells that a file would give.

    >>> json_records('{"air": {"temp": 20.5, "wet": nan}, "on": true}')
    [{'air.temp': '20.5', 'air.wet': 'NaN', 'on': 'true'}]
    """
    try:
        decoded = _decode(text)
        if isinstance(decoded, dict):
            return [_cells(decoded)]
        if isinstance(decoded, list) and all(isinstance(record, dict) for record in decoded):
            return list(map(_cells, decoded))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"it is not JSON ({error})") from None
    raise InputError("it is not a JSON object with named fields")


def read_json(file: TextIO, origin: str, *, skip_bad_lines: bool = False) -> Iterator[Block]:
    """Yield the objects on each line, or of one array. Their values become text cells, as in a CSV file."""
    bad_lines = BadLines(origin)

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in stripped_lines(file):
            is_array = number == 1 and line.startswith("[")
            try:
                if is_array:
                    yield from enumerate(_decode(f"{line}\n{file.read()}"), 1)
                elif skip_bad_lines and UNDECODED in line:
                    bad_lines.skip(number, "with bytes of another --encoding")
                elif line and not line.startswith("```"):
                    yield number, _decode(line)
            except json.JSONDecodeError as error:
                if skip_bad_lines and not is_array:
                    bad_lines.skip(number, "not JSON")
                    continue
                raise InputError(
                    f"{origin}, line {number + error.lineno - 1} is not JSON ({error.msg}); "
                    "expected one object on each line, or one array of objects. See also --skip-bad-lines"
                ) from None
        bad_lines.report()

    for batch in batched(records()):
        if stray := [number for number, record in batch if not isinstance(record, dict)]:
            raise InputError(f"{origin}, record {stray[0]} is not an object with named fields")
        bad_lines.keep(len(batch))
        rows = [_cells(record) for _, record in batch]
        names = dict.fromkeys(name for row in rows for name in row)
        columns: dict[Hashable, Any] = {n: pa.array([row.get(n) for row in rows], pa.string()) for n in names}
        yield Block(columns, origin, np.array([number for number, _ in batch]), "record", named_fields=True)


def _decode(text: str) -> Any:
    """Decode JSON, in which a bare nan or inf is accepted as a missing number."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError:
        return _DECODER.decode(_STRING_OR_NAN.sub(lambda found: found["string"] or "NaN", text))


def _cells(record: dict[str, Any]) -> dict[str, str | None]:
    is_flat = _CELL_TYPES.issuperset(map(type, record.values()))  # as most records are
    return record if is_flat else dict(_flatten(record))


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Yield each field's name and cell, with nested ones named like "outer.inner" and "list.0"."""
    for key, value in record.items():
        if isinstance(value, dict | list):
            inner = value if isinstance(value, dict) else {str(at): item for at, item in enumerate(value)}
            yield from _flatten(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else value
