"""The kernel language's memory, lanes, control and functions."""

import ctypes
import itertools
import mmap
import operator

import numpy as np
import pytest
from support.kernel_cases import (
    DTYPES,
    HALVES,
    assert_identical,
    each,
    every_target,
)
from support.native import HOST, map_lanes, run_kernel

from sorus import kernel as kl
from sorus.native import llvm
from sorus.native.target import NAMED_TARGETS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def fenced_page():
    """One page of memory. Touching the page after it, or the page before it, is a fault."""
    size = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    for fence in (0, 2 * size):
        assert mprotect(memory.ctypes.data + fence, size, 0) == 0
    return memory[size : 2 * size]


@every_target
@pytest.mark.parametrize("known", [False, True], ids=["run-time", "compile-time"])
@each([kl.boolean, kl.u8, HALVES[0], kl.f32, kl.i64])
def test_partial_and_strided_access_touches_no_neighbour(dtype, known, target, fenced_page):
    lanes, page, rng = 8, fenced_page.view(dtype), np.random.default_rng(0)
    strides, counts = (1, 2, 3, -2), (1, 2, 3, 5, 7, 8)
    shapes = list(itertools.product(strides, counts))

    def write(chosen, count, stride, source, destination):
        for index, (fixed_stride, fixed_count) in enumerate(
            shapes if known else shapes[:: len(counts)]
        ):
            with kl.when(chosen == index if known else chosen // len(counts) == index):
                step = fixed_stride if known or fixed_stride == 1 else stride
                size = fixed_count if known else count
                destination.store(source.load(lanes, size, step), size, step)

    module = kl.Module(target)
    signature = kl.Signature([kl.i64] * 3 + [kl.PointerTo(dtype)] * 2)
    kl.Function("copy", signature).define(module, write, export=True)
    library = llvm.Library(llvm.object_code(module.text(), target), ["copy"])
    for chosen, (stride, count) in enumerate(shapes):
        span = abs(stride) * (count - 1) + 1
        ends = [np.arange(start, start + span)[::stride] for start in (0, len(page) - span)]
        for source, destination in (ends, ends[::-1]):
            page[:] = rng.integers(2 if dtype == kl.boolean else 200, size=len(page))
            expected = page.copy()
            expected[destination] = page[source]
            addresses = [page[place[0] :].ctypes.data for place in (source, destination)]
            library.function("copy", 5)(chosen, count, stride, *addresses)
            assert_identical(page, expected, f"{count} elements, {stride} apart")


def test_zero_stride_spreads_one_element():
    out = np.zeros(8, np.float32)
    run_kernel(lambda o, x: o.store(x.load(8, stride=0)), out, np.arange(5, 13, dtype=np.float32))
    assert out.tolist() == [5] * 8


def test_any_nonzero_byte_loads_as_true():
    x = np.array([0, 1, 2, 128, 255], np.uint8).view(bool)
    assert map_lanes(lambda v: v, x).view(np.uint8).tolist() == [0, 1, 1, 1, 1]


@every_target
@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
@each([kl.f32, kl.i64])
def test_transpose(dtype, size, target):
    x = np.arange(size * size, dtype=dtype).reshape(size, size)
    out = np.zeros_like(x)

    def write(result, source):
        rows = [(source + row * size).load(size) for row in range(size)]
        for row, vector in enumerate(kl.transpose(rows)):
            (result + row * size).store(vector)

    run_kernel(write, out, x, target=target)
    assert_identical(out, x.T)


@pytest.mark.parametrize("lanes", [1, 2, 3, 6, 7, 8, 16])
def test_fold_lanes_takes_every_lane_once(lanes):
    x, out = 4 ** np.arange(lanes), np.zeros(2, np.int64)

    def write(result, source):
        result[0] = kl.fold_lanes(source.load(lanes), operator.add)
        result[1] = kl.fold_lanes(source.load(lanes), kl.maximum)

    run_kernel(write, out, x)
    assert out.tolist() == [x.sum(), x.max()]


def test_lane_operations():
    out = np.zeros((6, 4), np.int64)

    def write(result, two):
        a, b = kl.const_vector([10, 11, 12, 13], kl.i64), kl.const_vector([20, 21, 22, 23], kl.i64)
        rows = [
            kl.shuffle(a, b, [7, 0, 4, 0]),
            kl.from_lanes([kl.lane(a, two), kl.lane(b, 1), two, two]),
            a + two,
            kl.keep_first(a, two, -1),
            kl.keep_first(a, 3, -1),
            kl.from_lanes([kl.cast(kl.any_lane(a == n), kl.i64) for n in (9, 10, 13, 14)]),
        ]
        for row, vector in enumerate(rows):
            (result + 4 * row).store(vector)

    run_kernel(write, out, 2)
    assert out.tolist() == [
        [23, 10, 20, 10],
        [12, 21, 2, 2],
        [12, 13, 14, 15],
        [10, 11, -1, -1],
        [10, 11, 12, -1],
        [0, 1, 1, 0],
    ]


@pytest.mark.parametrize("known", [False, True], ids=["run-time", "compile-time"])
@pytest.mark.parametrize("bounds", [(0, 0, 1), (5, 2, 1), (3, 4, 1), (0, 9, 1), (-4, 11, 3)])
def test_loop_visits_what_range_does(bounds, known):
    out = np.full(16, 99)

    def write(visits, *run_time_bounds):
        trips = kl.Var(0)
        for i in kl.loop(*(bounds if known else run_time_bounds)):
            visits[trips.value] = i
            trips.value += 1

    run_kernel(write, out, *bounds)
    assert out.tolist() == [*range(*bounds), *[99] * (16 - len(range(*bounds)))]


@pytest.mark.parametrize("known", [False, True], ids=["run-time", "compile-time"])
@pytest.mark.parametrize("bounds", [(0, 0), (2, 5), (3, 7), (0, 8), (1, 20)])
def test_vector_loop_covers_its_range_once(bounds, known):
    out = np.zeros(24, np.int32)

    def write(visits, *run_time_bounds):
        for i, count in kl.vector_loop(*(bounds if known else run_time_bounds), 4):
            (visits + i).store((visits + i).load(4, count) + 1, count)

    run_kernel(write, out, *bounds)
    assert out.tolist() == [i in range(*bounds) for i in range(24)]


@every_target
def test_nested_loops_with_a_vector_accumulator(target):
    x, out = np.arange(5 * 19, dtype=np.float32).reshape(5, 19), np.zeros(5, np.float32)

    def row_sums(result, source, rows, columns):
        lanes = kl.target().lanes(kl.f32)
        for row in kl.loop(rows):
            total = kl.Var(kl.const(0, kl.f32, lanes))
            for i, count in kl.vector_loop(0, columns, lanes):
                part = (source + row * columns + i).load(lanes, count)
                total.value += kl.keep_first(part, count, 0)
            result[row] = kl.fold_lanes(total.value, operator.add)

    run_kernel(row_sums, out, x, *x.shape, target=target)
    assert_identical(out, x.sum(axis=1))


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111), (0, -1)])
def test_forever_when_and_finish(start, steps):
    out = np.array([-1])

    def collatz(result, first):
        with kl.when(first < 1):
            kl.finish()
        n, count = kl.Var(first), kl.Var(0)
        with kl.forever() as leave_if:
            leave_if(n.value == 1)
            odd = n.value % 2 == 1
            with kl.when(odd):
                n.value = 3 * n.value + 1
            with kl.when(~odd):
                n.value //= 2
            count.value += 1
        result[0] = count.value

    run_kernel(collatz, out, start)
    assert out[0] == steps


