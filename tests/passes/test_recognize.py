"""Spelled-out operations become one node, and their look-alikes don't."""

import itertools
import math

import numpy as np
import pytest
from support.ir import build, only_node, op_counts, op_names, random_array, run_passes, tensor

from sorus import primitives as P
from sorus.ir.dtypes import bf16, f16, f32, f64
from sorus.passes.recognize import recognize
from sorus.passes.simplify import simplify


def recognized(function, *types, **options):
    module = build(function, *types)
    run_passes(module, simplify, recognize, simplify, exact=False, **options)
    return module


def mean(ops, x, axes):
    return ops.emit(P.reduce_mean, x, axes=axes)


def sum_over(count):
    return lambda ops, x, axes: ops.apply(P.div, ops.emit(P.reduce_sum, x, axes=axes), count)


def sum_times(factor):
    return lambda ops, x, axes: ops.apply(P.mul, factor, ops.emit(P.reduce_sum, x, axes=axes))


DIVISIONS = {
    "sqrt": lambda ops, d, v: ops.apply(P.div, d, ops.apply(P.sqrt, v)),
    "power": lambda ops, d, v: ops.apply(P.div, d, ops.apply(P.pow_, v, 0.5)),
    "reciprocal": lambda ops, d, v: ops.apply(P.mul, ops.apply(P.div, 1, ops.apply(P.sqrt, v)), d),
    "negative power": lambda ops, d, v: ops.apply(P.mul, d, ops.apply(P.pow_, v, -0.5)),
}


def layer_norm(axes=(2,), second=None, power=2, epsilon=1e-3, average=mean, divide=None):
    def function(ops, x):
        centred = ops.apply(P.sub, x, average(ops, x, axes))
        variance = average(ops, ops.apply(P.pow_, centred, power), second or axes)
        padded = ops.apply(P.add, ops.constant(epsilon, x.dtype), variance)
        # Stated twice, as some exporters do.
        centred = ops.apply(P.sub, x, average(ops, x, axes))
        return (divide or DIVISIONS["sqrt"])(ops, centred, padded)

    return function


@pytest.mark.parametrize("divide", DIVISIONS)
@pytest.mark.parametrize("average", [mean, sum_over(6), sum_times(1 / 6)])
def test_layer_norm(divide, average):
    module = recognized(layer_norm(average=average, divide=DIVISIONS[divide]), tensor("n", 6, 6))
    assert op_names(module) == ["layer_norm"]
    assert only_node(module, P.layer_norm).attrs == {"axes": (2,), "epsilon": float(f32.type(1e-3))}


def test_layer_norm_over_several_symbolic_axes():
    module = recognized(layer_norm(axes=(0, 2)), tensor("n", 4, "m"))
    assert only_node(module, P.layer_norm).attrs["axes"] == (0, 2)


def test_layer_norm_leaves_scale_and_shift():
    def function(ops, x, scale, shift):
        return ops.apply(P.add, ops.apply(P.mul, layer_norm()(ops, x), scale), shift)

    module = recognized(function, tensor(2, 3, 6), tensor(6), tensor(6))
    assert op_names(module) == ["layer_norm", "mul", "add"]


LAYER_NORM_LOOK_ALIKES = {
    "variance over another axis": {"second": (1,)},
    "fourth power": {"power": 4},
    "epsilon that adds an axis": {"epsilon": [[[[1e-3]]]]},
    "epsilon for each column": {"epsilon": np.linspace(1, 2, 6)},
    "sum over the wrong count": {"average": sum_over(5)},
    "sum times the count": {"average": sum_times(6)},
    "no root": {"divide": lambda ops, d, v: ops.apply(P.div, d, v)},
    "times the deviation": {"divide": lambda ops, d, v: ops.apply(P.mul, d, ops.apply(P.sqrt, v))},
    "upside down": {"divide": lambda ops, d, v: ops.apply(P.div, ops.apply(P.sqrt, v), d)},
}


@pytest.mark.parametrize("name", LAYER_NORM_LOOK_ALIKES)
def test_layer_norm_look_alike(name):
    module = recognized(layer_norm(**LAYER_NORM_LOOK_ALIKES[name]), tensor(6, 6, 6))
    assert "layer_norm" not in op_names(module)


