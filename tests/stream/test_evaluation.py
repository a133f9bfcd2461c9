import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import dummy, evaluate, feature_extraction, metrics, naive_bayes, tree, utils
from river.datasets import synth
from sklearn.metrics import accuracy_score, f1_score

import streamtree
from streamtree._errors import InputError
from streamtree.data import LED, SEA


class Scripted:
    """Predicts what the row tells it to, and keeps what it is taught."""

    def __init__(self):
        self.taught = []

    def predict_one(self, x):
        return x.get("say")

    def learn_one(self, x, y):
        self.taught.append((x, y))


class Subclass(streamtree.HoeffdingTreeClassifier):
    """Is evaluated through dicts, as any class from outside the package."""


def river_score(model, stream, metric, delay=0):
    return evaluate.progressive_val_score(stream, model, metric, delay=delay or None).get()


def last(table):
    return table.to_pylist()[-1]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, *"abcd"])), min_size=1, max_size=60),
    st.integers(1, 20),
)
def test_scores_are_scikit_learns_with_no_prediction_as_wrong(pairs, window):
    table = streamtree.evaluate(Scripted(), [({"say": said}, y) for y, said in pairs], window=window)
    for start, row in zip(range(0, len(pairs), window), table.to_pylist(), strict=True):
        assert row["unpredicted"] == sum(said is None for _, said in pairs[: start + window])
        for prefix, part in [("", pairs[: start + window]), ("window_", pairs[start : start + window])]:
            true = [y for y, _ in part]
            said = [said or "none" for _, said in part]
            labels = sorted({*true, *said} - {"none"})
            assert row[prefix + "accuracy"] == pytest.approx(accuracy_score(true, said))
            assert row[prefix + "macro_f1"] == pytest.approx(
                f1_score(true, said, labels=labels, average="macro")
            )
            kappa = metrics.CohenKappa()
            for pair in zip(true, said, strict=True):
                kappa.update(*pair)
            assert row[prefix + "kappa"] == pytest.approx(kappa.get())


@pytest.mark.parametrize("delay", [0, 1, 2, 130])
def test_delay_and_baselines_equal_rivers(delay):
    stream = LED(rows=600)
    row = last(streamtree.evaluate(naive_bayes.GaussianNB(), stream, delay=delay, window=2))
    for name, model in [
        ("accuracy", naive_bayes.GaussianNB()),
        ("majority_accuracy", dummy.PriorClassifier()),
        ("repeat_accuracy", dummy.NoChangeClassifier()),
    ]:
        # river leaves out the rows that come before the first label, which are wrong here.
        right = river_score(model, stream, metrics.Accuracy(), delay) * (600 - row["unpredicted"])
        assert row[name] == pytest.approx(right / 600)
    repeat = row["repeat_accuracy"]
    assert row["kappa_temporal"] == pytest.approx((row["accuracy"] - repeat) / (1 - repeat))


def test_a_window_is_rivers_rolling_metric_and_a_river_tree_has_a_size():
    model = tree.HoeffdingTreeClassifier(grace_period=50, delta=0.1)
    rolling = utils.Rolling(metrics.Accuracy, window_size=500)
    expected = river_score(model.clone(), SEA(rows=1500), rolling)
    row = last(streamtree.evaluate(model, "sea", rows=1500, window=500))
    assert row["window_accuracy"] == pytest.approx(expected)
    assert row["leaves"] == model.n_leaves > 1 and row["rows_per_s"] > 0


def test_the_compiled_pass_gives_the_row_by_row_table():
    rng = np.random.default_rng(0)
    temp, wind = rng.normal(size=20_000), rng.choice(["N", "S", "E"], 20_000)
    y = np.where((temp > 0) ^ (wind == "N"), "wet", "dry")
    source = {"temp": np.where(rng.random(20_000) < 0.1, np.nan, temp), "wind": wind, "rain": y}
    fast, slow = (
        streamtree.evaluate(model, source, window=3000).drop_columns("rows_per_s")
        for model in (streamtree.HoeffdingTreeClassifier(), Subclass())
    )
    assert fast == slow and last(fast)["leaves"] > 1


def test_a_class_known_only_from_earlier_learning_counts_as_wrong():
    model = streamtree.HoeffdingTreeClassifier()
    model.learn_many(np.zeros((50, 1)), ["old"] * 50)
    row = last(streamtree.evaluate(model, (np.zeros((5, 1)), ["new"] * 5)))
    assert (row["accuracy"], row["unpredicted"]) == (0, 0)


def test_a_river_model_gets_a_files_rows_as_dicts_and_every_late_label(tmp_path):
    (tmp_path / "a.csv").write_text("t,temp,wind,rain\n2,,N,1\n1,20.5,NA,0\n3,7,S,\n")
    model = Scripted()
    streamtree.evaluate(model, tmp_path / "a.csv", time="t", delay=10)
    assert model.taught == [({"temp": 20.5}, 0), ({"wind": "N"}, 1)]


def test_a_pipeline_gets_a_streams_own_objects():
    model = feature_extraction.BagOfWords(on="text") | naive_bayes.MultinomialNB()
    stream = [
        ({"text": f"{word} number {n}", "tags": []}, word) for n in range(20) for word in ("ham", "spam")
    ]
    row = last(streamtree.evaluate(model, stream))
    assert row["accuracy"] > 0.9 and row["leaves"] is None


def test_an_endless_stream_ends():
    assert last(streamtree.evaluate(dummy.NoChangeClassifier(), synth.SEA(seed=1)))["rows"] == 50_000


@pytest.mark.parametrize(
    ("model", "source", "options", "message"),
    [
        (object(), "sea", {}, "river classifier"),
        (Scripted, "sea", {}, "river classifier"),
        (Scripted(), "sea", {"window": 0}, "window"),
        (Scripted(), [], {}, "no rows"),
        (Scripted(), [1, 2], {}, "must yield"),
        (Scripted(), [({}, n / 7) for n in range(50)], {}, "continuous"),
    ],
)
def test_mistakes_are_named(model, source, options, message):
    with pytest.raises(InputError, match=message):
        streamtree.evaluate(model, source, **options)
