"""Reading a column of categories: which cells are one value spelled in two ways, and which are missing.

Two questions cannot be answered from a cell alone, so they are answered from the rest of its column:

- "NA" is missing beside "Yes" and "No", but is North America beside "EU". So it, and "null", are values
  where they are spelled like the column's other values.
- "Wet" and "wet" are one value in a column of words, but "Aa" and "aa" may differ in a column of short codes.

A wrong guess costs a feature little, but costs a label its rows or its classes. So a label that leaves room
for doubt is refused, with the flags that settle it.
"""

import logging
import re
import shlex
from collections import Counter
from collections.abc import Collection, Hashable

import numpy as np
import pyarrow as pa

from streamtree._words import listed
from streamtree.data.io.values.dates import Refusal
from streamtree.data.io.values.text import without
from streamtree.data.spelling import spelling

log = logging.getLogger("streamtree")

# The marks of a missing cell that are also words, and how a column's other values look if they are.
_AMBIGUOUS = {"NA": "[A-Z]{2,5}", "NULL": "[A-Z]{2,}", "null": "[a-z]{2,}"}
# "NA" is no answer to a yes-or-no question, and no point of the compass.
_CLOSED_SET = re.compile(r"yes|no|true|false|on|off|[ynft]|[nesw]{1,3}", re.IGNORECASE)
_LEAST_SHARE_OF_A_VALUE = 0.1
_LONGEST_CODE = 2
_MOST_VALUES = 1_000  # a column with more holds ids or free text, which are left as they are
_LEAST_LETTERS_OF_AN_ALPHABET = 13


class Categories:
    """Gives each category of one column a single spelling, block after block."""

    def __init__(
        self, name: Hashable, missing: Collection[str], told: Collection[str], *, is_label: bool
    ) -> None:
        """Take all the marks of a `missing` cell, of which `told` are those that the user named."""
        self._name = name
        self._missing = set(missing)
        self._doubtful = [word for word in _AMBIGUOUS if word in missing and word not in told]
        self._is_label = is_label
        self._counts: Counter[str] = Counter()
        self._usual: dict[str, str] = {}  # from `spelling` to the form in which the value is read
        self._has_warned = False

    def read(self, values: pa.Array, counts: np.ndarray, refuse: Refusal) -> pa.Array:
        """Return a block's distinct `values` in their usual spelling, and null where they mean missing."""
        if max(len(values), len(self._counts)) > _MOST_VALUES:
            return without(values, self._missing)
        words = values.to_pylist()
        for word, count in zip(words, counts.tolist(), strict=True):
            self._counts[word] += count
        present = [word for word, _ in self._counts.most_common() if word not in self._missing]
        for word in self._doubtful:
            if word in self._counts and word in self._missing and self._may_be_a_value(word, present):
                if self._is_label:
                    raise refuse(words.index(word) if word in words else 0, self._doubt(word, present))
                self._missing.remove(word)
                present.append(word)
                log.info("column %r: %r is read as a category; see --missing", self._name, word)
        usual = self._usual_spellings(present, words, refuse)
        return pa.array([usual.get(word) for word in words], values.type)

    def _may_be_a_value(self, word: str, others: list[str]) -> bool:
        """Say whether a mark such as "NA" could be one of the categories, given the `others`."""
        if all(_CLOSED_SET.fullmatch(other) for other in others):
            return False
        if word == "NA" and all(re.fullmatch("[A-Z]{2}", other) for other in others):
            return True  # the codes of countries or continents
        is_alike = all(re.fullmatch(_AMBIGUOUS[word], other) for other in others)
        is_alike &= self._counts[word] >= _LEAST_SHARE_OF_A_VALUE * self._counts.total()
        if self._is_label:
            return is_alike or len(others) == 1
        return is_alike and (word == "NA" or len(others) == 1)

    def _doubt(self, word: str, others: list[str]) -> str:
        return (
            f"is one of the labels {listed([word, *others], 5)}, where {word!r} may be a class or may mean "
            f"no label. Pass --nominal {shlex.quote(str(self._name))} if it is a class, or --missing {word}"
        )

    def _usual_spellings(self, present: list[str], block: list[str], refuse: Refusal) -> dict[str, str]:
        """Map each value to its usual spelling, which is the commonest one when the value is first met."""
        usual = {word: self._usual.setdefault(spelling(word) or word, word) for word in present}
        others = [word for word in block if usual.get(word, word) != word]
        are_codes = all(len(key) <= _LONGEST_CODE for key in self._usual)
        if others and not self._has_warned:
            self._has_warned = True
            twins = f"{others[0]!r} and {usual[others[0]]!r}"
            if not are_codes:
                log.warning("column %r: the likes of %s are read as one; see --nominal", self._name, twins)
            elif not self._is_label:
                log.warning("column %r: %s are short codes, so they are kept apart", self._name, twins)
            elif len(self._usual) < _LEAST_LETTERS_OF_AN_ALPHABET:
                raise refuse(
                    block.index(others[0]),
                    f"leaves it unclear whether {twins} are one class. Spell them alike, or pass "
                    f"--nominal {shlex.quote(str(self._name))} if they differ",
                )
        return {word: word for word in present} if are_codes else usual
