"""The built-in tokeniser, which cuts a text into words.

1. HTML entities are decoded, and the text is normalised (NFKC) and case-folded.
2. "Can't" and similar negations are spelled out, and smileys become emoji.
3. A word is a run of letters, digits and marks, or a single emoji.
4. Runs of Chinese characters, which have no spaces, are cut by rjieba.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from itertools import filterfalse
from typing import Literal

from streamtree._errors import InputError
from streamtree.text._extra import import_extra
from streamtree.text.tokens.stop_words import FIRST_STOP_WORDS, STOP_WORDS

Tokenizer = Callable[[str], Iterable[str]]
StopWords = Literal["auto"] | Collection[str] | None

_HAN_RUN = re.compile("([\u3007\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af]+)")
_ZERO_WIDTH_SPACE = 0x200B
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
_SKIN_TONES = range(0x1F3FB, 0x1F400)
_EMOJI_BLOCKS = (
    range(0x231A, 0x2400),
    range(0x2600, 0x2768),
    range(0x2794, 0x27C0),
    range(0x2B00, 0x2C00),
    range(0x1F000, 0x1FB00),
)
_APOSTROPHES = re.compile("[\u2018\u2019\u02bc`]")
_NOT_SUFFIX = re.compile(r"n't\b")
_IRREGULAR_NEGATIONS = {
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "shan't": "shall not",
    "ain't": "is not",
}
_SMILE = re.compile(r"[:;]-?\)(?!\w)")
_FROWN = re.compile(r":-?\((?!\w)")

# A stored model must go on reading texts as it did in training, so the rules have editions. The first drops
# the "not" of "can't", emoji, and opposites such as "up" and "down".
FIRST_EDITION = 1
EDITION = 2


class _WordCharacters(dict[int, str | None]):
    """A table for `str.translate` that turns all but letters, digits and marks into spaces.

    With `keeps_emoji`, it puts spaces around each emoji instead of dropping it.
    A regular expression's `\\w` is slower, and cuts words at the vowel marks of Indic scripts.
    """

    def __init__(self, keeps_emoji: bool) -> None:
        self._keeps_emoji = keeps_emoji

    def __missing__(self, code: int) -> str | None:
        category = unicodedata.category(chr(code))
        if (category == "Cf" and code != _ZERO_WIDTH_SPACE) or code in _VARIATION_SELECTORS:
            self[code] = None  # soft hyphens, joiners and variation selectors occur inside words
        elif self._keeps_emoji and _is_emoji(code):
            self[code] = f" {chr(code)} "
        else:
            self[code] = chr(code) if category[0] in "LNM" else " "
        return self[code]


def _is_emoji(code: int) -> bool:
    return code not in _SKIN_TONES and any(code in block for block in _EMOJI_BLOCKS)


_WORD_CHARACTERS = {
    FIRST_EDITION: _WordCharacters(keeps_emoji=False),
    EDITION: _WordCharacters(keeps_emoji=True),
}


def normalize(text: str) -> str:
    """Return the text with letter case, full-width letters, ligatures and accents in one standard form."""
    return unicodedata.normalize("NFKC", text).casefold()


def tokenize(text: str, stop_words: StopWords = "auto") -> list[str]:
    """Cut English, Chinese or mixed text into the words that the text models see.

    Args:
        text: One text.
        stop_words: The words to drop: "auto" for the English and Chinese lists, a list of your own, or None.

    Returns:
        The words in order, normalised and in lower case.

    Examples:
        >>> tokenize("The Café in 北京的胡同")
        ['café', '北京', '胡同']
        >>> tokenize("I can't recommend it 👎")
        ['not', 'recommend', '👎']
    """
    if not isinstance(text, str):
        raise InputError(f"expected one text, not {type(text).__name__}")
    return list(filterfalse(stop_word_test(stop_words), split_words(text)))


def split_words(text: str, edition: int = EDITION) -> list[str]:
    """Return the words of English, Chinese or mixed text, stop words included."""
    # Normalising would join the letters of a trade mark sign to the word before it.
    text = normalize(html.unescape(text).replace("™", " "))
    if edition != FIRST_EDITION:
        text = _spelled_out(text)
    text = text.translate(_WORD_CHARACTERS[edition])
    if text.isascii() or not _HAN_RUN.search(text):
        return text.split()
    cut = import_extra("rjieba", "Chinese text").cut
    words: list[str] = []
    # Splitting on a captured pattern puts the Chinese runs at the odd positions.
    for position, part in enumerate(_HAN_RUN.split(text)):
        words += cut(part) if position % 2 else part.split()
    return words


def _spelled_out(text: str) -> str:
    """Write negations in full and smileys as emoji, so that removing punctuation does not destroy them."""
    text = _APOSTROPHES.sub("'", text)
    for short, full in _IRREGULAR_NEGATIONS.items():
        text = text.replace(short, full)
    text = _NOT_SUFFIX.sub(" not", text)
    return _FROWN.sub("🙁", _SMILE.sub("🙂", text))


def is_chinese(word: str) -> bool:
    """Return whether the word begins with a Chinese character."""
    return _HAN_RUN.match(word) is not None


def stop_word_test(stop_words: StopWords, edition: int = EDITION) -> Callable[[str], bool]:
    """Return a function that says whether a word is a stop word, whatever its letter case."""
    words = () if stop_words is None else stop_words
    if isinstance(words, str) and words == "auto":
        dropped = FIRST_STOP_WORDS if edition == FIRST_EDITION else STOP_WORDS
    elif (
        isinstance(words, Collection)
        and not isinstance(words, str)
        and all(isinstance(w, str) for w in words)
    ):
        dropped = frozenset(map(normalize, words))
    else:
        raise InputError(f"stop_words must be 'auto', None or a list of words, not {stop_words!r:.60}")
    return lambda word: not word.strip() or normalize(word) in dropped
