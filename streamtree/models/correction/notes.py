"""Keep a *note* of each prediction whose label is still to come, so that it can be scored then.

A late label comes with its row, and finds its note by that row's readings. Labels mostly come in the order
of their rows, so each search begins where the last one ended.
"""

import math
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree._jit.lanes import LANES, load, store

# Notes are kept for at most this many rows, the latest.
_MOST_NOTES = 4096
_LEAST_NOTES = 16
NO_NOTE = NO_DISSENT = -1

# The entries of `Notes.counts`. Notes are numbered from 0 as their rows come, and the first four are such
# numbers: of the oldest that is kept, of the next to be searched, of the oldest that may hold a dissent, and
# of the next to be written.
_OLDEST, _SEARCHED, DISSENTS_FROM, _WRITTEN, N_DISSENTS = range(5)


class Notes(NamedTuple):
    """A ring of notes, whose length is a power of 2. It is empty as long as labels are prompt."""

    rows: np.ndarray
    answers: np.ndarray  # notes x outputs x experts
    is_open: np.ndarray  # whether the label has yet to come
    dissents: np.ndarray  # notes x 2: the blend's class and the shared model's (see `restraint`)
    counts: np.ndarray


def blank_notes(n_features: int, answers_shape: tuple[int, ...]) -> Notes:
    return Notes(
        rows=np.zeros((0, n_features)),
        answers=np.zeros((0, *answers_shape)),
        is_open=np.zeros(0, bool),
        dissents=np.zeros((0, 2), np.int32),
        counts=np.zeros(5, np.int64),
    )


def lengthened(notes: Notes) -> Notes:
    """Return the same notes in a longer ring."""
    length = min(max(4 * len(notes.rows), _LEAST_NOTES), _MOST_NOTES)
    # Repeating the ring leaves each note where its number says.
    longer = (np.resize(array, (length, *array.shape[1:])) for array in notes[:-1])
    return Notes._make([*longer, notes.counts])


@hot_kernel
def is_full(notes: Notes) -> bool:
    """Return whether the ring must be `lengthened` before another note is written."""
    n_kept = notes.counts[_WRITTEN] - notes.counts[_OLDEST]
    return 0 < n_kept < _MOST_NOTES and n_kept == len(notes.rows)


@hot_kernel
def place_of(notes: Notes, number: int) -> int:
    return number & (len(notes.rows) - 1)


@hot_kernel
def write_note(notes: Notes, row: np.ndarray, answers: np.ndarray) -> int:
    """Note the experts' answers for a row that has just come, and return the note's number."""
    counts = notes.counts
    number = counts[_WRITTEN]
    place = place_of(notes, number)
    if number - counts[_OLDEST] == _MOST_NOTES:
        counts[_OLDEST] += 1
        counts[N_DISSENTS] -= notes.dissents[place, 0] != NO_DISSENT
        counts[DISSENTS_FROM] = max(counts[DISSENTS_FROM], counts[_OLDEST])
    counts[_WRITTEN] += 1
    notes.is_open[place] = True
    notes.dissents[place, 0] = NO_DISSENT
    for feature in range(len(row)):
        notes.rows[place, feature] = row[feature]
    for output in range(len(answers)):
        store(notes.answers[place, output], 0, LANES, load(answers[output], 0, LANES))
    return number


@hot_kernel
def close_note(notes: Notes, row: np.ndarray) -> int:
    """Close the note of a row whose label has come, and return its number or `NO_NOTE`."""
    counts = notes.counts
    while counts[_OLDEST] < counts[_WRITTEN] and not notes.is_open[place_of(notes, counts[_OLDEST])]:
        counts[_OLDEST] += 1
    counts[DISSENTS_FROM] = max(counts[DISSENTS_FROM], counts[_OLDEST])
    number = max(counts[_SEARCHED], counts[_OLDEST])
    for _ in range(counts[_WRITTEN] - counts[_OLDEST]):
        number = number if number < counts[_WRITTEN] else counts[_OLDEST]
        place = place_of(notes, number)
        if notes.is_open[place] and _are_alike(notes.rows[place], row):
            notes.is_open[place] = False
            counts[_SEARCHED] = number + 1
            return number
        number += 1
    return NO_NOTE


@hot_kernel
def _are_alike(noted: np.ndarray, row: np.ndarray) -> bool:
    for feature in range(len(row)):
        if noted[feature] != row[feature] and not (math.isnan(noted[feature]) and math.isnan(row[feature])):
            return False
    return True
