"""The compiled reading of a dict, beside `read_dict`'s, which every other kind of mapping gets."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from collections import OrderedDict
from decimal import Decimal

import numpy as np
import pytest

from streamtree import HoeffdingTreeClassifier, HoeffdingTreeRegressor

pytestmark = pytest.mark.kernels

NUMBERS = [0.5, -2, True, None, np.nan, np.float32(1.5), np.int64(3), np.uint8(2), 2**70, 1e200, Decimal(1)]
CATEGORIES = ["a", "7", 7, 7.0, "", None, np.nan, np.str_("a"), True, (1, 2), 2**70]


def odd_rows(n_rows):
    random = np.random.default_rng(0)
    yield {"x": 0.0, 1: 0.0, "kind": "a"}, 0
    for at in range(n_rows):
        label = int(random.integers(2))
        x = {
            "x": random.normal(label),
            1: NUMBERS[random.integers(len(NUMBERS))],
            "kind": CATEGORIES[random.integers(4 * label, len(CATEGORIES))],
        }
        x |= {("late", 0): random.random()} if at % 50 == 49 else {}
        names = list(x)
        yield {names[place]: x[names[place]] for place in random.permutation(len(x))[at % 2 :]}, label


@pytest.mark.parametrize("make", [HoeffdingTreeClassifier, HoeffdingTreeRegressor])
@pytest.mark.parametrize("is_free_threaded", [False, True])
def test_a_dict_is_read_as_any_other_mapping_is(make, is_free_threaded, monkeypatch):
    monkeypatch.setattr("streamtree.stream.one_row._IS_FREE_THREADED", is_free_threaded)
    quick, slow = make(grace_period=20, tau=0.3), make(grace_period=20, tau=0.3)
    ask = getattr(make, "predict_proba_one", make.predict_one)
    for x, y in odd_rows(1500):
        assert ask(quick, x) == ask(slow, OrderedDict(x))
        quick.learn_one(x, y)
        slow.learn_one(OrderedDict(x), y)
    assert quick.n_leaves == slow.n_leaves > 1


def test_plain_dicts_are_not_read_in_python(weather, row_by_row, monkeypatch):
    rows, labels = weather
    tree = HoeffdingTreeClassifier()
    row_by_row(tree, rows, labels)
    monkeypatch.setattr("streamtree.stream.encoded.read_dict", None)
    row_by_row(tree, rows, labels)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda tree: pickle.loads(pickle.dumps(tree))])
def test_a_copy_learns_in_its_own_arrays(kind, twin_of, weather, row_by_row):
    rows, labels = weather
    tree = kind(grace_period=50)
    row_by_row(tree, rows[:1000], labels[:1000])
    twin = twin_of(tree)
    expected = row_by_row(tree, rows[1000:], labels[1000:])
    del tree
    gc.collect()
    assert row_by_row(twin, rows[1000:], labels[1000:]) == expected


def test_dicts_are_learned_with_compiling_switched_off():
    program = """
from streamtree import HoeffdingTreeClassifier
tree = HoeffdingTreeClassifier()
for at in range(30):
    tree.learn_one({"x": at % 2 + at / 100, "n": at, "kind": "ab"[at % 2]}, at % 2)
print(tree.predict_one({"x": 1.1, "kind": "b"}), tree.predict_one({"x": 0, "kind": "a"}))
"""
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert done.stdout == "1 0\n", done.stderr
