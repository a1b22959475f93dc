"""The native entry: what it takes, what it declines, and how it lives with its host."""

import gc
import os
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import flow
from support.ir import tensor

from sorus import loading
from sorus import primitives as P
from sorus.errors import ExecutionError, InputError
from sorus.executable.interface import Form
from sorus.ir.dtypes import BY_SHORT_NAME, boolean, f32, f64, i64

ARRAY, SCALAR, PYTHON = Form


def program_of(main, *types, threads=1, **options):
    return loading.load_traced(flow.module_of(main, *types, **options), threads)


def identity(ops, *inputs):
    return inputs


@pytest.fixture(scope="module")
def accumulate():
    """`a += b`, and the sum of the new `a`."""

    def main(ops, a, b):
        a = ops.apply(P.add, a, b)
        return a, flow.total(ops, a)

    return program_of(main, tensor("n", 3), tensor("n", 3), overwrites={0: 0})


def test_numpy_scalars_pass_in_and_out():
    dtypes = list(BY_SHORT_NAME.values())
    program = program_of(identity, *(tensor(dtype=dtype) for dtype in dtypes))
    scalars = [np.array(3).astype(dtype)[()] for dtype in dtypes]
    results = program.entry([SCALAR] * len(dtypes), [SCALAR] * len(dtypes))(*scalars)
    assert [(type(x), x) for x in results] == [(type(x), x) for x in scalars]
    arrays = program.entry([SCALAR] * len(dtypes), [ARRAY] * len(dtypes))(*scalars)
    assert all(type(x) is np.ndarray for x in arrays)
    flow.assert_equal(arrays, scalars)


def test_python_numbers_pass_only_with_their_exact_types():
    program = program_of(identity, *(tensor(dtype=dtype) for dtype in (boolean, i64, f64)))
    entry = program.entry([PYTHON] * 3, [PYTHON] * 3)
    for numbers in (True, 2**63 - 1, 0.1), (False, -(2**63), -np.inf), (True, -1, -1.0):
        assert [(type(x), x) for x in entry(*numbers)] == [(type(x), x) for x in numbers]
    for numbers in [
        (1, 1, 1.0),
        (True, True, 1.0),
        (True, 1, 1),
        (np.True_, 1, 1.0),
        (True, 1, np.float64(1)),
        (True, 2**63, 1.0),
        (True, -(2**63) - 1, 1.0),
        (True, 1),
    ]:
        assert entry(*numbers) is None


class Subclass(np.ndarray):
    pass


def ones(*shape, dtype=f32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    "unfit",
    [
        ones(4, 3).tolist(),
        None,
        ones(4, 3).view(Subclass),
        ones(4, 3, dtype=f64),
        ones(4, 3, dtype=np.int32),
        ones(4, 3, dtype=f32.newbyteorder()),
        ones(4, 3, 1),
        ones(4),
        ones(4, 2),
        ones(5, 3),
        ones(3, 4).T,
        ones(8, 3)[::2],
        np.broadcast_to(ones(3), (4, 3)),
        np.zeros(49, np.uint8)[1:].view(f32).reshape(4, 3),
    ],
    ids=lambda _: "",
)
def test_an_argument_that_does_not_fit_is_declined(accumulate, unfit):
    entry, a = accumulate.entry([ARRAY] * 2, [SCALAR]), ones(4, 3)
    assert entry(a, unfit) is None
    assert (a == 1).all()


def test_an_equal_dtype_and_a_read_only_input_fit(accumulate):
    a, b = ones(4, 3), pickle.loads(pickle.dumps(ones(4, 3)))
    b.flags.writeable = False
    entry = accumulate.entry([ARRAY] * 2, [SCALAR])
    assert entry(a, b) == (24,)
    assert (a == 2).all()
    assert entry(b, a) is None


def test_an_overwritten_input_must_overlap_no_other(accumulate):
    entry, x = accumulate.entry([ARRAY] * 2, [SCALAR]), ones(8, 3)
    assert entry(x, x) is entry(x[:4], x[3:7]) is entry(x[3:7], x[:4]) is None
    assert (x == 1).all()
    assert entry(x[:4], x[4:]) == (24,)
    assert entry(x[:0], x[:0]) == (0,)


