"""The IPDFIT paper's experiment: `ipdfit` against `gcforest`, and each of its stages turned off in turn.

    python forest/deep_paper.py DATA presets|stages|speedup [--sets NAME...] [--trees N...]

`speedup` times the wall clock, and wants an idle machine.
"""

import argparse
import resource
import time

import numpy as np
from datasets import load
from sklearn.metrics import f1_score

from streamtree.forest import DeepForestClassifier, WindowScanner

PLAIN_SCANNING = WindowScanner(wrap=False, pool=1)
PRESETS = {"ipdfit": {"preset": "ipdfit"}, "gcforest": {"preset": "gcforest"}}
STAGES = {
    "no DRIT": {"preset": "ipdfit", "reduction": False},
    "no scanning": {"preset": "ipdfit", "scanning": False},
    "plain scanning": {"preset": "ipdfit", "scanning": PLAIN_SCANNING},
    "no TSWS": {"preset": "ipdfit", "screening": False},
    "gcforest with TSWS": {"preset": "gcforest", "screening": True},
    "auto": {"preset": "auto", "n_estimators": None},
    "gcforest with scanning": {"preset": "gcforest", "scanning": True},
}
# Trees on windows of thousands of sparse features are very deep, so Farm Ads' raw rows get 16 windows of
# each size, not 256.
COARSE = {"windows": [3430, 6860, 13720], "stride": 3430, "pool": 1}
FOR_ONE_SET = {
    ("farm_ads", "no DRIT"): {"scanning": WindowScanner(**COARSE)},
    ("farm_ads", "gcforest with scanning"): {"scanning": WindowScanner(**COARSE, wrap=False)},
}


def timed_fit(split, clock, **parameters):
    started = clock()
    model = DeepForestClassifier(**parameters).fit(split.X_train, split.y_train)
    return model, clock() - started


def score_row(name, split, **parameters):
    model, seconds = timed_fit(split, time.process_time, **parameters)
    true = split.y_test
    predicted = model.predict(split.X_test)
    # The second class is the positive one in each of the sets.
    missed, false_alarm = (np.sum((predicted != true) & (true == label)) for label in model.classes_[::-1])
    return [
        f"{100 * np.mean(predicted == true):.2f}",
        f"{100 * f1_score(true, predicted, pos_label=model.classes_[1]):.1f}",
        f"{10 * false_alarm + 500 * missed:,}" if name == "aps_scania" else "",
        f"{seconds:.1f}",
        " ".join(map(str, model.layer_rows_)),
    ]


def speedup_row(name, split, **parameters):
    one, two = (timed_fit(split, time.perf_counter, n_jobs=n_jobs, **parameters)[1] for n_jobs in (1, 2))
    return [f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]


SCORES = ["accuracy", "F1", "cost", "CPU s", "rows in each layer"]
EXPERIMENTS = {
    "presets": (PRESETS, [50, 100, 150], score_row, SCORES),
    "stages": (STAGES, [50], score_row, SCORES),
    "speedup": (PRESETS, [50], speedup_row, ["T1", "T2", "T1/T2"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--sets", nargs="+", default=["farm_ads", "susy", "aps_scania"])
    parser.add_argument("--trees", nargs="+", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    variants, tree_counts, measure, columns = EXPERIMENTS[options.experiment]

    print("| set | trees | model | " + " | ".join(columns) + " |\n" + "| --- " * (3 + len(columns)) + "|")
    peaks = {}
    for name in options.sets:
        split = load(name, options.data)
        for preset in PRESETS:  # loads the kernels
            DeepForestClassifier(preset, n_estimators=1).fit(split.X_train[:50], np.arange(50) % 2)
        for n_trees in options.trees or tree_counts:
            for variant, parameters in variants.items():
                parameters = {"n_estimators": n_trees, "random_state": options.seed} | parameters
                parameters |= FOR_ONE_SET.get((name, variant), {})
                cells = [
                    name,
                    str(parameters["n_estimators"] or ""),
                    variant,
                    *measure(name, split, **parameters),
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
        peaks[name] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"\nThe process's peak memory in MB, up to the end of each set: {peaks}")


if __name__ == "__main__":
    main()
