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

# Each task's corpus, and how many of each class's first training texts it keeps.
TASKS = {
    "book_titles": ("book_titles", None),
    "book_titles_10": ("book_titles", 10),
    "newsgroups20": ("newsgroups20", None),
    "newsgroups20_10": ("newsgroups20", 10),
    "sogou": ("sogou", None),
}
COSTS = [1, 10, 100]  # the regression's C; it is shown at its best on the test texts, which favours it
COLUMNS = ["task", "auto", "regression", "auto with encoder", "its range", "CPU s to encode new texts"]


def load_task(folder, task):
    name, per_class = TASKS[task]
    split = corpora.load(folder, name)
    if per_class is None:
        return split
    kept = pd.Series(split.train_labels).groupby(split.train_labels).head(per_class).index
    return split._replace(train=[split.train[at] for at in kept], train_labels=split.train_labels[kept])


def score_auto(split, encoder, seed):
    model = TextForestClassifier(encoder=encoder, random_state=seed).fit(split.train, split.train_labels)
    return model.score(split.test, split.test_labels)


def measure(split, encoder, n_seeds):
    """Return the figures of one row of the table."""
    started = time.process_time()
    train, test = encoder.embed(split.train), encoder.embed(split.test)
    seconds = time.process_time() - started
    regression = max(
        LogisticRegression(C=cost, max_iter=1000)
        .fit(train, split.train_labels)
        .score(test, split.test_labels)
        for cost in COSTS
    )
    without = [score_auto(split, None, seed) for seed in range(n_seeds)]
    both = [score_auto(split, encoder, seed) for seed in range(n_seeds)]
    means = [f"{score:.2%}" for score in (np.mean(without), regression, np.mean(both))]
    return [*means, f"{min(both):.2%} to {max(both):.2%}", f"{seconds:.0f}"]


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
    rows = [
        [task, *measure(load_task(arguments.data, task), encoder, arguments.seeds)]
        for task in arguments.task or TASKS
    ]
    print_table(COLUMNS, rows)


if __name__ == "__main__":
    main()
