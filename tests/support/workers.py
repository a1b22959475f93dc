"""A long-lived child process for calls that may crash, hang or eat all memory."""

import faulthandler
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

#: A child is replaced after this many calls, and its cache is deleted.
_CALLS_PER_CHILD = 500
_POLL_SECONDS = 0.02
#: A child that takes no CPU time, as in a deadlock, has this many times as long on the clock.
_PATIENCE = 20


class WorkerLost(Exception):
    """Its arguments are "crash", "hang" or "runaway memory", and the details."""


def _serve(connection, function, folder):
    os.environ["SORUS_CACHE_DIR"] = folder
    with open(Path(folder, "stack"), "w") as stack:
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGUSR1, stack, chain=True)
        connection.send(None)
        while True:
            connection.send(function(*connection.recv()))


class Worker:
    """`seconds` is CPU time for each call, and `most_growth` is in bytes of resident memory."""

    def __init__(self, function, seconds, most_growth=float("inf")):
        self._function, self._seconds, self._most_growth = function, seconds, most_growth
        self._child = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def call(self, *arguments):
        if self._child is None:
            self._start()
        try:
            self._connection.send(arguments)
            self._watch()
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._lost("crash") from None
        self._calls += 1
        if self._calls == _CALLS_PER_CHILD:
            self.stop()
        return result

    def stop(self):
        child, self._child = self._child, None
        if child:
            child.kill()
            child.join()
            shutil.rmtree(self._folder)

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, other = context.Pipe()
        self._folder, self._calls = tempfile.mkdtemp(prefix="sorus-fuzz-"), 0
        self._child = context.Process(target=_serve, args=(other, self._function, self._folder))
        self._child.start()
        other.close()
        self._connection.recv()
        self._first_peak = self._peak_bytes()

    def _watch(self):
        start, deadline = self._cpu_seconds(), time.monotonic() + _PATIENCE * self._seconds
        while True:
            has_answered = self._connection.poll(_POLL_SECONDS)
            if self._peak_bytes() - self._first_peak > self._most_growth:
                raise self._lost("runaway memory")
            if has_answered:
                return
            if self._cpu_seconds() - start > self._seconds or time.monotonic() > deadline:
                raise self._lost("hang")

    def _lost(self, kind):
        """The signal makes the child write where it is, and then ends it."""
        if kind != "crash":
            os.kill(self._child.pid, signal.SIGUSR1)
        self._child.join(5)
        detail = f"exit code {self._child.exitcode}\n{Path(self._folder, 'stack').read_text()}"
        self.stop()
        return WorkerLost(kind, detail)

    def _cpu_seconds(self):
        fields = Path(f"/proc/{self._child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _peak_bytes(self):
        """0 once it has died."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].partition("kB")[0] or 0)
