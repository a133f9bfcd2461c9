from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from streamtree import load, save
from streamtree._errors import InputError
from streamtree.text import TextForestClassifier, TrKVectorizer

TEXTS = ["The whale and the old sailor", "bread 米饭", ""]


@pytest.mark.parametrize(
    ("preset", "own_vectors"),
    [("auto", False), ("auto", True), ("trk-sw-rf", False), ("tf-rf", False), ("rf", True)],
)
def test_a_loaded_model_predicts_explains_and_refits_as_before(
    preset, own_vectors, make_texts, vectors, tmp_path
):
    settings = {"stop_words": {"whale"}, "vectors": vectors if own_vectors else None, "random_state": 0}
    model = TextForestClassifier(preset, n_estimators=5, **settings).fit(*make_texts(60))
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(TEXTS), model.predict_proba(TEXTS))
    assert loaded.explain(TEXTS[0]) == model.explain(TEXTS[0])
    assert loaded.stop_words == ["whale"] and loaded.max_similarity_ == model.max_similarity_
    assert np.array_equal(clone(loaded).fit(*make_texts(60)).predict_proba(TEXTS), model.predict_proba(TEXTS))


@pytest.mark.parametrize("preset", ["auto", "trk-sw-rf", "tf-rf", "rf"])
def test_a_model_that_knows_no_word_can_be_saved(preset, tmp_path):
    save(TextForestClassifier(preset, n_estimators=2).fit(["", "the"], [0, 1]), tmp_path / "model")
    assert load(tmp_path / "model").predict_proba(["whale"]).tolist() == [[0.5, 0.5]]


def test_a_loaded_vectorizer_gives_the_same_rows(make_texts, tmp_path):
    trk = TrKVectorizer(8, random_state=0).fit(make_texts(30)[0])
    save(trk, tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").transform(TEXTS).toarray(), trk.transform(TEXTS).toarray())


def test_a_users_tokenizer_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"tokenizer str\.split"):
        save(TextForestClassifier(tokenizer=str.split).fit(["b", "c"], [0, 1]), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_weight_outside_its_matrix_is_refused(make_texts):
    state = TextForestClassifier(n_estimators=2).fit(*make_texts(9))._state()
    state["model"]["features"]["models"][0]["bayes"]["columns"][0] = 6
    with pytest.raises(InputError, match="damaged"):
        TextForestClassifier._from_state(state)


def test_a_model_of_the_first_release_keeps_its_way_of_reading(tmp_path):
    kept = Path(__file__).parents[1] / "store" / "models"
    save(load(kept / "text_forest.model"), tmp_path / "model")
    model = load(tmp_path / "model")
    texts = ["I can't go up 👎 :)", "It won't"]
    assert list(model._read(texts)) == [["go"], ["won"]]
    assert load(kept / "trk_vectorizer.model")._edition == model._edition
    assert list(model.fit(texts, [0, 1])._read(texts)) == [["not", "go", "up", "👎", "🙂"], ["not"]]
