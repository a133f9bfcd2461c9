import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.data import Friedman
from streamtree.data.sources import iter_rows, load_rows


def written(tmp_path, text):
    path = tmp_path / "log.csv"
    path.write_text(text)
    return path


def test_labels_are_numbers_and_minus_one_is_one_of_them(tmp_path):
    path = written(tmp_path, "wind;level\n1;-1\n2;NA\n3;2,5\n")
    rows = load_rows(path, regression=True)
    assert rows.schema.regression and rows.schema.classes == ()
    assert rows.y.tolist() == [-1.0, 2.5]
    assert next(iter_rows(path, regression=True)).y.tolist() == [-1.0, 2.5]
    assert load_rows(path, regression=True, keep_unlabelled=True).labelled.tolist() == [True, False, True]


def test_a_forecast_takes_each_nodes_later_number(tmp_path):
    path = written(tmp_path, "t,at,level\n2,a,3.5\n0,a,1.5\n0,b,-1\n1,a,2.5\n1,b,\n2,b,7\n")
    rows = load_rows(path, regression=True, node="at", time="t", horizon=1, lags=1)
    assert rows.schema.regression and rows.schema.features == ("level", "level_lag1")
    np.testing.assert_array_equal(rows.X, [[1.5, np.nan], [2.5, 1.5], [-1, -1]])  # b keeps its latest value
    assert rows.y.tolist() == [2.5, 3.5, 7]


@pytest.mark.parametrize(
    "labels, cause",
    [("wet dry wet", "has the classes"), ("1.5 2.5 oops", "'oops' is not a finite"), ("1 2 1e300", "large")],
)
def test_labels_that_are_no_numbers_are_refused(tmp_path, labels, cause):
    path = written(tmp_path, "x,y\n" + "".join(f"1,{label}\n" for label in labels.split()))
    with pytest.raises(InputError, match=cause):
        load_rows(path, regression=True)


def test_the_label_in_another_unit_is_named_as_a_leak(caplog):
    celsius, wind = np.random.default_rng(0).random((2, 100))
    load_rows({"wind": wind, "fahrenheit": 32 + 1.8 * celsius, "celsius": celsius}, regression=True)
    assert "'fahrenheit' alone gives the label away" in caplog.text


def test_friedman_follows_its_formula_and_drifts():
    X, y = Friedman(rows=2000, noise=0, drift="abrupt").arrays()
    for rows, first in ((slice(1000), 0), (slice(1000, None), 3)):
        a, b, c, d, e = X[rows, first : first + 5].T
        assert y[rows] == pytest.approx(10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)
    noisy = load_rows("friedman", rows=2000, drift="abrupt")
    assert noisy.schema.regression
    assert np.std(noisy.y - y) == pytest.approx(1, abs=0.05)
