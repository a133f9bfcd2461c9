"""Check `to_sklearn()` in the tools that it is for: python forest/in_other_tools.py FOLDER

It needs `pip install shap skl2onnx onnxruntime`. FOLDER holds the sets, as `datasets.py` says.
"""

import argparse

import numpy as np
import onnxruntime
import shap
from datasets import load
from skl2onnx import to_onnx

from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier

SETS = ("letter", "yeast", "aps_scania")
TREES = 20
EXPLAINED_ROWS = 30


def shap_error(forest, rows: np.ndarray) -> float:
    """Return the largest gap between a probability and the sum of its SHAP values and their base."""
    explained = shap.TreeExplainer(forest.to_sklearn())(rows)
    return np.abs(explained.values.sum(axis=1) + explained.base_values - forest.predict_proba(rows)).max()


def keep_missing_sides(model, converted) -> None:
    """skl2onnx sends every missing value right, in scikit-learn's own forests too. Put the sides back."""
    sides = np.concatenate([tree.tree_.missing_go_to_left for tree in converted.estimators_])
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "nodes_missing_value_tracks_true":
                attribute.ints[:] = sides.tolist()


def onnx_outputs(forest, rows: np.ndarray) -> list[np.ndarray]:
    """Return the labels and the probabilities that ONNX Runtime gives."""
    converted = forest.to_sklearn()
    model = to_onnx(converted, rows[:1], options={"zipmap": False})
    keep_missing_sides(model, converted)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": rows})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", default=SETS)
    arguments = parser.parse_args()
    print("| set | forest | SHAP's error | ONNX's error | test rows | other labels | of those, at a tie |")
    print("| --- " * 7 + "|")
    for name in arguments.sets:
        split = load(name, arguments.folder)
        rows = split.X_test
        for Forest in (RandomForestClassifier, ExtraTreesClassifier):
            forest = Forest(TREES, random_state=0).fit(split.X_train, split.y_train)
            ours = forest.predict_proba(rows)
            labels, theirs = onnx_outputs(forest, rows)
            differs = labels != forest.predict(rows)
            second, best = np.sort(ours, axis=1)[:, -2:].T
            print(
                f"| {name} | {Forest.__name__} | {shap_error(forest, rows[:EXPLAINED_ROWS]):.0e} "
                f"| {np.abs(theirs - ours).max():.0e} | {len(rows):,} | {differs.sum()} "
                f"| {(differs & (best - second < 1e-6)).sum()} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
