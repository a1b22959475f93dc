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


class ExecutionValueError(ExecutionError, ValueError):
    """A failed check for which NumPy or Python raises `ValueError`."""


class ExecutionIndexError(ExecutionError, IndexError):
    """An index was out of range while the program ran."""


class ExecutionZeroDivisionError(ExecutionError, ZeroDivisionError):
    """A Python number was divided by zero while the program ran."""


class ExecutionOverflowError(ExecutionError, OverflowError):
    """A Python number outgrew its type while the program ran."""


#: What a failed check may raise, by the name that IR text and compiled programs hold.
EXECUTION_ERRORS = {kind.__name__: kind for kind in ExecutionError.__subclasses__()}
EXECUTION_ERRORS[ExecutionError.__name__] = ExecutionError


class InternalError(SorusError):
    """The compiler broke one of its own rules. This is always a bug in Sorus."""
