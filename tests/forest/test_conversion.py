import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.datasets import make_classification

from streamtree._errors import InputError
from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier

X, y = make_classification(400, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
FRAME = pd.DataFrame(X, columns=list("abcdef"))
LABELS = np.array(["oak", "ash", "elm"])[y]


@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(8),
        RandomForestClassifier(8, criterion="gain_ratio", max_leaf_nodes=9),
        ExtraTreesClassifier(8, min_samples_leaf=5, class_weight="balanced"),
    ],
)
def test_scikit_learns_copy_is_the_same_forest(forest):
    forest.set_params(random_state=0).fit(FRAME[:300], LABELS[:300])
    copy = pickle.loads(pickle.dumps(forest.to_sklearn()))
    assert type(copy) is getattr(ensemble, type(forest).__name__)
    np.testing.assert_allclose(copy.predict_proba(FRAME), forest.predict_proba(FRAME), atol=1e-6)
    np.testing.assert_allclose(copy.feature_importances_, forest.feature_importances_, atol=1e-6)
    assert np.array_equal(copy.apply(FRAME), forest.apply(FRAME))
    assert copy.classes_.tolist() == ["ash", "elm", "oak"]
    tree = copy.estimators_[0]
    assert tree.get_depth() == tree.tree_.compute_node_depths().max() - 1


def test_what_scikit_learn_cannot_express_is_refused():
    with pytest.raises(InputError, match="one-hot code 'soil'"):
        RandomForestClassifier(2).fit(FRAME.assign(soil=LABELS), y).to_sklearn()
    with pytest.raises(InputError, match="voting='uniform'"):
        RandomForestClassifier(30, voting="oob", random_state=0).fit(X, y).to_sklearn()
