"""Errors and warnings, as one line each on stderr."""

import contextlib
import functools
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NoReturn, ParamSpec

from sorus.cli.text import say
from sorus.errors import InternalError, SorusError

_Parameters = ParamSpec("_Parameters")
#: A shell reports death by a signal as this plus the signal's number.
_SIGNALLED = 128


def reporting(command: Callable[_Parameters, None]) -> Callable[_Parameters, None]:
    @functools.wraps(command)
    def reported(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> None:
        try:
            with _plain_warnings():
                command(*arguments, **options)
        except InternalError as error:
            # These quote several lines of IR.
            _fail(*f"this is a bug in Sorus: {error}".split("\n"))
        except SorusError as error:
            _fail(str(error))
        except KeyboardInterrupt:
            _fail("interrupted", status=_SIGNALLED + signal.SIGINT)
        except MemoryError:
            _fail("out of memory")
        except BrokenPipeError:
            _discard_stdout()
            # As in `sorus inspect ... | head`, which is no error to speak of.
            raise SystemExit(_SIGNALLED + signal.SIGPIPE) from None
        except OSError as error:
            _discard_stdout()
            _fail(str(error))

    return reported


def _fail(message: str, *details: str, status: int = 1) -> NoReturn:
    try:
        for line in (f"error: {message}", *details):
            say(line, sys.stderr)
    except OSError:  # stderr is closed as well, which leaves only the status.
        pass
    raise SystemExit(status)


def _discard_stdout() -> None:
    """Python flushes stdout at exit, and would report a failed write again."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    @functools.cache
    def say_once(message: str) -> None:
        say(f"warning: {message}", sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *where, **more: say_once(str(message))
        yield
