"""Finding and skipping the lines that a power cut or a restart leaves in a logger's file."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.io.blocks import Block, Line
from streamtree.data.io.values.cells import is_blank, look_like_values

log = logging.getLogger("streamtree")

UNDECODED = "\ufffd"  # stands for bytes that are not of the file's encoding
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x7f]")
_SUSPECT = re.compile(f'{_CONTROL.pattern}|["{UNDECODED}]')
_ANNOTATION = re.compile(r"#(?:group|datatype|default)")
_PADDING = " \t\ufeff"
_LONGEST_WORD = 100
_FEW_LINES = 10


class BadLines:
    """Takes the damaged lines out of one file, and counts them by cause."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}
        self._n_kept = 0

    def skip(self, line: int, cause: str) -> None:
        """Count a line as skipped."""
        self._counts[cause] += 1
        self._first_lines.setdefault(cause, line)

    def keep(self, n_rows: int) -> None:
        """Count good rows. If most lines are bad, the cause is no power cut, and the file is refused."""
        self._n_kept += n_rows
        if self._counts.total() > max(self._n_kept, _FEW_LINES):
            raise InputError(
                f"most lines of {self._origin} are bad: {self._causes()}. "
                "See --separator, --skip-lines and --encoding"
            )

    def blanked(self, text: str, first_line: int) -> str:
        """Return `text` with its unreadable lines left empty, so that the others keep their numbers."""
        if text.endswith("\n") and not _SUSPECT.search(text):
            return text
        *lines, unended = text.split("\n")
        for at, line in enumerate(lines):
            if cause := unreadable(line):
                self.skip(first_line + at, cause)
                lines[at] = ""
        if unended.strip():
            self.skip(first_line + len(lines), unreadable(unended) or "with no end of line")
        return "\n".join([*lines, ""])

    def full_rows(self, rows: Sequence[Line], width: int) -> list[Line]:
        """Return the rows that have a cell for each column, and no more."""
        kept = []
        for row in rows:
            if len(row.cells) < width or any(cell.strip() for cell in row.cells[width:]):
                self.skip(row.number, "with too few or too many cells")
            else:
                kept.append(row)
        return kept

    def sound_rows(self, block: Block) -> Block:
        """Return `block` without the rows that are damaged although they have the right number of cells.

        Only a cut in a line's first or last cell leaves that number right.
        """
        if not len(block):
            self.keep(0)
            return block
        columns = [pc.utf8_trim_whitespace(column) for column in block.columns.values()]
        tests = {
            "begun twice": _is_among(columns[0], _run_together(columns[0])),
            "cut short": _is_among(columns[-1], _cut_short(columns[-1])),
        }
        bad = np.zeros(len(block), bool)
        for cause, found in tests.items():
            for line in block.numbers[found & ~bad].tolist():
                self.skip(line, cause)
            bad |= found
        self.keep(int((~bad).sum()))
        return block.take(np.flatnonzero(~bad)) if bad.any() else block

    def report(self) -> None:
        """Warn of how many lines were skipped, and why."""
        if n_bad := self._counts.total():
            log.warning("%s: skipped %s: %s", self._origin, counted(n_bad, "bad line"), self._causes())

    def _causes(self) -> str:
        return "; ".join(
            f"{count:,} {cause} ({'from ' * (count > 1)}line {self._first_lines[cause]})"
            for cause, count in self._counts.items()
        )


def unreadable(line: str) -> str | None:
    """Return the reason why a line cannot be cut into cells, or None if it can."""
    if _CONTROL.search(line):
        return "with control characters"
    if UNDECODED in line:
        return "with bytes of another --encoding"
    return "with an open quote" if line.count('"') % 2 else None


def check_last_word(block: Block) -> None:
    """Refuse a file with no final end of line if it stops within a word, which would be a new category."""
    *_, cells = block.columns.values()
    if len(block) and _lone_and_usual(cells)[0] == _cut_short(cells) == [last := cells[-1].as_py()]:
        raise InputError(
            f"{block.where(-1)} ends the file with {last!r}, which looks cut short; --skip-bad-lines leaves "
            "it out. If it is whole, end the line"
        )


