"""Building convolutions and poolings, and their gradients."""

from sorus import primitives as P
from sorus.ir.dtypes import f32
from support.cpu import Case, constant
from support.ir import build, tensor

#: The shapes of an input and its filters, and how the window slides.
CONVOLUTIONS = {
    "1-D": [
        ((2, 5, 20), (7, 5, 3), {"low": 1}),
        ((1, 16, 33), (16, 16, 5), {"stride": 2, "dilation": 3, "low": 4, "high": 1}),
        ((2, 1, 9), (1, 1, 9), {}),
        ((1, 4, 0), (3, 4, 2), {"low": 2}),
    ],
    "2-D": [
        ((1, 3, 17, 15), (32, 3, 7, 7), {"stride": 2, "low": 3}),
        ((2, 32, 5, 7), (48, 32, 1, 1), {}),
        ((1, 32, 9, 9), (16, 32, 1, 1), {"stride": 2}),
        ((1, 16, 8, 7), (21, 16, 3, 2), {"dilation": (2, 1), "low": (0, 2), "high": (3, 0)}),
        ((3, 11, 6, 6), (16, 11, 3, 3), {"stride": (1, 2), "low": 1}),
        ((0, 16, 4, 4), (16, 16, 3, 3), {"low": 1}),
        ((1, 0, 4, 4), (3, 0, 3, 3), {"low": 1}),
    ],
    "3-D": [
        ((1, 2, 5, 6, 7), (5, 2, 2, 3, 3), {"low": 1}),
        ((2, 16, 4, 5, 5), (16, 16, 3, 1, 2), {"stride": (1, 2, 2), "low": (1, 0, 1)}),
    ],
    "groups": [
        ((2, 6, 7, 7), (9, 2, 3, 3), {"groups": 3, "low": 1}),
        ((1, 32, 6, 5), (64, 16, 3, 3), {"groups": 2, "stride": 2}),
        ((1, 4, 9), (8, 1, 3), {"groups": 4}),
        ((1, 16, 5, 5), (2, 8, 1, 1), {"groups": 2}),
    ],
    "depthwise": [
        ((2, 32, 7, 9), (32, 1, 3, 3), {"groups": 32, "low": 1}),
        ((1, 5, 11, 8), (5, 1, 5, 2), {"groups": 5, "stride": 2, "dilation": 2, "low": 2}),
        ((1, 24, 30), (24, 1, 4), {"groups": 24, "low": 3, "high": 0}),
        ((1, 16, 3, 4, 5), (16, 1, 1, 1, 1), {"groups": 16}),
    ],
}


def window_attrs(rank, stride=1, dilation=1, low=0, high=None):
    amounts = {"strides": stride, "dilations": dilation, "low": low}
    amounts["high"] = low if high is None else high
    return {name: n if isinstance(n, tuple) else (n,) * rank for name, n in amounts.items()}


def convolve(ops, x, w, groups=1, **window):
    w = constant(ops, *w, dtype=x.dtype) if isinstance(w, tuple) else w
    return ops.emit(P.conv, x, w, groups=groups, **window_attrs(x.rank - 2, **window))


def pool(ops, x, reduction, sizes, **window):
    attrs = window_attrs(x.rank - 2, **window)
    return ops.emit(P.pool, x, reduction=reduction, window=sizes, **attrs)


def conv_case(x, w, attrs, dtype=f32, fixed_weights=True):
    def function(ops, x, weights=w):
        return convolve(ops, x, weights, **attrs)

    shapes = [x] if fixed_weights else [x, w]
    return Case(f"{x} {w} {attrs}", function, [tensor(*shape, dtype=dtype) for shape in shapes])


def gradient_cases(case):
    """For a case of one node, a case for the gradient by each input. The result's gradient is a
    further input, which is cut to size, since only bare symbols can be an input's sizes."""
    (result,) = build(case.function, *case.inputs).main.results
    first = case.inputs[0]
    room = [n if isinstance(n, int) else first.shape[axis] for axis, n in enumerate(result.shape)]

    def by(position):
        def function(ops, g, *inputs):
            y = case.function(ops, *inputs)
            g = ops.emit(P.slice_, g, starts=(0,) * g.rank, shape=y.shape, steps=(1,) * g.rank)
            return y.node.op.gradient(ops, g, y, *y.node.inputs, **y.node.attrs)[position]

        inputs = [type(first)(first.dtype, tuple(room)), *case.inputs]
        return Case(f"gradient {position} of {case.label}", function, inputs)

    return [by(position) for position in range(len(case.inputs))]


def gradients(rows, dtype=f32):
    return [each for row in rows for each in gradient_cases(conv_case(*row, dtype, False))]
