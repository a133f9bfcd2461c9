"""Converting a text model to and from the plain values of a model file, and checking those on loading.

A file holds the field names of the model's dataclasses, so renaming a field changes the format. It does not
hold their class names.
"""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from streamtree._errors import InputError
from streamtree.forest.engine.trees import Trees
from streamtree.text.checks import check_arguments
from streamtree.text.encoders.record import EncoderRecord
from streamtree.text.features.clusters import KeywordClusters
from streamtree.text.features.terms import Terms
from streamtree.text.features.tfidf import Frequencies
from streamtree.text.features.vectors import WordVectors
from streamtree.text.features.words import MeanVectors, TfIdf, WordFeatures
from streamtree.text.models.class_scores import ClassScores
from streamtree.text.models.discriminant import Discriminant
from streamtree.text.models.linear import MODELS, LinearModels
from streamtree.text.models.paper import WordForest
from streamtree.text.models.reranking import Blend, RerankingForest
from streamtree.text.models.selection import Thresholds
from streamtree.text.tokens.tokenizer import EDITION, FIRST_EDITION
from streamtree.tree.validation import require, require_array

State = dict[str, Any]


def of_settings(estimator: BaseEstimator) -> State:
    """Return an estimator's parameters as a file stores them. A tokenizer is code, so it is refused."""
    settings = estimator.get_params(deep=False)
    if settings["tokenizer"] is not None:
        name = getattr(settings["tokenizer"], "__qualname__", repr(settings["tokenizer"]))
        raise InputError(
            f"a model file cannot hold the tokenizer {name}: pickle the model, "
            "or leave the tokenizer out and give each text as a list of words"
        )
    if not isinstance(settings["stop_words"], str | None):
        settings["stop_words"] = sorted(map(str, settings["stop_words"]))
    settings.pop("encoder", None)  # its record is stored instead
    # The fitted model holds the vectors that it uses, so the settings only note that some were given.
    return settings | {"vectors": settings["vectors"] is not None}


def read_settings(settings: State, features: ClassScores | WordFeatures) -> State:
    """Return the parameters that `of_settings` stored, with `vectors` taken from the loaded `features`."""
    require(settings["tokenizer"] is None, "the tokenizer")
    check_arguments(settings)
    holder = features.clusters if isinstance(features, ClassScores) else features
    return settings | {"vectors": getattr(holder, "vectors", None) if settings["vectors"] else None}


def read_encoder(stored: State, model: RerankingForest | WordForest) -> EncoderRecord | None:
    """Return the record of a loaded model's encoder, if it has one. The encoder is not opened yet."""
    discriminant = model.features.discriminant if isinstance(model, RerankingForest) else None
    if discriminant is None:
        return None
    state = stored["encoder"]
    name, revision, digest, probes = (state[key] for key in ("name", "revision", "digest", "probes"))
    optional = [text for text in (revision, digest) if text is not None]
    require(all(isinstance(text, str) for text in [name, *optional, *probes]), "the encoder")
    embeddings = _numbers(state, "embeddings", np.float32, len(probes), len(discriminant.centre))
    return EncoderRecord(name, revision, digest, probes, embeddings)


def read_edition(stored: State) -> int:
    """Return the edition of the tokeniser that a model was fitted with. Files of version 1 name none."""
    edition = stored.get("tokenizer_edition", FIRST_EDITION)
    require(edition in (FIRST_EDITION, EDITION), "the tokeniser's edition")
    return edition


def of_parts(part: Any) -> Any:
    """Convert a fitted model to nested dicts of its dataclasses' fields and its sparse matrices' arrays."""
    if is_dataclass(part) and not isinstance(part, Trees):
        return {field.name: of_parts(getattr(part, field.name)) for field in fields(part)}
    if isinstance(part, sparse.csr_array):
        return {
            "values": part.data,
            "columns": part.indices.astype(np.int32),
            "starts": part.indptr.astype(np.int64),
        }
    if isinstance(part, list) and part and is_dataclass(part[0]):
        return [of_parts(item) for item in part]
    return part


def read_model(state: State, classes: np.ndarray) -> RerankingForest | WordForest:
    """Rebuild the model that `of_parts` stored, and check its shapes. Its fields tell which class it is."""
    require(isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes), "the classes")
    prior = _numbers(state, "prior", np.float64, len(classes))
    trees = state["trees"]
    require(isinstance(trees, Trees), "the trees")
    if "blend" not in state:
        features = _read_word_features(state["features"])
        require((trees.n_features, trees.n_classes) == (features.width, len(classes)), "the trees' shape")
        thresholds = None if state["thresholds"] is None else Thresholds(*state["thresholds"])
        return WordForest(features, trees, prior, thresholds)
    scores = _read_scores(state["features"], len(classes))
    blend = Blend(
        _numbers(state["blend"], "weights", np.float64, len(scores.model_names())),
        _numbers(state["blend"], "offsets", np.float64, len(classes)),
    )
    require(isinstance(state["forest_share"], float) and 0 <= state["forest_share"] < 1, "the forest's share")
    model = RerankingForest(scores, blend, trees, prior, state["forest_share"])
    require((trees.n_features, trees.n_classes) == (len(model.evidence_names()), 2), "the trees' shape")
    return model