class RepeatedHeadings:
    """Leaves out the lines of a file's heading where they come again.

    A logger writes them again when it restarts, files that are joined end to end each bring them, and
    InfluxDB writes them, with annotations such as "#datatype", above each of its tables.
    """

    def __init__(
        self,
        heading: Sequence[Line],
    ) -> None:
        self._lines = {_trimmed(cells) for _, cells in heading if cells}
        self._annotations = {cells[0] for cells in self._lines if _ANNOTATION.fullmatch(cells[0])}
        self._is_below_annotation = False
        self.n_lines = 0

    def left_out(self, block: Block) -> Block:
        """Return `block` without such lines. A later table that has other columns is refused."""
        if not self._lines:
            return block
        columns = list(block.columns.values())
        # Nearly all rows are ruled out by their first two cells.
        suspects = np.ones(len(block), bool)
        for at, column in enumerate(columns[: 1 if self._annotations else 2]):
            starts = [(*cells, "")[at] for cells in self._lines]
            suspects &= _is_among(pc.utf8_trim(column, _PADDING), starts)
        if self._annotations:
            is_annotation = _is_among(columns[0], list(self._annotations))
            suspects = is_annotation | np.r_[self._is_below_annotation, is_annotation[:-1]][: len(block)]
        repeats = []
        for row in np.flatnonzero(suspects).tolist():
            cells = _trimmed([column[row].as_py() for column in columns])
            self._is_below_annotation = cells[0] in self._annotations
            if self._is_below_annotation or cells in self._lines:
                repeats.append(row)
            elif self._annotations:
                raise InputError(
                    f"{block.where(row)} starts another table, with the columns {listed(cells)}; "
                    "export each table to a file of its own"
                )
        self.n_lines += len(repeats)
        return block.take(np.delete(np.arange(len(block)), repeats)) if repeats else block


def _trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    """Return a row without the padding around its cells, or the empty cells at its end."""
    trimmed = [cell.strip(_PADDING) for cell in cells]
    while len(trimmed) > 1 and not trimmed[-1]:
        trimmed.pop()
    return tuple(trimmed)


def _run_together(cells: pa.Array) -> list[str]:
    """Find the cells of a first column that are the start of a cut line followed by a whole cell."""
    values = cells.unique()
    is_value = look_like_values(values)
    if 2 * is_value.sum() > len(values):
        return [cell for cell in values.filter(~is_value).to_pylist() if not is_blank(cell)]
    lone, usual = _lone_and_usual(cells)
    starts = _starts(usual) | usual
    return [
        cell for cell in lone if any(cell[:at] in starts and cell[at:] in usual for at in range(1, len(cell)))
    ]


def _cut_short(cells: pa.Array) -> list[str]:
    """Find the cells that come once and are the start of a usual word. A cut number cannot be found."""
    values = cells.unique()
    if 2 * look_like_values(values).sum() > len(values):
        return []
    lone, usual = _lone_and_usual(cells)
    starts = _starts(usual)
    return [cell for cell in lone if cell in starts]


def _lone_and_usual(cells: pa.Array) -> tuple[list[str], set[str]]:
    """Return the words that come once, and those that come more often."""
    counts = Counter(cell for cell in cells.to_pylist() if len(cell) <= _LONGEST_WORD)
    lone = [cell for cell, count in counts.items() if count == 1]
    return lone, counts.keys() - lone


def _starts(words: set[str]) -> set[str]:
    """Return every proper prefix of these words."""
    return {word[:end] for word in words for end in range(1, len(word))}


def _is_among(cells: pa.Array, words: list[str]) -> np.ndarray:
    return pc.is_in(cells, pa.array(words, cells.type)).to_numpy(zero_copy_only=False)
