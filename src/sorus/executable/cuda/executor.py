"""One call of a plan. Python works out sizes and addresses, and waits only where data decides."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sorus.errors import EXECUTION_ERRORS, ExecutionError
from sorus.executable.arguments import Array
from sorus.executable.cuda import plan as steps
from sorus.executable.cuda.arrays import DeviceArray, downloaded
from sorus.executable.cuda.device import Device
from sorus.executable.cuda.memory import Block, Memory
from sorus.executable.cuda.plan import Formulas, Message, Plan
from sorus.executable.cuda.regions import Replayer
from sorus.executable.interface import Interface

#: Slots start at multiples of this, so that no two share a line of the GPU's cache.
SLOT_BYTES = 128
_ERROR_BYTES = 16
#: The level of an arena whose block holds the words in which kernels report errors.
_ERROR_LEVEL = -1

#: It makes an array for each shape, dtype and description for errors.
Allocator = Callable[[Sequence[tuple[Sequence[int], np.dtype[Any], str]]], list[DeviceArray]]


class Loaded(NamedTuple):
    """A plan on a device."""

    plan: Plan
    interface: Interface
    device: Device
    weights: Memory
    formulas: Formulas
    #: By the identity of their regions.
    replayers: dict[int, Replayer]
    draws: Iterator[int]
    #: The name and the dtype of each.
    outputs: list[tuple[str, np.dtype[Any]]]


class _Frame:
    __slots__ = ("instructions", "levels", "next", "words")

    def __init__(
        self, routine: steps.Routine, inherited: list[int], arguments: Sequence[int], levels: int
    ) -> None:
        self.instructions, self.next = routine.instructions, 0
        #: How many levels of the arena its callers use.
        self.levels = levels
        self.words = inherited + [0] * (routine.words - len(inherited))
        self.words[routine.first_argument : routine.first_argument + len(arguments)] = arguments


class Execution:
    def __init__(
        self,
        loaded: Loaded,
        allocate: Allocator,
        callbacks: Sequence[Callable[..., object]] = (),
        profile: Array | None = None,
    ) -> None:
        self._loaded, self._device, self._formulas = loaded, loaded.device, loaded.formulas
        self._allocate, self._callbacks, self._profile = allocate, callbacks, profile
        self._outputs: dict[int, DeviceArray] = {}
        self._stashes: dict[int, Block] = {}
        #: The ends of the collectives that are in flight, by ticket. No `Call` finds any.
        self._marks: dict[int, object] = {}
        self._has_transferred = False
        #: A list, since calls nest deeper than Python's may.
        self._frames: list[_Frame] = []
        self._arena: dict[int, Block] = {}
        #: Whether the words for errors may hold one.
        self._is_unsettled = False

    def run(self, sizes: Sequence[int], addresses: Sequence[int]) -> list[DeviceArray]:
        loaded, frames, pool = self._loaded, self._frames, self._device.pool
        try:
            self._arena = pool.arenas.pop()
        except IndexError:
            self._arena = {_ERROR_LEVEL: pool.take(_ERROR_BYTES, "intermediate results")}
            self._device.clear(self._arena[_ERROR_LEVEL].address, _ERROR_BYTES)
        error = self._arena[_ERROR_LEVEL].address
        inherited = [loaded.weights.address, error, 0, 0, *sizes]
        frames.append(_Frame(loaded.plan.routines[0], inherited, addresses, 0))
        try:
            while frames:
                frame = frames[-1]
                if frame.next == len(frame.instructions):
                    frames.pop()
                    continue
                instruction = frame.instructions[frame.next]
                frame.next += 1
                _HANDLERS[type(instruction)](self, instruction, frame.words)
        finally:
            for mark in self._marks.values():
                self._device.follow(mark, self._device.stream)
            if self._is_unsettled:
                self._device.clear(error, _ERROR_BYTES)
            pool.arenas.append(self._arena)
            self._arena, self._stashes = {}, {}
        if self._has_transferred:
            # Otherwise this rank could exit while the others still need it.
            self._device.wait()
        return [self._outputs[position] for position in range(len(self._outputs))]

    def _fail(self, message: Message, words: list[int]) -> NoReturn:
        values = self._formulas[message.values](words)
        raise EXECUTION_ERRORS[message.kind](message.template.format(*values))

    def _region(self, region: steps.Region, words: list[int]) -> None:
        self._is_unsettled |= region.may_fail
        replayer = self._loaded.replayers[id(region)]
        if self._profile is None:
            replayer.run(words)
        else:
            replayer.profile(words, self._profile)

    def _settle(self, step: object, words: list[int]) -> None:
        if self._is_unsettled:
            report = downloaded(self._device, words[steps.ERROR], [2], np.int64).tolist()
            if number := report[steps.FAILED_LAUNCH]:
                words[steps.FOUND] = report[steps.FAILED_VALUE]
                self._fail(self._loaded.plan.failures[number - 1], words)
            self._is_unsettled = False

    def _check(self, check: steps.Check, words: list[int]) -> None:
        if self._formulas[check.fails](words):
            # A kernel's failure came first.
            self._settle(check, words)
            self._fail(check.message, words)

    def _assign(self, assign: steps.Assign, words: list[int]) -> None:
        words[assign.word] = self._formulas[assign.value](words)

    def _draw(self, draw: steps.Draw, words: list[int]) -> None:
        entropy = 0 if draw.counted else int.from_bytes(os.urandom(8), signed=True)
        words[draw.word] = next(self._loaded.draws) if draw.counted else entropy

    def _fetch(self, fetch: steps.Fetch, words: list[int]) -> None:
        address = self._formulas[fetch.address](words)
        words[fetch.word] = int(downloaded(self._device, address, (), f"i{fetch.nbytes}"))

    def _jump(self, jump: steps.Jump, words: list[int]) -> None:
        if self._formulas[jump.condition](words):
            self._frames[-1].next += jump.distance

    def _reserve(self, reserve: steps.Reserve, words: list[int]) -> None:
        offsets, total = [0], reserve.fixed_bytes
        for nbytes in self._formulas[reserve.sizes](words):
            offsets.append(total)
            # A later check may yet refuse these sizes.
            total += -(-max(nbytes, 1) // SLOT_BYTES) * SLOT_BYTES
        level, arena = self._frames[-1].levels + reserve.level, self._arena
        if level not in arena or arena[level].nbytes < total:
            arena.pop(level, None)
            arena[level] = self._device.pool.take(total, "intermediate results")
        base = arena[level].address
        words[reserve.word : reserve.word + len(offsets)] = [base + offset for offset in offsets]

    def _new_outputs(self, positions: Sequence[int], shapes: Sequence[list[int]]) -> list[int]:
        wanted = []
        for position, shape in zip(positions, shapes, strict=True):
            name, dtype = self._loaded.outputs[position]
            what = f"the output {name!r}, which has the shape {shape},"
            if math.prod([size or 1 for size in shape]) * dtype.itemsize >= 1 << 63:
                raise ExecutionError(f"out of memory: {what} is too large")
            wanted.append((shape, dtype, what))
        arrays = self._allocate(wanted)
        self._outputs.update(zip(positions, arrays, strict=True))
        return [array._memory.address for array in arrays]

    def _allocate_outputs(self, outputs: steps.Outputs, words: list[int]) -> None:
        # A later check may refuse a shape. Until then the output's memory may hold another value
        # of as many bytes, so the product must not shrink.
        shapes = [list(map(abs, shape)) for shape in self._formulas[outputs.shapes](words)]
        addresses = self._new_outputs(outputs.positions, shapes)
        for word, address in zip(outputs.words, addresses, strict=True):
            words[word] = address

    def _publish(self, publish: steps.Publish, words: list[int]) -> None:
        source, shape = self._formulas[publish.tensor](words)
        (destination,) = self._new_outputs([publish.position], [shape])
        self._device.copy(destination, source, self._outputs[publish.position].nbytes)

    def _call(self, call: steps.Call, words: list[int]) -> None:
        inherited = words[: steps.FIRST_SIZE + len(self._loaded.interface.symbols)]
        inherited[steps.DEPTH] += 1
        routine, levels = self._loaded.plan.routines[call.routine], self._frames[-1].levels
        addresses = self._formulas[call.addresses](words)
        self._frames.append(_Frame(routine, inherited, addresses, levels + call.levels))

    def _host(self, host: steps.Host, words: list[int]) -> None:
        call = self._loaded.interface.host_calls[host.number]
        tensors = zip(self._formulas[host.tensors](words), call.operands, strict=True)
        arrays = [downloaded(self._device, at, shape, x.dtype) for (at, shape), x in tensors]
        self._device.leave()
        try:
            self._callbacks[call.callback](*arrays)
        finally:
            self._device.enter()

    def _stash(self, stash: steps.Stash, words: list[int]) -> None:
        source, nbytes, kept = self._formulas[stash.extent](words)
        block = old = self._stashes.get(stash.number)
        if block is None or block.nbytes < kept + nbytes:
            block = self._device.pool.take(2 * (kept + nbytes), "intermediate results")
            if old:
                self._device.copy(block.address, old.address, min(kept, old.nbytes))
            self._stashes[stash.number] = block
        self._device.copy(block.address + kept, source, nbytes)

    def _unstash(self, unstash: steps.Unstash, words: list[int]) -> None:
        destination, nbytes = self._formulas[unstash.extent](words)
        if block := self._stashes.get(unstash.number):
            self._device.copy(destination, block.address, min(nbytes, block.nbytes))

    def _transfer(self, transfer: steps.Transfer, words: list[int]) -> None:
        from sorus.executable.cuda.transfers import transfers_of

        self._has_transferred, arguments = True, self._formulas[transfer.arguments](words)
        if mark := transfers_of(self._device).start(transfer, arguments):
            self._marks[transfer.ticket] = mark

    def _await(self, step: steps.Await, words: list[int]) -> None:
        if mark := self._marks.pop(step.ticket, None):
            self._device.follow(mark, self._device.stream)


_HANDLERS: dict[type, Callable[[Execution, Any, list[int]], None]] = {
    steps.Region: Execution._region,
    steps.Settle: Execution._settle,
    steps.Check: Execution._check,
    steps.Assign: Execution._assign,
    steps.Draw: Execution._draw,
    steps.Fetch: Execution._fetch,
    steps.Jump: Execution._jump,
    steps.Reserve: Execution._reserve,
    steps.Outputs: Execution._allocate_outputs,
    steps.Publish: Execution._publish,
    steps.Call: Execution._call,
    steps.Host: Execution._host,
    steps.Stash: Execution._stash,
    steps.Unstash: Execution._unstash,
    steps.Transfer: Execution._transfer,
    steps.Await: Execution._await,
}
