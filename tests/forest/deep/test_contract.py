from sklearn.utils.estimator_checks import parametrize_with_checks

from streamtree.forest import CascadeClassifier, DeepForestClassifier, DRITReducer, WindowScanner


def excused(estimator):
    """scikit-learn excuses its own random forest from the first two."""
    if isinstance(estimator, WindowScanner):
        checks = ["check_transformer_general", "check_transformer_data_not_an_array"]
        return dict.fromkeys(checks, "fit_transform gives held-out vectors")
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, "a row of weight 2 is in one fold, and two equal rows may be in two")


@parametrize_with_checks(
    [
        DeepForestClassifier(n_estimators=2, cv=2),
        DeepForestClassifier("ipdfit", n_estimators=3, cv=2, max_layers=1),
        CascadeClassifier(10, forests=("random",), cv="oob"),
        DRITReducer(),
        WindowScanner(n_estimators=2, cv=2),
    ],
    expected_failed_checks=excused,
)
def test_scikit_learns_contract(estimator, check):
    check(estimator)
