"""Nodes are typed, checked and folded as they are built, and the graph keeps its links."""

import numpy as np
import pytest
from support.ir import build, op_names, program, tensor

from sorus import primitives as P
from sorus.backends.reference import run
from sorus.errors import ExecutionError, TypingError
from sorus.ir import dims
from sorus.ir.core import literal_of, sizes_of
from sorus.ir.dtypes import f32, i32, i64
from sorus.ir.graph import Graph
from sorus.ir.literal import SMALL, Literal
from sorus.ir.verifier import verify

n, m = dims.symbol("n"), dims.symbol("m")


@pytest.fixture
def ops():
    return P.Ops(Graph(), origin=("model.py:7",))


def test_constants_fold(ops):
    result = ops.apply(P.div, ops.constant([1, 0], f32), 0)
    np.testing.assert_array_equal(literal_of(result).read(), [np.inf, np.nan])


def test_a_large_result_of_small_constants_is_not_stored(ops):
    assert literal_of(ops.broadcast(ops.constant(1, f32), [SMALL])).shape == (SMALL,)
    assert ops.broadcast(ops.constant(1, f32), [SMALL + 1]).node.op is P.broadcast


def test_work_on_a_large_constant_waits_until_it_is_read(ops):
    reads = []
    weights = Literal(f32, (40, 50), lambda: reads.append(1) or np.ones((40, 50)))
    folded = literal_of(ops.apply(P.mul, ops.swap_last_axes(ops.constant(weights)), 3))
    assert reads == []
    np.testing.assert_array_equal(folded.read(), np.full((50, 40), 3))
    assert not folded.read().flags.writeable


def test_deferred_work_never_piles_up(ops):
    value = ops.constant(np.ones(SMALL + 1, f32))
    for _ in range(100):
        value = ops.apply(P.add, value, value)
    assert literal_of(value).read()[0] == 2.0**100


def test_a_small_constant_does_not_change_with_the_array_it_came_from():
    array = np.zeros(3)
    literal = Literal.of(array)
    array[0] = 1
    assert literal.read().tolist() == [0, 0, 0]


def test_a_bad_constant_index_is_left_to_fail_at_run_time(ops):
    result = ops.emit(P.gather, ops.constant([1, 2], f32), ops.constant([2]), axis=0)
    assert result.node.op is P.gather


def test_a_shape_subgraph_becomes_symbolic_arithmetic(ops):
    shape = ops.sizes([n, m, 12])
    rows = ops.emit(P.reduce_prod, ops.slice_axis(shape, 0, 0, 2), axes=(0,))
    last = ops.emit(P.gather, shape, ops.constant([-1]), axis=0)
    joined = ops.emit(P.concat, rows, ops.apply(P.floor_div, last, 4), axis=0)
    assert sizes_of(joined).tolist() == [n * m, 3]
    assert literal_of(ops.apply(P.less, joined, 0)).read().tolist() == [False, False]


@pytest.mark.parametrize(
    "op",
    [op for op in vars(P).values() if getattr(op, "inputs", ()) == ("x", "y") and op.symbolic],
    ids=str,
)
def test_symbolic_arithmetic_agrees_with_the_reference(op):
    def function(ops, x):
        operands = [n - 3, 2 - n, n, -2, 0, 3]
        return ops.emit(op, ops.sizes(operands, (6, 1)), ops.sizes(operands))

    module = build(function, tensor("n"))
    assert op.name not in op_names(module)
    for size in range(7):
        operands = np.array([size - 3, 2 - size, size, -2, 0, 3])
        with np.errstate(all="ignore"):
            expected = op.reference(operands[:, None], operands)
        np.testing.assert_array_equal(run(module, [np.ones(size, f32)])[0], expected)


def test_a_size_that_overflows_int32_is_an_error():
    module = build(lambda ops, x: ops.cast(ops.sizes([n * 2**30]), i32), tensor("n"))
    assert run(module, [np.ones(1, f32)])[0].tolist() == [2**30]
    with pytest.raises(ExecutionError, match="the size 2147483648 overflows int32"):
        run(module, [np.ones(2, f32)])


def test_a_claim_about_sizes_is_proved_refuted_or_checked_later():
    def reshaped(*shape):
        return build(lambda ops, x, y: ops.reshape(x, shape), tensor("n", 6), tensor("m"))

    assert op_names(reshaped(2 * n, 3)) == ["reshape"]
    with pytest.raises(TypingError, match=r"can't reshape \[n, 6\] to \[6\*n \+ 1\]"):
        reshaped(6 * n + 1)
    with pytest.raises(ExecutionError, match=r"can't reshape \[2, 6\] to \[5, 2\]"):
        run(reshaped(m, 2), [np.ones((2, 6), f32), np.ones(5, f32)])


def test_a_typing_error_names_the_origin_and_the_types(ops):
    with pytest.raises(TypingError, match=r"^model.py:7: add\(f32\[2\], i64\[\]\): .* same dtype"):
        ops.emit(P.add, ops.constant([1, 2], f32), ops.constant(1, i64))


@pytest.mark.parametrize("shape", [(2**30, 2**30), (0, 2**30, 2**30), (1,) * 33])
def test_limits_on_shapes(ops, shape):
    with pytest.raises(TypingError, match="the limit is"):
        ops.broadcast(ops.constant(0), shape)


def test_symbolic_sizes_broadcast_as_in_numpy():
    module = build(lambda ops, x, y: ops.apply(P.add, x, y), tensor("n"), tensor("m"))
    for sizes in [(3, 3), (1, 3), (3, 1), (1, 0), (0, 1)]:
        x, y = (np.arange(size, dtype=f32) for size in sizes)
        np.testing.assert_array_equal(run(module, [x, y])[0], x + y, strict=True)
    with pytest.raises(ExecutionError, match=r"the shapes \[2\] and \[3\] don't broadcast"):
        run(module, [np.ones(2, f32), np.ones(3, f32)])


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((4, 0), (0, 4))]
)
def test_matmul_is_numpys(shapes):
    a, b = (np.arange(np.prod(shape), dtype=f32).reshape(shape) for shape in shapes)
    module = build(P.Ops.matmul, tensor(*a.shape), tensor(*b.shape))
    np.testing.assert_array_equal(run(module, [a, b])[0], a @ b, strict=True)


def test_replacements_apply_in_the_order_in_which_they_were_made():
    module = program("%a: f32[], %b: f32[], %c: f32[]", "return(%a, %b, %a, %c)")
    a, b, c = module.main.params
    a.name = "kept"
    for old, new in [(b, c), (a, b), (c, a), (a, a)]:
        old.replace_with(new)
    assert module.main.results == (b, a, b, a)
    assert (b.name, c.users) == ("kept", {})
    verify(module)
