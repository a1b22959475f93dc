"""Launching integer matmuls and convolutions.

The kernel multiplies bytes as they are packed, which may shift them by 128. With `a`, `b` and their
zero points `y` and `z` all shifted so, the epilogue starts by taking the zero points out:

    sum((a - y) * (b - z)) = sum(a * b) - y * sum(b) - z * sum(a - y)
"""

import functools
from collections.abc import Sequence

import numpy as np

from sorus import kernel as kl
from sorus import primitives as P
from sorus.backends.cpu import convolution, matmul, winograd
from sorus.backends.cpu.anchors import Product, contract, reduce_last_axes
from sorus.backends.cpu.kernels import winograd_integers
from sorus.backends.cpu.kernels.integer_contraction import (
    IntegerContraction,
    PackIntegers,
    packed_shape,
    packing_shift,
)
from sorus.backends.cpu.kernels.tiles import panel_width
from sorus.backends.cpu.kernels.winograd_transforms import TAPS
from sorus.backends.cpu.lowering import CpuLowering, in_panels
from sorus.backends.cpu.windows import windows
from sorus.backends.lowering import (
    Epilogue,
    Padding,
    elements_of,
    fixed,
    flops_of,
    is_weight,
    reader_of,
    uniform,
)
from sorus.backends.windows import padding_of
from sorus.ir import dims
from sorus.ir.dtypes import Array, i8, i16, i32
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.ir.primitive import Primitive
from sorus.ir.types import TensorType
from sorus.kernel.dots import SMALL_PAIR, DotForm
from sorus.schedule.formula import Formula, Term
from sorus.schedule.views import View


class _Arithmetic:
    """Builds terms in i32, and lists the views that they read."""

    def __init__(self, *, after_product: bool = False) -> None:
        self.terms = [Term(i32)] if after_product else []
        self.reads: list[View] = []

    def add(self, term: Term) -> int:
        self.terms.append(term)
        return len(self.terms) - 1

    def apply(self, op: Primitive, *arguments: int) -> int:
        return self.add(Term(i32, op, arguments))

    def read(self, view: View, shift: int = 0) -> int:
        self.reads.append(view)
        term = self.add(Term(view.dtype, operand=sum(term.op is None for term in self.terms)))
        if view.dtype != i32:
            term = self.add(Term(i32, P.cast, (term,), (("dtype", i32),)))
        return self.apply(P.add, term, self.number(shift)) if shift else term

    def number(self, number: int) -> int:
        return self.add(Term(i32, P.constant, attrs=(("value", Literal.of(number, i32)),)))

    def centered(self, codes: View, zero_point: View) -> int:
        if (known := _uniform(zero_point)) is not None:
            return self.read(codes, -known)
        return self.apply(P.sub, self.read(codes), self.read(zero_point))


def _uniform(view: View) -> int | None:
    number = uniform(view.buffer.literal.read()) if view.buffer.literal else None
    return None if number is None else int(number)


def launch_matmul(lowering: CpuLowering, node: Node, epilogue: Epilogue, *inputs: View) -> None:
    a, b, *zero_points = inputs
    _launch(lowering, node, epilogue, matmul.as_product(node.output.shape, a, b), zero_points)


