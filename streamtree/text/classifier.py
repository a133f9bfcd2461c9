"""The text forest as a scikit-learn classifier."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._progress import progress_bar
from streamtree._threads import spans
from streamtree._words import listed
from streamtree.data.rows import Schema
from streamtree.forest.base import draw_seed
from streamtree.forest.inputs import apply_class_weight, read_weights
from streamtree.text import state
from streamtree.text.checks import check_arguments, encode_labels
from streamtree.text.encoders.encoder import Encoder
from streamtree.text.encoders.record import EncoderRecord
from streamtree.text.explanation import Explanation, shapley_values
from streamtree.text.features.clusters import DEFAULT_CLUSTERS
from streamtree.text.models.context import FitContext, Progress, no_progress
from streamtree.text.models.paper import WordForest, fit_rf, fit_tf_rf, fit_trk_sw_rf
from streamtree.text.models.reranking import RerankingForest
from streamtree.text.models.selection import Thresholds
from streamtree.text.tokens.corpus import Corpus, as_texts, read_corpus
from streamtree.text.tokens.tokenizer import EDITION, StopWords, Tokenizer
from streamtree.tree.frozen import FrozenModel, ModelKind

_BATCH_TEXTS = 4096
_FEW_TEXTS = 100  # up to this many are encoded without a progress bar
_ENCODING = "Encoding texts"


class TextForestClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier for raw English, Chinese or mixed texts.

    Texts come as a list, an array, a column or a table of one column. Each is a string or a list of words,
    and a missing value is an empty text. There may be up to 2,000 classes.

    Args:
        preset: "auto" is a forest on the scores of linear models. "trk-sw-rf" is the method of Sun, Li and
            Bian. "tf-rf" and "rf" are that paper's baselines, on TF-IDF and on mean word vectors.
        n_estimators: The number of trees to grow.
        tokenizer: A function from a text to its words, to use in place of the built-in one. A model file
            cannot hold a function, so pickle such a model, or give each text as a list of words.
        stop_words: "auto" for the built-in English and Chinese lists, a list of your own, or None. They match
            whole words in any letter case.
        vectors: A mapping from words to vectors, or gensim's `KeyedVectors`. The model keeps the first
            100,000 and those of its training words. Without vectors, "trk-sw-rf" and "rf" train word2vec on
            the texts, and "auto" uses none.
        encoder: A pretrained sentence encoder, from which "auto" knows words that its training texts lack. It
            is a model's name on the Hugging Face hub, such as "Xenova/all-MiniLM-L6-v2", or a folder with an
            ONNX model, or any object whose `encode(texts)` returns a vector for each text. A model file does
            not hold the encoder, but records which one it was.
        n_clusters: The most clusters of word vectors that Tr-K makes. Each is one feature.
        max_similarity: The paper's d. "trk-sw-rf" drops a tree whose cosine with a more accurate tree is
            above this. None chooses it by out-of-bag accuracy.
        min_accuracy: The paper's e. "trk-sw-rf" drops a tree whose out-of-bag accuracy is below this. None
            chooses it in the same way.
        class_weight: A dict from label to weight, or "balanced" to give each class the same total weight. It
            affects the linear models, the trees and the prior, but not the vocabulary.
        n_jobs: The number of threads. None is one, and -1 is one for each core.
        random_state: A seed, a `RandomState`, or None. One seed gives one model on any number of threads.

    Attributes:
        classes_: The labels, sorted.
        n_estimators_: The number of trees that were kept.
        max_similarity_: The threshold that was used, or None for a preset that drops no trees.
        min_accuracy_: The threshold that was used, or None for a preset that drops no trees.

    Examples:
        >>> texts = ["whales and waves", "a storm at sea", "bread in the oven", "butter on warm bread"]
        >>> model = TextForestClassifier(random_state=0).fit(texts, ["sea", "sea", "food", "food"])
        >>> model.predict(["The waves of a storm"]).tolist()
        ['sea']
        >>> model.explain("We baked bread").words[0][0]
        'bread'
    """

    _model: RerankingForest | WordForest
    # The column that `streamtree text` trained on, for `streamtree predict` to find again.
    _text_column: str | None = None
    _encoder_record: EncoderRecord | None = None
    # A value of `encoder`, and the encoder that was opened from it. A loaded model opens it on first use.
    _opened: tuple[Any, Encoder] | None = None

    def __init__(
        self,
        preset: str = "auto",
        *,
        n_estimators: int = 100,
        tokenizer: Tokenizer | None = None,
        stop_words: StopWords = "auto",
        vectors: Any = None,
        encoder: Any = None,
        n_clusters: int = DEFAULT_CLUSTERS,
        max_similarity: float | None = None,
        min_accuracy: float | None = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.preset = preset
        self.n_estimators = n_estimators
        self.tokenizer = tokenizer
        self.stop_words = stop_words
        self.vectors = vectors
        self.encoder = encoder
        self.n_clusters = n_clusters
        self.max_similarity = max_similarity
        self.min_accuracy = min_accuracy
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Iterable[Any], y: Any, sample_weight: Any = None) -> Self:
        """Learn from labelled texts.

        Args:
            X: The texts, each a string or a list of words.
            y: A label for each text.
            sample_weight: A weight for each text. A text of weight 0 is left out, and so is a class that has
                no other text.

        Returns:
            The fitted classifier.
        """
        texts = as_texts(X)
        with self._progress_bar(texts) as progress:
            return self._fit(texts, y, progress, sample_weight)

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        """Predict the most probable class of each text.

        Args:
            X: The texts, each a string or a list of words.

        Returns:
            An array with a label for each text.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Iterable[Any]) -> np.ndarray:
        """Predict the probability of each class for each text.

        Args:
            X: The texts, each a string or a list of words.

        Returns:
            An array of texts x `classes_`. A blank text gets the class prior. Without an encoder, so does a
            text with no term that the model knows.
        """
        check_is_fitted(self)
        texts = as_texts(X)
        probabilities = np.empty((len(texts), len(self.classes_)))
        self._fitted_encoder()  # any download ends before the bar is drawn
        with self._progress_bar(texts) as progress:
            for span in spans(len(texts), _BATCH_TEXTS):
                corpus = self._read(
                    texts[span], span.start, lambda done: progress(_ENCODING, done, len(texts))
                )
                probabilities[span] = self._probabilities(corpus)
        return probabilities

    def explain(self, text: Any, label: Hashable | None = None, top: int = 10) -> Explanation:
        """Find the words that most changed the probability of a class for one text.

        Args:
            text: A string or a list of words.
            label: The class to explain. By default it is the predicted one.
            top: The most words to list.

        Returns:
            An `Explanation`, which prints as a small table.
        """
        check_is_fitted(self)
        check_arguments({"top": top})
        corpus = self._read([text])
        classes = self.classes_.tolist()
        if label is not None and label not in classes:
            raise InputError(f"{label!r} is not among the classes: {listed(classes)}")
        probabilities = self._probabilities(corpus)[0]
        code = int(probabilities.argmax()) if label is None else classes.index(label)
        probability = float(probabilities[code])
        prior = float(self._model.prior[code])
        parts = self._model.features.rows_by_word(corpus)
        shifts = shapley_values(parts, lambda rows: self._model.probabilities(rows)[:, code], prior)
        by_encoder = None if corpus.embeddings is None else float(shifts[-1])
        largest = np.argsort(-np.abs(shifts[: len(corpus.words)]), kind="stable")[:top]
        words = [(corpus.words[word], float(shifts[word])) for word in largest if shifts[word]]
        rest = probability - prior - sum(shift for _, shift in words)
        return Explanation(classes[code], probability, prior, words, rest, by_encoder)

    def _fit(self, X: Iterable[Any], y: Any, progress: Progress, sample_weight: Any = None) -> Self:
        """Fit as `fit` does, and report each stage to `progress`."""
        self._check_settings()
        texts = as_texts(X)
        classes, codes = encode_labels(y, len(texts))
        weights = apply_class_weight(
            self.class_weight, read_weights(sample_weight, len(codes)), codes, classes
        )
        if not weights.all():
            used = weights > 0
            texts = list(compress(texts, used))
            classes, codes = encode_labels(classes[codes[used]], len(texts))
            weights = weights[used]
        seed = draw_seed(self.random_state)
        progress("Finding words", 0, None)
        corpus = read_corpus(texts, self.tokenizer, self.stop_words)
        encoder = None if self.encoder is None else Encoder.open(self.encoder)
        if encoder is not None:
            embeddings = encoder.embed(texts, self.n_jobs, lambda done: progress(_ENCODING, done, len(texts)))
            corpus = replace(corpus, embeddings=embeddings)
        context = FitContext(
            corpus=corpus,
            y=codes,
            weights=weights / weights.mean(),
            n_trees=self.n_estimators,
            n_clusters=self.n_clusters,
            seed=seed,
            vectors=self.vectors,
            n_jobs=self.n_jobs,
            progress=progress,
        )
        model = self._learn_preset(context)
        self._encoder_record = None if encoder is None else EncoderRecord.of(encoder, corpus.words)
        self._opened = None if encoder is None else (self.encoder, encoder)
        return self._adopt(model, classes, EDITION)

    def _learn_preset(self, context: FitContext) -> RerankingForest | WordForest:
        """Fit the model that `preset` names."""
        if self.preset == "auto":
            return RerankingForest.learn(context)
        if self.preset == "trk-sw-rf":
            return fit_trk_sw_rf(context, Thresholds(self.max_similarity, self.min_accuracy))
        if self.preset == "tf-rf":
            return fit_tf_rf(context)
        return fit_rf(context)

    def _adopt(self, model: RerankingForest | WordForest, classes: np.ndarray, edition: int) -> Self:
        """Set the fitted attributes, from a model that was just learned or loaded."""
        self._model = model
        self._edition = edition
        self.classes_ = classes
        self.n_estimators_ = len(model.trees)
        thresholds = model.thresholds if isinstance(model, WordForest) else None
        self.max_similarity_ = thresholds.max_similarity if thresholds else None
        self.min_accuracy_ = thresholds.min_accuracy if thresholds else None
        return self

    def _check_settings(self) -> None:
        """Refuse invalid parameters, and those that the preset would ignore."""
        check_arguments(self.get_params(deep=False))
        for name in ("max_similarity", "min_accuracy"):
            if getattr(self, name) is not None and self.preset != "trk-sw-rf":
                raise InputError(f"{name} is for the preset trk-sw-rf; {self.preset} drops no trees")
        if self.vectors is not None and self.preset == "tf-rf":
            raise InputError("the preset tf-rf uses no word vectors")
        if self.encoder is not None and self.preset != "auto":
            raise InputError(f"an encoder is for the preset auto; {self.preset} has no blend for it to join")

    def _progress_bar(self, texts: Sequence[Any]) -> AbstractContextManager[Progress]:
        """Return a progress bar if there are many texts to encode, as only that takes minutes."""
        return (
            nullcontext(no_progress) if self.encoder is None or len(texts) <= _FEW_TEXTS else progress_bar()
        )

    def _fitted_encoder(self) -> Encoder | None:
        """Return the encoder that the model was fitted with, if any. A new value of `encoder` is checked."""
        if self._encoder_record is None:
            return None
        if self._opened is None or self._opened[0] is not self.encoder:
            encoder = self._encoder_record.reopen(self.encoder)
            self._encoder_record = self._encoder_record.moved_to(encoder)
            self._opened = self.encoder, encoder
        return self._opened[1]

    def _read(
        self, texts: Sequence[Any], first: int = 0, report: Callable[[int], None] = lambda done: None
    ) -> Corpus:
        """Tokenise and encode texts as in training. Error messages and `report` count them from `first`."""
        corpus = read_corpus(texts, self.tokenizer, self.stop_words, first, self._edition)
        encoder = self._fitted_encoder()
        if encoder is None:
            return corpus
        return replace(
            corpus, embeddings=encoder.embed(texts, self.n_jobs, lambda done: report(first + done))
        )

    def _probabilities(self, corpus: Corpus) -> np.ndarray:
        return probabilities_or_prior(self._model, self._model.features.rows(corpus), self.n_jobs)

    def __getstate__(self) -> dict[str, Any]:
        # An ONNX session cannot be pickled, so a copy opens and checks its encoder as a loaded model does.
        return super().__getstate__() | {"_opened": None}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    def _summary(self) -> dict[str, Any]:
        facts = {"preset": self.preset, "classes": self.classes_.tolist(), "trees": self.n_estimators_}
        if self.max_similarity_ is not None:
            facts |= {"max_similarity": self.max_similarity_, "min_accuracy": self.min_accuracy_}
        if record := self._encoder_record:
            facts |= {"encoder": record.name} | ({"encoder_digest": record.digest} if record.digest else {})
        return facts

    def _freeze(self) -> FrozenModel:
        check_is_fitted(self)
        model = self._model
        classes = tuple(self.classes_.tolist())
        return FrozenModel(
            ModelKind.TEXT_FOREST,
            Schema(features=(), categories=(), classes=classes),
            model.trees.weights,
            lambda index: model.trees.freeze(index, model.tree_schema(classes)),
        )

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        if self._encoder_record and self.encoder != self._encoder_record.source:
            self._fitted_encoder()  # so that the record follows a folder that has moved
        return {
            "settings": state.of_settings(self),
            "model": state.of_parts(self._model),
            "classes": self.classes_,
            "text_column": self._text_column,
            "tokenizer_edition": self._edition,
            "encoder": state.of_parts(self._encoder_record),
        }

    @classmethod
    def _from_state(cls, stored: dict[str, Any]) -> Self:
        model = state.read_model(stored["model"], stored["classes"])
        self = cls(**state.read_settings(stored["settings"], model.features))
        self._encoder_record = state.read_encoder(stored, model)
        self.encoder = self._encoder_record.source if self._encoder_record else None
        self._check_settings()
        self._text_column = stored["text_column"]
        return self._adopt(model, stored["classes"], state.read_edition(stored))


def probabilities_or_prior(
    model: RerankingForest | WordForest, rows: Any, n_jobs: int | None = None
) -> np.ndarray:
    """Return the model's probabilities for feature rows, and its class prior for a row of zeros."""
    probabilities = model.probabilities(rows, n_jobs)
    probabilities[abs(rows).sum(axis=1) == 0] = model.prior
    return probabilities
