"""The device that `TRITON_INTERPRET=1` selects: the same kernels and plan, in the host's memory."""

import ctypes
import heapq
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sorus.executable import limits
from sorus.executable.arguments import Array
from sorus.executable.cuda import dlpack, interpreting
from sorus.executable.cuda.device import Arguments, Device, Function, Graph, Node
from sorus.executable.cuda.plan import Kernel

#: What the driver's allocations are aligned to.
_ALIGNMENT = 256
#: New memory holds NaNs and negative numbers, so that a kernel which counts on zeros shows it.
_JUNK = 0xFF


class InterpreterDevice(Device):
    """Its queue is always empty: all work is done as it is given."""

    def __init__(self, ordinal: int = 0) -> None:
        super().__init__(ordinal)
        self.dlpack_device, self.stream = (dlpack.HOST, 0), None
        self._memory: dict[int, Array] = {}

    def enter(self) -> None:
        pass

    leave = wait = new_stream = enter

    def mark(self, stream: int | None) -> None:
        pass

    def follow(self, mark: None, stream: int | None) -> None:
        pass

    def allocate(self, nbytes: int) -> int | None:
        if nbytes > limits.available_memory() // 2:
            return None
        try:
            memory = np.full(nbytes + _ALIGNMENT, _JUNK, np.uint8)
        except MemoryError:
            return None
        address = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
        self._memory[address] = memory
        return address

    def free(self, addresses: Sequence[int]) -> None:
        for address in addresses:
            del self._memory[address]

    def upload(self, address: int, data: Array) -> None:
        self.copy(address, data.ctypes.data, data.size)

    def download(self, data: Array, address: int) -> None:
        self.copy(data.ctypes.data, address, data.size)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    def clear(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def load(self, kernels: Sequence[Kernel]) -> list[Function]:
        return list(map(interpreting.define, kernels))

    def launch(self, function: Function, arguments: Arguments) -> None:
        function(arguments)

    def graph(self, nodes: Sequence[Node]) -> Graph:
        return _Graph(self, nodes)

    def timed(self, work: Callable[[], None]) -> int:
        start = time.perf_counter_ns()
        work()
        return time.perf_counter_ns() - start


class _Graph:
    def __init__(self, device: Device, nodes: Sequence[Node]) -> None:
        self._device, self._nodes = device, list(nodes)
        self._order = list(latest_first([node.after for node in nodes]))

    def update(self, index: int, arguments: Arguments) -> None:
        self._nodes[index] = self._nodes[index]._replace(arguments=arguments)

    def replay(self) -> None:
        for function, arguments, _ in map(self._nodes.__getitem__, self._order):
            if arguments[0] > 0:
                self._device.launch(function, arguments)


def latest_first(after: Sequence[Sequence[int]]) -> Iterator[int]:
    """Of the orders that a GPU may choose, the likeliest to show a missing dependence."""
    waiting = [len(earlier) for earlier in after]
    followers: list[list[int]] = [[] for _ in after]
    for index, earlier in enumerate(after):
        for other in earlier:
            followers[other].append(index)
    ready = sorted(-index for index, count in enumerate(waiting) if not count)
    while ready:
        index = -heapq.heappop(ready)
        yield index
        for follower in followers[index]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, -follower)
