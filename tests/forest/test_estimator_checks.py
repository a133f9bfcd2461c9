from sklearn.utils.estimator_checks import parametrize_with_checks

from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier


def excused(forest):
    """As scikit-learn excuses its own random forest."""
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks if forest.bootstrap else (), "a bootstrap draws as many rows as there are")


@parametrize_with_checks(
    [RandomForestClassifier(10), ExtraTreesClassifier(10)], expected_failed_checks=excused
)
def test_scikit_learns_contract(estimator, check):
    check(estimator)
