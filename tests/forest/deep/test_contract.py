from sklearn.utils.estimator_checks import parametrize_with_checks

from streamtree.forest import CascadeClassifier, DeepForestClassifier, DRITReducer, WindowScanner

WITH_BOOTSTRAP = [
    DeepForestClassifier("ipdfit", n_estimators=3, cv=2, max_layers=1),
    CascadeClassifier(10, forests=("random",), cv="oob"),
]


def excused(estimator):
    if isinstance(estimator, WindowScanner):
        checks = ["check_transformer_general", "check_transformer_data_not_an_array"]
        return dict.fromkeys(checks, "fit_transform gives held-out vectors")
    # The check gives these its own splits. scikit-learn excuses its random forest from it too.
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(
        checks if estimator in WITH_BOOTSTRAP else (), "a bootstrap draws as many rows as there are"
    )


@parametrize_with_checks(
    [
        DeepForestClassifier(n_estimators=2, cv=2),
        *WITH_BOOTSTRAP,
        DRITReducer(),
        WindowScanner(n_estimators=2, cv=2),
    ],
    expected_failed_checks=excused,
    xfail_strict=True,
)
def test_scikit_learns_contract(estimator, check):
    check(estimator)
