"""Accuracy of `auto`, beside its own linear scores and a linear SVM.

python text/accuracy.py DATA [--validation] [--seeds N] [--with-trk] [--corpus NAME]...
"""

import argparse
from pathlib import Path

import corpora
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from streamtree.text import TextForestClassifier
from streamtree.text.corpus import read_corpus
from streamtree.text.vectors import train_vectors

ROW = "{:20}{:>8}{:>17}{:>13}{:>12}"


def score_auto(split, seed, vectors=None):
    """The accuracy of the forest, and of the blend of linear scores that it starts from."""
    forest = TextForestClassifier(vectors=vectors, random_state=seed).fit(split.train, split.train_labels)
    model = forest._model
    logits = model.blend.logits(model.scores(model.features.rows(read_corpus(split.test))))
    blended = forest.classes_[logits.argmax(axis=1)]
    return forest.score(split.test, split.test_labels), np.mean(blended == split.test_labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--corpus", action="append", choices=corpora.NAMES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true", help="score on rows cut from the training rows")
    parser.add_argument("--with-trk", action="store_true", help="give auto word2vec vectors, and so Tr-K")
    arguments = parser.parse_args()

    print(ROW.format("corpus", "auto", "range", "blend alone", "linear SVM"))
    for name in arguments.corpus or corpora.NAMES:
        split = corpora.load(arguments.data, name, arguments.validation)
        vectors = train_vectors(read_corpus(split.train), 0) if arguments.with_trk else None
        forest, blend = (
            100 * np.array([score_auto(split, seed, vectors) for seed in range(arguments.seeds)]).T
        )
        svm = make_pipeline(corpora.peer_tfidf(name), LinearSVC(random_state=0))
        peer = 100 * svm.fit(split.train, split.train_labels).score(split.test, split.test_labels)
        spread = f"{forest.min():.2f} to {forest.max():.2f}"
        figures = f"{forest.mean():.2f}", spread, f"{blend.mean():.2f}", f"{peer:.2f}"
        print(ROW.format(name, *figures), flush=True)


if __name__ == "__main__":
    main()
