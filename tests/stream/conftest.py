import numpy as np
import pytest

from streamtree import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier


@pytest.fixture(params=[HoeffdingTreeClassifier, HoeffdingAdaptiveTreeClassifier], ids=["plain", "adaptive"])
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def weather():
    """3,000 rows with numbers, categories and gaps. The concept turns halfway, and a label comes late."""
    rng, rows, labels = np.random.default_rng(0), [], []
    for at in range(3000):
        x = {
            "temp": rng.normal(20, 5),
            "wind": "NESW"[rng.integers(2 if at < 300 else 4)],
            "damp": rng.random(),
        }
        wet = (x["temp"] < 20) ^ (at >= 1500) ^ (rng.random() < 0.05)
        labels.append("storm" if x["wind"] == "W" and x["damp"] > 0.3 else "rain" if wet else "dry")
        rows.append({name: value for name, value in x.items() if at == 0 or rng.random() > 0.05})
    return rows, labels


@pytest.fixture(scope="session")
def row_by_row():
    def run(tree, rows, labels, weights=None):
        predicted = []
        for at, (x, y) in enumerate(zip(rows, labels, strict=True)):
            predicted.append(tree.predict_one(x))
            tree.learn_one(x, y, w=1.0 if weights is None else weights[at])
        return predicted

    return run
