"""Compile modules for the CPU, and run them where a stray access can't go unnoticed."""

import ctypes
import functools
import mmap
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from sorus import compiler, loading
from sorus import primitives as P
from sorus.backends import reference
from sorus.backends.cpu import codegen
from sorus.executable import cache
from sorus.executable.image import Image
from sorus.executable.program import Program
from sorus.ir import dims
from sorus.ir.dtypes import FLOATS, bf16, f16, f32, f64
from sorus.ir.types import TensorType
from support.foreign import ExportedProgram
from support.ir import build, random_array
from support.native import HOST, can_run

#: A few roundings of each dtype.
TOLERANCES = {f64: 1e-13, f32: 1e-5, f16: 2e-3, bf16: 2e-2}

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_PROT_NONE = 0
_POISON = 0xA5
#: The leading parameters of `PyArray_NewFromDescr`.
_NEW_ARRAY = ctypes.PYFUNCTYPE(
    *[ctypes.py_object] * 3, ctypes.c_int, ctypes.POINTER(ctypes.c_int64)
)


def between_guard_pages(shape, dtype, at_end):
    """A poisoned array that touches the guard page after it, or else the one before it."""
    page, nbytes = mmap.PAGESIZE, int(np.prod(shape)) * dtype.itemsize
    room = -(-nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[page : page + room] = _POISON
    for start in 0, page + room:
        assert _mprotect(memory.ctypes.data + start, page, _PROT_NONE) == 0
    return np.ndarray(shape, dtype, memory, page + (room - nbytes if at_end else 0))


class GuardedProgram(Program):
    """Runs twice, with each input and output against one guard page and then the other."""

    def run(self, arguments):
        runs = []
        for self._at_end in True, False:
            inputs = [between_guard_pages(x.shape, x.dtype, self._at_end) for x in arguments]
            for guarded, argument in zip(inputs, arguments, strict=True):
                guarded[...] = argument
            runs.append([output.copy() for output in super().run(inputs)])
            assert_identical(inputs, arguments)
        assert_identical(*runs)
        return runs[0]

    def _builtin(self, table):
        def new_array(kind, dtype, rank, shape, *_):
            return between_guard_pages(shape[:rank], dtype, program._at_end)

        program = weakref.proxy(self)
        table.allocator = _NEW_ARRAY(new_array)
        table.entry.new_array = ctypes.cast(table.allocator, ctypes.c_void_p).value
        return super()._builtin(table)


def image_of(module, target=HOST):
    """Optimizes `module` in place."""
    compiler.optimize(module)
    return Image.of(cache.in_memory(compiler.to_native(module, target).sections()))


def programs(module, thread_counts, target=HOST, guarded=True):
    """One for each number of threads. Code that the host can't run is exported and emulated."""
    if not can_run(target):
        run = ExportedProgram(module, target).run
        counts = thread_counts if target.is_linux else [1]
        return [SimpleNamespace(run=functools.partial(run, threads=count)) for count in counts]
    image, kind = image_of(module, target), GuardedProgram if guarded else Program
    return [kind(image, loading.runtime(), count) for count in thread_counts]


def compiled(module, threads=2, target=HOST, guarded=True):
    return programs(module, [threads], target, guarded)[0]


def inputs_for(module, **sizes):
    return [
        random_array([dims.evaluate(dim, sizes) for dim in param.shape], param.dtype, seed)
        for seed, param in enumerate(module.main.params)
    ]


def assert_identical(actual, expected):
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert a.tobytes() == b.tobytes(), f"array {index} differs"


def assert_close(actual, expected, label=""):
    """Equal up to a few roundings of the largest finite element, as befits sums that cancel."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype not in FLOATS:
        np.testing.assert_array_equal(actual, expected, label)
        return
    tolerance = TOLERANCES[expected.dtype]
    actual, expected = actual.astype(f64), expected.astype(f64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=label)


def check(module, *input_sets, threads=(1, 2, 5), target=HOST):
    """Native code agrees with the reference on the module as it was given, and gives the same bits
    on any number of threads. An input set is a list of arrays, or a dict of sizes."""
    sets = [inputs_for(module, **s) if isinstance(s, dict) else s for s in input_sets or [{}]]
    _compare(module, sets, [(name, assert_close) for name in module.output_names], threads, target)


def _compare(module, sets, comparisons, threads, target):
    wanted = [reference.run(module, inputs) for inputs in sets]
    runners = programs(module, threads, target)
    for inputs, expected in zip(sets, wanted, strict=True):
        first, *others = (program.run(inputs) for program in runners)
        for (label, compare), actual, right in zip(comparisons, first, expected, strict=True):
            compare(actual, right, f"{label}, giving the shape {right.shape}")
        for other in others:
            assert_identical(other, first)


class Case(NamedTuple):
    """`function(ops, *inputs)` gives one result. An input is a type or an array, and an array may
    come paired with the type that it is declared as."""

    label: str
    function: Callable[..., Any]
    inputs: Sequence[Any]
    compare: Callable[..., None] = assert_close


def _declared(given):
    if isinstance(given, np.ndarray):
        return TensorType(given.dtype, given.shape)
    return given[0] if isinstance(given, tuple) else given


def _array(given, sizes, seed):
    if isinstance(given, TensorType):
        return random_array([dims.evaluate(dim, sizes) for dim in given.shape], given.dtype, seed)
    return given[1] if isinstance(given, tuple) else given


def module_of(cases):
    """All of the cases in one module, since each compile has a fixed cost."""

    def function(ops, *params):
        rest = iter(params)
        return [case.function(ops, *(next(rest) for _ in case.inputs)) for case in cases]

    return build(function, *(_declared(given) for case in cases for given in case.inputs))


def check_cases(cases, *size_sets, threads=(1, 3), target=HOST):
    """As `check`, for each dict of sizes."""
    comparisons = [(case.label, case.compare) for case in cases]
    _compare(module_of(cases), inputs_of(cases, size_sets), comparisons, threads, target)


def inputs_of(cases, size_sets):
    given = [item for case in cases for item in case.inputs]
    return [[_array(x, sizes, i) for i, x in enumerate(given)] for sizes in size_sets or [{}]]


def constant(ops, *shape, dtype=f32):
    return ops.constant(random_array(shape, dtype, seed=len(shape)))


def launches_of(module, target=HOST):
    """The names of the kernels that a module runs, in order."""
    compiler.optimize(module)
    return [launch.name for launch in codegen.schedule_for(module, target).launches()]


def reversed_in_memory(ops, x):
    """A view of `x` with a negative stride on each axis."""
    starts = tuple(size - 1 for size in x.shape)
    return ops.emit(P.slice_, x, starts=starts, shape=x.shape, steps=(-1,) * x.rank)
