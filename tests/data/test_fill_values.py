"""A fill value is told from honest data by its shape alone."""

import re

import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.data import ReadOptions
from streamtree.data.fill_values import find_fills
from streamtree.data.sources import iter_rows, load_rows

HONEST = {
    "normal": lambda random, n: random.normal(12, 8, n).round(1),
    "cauchy": lambda random, n: random.standard_cauchy(n).round(1),
    "pareto": lambda random, n: (10 * random.pareto(1.1, n)).round(),
    "rain": lambda random, n: (random.lognormal(1, 1.2, n) * (random.random(n) < 0.2)).round(1),
    "idle or running": lambda random, n: random.normal(2000, 10, n).round() * (random.random(n) < 0.5),
    "saturating": lambda random, n: random.normal(90, 15, n).clip(0, 100).round(),
    "counts": lambda random, n: random.poisson(0.7, n).astype(float),
    "sent three times": lambda random, n: random.lognormal(3, 1, n // 3).round(2).repeat(3),
    "pressure": lambda random, n: random.normal(101_300, 700, n).round(),
}


@pytest.mark.parametrize("shape", HONEST)
def test_honest_labels_have_no_fill_value(shape):
    for seed in range(50):
        for n_rows in (60, 3000):
            fills = find_fills(HONEST[shape](np.random.default_rng(seed), n_rows))
            assert not [fill for fill in fills if fill.value < 0 or fill.n_rows > 1]


@pytest.mark.parametrize(
    ("shape", "fills", "every"),
    [
        ("normal", [-777], 12),
        ("normal", [-4321.5], 2000),
        ("normal", [850], 300),
        ("normal", [-999, -998, 6553.5], 20),
        ("normal", [-3.4028234663852886e38], 50),
        ("rain", [-9.9], 100),
        ("counts", [99], 50),
        ("pressure", [-1], 50),
    ],
)
def test_a_fill_value_in_the_label_is_refused_with_flags_that_work(shape, fills, every):
    y = HONEST[shape](np.random.default_rng(1), 2000)
    y[::every] = np.resize(fills, len(y[::every]))
    source = {"x": np.zeros(len(y)), "y": y}
    with pytest.raises(InputError, match="far from its other values") as refusal:
        next(iter_rows(source, regression=True))
    missing = re.findall(r"--missing (\S+?)\.? ", str(refusal.value))
    assert missing[-1] == "''" and sorted(map(float, missing[:-1])) == sorted(fills)
    rows = load_rows(source, regression=True, options=ReadOptions(missing=tuple(missing[:-1])))
    assert rows.y.tolist() == np.delete(y, slice(None, None, every)).tolist()
    assert len(load_rows(source, regression=True, options=ReadOptions(missing=("",)))) == len(y)


def test_an_outage_that_fills_a_file_is_refused(tmp_path):
    (tmp_path / "1.csv").write_text("x,y\n" + "".join(f"1,{20 + at / 10}\n" for at in range(40)))
    (tmp_path / "2.csv").write_text("x,y\n" + "1,-500\n" * 40)
    with pytest.raises(InputError, match=r"2\.csv: .* --missing -500"):
        load_rows(tmp_path, regression=True)


def test_a_fill_value_is_no_class_but_a_high_code_is():
    with pytest.raises(InputError, match="--missing -99"):
        load_rows({"x": np.zeros(30), "y": np.resize([0, 1, -99], 30)})
    assert load_rows({"x": np.zeros(40), "y": np.resize([1, 2, 3, 99], 40)}).schema.classes == (1, 2, 3, 99)


def test_many_whole_numbers_are_a_measurement_unless_nominal():
    source = {"x": np.zeros(20_000), "y": np.arange(20_000) % 300}
    with pytest.raises(InputError, match=r"continuous.*--regression.*--nominal"):
        next(iter_rows(source))
    assert len(load_rows(source, options=ReadOptions(nominal=("y",))).schema.classes) == 300
