"""The exported C, compiled with sanitizers, beside the model that it came from."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree import (
    HoeffdingAdaptiveTreeClassifier,
    HoeffdingForestClassifier,
    HoeffdingForestRegressor,
    HoeffdingTreeClassifier,
    HoeffdingTreeRegressor,
    evaluate,
    load,
)
from streamtree._errors import InputError
from streamtree.data.options import ReadOptions
from streamtree.data.series.cadence import Cadence
from streamtree.data.series.forecast import Forecast
from streamtree.data.steps import LogSteps, remember_steps
from streamtree.export import tables
from streamtree.export.header import c_header
from streamtree.export.literals import float_literal, text_literal
from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier
from streamtree.tree.frozen import freeze

KEPT = Path(__file__).parents[1] / "store" / "models"
COMPILER = shutil.which("cc")
FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
WINDS = [f"wind {number}" for number in range(12)]

needs_compiler = pytest.mark.skipif(COMPILER is None, reason="there is no C compiler (cc) on the PATH")

# It reads rows of floats, and answers each with its class and its probabilities.
CLASSIFY = """
float row[M_N_INPUTS], answer[1 + M_N_CLASSES];
while (fread(row, sizeof row, 1, stdin)) {
    answer[0] = (float)m_predict(row);
    m_predict_proba(row, answer + 1);
    fwrite(answer, sizeof answer, 1, stdout);
}
"""
REGRESS = """
float row[M_N_INPUTS];
while (fread(row, sizeof row, 1, stdin)) {
    float answer = m_predict(row);
    fwrite(&answer, sizeof answer, 1, stdout);
}
"""


@pytest.fixture
def run_c(tmp_path):
    def run(model, body, stdin=b""):
        (tmp_path / "m.h").write_text(c_header(model, "m").text, encoding="ascii")
        source = f'#include "m.h"\n#include "m.h"\n#include <stdio.h>\nint main(void) {{{body}}}\n'
        (tmp_path / "main.c").write_text(source)
        for command, given_bytes in (
            ([COMPILER, *FLAGS, *SANITIZERS, "main.c", "-o", "main", "-lm"], b""),
            ([tmp_path / "main"], stdin),
        ):
            done = subprocess.run(command, cwd=tmp_path, input=given_bytes, capture_output=True)
            assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    return run


def weather(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    heat, damp = rng.normal(size=(2, n_rows))
    wind = rng.choice(WINDS, n_rows)
    score = (
        heat + damp * np.isin(wind, WINDS[::3]) + np.isin(wind, WINDS[::2]) + 0.3 * rng.normal(size=n_rows)
    )
    X = pd.DataFrame({"heat": heat, "wind": wind, "pressure": 1000 + np.round(64 * damp) / 64, "flat": 1.0})
    return X.mask(rng.random(X.shape) < 0.05), score


def labelled_weather(n_rows, seed=0):
    X, score = weather(n_rows, seed)
    return X, np.digitize(score, [0, 1])


def strange_weather():
    X, _ = weather(1000, seed=1)
    X.loc[:30, "wind"] = "never met"
    X.loc[20:80, "heat"] = np.geomspace(2, 1e9, 61) * np.resize([1, -1], 61)
    X.loc[90] = np.nan
    return X


def as_floats(model, X):
    schema = freeze(model).schema
    columns = []
    for name, known in zip(schema.features, schema.categories, strict=True):
        codes = {category: code for code, category in enumerate(known or ())}
        columns.append(X[name] if known is None else X[name].map(codes).fillna(-1).mask(X[name].isna()))
    return np.column_stack(columns).astype(np.float32).tobytes()


def assert_agrees(run_c, model, X):
    expected = np.asarray((getattr(model, "predict_proba_many", None) or model.predict_proba)(X))
    answers = np.frombuffer(run_c(model, CLASSIFY, as_floats(model, X)), np.float32).reshape(len(X), -1)
    np.testing.assert_allclose(answers[:, 1:], expected, atol=2e-4)
    # An exact tie must go to the first class. One within rounding may go to either.
    lead = expected.max(axis=1) - expected[np.arange(len(X)), answers[:, 0].astype(int)]
    assert ((answers[:, 0] == expected.argmax(axis=1)) | ((lead > 0) & (lead < 1e-4))).all()


@needs_compiler
@pytest.mark.parametrize(
    "settings",
    [
        {"leaf_prediction": "mc", "class_weight": "balanced"},
        {"leaf_prediction": "nb", "nb_threshold": 80},
        {"leaf_prediction": "linear"},
        {"class_weight": {0: 3}},
        {"max_depth": 0},
    ],
    ids=str,
)
def test_a_hoeffding_tree_predicts_in_c_as_in_python(run_c, settings):
    model = HoeffdingTreeClassifier(grace_period=50, tau=0.3, **settings)
    model.learn_many(*labelled_weather(4000))
    assert_agrees(run_c, model, strange_weather())


@needs_compiler
def test_a_linear_leaf_keeps_its_digits_far_from_zero(run_c):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(30_000 + np.round(64 * rng.normal(size=(3000, 3))) / 64, columns=list("abc"))
    model = HoeffdingTreeClassifier(leaf_prediction="linear", max_depth=0)
    model.learn_many(X, X.a + X.b - 2 * X.c > 0)
    answers = np.frombuffer(run_c(model, CLASSIFY, as_floats(model, X)), np.float32).reshape(len(X), -1)
    np.testing.assert_allclose(answers[:, 1:], model.predict_proba_many(X), atol=1e-5)


@needs_compiler
def test_the_leading_alternatives_of_an_adaptive_tree_answer(run_c):
    model = HoeffdingAdaptiveTreeClassifier(grace_period=50, tau=0.3)
    model.learn_many(*labelled_weather(4000))
    drifted, y = labelled_weather(2000, seed=2)
    for start in range(0, 2000, 10):
        model.learn_many(drifted[start : start + 10], 2 - y[start : start + 10])
        if len(freeze(model).tree().alternatives) > 1:
            break
    assert len(freeze(model).tree().alternatives) > 1
    assert_agrees(run_c, model, strange_weather())


@needs_compiler
@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(4, min_samples_leaf=3, random_state=0),  # with many tied votes
        RandomForestClassifier(40, max_depth=5, voting="oob", class_weight={0: 3}, random_state=0),
        ExtraTreesClassifier(5, random_state=0),
    ],
    ids=["ties", "weighted", "extra"],
)
def test_a_batch_forest_predicts_in_c_as_in_python(run_c, forest):
    assert_agrees(run_c, forest.fit(*labelled_weather(500)), strange_weather())


@needs_compiler
@pytest.mark.parametrize(
    "model",
    [
        HoeffdingTreeRegressor(grace_period=50, leaf_prediction="mean"),
        HoeffdingTreeRegressor(grace_period=50),
        HoeffdingForestRegressor(3, seed=0),
    ],
    ids=["mean", "tree", "forest"],
)
def test_a_regressor_predicts_in_c_as_in_python(run_c, model):
    model.learn_many(*weather(4000))
    X = strange_weather()
    answers = np.frombuffer(run_c(model, REGRESS, as_floats(model, X)), np.float32)
    np.testing.assert_allclose(answers, model.predict_many(X), atol=1e-4)


@needs_compiler
@pytest.mark.parametrize("n_rows", [3, 4000], ids=["some trees empty", "grown"])
def test_a_stream_forest_predicts_in_c_as_in_python(run_c, n_rows):
    model = HoeffdingForestClassifier(8, seed=0)
    model.learn_many(*labelled_weather(n_rows))
    assert_agrees(run_c, model, strange_weather())


@needs_compiler
def test_wide_rows_predict_in_c_as_in_python(run_c):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(np.round(64 * rng.normal(size=(900, 150))) / 64).add_prefix("x")
    score = X.x2 + X.x149
    X = X.mask(rng.random(X.shape) < 0.02)
    classifier, regressor = HoeffdingTreeClassifier(), HoeffdingTreeRegressor()
    classifier.learn_many(X, score > 0)
    regressor.learn_many(X, score)
    assert_agrees(run_c, classifier, X[:50])
    assert_agrees(run_c, load(KEPT / "hoeffding_tree_wide.model"), X[:50])
    answers = np.frombuffer(run_c(regressor, REGRESS, as_floats(regressor, X[:50])), np.float32)
    np.testing.assert_allclose(answers, regressor.predict_many(X[:50]), atol=1e-4)


@needs_compiler
def test_a_tree_that_has_met_one_class_compiles(run_c):
    model = HoeffdingTreeClassifier()
    model.learn_many(pd.DataFrame({"heat": [1.0]}), ["dry"])
    assert_agrees(run_c, model, pd.DataFrame({"heat": [0.0, np.nan]}))


@needs_compiler
def test_no_float_leads_outside_the_tables(run_c):
    model = HoeffdingTreeClassifier(grace_period=50, tau=0.3)
    model.learn_many(*labelled_weather(4000))
    odd = [np.inf, -np.inf, np.nan, 3e38, -3e38, 2.0**32, -0.5, 11.5, 12, 16, 1e-45, 0]
    rows = np.random.default_rng(0).choice(odd, (3000, 4)).astype(np.float32)
    answers = np.frombuffer(run_c(model, CLASSIFY, rows.tobytes()), np.float32).reshape(len(rows), -1)
    assert set(answers[:, 0]) <= {0, 1, 2}
    np.testing.assert_allclose(answers[:, 1:].sum(axis=1), 1, atol=1e-5)


@needs_compiler
def test_names_stay_text(run_c):
    names = [
        "a */ b",
        "/* c",
        "what??/",
        "end\\",
        'say "hi"',
        "two\nlines\r",
        "温度 °C1",
        "\u202e{{ x }}",
        "%s",
    ]
    names.sort()
    model = HoeffdingTreeClassifier()
    model.learn_many(
        pd.DataFrame(dict.fromkeys(names, names) | {f"{name}_lag1": 1.0 for name in names}), names
    )
    remember_steps(model, LogSteps(readings=tuple(names), forecast=Forecast(lags=1)))
    body = f"""
    for (int at = 0; at < {len(names)}; at++)
        printf("%s|%s|%g|", m_input_name(at), m_class_name(at), m_category(0, m_class_name(at)));
    printf("%g|%g|", m_category(0, "a"), m_category(0, "%s "));
    printf("%d|%d", !!isnan(m_category(0, 0)), !m_class_name(-1));
    """
    expected = "".join(f"{name}|{name}|{code}|" for code, name in enumerate(names))
    assert run_c(model, body).decode() == expected + "-1|-1|1|1"


@needs_compiler
def test_the_stated_size_is_that_of_the_tables(run_c):
    model = RandomForestClassifier(5, random_state=0).fit(*labelled_weather(500))
    sizes = " + ".join(f"sizeof m_{name}" for name in tables.Tables(freeze(model)).arrays())
    measured, stated = run_c(model, f'printf("%zu %d", {sizes}, M_TABLE_BYTES);').split()
    assert int(measured) == int(stated) == c_header(model, "m").table_bytes


# It prints each row's answer, as the bits of a float, on the serial port. Sleep then ends the emulator.
ON_AVR = """#include <avr/sleep.h>
#include <string.h>
#include "m.h"
static const float rows[][M_N_INPUTS] = {%s};
static void put(char letter) { while (!(UCSR0A & _BV(UDRE0))) {} UDR0 = letter; }
int main(void) {
    UCSR0B = _BV(TXEN0);
    for (unsigned at = 0; at < sizeof rows / sizeof *rows; at++) {
        float answer[3];
        uint32_t bits;
        %s;
        memcpy(&bits, answer, 4);
        put('=');
        for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[bits >> shift & 15]);
        put('\\n');
    }
    sleep_mode();
}
"""


@pytest.mark.skipif(not all(map(shutil.which, ["avr-gcc", "simavr"])), reason="it needs avr-gcc and simavr")
@pytest.mark.parametrize(
    ("model", "chip", "language", "least_bytes"),
    [
        (RandomForestClassifier(24, random_state=0), "atmega644", "-std=c99", 30_000),
        (RandomForestClassifier(120, random_state=0), "atmega2560", "-xc++", 140_000),
        (HoeffdingForestRegressor(3, seed=0), "atmega328p", "-std=c99", 2_048),
    ],
    ids=["30 kB", "past 128 kB, as Arduino's C++", "linear leaves"],
)
def test_an_avr_reads_the_tables_from_flash(tmp_path, model, chip, language, least_bytes):
    X = strange_weather()[25:100:3]
    if isinstance(model, RandomForestClassifier):
        expected = model.fit(*labelled_weather(800)).predict_proba(X)[:, 0]
        call = "m_predict_proba(rows[at], answer)"
    else:
        model.learn_many(*weather(4000))
        expected, call = model.predict_many(X), "answer[0] = m_predict(rows[at])"
    header = c_header(model, "m")
    assert header.table_bytes > least_bytes
    rows = np.frombuffer(as_floats(model, X), np.float32).reshape(len(X), -1).tolist()
    literals = ", ".join("{" + ", ".join(map(repr, row)).replace("nan", "NAN") + "}" for row in rows)
    (tmp_path / "m.h").write_text(header.text)
    (tmp_path / "main.c").write_text(ON_AVR % (literals, call))
    for command in (
        ["avr-gcc", f"-mmcu={chip}", language, "-Os", "-Wall", "-Werror", "main.c", "-o", "main.elf", "-lm"],
        ["simavr", "-m", chip, "-f", "16000000", "main.elf"],
    ):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
    bits = "".join(re.findall("=([0-9a-f]{8})", done.stdout + done.stderr))
    np.testing.assert_allclose(np.frombuffer(bytes.fromhex(bits), ">f4"), expected, atol=2e-4)


@given(st.text('*/?\\"\n\0a1 é温\u202e'))
def test_a_text_literal_holds_the_text_and_nothing_that_c_would_act_on(text):
    inner = text_literal(text)[1:-1]
    assert inner.isascii() and inner.isprintable() and not set(inner) & set('*?"')
    assert inner.encode().decode("unicode_escape").encode("latin-1") == text.encode()


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_float_literal_is_exact(value):
    digits = float_literal(value).removesuffix("f")
    assert np.float32(digits) == value and set(digits) & set(".e")


def test_a_leaf_stores_nothing_for_a_feature_that_says_nothing():
    X, y = labelled_weather(1000)
    sizes = []
    for rows in X, X.assign(constant=7.0, blank=np.nan):
        model = HoeffdingTreeClassifier(max_depth=0)
        model.learn_many(rows, y)
        header = c_header(model, "m")
        sizes.append(header.table_bytes)
    assert sizes[0] == sizes[1]
    assert '"constant" (not used)' in header.text and '"heat"\n' in header.text


@pytest.mark.parametrize(
    ("forecast", "phrases"),
    [
        (Forecast(lags=2, horizon_s=7200.0, interval_s=600.0), ['"heat" 20min earlier', "2h ahead", "5min"]),
        (Forecast(lags=2, horizon_rows=3), ['"heat_lag2": "heat" 2 rows earlier', "3 rows ahead"]),
        (Forecast(lags=2, interval_s=86_400.0, weekdays="1111100"), ['"heat" 2 working days earlier']),
        (Forecast(lags=2, interval_s=5.0, nodes={"a": Cadence(interval_s=9.0)}), ["2 of this node's usual"]),
    ],
)
def test_the_inputs_say_which_earlier_readings_they_are(forecast, phrases):
    model = HoeffdingTreeClassifier()
    model.learn_many(pd.DataFrame(1.0, [0], forecast.feature_names(["heat"])), ["dry"])
    remember_steps(
        model, LogSteps(read=ReadOptions(missing=("-999",)), readings=("heat",), forecast=forecast)
    )
    text = c_header(model, "m").text
    assert 'pass NAN for them too: "-999".' in text
    assert all(phrase in text for phrase in phrases)


@needs_compiler
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(5, random_state=0),
        HoeffdingTreeClassifier(leaf_prediction="mc"),
        HoeffdingTreeClassifier(leaf_prediction="nb", max_depth=0),
        HoeffdingTreeClassifier(leaf_prediction="linear", max_depth=0),
        HoeffdingTreeRegressor(),
    ],
    ids=["forest", "splits", "bayes", "linear", "regression"],
)
def test_readings_too_fine_for_a_float_are_passed_as_doubles(run_c, model):
    noise, detail = np.random.default_rng(0).uniform(0, 10, (2, 3000))
    X = np.column_stack([noise, 1.7e9 + detail])
    is_number = isinstance(model, HoeffdingTreeRegressor)
    y = detail if is_number else detail > 5
    (getattr(model, "learn_many", None) or model.fit)(X, y)
    body = REGRESS.replace("float row", "double row").replace("= m_predict", "= (float)m_predict")
    answers = np.frombuffer(run_c(model, body, X.tobytes()), np.float32)
    predicted = answers if is_number else np.array(freeze(model).schema.classes)[answers.astype(int)]
    expected = (getattr(model, "predict_many", None) or model.predict)(X)
    np.testing.assert_allclose(predicted.astype(float), np.asarray(expected, float), atol=1e-3)
    assert np.mean(np.abs(predicted.astype(float) - y) < 0.5) > 0.97


def test_a_reading_that_stands_still_in_one_leaf_leaves_the_inputs_floats():
    random = np.random.default_rng(1)
    X = random.uniform(0, 10, (20_000, 2))
    is_still = (X[:, 0] < 1) & (np.arange(len(X)) > 10_000)  # so that a new leaf sees only such rows
    X[is_still, 1] = 7.3 + random.normal(0, 2e-5, is_still.sum())
    y = np.where(is_still, random.random(len(X)) < 0.5, (X[:, 1] > X[:, 0]) & (X[:, 0] >= 1))
    model = HoeffdingAdaptiveTreeClassifier(leaf_prediction="nb", tau=0.2)
    model.learn_many(X, y)
    assert "const float *features" in c_header(model, "m").text


def test_a_reading_that_is_too_fine_in_only_some_leaves_is_passed_as_a_double():
    random = np.random.default_rng(0)
    site, count = random.integers(0, 2, 30_000), random.uniform(0, 50, 30_000)
    model = HoeffdingTreeRegressor()
    model.learn_many(
        np.column_stack([site, count + 1e9 * site]), np.where(site, 100 + count, 30 * np.sin(count / 3))
    )
    assert "const double *features" in c_header(model, "m").text


def test_kept_models_are_exported_or_refused_by_name():
    exported = set()
    for model in map(load, sorted(KEPT.glob("*.model"))):
        kind = type(model).__name__
        if kind.startswith(("Hoeffding", "RandomForest", "ExtraTrees")):
            assert "m_predict(const float *features)" in c_header(model, "m").text
            exported.add(kind)
        elif kind == "AnomalyDetector":
            assert "m_score(" in c_header(model, "m").text
        else:
            with pytest.raises(InputError, match=f"a {kind} cannot be exported"):
                c_header(model, "m")
    assert len(exported) >= 4


def test_an_empty_or_oversized_model_is_refused(monkeypatch):
    with pytest.raises(InputError, match="learned no rows"):
        c_header(HoeffdingTreeClassifier(), "m")
    monkeypatch.setattr(tables, "MAX_NODES", 100)
    with pytest.raises(InputError, match="limit of 100 nodes"):
        c_header(RandomForestClassifier(5, random_state=0).fit(*labelled_weather(500)), "m")


@needs_compiler
@pytest.mark.parametrize("n_rows", [100, 600], ids=["young", "grown"])
def test_a_forecast_starts_from_the_present_value_in_c_too(run_c, n_rows):
    random = np.random.default_rng(0)
    rain = random.random(n_rows).round(2)
    level = (20 + np.append(0, rain[:-1] - 0.5).cumsum()).round(2)
    model = HoeffdingTreeRegressor()
    evaluate(model, pd.DataFrame({"rain": rain, "level": level}), horizon=1)
    X = np.array([[0.9, 20], [0.1, 700], [0.1, 0], [0.5, np.nan]], np.float32)
    answers = np.frombuffer(run_c(model, REGRESS, X.tobytes()), np.float32)
    np.testing.assert_allclose(answers, model.predict_many(X), rtol=1e-5)
    np.testing.assert_allclose(answers, [20, 700, 0, np.median(level)], atol=1)


@needs_compiler
def test_so_does_a_young_forecast_that_has_learned_the_labels_themselves(run_c):
    rain = np.random.default_rng(0).random(200).round(2)
    at = np.tile(["gauge", "field"], 100)
    log = pd.DataFrame({"at": at, "rain": rain, "level": np.where(at == "gauge", 20 + rain, np.nan)})
    model = HoeffdingTreeRegressor()
    evaluate(model, log, horizon=1, node="at")
    X = np.array([[0.5, 50], [0.5, np.nan]], np.float32)
    answers = np.frombuffer(run_c(model, REGRESS, X.tobytes()), np.float32)
    np.testing.assert_allclose(answers, model.predict_many(X), rtol=1e-5)
    np.testing.assert_allclose(answers, [40, 20.5], atol=1)