def test_run_converts_inputs_but_never_one_that_it_overwrites(accumulate):
    a = ones(4, 3)
    assert accumulate.run([a.view(Subclass), ones(3, 4).T]) == [24]
    assert (a == 2).all()
    for unfit in ones(3, 4).T, a.tolist():
        with pytest.raises(InputError, match="overwrites"):
            accumulate.run([unfit, a])


@pytest.fixture(scope="module")
def reporting():
    """Shows `x` and its double to the callback 1, and returns `k` counted numbers and `x`."""

    def main(ops, x, k):
        doubled = ops.apply(P.mul, x, 2)
        flow.host(ops, 1, ops.transpose(x, [1, 0]), doubled, k)
        return ops.emit(P.iota, size=flow.bind(ops, k)), ops.apply(P.sub, doubled, x)

    return program_of(main, tensor("n", 3), tensor(dtype=i64), threads=2)


def entry_of(program, callback):
    return program.entry([ARRAY, PYTHON], [ARRAY, ARRAY], [None, callback])


X = np.arange(6, dtype=f32).reshape(2, 3)


def test_a_callback_gets_copies_of_its_own(reporting):
    seen = []

    def callback(*arrays):
        seen.extend(array.copy() for array in arrays)
        for array in arrays:
            array[...] = 0

    flow.assert_equal(entry_of(reporting, callback)(X, 4), [np.arange(4), X])
    flow.assert_equal(seen, [X.T, 2 * X, np.array(4)])


def test_an_exception_from_a_callback_passes_unchanged(reporting):
    error = StopIteration("mine")

    def callback(*_):
        raise error

    with pytest.raises(StopIteration) as caught:
        entry_of(reporting, callback)(X, -1)
    assert caught.value is error


def test_a_callback_may_call_the_same_entry(reporting):
    def callback(_, doubled, k):
        if k:
            flow.assert_equal(entry(doubled, int(k) - 1), [np.arange(k - 1), doubled])

    entry = entry_of(reporting, callback)
    flow.assert_equal(entry(X, 9), [np.arange(9), X])


def test_many_threads_may_call_at_once(reporting):
    entry = entry_of(reporting, lambda *_: None)

    def work(seed):
        x = np.full((1 + 3000 * seed, 3), seed, f32)
        for k in range(60):
            flow.assert_equal(entry(x, k), [np.arange(k), x])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_callback_may_fork(reporting):
    x, children = ones(200_000, 3), []
    entry = entry_of(reporting, lambda *_: children or children.append(os.fork()))
    is_right = False
    try:
        is_right = all((entry(x, 0)[1] == 1).all() for _ in range(3))
    finally:
        if children == [0]:
            os._exit(not is_right)
    assert is_right
    assert os.waitpid(children[0], 0)[1] == 0


def test_no_path_leaks_a_reference(reporting):
    entry = entry_of(reporting, lambda *_: None)

    def exercise():
        for _ in range(300):
            entry(X, 3)
            entry(X, 3.0)
            for size in -1, 1 << 47:
                with pytest.raises(ExecutionError):
                    entry(X, size)
        gc.collect()
        # NumPy looks attributes up by temporary strings, of which this cache keeps up to 4,096.
        sys._clear_type_cache()
        return np.array([*map(sys.getrefcount, (X, f32, i64, None)), sys.getallocatedblocks()])

    exercise()
    assert np.abs(exercise() - exercise()).max() < 30


def test_an_entry_keeps_its_program_and_a_cycle_through_it_is_collected():
    class Owner:
        def callback(self):
            pass

    owner = Owner()
    program = program_of(lambda ops, x: ops.apply(P.add, x, ops.constant(ones(2000))), tensor(2000))
    owner.entry = program.entry([ARRAY], [ARRAY], [owner.callback])
    del program
    gc.collect()
    assert (owner.entry(ones(2000))[0] == 2).all()
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None
