from dataclasses import replace
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest

from streamtree._errors import InputError
from streamtree.report import recommend
from streamtree.report.recommendation import Comparison
from streamtree.sim import simulate
from streamtree.sim.results.choice import OWN


@pytest.fixture
def advise(troubled):
    """The advice for a run of 44 periods with these figures."""

    def advise(aim="global", **protocols):
        calm = {"distinct_trees": 1, "first_battery_empty_s": None, "periods_behind": 0, "accuracy": 0.5}
        rows = [
            calm | {"protocol": name, "global_accuracy": score, "bytes": sent} | dict(*more)
            for name, (score, sent, *more) in protocols.items()
        ]
        periods = pa.table({"period": list(range(44)) * len(rows), "rows": [0] * 44 * len(rows)})
        return recommend(replace(troubled, summary=pa.Table.from_pylist(rows), periods=periods), aim)

    return advise


def test_the_cheapest_within_a_point_of_the_best_is_chosen_in_any_order(advise):
    figures = {"local": (0.70, 0), "central": (0.90, 9000), "exact": (0.89, 1000), "other": (0.895, 1500)}
    for order in permutations(figures.items()):
        advice = advise(**dict(order))
        assert advice.protocol == "exact"
        assert advice.passed_over == {
            "local": "is 20.0 points less accurate than central",
            "central": "sends 9 times the bytes",
            "other": "sends 50.0% more bytes",
        }


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ({"first_battery_empty_s": 3.0}, "empties a battery"),
        ({"periods_behind": 5}, "falls behind in 5 of 44 periods"),
        ({"distinct_trees": 3}, "ends with 3 different models"),
    ],
)
def test_a_cheaper_protocol_in_trouble_is_passed_over(advise, trouble, reason):
    advice = advise(central=(0.9, 9000), exact=(0.9, 1000, trouble))
    assert (advice.protocol, advice.passed_over) == ("central", {"exact": reason})
    assert "distinct_trees" in trouble or advice.caveats[0].endswith(" under exact.")


def test_when_none_copes_the_choice_says_so(advise):
    advice = advise(central=(0.9, 9000, {"periods_behind": 44}), exact=(0.9, 1000, {"periods_behind": 44}))
    assert advice.protocol == "exact"
    assert "No protocol copes" in advice.caveats[0]


def test_silence_wins_when_talking_gains_nothing_and_the_shared_tree_is_offered(advise):
    advice = advise(local=(0.895, 0, {"distinct_trees": 6}), central=(0.9, 9000), exact=(0.9, 1000))
    assert advice.protocol == "local"
    assert advice.caveats[0].startswith("Sharing does not pay here")
    assert advice.caveats[1].endswith("exact scores 90.0% for 1 kB.")


def test_the_caveats_name_a_thriftier_protocol_and_one_that_does_better_at_home(advise):
    advice = advise(local=(0.5, 0, {"accuracy": 0.95}), central=(0.9, 9000), exact=(0.88, 1000))
    assert advice.protocol == "central"
    thrifty, homely = advice.caveats
    assert "exact scores 88.0% for 1 kB" in thrifty
    assert "local does better on those: 95.0% against 50.0%" in homely


def test_each_aim_has_its_own_choice(advise):
    figures = {"local": (0.5, 0, {"accuracy": 0.9}), "exact": (0.8, 1000, {"accuracy": 0.905})}
    advice = advise(aim="own", **figures)
    assert advice.protocol == "local"
    assert "others' rows, exact does better on those: 80.0% against 50.0%" in advice.caveats[-1]
    assert advise(**figures).protocol == "exact"
    with pytest.raises(InputError, match="own, global"):
        advise(aim="best", **figures)


def test_a_protocol_that_misses_the_rare_class_loses_however_accurate(advise):
    exact = {"accuracy": 0.992, "macro_f1": 0.52}
    advice = advise(
        aim="own", exact=(0.99, 1000, exact), central=(0.99, 9000, {"accuracy": 0.98, "macro_f1": 0.7})
    )
    assert (advice.protocol, advice.passed_over) == (
        "central",
        {"exact": "has a macro F1 of 0.52, to central's 0.70"},
    )


@pytest.mark.parametrize(
    ("macro_f1", "words"),
    [(0.5, "No protocol beats a baseline"), (0.7, "but with a macro F1 of 0.50, to 0.70")],
)
def test_a_baseline_that_wins_is_named_first(advise, macro_f1, words):
    scores = {"accuracy": 0.98, "macro_f1": macro_f1, "majority_accuracy": 0.99, "majority_macro_f1": 0.5}
    assert words in advise(aim="own", exact=(0.98, 1000, scores)).caveats[0]


def test_a_missed_rare_class_is_named():
    random = np.random.default_rng(0)
    y = np.where(np.arange(4000) % 200 == 199, "leak", "fine")
    result = simulate((random.random((4000, 2)), y), nodes=2, protocols=["local"])
    assert "finds only 0 of the 20 rows of the rare class 'leak'" in " ".join(recommend(result).caveats)


def test_the_advice_does_not_suggest_class_weights_that_are_set():
    y = np.where(np.arange(2000) % 200 == 199, "leak", "fine")
    rows = np.random.default_rng(0).random((2000, 2)), y
    result = simulate(rows, nodes=2, protocols=["local"], tree={"class_weight": {"leak": 2}})
    caveats = " ".join(recommend(result).caveats)
    assert "rare class 'leak'" in caveats and "give it more weight" not in caveats


@pytest.mark.parametrize(
    ("lead", "noise", "choice"),
    [(0.0098, 0.009, "local"), (0.0111, 0.0098, "local"), (0.03, 0.04, "local"), (0.013, 0.002, "exact")],
)
def test_a_lead_that_luck_could_have_given_is_a_tie(lead, noise, choice):
    calm = {"distinct_trees": 1, "first_battery_empty_s": None, "periods_behind": 0, "periods": 9}
    rows = [
        calm | {"protocol": "local", "accuracy": 0.7, "bytes": 0},
        calm | {"protocol": "exact", "accuracy": 0.7 + lead, "bytes": 5000},
    ]
    comparison = Comparison(rows, OWN, lambda *_: noise, {})
    assert comparison.chosen["protocol"] == choice
    caveats = comparison.caveats()
    assert ("tie" in caveats) == (choice == "local")
    if choice == "local":
        assert f"exact ({100 * lead:+.2f} ± {100 * noise:.2f} points)" in caveats["tie"]
        assert "If all must share one model, exact scores" in caveats["one model"]


def test_the_advice_goes_by_own_rows_unless_asked():
    settings = {"rows": 6000, "nodes": 4, "sharing": "label-skew", "skew": 1, "protocols": ["local", "exact"]}
    assert simulate("sea", **settings).to_dict()["recommended"] == "local"
    assert simulate("sea", **settings, aim="global").to_dict()["recommended"] == "exact"
