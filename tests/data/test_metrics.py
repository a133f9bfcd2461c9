import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, cohen_kappa_score, precision_recall_fscore_support

from streamtree.data import metrics


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("bcd")), max_size=30))
def test_scores_equal_scikit_learns(pairs):
    true, predicted = map(list, zip(("a", "b"), *pairs, strict=True))
    classes, codes = np.unique([true, predicted], return_inverse=True)
    confusion = metrics.confusion_matrix(*codes.reshape(2, -1), len(classes))
    expected = precision_recall_fscore_support(true, predicted, labels=classes, zero_division=0)[:3]
    np.testing.assert_allclose(metrics.per_class(confusion), expected)
    assert metrics.macro_f1(confusion) == pytest.approx(expected[2].mean())
    assert metrics.accuracy(confusion) == pytest.approx(accuracy_score(true, predicted))
    assert metrics.kappa(confusion) == pytest.approx(cohen_kappa_score(true, predicted))


def test_no_prediction_is_wrong_and_no_rows_score_zero():
    confusion = metrics.confusion_matrix(np.array([0, 1]), np.array([0, -1]), 2)
    assert confusion.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert metrics.accuracy(np.stack([confusion, 0 * confusion])).tolist() == [0.5, 0]


def test_a_code_of_no_class_counts_as_no_prediction():
    confusion = metrics.confusion_matrix(np.array([0, 0, 1, 1]), np.array([0, 3, -2, -1]), n_classes=2)
    assert confusion.tolist() == [[1, 0, 1], [0, 0, 2]]
