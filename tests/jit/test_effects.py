"""`print`, `assert` and `raise` take effect when the program runs, in order."""

import os
import signal
import sys
import threading

import numpy as np
import pytest

import sorus

X = np.array([1.0, -2.0, 3.0])


def test_print_matches_python(capsys):
    def fn(x, n):
        print("start", x, [x[0], n], sep=" | ")
        for i in range(n):
            if x[i % 3] > 0:
                print(f"{i:02d}: {x[i % 3]:.2f} {x!r} 100%", end=";\n")
        print("%d and %.1f" % (n, x.sum()), "{}".format(x[1]), file=sys.stderr)  # noqa: UP031, UP032
        x += 1
        message = f"now {x}"
        print(message)

    compiled = sorus.jit(fn)
    for n in (4, 0, 11):
        fn(X.copy(), n)
        expected = capsys.readouterr()
        compiled(X.copy(), n)
        assert capsys.readouterr() == expected


class Diverged(ArithmeticError):
    def __init__(self, step, size):
        super().__init__(f"diverged at step {step}")
        self.size = size


def test_raise_has_run_time_values_and_keeps_earlier_writes(capsys):
    @sorus.jit
    def grow(x, state, limit):
        for step in range(20):
            x *= 2
            state["steps"] += 1
            if np.abs(x).max() > limit:
                print("stopping")
                raise Diverged(step, np.abs(x).max())
            x += 0.5
        return x

    x, state = X.copy(), {"steps": 0}
    with pytest.raises(Diverged, match="diverged at step 2") as caught:
        grow(x, state, 20.0)
    assert (caught.value.size, state, x.tolist()) == (27.0, {"steps": 3}, [11.0, -13.0, 27.0])
    assert "raise Diverged" in caught.value.__notes__[0]
    assert capsys.readouterr().out == "stopping\n"
    assert grow(X.copy(), state, 1e30)[0] > 1e6


def test_assert():
    @sorus.jit
    def fn(x):
        assert x.ndim == 1
        assert (x > 0).all(), f"the least is {x.min()}"
        assert x.sum() < 100
        return np.log(x)

    np.testing.assert_allclose(fn(abs(X)), np.log(abs(X)))
    with pytest.raises(AssertionError, match=r"the least is -2\.0"):
        fn(X)
    with pytest.raises(AssertionError):
        fn(abs(X) * 100)
    with pytest.raises(AssertionError):
        fn(np.ones((2, 2)))


def test_a_helper_that_always_raises(capsys):
    def fail(x):
        print("failing")
        raise ValueError("bad", x)

    fn = sorus.jit(lambda x: x if x[0] > 0 else fail(x[1]))
    np.testing.assert_array_equal(fn(X), X)
    with pytest.raises(ValueError) as caught:
        fn(-X)
    assert caught.value.args == ("bad", 2.0)
    with pytest.raises(ValueError):
        sorus.jit(fail)(1.0)
    assert capsys.readouterr().out == "failing\n" * 2


def test_an_exception_known_at_compile_time_can_be_caught():
    def checked(x):
        if x.ndim != 2:
            raise TypeError("not a matrix")
        return x

    def fn(x):
        try:
            return checked(x)
        except TypeError:
            return x[None]

    assert sorus.jit(fn)(X).shape == (1, 3)


def test_a_bad_index_is_an_index_error():
    fn = sorus.jit(lambda x, i: x[i])
    with pytest.raises(IndexError, match=r"x\[i\].*3") as caught:
        fn(X, 3)
    assert isinstance(caught.value, sorus.SorusError)
    assert fn(X, -1) == 3


def test_a_check_that_always_fails_raises_only_if_it_is_reached():
    @sorus.jit
    def fn(x, empty):
        return empty[0] if x[0] > 0 else x[1]

    assert fn(-X, np.zeros(0)) == 2
    with pytest.raises(IndexError, match=r"empty\[0\].*out of range"):
        fn(X, np.zeros(0))


def test_such_a_check_does_not_slip_past_an_except():
    def fn(x):
        if x[0] > 0:
            try:
                x = x + x[5]
            except IndexError:
                x = -x
        return x

    with pytest.raises(sorus.SorusError, match="IndexError would be caught"):
        sorus.jit(fn)(X)


def test_ctrl_c_stops_a_native_loop():
    @sorus.jit
    def spin(x):
        while x > 0:
            x = np.sqrt(x) + 1
        return x

    assert spin(np.float64(-1)) == -1
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        spin(np.float64(1))
    timer.join()
    assert spin(np.float64(-2)) == -2
