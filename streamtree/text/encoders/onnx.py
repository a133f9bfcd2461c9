"""Running a sentence encoder's ONNX graph.

A text is cut into tokens. If they are more than the model takes at once, they are divided into *windows* of
equal length. The graph gives a vector for each token of a window, and *pooling* makes one vector of those.
The text's embedding is the mean over its windows.

Each window is run alone. An 8-bit graph scales its numbers by the largest in a batch, so in a batch a text's
embedding would depend on its neighbours.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.text._extra import import_extra
from streamtree.text.encoders.files import EncoderFiles

# A longer text is sampled by this many windows, evenly spread from its start to its end, to bound its cost.
_MOST_WINDOWS = 8
_USUAL_LENGTH = 512  # in tokens, for a model whose files state none

Pooling = Callable[[np.ndarray], np.ndarray]

# The poolings of the Sentence Transformers library. Each takes an array of tokens x dimensions.
_POOLINGS: dict[str, Pooling] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens: np.average(tokens, axis=0, weights=np.arange(len(tokens)) + 1),
    "lasttoken": lambda tokens: tokens[-1],
}
# Most files choose a pooling by a flag, "pooling_mode_" followed by its name or by one of these.
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
}


class OnnxEncoder:
    """A tokeniser and a graph, with the length and the pooling that the model's files state."""

    def __init__(self, files: EncoderFiles) -> None:
        runtime = import_extra("onnxruntime", "an encoder's name or folder", "encoder")
        tokenizers = import_extra("tokenizers", "an encoder's name or folder", "encoder")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # texts are shared among `n_jobs` threads instead
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(files.folder / "tokenizer.json"))
            length = _length(files, tokenizer.truncation)
            tokenizer.truncation = tokenizer.padding = None
            self._tokenizer = tokenizer.compile()
            self._opening, self._closing = _special_tokens(self._tokenizer)
            self._room = max(length - len(self._opening) - len(self._closing), 1)
            self._lower_case = files.settings("sentence_bert_config.json").get("do_lower_case", False)
            self._poolings = _poolings(files.settings("1_Pooling/config.json"))
            self._session = runtime.InferenceSession(str(files.graph), options, ["CPUExecutionProvider"])
            self._inputs = [given.name for given in self._session.get_inputs()]
            outputs = [output.name for output in self._session.get_outputs()]
            self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
            self._embed("a trial")
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            raise InputError(f"the files of {files.name} are not a usable encoder: {error}") from error

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return the embeddings, as texts x dimensions."""
        return np.array([self._embed(text) for text in texts])

    def _embed(self, text: str) -> np.ndarray:
        # The tokeniser refuses half of a surrogate pair, which a Python string can hold.
        text = (text.lower() if self._lower_case else text).encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
        windows = np.array_split(tokens, max(-(-len(tokens) // self._room), 1))
        chosen = np.linspace(0, len(windows) - 1, min(len(windows), _MOST_WINDOWS)).round().astype(int)
        return np.mean([self._run(windows[window]) for window in chosen], axis=0)

    def _run(self, window: np.ndarray) -> np.ndarray:
        # A window is empty if the tokeniser dropped every character, and a graph needs at least one token.
        ids = np.array([[*self._opening, *window, *self._closing] or [0]], np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        feed = {name: known[name] for name in self._inputs if name in known}
        output = self._session.run([self._output], feed)[0][0]
        is_pooled = output.ndim == 1
        return output if is_pooled else np.concatenate([pool(output) for pool in self._poolings])


def _length(files: EncoderFiles, truncation: Any) -> int:
    """Return the most tokens in a window, from the most specific file that states it."""
    if stated := files.settings("sentence_bert_config.json").get("max_seq_length"):
        return stated
    if truncation is not None:
        return truncation.max_length
    positions = files.settings("config.json").get("max_position_embeddings")
    stated = files.settings("tokenizer_config.json").get("model_max_length")
    if stated and stated <= (positions or _USUAL_LENGTH):  # 1e30 is written there for "unknown"
        return int(stated)
    return min(positions or _USUAL_LENGTH, _USUAL_LENGTH)


def _special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the tokens that go before and after each window, such as BERT's [CLS] and [SEP]."""
    bare = tokenizer.encode("a", add_special_tokens=False).ids
    whole = tokenizer.encode("a").ids
    start = whole.index(bare[0])
    return whole[:start], whole[start + len(bare) :]


def _poolings(settings: dict[str, Any]) -> list[Pooling]:
    """Return the poolings whose results are joined end to end. The default is the mean."""
    flagged = [name for name in _POOLINGS if settings.get(f"pooling_mode_{_FLAGS.get(name, name)}")]
    names = settings.get("pooling_mode") or flagged or "mean"
    return [_POOLINGS[name] for name in ([names] if isinstance(names, str) else names)]
