"""Accuracy of `auto` with a sentence encoder, beside `auto` without it and a regression on the encoder alone.

python text/encoder.py DATA [--task NAME]... [--encoder NAME] [--sentence-transformers] [--seeds N]
"""

import argparse
import time
from pathlib import Path

import corpora
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from streamtree.cli.output import print_table
from streamtree.text import TextForestClassifier
from streamtree.text.encoders.encoder import Encoder

# Each task's corpus, and which training texts it keeps: all, or ten of each class, the first or at random.
TASKS = {
    "book_titles": ("book_titles", "all"),
    "book_titles_first_10": ("book_titles", "first"),
    "newsgroups20": ("newsgroups20", "all"),
    "newsgroups20_first_10": ("newsgroups20", "first"),
    "newsgroups20_random_10": ("newsgroups20", "random"),
    "sogou": ("sogou", "all"),
}
COSTS = [1, 10, 100]  # the regression's C; it is shown at its best on the test texts, which favours it
COLUMNS = ["task", "auto", "regression", "auto with encoder", "its range", "CPU s to encode new texts"]


def keep_texts(split, which, seed):
    """Return the split with only the training texts that a task keeps."""
    if which == "all":
        return split
    labels = pd.Series(split.train_labels)
    if which == "random":
        labels = labels.sample(frac=1, random_state=seed)
    kept = labels.groupby(labels).head(10).index
    return split._replace(train=[split.train[at] for at in kept], train_labels=split.train_labels[kept])


def score_auto(split, encoder, seed):
    model = TextForestClassifier(encoder=encoder, random_state=seed).fit(split.train, split.train_labels)
    return model.score(split.test, split.test_labels)


def score_regression(split, encoder):
    train, test = encoder.embed(split.train), encoder.embed(split.test)
    fitted = [LogisticRegression(C=cost, max_iter=1000).fit(train, split.train_labels) for cost in COSTS]
    return max(model.score(test, split.test_labels) for model in fitted)


def measure(folder, task, encoder, n_seeds):
    """Return the figures of one row of the table."""
    name, which = TASKS[task]
    whole = corpora.load(folder, name)
    splits = [keep_texts(whole, which, seed) for seed in range(n_seeds)]
    started = time.process_time()
    encoder.embed([*splits[0].train, *whole.test])
    seconds = time.process_time() - started
    regression = [score_regression(split, encoder) for split in splits]
    without = [score_auto(split, None, seed) for seed, split in enumerate(splits)]
    both = [score_auto(split, encoder, seed) for seed, split in enumerate(splits)]
    means = [f"{np.mean(scores):.2%}" for scores in (without, regression, both)]
    return [task, *means, f"{min(both):.2%} to {max(both):.2%}", f"{seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--encoder", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--sentence-transformers", action="store_true", help="run it with that library")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()

    source = arguments.encoder
    if arguments.sentence_transformers:
        from sentence_transformers import SentenceTransformer

        source = SentenceTransformer(source, device="cpu")
    encoder = Encoder.open(source)
    encoder.memory = {}  # each text is encoded once, for all tasks and seeds
    rows = [measure(arguments.data, task, encoder, arguments.seeds) for task in arguments.task or TASKS]
    print_table(COLUMNS, rows)


if __name__ == "__main__":
    main()
