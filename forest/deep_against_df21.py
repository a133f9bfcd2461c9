"""DeepForestClassifier beside DF21, both with their defaults and on one thread.

    python forest/deep_against_df21.py DATA --df21-python ENV/bin/python --df21-results df21.json

ENV is Python 3.9 with numpy==1.23.5 scikit-learn==1.1.3 'pandas<2.1' deep-forest. DF21 is slow, so it runs
with one seed, and only on the sets that the results file does not hold yet.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, mean
from tempfile import TemporaryDirectory

import numpy as np
from datasets import NAMES, load


def fit_once(python, library, split, seed):
    classes = np.unique(split.y_train)
    y_train, y_test = (np.searchsorted(classes, y) for y in (split.y_train, split.y_test))
    with TemporaryDirectory() as folder:
        arrays = Path(folder, "split.npz")
        np.savez(arrays, split.X_train, y_train, split.X_test, y_test)
        command = [python, Path(__file__).with_name("deep_fit_once.py"), library, arrays, str(seed)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--df21-python", required=True)
    parser.add_argument("--df21-results", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=[name for name in NAMES if name != "farm_ads"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    stored = json.loads(options.df21_results.read_text()) if options.df21_results.exists() else {}
    print("| set | accuracy | range | DF21 | CPU s | DF21 | times as fast | peak MB (at start) | DF21 |")
    print("| --- " * 9 + "|")
    leads = []
    ratios = []
    for name in options.sets:
        split = load(name, options.data)
        if name not in stored:
            stored[name] = fit_once(options.df21_python, "df21", split, 0)
            options.df21_results.write_text(json.dumps(stored, indent=1))
        runs = [fit_once(sys.executable, "streamtree", split, seed) for seed in range(options.seeds)]
        if not runs:
            continue
        ours = {key: mean(run[key] for run in runs) for key in runs[0]}
        peer = stored[name]
        accuracies = [100 * run["accuracy"] for run in runs]
        leads.append(100 * (ours["accuracy"] - peer["accuracy"]))
        ratios.append(peer["seconds"] / ours["seconds"])
        print(
            f"| {name} | {mean(accuracies):.2f} | {min(accuracies):.2f} to {max(accuracies):.2f} "
            f"| {100 * peer['accuracy']:.2f} "
            f"| {ours['seconds']:.2f} | {peer['seconds']:.1f} | {ratios[-1]:.1f} "
            f"| {ours['peak_mb']:.0f} ({ours['start_mb']:.0f}) "
            f"| {peer['peak_mb']:.0f} ({peer['start_mb']:.0f}) |",
            flush=True,
        )
    if leads:
        print(
            f"\nMean lead: {mean(leads):+.2f} points. Geometric mean speed-up: {geometric_mean(ratios):.1f}."
        )


if __name__ == "__main__":
    main()