def launch_conv(lowering: CpuLowering, node: Node, epilogue: Epilogue, *inputs: View) -> None:
    x, w, x_zero, w_zero = inputs
    if _winograd_is_exact(lowering, node, *inputs):
        filters = _winograd_filters(lowering, w, w_zero)
        winograd.launch_panels(lowering, node, epilogue, x, filters, _uniform(x_zero) or 0)
        return
    groups, spatial = node.attrs["groups"], x.rank - 2
    patches = windows(lowering, node, x, node.output.shape[2:], x_zero)
    w, w_zero = w.split(0, groups, w.shape[0] // groups), w_zero.extended((1,) * spatial)
    if not convolution.is_depthwise(node):
        _launch(lowering, node, epilogue, convolution.as_product(patches, w), [x_zero, w_zero])
        return
    sums, taps = _Arithmetic(), convolution.depthwise_taps(lowering, w)
    factors = sums.centered(patches, x_zero), sums.centered(taps, w_zero.extended((1,) * spatial))
    sums.apply(P.reduce_sum, sums.apply(P.mul, *factors))
    reduce_last_axes(lowering, flops_of(node), epilogue, sums.terms, *sums.reads)


def halo_of(node: Node) -> Padding | None:
    return None if winograd.suits(node) else padding_of(node)


def _centered_filters(w: View, w_zero: View) -> Array:
    """Of constants, as (filters, channels, taps)."""
    zeros = elements_of(w_zero).reshape(-1, 1, 1)
    return np.asarray(elements_of(w).reshape(*fixed(w.shape[:2]), -1).astype(i16) - zeros)


def _winograd_is_exact(
    lowering: CpuLowering, node: Node, x: View, w: View, x_zero: View, w_zero: View
) -> bool:
    """And whether it pays, which it doesn't where bytes multiply faster than i16."""
    are_known = all(is_weight(value, node) for value in node.inputs[1:])
    if not (are_known and winograd.suits(node) and kl.dot_form(lowering.target).left == i16):
        return False
    filters = _centered_filters(w, w_zero)
    # The inputs span 255 around their zero point, so this is the largest result that any can give.
    sums = (np.maximum(side, 0).sum((1, 2), np.int64) for side in (filters, -filters))
    return 255 * max(int(total.max()) for total in sums) < winograd_integers.LIMIT


def _winograd_filters(lowering: CpuLowering, w: View, w_zero: View) -> View:
    """As (panels, width * group, channels / group, taps), where `dot` takes a group of channels."""
    filters, channels = fixed(w.shape[:2])
    width, group = winograd.width_for(lowering, filters), kl.dot_form(lowering.target).depth
    dtype = i8 if _uniform(w_zero) == -packing_shift(w.dtype, i8) else i16

    def arranged() -> Array:
        parts = _centered_filters(w, w_zero).reshape(-1, width, channels // group, group, TAPS)
        return parts.transpose(0, 2, 4, 1, 3)

    stored = TensorType(dtype, (filters // width, channels // group, TAPS, width * group))
    return lowering.derived((_winograd_filters, w, w_zero), stored, arranged).transposed(
        [0, 3, 1, 2]
    )


def _launch(
    lowering: CpuLowering,
    node: Node,
    epilogue: Epilogue,
    product: Product,
    zero_points: Sequence[View],
) -> None:
    a_zero, b_zero = (product.arrange(view.broadcast(node.output.shape)) for view in zero_points)
    form = _form_for(lowering, product.b, product.batch_rank)
    a_shift = packing_shift(a_zero.dtype, form.left)
    b_shift = packing_shift(b_zero.dtype, i8)
    exact, total = _Arithmetic(after_product=True), 0
    known = _uniform(a_zero)
    if known != -a_shift:
        sums = _column_sums(lowering, product, 1 if known is None else known + a_shift)
        term = exact.read(sums.broadcast(a_zero.shape))
        if known is None:
            term = exact.apply(P.mul, term, exact.read(a_zero, a_shift))
        total = exact.apply(P.sub, total, term)
    if _uniform(b_zero) != -b_shift:
        sums = _row_sums(lowering, product, a_zero).extended(a_zero.shape[-1:])
        term = exact.apply(P.mul, exact.read(sums), exact.read(b_zero, b_shift))
        exact.apply(P.sub, total, term)
    epilogue = epilogue._replace(formula=epilogue.formula.fed_by(exact.terms))
    reads = [_panels(lowering, product.b, product.batch_rank, form), *exact.reads]
    kernel = functools.partial(IntegerContraction, form=form)
    contract(lowering, flops_of(node), epilogue, product, reads, kernel)


def _form_for(lowering: CpuLowering, b: View, batch_rank: int) -> DotForm:
    """Weights of 7 bits, among others, allow a faster instruction on some targets."""
    usual, faster = (kl.dot_form(lowering.target, small_pairs=small) for small in (False, True))
    read = reader_of(b)
    if usual == faster or read is None:
        return usual
    shape = *b.shape[:batch_rank], dims.product(b.shape[batch_rank:-1]), b.shape[-1]
    rows = read().reshape(fixed(shape))
    sums = np.add(rows[..., :-1:2, :], rows[..., 1::2, :], dtype=i16)
    sums += 2 * packing_shift(b.dtype, i8)
    return faster if np.abs(sums).max(initial=0) <= SMALL_PAIR else usual


def _summed(lowering: CpuLowering, sums: _Arithmetic, rank: int) -> View:
    """The last term, over the axes of the first read that come after `rank`."""
    result = lowering.fresh(TensorType(i32, sums.reads[0].shape[:rank]))
    sums.apply(P.reduce_sum, len(sums.terms) - 1)
    epilogue = Epilogue("zero_point", Formula.copy(i32), [], [result])
    reduce_last_axes(lowering, 0, epilogue, sums.terms, *sums.reads)
    return result


def _row_sums(lowering: CpuLowering, product: Product, a_zero: View) -> View:
    sums, rank = _Arithmetic(), product.first_depth_axis
    sums.centered(product.a, a_zero.transposed(range(rank)).extended(product.a.shape[rank:]))
    return _summed(lowering, sums, rank)


def _column_sums(lowering: CpuLowering, product: Product, factor: int) -> View:
    """Those of B as it is packed, times `factor`, with an axis of size 1 for each of the rows."""
    b, batch = product.b, range(product.batch_rank)
    depth, shift = range(len(batch), b.rank - 1), packing_shift(b.dtype, i8)
    if read := reader_of(b):
        count = dims.typical(dims.product(b.shape[axis] for axis in depth))
        result = lowering.derived(
            (_column_sums, b, len(batch), factor),
            TensorType(i32, (*b.shape[: len(batch)], b.shape[-1])),
            lambda: ((read().sum(tuple(depth), np.int64) + shift * count) * factor).astype(i32),
        )
    else:
        sums = _Arithmetic()
        codes = sums.read(b.transposed([*batch, b.rank - 1, *depth]), shift)
        sums.apply(P.mul, codes, sums.number(factor))
        result = _summed(lowering, sums, len(batch) + 1)
    rows = range(result.rank, product.first_depth_axis + 1)
    return result.extended((1,) * len(rows)).transposed([*batch, *rows, len(batch)])


def _panels(lowering: CpuLowering, b: View, batch_rank: int, form: DotForm) -> View:
    batch, depth, columns = b.shape[:batch_rank], dims.product(b.shape[batch_rank:-1]), b.shape[-1]
    width = panel_width(lowering.target, i32, columns)
    packed = TensorType(i8, (*batch, *packed_shape(form, depth, columns, width)))
    if read := reader_of(b):
        shape = fixed((*batch, depth, columns))
        return lowering.derived(
            (_panels, b, batch_rank), packed, lambda: _pack(read().reshape(shape), packed, width)
        )
    result = lowering.fresh(packed)
    lowering.launch(
        "pack", PackIntegers(), [lowering.reshaped(b, (*batch, depth, columns))], [result]
    )
    return result


def _pack(matrices: Array, packed: TensorType, width: int) -> Array:
    *batch, panels, steps, length = fixed(packed.shape)
    group = length // width
    padded = np.zeros((*batch, steps * group, matrices.shape[-1]), i8)
    padded[..., : matrices.shape[-2], :] = matrices.view(i8)
    padded[..., : matrices.shape[-2], :] ^= packing_shift(matrices.dtype, i8)
    rows = in_panels(padded, (*batch, panels, steps * group, width))
    return rows.reshape(*batch, panels, steps, group, width).swapaxes(-1, -2)
