"""What can't be compiled exactly is refused, with the user's line and a way out."""

import random
import traceback

import numpy as np
import pytest
from support.jit import on_reference

import sorus

X = np.array([1.0, -2.0, 3.0])
RNG = np.random.default_rng(0)
CASES = []


def refused(line, *words):
    def register(fn):
        CASES.append(pytest.param(fn, line, words, id=fn.__name__))
        return fn

    return register


@refused("return x @ np.ones((4, 2))", "3", "4")
def shapes_disagree(x):
    return x @ np.ones((4, 2))


@refused("return y", "'y' is float64[2] on one path and float64[3] on another", "np.where")
def shape_depends_on_a_branch(x):
    y = x
    if x[0] > 0:
        y = x[:2]
    return y


@refused("if x[0] > 0:", "the result is float64[3] on one path and None on another")
def helper_returns_nothing_on_one_path(x):
    def helper():
        if x[0] > 0:
            return x + 1

    return helper() * 2


@refused("item > best", "'best' is a NumPy int64 on one path and a Python float on another")
def float_and_integer_in_a_loop(x):
    best = -np.inf
    for item in np.tile(x, 4).astype(int):
        if item > best:
            best = item
    return best


@refused("x = x.astype(np.float32 if x.dtype == float else float) / 2", "one path")
def dtype_never_settles(x):
    while x.sum() > 1:
        x = x.astype(np.float32 if x.dtype == float else float) / 2
    return x


@refused("if x > 0:", "bool[3]", ".any()")
def ambiguous_truth(x):
    if x > 0:
        return x
    return -x


@refused("np.random.normal", "sorus.random")
def numpy_random(x):
    return x + np.random.normal(size=3)


@refused("np.random.default_rng", "sorus.random")
def new_generator(x):
    return x + np.random.default_rng().normal(size=3)


@refused("RNG.normal", "sorus.random")
def captured_generator(x):
    return x + RNG.normal(size=3)


@refused("random.random()", "sorus.random")
def python_random(x):
    return x + random.random()


@refused("np.fft.fft", "numpy.fft.fft", "outside jit")
def unknown_function(x):
    return np.fft.fft(x)


@refused("[x, -x][", "known at compile time")
def list_indexed_by_data(x):
    return [x, -x][int(x[0])]


@refused("if v > 0]", "to filter a comprehension", "mask")
def comprehension_filtered_by_data(x):
    return [v for v in x if v > 0]


@refused("while x[0] < 100:", "appends", "out[i]")
def appends_an_unknown_number(x):
    history = []
    while x[0] < 100:
        x = x * 2
        history.append(x)
    return history


@refused("return a", "may or may not share memory", ".copy()")
def write_through_an_uncertain_alias(x):
    a, b = x + 1, x + 2
    chosen = a[1:] if x[0] > 0 else b[1:]
    chosen += 1
    return a


@refused("", "may or may not be the same object")
def change_to_an_uncertain_container(x):
    a, b = {"k": x}, {"k": -x}
    chosen = a if x[0] > 0 else b
    chosen["k"] = x * 2
    return a


@refused("try:", "ValueError would be caught")
def catching_a_run_time_exception(x):
    try:
        if x[0] > 0:
            raise ValueError
    except ValueError:
        x = -x
    return x


@refused("try:", "IndexError would be caught")
def catching_a_bad_index(x):
    try:
        y = x[int(x[2])]
    except IndexError:
        y = x[0]
    return y


@refused("try:", "depends on the data inside a `try`")
def returning_through_finally(x):
    try:
        if x[0] > 0:
            return x
    finally:
        x += 1
    return -x


@refused("next(items)", "an iterator is advanced")
def iterator_under_a_branch(x):
    items = (k for k in (1, 2))
    if x[0] > 0:
        x = x + next(items)
    return x + next(items)


@refused("", "a function that was made inside jit")
def returns_a_closure(x):
    return lambda: x


@refused("x.astype(complex)", "complex128 is not supported")
def complex_numbers(x):
    return x.astype(complex)


@refused("np.fft.fft", "numpy.fft.fft")
def except_does_not_hide_a_refusal(x):
    try:
        return np.fft.fft(x)
    except Exception:
        return x


@pytest.mark.parametrize(("fn", "line", "words"), CASES)
def test_refusal(fn, line, words):
    x = X.copy()
    with on_reference(), pytest.raises(sorus.SorusError) as caught:
        sorus.jit(fn)(x)
    for expected in (f"{__file__}, line ", line, *words):
        assert expected in str(caught.value)
    np.testing.assert_array_equal(x, X)


def test_errors_show_actual_sizes_after_sizes_became_symbolic():
    fn = sorus.jit(lambda a, b: a + b)
    for n in (2, 3):
        fn(np.ones(n), np.ones(n))
    with pytest.raises(sorus.SorusError, match=r"a \+ b.*4.*5"):
        fn(np.ones(4), np.ones(5))


def test_a_variable_that_was_not_assigned():
    @sorus.jit
    def fn(x):
        if x[0] > 0:
            y = x * 2
        return y

    np.testing.assert_array_equal(fn(X), X * 2)
    with pytest.raises(sorus.SorusError, match="'y' has no value"):
        fn(-X)


def test_the_traceback_has_only_the_users_frames(monkeypatch):
    def helper(x):
        if x[0] > 0:
            return x.no_such_method()
        return x

    def fn(x):
        for _ in range(2):
            x = helper(x)
        return x

    monkeypatch.delenv("SORUS_VERIFY", raising=False)
    with pytest.raises(AttributeError) as caught:
        sorus.jit(fn)(X)
    frames = traceback.extract_tb(caught.tb)[-2:]
    assert [(f.name, f.line) for f in frames] == [
        ("fn", "x = helper(x)"),
        ("helper", "return x.no_such_method()"),
    ]


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"device": "tpu"}, {"fn": 3}, {"static_argnames": ["z"]}]
)
def test_bad_options(options):
    with pytest.raises(sorus.SorusError):
        sorus.jit(**{"fn": lambda x: x, **options})


def test_other_array_types_are_refused():
    with pytest.raises(sorus.SorusError, match="x is a MaskedArray"):
        sorus.jit(lambda x: x + 1)(np.ma.array(X))
