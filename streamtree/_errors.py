"""The error that stands for a user's mistake."""


class InputError(ValueError):
    """An error in a user's input. The message names the cause, and the command prints no traceback."""
