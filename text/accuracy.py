"""Accuracy of `auto`, beside its own linear scores, scikit-learn's linear models and the commonest class.

python text/accuracy.py DATA [--validation] [--seeds N] [--with-trk] [--baselines-only] [--corpus NAME]...
"""

import argparse
from pathlib import Path

import corpora
import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import ComplementNB
from sklearn.svm import LinearSVC

from streamtree.cli.output import print_table
from streamtree.text import TextForestClassifier
from streamtree.text.features.vectors import train_vectors
from streamtree.text.tokens.corpus import read_corpus

# Each baseline's model, and the values that its one setting is chosen from.
BASELINES = {
    "SVM": (LinearSVC(random_state=0), "C", [0.3, 1, 3, 10]),
    "ComplementNB": (ComplementNB(), "alpha", [0.03, 0.1, 0.3, 1]),
}


def score_auto(split, seed, vectors=None):
    """Return the accuracy of the forest, and of the blend of linear scores that it starts from."""
    forest = TextForestClassifier(vectors=vectors, random_state=seed).fit(split.train, split.train_labels)
    model = forest._model
    rows = model.features.rows(read_corpus(split.test))
    logits = model.blend.logits(model.scores(rows))
    blended = forest.classes_[logits.argmax(axis=1)]
    return forest.score(split.test, split.test_labels), np.mean(blended == split.test_labels)


def auto_rows(split, n_seeds, with_trk):
    """Yield the table's rows for `auto` and for its blend: the mean over the seeds, and their range."""
    vectors = train_vectors(read_corpus(split.train), 0) if with_trk else None
    by_seed = np.array([score_auto(split, seed, vectors) for seed in range(n_seeds)])
    for model, scores in zip(["auto", "its blend alone"], by_seed.T, strict=True):
        yield [model, f"{scores.mean():.2%}", f"{scores.min():.2%} to {scores.max():.2%}"]


def vectorised(split, name, pairs):
    """Return the same split, with TF-IDF rows in place of its texts."""
    tfidf = corpora.peer_tfidf(name, pairs)
    return split._replace(train=tfidf.fit_transform(split.train), test=tfidf.transform(split.test))


def accuracy(model, split):
    return model.fit(split.train, split.train_labels).score(split.test, split.test_labels)


def baseline_rows(name, split, validation):
    """Yield a row for each baseline on words, and on words with pairs. `validation` chooses its setting."""
    yield ["commonest class", f"{accuracy(DummyClassifier(), split):.2%}", ""]
    for terms, pairs in {"words": False, "words and pairs": True}.items():
        scored = vectorised(split, name, pairs)
        tuning = vectorised(validation, name, pairs)
        for title, (model, setting, values) in BASELINES.items():
            trials = {value: accuracy(model.set_params(**{setting: value}), tuning) for value in values}
            best = max(trials, key=trials.get)
            tuned = accuracy(model.set_params(**{setting: best}), scored)
            default = accuracy(model.set_params(**{setting: 1}), scored)
            yield [f"{title} on {terms}", f"{default:.2%}", f"{tuned:.2%} with {setting} = {best}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--corpus", action="append", choices=corpora.NAMES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true", help="score on rows cut from the training rows")
    parser.add_argument("--with-trk", action="store_true", help="give auto word2vec vectors, and so Tr-K")
    parser.add_argument("--baselines-only", action="store_true", help="do not fit auto")
    arguments = parser.parse_args()

    for name in arguments.corpus or corpora.NAMES:
        split = corpora.load(arguments.data, name, arguments.validation)
        if not arguments.baselines_only:
            rows = auto_rows(split, arguments.seeds, arguments.with_trk)
            print_table([name, "mean", "range"], list(rows))
        validation = corpora.load(arguments.data, name, validation=True)
        print_table([name, "default", "tuned"], list(baseline_rows(name, split, validation)))
        print(flush=True)


if __name__ == "__main__":
    main()
