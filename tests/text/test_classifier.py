import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from streamtree._errors import InputError
from streamtree.text import TextForestClassifier
from streamtree.text.checks import PRESETS
from streamtree.tree.rules import to_rules


def forest(preset="auto", **settings):
    return TextForestClassifier(preset, **{"n_estimators": 20, "random_state": 0} | settings)


@pytest.fixture(scope="module", params=["auto", "auto with vectors", "trk-sw-rf", "tf-rf", "rf with vectors"])
def model(request, make_texts, vectors):
    preset, _, given_vectors = request.param.partition(" with ")
    return forest(preset, vectors=vectors if given_vectors else None).fit(*make_texts(200))


def test_it_learns(model, make_texts):
    texts, labels = make_texts(90, seed=1)
    assert model.classes_.tolist() == ["food", "sea", "sky"]
    assert model.score(texts, labels) > 0.9
    assert model.predict_proba(texts).sum(axis=1) == pytest.approx(1)


def test_rf_learns_on_its_own_vectors(make_texts):
    """A mean of vectors learned from so few words is too noisy for the other tests' single texts."""
    assert forest("rf").fit(*make_texts(200)).score(*make_texts(90, seed=1)) > 0.9


def test_a_text_with_nothing_known_gets_the_prior(model):
    found = model.predict_proba(["", "the of and 的", None, "?!", "zzzzqqqq"])
    assert found == pytest.approx(np.tile([67 / 200, 67 / 200, 66 / 200], (5, 1)))
    assert model.explain("the").words == []
    assert model.predict([]).shape == (0,)


def test_a_text_is_judged_alike_alone_and_among_others(model, make_texts):
    texts = make_texts(12, seed=2)[0]
    alone = np.vstack([model.predict_proba([text]) for text in texts])
    assert alone == pytest.approx(model.predict_proba(texts), abs=1e-5)


def test_one_seed_gives_one_model_on_any_threads_and_after_pickling(model, make_texts):
    again = pickle.loads(pickle.dumps(clone(model).set_params(n_jobs=2).fit(*make_texts(200))))
    texts = ["whale bread comet", *make_texts(9, seed=3)[0]]
    assert np.array_equal(again.predict_proba(texts), model.predict_proba(texts))


def test_explanations_name_the_telling_words_and_add_up(model):
    text = "The old sailor found a whale, a 轮船 and an onion by the harbour house"
    why = model.explain(text, top=20)
    shifts = dict(why.words)
    assert why.label == model.predict([text])[0] == "sea"
    assert why.probability == model.predict_proba([text]).max()
    assert max(shifts, key=shifts.get) in {"sailor", "whale", "轮船", "harbour"}
    assert why.prior + sum(shifts.values()) == pytest.approx(why.probability, abs=1e-4)
    against = dict(model.explain(text, label="food").words)
    assert max(against, key=against.get) == "onion"


def test_words_parts_sum_to_the_texts_features(model, make_texts):
    corpus, features = model._read([" ".join(make_texts(60, seed=4)[0])]), model._model.features
    assert features.rows_by_word(corpus).sum(axis=0) == pytest.approx(
        features.rows(corpus).sum(axis=0), abs=1e-4
    )


def test_a_tree_can_be_shown(model):
    assert "<=" in to_rules(model._freeze().tree(0), max_depth=2)


def test_memory_is_linear_in_a_texts_length(model):
    def peak(length):
        text = " ".join(f"whale w{number}" for number in range(length))
        tracemalloc.start()
        model.predict([text])
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(20_000) < 15 * peak(2_000)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    "texts",
    [[["a", "b"], ["c"]], ["", ""], ["the", "of"], ["whale", "whale"], ["whale", ""], ["北京", "上海"]],
)
def test_tiny_corpora_fit(preset, texts):
    model = forest(preset).fit(texts, [0, 1])
    assert model.predict_proba(texts).sum(axis=1) == pytest.approx(1)
    assert model.predict_proba([""]).tolist() == [[0.5, 0.5]]
    assert model.explain(texts[0]).label in (0, 1)


