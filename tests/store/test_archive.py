import datetime
import decimal
import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

from streamtree import load, save
from streamtree._errors import InputError
from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier
from streamtree.tree.rules import to_rules

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"heat": RANDOM.choice([1, 2, 3, np.nan], 80), "风": RANDOM.choice(["N", "E", "西"], 80)})
Y = RANDOM.choice(["dry", "wet", "雪"], 80)


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(20, voting="oob", class_weight={"雪": 2}, random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def saved(forest, tmp_path_factory):
    save(forest, path := tmp_path_factory.mktemp("store") / "forest.model")
    return path


def reloaded(model, folder):
    save(model, folder / "model")
    return load(folder / "model")


def rewritten(path, change):
    """A copy with sound checksums, whose members have gone through `change(name, content)`."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy := path.with_name("copy"), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return copy


def with_array(path, number, change):
    def rewrite(name, content):
        if name != f"{number}.npy":
            return content
        np.save(file := io.BytesIO(), change(np.load(io.BytesIO(content))))
        return file.getvalue()

    return rewritten(path, rewrite)


def test_a_forest_comes_back_whole(forest, saved):
    loaded = load(saved)
    assert type(loaded) is RandomForestClassifier and loaded.get_params() == forest.get_params()
    assert np.array_equal(loaded.predict_proba(X[["风", "heat"]]), forest.predict_proba(X))
    for name in [name for name in dir(forest) if name.endswith("_") and not name.startswith("_")]:
        assert np.array_equal(getattr(loaded, name), getattr(forest, name)), name


def test_one_model_gives_one_file(saved, tmp_path):
    save(load(saved), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


@pytest.mark.parametrize(
    "labels",
    [[False, True], np.array([3, 2**63], np.uint64), [-1.0, 1.0], ["", "a\nb"], np.array(["a", "b"], object)],
    ids=str,
)
def test_labels_keep_their_type(labels, tmp_path):
    rows = sparse.eye_array(2)
    predicted = reloaded(ExtraTreesClassifier(1).fit(rows, labels), tmp_path).predict(rows)
    assert predicted.tolist() == list(labels) and predicted.dtype == np.asarray(labels).dtype


def test_a_random_state_goes_on_where_it_was(tmp_path):
    forest = ExtraTreesClassifier(2, max_depth=1, random_state=np.random.RandomState(0)).fit(X, Y)
    assert reloaded(forest, tmp_path).random_state.rand() == forest.random_state.rand()


def test_a_tree_1500_levels_deep_saves_pickles_and_prints(tmp_path):
    rows, labels = np.eye(1501), np.arange(1501)
    forest = RandomForestClassifier(1, bootstrap=False, max_features=1, random_state=0).fit(rows, labels)
    loaded = pickle.loads(pickle.dumps(reloaded(forest, tmp_path)))
    assert loaded.score(rows, labels) == 1
    assert "\n" + "  " * 1499 + "x" in to_rules(loaded._freeze().tree(0))


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [decimal.Decimal(1), decimal.Decimal(2)], "classes: a value of type decimal.Decimal"),
        ({}, [datetime.date.min, datetime.date.max], "classes: a value of type datetime.date"),
        ({"oob_score": lambda true, said: 1}, [0, 1], "parameters.oob_score: the function <lambda>"),
    ],
)
def test_what_a_file_cannot_hold_is_named(options, labels, message, tmp_path):
    forest = RandomForestClassifier(random_state=0, **options).fit([[0], [1]], labels)
    with pytest.raises(InputError, match=message):
        save(forest, tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_other_models_and_places_are_refused(forest, tmp_path):
    class Subclass(RandomForestClassifier):
        pass

    for model in (Subclass(), ensemble.RandomForestClassifier(), [forest]):
        with pytest.raises(InputError, match="streamtree's own models"):
            save(model, tmp_path / "model")
    with pytest.raises(NotFittedError):
        save(RandomForestClassifier(), tmp_path / "model")
    for path, message in ((tmp_path, "it is a folder"), (tmp_path / "nowhere/model", "no such folder")):
        with pytest.raises(InputError, match=message):
            save(forest, path)


def test_a_full_disk_leaves_the_old_file(forest, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise OSError("no space left")

    (path := tmp_path / "model").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="no space"):
        save(forest, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_cut_file_is_refused(saved, tmp_path):
    whole = saved.read_bytes()
    for size in [*range(4, len(whole), 97), len(whole) - 1]:
        (tmp_path / "cut").write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short or damaged"):
            load(tmp_path / "cut")


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_a_flipped_bit_is_noticed_or_changes_nothing(saved, random):
    content, copy = bytearray(saved.read_bytes()), saved.with_name("copy")
    content[random.randrange(len(content))] ^= 1 << random.randrange(8)
    copy.write_bytes(content)
    try:
        loaded = load(copy)
    except InputError:
        return
    save(loaded, copy)
    assert copy.read_bytes() == saved.read_bytes()


@pytest.mark.kernels
@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_a_wrong_number_under_a_sound_checksum_is_refused_or_stays_in_bounds(saved, random):
    def spoil(array):
        if random.random() < 0.1:
            return random.choice([array[:-1], array[None], np.zeros(array.shape, np.int16)])
        wild = [np.nan, np.inf, 1e9, -0.5] if array.dtype.kind == "f" else [2**31 - 1, -2]
        value = random.choice([*wild, -1, 0, 1, 2, 3, array.size, array.max() + 1])
        array.flat[random.randrange(array.size)] = np.array(value).astype(array.dtype)
        return array

    try:
        loaded = load(with_array(saved, random.randrange(9), spoil))
    except InputError:
        return
    assert loaded.predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert np.isfinite(loaded.feature_importances_).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":3', '"version":4', "its format, 4, is newer than 3; upgrade"),
        ('"random_forest"', '"boosted_forest"', "'boosted_forest', which this release does not know"),
        ('"streamtree model"', '"another model"', "not a streamtree model file"),
        ('["n_features",2]', '["n_features",1]', "damaged"),
        ('{"array":0}', '{"array":1}', "damaged"),
    ],
)
def test_a_newer_or_altered_manifest_is_refused(saved, old, new, message):
    with pytest.raises(InputError, match=message):
        load(rewritten(saved, lambda name, content: content.replace(old.encode(), new.encode())))


def test_nothing_is_unpickled(forest, saved, tmp_path):
    for content in (b"", pickle.dumps(forest)):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(InputError, match="not a streamtree model file"):
            load(tmp_path / "model")
    with pytest.raises(InputError, match="allow_pickle=False"):
        load(with_array(saved, 0, lambda array: array.astype(object)))


def test_the_file_is_plain_json_and_little_endian_arrays(forest, saved):
    with np.load(saved) as members:
        assert json.loads(members["model.json"])["version"] == 3
        assert {members[name].dtype.str[0] for name in members if name.isdigit()} == {"<", "|"}
    swapped = with_array(saved, 0, lambda array: array.astype(">i4"))
    assert np.array_equal(load(swapped).predict_proba(X), forest.predict_proba(X))
