"""Einstein summation, as transposes, reshapes and matrix products."""

import itertools
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sorus.errors import ExecutionValueError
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
from sorus.frontends.python.library.products import matrix_product, summed, times
from sorus.frontends.python.library.rearranging import diagonal_view
from sorus.frontends.python.library.registry import implements
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Value

#: A letter, or for an axis of the ellipsis, how far from its end that is.
Label: TypeAlias = str | int
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Factor(NamedTuple):
    value: Value
    labels: list[Label]

    def arranged(self, *groups: Sequence[Label]) -> Value:
        """With its axes in this order."""
        return ops().transpose(self.value, [self.labels.index(x) for g in groups for x in g])

    def summed_to(self, kept: set[Label]) -> "Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Factor(summed(self.value, axes), [x for x in self.labels if x in kept])


def _invalid(problem: str) -> Exception:
    return blamed(ExecutionValueError, f"einsum: {problem}")


def _spelled(sublist: Any) -> str:
    numbers = [item if item is Ellipsis else concrete(item, "for a subscript") for item in sublist]
    if not all(item is Ellipsis or 0 <= item < len(_LETTERS) for item in numbers):
        raise _invalid(f"subscripts lie between 0 and {len(_LETTERS) - 1}")
    return "".join("..." if item is Ellipsis else _LETTERS[item] for item in numbers)


def _labels(term: str, spare: int) -> list[Label]:
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise _invalid(f"the subscripts {term!r} may hold only letters and one ellipsis")
    return [*before, *range(spare if ellipsis else 0, 0, -1), *after]


def _parsed(arguments: Sequence[Any]) -> tuple[list[Tracer], list[list[Label]], list[Label]]:
    """The operands, the labels of each one's axes, and those of the result's."""
    if isinstance(arguments[0], str):
        given, text = arguments[1:], arguments[0].replace(" ", "")
    else:
        given, text = arguments[:-1:2], ",".join(map(_spelled, arguments[1::2]))
        text += f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else ""
    arrays, (left, arrow, right) = [viewable(x) for x in given], text.partition("->")
    terms = left.split(",")
    if len(terms) != len(arrays):
        raise _invalid(f"{text!r} is for {len(terms)} operands, not {len(arrays)}")
    inputs = []
    for term, x in zip(terms, arrays, strict=True):
        inputs.append(_labels(term, x.ndim - len(term.replace("...", ""))))
        if len(inputs[-1]) != x.ndim:
            raise _invalid(f"the subscripts {term!r} don't fit {x.describe()}")
    counts = Counter(itertools.chain(*inputs))
    spare = max([0, *(label for label in counts if isinstance(label, int))])
    if not arrow:
        right = "..." + "".join(x for x in _LETTERS if counts[x] == 1)
    output = _labels(right, spare)
    if spare and "..." not in right:
        raise _invalid("the result needs an ellipsis too")
    if len(set(output)) < len(output) or not all(counts[label] for label in output):
        raise _invalid(f"each subscript of the result {right!r} must be an operand's, and differ")
    return arrays, inputs, output


def _without_repeats(x: Tracer, labels: list[Label]) -> tuple[Tracer, list[Label]]:
    """The view of the diagonals that repeated labels mean."""
    for first, second in itertools.combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            message = f"the axes labelled {labels[first]} have the sizes ", x.dims[first], " and "
            expect_zero(
                x.dims[first] - x.dims[second], ExecutionValueError, *message, x.dims[second]
            )
            rest = [label for axis, label in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(diagonal_view(x, 0, first, second), [*rest, labels[first]])
    return x, labels


def _product(a: Factor, b: Factor, kept: set[Label], sizes: Mapping[Label, Dim]) -> Factor:
    builder = ops()
    a, b = a.summed_to(kept | {*b.labels}), b.summed_to(kept | {*a.labels})
    batch = [x for x in a.labels if x in b.labels and x in kept]
    depth = [x for x in a.labels if x in b.labels and x not in kept]
    rows = [x for x in a.labels if x not in b.labels]
    columns = [x for x in b.labels if x not in a.labels]

    def matrices(factor: Factor, first: list[Label], second: list[Label]) -> Value:
        merged = [dims.product(sizes[x] for x in group) for group in (first, second)]
        shape = [*(sizes[x] for x in batch), *merged]
        return builder.reshape(factor.arranged(batch, first, second), shape)

    multiply = matrix_product if depth else times
    product = multiply(matrices(a, rows, depth), matrices(b, depth, columns))
    labels = [*batch, *rows, *columns]
    return Factor(builder.reshape(product, [sizes[x] for x in labels]), labels)


def _contracted(factors: list[Factor], output: list[Label], sizes: Mapping[Label, Dim]) -> Value:
    """Take first the pair that shrinks the most, and of those, the one that costs the least."""

    def count(labels: Any) -> int:
        return dims.typical(dims.product(sizes[label] for label in labels))

    def needed_after(pair: tuple[int, int]) -> set[Label]:
        others = [factor.labels for i, factor in enumerate(factors) if i not in pair]
        return {*output, *itertools.chain(*others)}

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (set(factors[i].labels) for i in pair)
        return not a & b, count((a | b) & needed_after(pair)) - count(a) - count(b), count(a | b)

    while len(factors) > 1:
        i, j = min(itertools.combinations(range(len(factors)), 2), key=cost)
        factors[i] = _product(factors[i], factors[j], needed_after((i, j)), sizes)
        del factors[j]
    return factors[0].summed_to(set(output)).arranged(output)


@implements("numpy.einsum")
def einsum(
    *operands: Any, out: Any = None, dtype: Any = None, casting: str = "safe", optimize: Any = False
) -> Any:
    """`optimize` asks only for speed, and an order is always chosen."""
    builder, (arrays, inputs, output) = ops(), _parsed(operands)
    pairs = list(map(_without_repeats, arrays, inputs))
    (first, labels), *others = pairs
    if not others and out is None and output and len(output) == len(labels):
        # NumPy gives a view, whatever dtype is asked for.
        return views.transposed(first, [labels.index(label) for label in output])
    given = [x.dtype for x in arrays] + ([] if out is None else [destination(out).dtype])
    dtype = np.result_type(*given) if dtype is None else as_dtype(dtype)
    sizes: dict[Label, Dim] = {}
    for x, labels in pairs:
        check_cast(x.dtype, dtype, casting)
        for label, size in zip(labels, x.dims, strict=True):
            (sizes[label],) = builder.common_shape((sizes.get(label, 1),), (size,))
    factors = []
    for x, labels in pairs:
        # An axis that only broadcasts is dropped, so that a weight is never copied for a batch.
        own = [axis for axis in range(x.ndim) if x.dims[axis] != 1 or sizes[labels[axis]] == 1]
        value = builder.cast(builder.cast(x.value, dtype), accumulator(dtype))
        value = builder.reshape(value, [x.dims[axis] for axis in own])
        value = builder.broadcast(value, [sizes[labels[axis]] for axis in own])
        factors.append(Factor(value, [labels[axis] for axis in own]))
    result = builder.cast(_contracted(factors, output, sizes), dtype)
    return delivered(result, out, Order.UNKNOWN, casting)
