"""Symbolic sizes agree with Python's integers, whatever was simplified along the way."""

import itertools
import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sorus.errors import UnsupportedError
from sorus.ir import dims

a, b, c = map(dims.symbol, "abc")
EXAMPLES = settings(derandomize=True, max_examples=400, deadline=None, database=None)

#: Each operation on sizes, and the same on integers.
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "neg": (operator.neg, operator.neg),
    "total": (lambda *xs: dims.total(xs), lambda *xs: sum(xs)),
    "product": (lambda x, y: dims.product([x, y]), operator.mul),
    "ceildiv": (dims.ceildiv, lambda x, y: -(-x // y)),
    "ifzero": (dims.ifzero, lambda test, zero, otherwise: otherwise if test else zero),
}


def _branches(trees):
    return st.one_of(
        st.tuples(
            st.sampled_from(["+", "-", "*", "//", "%", "min", "max", "product"]), trees, trees
        ),
        st.tuples(st.sampled_from(["//", "%", "*", "ceildiv"]), trees, st.integers(1, 8)),
        st.tuples(st.sampled_from(["ifzero", "min", "max", "total"]), trees, trees, trees),
        st.tuples(st.just("neg"), trees),
    )


leaves = st.sampled_from(["a", "a", "b", "b", "c", -3, -1, 0, 1, 2, 5])
trees = st.recursive(leaves, _branches, max_leaves=10)
POINTS = [
    dict(zip("abc", point, strict=True))
    for point in [
        *itertools.product([0, 1, 2, 7], [0, 1, 3], [0, 4]),
        (dims.MAX_SIZE, 5, 1),
        (13, dims.MAX_SIZE, dims.MAX_SIZE),
    ]
]


def evaluated(tree, values):
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]][1](*(evaluated(item, values) for item in tree[1:]))
    return values.get(tree, tree)


def built(tree):
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]][0](*map(built, tree[1:]))
    return dims.symbol(tree) if isinstance(tree, str) else tree


def size_of(tree):
    try:
        return built(tree)
    except ZeroDivisionError:
        assume(False)


def true_values(tree):
    """Each point at which `tree` divides by no zero, with its value there."""
    for point in POINTS:
        try:
            yield point, evaluated(tree, point)
        except ZeroDivisionError:
            continue


@EXAMPLES
@given(trees)
def test_values_bounds_and_proofs_agree_with_integers(tree):
    dim = size_of(tree)
    low, high = dims.bounds(dim)
    proved = {k: dims.is_nonnegative(dim + k) for k in (-1, 0, 1)}
    for point, value in true_values(tree):
        assert dims.evaluate(dim, point) == value
        assert low <= value <= high
        assert all(value + k >= 0 for k in proved if proved[k])


@settings(EXAMPLES, max_examples=150)
@given(trees, st.sampled_from([0, 1, 6, b, c + 1, 2 * b, b // 2, dims.minimum(b, c)]))
def test_substitution_commutes_with_evaluation(tree, replacement):
    substituted = dims.substitute(size_of(tree), {"a": replacement})
    assert "a" not in dims.symbols_of([substituted])
    for point in POINTS[:-2]:
        try:
            value = evaluated(tree, point | {"a": dims.evaluate(replacement, point)})
        except ZeroDivisionError:
            continue
        assert dims.evaluate(substituted, point) == value


@settings(EXAMPLES, max_examples=150)
@given(trees, trees)
def test_exact_division_ends_and_undoes_multiplication(left, right):
    x, y = size_of(left), size_of(right)
    quotient = dims.divide_exactly(x, y)
    assert quotient is None or quotient * y == x
    assert dims.divide_exactly(x * y, y) == (None if y == 0 else x)


def test_proofs_about_quotients_are_sound():
    for divisor, times, slope, offset in itertools.product(
        (2, 3), (-3, -1, 1, 2), (-1, 0, 1), range(-2, 3)
    ):
        dim = (a + 1) // divisor * times + a * slope + offset
        holds = all((n + 1) // divisor * times + n * slope + offset >= 0 for n in range(40))
        assert holds or not dims.is_nonnegative(dim), dim


@pytest.mark.parametrize(
    ("dim", "simplest"),
    [
        (a + b - a, b),
        ((a + b) * (a - b), a * a - b * b),
        (a - a, 0),
        (a * b * 12 // (a * 4), 3 * b),
        ((4 * a + 3) // 4, a),
        ((4 * a + 3) % 4, 3),
        (a // 2 // 3, a // 6),
        ((2 * a + 2) // 4, (a + 1) // 2),
        (dims.minimum(a, a + 1), a),
        (dims.minimum(a, b), dims.minimum(b, a)),
        (dims.maximum(a, 0), a),
        (dims.minimum(dims.minimum(a, 9), 5), dims.minimum(a, 5)),
        (dims.minimum(a, 2**63 - 1), a),
        (dims.maximum(a // 2, a), a),
        (dims.ifzero(a + 1, b, c), c),
        (dims.ifzero(a - b, b, a), a),
        (dims.ifzero(a - 1, dims.minimum(a, 512), a), a),
        (dims.ifzero(b - a, 1, 0), dims.ifzero(a - b, 1, 0)),
    ],
    ids=str,
)
def test_equal_sizes_have_one_form(dim, simplest):
    assert (dim, hash(dim), type(dim)) == (simplest, hash(simplest), type(simplest))


@pytest.mark.parametrize("dim", [a - dims.minimum(a, b), a - a // 2 * 2, dims.maximum(a, b) - b])
def test_proofs_that_bounds_alone_miss(dim):
    assert dims.is_nonnegative(dim)
    assert not dims.is_nonnegative(dim - 1)


def test_division_by_zero_gives_zero():
    assert dims.floordiv(a, 0) == dims.evaluate(a // b, {"a": 5, "b": 0}) == 0


def test_a_symbol_is_not_confused_with_an_expression_of_the_same_text():
    assert dims.symbol("a + b") != a + b
    assert dims.symbol("min(a, b)") != dims.minimum(a, b)
    assert dims.symbol_name(dims.symbol("a + b")) == "a + b"
    assert [dims.symbol_name(dim) for dim in (2 * a, a + 1, a // 2, 3)] == [None] * 4


def test_a_symbolic_size_has_no_truth_value():
    with pytest.raises(TypeError, match="only known at run time"):
        bool(a)


def test_evaluation_needs_every_symbol():
    with pytest.raises(KeyError, match="no value for b"):
        dims.evaluate(a * b, {"a": 1})


@pytest.mark.parametrize("grow", [lambda x: x * x + 1, lambda x: dims.ifzero(x - 3, x * 2, x * b)])
def test_a_size_that_explodes_is_refused(grow):
    dim = a + b + c
    with pytest.raises(UnsupportedError, match="too complex"):
        for _ in range(30):
            dim = grow(dim)
