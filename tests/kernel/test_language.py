"""The kernel language against NumPy."""

import ctypes
import itertools
import mmap
import operator

import ml_dtypes
import numpy as np
import pytest
from support.native import HOST, RUNNABLE_TARGETS, map_lanes, run_kernel

from sorus import kernel as kl
from sorus.native import llvm
from sorus.native.target import NAMED_TARGETS

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [kl.f32, kl.f64]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
DTYPES = [kl.boolean, *INTEGERS, *FLOATS, *HALVES]

every_target = pytest.mark.parametrize("target", RUNNABLE_TARGETS.values(), ids=RUNNABLE_TARGETS)
scalar_and_vector = pytest.mark.parametrize("lanes", [1, 8])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def each(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


def samples(dtype):
    """The edges of a dtype's range, and some ordinary values."""
    rng = np.random.default_rng(0)
    if dtype == kl.boolean:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        edges = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.max - 1, info.max]
        edges = np.array([n for n in edges if n >= info.min], dtype)
        return np.concatenate([edges, rng.integers(info.min, info.max, 12, dtype)])
    info = ml_dtypes.finfo(dtype)
    edges = [0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    ordinary = [0.5, 1, 1.5, 2.5, 127.9, 255.5, 65519, 65520, 3e9, 1e19, *rng.uniform(0, 99, 4)]
    sizes = np.array([*map(float, edges), *ordinary]).astype(dtype)
    return np.concatenate([sizes, -sizes])


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype))]


def assert_identical(actual, expected, label=""):
    """The same dtype and values, the sign of zero included. Any NaN stands for any other."""
    assert actual.dtype == expected.dtype, label
    if actual.dtype in FLOATS + HALVES:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        negative = [np.signbit(x) & ~np.isnan(x) for x in (actual, expected)]
        np.testing.assert_array_equal(*negative, err_msg=label)
    np.testing.assert_array_equal(actual, expected, err_msg=label)


def map_each(functions, inputs, dtypes, lanes, target=HOST):
    """`map_lanes` for several functions, in one compilation."""
    outputs = [np.zeros(len(inputs[0]), dtype) for dtype in dtypes]

    def write(size, *arrays):
        for i, count in kl.vector_loop(0, size, lanes):
            values = [(array + i).load(lanes, count) for array in arrays[: len(inputs)]]
            for function, out in zip(functions, arrays[len(inputs) :], strict=True):
                (out + i).store(function(*values), count)

    run_kernel(write, len(inputs[0]), *inputs, *outputs, target=target)
    return outputs


def assert_like_numpy(cases, inputs, lanes, target=HOST):
    """A case is a kernel function and NumPy's, or one function that serves as both."""
    cases = [case if isinstance(case, tuple) else (case, case) for case in cases]
    expected = [reference(*inputs) for _, reference in cases]
    dtypes = [result.dtype for result in expected]
    actual = map_each([function for function, _ in cases], inputs, dtypes, lanes, target)
    for index, (function, _) in enumerate(cases):
        assert_identical(actual[index], expected[index], f"case {index}: {function.__name__}")


COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITWISE = [operator.and_, operator.or_, operator.xor, lambda a, b: ~a]
ARITHMETIC = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: -a,
    lambda a, b: (3 - a) * 5 + 2 * b,
    lambda a, b: (a + 0) * 1 - 0,
    (lambda a, b: kl.absolute(a), lambda a, b: np.abs(a)),
    (kl.lesser, lambda a, b: np.where(a < b, a, b)),
    (kl.greater, lambda a, b: np.where(a > b, a, b)),
    (lambda a, b: kl.select(a <= b, a, 9), lambda a, b: np.where(a <= b, a, 9)),
]
EXTREMES = [(kl.minimum, np.minimum), (kl.maximum, np.maximum)]


@scalar_and_vector
@each(INTEGERS)
def test_integer_operators(dtype, lanes):
    widest_shift, largest = 8 * dtype.itemsize - 1, int(np.iinfo(dtype).max)
    integer_only = [
        lambda a, b: a << (b & widest_shift),
        lambda a, b: a >> (b & widest_shift),
        lambda a, b: (a & largest) // (b & largest | 1),
        lambda a, b: (a & largest) % (b & largest | 1),
        lambda a, b: 100 // (b & 7 | 1) + 100 % (b & 7 | 1),
        (lambda a, b: kl.fma(a, b, a), lambda a, b: a * b + a),
    ]
    cases = ARITHMETIC + COMPARISONS + BITWISE + EXTREMES + integer_only
    assert_like_numpy(cases, pairs(dtype), lanes)


@scalar_and_vector
@each(FLOATS + HALVES)
def test_float_operators(dtype, lanes):
    float_only = [
        operator.truediv,
        lambda a, b: 2 / a,
        (kl.copysign, np.copysign),
        (lambda a, b: kl.sqrt(a), lambda a, b: np.sqrt(a)),
    ]
    # A half is rounded when it is stored, so only single operations match NumPy's.
    single = [operator.add, operator.sub, operator.mul, operator.truediv]
    cases = single if dtype in HALVES else ARITHMETIC + float_only
    assert_like_numpy(cases + COMPARISONS, pairs(dtype), lanes)


@scalar_and_vector
def test_boolean_operators(lanes):
    multiply_add = (lambda a, b: kl.fma(a, b, ~a), lambda a, b: a * b + ~a)
    assert_like_numpy([*BITWISE, *COMPARISONS, *EXTREMES, multiply_add], pairs(kl.boolean), lanes)


