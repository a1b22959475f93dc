"""A rank that raises or dies ends the whole job, with a message that names it."""

import atexit
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

from sorus.errors import UnsupportedError
from sorus.mpi import launcher
from sorus.mpi.library import load_mpi

#: A launcher that is told to abort may drop what the ranks have written but it has not yet read.
_LAST_WORDS_SECONDS = 0.2
#: Its input is the launcher's socket, on which it aborts as PMI 1 says; its output is the pipe.
_WITNESS = 'exec 3<&0; (read line <&1 || { echo "$0" >&2; echo cmd=abort exitcode=1 >&3; }) &'

#: The pipes of witnesses that have yet to be dismissed.
_witnesses: list[int] = []


def install_hooks(leave: Callable[[], None]) -> None:
    """`leave` is called at an ordinary exit. A forked child inherits the hooks, but is no rank."""
    process, report = os.getpid(), sys.excepthook

    def on_error(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            report(kind, error, trace)
        finally:
            if os.getpid() == process:
                abort(f"raised {kind.__name__}: {error}")

    def on_exit() -> None:
        if os.getpid() == process:
            with contextlib.suppress(UnsupportedError):
                if not load_mpi().Is_finalized():
                    leave()
            _dismiss_witness()

    sys.excepthook = on_error
    atexit.register(on_exit)
    if (socket := launcher.hydra_socket()) is not None:
        _post_witness(socket)


def abort(what: str) -> NoReturn:
    """End all ranks, saying that this one did `what`."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    with contextlib.suppress(OSError):
        os.write(2, f"{_message(what)}\n".encode(errors="replace"))
    _dismiss_witness()
    time.sleep(_LAST_WORDS_SECONDS)
    # This may have to start MPI: until then, MPICH's launcher takes no notice of an exit code.
    with contextlib.suppress(UnsupportedError):
        if not load_mpi().Is_finalized():
            load_mpi().COMM_WORLD.Abort(1)
    os._exit(1)


def _message(what: str) -> str:
    return f"sorus: ending the job, since rank {launcher.stated_rank()} {what}"


def _post_witness(socket: int) -> None:
    """A killed process can't speak, and MPICH's launcher doesn't say which rank it was. So a shell
    waits for the end of a pipe from it, and holds the launcher's socket until it has spoken. The
    other ranks' shells are killed along with them."""
    source, sink = os.pipe()
    with contextlib.suppress(OSError):
        command = ["/bin/sh", "-c", _WITNESS, _message("has died: it was killed, or it crashed")]
        subprocess.run(command, stdin=socket, stdout=source, check=False)
        _witnesses.append(sink)
        os.register_at_fork(after_in_child=_forget_witness)
    os.close(source)


def _forget_witness() -> None:
    while _witnesses:
        os.close(_witnesses.pop())


def _dismiss_witness() -> None:
    while _witnesses:
        with contextlib.suppress(OSError):
            os.write(_witnesses.pop(), b"\n")
