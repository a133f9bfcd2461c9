"""How the forests find a rare class: python forest/rare_classes.py FOLDER

FOLDER holds the sets, as `datasets.py` says. Figures are means over three seeds.
"""

import argparse

import numpy as np
from datasets import load
from sklearn import ensemble, metrics

from streamtree.forest import DeepForestClassifier, RandomForestClassifier

SEEDS = range(3)


def on_aps(folder: str) -> None:
    """Failures of lorries' air pressure systems: under 2% of the rows."""
    split = load("aps_scania", folder)
    failed = split.y_test == "pos"
    print("| APS | class_weight | average precision | balanced accuracy |\n| --- | --- | --- | --- |")
    for Model in (RandomForestClassifier, DeepForestClassifier):
        for class_weight in (None, "balanced"):
            scores = []
            for seed in SEEDS:
                model = Model(class_weight=class_weight, random_state=seed).fit(split.X_train, split.y_train)
                chance = model.predict_proba(split.X_test)[:, 1]
                precision = metrics.average_precision_score(failed, chance)
                scores.append([precision, metrics.balanced_accuracy_score(failed, chance > 0.5)])
            precision, accuracy = np.mean(scores, axis=0)
            print(f"| {Model.__name__} | {class_weight} | {precision:.2f} | {accuracy:.2f} |", flush=True)


def in_a_narrow_band() -> None:
    """The class is 0.5003 < x < 0.5023, a third of a bin, in 50,000 uniform rows of three columns."""
    models = {
        "scikit-learn's forest": ensemble.RandomForestClassifier(20),
        "RandomForestClassifier": RandomForestClassifier(20),
        "DeepForestClassifier": DeepForestClassifier(),
    }
    print("\n| narrow band | F1 |\n| --- | --- |")
    for name, model in models.items():
        scores = []
        for seed in SEEDS:
            X = np.random.default_rng(seed).random((100_000, 3))
            y = (X[:, 0] > 0.5003) & (X[:, 0] < 0.5023)
            model.set_params(random_state=seed).fit(X[::2], y[::2])
            scores.append(metrics.f1_score(y[1::2], model.predict(X[1::2])))
        print(f"| {name} | {np.mean(scores):.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    on_aps(parser.parse_args().folder)
    in_a_narrow_band()
