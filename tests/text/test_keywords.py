import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.text import extract_keywords
from streamtree.text.features import tfidf
from streamtree.text.features.textrank import DAMPING, UNKNOWN_COSINE, WINDOW
from streamtree.text.tokens.corpus import read_corpus

VECTORS = {"b": [1, 0], "c": [0.8, 0.6], "e": [-1, 0], "f": [0.6, 0.8]}


def slow_textrank(words):
    distinct = sorted(set(words))
    links = np.zeros((len(distinct), len(distinct)))
    for position, word in enumerate(words):
        for other in words[position + 1 : position + WINDOW]:
            if other != word:
                known = word in VECTORS and other in VECTORS
                cosine = np.dot(VECTORS[word], VECTORS[other]) if known else UNKNOWN_COSINE
                links[distinct.index(word), distinct.index(other)] += max(cosine, 0)
    links += links.T
    steps = links / np.maximum(links.sum(axis=0), 1e-12)
    ranks = np.linalg.solve(np.eye(len(distinct)) - DAMPING * steps, np.ones(len(distinct)))
    return dict(zip(distinct, ranks / ranks.sum(), strict=True))


@pytest.mark.kernels
@given(st.lists(st.lists(st.sampled_from("bcefgh"), max_size=25), max_size=4))
def test_textrank_solves_its_equation(texts):
    texts = [*texts, ["b"]]
    for words, found in zip(texts, extract_keywords(texts, method="textrank", vectors=VECTORS), strict=True):
        assert dict(found) == pytest.approx(slow_textrank(words), abs=1e-3)


def test_tfidf_is_the_papers():
    texts = ["rare rare half all", "half all", "all", "all", "all"]
    rare, half = 2 * math.log(5 / 2), math.log(5 / 3)
    found = extract_keywords(texts, method="tfidf")
    assert dict(found[0]) == pytest.approx({"rare": rare / (rare + half), "half": half / (rare + half)})
    assert found[2] == []


def test_frequencies_add_up_over_blocks_and_threads(monkeypatch, make_texts):
    monkeypatch.setattr(tfidf, "_BLOCK_TOKENS", 40)
    corpus = read_corpus(make_texts(30)[0])
    expected = [sum(word in text for text in corpus) for word in corpus.words]
    assert tfidf.Frequencies.count(corpus, n_jobs=2).texts.tolist() == expected


@pytest.mark.parametrize("method", ["textrank", "both"])
@pytest.mark.parametrize(
    ("text", "best"),
    [
        ("Bees make honey. Flowers feed bees, and keepers move bees between orchards.", {"bees"}),
        ("蜜蜂采集花粉。农民饲养蜜蜂，因为蜜蜂帮助果树结果。", {"蜜蜂"}),
        ("Python适合分析数据。学生用Python整理数据，老师用Python展示数据。", {"python", "数据", "用"}),
    ],
)
def test_keywords_of_english_chinese_and_mixed_text(text, best, method):
    assert {word for word, _ in extract_keywords([text], len(best), method=method)[0]} == best


def test_texts_without_words_have_no_keywords():
    assert extract_keywords(["", "the of", "whale"]) == [[], [], [("whale", 1.0)]]
    assert extract_keywords([""]) == [[]]
    assert extract_keywords([]) == []


@pytest.mark.parametrize(
    "arguments", [{"top": 0}, {"method": "rake"}, {"vectors": [1]}, {"vectors": {"x": [1]}}]
)
def test_bad_arguments(arguments):
    with pytest.raises(InputError):
        extract_keywords(["whale"], **arguments)
