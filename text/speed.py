"""CPU time and peak memory.

python text/speed.py DATA fit       raw text to fitted model, beside TF-IDF and scikit-learn's forest
python text/speed.py DATA length    one text of up to a million words
"""

import argparse
import resource
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import corpora
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from streamtree.cli.output import print_table
from streamtree.text import TextForestClassifier


def cpu_seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def measure_fit(folder, ours):
    """Seconds, and the whole process's peak in MB."""
    split = corpora.load(folder, "newsgroups20")
    if ours:
        model = TextForestClassifier(random_state=0)
    else:
        model = make_pipeline(corpora.peer_tfidf("newsgroups20"), RandomForestClassifier(random_state=0))
    model.fit(split.train[::200], split.train_labels[::200])  # loads the compiled kernels
    seconds = cpu_seconds(model.fit, split.train, split.train_labels)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def compare_fits(folder, repeats):
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for run in range(repeats):
            our_s, our_mb = fresh.submit(measure_fit, folder, ours=True).result()
            peer_s, peer_mb = fresh.submit(measure_fit, folder, ours=False).result()
            times = [f"{our_s:.1f}", f"{peer_s:.1f}", f"{our_s / peer_s:.2f}"]
            rows.append([str(run + 1), *times, f"{our_mb:.0f}", f"{peer_mb:.0f}"])
    print_table(["run", "auto s", "scikit-learn s", "ratio", "auto MB", "scikit-learn MB"], rows)


def peak_mb(work, *arguments):
    tracemalloc.start()
    work(*arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def compare_lengths(folder):
    split = corpora.load(folder, "newsgroups20")
    words = " ".join(split.test).split()
    rows = []
    for preset in ("auto", "trk-sw-rf"):
        model = TextForestClassifier(preset, random_state=0).fit(split.train[::10], split.train_labels[::10])
        model.explain(split.test[0])
        for length in (10_000, 100_000, 1_000_000):
            text = " ".join(words[:length])
            predict_s = min(cpu_seconds(model.predict, [text]) for _ in range(3))
            explain_s = cpu_seconds(model.explain, text)
            predict_mb = peak_mb(model.predict, [text])
            rows.append([preset, f"{length:,}", f"{predict_s:.3f}", f"{explain_s:.3f}", f"{predict_mb:.1f}"])
    print_table(["preset", "words", "predict s", "explain s", "predict MB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=["fit", "length"])
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.what == "fit":
        compare_fits(arguments.data, arguments.repeats)
    else:
        compare_lengths(arguments.data)


if __name__ == "__main__":
    main()
