"""The file formats other than delimited text, each read as blocks."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import plain_columns
from streamtree.data.io.blocks import BLOCK_ROWS, Block, batched, match_name, text_block
from streamtree.data.io.cells import without
from streamtree.data.io.header import SAMPLE_ROWS, find_heading, is_filler
from streamtree.data.options import ReadOptions

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_DENSE_FEATURES = 10_000
MAX_SPARSE_FEATURES = 1 << 25

_ARFF_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ARFF_ATTRIBUTE = re.compile(rf"@attribute\s+({_ARFF_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_ARFF_CELL = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_ARFF_QUOTED})|[^,]*)")


def read_parquet(file: BinaryIO, origin: str) -> Iterator[Block]:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    return _arrow_blocks(parquet.iter_batches(BLOCK_ROWS, use_threads=False), origin)


def read_arrow(file: BinaryIO, origin: str) -> Iterator[Block]:
    reader = pa.ipc.open_file(file)
    return _arrow_blocks(map(reader.get_batch, range(reader.num_record_batches)), origin)


def _arrow_blocks(batches: Iterable[pa.RecordBatch], origin: str) -> Iterator[Block]:
    row = 1
    for batch in batches:
        columns = plain_columns(batch)
        columns.pop("__index_level_0__", None)  # where pandas keeps an unnamed index
        yield Block(columns, origin, row + np.arange(len(batch)), "row")
        row += len(batch)


def read_json(file: TextIO, origin: str) -> Iterator[Block]:
    """One object on each line, or one array of objects. Values become text cells, as in a CSV file."""
    # Numbers stay as they were written, so that long ids keep their digits.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(file, 1):
            line = line.removeprefix("\ufeff").strip()
            try:
                if number == 1 and line.startswith("["):
                    yield from enumerate(decoder.decode(f"{line}\n{file.read()}"), 1)
                elif line and not line.startswith("```"):
                    yield number, decoder.decode(line)
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{origin}, line {number + error.lineno - 1} is not JSON ({error.msg}); "
                    "expected one object on each line, or one array of objects"
                ) from None

    for batch in batched(records()):
        if stray := [number for number, record in batch if not isinstance(record, dict)]:
            raise InputError(f"{origin}, record {stray[0]} is not an object with named fields")
        rows = [dict(_flatten(record)) for _, record in batch]
        names = dict.fromkeys(name for row in rows for name in row)
        columns: dict[Hashable, Any] = {n: pa.array([row.get(n) for row in rows], pa.string()) for n in names}
        yield Block(columns, origin, np.array([number for number, _ in batch]), "record", ragged=True)


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict | list):
            inner = value if isinstance(value, dict) else {str(at): item for at, item in enumerate(value)}
            yield from _flatten(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else value


def read_xlsx(file: BinaryIO, origin: str, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Block]:
    from python_calamine import CalamineError, CalamineWorkbook

    def cell_text(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", options.decimal or ".")
        return str(value)

    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [name for name in book.sheet_names if book.get_sheet_by_name(name).height]
        chosen = match_name(sheets, options.sheet) if options.sheet else next(iter(sheets), None)
        if chosen is None or (options.sheet is None and len(sheets) > 1):
            raise InputError(f"{origin} has cells on these sheets: [{listed(sheets)}]; name one with --sheet")
        sheet = book.get_sheet_by_name(str(chosen))
        lines = enumerate(sheet.to_python(), 1 + (sheet.start or (0, 0))[0])
    except CalamineError as error:
        raise InputError(f"{origin} is not a readable workbook: {error}") from None
    rows = [(line, list(map(cell_text, cells))) for line, cells in lines if line > options.skip_lines]
    rows = [row for row in rows if not is_filler(row[1])]
    heading = find_heading(rows[:SAMPLE_ROWS], options.header, wanted, origin)
    block = text_block(heading.names, [row for row in rows if row[0] > heading.last_line], origin)
    yield replace(block, unit="row")


def read_arff(file: TextIO, origin: str) -> Iterator[Block]:
    """An attribute with a list of values is categorical. The others are told from their cells."""
    stripped = ((number, line.removeprefix("\ufeff").strip()) for number, line in enumerate(file, 1))
    lines = ((number, line) for number, line in stripped if line and not line.startswith("%"))
    kinds: dict[str, str] = {}
    for number, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ARFF_ATTRIBUTE.match(line):
            if (name := _unquote(attribute[1])) in kinds:
                raise InputError(f"{origin}, line {number}: two attributes are named {name!r}")
            kinds[name] = attribute[2]
    else:
        raise InputError(f"{origin} has no @data line; if it is not ARFF, pass --format")
    # What a sparse row leaves out is 0, or the first of the listed values.
    omitted = [_arff_cells(kind.strip("{} "), [])[0] if kind[:1] == "{" else "0" for kind in kinds.values()]
    for batch in batched(lines):
        block = text_block(list(kinds), [(at, _arff_cells(line, omitted)) for at, line in batch], origin)
        for name, kind in kinds.items():
            if kind.startswith("{"):
                cells = without(pc.utf8_trim_whitespace(block.columns[name]), ["?", ""])
                block.columns[name] = cells.dictionary_encode()
        yield block


def _arff_cells(line: str, omitted: list[str]) -> list[str]:
    if not line.startswith("{"):
        if "'" in line or '"' in line:
            return [_unquote(cell) for cell in _ARFF_CELL.findall(line)]
        return line.split(",")
    cells = list(omitted)
    for entry in filter(None, _ARFF_CELL.findall(line.strip("{} "))):
        index, _, value = entry.partition(" ")
        if not index.isdecimal() or int(index) >= len(cells):
            return [line]  # refused, with its line, for having too few cells
        cells[int(index)] = _unquote(value)
    return cells


def _unquote(cell: str) -> str:
    cell = cell.strip()
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), cell[1:-1])


def load_svmlight(file: BinaryIO, origin: str) -> "tuple[csr_array, np.ndarray]":
    """Feature i is column i whether the file counts from 0 or from 1, so that any two files agree."""
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    try:
        X, y = load_svmlight_file(file, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{origin} is not in svmlight format: {error}") from None
    if X.shape[1] > MAX_SPARSE_FEATURES:
        raise InputError(f"{origin} has {X.shape[1]:,} features; the limit is {MAX_SPARSE_FEATURES:,}")
    if len(bad := np.flatnonzero(np.isinf(X.data))):
        row = np.searchsorted(X.indptr, bad[0], side="right")
        raise InputError(f"{origin}, row {row}, feature {X.indices[bad[0]]} holds infinity")
    return csr_array(X), y


def read_svmlight(file: BinaryIO, origin: str) -> Iterator[Block]:
    X, y = load_svmlight(file, origin)
    if X.shape[1] > MAX_DENSE_FEATURES:
        raise InputError(
            f"{origin} has {X.shape[1]:,} sparse features, and only `streamtree forest` takes more than "
            f"{MAX_DENSE_FEATURES:,}"
        )
    step = max(1, (1 << 22) // X.shape[1])
    for start in range(0, len(y), step):
        part, labels = X[start : start + step].toarray().T, y[start : start + step]
        columns: dict[Hashable, Any] = {str(index): pa.array(values) for index, values in enumerate(part)}
        yield Block(columns | {"label": pa.array(labels)}, origin, start + 1 + np.arange(len(labels)), "row")


def looks_like_svmlight(lines: Iterable[str]) -> bool:
    rows = [line for line in islice(lines, 20) if line.strip() and not line.startswith("#")]
    return bool(rows) and all(
        re.match(r"[-+]?[\d.]+\s+(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:|\s*$)", r) for r in rows
    )
