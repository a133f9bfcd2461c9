import numpy as np
import pytest

from streamtree.forest import DeepForestClassifier, WindowScanner


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "gcforest"},
        {"preset": "ipdfit"},
        {"scanning": WindowScanner(windows=[3], n_estimators=3)},
    ],
)
def test_credit_goes_back_to_the_features_that_decide(settings):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 9))
    X[:, 0] = random.integers(3, size=600)
    y = X[:, 2] + X[:, 6] > 0
    model = DeepForestClassifier(n_estimators=5, categorical_features=[0], random_state=0, **settings)
    importances = model.fit(X, y).feature_importances_
    assert importances.shape == (9,) and importances.sum() == pytest.approx(1)
    assert set(np.argsort(importances)[-2:]) == {2, 6}
