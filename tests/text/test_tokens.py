import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from streamtree._errors import InputError
from streamtree.text import TextForestClassifier, tokenize
from streamtree.text.tokens.corpus import as_texts, read_corpus


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The Whale's tail, 2nd edition!", ["whale", "tail", "2nd", "edition"]),
        ("猫和狗在北京", ["猫", "狗", "北京"]),
        ("我们学习Python写程序。", ["学习", "python", "写", "程序"]),
        ("ＧＰＵ ﬁle Straße cafe\u0301", ["gpu", "file", "strasse", "café"]),
        ("fish&nbsp;&amp; chips&nbsp peas\0salt", ["fish", "chips", "peas", "salt"]),
        ("hy\u00adphen zero\u200bwidth", ["hyphen", "zero", "width"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("Python™ and Excel®", ["python", "excel"]),
        ("not good", ["not", "good"]),
        ("... the of 的", []),
    ],
)
def test_words(text, words):
    assert tokenize(text) == words


def test_own_stop_words_match_in_any_case():
    assert tokenize("The Whale sings", stop_words=["WHALE"]) == ["the", "sings"]
    assert tokenize("The Whale", stop_words=None) == ["the", "whale"]


@pytest.mark.parametrize("stop_words", ["english", 3, [1], iter(["a"])])
def test_bad_stop_words(stop_words):
    with pytest.raises(InputError, match="stop_words must be"):
        tokenize("a", stop_words)


@given(st.lists(st.text() | st.text("the 猫的北京a,"), max_size=6), st.integers(1, 9))
def test_a_corpus_and_its_blocks_hold_each_texts_words(texts, block_tokens):
    corpus, expected = read_corpus(texts), [tokenize(text) for text in texts]
    assert list(corpus) == expected
    assert [words for block in corpus.blocks(block_tokens) for words in block] == expected


def test_own_tokenizer_lists_of_words_and_missing_texts():
    corpus = read_corpus(["C++|The| |F#", ["New York"], None, np.nan, pd.NA], lambda text: text.split("|"))
    assert list(corpus) == [["C++", "F#"], ["New York"], [], [], []]


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        iter,
        np.array,
        pd.Series,
        pl.Series,
        pa.array,
        pd.DataFrame,
        pl.DataFrame,
        lambda x: pa.table({"t": x}),
    ],
)
def test_containers_of_texts(container):
    assert list(as_texts(container(["one", "two"]))) == ["one", "two"]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ("one text", "list of texts"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "one column"),
        (sparse.eye_array(2), "raw texts"),
        (["fine", b"bytes"], "text 1 is bytes"),
        ([[1, 2]], "must be a string"),
        ([[["nested"]]], "must be a string"),
    ],
)
def test_what_is_not_text_is_refused(texts, cause):
    with pytest.raises(InputError, match=cause):
        read_corpus(as_texts(texts))


def test_a_tokenizer_that_returns_a_string_is_refused():
    with pytest.raises(InputError, match="list of words"):
        read_corpus(["abc"], str.lower)


def test_a_missing_extra_is_named_only_when_it_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    TextForestClassifier(n_estimators=2).fit(["café", "tea"], [0, 1])
    with pytest.raises(InputError, match=r'rjieba.*pip install "\.\[text\]"'):
        tokenize("北京")
    with pytest.raises(InputError, match=r'gensim.*pip install "\.\[text\]"'):
        TextForestClassifier("rf").fit(["café", "tea"], [0, 1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("I can't go", ["not", "go"]),
        ("We WON’T, they don't, you cannot", ["not", "not", "not"]),
        ("fine👍🏽👍 ❤️", ["fine", "👍", "👍", "❤"]),
        ("好👎", ["好", "👎"]),
        ("late :-( cheap :) f:(x)", ["late", "🙁", "cheap", "🙂", "f", "x"]),
        ("prices went down", ["prices", "went", "down"]),
    ],
)
def test_what_turns_a_meaning_round_is_kept(text, words):
    assert tokenize(text) == words


@pytest.mark.parametrize("pair", [("I can recommend it", "I can't recommend it"), ("👍", "👎")])
def test_a_model_tells_opposites_apart(pair):
    model = TextForestClassifier(n_estimators=5, random_state=0).fit(pair * 10, ["good", "bad"] * 10)
    assert model.predict(pair).tolist() == ["good", "bad"]