def test_calls_by_name_and_through_a_table():
    out = np.zeros(4)

    def write(result, choice):
        module, signature = kl.current_module(), kl.Signature([kl.f64], kl.f64)
        twice = kl.private_function(module, "step", signature, lambda x: x + x)
        square = kl.private_function(module, "step", signature, lambda x: x * x)
        result[0] = twice(3.0)
        functions = kl.function_table(module, [twice, square])
        result[1] = signature.call(kl.function_at(functions, choice), 3.0)
        result[2] = signature.call(twice.pointer, 4.0)
        result[3] = signature.call("cbrt", result[2])

    run_kernel(write, out, 1)
    assert out.tolist() == [6, 9, 8, 2]


def test_stack_table_and_record():
    class Header(ctypes.Structure):
        _fields_ = [(name, ctypes.c_int64) for name in ("index", "value", "misalignment", "data")]

    data = np.zeros(1, np.float32)
    words = np.array([2, 0, -1, data.ctypes.data])

    def write(base):
        header, scratch = kl.Record(Header, base), kl.stack(kl.i64, 4)
        scratch.store(kl.table([5, -6, -7, 8]).load(4))
        header["value"] = scratch[header["index"]]
        header["misalignment"] = scratch.address() % kl.CACHE_LINE
        header.pointer("data", kl.f32)[0] = 1.5

    run_kernel(write, words)
    assert (words[:3].tolist(), data[0]) == ([2, -7, 0], 1.5)


