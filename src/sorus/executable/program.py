"""A compiled program in this process."""

import ctypes
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sorus.errors import EXECUTION_ERRORS, ExecutionError
from sorus.executable import limits
from sorus.executable.arguments import Array, checked_inputs
from sorus.executable.image import Image
from sorus.executable.interface import Form, Interface, TensorInfo
from sorus.executable.runtime import Runtime
from sorus.native import abi
from sorus.native.llvm import Library


class _Call:
    """The native state of one call at a time. It keeps its arena for the next."""

    def __init__(self, runtime: Runtime, interface: Interface) -> None:
        self.context = abi.Context()
        self.sizes = (ctypes.c_int64 * len(interface.symbols))()
        self.tensors = (ctypes.c_int64 * (len(interface.inputs) + len(interface.outputs)))()
        self.shapes = (ctypes.c_int64 * sum(len(info.shape) for info in interface.outputs))()
        parts = self.context, self.sizes, self.tensors, self.shapes
        self.addresses = tuple(map(ctypes.addressof, parts))
        weakref.finalize(self, _free_arena, runtime, self.context).atexit = False


def _free_arena(runtime: Runtime, context: abi.Context) -> None:
    runtime.free_arena(ctypes.addressof(context))


class Program:
    """Any number of threads may call `run` at once."""

    def __init__(self, image: Image, runtime: Runtime, threads: int) -> None:
        self.interface = image.interface
        self.threads = threads
        self._runtime = runtime
        self._weights = image.weights
        self._library = Library(image.code, [abi.MEASURE, abi.RUN], runtime.addresses)
        self._measure = self._library.function(abi.MEASURE, 3, hold_gil=True)
        self._run = self._library.function(abi.RUN, 4)
        self._memory_limit = limits.available_memory()
        self._most_idle_calls = limits.available_cpus()
        self._idle_calls: list[_Call] = []
        ends = itertools.accumulate(len(info.shape) for info in self.interface.outputs)
        self._shape_slices = [slice(*pair) for pair in itertools.pairwise([0, *ends])]

    def run(self, arguments: Sequence[Any], profile: Array | None = None) -> list[Array]:
        """`profile` is int64[launches, 2], to which nanoseconds and run counts are added."""
        inputs, sizes = checked_inputs(self.interface.inputs, arguments, self._memory_limit)
        call = self._take_call()
        try:
            call.context.pool = self._runtime.pool(self.threads)
            call.context.profile = 0 if profile is None else profile.ctypes.data
            call.sizes[:] = [sizes[name] for name in self.interface.symbols]
            return self._run_on(call, inputs)
        finally:
            if len(self._idle_calls) < self._most_idle_calls:
                self._idle_calls.append(call)

    def entry(
        self,
        input_forms: Sequence[Form],
        output_forms: Sequence[Form],
        callbacks: Sequence[Callable[..., object]] = (),
    ) -> Callable[..., tuple[Any, ...] | None]:
        """A function from the inputs to a tuple of the outputs, each in its form. It returns None,
        having done nothing, if an argument doesn't fit."""

        def call(*arguments: Any) -> tuple[Any, ...] | None:
            sizes: dict[str | int, int] = {}
            for info, form, x in zip(self.interface.inputs, input_forms, arguments, strict=True):
                kinds = np.ndarray, info.dtype.type, type(info.dtype.type().item())
                array = np.asarray(x) if type(x) is kinds[form.value] else None
                if array is None or array.dtype != info.dtype or array.ndim != len(info.shape):
                    return None
                for dim, size in zip(info.shape, array.shape, strict=True):
                    if size != (dim if isinstance(dim, int) else sizes.setdefault(dim, size)):
                        return None
                if not (array.flags.c_contiguous and array.flags.aligned):
                    return None
            return tuple(
                y if form is Form.ARRAY else y[()] if form is Form.SCALAR else y.item()
                for y, form in zip(self.run(arguments), output_forms, strict=True)
            )

        return call

    def _take_call(self) -> _Call:
        try:
            return self._idle_calls.pop()
        except IndexError:
            call = _Call(self._runtime, self.interface)
            call.context.weights = self._weights.ctypes.data
            call.context.threads = self.threads
            return call

    def _run_on(self, call: _Call, inputs: list[Array]) -> list[Array]:
        context, sizes, tensors, shapes = call.addresses
        self._check(call, self._measure(context, sizes, shapes))
        call.context.memory_limit = self._memory_limit
        described = list(zip(self.interface.outputs, self._shape_slices, strict=True))
        outputs = [
            self._allocate(call, info, [0] if info.is_late else call.shapes[part])
            for info, part in described
        ]
        call.tensors[:] = [array.ctypes.data for array in (*inputs, *outputs)]
        self._check(call, self._run(context, sizes, tensors, shapes))
        for index, (info, part) in enumerate(described):
            if info.is_late:
                array = outputs[index] = self._allocate(call, info, call.shapes[part])
                ctypes.memmove(array.ctypes.data, call.tensors[len(inputs) + index], array.nbytes)
        return outputs

    def _allocate(self, call: _Call, info: TensorInfo, shape: Sequence[int]) -> Array:
        dtype = info.dtype
        nbytes = math.prod(shape) * dtype.itemsize
        call.context.memory_limit -= nbytes
        try:
            if call.context.memory_limit >= 0:
                return np.empty(shape, dtype)
        except MemoryError:
            pass
        raise ExecutionError(
            f"out of memory: can't allocate {nbytes:,} bytes for the output {info.name!r}, "
            f"which has the shape {list(shape)}"
        )

    def _check(self, call: _Call, error: int) -> None:
        if not error:
            return
        values = call.context.error_values
        if error == abi.OUT_OF_MEMORY:
            raise ExecutionError(
                f"out of memory: can't allocate {values[0]:,} bytes for intermediate results"
            )
        kind, *template = self.interface.errors[error - abi.FIRST_PROGRAM_ERROR]
        raise EXECUTION_ERRORS[str(kind)](
            "".join(part if isinstance(part, str) else str(values[part]) for part in template)
        )
