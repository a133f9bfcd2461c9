"""The error that stands for a user's mistake."""


class InputError(ValueError):
    """Bad input. The message names the cause, and the command prints it without a traceback."""