def test_auto_learns_from_one_or_two_texts_a_class():
    texts = ["whale harbour", "bread oven", "comet orbit", "sailor tide", "soup onion"]
    model = forest().fit(texts, ["sea", "food", "sky", "sea", "food"])
    assert model.predict(["a sailor", "warm ovens and bread", "the comet"]).tolist() == ["sea", "food", "sky"]


@pytest.mark.parametrize("preset", PRESETS)
@settings(max_examples=10)
@given(st.lists(st.tuples(st.text("bc 猫的.", max_size=12), st.integers(0, 4)), min_size=1, max_size=12))
def test_any_corpus_gives_probabilities(preset, rows):
    texts, labels = zip(*rows, strict=True)
    found = forest(preset, n_estimators=2).fit(texts, labels).predict_proba(texts)
    assert found.shape == (len(texts), len(set(labels)))
    assert found.min() >= 0 and found.sum(axis=1) == pytest.approx(1)


def test_given_thresholds_drop_trees_but_never_all(make_texts, vectors):
    def kept(**thresholds):
        return forest("trk-sw-rf", vectors=vectors, **thresholds).fit(*make_texts(60))

    assert kept(max_similarity=1, min_accuracy=0).n_estimators_ == 20
    assert kept(max_similarity=0, min_accuracy=1).n_estimators_ == 1
    chosen = kept()
    again = kept(max_similarity=chosen.max_similarity_, min_accuracy=chosen.min_accuracy_)
    assert np.array_equal(again._model.trees.numbers, chosen._model.trees.numbers)


def test_pipelines_and_searches(make_texts):
    texts, labels = make_texts(60)
    frame = pd.DataFrame({"id": range(60), "text": texts})
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["text"])), forest())
    assert cross_val_score(pipeline, frame, labels, cv=2, scoring="roc_auc_ovr").min() > 0.95
    search = GridSearchCV(forest(), {"preset": ["auto", "tf-rf"]}, cv=2, error_score="raise")
    assert search.fit(texts, labels).best_score_ > 0.9


@pytest.mark.parametrize(
    "labels", [[True, False], [7, -1], [1.0, 2.0], pd.Series(["b", "a"], dtype="category")]
)
def test_labels_come_back_as_they_were_given(labels):
    predicted = forest().fit(["whale", "bread"], labels).predict(["whale", "bread"])
    assert [(label, type(label)) for label in predicted.tolist()] == [
        (label, type(label)) for label in labels
    ]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["a"], "2 rows"),
        (["a", None], "row 1"),
        ([0.5, 1.5], "continuous"),
        (["a", 1], "in order"),
        ([[0, 1], [1, 0]], "one label a row"),
        (None, "y is None"),
    ],
)
def test_bad_labels(labels, cause):
    with pytest.raises(InputError, match=cause):
        forest().fit(["whale", "bread"], labels)


def test_a_label_for_every_text_is_refused():
    with pytest.raises(InputError, match="3,000 different labels"):
        forest().fit(["whale"] * 3000, range(3000))


@pytest.mark.parametrize(
    "setting",
    [
        {"preset": "best"},
        {"n_estimators": 0},
        {"n_clusters": 1.5},
        {"n_jobs": 0},
        {"tokenizer": "jieba"},
        {"min_accuracy": 0.5},
        {"max_similarity": 2, "preset": "trk-sw-rf"},
        {"vectors": {"whale": [1]}, "preset": "tf-rf"},
        {"random_state": "x"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        forest(**setting).fit(["whale", "bread"], [0, 1])


def test_misuse_of_a_model():
    with pytest.raises(NotFittedError):
        forest().predict(["whale"])
    with pytest.raises(InputError, match="not among the classes"):
        forest().fit(["whale", "bread"], [0, 1]).explain("whale", label=2)
