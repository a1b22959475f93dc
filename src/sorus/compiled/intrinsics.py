"""What `sorus.random`, `optim` and `nn` need beyond NumPy. They call these for every array, so
outside `jit` each goes straight to NumPy, without the trace that `eager.operation` makes."""

import math
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.frontends.python.library.operands import as_shape, operand
from sorus.frontends.python.trace import active_trace, ops
from sorus.frontends.python.tracer import array, supported_dtype
from sorus.ir import dims
from sorus.ir.primitive import Primitive

_U32 = supported_dtype(np.dtype(np.uint32))


def primitive(op: Primitive, /, *inputs: Any, **attrs: Any) -> Any:
    """The array that a primitive gives for these arrays."""
    if active_trace():
        return array(ops().emit(op, *(operand(x).value for x in inputs), **attrs))
    return op.reference(*map(np.asarray, inputs), **attrs)


def positions(shape: tuple[Any, ...]) -> Any:
    """Each element's place in row-major order, as uint32."""
    if not active_trace():
        return np.arange(math.prod(shape), dtype=_U32).reshape(shape)
    builder, sizes = ops(), as_shape(shape)
    if not sizes:
        return array(builder.scalar(0, _U32))
    # A sum of two short arrays fuses with its user, so the whole array is never in memory.
    width = dims.product(sizes[1:])
    starts = builder.apply(P.mul, builder.emit(P.iota, size=sizes[0]), builder.sizes([width], ()))
    starts = builder.reshape(builder.cast(starts, _U32), (sizes[0], *(1,) * len(sizes[1:])))
    offsets = builder.reshape(builder.cast(builder.emit(P.iota, size=width), _U32), sizes[1:])
    # The barrier keeps 64-bit work out of that loop, whose vectors it would make half as long.
    return array(builder.emit(P.add, builder.emit(P.barrier, starts), offsets))
