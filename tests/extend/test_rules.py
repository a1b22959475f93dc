import re
from pathlib import Path

import numpy as np
import pytest
from support.jit import compiling

import sorus
from sorus import extend
from sorus.extend import anything, constant, none_of, one_of, op, patterns, rewritten, rule

X = np.array([0.5, -1.0, 2.0])
MARK = 1000.0


def _matches(pattern, fn):
    """Whether the pattern matches the result of `fn`."""

    @rule(pattern.named("root"))
    def mark(root, **others):
        return np.full_like(root, MARK)

    with compiling(native=False):
        return bool(np.all(rewritten(fn, mark)(X, X * 3) == MARK))


twice = extend.Operator("times", lambda x, *, n: x * n, elementwise=lambda x, *, n: x * n)


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (op(np.add, "a", "a"), lambda x, y: x + x, lambda x, y: x + y),
        (op(np.add, 0.1, "a"), lambda x, y: x.astype("f4") + 0.1, lambda x, y: x + 0.2),
        (op(np.subtract, 1, "a"), lambda x, y: 1 - x, lambda x, y: x - 1),
        (op("multiply", constant(), "a"), lambda x, y: x * np.arange(3.0), lambda x, y: x * y),
        (op((np.sin, np.cos)), lambda x, y: np.cos(x), lambda x, y: np.tanh(x)),
        (one_of(op(np.exp), op(np.negative)), lambda x, y: -x, lambda x, y: abs(x)),
        (op(np.exp, none_of(op(np.sin))), lambda x, y: np.exp(x), lambda x, y: np.exp(np.sin(x))),
        (op(np.add, "a", none_of("a")), lambda x, y: x + y, lambda x, y: x + x),
        (op(twice, "a", n=2), lambda x, y: twice(x, n=2), lambda x, y: twice(x, n=3)),
        (
            op(np.exp, anything().where(lambda a: a.shape[0] > 2)),
            lambda x, y: np.exp(x),
            lambda x, y: np.exp(x[:2]),
        ),
        (
            op(np.add, "a", constant().where(lambda c: (c > 0).all())),
            lambda x, y: x + np.ones(3),
            lambda x, y: x - 1 + np.arange(3.0),
        ),
        (
            op(np.multiply, op(np.exp).used_once(), anything()),
            lambda x, y: np.exp(x) * y,
            lambda x, y: (e := np.exp(x)) * (e + y),
        ),
    ],
)
def test_patterns(pattern, matching, other):
    assert _matches(pattern, matching)
    assert not _matches(pattern, other)


def test_rules_reach_loops_and_recursion_and_nothing_outside():
    @rule(op(np.sin, "x"))
    def cosine(x):
        return np.cos(x) if x.ndim else None

    def inner(x, wave=np.sin):
        for _ in range(12):
            x = wave(x) if x[0] > 0.7 else x + 1
        descend = lambda v: wave(v) if v[0] < 0.2 else descend(v / 2)  # noqa: E731
        return descend(x) + np.sin(x[0])

    def outer(x):
        y = np.sin(x)
        return rewritten(inner, cosine)(y), y

    result, y = sorus.jit(outer)(X)
    np.testing.assert_allclose(y, np.sin(X))
    np.testing.assert_allclose(result, inner(np.sin(X), np.cos))


def test_before_and_after_differentiation():
    @rule(op(np.cos, "x"))
    def zero(x):
        return np.zeros_like(x)

    def fn(x):
        return np.sum(np.sin(x) + np.cos(x))

    np.testing.assert_allclose(sorus.grad(rewritten(fn, zero))(X), np.cos(X))
    np.testing.assert_allclose(rewritten(sorus.grad(fn), zero)(X), -np.sin(X))


def test_a_rule_reads_captured_arrays_and_is_noticed_when_it_changes():
    bias, shift = np.ones(3), np.add

    @rule(op(np.exp, "x"))
    def linear(x):
        return shift(x, bias)

    fn = rewritten(np.exp, linear)
    np.testing.assert_array_equal(fn(X), X + 1)
    bias *= 3
    shift = np.subtract
    np.testing.assert_array_equal(fn(X), X - 3)


def test_parameters_are_shared_or_not_and_are_read_at_each_call():
    @rule(op(np.negative, "x"))
    def scaled(x):
        return x * extend.parameter("own", 2.0) + extend.parameter("all", np.ones(3), shared=True)

    fn = rewritten(lambda x: (-x, -(x * x)), scaled)
    np.testing.assert_array_equal(fn(X), [2 * X + 1, 2 * X * X + 1])
    assert list(scaled.parameters) == ["own.0", "all", "own.1"]
    scaled.parameters["own.1"][...] = 5
    scaled.parameters["all"] = np.zeros(3)
    np.testing.assert_array_equal(fn(X), [2 * X, 5 * X * X])


@rule(op(np.exp, "x"))
def changes_type(x):
    return x.astype("f4")


@rule(op(np.add, "a", "b"))
def swaps_forever(a, b):
    return b + a


@rule(op(np.exp, "x"))
def writes(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rewritten(np.exp, changes_type)(X), r"'changes_type' turned f64\[3\] into f32"),
        (lambda: rewritten(np.add, swaps_forever)(X, -X), "'swaps_forever' never settles"),
        (lambda: rewritten(np.exp, writes)(X), "'writes' may not change"),
        (lambda: rewritten(np.exp, [np.exp]), "needs rules"),
        (lambda: rule(none_of(op(np.exp))), "must be an op"),
        (lambda: op(np.linalg.inv), "can't match 'inv'"),
        (lambda: op(np.add, None), "a pattern, a name or a number"),
        (lambda: op(np.sum, axis=0), "only an Operator's attributes"),
        (lambda: extend.parameter("w", 1.0), "only be called by a rule"),
        (lambda: _matches(op(np.exp, anything().where(np.any)), lambda x, y: np.exp(x)), "guard"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(sorus.SorusError, match=message):
        call()


def test_the_page_lists_what_can_be_matched():
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    listed = page.partition("or its name:")[2].partition("Patterns see")[0]
    assert re.findall(r"`(\w+)`", listed) == sorted(patterns.OPERATIONS)
