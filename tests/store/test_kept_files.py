"""Files written by earlier releases. They must open for ever, so none is ever written again.

Each `models/NAME.model` has a `NAME.json`: `rows`, and the `result` of a `method` (predict_proba) on them.
A forecast's also has the raw `log` that those rows were made from.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from streamtree import load
from streamtree.store.kinds import KINDS

FILES = sorted((Path(__file__).parent / "models").glob("*.model"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_kept_file_predicts_as_it_did(path):
    expected, model = json.loads(path.with_suffix(".json").read_text(encoding="utf-8")), load(path)
    found = getattr(model, expected.get("method", "predict_proba"))(expected["rows"])
    found = found.toarray() if hasattr(found, "toarray") else found
    if expected.get("method") == "predict_proba_many":
        # The kept results of stream classifiers have the classes in the order in which they first came.
        found = found[:, [model.classes.index(label) for label in model._state()["classes"]]]
    np.testing.assert_allclose(found, expected["result"], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_in_some_kept_file(kind):
    assert any(f'{{"model":["{kind}",'.encode() in zipfile.ZipFile(path).read("model.json") for path in FILES)
