"""What a plan needs of a device. All of its work goes in one queue, and happens in that order."""

from __future__ import annotations

import abc
import collections
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from sorus.errors import UnsupportedError
from sorus.executable.arguments import Array
from sorus.executable.cuda.memory import Pool
from sorus.executable.cuda.plan import Kernel

#: A kernel that is ready to run, for as long as this object lives.
Function: TypeAlias = Any
#: The number of programs, and then the kernel's arguments.
Arguments: TypeAlias = Sequence[int]

FORKED = (
    "CUDA can't be used in the child of a fork, once the parent has used it. Start the process "
    'with multiprocessing\'s "spawn" method'
)


class Node(NamedTuple):
    function: Function
    arguments: Arguments
    #: The earlier nodes that it waits for. It may run beside any other.
    after: Sequence[int]


class Graph(Protocol):
    """Launches that are queued as one. A node of no programs does nothing."""

    def update(self, index: int, arguments: Arguments) -> None:
        """For the replays that are queued from now on."""

    def replay(self) -> None: ...


class Device(abc.ABC):
    """Its methods are for use inside `with device`, on any thread."""

    #: DLPack's kind of device, and its number.
    dlpack_device: tuple[int, int]
    #: The queue, as other libraries know it.
    stream: int | None

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.name = ordinal, f"cuda:{ordinal}"
        self.pool = Pool(self)
        #: What finalizers leave to be done. They run at any moment, so they can't call the driver.
        self.chores: collections.deque[Callable[[], object]] = collections.deque()
        self._process = os.getpid()

    def __enter__(self) -> Device:
        if os.getpid() != self._process:
            raise UnsupportedError(FORKED)
        self.enter()
        try:
            self._do_chores()
        except BaseException:
            self.leave()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def _do_chores(self) -> None:
        while self.chores:
            try:
                chore = self.chores.popleft()
            except IndexError:  # Another thread took the last.
                return
            chore()

    @abc.abstractmethod
    def enter(self) -> None:
        """Make this the thread's device."""

    @abc.abstractmethod
    def leave(self) -> None:
        """Give the thread back the device that it had."""

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> int | None:
        """For the pool. None means that the memory is exhausted."""

    @abc.abstractmethod
    def free(self, addresses: Sequence[int]) -> None:
        """For the pool. It first waits for all work, that of other libraries too."""

    @abc.abstractmethod
    def upload(self, address: int, data: Array) -> None:
        """`data` is a vector of bytes, which may change as soon as this returns."""

    @abc.abstractmethod
    def download(self, data: Array, address: int) -> None:
        """Fill a vector of bytes. This waits for the queue."""

    @abc.abstractmethod
    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    @abc.abstractmethod
    def clear(self, address: int, nbytes: int) -> None: ...

    @abc.abstractmethod
    def load(self, kernels: Sequence[Kernel]) -> list[Function]: ...

    @abc.abstractmethod
    def launch(self, function: Function, arguments: Arguments) -> None:
        """There is at least one program."""

    @abc.abstractmethod
    def graph(self, nodes: Sequence[Node]) -> Graph: ...

    @abc.abstractmethod
    def timed(self, work: Callable[[], None]) -> int:
        """The nanoseconds that the device spends on what `work` queues."""

    @abc.abstractmethod
    def wait(self) -> None:
        """For all that is queued. Ctrl-C interrupts it."""

    @abc.abstractmethod
    def new_stream(self) -> int | None: ...

    @abc.abstractmethod
    def mark(self, stream: int | None) -> object:
        """The end of what a stream holds now. It must be given to `follow`, once."""

    @abc.abstractmethod
    def follow(self, mark: Any, stream: int | None) -> None:
        """What is queued on a stream from now on waits for a mark."""

    def order(self, first: int | None, then: int | None) -> None:
        self.follow(self.mark(first), then)