def test_centring_on_the_mean_of_another_tensor_is_not_layer_norm():
    def function(ops, x, y):
        centred = ops.apply(P.sub, x, mean(ops, y, (1,)))
        variance = mean(ops, ops.apply(P.mul, centred, centred), (1,))
        return DIVISIONS["sqrt"](ops, centred, ops.apply(P.add, variance, 1e-3))

    assert "layer_norm" not in op_names(recognized(function, tensor(3, 6), tensor(3, 6)))


def softmax(peak=(1,), total=(1,), reduction=P.reduce_max, reciprocal=False):
    def function(ops, x):
        shifted = ops.apply(P.sub, x, ops.emit(reduction, x, axes=peak)) if peak else x
        weights = ops.apply(P.exp, shifted)
        summed = ops.emit(P.reduce_sum, weights, axes=total)
        if reciprocal:
            return ops.apply(P.mul, ops.apply(P.div, 1, summed), weights)
        return ops.apply(P.div, weights, summed)

    return function


@pytest.mark.parametrize("reciprocal", [False, True])
def test_softmax(reciprocal):
    module = recognized(softmax(reciprocal=reciprocal), tensor("n", "m", 4))
    assert op_names(module) == ["softmax"]
    assert only_node(module, P.softmax).attrs["axes"] == (1,)


@pytest.mark.parametrize("change", [{"total": (0,)}, {"peak": None}, {"reduction": P.reduce_min}])
def test_softmax_look_alike(change):
    assert "softmax" not in op_names(recognized(softmax(**change), tensor(6, 6)))


OPERATORS = {"+": P.add, "-": P.sub, "*": P.mul, "/": P.div, "^": P.pow_}
OPERATORS |= {"erf": P.erf, "tanh": P.tanh}


def formula(tree):
    """A function of "x" and "y" from nested (operator, operands...) tuples."""

    def function(ops, x, y=None):
        def value(item):
            if isinstance(item, tuple):
                return ops.apply(OPERATORS[item[0]], *map(value, item[1:]))
            return {"x": x, "y": y}[item] if isinstance(item, str) else ops.constant(item, x.dtype)

        return value(tree)

    return function


def gates(curve, half=0.5, one=1, x="x"):
    gate = ("+", curve, one)
    for a, b, c in itertools.permutations([x, gate, half]):
        yield ("*", ("*", a, b), c)
    yield ("/", ("*", x, gate), 1 / half)
    yield ("*", x, ("+", half * one, ("*", half, curve)))


SLOPE, BEND = math.sqrt(2 / math.pi), 0.044715
ERFS = [("erf", ("/", "x", math.sqrt(2))), ("erf", ("*", math.sqrt(0.5), "x"))]
CUBICS = [
    ("*", BEND, ("^", "x", 3)),
    ("*", ("*", ("*", BEND, "x"), "x"), "x"),
    ("*", ("*", BEND, "x"), ("*", "x", "x")),
    ("*", "x", ("*", BEND, ("^", "x", 2))),
]
TANHS = [
    *(("tanh", ("*", SLOPE, ("+", "x", cubic))) for cubic in CUBICS),
    ("tanh", ("*", ("*", "x", SLOPE), ("+", 1, ("*", ("*", BEND, "x"), "x")))),
    ("tanh", ("*", "x", ("+", SLOPE, ("*", SLOPE * BEND, ("*", "x", "x"))))),
    ("tanh", ("+", ("*", SLOPE * BEND, ("^", "x", 3)), ("*", "x", SLOPE))),
]


@pytest.mark.parametrize("curve", ERFS + TANHS, ids=str)
def test_gelu_in_every_order(curve):
    for tree in gates(curve):
        module = recognized(formula(tree), tensor("n", 7))
        assert op_names(module) == ["gelu" if curve in ERFS else "gelu_tanh"], tree


@pytest.mark.parametrize("dtype", [f16, bf16, f64], ids=str)
@pytest.mark.parametrize(("curve", "name"), [(ERFS[0], "gelu"), (TANHS[0], "gelu_tanh")])
def test_gelu_constants_round_with_their_dtype(curve, name, dtype):
    assert op_names(recognized(formula(next(gates(curve))), tensor(20, dtype=dtype))) == [name]


def test_gelu_of_a_product():
    x = ("*", "x", 3)
    tree = next(gates(("erf", ("/", x, math.sqrt(2))), x=x))
    assert op_names(recognized(formula(tree), tensor(9))) == ["mul", "gelu"]


