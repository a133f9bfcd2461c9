"""Fit one deep forest in a process of its own, and print what it took as JSON. Linux only.

deep_against_df21.py runs this, also under DF21's Python 3.9, where streamtree is not installed.
"""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np


def peak_megabytes():
    # Unlike getrusage's figure, this one is not inherited from the parent process.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()).group(1)) / 1024


def main(library, arrays, seed):
    X_train, y_train, X_test, y_test = np.load(arrays).values()
    if library == "df21":
        from deepforest import CascadeForestClassifier

        X_train = np.nan_to_num(X_train, nan=-1)
        X_test = np.nan_to_num(X_test, nan=-1)
        model = CascadeForestClassifier(random_state=int(seed), verbose=0)
    else:
        from streamtree.forest import DeepForestClassifier

        # Loads the compiled kernels, which is start-up, as importing is for DF21.
        DeepForestClassifier(n_estimators=2, max_layers=1).fit(
            X_train[::5][:60, -4:], np.arange(60)[: len(X_train[::5])] % 2
        )
        model = DeepForestClassifier(random_state=int(seed))
    before = peak_megabytes()
    started = time.process_time()
    model.fit(X_train, y_train)
    seconds = time.process_time() - started
    accuracy = np.mean(model.predict(X_test) == y_test)
    found = {"accuracy": accuracy, "seconds": seconds, "layers": model.n_layers_}
    print(json.dumps(found | {"peak_mb": peak_megabytes(), "start_mb": before}))


if __name__ == "__main__":
    main(*sys.argv[1:])
