"""Launching a sum of products over any axes, with its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sorus import primitives as P
from sorus.backends.cuda.kernels.spans import Border
from sorus.backends.cuda.lowering import CudaLowering
from sorus.backends.cuda.products import tiling
from sorus.backends.cuda.products.kernel import Product, Roles, Tiling, sum_dtype
from sorus.backends.lowering import Epilogue
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import INTEGERS, f32
from sorus.ir.types import TensorType
from sorus.schedule.formula import Formula, Term
from sorus.schedule.views import View

#: With so few filters to a group, vectors are better filled across the groups.
_FEW = 4


class Operand(NamedTuple):
    """`(elements - zero points) * scales`, as far as those are given."""

    views: tuple[View, ...]
    #: It is 0 where the offset of one of these views is outside the range of that size.
    places: tuple[View, ...] = ()
    sizes: Shape = ()

    def mapped(self, change: Callable[[View], View]) -> Operand:
        return Operand(tuple(map(change, self.views)), tuple(map(change, self.places)), self.sizes)

    def moves_along(self, axis: int) -> bool:
        return any(view.strides[axis] != 0 for view in (*self.views, *self.places))

    def in_memory_order(self, axes: Collection[int]) -> tuple[int, ...]:
        return tuple(axis for axis in self.views[0].order() if axis in axes)

    def is_contiguous(self, axes: Sequence[int]) -> bool:
        return any(self.views[0].strides[axis] in (1, -1) for axis in axes)


def placed(view: View, axes: Sequence[int], shape: Shape) -> View:
    """A view whose axes become these of `shape`. It repeats along the others."""
    strides = dict(zip(axes, view.strides, strict=True))
    return replace(view, shape=shape, strides=tuple(strides.get(i, 0) for i in range(len(shape))))


def launch_product(
    lowering: CudaLowering,
    epilogue: Epilogue,
    a: Operand,
    b: Operand,
    summed: Sequence[int],
    arrange: Callable[[View], View],
) -> None:
    """The operands have one shape, to which `arrange` takes a view of the result. If `b` has a
    border, it is that of `a`."""
    shape, dtype = a.views[0].shape, epilogue.formula.terms[0].dtype
    # Axis 0 is kept for the parts of a split sum.
    a, b = (x.mapped(lambda view: view.broadcast((1, *shape))) for x in (a, b))
    operands, results = (
        [arrange(view).broadcast((1, *shape)) for view in views]
        for views in (epilogue.operands, epilogue.results)
    )
    epilogue = epilogue._replace(operands=operands, results=results)
    tf32 = lowering.tf32 and a.views[0].dtype == f32
    roles, tiles, parts = _form(a, b, _roles(a, b, [axis + 1 for axis in summed]), tf32)
    a, b = (x.mapped(lambda view: view.broadcast((parts, *shape))) for x in (a, b))
    border = Border(2 if b.places else 1 if a.places else 0, 0, a.places, a.sizes)
    parameters = len(a.views) - 1, len(b.views) - 1

    def launch(first: Epilogue) -> None:
        kernel = Product(first.formula, roles, tiles, tf32, parameters, border, parts != 1)
        reads = [a.views[0], b.views[0], *a.views[1:], *b.views[1:], *first.operands]
        flops = 2 * dims.product(shape)
        lowering.launch(
            first.name, kernel, reads, first.results, pointwise=first.operands, flops=flops
        )

    if parts == 1:
        launch(epilogue)
        return
    kept, whole = [0, *roles.batch, *roles.rows, *roles.columns], a.views[0].shape
    sums = lowering.fresh(TensorType(sum_dtype(dtype), tuple(whole[axis] for axis in kept)))
    launch(Epilogue(epilogue.name, Formula.copy(sums.dtype), [], [placed(sums, kept, whole)]))
    operands, results = ([x.transposed(kept) for x in views] for views in (operands, results))
    _add_parts(lowering, epilogue._replace(operands=operands, results=results), sums)


def _roles(a: Operand, b: Operand, summed: Sequence[int]) -> Roles:
    axes = {axis for axis, size in enumerate(a.views[0].shape) if size != 1}
    kept, depth = axes.difference(summed), axes.intersection(summed)
    rows = {axis for axis in kept if not b.moves_along(axis)}
    batch = {axis for axis in kept - rows if a.moves_along(axis)}
    columns = b.in_memory_order(kept - rows - batch)
    return Roles(
        a.in_memory_order(batch), a.in_memory_order(rows), columns, a.in_memory_order(depth)
    )


def _form(a: Operand, b: Operand, roles: Roles, tf32: bool) -> tuple[Roles, Tiling, Dim]:
    """The roles that the axes take in the kernel, its tiling, and the parts of the depth."""

    def sizes(roles: Roles) -> tiling.Sizes:
        return tiling.Sizes(*(dims.product(a.views[0].shape[i] for i in axes) for axes in roles))

    dtype, (batch, rows, columns, depth) = a.views[0].dtype, roles
    is_narrow = min(dims.bounds(size)[1] for size in sizes(roles)[1:3]) <= _FEW
    along_depth = False
    if is_narrow and (a.is_contiguous(batch) or b.is_contiguous(batch)):
        roles = Roles((), columns + rows, batch, depth)
    elif not rows:
        along_depth = b.is_contiguous(depth)
    elif not columns:
        roles, along_depth = Roles(batch, columns, rows, depth), a.is_contiguous(depth)
    elif dtype not in INTEGERS or len(b.views) > 1:
        unit = tiling.unit_for(dtype, tf32, len(b.views) > 1)
        return roles, *tiling.for_dot(unit, sizes(roles))
    return roles, *tiling.for_lanes(sizes(roles), along_depth)


def _add_parts(lowering: CudaLowering, epilogue: Epilogue, sums: View) -> None:
    """A launch of its own adds them in a fixed order, so the same bits come at each run."""
    wide, dtype = sums.dtype, epilogue.formula.terms[0].dtype
    terms = [Term(wide), Term(wide, P.reduce_sum, (0,))]
    if wide != dtype:
        terms.append(Term(dtype, P.cast, (1,), (("dtype", dtype),)))
    formula, reads = epilogue.formula.fed_by(terms), [sums, *epilogue.operands]
    lowering.launch_formula("parts", formula, (0,), reads, epilogue.results, sums.shape)
