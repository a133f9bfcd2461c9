"""The libraries of the extras `text` and `encoder`, imported only where they are used."""

from importlib import import_module
from types import ModuleType

from streamtree._errors import InputError


def import_extra(module: str, purpose: str, extra: str = "text") -> ModuleType:
    """Import a module, or raise an `InputError` that says what `purpose` needs and how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}, which is not installed. "
            f'In your clone of streamtree, run: pip install ".[{extra}]"'
        ) from error
