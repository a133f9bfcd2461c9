import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamtree.forest import DeepForestClassifier, ExtraTreesClassifier, RandomForestClassifier
from streamtree.text import TextForestClassifier

random = np.random.default_rng(0)
X = random.normal(size=(400, 6))
y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(kind=random.choice(["N", "S", None], 400))
TEXTS = [" ".join(f"word{number}" for number in random.integers(20, size=8) + 9 * label) for label in y]
VECTORS = {f"word{number}": random.normal(size=4) for number in range(40)}


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (RandomForestClassifier(20), FRAME),
        (ExtraTreesClassifier(20), sparse.csr_array(X.clip(0))),
        (DeepForestClassifier("ipdfit", n_estimators=3, max_layers=2), FRAME),
        (TextForestClassifier(n_estimators=10), TEXTS),
        (TextForestClassifier("trk-sw-rf", n_estimators=10, vectors=VECTORS), TEXTS),
    ],
)
def test_four_threads_predict_as_one_does(model, rows):
    """The kernels release the GIL, so shared scratch space would mix up the threads' rows."""
    model.set_params(random_state=0).fit(rows, y)
    shared = pickle.loads(pickle.dumps(model))  # what a first prediction caches is still to be built
    quarters = [rows[start::4] for start in range(4)]
    start = Barrier(4, timeout=60)

    def predict(quarter):
        start.wait()
        return [shared.predict_proba(quarter) for _ in range(15)]

    with ThreadPoolExecutor(4) as pool:
        for quarter, answers in zip(quarters, pool.map(predict, quarters), strict=True):
            expected = model.predict_proba(quarter)
            assert all(np.array_equal(answer, expected) for answer in answers)
