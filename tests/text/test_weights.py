import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.text import TextForestClassifier

# "Parcel" is three times as common among the calm texts, of which there are nine times as many.
TEXTS = ["thanks"] * 150 + ["parcel"] * 30 + ["parcel"] * 10 + ["refund"] * 10
LABELS = np.array(["calm"] * 180 + ["angry"] * 20)
VECTORS = {"thanks": [1, 0, 0], "parcel": [0, 1, 0], "refund": [0, 0, 1]}


@pytest.mark.parametrize("preset", ["auto", "trk-sw-rf", "tf-rf", "rf"])
def test_weights_decide_a_doubtful_text(preset):
    def fitted(sample_weight=None, **settings):
        vectors = None if preset in ("auto", "tf-rf") else VECTORS
        model = TextForestClassifier(preset, n_estimators=10, vectors=vectors, random_state=0, **settings)
        return model.fit(TEXTS, LABELS, sample_weight)

    balanced = fitted(class_weight="balanced")
    assert fitted().predict(["parcel"]) == "calm"
    assert balanced.predict(["parcel"]) == "angry"
    assert balanced.predict_proba([""])[0] == pytest.approx([0.5, 0.5])
    by_text = fitted(np.where(LABELS == "angry", 9, 1))
    assert np.array_equal(
        by_text.predict_proba(TEXTS), fitted(class_weight={"angry": 9}).predict_proba(TEXTS)
    )


def test_a_text_of_no_weight_is_as_if_absent():
    model = TextForestClassifier(n_estimators=3, random_state=0)
    expected = model.fit(TEXTS, LABELS).predict_proba(TEXTS)
    model.fit([*TEXTS, "thanks a lot"], [*LABELS, "spam"], [1] * len(TEXTS) + [0])
    assert np.array_equal(model.predict_proba(TEXTS), expected)


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [("even", None, "class_weight must be"), ({"Angry": 2}, None, "names 'Angry'"), (None, [1], "shape")],
)
def test_bad_weights(class_weight, sample_weight, message):
    with pytest.raises(InputError, match=message):
        TextForestClassifier(class_weight=class_weight).fit(TEXTS, LABELS, sample_weight)
