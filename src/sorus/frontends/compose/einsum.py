"""Einstein summation, as transposes, reshapes and matrix products."""

import itertools
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator, boolean, f32
from sorus.ir.graph import Value
from sorus.ir.primitive import Message
from sorus.ir.types import TensorType

#: A letter, or for an axis of the ellipsis, how far from its end that is.
Label: TypeAlias = str | int
LETTERS = string.ascii_uppercase + string.ascii_lowercase
#: Pairs are sought among this many factors, so that the search stays short for any number.
_MOST_COMPARED = 16


class Subscripts(NamedTuple):
    """The labels of each operand's axes, and those of the result's."""

    inputs: list[list[Label]]
    output: list[Label]


def parse(equation: str, types: Sequence[TensorType], *, sums_ellipsis: bool = True) -> Subscripts:
    """Unless `sums_ellipsis`, the result must keep the axes of an ellipsis, as in NumPy."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(types):
        raise TypingError(f"{equation!r} is for {len(terms)} operands, not {len(types)}")
    inputs = []
    for term, type_ in zip(terms, types, strict=True):
        inputs.append(_labels(term, type_.rank - len(term.replace("...", ""))))
        if len(inputs[-1]) != type_.rank:
            raise TypingError(f"the subscripts {term!r} don't fit {type_}")
    counts = Counter(itertools.chain(*inputs))
    spare = max([0, *(label for label in counts if isinstance(label, int))])
    if not arrow:
        right = "..." + "".join(x for x in LETTERS if counts[x] == 1)
    output = _labels(right, spare)
    if spare and "..." not in right and not sums_ellipsis:
        raise TypingError("the result needs an ellipsis too")
    if len(set(output)) < len(output) or not all(counts[label] for label in output):
        raise TypingError(
            f"each subscript of the result {right!r} must be an operand's, and differ"
        )
    return Subscripts(inputs, output)


def _labels(term: str, spare: int) -> list[Label]:
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(LETTERS):
        raise TypingError(f"the subscripts {term!r} may hold only letters and one ellipsis")
    return [*before, *range(spare if ellipsis else 0, 0, -1), *after]


def times(ops: P.Ops, a: Value, b: Value) -> Value:
    return ops.apply(P.and_ if a.dtype == boolean else P.mul, a, b)


def summed(ops: P.Ops, x: Value, axes: Sequence[int]) -> Value:
    """A sum in the dtype of `x`, without the axes."""
    if not axes:
        return x
    total = ops.emit(P.reduce_max if x.dtype == boolean else P.reduce_sum, x, axes=tuple(axes))
    return ops.squeeze(total, axes)


def matrix_product(ops: P.Ops, a: Value, b: Value) -> Value:
    if a.dtype != boolean:
        return ops.matmul(a, b)
    # A count in floats may round, but unlike one in integers it never wraps to zero.
    return ops.cast(ops.matmul(ops.cast(a, f32), ops.cast(b, f32)), boolean)


def unequal_sizes(label: Label, first: Dim, second: Dim) -> Message:
    return f"the axes labelled {label} have the sizes ", first, " and ", second


class _Factor(NamedTuple):
    value: Value
    labels: list[Label]

    def arranged(self, ops: P.Ops, *groups: Sequence[Label]) -> Value:
        """With its axes in this order."""
        return ops.transpose(self.value, [self.labels.index(x) for g in groups for x in g])

    def summed_to(self, ops: P.Ops, kept: set[Label]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Factor(summed(ops, self.value, axes), [x for x in self.labels if x in kept])


def _without_repeats(ops: P.Ops, x: Value, labels: list[Label]) -> _Factor:
    """The diagonals that repeated labels mean."""
    for first, second in itertools.combinations(range(x.rank), 2):
        if labels[first] == labels[second]:
            size, other = x.shape[first], x.shape[second]
            message = ExecutionValueError, *unequal_sizes(labels[first], size, other)
            ops.require_zero(size - other, message)
            rest = [axis for axis in range(x.rank) if axis not in (first, second)]
            x = ops.transpose(x, [*rest, first, second])
            flat = ops.reshape(x, (*x.shape[:-2], size * size))
            places = ops.apply(P.mul, ops.emit(P.iota, size=size), ops.sizes([size + 1], ()))
            diagonal = ops.emit(P.gather, flat, places, axis=len(rest))
            return _without_repeats(ops, diagonal, [labels[axis] for axis in (*rest, first)])
    return _Factor(x, labels)


def _product(
    ops: P.Ops, a: _Factor, b: _Factor, kept: set[Label], sizes: Mapping[Label, Dim]
) -> _Factor:
    a, b = a.summed_to(ops, kept | {*b.labels}), b.summed_to(ops, kept | {*a.labels})
    batch = [x for x in a.labels if x in b.labels and x in kept]
    depth = [x for x in a.labels if x in b.labels and x not in kept]
    rows = [x for x in a.labels if x not in b.labels]
    columns = [x for x in b.labels if x not in a.labels]

    def matrices(factor: _Factor, first: list[Label], second: list[Label]) -> Value:
        merged = [dims.product(sizes[x] for x in group) for group in (first, second)]
        shape = [*(sizes[x] for x in batch), *merged]
        return ops.reshape(factor.arranged(ops, batch, first, second), shape)

    multiply = matrix_product if depth else times
    product = multiply(ops, matrices(a, rows, depth), matrices(b, depth, columns))
    labels = [*batch, *rows, *columns]
    return _Factor(ops.reshape(product, [sizes[x] for x in labels]), labels)


def _contracted(
    ops: P.Ops, factors: list[_Factor], output: list[Label], sizes: Mapping[Label, Dim]
) -> Value:
    """Take first the pair that shrinks the most, and of those, the one that costs the least."""
    uses = Counter(itertools.chain(output, *(factor.labels for factor in factors)))
    typical = {label: dims.typical(size) for label, size in sizes.items()}

    def count(labels: Iterable[Label]) -> int:
        return dims.typical(dims.product(typical[label] for label in labels))

    def needed_after(pair: tuple[int, int]) -> set[Label]:
        own = Counter(label for i in pair for label in factors[i].labels)
        return {label for label in own if uses[label] > own[label]}

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (set(factors[i].labels) for i in pair)
        return not a & b, count(needed_after(pair)) - count(a) - count(b), count(a | b)

    while len(factors) > 1:
        i, j = min(itertools.combinations(range(min(len(factors), _MOST_COMPARED)), 2), key=cost)
        product = _product(ops, factors[i], factors[j], needed_after((i, j)), sizes)
        uses.subtract([*factors[i].labels, *factors[j].labels])
        uses.update(product.labels)
        factors[i] = product
        del factors[j]
    return factors[0].summed_to(ops, set(output)).arranged(ops, output)


def contract(ops: P.Ops, operands: Sequence[Value], subscripts: Subscripts) -> Value:
    """The operands have one dtype. Axes of size 1 broadcast."""
    dtype = operands[0].dtype
    pairs = zip(operands, subscripts.inputs, strict=True)
    given = [_without_repeats(ops, x, labels) for x, labels in pairs]
    sizes: dict[Label, Dim] = {}
    for x, labels in given:
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = ops.common_shape((sizes.get(label, 1),), (size,))
    factors = []
    for x, labels in given:
        # An axis that only broadcasts is dropped, so that a weight is never copied for a batch.
        own = [axis for axis in range(x.rank) if x.shape[axis] != 1 or sizes[labels[axis]] == 1]
        value = ops.reshape(ops.cast(x, accumulator(dtype)), [x.shape[axis] for axis in own])
        value = ops.broadcast(value, [sizes[labels[axis]] for axis in own])
        factors.append(_Factor(value, [labels[axis] for axis in own]))
    return ops.cast(_contracted(ops, factors, subscripts.output, sizes), dtype)


def einsum(ops: P.Ops, equation: str, operands: Sequence[Value]) -> Value:
    return contract(ops, operands, parse(equation, [x.type for x in operands]))
