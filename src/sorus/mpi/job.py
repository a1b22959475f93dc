"""This rank's side of a running job: its communicators, its waits, and how it ends.

MPI lets a rank wait for ever for one that has left. So every operation is counted on its channel,
and a rank that exits tells the others its counts. One that waits for a later operation then fails.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from sorus.errors import ExecutionError, InputError, UnsupportedError
from sorus.mpi import ending, launcher
from sorus.mpi.library import describe, load_mpi
from sorus.native import mpi_abi

#: The tags on the communicator that is kept for the job's own business.
_HELLO, _GOODBYE, _CREATE = range(3)
_LOOK_FOR_GOODBYES_SECONDS = 0.002


class Channel:
    """The Python side of a `mpi_abi.Channel`."""

    def __init__(self, name: str) -> None:
        self.name, self.state = name, mpi_abi.Channel()
        self.kind, *numbers = name.split("_")
        self.numbers = [int(number) for number in numbers]
        self.peers = self.numbers if self.kind == "group" else self.numbers[:1]
        self.communicator: Any = None

    def as_seen_by_peer(self, rank: int) -> str:
        if self.kind == "group":
            return self.name
        return mpi_abi.channel_name("to" if self.kind == "from" else "from", rank, self.numbers[1])

    def __str__(self) -> str:
        if self.kind == "group":
            return f"a collective of the ranks {self.numbers}"
        return f"a message {self.kind} rank {self.numbers[0]} with the tag {self.numbers[1]}"


class Job:
    def __init__(self) -> None:
        self.mpi = load_mpi()
        self.library = describe(self.mpi)
        world = self.mpi.COMM_WORLD
        self.rank: int = world.rank
        self.size: int = world.size
        #: For any use from Python; for channels of all ranks and of messages; for this class.
        self.spare, self._main, self._control = (world.Dup() for _ in range(3))
        self.channels: dict[str, Channel] = {}
        #: For each rank that has left, how many operations it started on each channel.
        self._departed: dict[int, dict[str, int]] = {}
        #: Requests that nothing waits for, each with the memory that it needs.
        self._loose: list[tuple[Any, object]] = []
        self._lock = threading.Lock()
        self._process = os.getpid()

    def channel(self, name: str) -> Channel:
        """It asks nothing of other ranks, so each may load its programs whenever it likes."""
        if name not in self.channels:
            channel, most = Channel(name), self._main.Get_attr(self.mpi.TAG_UB) or 32767
            if not all(0 <= peer < self.size for peer in channel.peers):
                raise InputError(f"{channel} can't happen in a job of {self.size} ranks")
            if channel.kind == "group" and channel.numbers.count(self.rank) != 1:
                raise InputError(f"rank {self.rank} has no part in {channel}")
            if channel.kind != "group" and not 0 <= channel.numbers[1] <= most:
                raise InputError(f"{channel}: this MPI's tags run from 0 to {most}")
            self.channels.setdefault(name, channel)
        return self.channels[name]

    def prepare(self, channel: Channel) -> None:
        """Called before an operation starts. The first one makes the group's communicator: all
        members are bound to come here, so this can't deadlock unless the operation itself would."""
        if self.library.is_broken:
            raise ExecutionError(
                "this rank can no longer communicate: an earlier error left a transfer unfinished"
            )
        if self.library.only_thread not in (0, threading.get_ident()):
            raise UnsupportedError(
                "only one thread may communicate, since MPI was not started at THREAD_MULTIPLE"
            )
        if channel.communicator is None:
            is_part = channel.kind == "group" and channel.numbers != list(range(self.size))
            channel.communicator = self._create(channel) if is_part else self._main
            channel.state.communicator = channel.communicator.handle

    def _create(self, channel: Channel) -> Any:
        # Creating blocks, so first the members meet in a way that notices one who has left.
        own = channel.name.encode()
        heard = [bytearray(len(own)) for _ in channel.peers]
        for peer in channel.peers:
            self.leave_running(self._control.Isend(own, peer, _HELLO), own)
        for peer, name in zip(channel.peers, heard, strict=True):
            self.wait(self._control.Irecv(name, peer, _HELLO), channel, 1, name)
            if name != own:
                raise ExecutionError(f"rank {peer} names another group for {channel}")
        return self._control.Create_group(self._control.group.Incl(channel.numbers), _CREATE)

    def begin(self, name: str) -> tuple[Channel, int]:
        """Count an operation that Python is about to start, and give its number."""
        channel = self.channel(name)
        self.prepare(channel)
        channel.state.started += 1
        return channel, channel.state.started

    def leave_running(self, request: Any, memory: object) -> None:
        with self._lock:
            self._loose = [pair for pair in self._loose if not pair[0].Test()]
            self._loose.append((request, memory))

    def wait(self, request: Any, channel: Channel, number: int, memory: object) -> None:
        began = checked = time.monotonic_ns()
        try:
            while not request.Test():
                now = time.monotonic_ns()
                if now - checked > mpi_abi.STALL_NANOSECONDS:
                    checked = now
                    self.check_peers(channel, number)
                if now - began > self.library.patience:
                    time.sleep(mpi_abi.NAP_MICROSECONDS / 1e6)
                else:
                    os.sched_yield()
        except BaseException as error:
            self.library.is_broken = 1
            self._loose.append((request, memory))
            if isinstance(error, self.mpi.Exception):
                self.fail(channel, error.Get_error_code())
            raise

    def fail(self, channel: Channel, code: int) -> NoReturn:
        problem = self.mpi.Get_error_string(self.mpi.Get_error_class(code))
        if self.mpi.Get_error_class(code) == self.mpi.ERR_TRUNCATE:
            problem = "more arrived than was expected, so the ranks disagree about a shape or dtype"
        raise ExecutionError(f"{channel} failed on rank {self.rank}: {problem}") from None

    def check_peers(self, channel: Channel, number: int) -> None:
        """Raise if a rank has left without its part in this operation of the channel."""
        self._hear_goodbyes()
        theirs = channel.as_seen_by_peer(self.rank)
        for peer in channel.peers:
            if peer in self._departed and self._departed[peer].get(theirs, 0) < number:
                self.library.is_broken = 1
                raise ExecutionError(
                    f"rank {peer} has exited, while rank {self.rank} waits for {channel}"
                )

    def _hear_goodbyes(self) -> None:
        while message := self._control.improbe(tag=_GOODBYE):
            rank, counts = message.recv()
            self._departed[rank] = counts

    def leave(self) -> None:
        """Stay until all ranks leave, since what this one has sent may still be on its way."""
        if self.library.is_broken:
            ending.abort("exits with a transfer unfinished")
        counts = {name: channel.state.started for name, channel in self.channels.items()}
        for peer in range(self.size):
            self.leave_running(self._control.isend((self.rank, counts), peer, _GOODBYE), None)
        while len(self._departed) < self.size:
            time.sleep(_LOOK_FOR_GOODBYES_SECONDS)
            self._hear_goodbyes()
        for channel in (each for each in self.channels.values() if each.kind == "to"):
            received = self._departed[channel.peers[0]].get(channel.as_seen_by_peer(self.rank), 0)
            if received < channel.state.started:
                ending.abort(f"sent {channel}, which was never received")
        self.mpi.Request.Waitall([*(pair[0] for pair in self._loose), *self._native_requests()])

    def _native_requests(self) -> Sequence[Any]:
        requests, address = [], self.library.transfers
        while address:
            transfer = mpi_abi.Transfer.from_address(address)
            if not transfer.is_done:
                requests.append(self.mpi.Request.fromhandle(transfer.request))
            address = transfer.next
        return requests


_joined: list[Job] = []
_joining = threading.Lock()


@functools.cache
def watch() -> None:
    """From now on the other ranks learn of this one's end, whether or not it has joined them."""
    if launcher.is_launched() and not launcher.is_child_of_rank():
        ending.install_hooks(lambda: current().leave())


def current() -> Job:
    """The first call starts MPI, and waits for all ranks."""
    if _joined and _joined[0]._process == os.getpid():
        return _joined[0]
    if _joined or launcher.is_child_of_rank():
        raise UnsupportedError("only a rank can communicate, and this process is the child of one")
    with _joining:
        if not _joined:
            watch()
            job = Job()
            # Native code reads its tables for as long as any thread runs, even during exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(job))
            _joined.append(job)
    return _joined[0]
