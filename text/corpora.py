"""The corpora that the experiments use, each with its fixed split."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import rjieba
from sklearn.feature_extraction.text import TfidfVectorizer

NAMES = ["newsgroups20", "newsgroups20_bodies", "sogou", "book_titles"]

_QUOTATION = re.compile(r"^\s*(>|\||In article)|(writes|wrote|says|said):")


class Split(NamedTuple):
    """A corpus's raw texts and their labels, for training and for scoring."""

    train: list[str]
    train_labels: np.ndarray
    test: list[str]
    test_labels: np.ndarray


def load(folder: Path, name: str, validation: bool = False) -> Split:
    """Return a corpus's split. With `validation`, a quarter of the training texts replace the test texts."""
    if name.startswith("newsgroups20"):
        frame = pd.read_parquet(folder / "newsgroups20/newsgroups20.parquet")
        if name.endswith("bodies"):
            frame["text"] = frame.text.map(_body)
        held_out = (frame.split == "test").to_numpy()
        if validation:
            # The test posts are later than the training posts, so each group's last posts validate.
            frame = frame[~held_out]
            held_out = (frame.doc_id.astype(int).groupby(frame.label).rank(pct=True) > 0.75).to_numpy()
    else:
        frame = pd.read_parquet(folder / "sogou/sogou9.parquet") if name == "sogou" else _book_titles(folder)
        if validation:
            frame = frame[~_every_fourth(frame)]
        held_out = _every_fourth(frame)
    train = frame[~held_out]
    test = frame[held_out]
    return Split(list(train.text), np.array(train.label, str), list(test.text), np.array(test.label, str))


def peer_tfidf(name: str, pairs: bool = False) -> TfidfVectorizer:
    """Return the vectoriser for scikit-learn's models: of words, and with `pairs` also of word pairs."""
    tfidf = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2 if pairs else 1))
    if name == "sogou":
        return tfidf.set_params(tokenizer=rjieba.cut, token_pattern=None)
    if name == "book_titles":
        return tfidf
    return tfidf.set_params(stop_words="english", min_df=2)


def _every_fourth(frame: pd.DataFrame) -> np.ndarray:
    return np.arange(len(frame)) % 4 == 3


def _book_titles(folder: Path) -> pd.DataFrame:
    path = folder / "book_titles/book30-listing-test.csv.gz"
    columns = {"text": 3, "label": 6}  # the title, and the category's name
    return pd.read_csv(path, header=None, usecols=[*columns.values()], names=[*columns], encoding="latin-1")


def _body(post: str) -> str:
    """Strip a post of its header, its quoted lines, and all after its last blank line or line of dashes."""
    _header, _, body = post.partition("\n\n")
    lines = body.strip().split("\n")
    rules = [number for number, line in enumerate(lines) if number and not line.strip().strip("-")]
    return "\n".join(line for line in lines[: max(rules, default=None)] if not _QUOTATION.search(line))