def test_gelu_keeps_the_axes_that_a_scalar_adds():
    tree = next(gates(ERFS[0], one=np.ones((1, 1, 1))))
    assert op_names(recognized(formula(tree), tensor(9))) == ["gelu", "reshape"]


@pytest.mark.parametrize(
    "trees",
    [
        gates(("erf", ("/", "x", 1.4142))),
        gates(("erf", ("*", "x", math.sqrt(2)))),
        gates(("erf", ("/", math.sqrt(2), "x"))),
        gates(("erf", ("/", "y", math.sqrt(2)))),
        gates(("tanh", ("/", "x", math.sqrt(2)))),
        gates(ERFS[0], half=0.25),
        gates(ERFS[0], half=float(np.nextafter(f32.type(0.5), 1))),
        gates(ERFS[0], one=2),
        gates(("tanh", ("*", SLOPE, ("+", "x", ("*", 0.0447, ("^", "x", 3)))))),
        gates(("tanh", ("*", SLOPE, ("+", "x", ("*", BEND, ("^", "x", 2)))))),
        gates(("tanh", ("*", SLOPE, ("-", "x", CUBICS[0])))),
        gates(("tanh", ("*", SLOPE, ("+", "y", CUBICS[0])))),
    ],
)
def test_gelu_look_alike(trees):
    for tree in trees:
        module = recognized(formula(tree), tensor(9), tensor(9))
        assert not {"gelu", "gelu_tanh"} & set(op_names(module)), tree


def attention(on_q=None, on_k=None, on_scores=None, axis=-1, perm=None, also=None):
    """Each scale is an (operator, constant) pair. `also` names a further result."""

    def function(ops, q, k, v, bias=None):
        def scaled(x, scale):
            return ops.apply(scale[0], x, ops.constant(scale[1], x.dtype)) if scale else x

        keys = ops.transpose(k, perm) if perm else ops.swap_last_axes(k)
        product = ops.matmul(scaled(q, on_q), scaled(keys, on_k))
        scores = scaled(product, on_scores)
        biased = ops.apply(P.add, bias, scores) if bias else scores
        weights = ops.emit(P.softmax, biased, axes=(axis % biased.rank,))
        steps = {"product": product, "scores": scores, "biased": biased, "weights": weights}
        return [ops.matmul(weights, v), *([steps[also]] if also else [])]

    return function


HEADS = [tensor("b", 2, "s", 4), tensor("b", 2, "t", 4), tensor("b", 2, "t", 6)]
SQUARE = [tensor(2, 4, 4, 4)] * 3


@pytest.mark.parametrize("bias", [[], [tensor("b", 1, 1, "t")], [tensor("s", "t")]])
@pytest.mark.parametrize(
    ("scales", "scale"),
    [
        ({}, 1.0),
        ({"on_scores": (P.div, 8)}, 0.125),
        ({"on_scores": (P.mul, [[-0.5]])}, -0.5),
        ({"on_q": (P.mul, 0.5), "on_k": (P.mul, 0.5)}, 0.25),
        ({"on_q": (P.div, 2), "on_scores": (P.mul, 3)}, 1.5),
    ],
)
def test_attention(scales, scale, bias):
    module = recognized(attention(**scales), *HEADS, *bias)
    assert op_names(module) == ["attention"]
    node = only_node(module, P.attention)
    assert (node.attrs["scale"], node.inputs) == (scale, tuple(module.main.params))


def test_attention_whose_keys_come_from_another_permutation():
    module = recognized(attention(on_scores=(P.mul, 0.5), perm=(0, 2, 3, 1)), *SQUARE)
    assert op_names(module) == ["transpose", "attention"]
    assert only_node(module, P.transpose).attrs["perm"] == (0, 2, 1, 3)


def test_attention_keeps_the_checks_on_sizes_that_agree_only_at_run_time():
    types = tensor(3, "d"), tensor("t", "e"), tensor("u", 2)
    module = recognized(attention(), *types, sizes={"d": 4, "e": 4, "t": 5, "u": 5})
    assert op_counts(module) == {"require": 2, "attention": 1}


@pytest.mark.parametrize("factor", [0.0, np.inf, [[[[[2.0]]]]], [1.0, 2.0, 3.0, 4.0]])
def test_a_factor_on_the_queries_that_is_no_scale_stays_outside(factor):
    module = recognized(attention(on_q=(P.mul, factor)), *SQUARE)
    assert op_names(module) == ["mul", "attention"]
    assert only_node(module, P.attention).attrs["scale"] == 1