def test_atomics():
    out = np.zeros(5, np.int64)

    def write(words):
        words.atomic_store(5)
        words[1] = words.atomic_add(2)
        words[2] = kl.cast(words.compare_and_swap(5, 100), kl.i64)
        words[3] = kl.cast(words.compare_and_swap(7, 9), kl.i64)
        words[4] = words.atomic_load()

    run_kernel(write, out)
    assert out.tolist() == [9, 5, 0, 1, 9]


@pytest.mark.parametrize("target", NAMED_TARGETS.values(), ids=NAMED_TARGETS)
def test_casts_and_partial_access_compile_for_every_target(target):
    def write(memory, count):
        for index, (source, result) in enumerate(zip(DTYPES, DTYPES[::-1], strict=True)):
            place = memory + 256 * index
            value = place.of(source).load(target.lanes(kl.f32), count)
            place.of(result).store(kl.cast(value, result), count)
        memory.prefetch()
        kl.spin_hint()

    module = kl.Module(target)
    kl.Function("f", kl.Signature([kl.PointerTo(), kl.i64])).define(module, write, export=True)
    assert llvm.object_code(module.text(), target).startswith(b"\x7fELF")


def leave_a_loop_early(floats, n):
    for _ in kl.loop(n):
        break


def assign_another_dtype(floats, n):
    kl.Var(n).value = floats[0]


MISUSES = {
    "python if": (lambda floats, n: 1 if n > 0 else 2, "use `when` or `select`"),
    "mixed dtypes": (lambda floats, n: floats[0] + n, "expected float32, got int64"),
    "mixed lanes": (lambda floats, n: floats.load(4) + floats.load(8), "4 and 8 lanes"),
    "fraction": (lambda floats, n: n * 0.5, "0.5 is not a value of int64"),
    "integer /": (lambda floats, n: n / 2, "not defined for int64"),
    "float //": (lambda floats, n: floats[0] // 2, "not defined for float32"),
    "float &": (lambda floats, n: floats[0] & floats[1], "not defined for float32"),
    "store": (lambda floats, n: floats.store(n), "convert it with `cast`"),
    "offset": (lambda floats, n: floats + floats[0], "expected int64, got float32"),
    "condition": (lambda floats, n: kl.select(n, 1, 2), "expected bool, got int64"),
    "pointer": (lambda floats, n: kl.Signature([kl.PointerTo()]).call("f", n), "takes a `Ptr`"),
    "transpose": (lambda floats, n: kl.transpose([floats.load(3)] * 3), "power of two"),
    "break": (leave_a_loop_early, "leaves a native loop"),
    "var": (assign_another_dtype, "expected int64, got float32"),
}


@pytest.mark.parametrize(("write", "message"), MISUSES.values(), ids=MISUSES)
def test_misuse_is_a_type_error(write, message):
    with pytest.raises(TypeError, match=message):
        run_kernel(write, np.zeros(8, np.float32), 1)


@pytest.mark.parametrize("name", ["taken", "two words", "naïve"])
def test_an_exported_name_must_be_a_free_identifier(name):
    module = kl.Module(HOST)
    kl.Function("taken", kl.Signature([])).define(module, lambda: None, export=True)
    with pytest.raises(ValueError, match="can't name a native symbol"):
        kl.Function(name, kl.Signature([])).define(module, lambda: None, export=True)
