"""What the transforms promise their callers: effects, symbols, origins and repeated pullbacks."""

import numpy as np
import pytest
from support.control_programs import PROGRAMS
from support.ir import op_counts, tensor
from support.transforms import build, check_batching, check_gradient, grad, normal, run, vjp, vmap

from sorus import primitives as P
from sorus.backends import reference
from sorus.errors import ExecutionError, UnsupportedError
from sorus.ir import dims
from sorus.ir.dtypes import f64, i64
from sorus.ir.parser import parse
from sorus.ir.printer import to_text
from sorus.transforms import batch, discard, inline


def talkative(ops, x):
    def say(ops, y):
        ops.print(y)
        return ops.sin(y)

    def body(ops, call, y, z, n):
        def deeper(ops):
            return [say(ops, w) for w in call(ops, say(ops, y), z, ops.sub(n, 1))]

        return ops.branch(ops.less(n, 1), lambda ops: [y, ops.mul(y, z)], deeper)

    def step(ops, i, y):
        ragged = ops.loop(i, lambda ops, j, y: say(ops, y), y)
        return ops.branch(ops.less(y, 9), lambda ops: say(ops, *ragged), lambda ops: say(ops, x))

    two = ops.scalar(2, i64)
    (y,) = ops.loop(3, step, say(ops, x))
    (y,) = ops.loop_while(lambda ops, y: ops.less(0.5, y), say, *ops.checkpoint(say, y))
    y, _ = ops.recurse(body, [x.type] * 2, y, x, two)
    return ops.recurse(body, [x.type] * 2, y, x, two)


@pytest.mark.parametrize("transform", [grad, lambda f: grad(grad(f))])
def test_effects_run_once(transform):
    plain, differentiated = [], []
    run(talkative, 1.2, printed=plain)
    run(transform(talkative), 1.2, printed=differentiated)
    assert differentiated == plain
    check_gradient(talkative, 1.2)


def test_effects_run_for_each_element():
    def function(ops, x, y):
        ops.print(y)
        return talkative(ops, x)

    single, batched = [], []
    for x in 1.2, 0.3:
        run(function, x, 7.0, printed=single)
    run(vmap(function, [True, False]), [1.2, 0.3], 7.0, printed=batched)
    assert sorted(batched) == sorted(single)


def test_a_batch_runs_only_the_branches_taken():
    def function(ops, x):
        def positive(ops):
            ops.check(ops.less(1, x))
            return ops.log(x)

        return ops.branch(ops.less(0, x), positive, lambda ops: x)

    check_batching(function, [-1.0, 2.0])
    with pytest.raises(ExecutionError, match="failed"):
        run(vmap(function), [-1.0, 0.5])


@pytest.mark.parametrize("size", [0, 1, 3])
def test_a_batch_of_any_size(size):
    for name in "loop_on_data", "vector_recursion":
        function, (x, *rest) = PROGRAMS[name]
        flags, xs = [True] + [False] * len(rest), normal(size, *x.shape)
        module = build(vmap(function, flags), tensor("n", *x.shape, dtype=f64), *rest)
        symbolic, static = reference.run(module, [xs, *rest]), run(vmap(function, flags), xs, *rest)
        assert symbolic[0].shape == (size, 3)
        np.testing.assert_array_equal(symbolic[0], static[0])


def prefix(ops, x, count):
    return ops.sin(ops.slice_axis(x, 0, 0, ops.size(count)))


def test_a_result_whose_shape_depends_on_the_batch_is_refused():
    with pytest.raises(UnsupportedError, match=r"^test: the shape of a result of vmap depends"):
        run(vmap(prefix), normal(2, 4), [1, 2])
    check_batching(prefix, normal(2, 4), 3, flags=[True, False])


def test_only_what_needs_a_size_from_the_batch_is_looped():
    def function(ops, table, w, index):
        return ops.tanh(ops.matmul(ops.row(table, ops.size(index)), w))

    arrays, flags = [normal(4, 3), normal(3, 3), [2, 0]], [False, False, True]
    module = check_batching(grad(function), *arrays, flags=flags)
    assert all(node.graph is module.main for node in module.walk() if node.op is P.matmul)


def test_shared_work_among_ragged_work():
    def function(ops, x, count, y, length):
        part = prefix(ops, x, count)
        shared = prefix(ops, y, length)
        both = ops.loop(2, lambda ops, i, a, b: [ops.cos(a), ops.add(b, ops.sum(x))], y, y)
        return ops.sum(part), shared, *both

    flags = [True, True, False, False]
    check_batching(function, normal(2, 4), [1, 3], normal(4), 2, flags=flags)