@pytest.mark.parametrize(
    ("change", "bias"),
    [
        ({"axis": 2}, tensor(4, 4)),
        ({"on_scores": (P.mul, [1.0, 2.0, 3.0, 4.0])}, tensor(4, 4)),
        ({"on_scores": (P.mul, [[[[[2.0]]]]])}, tensor(4, 4)),
        ({"on_scores": (P.div, 0.0)}, tensor(4, 4)),
        ({"on_q": (P.mul, 1e-30), "on_k": (P.mul, 1e-30)}, tensor(4, 4)),
        ({}, tensor(3, 2, 4, 4, 4)),
        *(
            ({"on_scores": (P.mul, 0.5), "also": step}, tensor(4, 4))
            for step in ("product", "scores", "biased", "weights")
        ),
    ],
)
def test_attention_look_alike(change, bias):
    assert "attention" not in op_names(recognized(attention(**change), *SQUARE, bias))


def test_scores_that_stretch_to_the_bias_at_run_time_are_not_attention():
    types = tensor("s", 4), tensor(5, 4), tensor(5, 2), tensor("r", 5)
    assert "attention" not in op_names(recognized(attention(), *types, sizes={"s": 1, "r": 3}))


def exported_attention(filler=0.0, also=False):
    """As PyTorch's exporter writes it, for two heads of keys that serve three of queries each."""

    def function(ops, q, k, v, bias):
        def repeated(x):
            return ops.broadcast(ops.unsqueeze(x, [2]), (2, 2, 3, 5, 4))

        flat = ops.swap_last_axes(ops.reshape(repeated(k), (12, 5, 4)))
        scores = ops.apply(P.add, ops.matmul(q, ops.reshape(flat, (2, 6, 4, 5))), bias)
        weights = ops.emit(P.softmax, scores, axes=(3,))
        guarded = ops.apply(P.where, ops.apply(P.not_equal, weights, weights), filler, weights)
        return [ops.matmul(guarded, ops.reshape(repeated(v), (2, 6, 5, 4))), *[weights] * also]

    return function


GROUPED = [tensor(2, 6, 4, 4), tensor(2, 2, 5, 4), tensor(2, 2, 5, 4)]


@pytest.mark.parametrize("bias", [tensor(4, 5), tensor(2, 6, 4, 5), tensor(2, 1, 4, 5)])
def test_exported_attention_with_repeated_heads_and_spoiled_rows(bias):
    inputs = [random_array(x.shape, seed=seed) for seed, x in enumerate([*GROUPED, bias])]
    inputs[3][..., 0, :], inputs[3][..., 1, 2], inputs[3][..., 2, 2] = -np.inf, np.nan, np.inf
    module = recognized(exported_attention(), *GROUPED, bias, inputs=inputs)
    assert set(op_names(module)) == {"reshape", "attention"}
    assert only_node(module, P.attention).inputs[1].shape == (2, 2, 1, 5, 4)


@pytest.mark.parametrize("change", [{"filler": 1.0}, {"also": True}])
def test_exported_attention_look_alike(change):
    module = recognized(exported_attention(**change), *GROUPED, tensor(4, 5))
    assert "attention" not in op_names(module)


@pytest.mark.parametrize(("corner", "inputs"), [(0, 3), (-1, 4)])
def test_only_a_bias_of_zeros_is_dropped(corner, inputs):
    bias = np.zeros((4, 4), f32)
    bias[3, 3] = corner
    module = recognized(lambda ops, *x: attention()(ops, *x, ops.constant(bias)), *SQUARE)
    assert len(only_node(module, P.attention).inputs) == inputs


def test_softmax_on_the_right_of_a_product_is_not_attention():
    def function(ops, q, k, v):
        return ops.matmul(v, ops.emit(P.softmax, ops.matmul(q, k), axes=(3,)))

    assert "attention" not in op_names(recognized(function, *SQUARE))


def test_attention_around_a_spelled_out_softmax_with_a_fully_masked_row():
    def function(ops, q, k, v, bias):
        return ops.matmul(softmax()(ops, ops.apply(P.add, ops.matmul(q, k), bias)), v)

    inputs = [random_array((3, 3), seed=seed) for seed in range(4)]
    inputs[3][0], inputs[3][1, 1] = -np.inf, -np.inf
    module = recognized(function, *[tensor(3, 3)] * 4, inputs=inputs)
    assert op_names(module) == ["transpose", "attention"]
