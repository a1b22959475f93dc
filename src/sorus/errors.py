"""The errors that Sorus raises. Only `SorusError` is public."""


class SorusError(Exception):
    """The base of every error that Sorus raises."""


class ModelError(SorusError):
    """A model can't be read, or breaks the rules of its format."""


class UnsupportedError(SorusError):
    """A program is valid, but needs something that Sorus lacks."""


class TypingError(SorusError):
    """An operation was given dtypes, shapes or attributes that it doesn't accept."""


class InputError(SorusError):
    """The arguments of a call don't fit the program."""


class ExecutionError(SorusError):
    """A check failed while the program ran: a bad index, a size mismatch, a lack of memory."""


class InternalError(SorusError):
    """The compiler broke one of its own rules. This is always a bug in Sorus."""
