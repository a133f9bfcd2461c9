"""Convert a model's state to and from JSON, with its numeric arrays stored separately.

None, booleans, integers, finite floats, strings and lists are written as they are. Any other value becomes an
object with one key, which names its type.
"""

import base64
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.store.kinds import KINDS, class_of, kind_of

_TWISTER_WORDS = 624  # the length of a Mersenne Twister's state


def encode(value: Any, where: str, arrays: list[np.ndarray]) -> Any:
    """Return a value in a form that JSON can hold. Numeric arrays are appended to `arrays`, and numbered.

    `where` names this part of the model, for the message if it cannot be stored.
    """
    exact_type = type(value)
    if value is None or exact_type in (bool, int, str):
        return value
    if exact_type is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if exact_type is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, list):
        return [encode(item, where, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), where, arrays)}
    if isinstance(value, dict):
        # As pairs, since JSON's keys can only be strings.
        pairs = [
            [encode(key, where, arrays), encode(item, f"{where}.{key}", arrays)]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    if isinstance(value, np.generic):
        return {"scalar": encode(np.asarray(value), where, arrays)}
    if isinstance(value, np.ndarray):
        return _encode_array(value, where, arrays)
    if exact_type is np.random.RandomState:
        state = value.get_state(legacy=False)
        if state["bit_generator"] == "MT19937":
            return {"random_state": encode(state, where, arrays)}
    if (kind := kind_of(value)) is not None:
        return {"model": [kind, encode(value._state(), where, arrays)]}
    raise InputError(f"a model file cannot hold {where}: {_described(value)}")


def _encode_array(array: np.ndarray, where: str, arrays: list[np.ndarray]) -> Any:
    """Encode an array. One of objects or strings goes into the JSON itself, so that none needs pickle."""
    if array.dtype.kind in "OU":
        items = encode(array.ravel().tolist(), where, arrays)
        return {"objects" if array.dtype.kind == "O" else "strings": [list(array.shape), items]}
    # Long doubles differ from one platform to the next.
    if array.dtype.hasobject or array.dtype.char in "gG":
        raise InputError(f"a model file cannot hold {where}: an array of {array.dtype}")
    arrays.append(array)
    return {"array": len(arrays) - 1}


def _described(value: Any) -> str:
    """Describe a value that cannot be stored, with advice."""
    if callable(value):
        return f"the function {getattr(value, '__qualname__', value)!s}. Use pickle, or leave it out"
    return f"a value of type {type(value).__module__}.{type(value).__qualname__}. Use pickle, or a plain type"


def decode(value: Any, read_array: Callable[[int], np.ndarray]) -> Any:
    """Return the value that `encode` was given. `read_array` fetches an array by its number."""
    if isinstance(value, list):
        return [decode(item, read_array) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        return read_array(content)
    return _DECODERS[tag](decode(content, read_array))


def _object_array(content: list[Any]) -> np.ndarray:
    shape, items = content
    return np.fromiter(items, object).reshape(shape)


def _string_array(content: list[Any]) -> np.ndarray:
    shape, items = content
    return np.array(items, str).reshape(shape)


def _model(content: list[Any]) -> Any:
    kind, state = content
    if kind not in KINDS:
        raise InputError(f"it holds a {kind!r}, which this release does not know; upgrade streamtree")
    return class_of(kind)._from_state(state)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    # NumPy indexes with the position unchecked.
    if not 0 <= state["state"]["pos"] <= _TWISTER_WORDS:
        raise ValueError("a random state's position is out of range")
    random = np.random.RandomState()
    random.set_state(state)
    return random


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "bytes": base64.b64decode,
    "tuple": tuple,
    "dict": dict,
    "scalar": lambda array: array[()],
    "objects": _object_array,
    "strings": _string_array,
    "random_state": _random_state,
    "model": _model,
}
