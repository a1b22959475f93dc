"""Rules about shapes that several families share."""

from collections.abc import Sequence

from sorus.ir.dims import Dim, Shape
from sorus.ir.primitive import Checks


def aligned(shape: Shape, rank: int) -> Shape:
    """`shape` with leading ones, up to `rank` axes."""
    return (1,) * (rank - len(shape)) + shape


def implicit_broadcast(checks: Checks, *shapes: Shape) -> Shape:
    """NumPy's broadcasting, where each size is either the result's or literally 1. `Ops` spells
    out any other case with a `broadcast` node."""
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for column in zip(*(aligned(shape, rank) for shape in shapes), strict=True):
        stretched = {dim for dim in column if dim != 1}
        checks.that(len(stretched) <= 1, "the shapes don't broadcast")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def check_axes(checks: Checks, axes: Sequence[int], rank: int) -> None:
    in_order = list(axes) == sorted(set(axes)) and all(0 <= axis < rank for axis in axes)
    checks.that(in_order, f"the axes {list(axes)} must be distinct, sorted and below {rank}")


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def reduced(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
