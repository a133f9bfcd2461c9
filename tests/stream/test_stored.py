import copy
import pickle

import numpy as np
import pytest

from streamtree import HoeffdingAdaptiveTreeClassifier, load, save


def through_a_file(tree, path):
    save(tree, path)
    return load(path)


COPIES = {
    "file": through_a_file,
    "pickle": lambda tree, path: pickle.loads(pickle.dumps(tree)),
    "deepcopy": lambda tree, path: copy.deepcopy(tree),
}


@pytest.mark.parametrize("stop", [0, 1, 250, 1560, 2500])
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_goes_on_as_if_never_stopped(kind, weather, tmp_path, how, stop):
    rows, labels = weather
    unbroken, stopped = (kind(grace_period=50, tau=0.2, seed=3) for _ in range(2))
    expected = unbroken.prequential(rows, labels)[stop:]
    stopped.learn_many(rows[:stop], labels[:stop])
    resumed = COPIES[how](stopped, tmp_path / "tree.model")
    assert type(resumed) is kind
    assert resumed.prequential(rows[stop:], labels[stop:]).tolist() == expected.tolist()
    assert resumed.to_rules() == unbroken.to_rules()
    assert resumed.feature_importances == unbroken.feature_importances
    np.testing.assert_allclose(resumed.predict_proba_many(rows), unbroken.predict_proba_many(rows), atol=1e-9)


@pytest.mark.parametrize("how", COPIES)
def test_a_copied_fork_still_keeps_its_structure(kind, weather, tmp_path, how):
    fork = COPIES[how](kind(tau=0.2).fork(), tmp_path / "fork.model")
    fork.learn_many(*weather)
    assert fork.n_leaves == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state["splits"][0].update(feature=9), "unknown feature"),
        (lambda state: state["has_alternative"].fill(True), "no tree"),
        (lambda state: state["leaves"]["statistics.used"].fill(99), "too many bins"),
        (lambda state: state["leaves"]["statistics.widths"].fill(3), "power of two"),
        (lambda state: state["leaves"]["summary.seen"].fill(-1), "negative"),
        (lambda state: state["watch"]["alarm"].fill(np.nan), "not finite"),
        (lambda state: state["classes"].pop(), "counts"),
    ],
)
def test_a_damaged_state_is_refused(weather, damage, message):
    tree = HoeffdingAdaptiveTreeClassifier(grace_period=50, tau=0.2)
    tree.learn_many(*weather)
    state = tree._state()
    damage(state)
    with pytest.raises(ValueError, match=message):
        HoeffdingAdaptiveTreeClassifier._from_state(state)