def read_clusters(state: State) -> KeywordClusters:
    """Rebuild the Tr-K features that `of_parts` stored."""
    vectors = _read_vectors(state["vectors"])
    centres = _numbers(state, "centres", np.float32, None, vectors.matrix.shape[1])
    require(len(centres), "the centres")
    memberships = _read_sparse(state["memberships"], len(vectors.words), len(centres))
    frequencies = _read_frequencies(state["frequencies"])
    return KeywordClusters(frequencies, vectors, _words(state, "keywords"), centres, memberships)


def _read_word_features(state: State) -> WordFeatures:
    if "centres" in state:
        return read_clusters(state)
    if "vectors" in state:
        return MeanVectors(_read_vectors(state["vectors"]))
    return TfIdf(_read_frequencies(state["frequencies"]))


def _read_scores(state: State, n_classes: int) -> ClassScores:
    stored = state["terms"]
    terms = Terms(
        _words(stored, "words"), _numbers(stored, "pairs", np.int64, None), _words(stored, "pieces")
    )
    sizes = len(terms.words), len(terms.pairs), len(terms.pieces)
    clusters = None if state["clusters"] is None else read_clusters(state["clusters"])
    widths = [len(terms.words) + len(terms.pairs), len(terms.pieces)]
    if clusters is not None:
        widths.append(clusters.width)
    require(len(state["idf"]) == len(sizes) and len(state["models"]) == len(widths), "the views")
    idf = [
        require_array(values, "idf", np.float32, size)
        for values, size in zip(state["idf"], sizes, strict=True)
    ]
    models = [
        _read_linear(view, width, n_classes) for view, width in zip(state["models"], widths, strict=True)
    ]
    stored = state.get("discriminant")  # files before version 3 have no such field
    discriminant = None if stored is None else _read_discriminant(stored, n_classes)
    return ClassScores(terms, idf, clusters, models, discriminant)


def _read_discriminant(state: State, n_classes: int) -> Discriminant:
    centre = _numbers(state, "centre", np.float32, None)
    return Discriminant(centre, _numbers(state, "directions", np.float32, len(centre), n_classes))


def _read_linear(state: State, n_terms: int, n_classes: int) -> LinearModels:
    n_scores = (len(MODELS) - 1) * n_classes  # of all models but the SVM
    return LinearModels(
        _numbers(state, "emphasis", np.float32, n_terms),
        _numbers(state, "svm", np.float32, n_terms, n_classes),
        _read_sparse(state["bayes"], n_terms, n_scores),
        _numbers(state, "bayes_base", np.float32, n_scores),
    )


def _read_sparse(state: State, n_rows: int, n_columns: int) -> sparse.csr_array:
    values = _numbers(state, "values", np.float32, None)
    columns = _numbers(state, "columns", np.int32, len(values))
    starts = _numbers(state, "starts", np.int64, n_rows + 1)
    require(
        starts[0] == 0 and starts[-1] == len(values) and (starts[1:] >= starts[:-1]).all(), "a matrix's rows"
    )
    require(((columns >= 0) & (columns < n_columns)).all(), "a matrix's columns")
    return sparse.csr_array((values, columns, starts.astype(np.int32)), shape=(n_rows, n_columns))


def _read_vectors(state: State) -> WordVectors:
    words = _words(state, "words")
    return WordVectors(words, _numbers(state, "matrix", np.float32, len(words), None))


def _read_frequencies(state: State) -> Frequencies:
    words = _words(state, "words")
    texts = _numbers(state, "texts", np.int64, len(words))
    require(isinstance(state["n_texts"], int) and (texts >= 0).all(), "the words' frequencies")
    return Frequencies(words, texts, state["n_texts"])


def _words(state: State, name: str) -> list[str]:
    """Return the field `name`, after checking that it is a list of distinct strings."""
    words = state[name]
    require(isinstance(words, list) and all(isinstance(word, str) for word in words), f"{name} is not text")
    require(len(set(words)) == len(words), f"one of the {name} is repeated")
    return words


def _numbers(state: State, name: str, dtype: type, *shape: int | None) -> np.ndarray:
    """Return the field `name`, if it is a finite array of this type and shape. None is any length."""
    values = require_array(state[name], name, dtype, *shape)
    require(np.isfinite(values).all(), f"{name} is not finite")
    return values
