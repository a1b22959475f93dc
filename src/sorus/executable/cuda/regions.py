"""Straight-line launches, replayed as a graph."""

import collections
import functools
import threading
from collections.abc import Sequence
from typing import Any

from sorus.errors import ExecutionError
from sorus.executable.arguments import Array
from sorus.executable.cuda.device import Arguments, Device, Function, Graph, Node
from sorus.executable.cuda.plan import Formulas, Launch, Region

#: A graph costs several times what its launches do, so sizes that come only once get none.
RUNS_BEFORE_GRAPH = 1
#: Fewer launches than this are queued as fast one by one.
_LEAST_LAUNCHES = 3
_MOST_GRAPHS, _MOST_REMEMBERED = 16, 256
_MOST_PROGRAMS = (1 << 31) - 1


class _Replay:
    def __init__(self, graph: Graph, values: list[int]) -> None:
        self.graph = graph
        #: The region's words, as the graph has them.
        self.values = values


class Replayer:
    """A graph serves one set of sizes. Where an address, a loop's index or a nonce is not what it
    was the last time, only the nodes that take it are updated."""

    def __init__(
        self, region: Region, device: Device, functions: Sequence[Function], formulas: Formulas
    ) -> None:
        self._region, self._device = region, device
        self._functions, self._formulas = functions, formulas
        #: The launches that read each word.
        self._readers: dict[int, list[int]] = collections.defaultdict(list)
        for index, launch in enumerate(region.launches):
            for word in launch.words:
                self._readers[word].append(index)
        #: Both are by sizes, with the most recently used last.
        self._replays: dict[tuple[int, ...], _Replay] = {}
        self._runs: dict[tuple[int, ...], int] = {}
        self._lock = threading.Lock()

    def run(self, frame: list[int]) -> None:
        if len(self._region.launches) >= _LEAST_LAUNCHES:
            with self._lock:
                if replay := self._replay_for(frame):
                    replay.graph.replay()
                    return
        for launch in self._region.launches:
            self._launch(launch, frame)

    def profile(self, frame: list[int], profile: Array) -> None:
        for launch in self._region.launches:
            nanoseconds = self._device.timed(functools.partial(self._launch, launch, frame))
            profile[launch.number] += nanoseconds, 1

    def _launch(self, launch: Launch, frame: list[int]) -> None:
        arguments = self._arguments(launch, frame)
        if arguments[0] > 0:
            self._device.launch(self._functions[launch.kernel], arguments)

    def _arguments(self, launch: Launch, frame: list[int]) -> Arguments:
        arguments: Arguments = self._formulas[launch.arguments](frame)
        if arguments[0] > _MOST_PROGRAMS:
            raise ExecutionError(f"a kernel needs {arguments[0]:,} blocks, and a GPU takes 2**31")
        return arguments

    def _replay_for(self, frame: list[int]) -> _Replay | None:
        sizes = tuple([frame[word] for word in self._region.sizes])
        values = [frame[word] for word in self._readers]
        replay = self._replays.pop(sizes, None)
        if replay is None:
            runs = self._runs.pop(sizes, 0)
            if runs < RUNS_BEFORE_GRAPH:
                self._runs[sizes] = runs + 1
                _forget_oldest(self._runs, _MOST_REMEMBERED)
                return None
            nodes = [
                Node(self._functions[launch.kernel], self._arguments(launch, frame), launch.after)
                for launch in self._region.launches
            ]
            replay = _Replay(self._device.graph(nodes), values)
        elif replay.values != values:
            self._update(replay, frame, values)
        # It is out of the table until now, so one whose update was cut short is never used.
        self._replays[sizes] = replay
        _forget_oldest(self._replays, _MOST_GRAPHS)
        return replay

    def _update(self, replay: _Replay, frame: list[int], values: list[int]) -> None:
        changes = zip(self._readers.values(), replay.values, values, strict=True)
        for index in {index for readers, old, new in changes if old != new for index in readers}:
            replay.graph.update(index, self._arguments(self._region.launches[index], frame))
        replay.values = values


def _forget_oldest(table: dict[tuple[int, ...], Any], most: int) -> None:
    if len(table) > most:
        del table[next(iter(table))]