@each(FLOATS)
def test_minimum_and_maximum_pass_nan_from_either_side(dtype):
    a, b = pairs(dtype)
    for function, reference in EXTREMES:
        np.testing.assert_array_equal(map_lanes(function, a, b), reference(a, b))


@every_target
@each(FLOATS)
def test_fma_rounds_once_only_where_the_target_can(dtype, target):
    eps = np.finfo(dtype).eps
    a, b, c = np.array([[1 + eps], [1 - eps], [-1]], dtype)
    assert map_lanes(kl.fma, a, b, c, target=target) == (-eps * eps if target.has_fma else 0)


@every_target
@scalar_and_vector
@each(FLOATS)
def test_rounding(dtype, lanes, target):
    large = 2.0 ** np.finfo(dtype).nmant * np.array([[0.5], [1], [2]]) + np.arange(-3, 3, 0.5)
    sizes = np.concatenate([np.arange(0, 5, 0.25), large.ravel()]).astype(dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, np.inf)])
    cases = [(getattr(kl, n), getattr(np, n)) for n in ("floor", "ceil", "rint", "trunc")]
    assert_like_numpy(cases, [np.concatenate([samples(dtype), sizes, -sizes])], lanes, target)


@scalar_and_vector
@each(INTEGERS)
def test_division_is_total(dtype, lanes):
    def truncated_quotient(a, b):
        return (a - np.fmod(a, b)) // b

    cases = [
        (lambda a, b: kl.floored_divmod(a, b)[0], np.floor_divide),
        (lambda a, b: kl.floored_divmod(a, b)[1], np.remainder),
        (lambda a, b: kl.truncated_divmod(a, b)[0], truncated_quotient),
        (lambda a, b: kl.truncated_divmod(a, b)[1], np.fmod),
    ]
    assert_like_numpy(cases, pairs(dtype), lanes)


@pytest.mark.parametrize(
    ("checked", "exact"), [(kl.checked_add, operator.add), (kl.checked_multiply, operator.mul)]
)
def test_checked_arithmetic_reports_overflow(checked, exact):
    def overflows(a, b):
        return exact(a.astype(object), b.astype(object)) != exact(a, b)

    cases = [(lambda a, b: checked(a, b)[0], exact), (lambda a, b: checked(a, b)[1], overflows)]
    assert_like_numpy(cases, pairs(kl.i64), 1)


def casts(dtypes):
    return [lambda x, dtype=dtype: kl.cast(x, dtype) for dtype in dtypes]


@every_target
@scalar_and_vector
@each(DTYPES)
def test_casts(dtype, lanes, target):
    x = samples(dtype)
    results = map_each(casts(DTYPES), [x], DTYPES, lanes, target)
    for result, actual in zip(DTYPES, results, strict=True):
        defined = np.ones(len(x), bool)
        if dtype in FLOATS + HALVES and result in INTEGERS:
            whole, info = np.trunc(x.astype(np.float64)), np.iinfo(result)
            defined = (whole >= info.min) & (whole < info.max + 1)
        assert_identical(actual[defined], x[defined].astype(result), f"to {result}")


@every_target
@each(HALVES)
def test_every_half_widens_and_narrows_exactly(dtype, target):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide, same = map_each(casts([kl.f32, dtype]), [x], [kl.f32, dtype], 8, target)
    assert_identical(wide, x.astype(np.float32))
    assert_identical(same, x)


@every_target
@pytest.mark.parametrize("source", FLOATS, ids=str)
@each(HALVES)
def test_narrowing_rounds_once_to_nearest_even_around_every_tie(dtype, source, target):
    halves = np.arange(1 << 15, dtype=np.uint16).view(dtype).astype(np.float64)
    halves = halves[~np.isnan(halves)]
    below, above = halves[:-1], halves[1:]
    ties = ((below + np.minimum(above, 2.0 ** ml_dtypes.finfo(dtype).maxexp)) / 2).astype(source)
    sizes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    even = np.where(np.arange(len(ties)) % 2, above, below)
    nearest = np.concatenate([even, below, above]).astype(np.float32)
    (actual,) = map_each(casts([dtype]), [np.concatenate([sizes, -sizes])], [kl.f32], 8, target)
    assert_identical(actual, np.concatenate([nearest, -nearest]))


@each([kl.i32, kl.u32, kl.i64, kl.u64])
def test_wide_integers_round_once_to_bfloat16(dtype):
    base = 1 << (8 * dtype.itemsize - 2)
    step = base >> 7
    cases = [(base + step // 2 + 1, base + step), (base + 3 * step // 2 - 1, base + step)]
    cases += [(base + step // 2, base), (3, 3)]
    cases += [(-x, -nearest) for x, nearest in cases if dtype.kind == "i"]
    x, nearest = np.array(cases, dtype).T.copy()
    (actual,) = map_each(casts([HALVES[1]]), [x], [kl.f32], 8)
    assert_identical(actual, nearest.astype(np.float32))


@every_target
@each(HALVES)
def test_nan_with_only_low_bits_set_stays_nan_as_a_half(dtype, target):
    x = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    assert np.isnan(map_lanes(lambda v: v, x, dtype=dtype, target=target)).all()


def test_bitcast():
    x = samples(kl.f32)
    actual = map_lanes(lambda v: kl.bitcast(v, kl.u32), x, dtype=kl.u32)
    assert_identical(actual, x.view(np.uint32))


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
    strides, counts = (1, 3, -2), (1, 2, 3, 5, 7, 8)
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
