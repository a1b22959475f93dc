"""Building convolutions and poolings, and their gradients."""

from sorus import primitives as P
from sorus.ir.dtypes import f32
from support.cpu import Case, constant
from support.ir import build, tensor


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
