"""From a text to its words."""

import html
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from itertools import filterfalse
from typing import Literal

from streamtree._errors import InputError
from streamtree.text._extra import import_extra
from streamtree.text.tokens.stop_words import STOP_WORDS

Tokenizer = Callable[[str], Iterable[str]]
StopWords = Literal["auto"] | Collection[str] | None

_HAN_RUN = re.compile("([\u3007\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af]+)")
_ZERO_WIDTH_SPACE = 0x200B
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)


class _WordCharacters(dict[int, str | None]):
    """A table for `str.translate` that blanks all but letters, digits and marks.

    A regular expression's `\\w` is slower, and cuts words at the vowel marks of Indic scripts.
    """

    def __missing__(self, code: int) -> str | None:
        category = unicodedata.category(chr(code))
        if (category == "Cf" and code != _ZERO_WIDTH_SPACE) or code in _VARIATION_SELECTORS:
            self[code] = None  # soft hyphens, joiners and variation selectors stand inside words
        else:
            self[code] = chr(code) if category[0] in "LNM" else " "
        return self[code]


_WORD_CHARACTERS = _WordCharacters()


def normalize(text: str) -> str:
    """One spelling for capitals, full-width letters, ligatures and composed accents."""
    return unicodedata.normalize("NFKC", text).casefold()


def tokenize(text: str, stop_words: StopWords = "auto") -> list[str]:
    """The words that the text models see in English, Chinese or mixed text.

    `stop_words` are dropped: "auto" for the English and Chinese lists, a list of your own, or None.

    >>> tokenize("The Café in 北京的胡同")
    ['café', '北京', '胡同']
    """
    if not isinstance(text, str):
        raise InputError(f"expected one text, not {type(text).__name__}")
    return list(filterfalse(stop_word_test(stop_words), split_words(text)))


def split_words(text: str) -> list[str]:
    """The words of English, Chinese or mixed text, stop words included."""
    # Normalising would join the letters of a trade mark sign to the word before it.
    text = normalize(html.unescape(text).replace("™", " ")).translate(_WORD_CHARACTERS)
    if text.isascii() or not _HAN_RUN.search(text):
        return text.split()
    cut = import_extra("rjieba", "Chinese text").cut
    words: list[str] = []
    # Splitting on a captured pattern puts the Chinese runs at the odd positions.
    for position, part in enumerate(_HAN_RUN.split(text)):
        words += cut(part) if position % 2 else part.split()
    return words


def is_chinese(word: str) -> bool:
    return _HAN_RUN.match(word) is not None


def stop_word_test(stop_words: StopWords) -> Callable[[str], bool]:
    """A function that says whether a word is to be dropped, whatever its letter case."""
    words = () if stop_words is None else stop_words
    if isinstance(words, str) and words == "auto":
        dropped = STOP_WORDS
    elif (
        isinstance(words, Collection)
        and not isinstance(words, str)
        and all(isinstance(w, str) for w in words)
    ):
        dropped = frozenset(map(normalize, words))
    else:
        raise InputError(f"stop_words must be 'auto', None or a list of words, not {stop_words!r:.60}")
    return lambda word: not word.strip() or normalize(word) in dropped
