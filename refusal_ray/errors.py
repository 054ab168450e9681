"""Failures that end a command with one message and no traceback."""


class UsageError(ValueError):
    """Bad input, config or placement. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """A run that started and cannot go on. Its folder can be resumed."""
