"""Ask and teach a model in turns, as when late labels arrive between a node's rows.

A *turn* is a row of `X`. If its entry in `y` is a label, that label has just arrived and is to be learned.
Otherwise the row has just arrived, and is only to be predicted.
"""

import numpy as np

from streamtree.data.task import Task
from streamtree.models.base import SharedModel, runs_of

# A model is asked about up to this many labelled rows at once, before it learns any of them.
CHUNK_ROWS = 32


def chunk_numbers(has_label: np.ndarray) -> np.ndarray:
    """Number the chunks of turns. A chunk has up to `CHUNK_ROWS` turns, all with labels or all without."""
    places = np.arange(len(has_label))
    starts_run = np.append(True, has_label[1:] != has_label[:-1])
    run_starts = np.maximum.accumulate(places * starts_run)
    return np.cumsum((places - run_starts) % CHUNK_ROWS == 0)


def opinions_in_turns(
    model: SharedModel, X: np.ndarray, y: np.ndarray, task: Task, probabilities: bool = False
) -> np.ndarray:
    """Have a model that learns alone take turns, and return its prediction, or probabilities, for each.

    A model with a method `learn_in_turns` does them all in one call. Any other gets two calls a chunk.
    """
    ask = model.predict_proba if probabilities else model.predict
    has_label = task.is_label(y)
    if not has_label.any():
        return ask(X)
    chunks = chunk_numbers(has_label)
    if hasattr(model, "learn_in_turns"):
        # List each labelled row twice: to be asked about with its chunk, and to be learned after that chunk.
        turns = np.append(np.arange(len(y)), np.flatnonzero(has_label))
        order = np.argsort(chunks[turns], kind="stable")
        turns = turns[order]
        learns = order >= len(y)
        return model.learn_in_turns(X[turns], y[turns], learns, probabilities)[~learns]
    opinions = []
    for _, chunk in runs_of(chunks):
        opinions.append(ask(X[chunk]))
        if has_label[chunk.start]:
            model.learn_alone(X[chunk], y[chunk])
    return np.concatenate(opinions)
