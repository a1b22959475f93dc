"""`np.einsum`: its ways to give subscripts, its dtypes and its views."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sorus.errors import ExecutionValueError, TypingError
from sorus.frontends.compose.einsum import (
    LETTERS,
    Label,
    Subscripts,
    contract,
    parse,
    unequal_sizes,
)
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import expect_zero
from sorus.frontends.python.library.operands import (
    as_dtype,
    check_cast,
    delivered,
    destination,
    viewable,
)
from sorus.frontends.python.library.rearranging import diagonal_view
from sorus.frontends.python.library.registry import implements
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer


def _invalid(problem: str) -> Exception:
    return blamed(ExecutionValueError, f"einsum: {problem}")


def _spelled(sublist: Any) -> str:
    numbers = [item if item is Ellipsis else concrete(item, "for a subscript") for item in sublist]
    if not all(item is Ellipsis or 0 <= item < len(LETTERS) for item in numbers):
        raise _invalid(f"subscripts lie between 0 and {len(LETTERS) - 1}")
    return "".join("..." if item is Ellipsis else LETTERS[item] for item in numbers)


def _parsed(arguments: Sequence[Any]) -> tuple[list[Tracer], Subscripts]:
    if isinstance(arguments[0], str):
        given, text = arguments[1:], arguments[0]
    else:
        given, text = arguments[:-1:2], ",".join(map(_spelled, arguments[1::2]))
        text += f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else ""
    arrays = [viewable(x) for x in given]
    try:
        return arrays, parse(text, [x.value.type for x in arrays], sums_ellipsis=False)
    except TypingError as error:
        raise _invalid(str(error)) from None


def _without_repeats(x: Tracer, labels: list[Label]) -> tuple[Tracer, list[Label]]:
    """The view of the diagonals that repeated labels mean."""
    for first, second in itertools.combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            message = unequal_sizes(labels[first], x.dims[first], x.dims[second])
            expect_zero(x.dims[first] - x.dims[second], ExecutionValueError, *message)
            rest = [label for axis, label in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(diagonal_view(x, 0, first, second), [*rest, labels[first]])
    return x, labels


@implements("numpy.einsum")
def einsum(
    *operands: Any, out: Any = None, dtype: Any = None, casting: str = "safe", optimize: Any = False
) -> Any:
    """`optimize` asks only for speed, and an order is always chosen."""
    builder, (arrays, (inputs, output)) = ops(), _parsed(operands)
    pairs = list(map(_without_repeats, arrays, inputs))
    (first, labels), *others = pairs
    if not others and out is None and output and len(output) == len(labels):
        # NumPy gives a view, whatever dtype is asked for.
        return views.transposed(first, [labels.index(label) for label in output])
    given = [x.dtype for x in arrays] + ([] if out is None else [destination(out).dtype])
    dtype = np.result_type(*given) if dtype is None else as_dtype(dtype)
    for x in arrays:
        check_cast(x.dtype, dtype, casting)
    factors = [builder.cast(x.value, dtype) for x, _ in pairs]
    result = contract(builder, factors, Subscripts([labels for _, labels in pairs], output))
    return delivered(result, out, Order.UNKNOWN, casting)