def test_a_result_says_whether_it_is_batched():
    def function(ops, xs, y):
        graph = ops.over(lambda ops, x: [ops.sin(y), ops.add(x, y), y, x], [y])
        values, flags = zip(*batch(ops, ops.module, graph, [xs], [True], 2), strict=True)
        assert flags == (False, True, False, True)
        assert [value.rank for value in values] == [1, 2, 1, 2]
        return values

    build(function, normal(2, 3), normal(3))


def test_sizes_stay_bound_after_the_forward_pass():
    def function(ops, x, count):
        (y,), pullback = vjp(ops, prefix, [x, count])
        return y, pullback(ops, [y])[0]

    x = normal(4)
    y, g = run(function, x, 2)
    np.testing.assert_allclose(g, [*(y * np.cos(x[:2])), 0, 0])


@pytest.mark.parametrize(
    "name", ["recurrent_cell", "nested_branches", "scalar_recursion", "loop_on_data"]
)
def test_a_pullback_may_be_called_again_and_in_a_region(name):
    function, arrays = PROGRAMS[name]

    def several(ops, *values):
        (y, *others), pullback = vjp(ops, function, values)
        none = [None] * len(others)
        first, outputs = pullback(ops, [y, *none])[0], len(y.node.outputs)

        def step(ops, i, total):
            return ops.add(total, pullback(ops, [y, *none])[0])

        (thrice,) = ops.loop(2, step, first)
        assert len(y.node.outputs) == outputs
        assert pullback(ops, [None, *none]) == [None] * len(values)
        return first, thrice

    first, thrice = run(several, *arrays)
    np.testing.assert_allclose(thrice, 3 * first)


def test_zeros_stay_symbolic():
    def function(ops, *values):
        results, pullback = vjp(ops, lambda ops, x, y, z: [ops.mul(x, z), y], values, [1, 1, 0])
        found = pullback(ops, [results[0], None])
        assert [g is None for g in found] == [False, True, True]
        return found[0]

    assert op_counts(build(function, *[normal(2)] * 3)) == {"copy": 2, "mul": 2}


def test_a_parameter_differs_from_other_uses_of_its_argument():
    def function(ops, x):
        _, pullback = vjp(ops, lambda ops, a, b: ops.mul(ops.mul(a, a), ops.mul(b, x)), [x, x])
        return pullback(ops, [ops.scalar(1, f64)])

    assert run(function, 2.0) == [16, 8]
    check_gradient(function, 2.0)


@pytest.mark.parametrize(("function", "arrays"), PROGRAMS.values(), ids=PROGRAMS)
def test_the_text_is_repeatable_with_unique_symbols_and_origins(function, arrays):
    module = build(grad(function), *arrays)
    text = to_text(module)
    assert text == to_text(build(grad(function), *arrays)) == to_text(parse(text))
    assert all(node.origin for node in module.walk())
    bound = [
        x.attrs[name] for x in module.walk() for name in (x.op.binds, x.op.binds_inside) if name
    ]
    assert len(set(bound)) == len(bound)


def test_a_backward_node_has_the_origin_of_its_forward_node():
    def function(ops, x):
        def step(ops, i, y):
            ops.origin = ("the sine",)
            return ops.sin(y)

        return ops.loop(2, step, x)

    module = build(lambda ops, x: vjp(ops, function, [x])[1](ops, [x]), normal(2))
    assert [node.origin for node in module.walk() if node.op is P.cos] == [("the sine",)]


def test_inlining_twice():
    def function(ops, x, a, b):
        graph = ops.over(lambda ops, count: prefix(ops, x, count), [a])
        (first,), (second,) = inline(ops, graph, [a]), inline(ops, graph, [b], ops.module)
        assert dims.symbols_of(first.shape) == dims.symbols_of(graph.results[0].shape)
        discard(graph)
        assert len(x.users) == 2
        return first, second

    assert [len(y) for y in run(function, normal(4), 1, 3)] == [1, 3]


def test_a_recursive_function_cannot_transform_itself():
    def function(ops, x):
        return ops.recurse(lambda ops, call, x: grad(call)(ops, x), [x.type], x)

    with pytest.raises(UnsupportedError, match="apply them outside"):
        run(function, 1.0)
