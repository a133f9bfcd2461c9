"""The paper's experiment: TRk-SW-RF beside its baselines, and with Tr-K and SW each turned off.

python text/paper.py DATA CORPUS [--repeats N] [--validation] [--out DIR]

A repeat tokenises and trains word2vec once, and takes its smaller forests from the first trees of
its largest. Each is the model that `TextForestClassifier` fits with that repeat's number as its
`random_state`, and its time counts every stage that it needs. Each repeat is written to DIR
when it ends, and a later run goes on from there.
"""

import argparse
import json
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import corpora
import numpy as np

from streamtree.cli.output import print_table
from streamtree.cli.scoring import ClassifierScores
from streamtree.forest.base import draw_seed
from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees
from streamtree.text.classifier import probabilities_or_prior
from streamtree.text.features.clusters import DEFAULT_CLUSTERS, KeywordClusters
from streamtree.text.features.vectors import train_vectors
from streamtree.text.features.words import MeanVectors, TfIdf
from streamtree.text.models.paper import C45, WordForest
from streamtree.text.models.selection import Thresholds, select_trees
from streamtree.text.tokens.corpus import read_corpus

SIZES = [50, 70, 100, 200, 300, 400]
MODELS = ["rf", "tf-rf", "trk-sw-rf", "SW off", "Tr-K off"]
FORMATS = {"accuracy": ".2%", "macro_f1": ".2%", "CPU seconds": ".0f", "trees kept": ".0f"}


def timed(work, *arguments):
    """Return the result of a call, and its CPU seconds."""
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def forests(rows, y, seed):
    """Yield the forest of each size, its training, and the seconds spent so far."""
    training, seconds = timed(lambda: Training(bin_rows(rows), y, y.max() + 1, C45, seed))
    parts = []
    for first, size in pairwise([0, *SIZES]):
        part, spent = timed(training.grow, range(first, size))
        parts.append(part)
        seconds += spent
        yield Trees.join(parts), training, seconds


def apply_sw(trees, training, rows, y, centres):
    """Return the trees that SW keeps, with both thresholds chosen out of bag."""
    return select_trees(trees, training.out_of_bag_leaves(trees, rows), y, centres, Thresholds()).trees


def one_repeat(corpus, y, seed):
    """Yield (model, features, trees, seconds) for each size in turn, tokenising not counted."""
    vectors, vector_s = timed(train_vectors, corpus, seed)

    means = MeanVectors(vectors)
    rows, feature_s = timed(means.rows, corpus)
    for trees, _, tree_s in forests(rows, y, seed):
        yield "rf", means, trees, vector_s + feature_s + tree_s

    tfidf, count_s = timed(TfIdf.learn, corpus)
    rows, feature_s = timed(tfidf.rows, corpus)
    for trees, training, tree_s in forests(rows, y, seed):
        yield "tf-rf", tfidf, trees, count_s + feature_s + tree_s
        # Without clusters, a tree is placed by the vectors of the words that it splits on.
        kept, sw_s = timed(apply_sw, trees, training, rows, y, vectors.of(tfidf.names()))
        yield "Tr-K off", tfidf, kept, vector_s + count_s + feature_s + tree_s + sw_s

    (clusters, rows), feature_s = timed(KeywordClusters.learn, corpus, vectors, DEFAULT_CLUSTERS)
    for trees, training, tree_s in forests(rows, y, seed):
        yield "SW off", clusters, trees, vector_s + feature_s + tree_s
        kept, sw_s = timed(apply_sw, trees, training, rows, y, clusters.centres)
        yield "trk-sw-rf", clusters, kept, vector_s + feature_s + tree_s + sw_s


def measure(split, repeats):
    """Yield each repeat's figures, as {model: {figure: a value for each size}}."""
    classes, y = np.unique(split.train_labels, return_inverse=True)
    corpus, token_s = timed(read_corpus, split.train)
    test = read_corpus(split.test)
    # Libraries and compiled kernels load on first use, which would be charged to the first model.
    list(one_repeat(corpus.head(20), np.arange(20) % 2, 0))
    for repeat in repeats:
        test_rows = {}
        figures = defaultdict(lambda: defaultdict(list))
        for model, features, trees, seconds in one_repeat(corpus, y, draw_seed(repeat)):
            if type(features) not in test_rows:
                test_rows[type(features)] = features.rows(test)
            forest = WordForest(features, trees, np.bincount(y) / len(y))
            predicted = classes[probabilities_or_prior(forest, test_rows[type(features)]).argmax(axis=1)]
            found = ClassifierScores.of(split.test_labels, predicted, classes).as_dict()
            found |= {"CPU seconds": token_s + seconds, "trees kept": len(trees)}
            for figure in FORMATS:
                figures[model][figure].append(found[figure])
        yield figures


def print_means(runs):
    print(f"Means of {len(runs)} repeats. The last column is the widest range between them at any size.")
    for figure, form in FORMATS.items():
        rows = []
        for model in MODELS:
            values = np.array([run[model][figure] for run in runs])
            cells = [*values.mean(axis=0), np.ptp(values, axis=0).max()]
            rows.append([model, *(format(cell, form) for cell in cells)])
        print()
        print_table([figure, *map(str, SIZES), "range"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("corpus", choices=corpora.NAMES)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--validation", action="store_true", help="score on rows cut from the training rows")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for finished repeats")
    arguments = parser.parse_args()

    log = arguments.out / f"text-{arguments.corpus}{'-validation' if arguments.validation else ''}.jsonl"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    runs = [json.loads(line) for line in log.read_text().splitlines()][: arguments.repeats]
    print(f"{log} holds {len(runs)} of the repeats. Delete it to measure them again.", flush=True)
    split = corpora.load(arguments.data, arguments.corpus, arguments.validation)
    for run in measure(split, range(len(runs), arguments.repeats)):
        runs.append(run)
        with log.open("a") as file:
            print(json.dumps(run), file=file)
    print_means(runs)


if __name__ == "__main__":
    main()
