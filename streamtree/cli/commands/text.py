"""`streamtree text`: fit a text forest on a file, and score it."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from streamtree._errors import InputError
from streamtree._progress import progress_bar
from streamtree._warnings import collect_warnings
from streamtree.cli.options import Json, Label, Seed, Shuffle, with_read_options
from streamtree.cli.output import print_json
from streamtree.cli.results import Out, Overwrite, check_out, write_classifier_results
from streamtree.data.options import ReadOptions

if TYPE_CHECKING:
    from streamtree.data.io.tables import Dataset
    from streamtree.text import TextForestClassifier

log = logging.getLogger("streamtree")


def _file_flag(text: str, metavar: str = "FILE") -> Any:
    """Return a flag that names a file, which must exist."""
    return Option(metavar=metavar, help=text, exists=True, dir_okay=False)


@with_read_options
def command(
    train: Annotated[
        list[str],
        Argument(
            metavar="TRAIN...",
            help="Tables of texts and labels, or a folder with a subfolder for each class.",
        ),
    ],
    text: Annotated[str, Option(metavar="COLUMN", help="The column of texts, by name or number.")] = "text",
    label: Label = None,
    test: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Texts to score on. Repeatable.", show_default="a quarter of TRAIN"),
    ] = None,
    shuffle: Shuffle = False,
    preset: Annotated[
        Literal["auto", "trk-sw-rf", "tf-rf", "rf"],
        Option(help="The method: auto is ours, trk-sw-rf the paper's, and the others its baselines."),
    ] = "auto",
    trees: Annotated[int, Option(min=1, help="How many trees to grow.")] = 100,
    stop_words: Annotated[
        Path | None, _file_flag("A UTF-8 file of stop words, which replace the built-in ones.")
    ] = None,
    vectors: Annotated[
        Path | None, _file_flag("Word vectors in word2vec's format, binary if named .bin.")
    ] = None,
    encoder: Annotated[
        str | None,
        Option(
            metavar="NAME|FOLDER",
            help="A pretrained sentence encoder, which helps most with short or few texts: an ONNX model's "
            "folder, or its name on the Hugging Face hub, such as Xenova/all-MiniLM-L6-v2.",
        ),
    ] = None,
    explain: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A text to classify and explain. Repeatable.")
    ] = None,
    balanced: Annotated[bool, Option("--balanced", help="Give each class the same total weight.")] = False,
    save: Annotated[Path | None, Option(metavar="MODEL", help="Save the model here.", dir_okay=False)] = None,
    jobs: Annotated[int, Option(help="Threads, or -1 for all cores.")] = -1,
    seed: Seed = 0,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """Learn to classify English or Chinese texts, and score it.

    It prints the precision, recall and F1 of each class. Without --test, a quarter of the texts is held out
    for scoring: the latest if the file has dates, or else at random.

    Examples:
        streamtree text books.csv --text title --label shelf --save m.model
    """
    from streamtree import store
    from streamtree.cli.holding_out import finds_dates, time_splits
    from streamtree.cli.scoring import ClassifierScores, check_destination
    from streamtree.data.io.tables import load_dataset
    from streamtree.data.steps import LogSteps, remember_steps
    from streamtree.text import TextForestClassifier
    from streamtree.text.encoders.encoder import Encoder
    from streamtree.text.features.vectors import read_vectors

    check_out(out, overwrite)
    if save is not None:
        check_destination(save, [*train, *(test or ()), options.label_file, stop_words, vectors])
    if test and options.label_file:
        raise InputError("--label-file cannot label both TRAIN and --test: put the labels in the files")
    model = TextForestClassifier(
        preset,
        n_estimators=trees,
        stop_words="auto" if stop_words is None else _read_words(stop_words),
        vectors=None if vectors is None else read_vectors(vectors),
        class_weight="balanced" if balanced else None,
        n_jobs=jobs,
        random_state=seed,
    )
    model._text_column = text
    model._check_settings()
    if encoder is not None:
        # The texts may be fitted twice, so their embeddings are remembered.
        model.encoder = replace(Encoder.open(encoder), memory={})
    with collect_warnings() as warnings:
        everything = load_dataset(train, label=label, text=text, options=options)
        by_time = not (test or shuffle) and finds_dates(everything)
        if test:
            learned = everything
            scored = load_dataset(test, label=label, text=text, options=options, like=everything)
        else:
            parts = time_splits(everything, n_splits=3)[-1] if by_time else _random_split(everything.y, seed)
            learned, scored = (
                replace(everything, X=everything.X.take(at), y=everything.y[at]) for at in parts
            )
    _fit(model, learned)
    scores = ClassifierScores.of(scored.y, model.predict(scored.X), model.classes_)

    if not test and (save or explain):
        log.info("Fitting again, on all %s texts.", f"{len(everything.y):,}")
        _fit(model, everything)
    if save is not None:
        remember_steps(model, LogSteps.of_reading(options))
        store.save(model, save)
        log.info("Saved the model to %s", save)
    explanations = [model.explain(sample) for sample in explain or ()]
    facts = {"preset": preset, "trees": model.n_estimators_, "scored_on": "test" if test else "held_out"}
    facts |= {} if encoder is None else {"encoder": model.encoder.name}
    explained = [
        {name: part for name, part in asdict(one).items() if part is not None} for one in explanations
    ]
    found = scores.as_dict() | facts | {"explanations": explained, "warnings": warnings}
    found |= {} if test else {"held_out_by": "time" if by_time else "random"}
    scored_on = "test texts" if test else "texts held out by time" if by_time else "held-out texts"
    if as_json:
        print_json(found)
    else:
        scores.print(scored_on)
        for explanation in explanations:
            print(f"\n{explanation}")
    if out is not None:
        write_classifier_results(out, overwrite, train, model, found, scored_on, everything.label)


def _fit(model: "TextForestClassifier", data: "Dataset") -> None:
    with progress_bar() as progress:
        model._fit(data.X, data.y, progress)


def _random_split(y: Any, seed: int) -> tuple[Any, Any]:
    """Return the rows to learn from, and a random quarter of each class to score on."""
    import numpy as np

    from streamtree.data.folds import order_by_class

    _, codes = np.unique(y, return_inverse=True)
    draws = np.random.default_rng(seed).random(len(codes))
    order = order_by_class(codes, shuffled=np.argsort(draws, kind="stable"))
    place_in_class = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
    held = np.isin(np.arange(len(order)), order[place_in_class % 4 == 1])
    if not held.any():
        raise InputError("no class has two texts, so none can be held out for scoring: give --test")
    return np.flatnonzero(~held), np.flatnonzero(held)


def _read_words(path: Path) -> list[str]:
    """Read a file of words that are separated by white space or commas."""
    try:
        return path.read_text(encoding="utf-8-sig").replace(",", " ").split()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save the stop words in that encoding") from None
