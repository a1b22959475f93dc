"""Launching a product or a reduction together with its epilogue."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sorus import primitives as P
from sorus.backends.cpu.invocation import Kernel
from sorus.backends.cpu.kernels.contraction import Contraction
from sorus.backends.cpu.kernels.loops import Loops
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.lowering import Epilogue
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.formula import Formula, Term
from sorus.schedule.views import View


def launch_with_epilogue(
    lowering: CpuLowering,
    epilogue: Epilogue,
    kernel: Kernel,
    reads: Sequence[View],
    arrange: Callable[[View], View | None],
    flops: Dim,
) -> None:
    """`arrange` takes a view of the result's shape to the axes that the kernel wants. A view that
    it declines goes through a plain copy."""

    def arranged(view: View) -> View:
        result = arrange(view)
        assert result is not None
        return result

    operands = [arrange(x) or arranged(lowering.copied(x)) for x in epilogue.operands]
    results = [x if arrange(x) else lowering.fresh(x.type) for x in epilogue.results]
    writes = [arranged(view) for view in results]
    lowering.launch(
        epilogue.name, kernel, [*reads, *operands], writes, pointwise=operands, flops=flops
    )
    for computed, wanted in zip(results, epilogue.results, strict=True):
        if computed is not wanted:
            lowering.copy(computed, wanted)


class Product(NamedTuple):
    """A matmul or a convolution, with its axes in the order that a contraction takes."""

    #: (batch..., rows..., depth...)
    a: View
    #: (batch..., depth..., columns)
    b: View
    batch_rank: int
    #: Takes a view of the result's shape to (batch..., rows..., columns).
    arrange: Callable[[View], View]
    #: The axis of the result that becomes the columns. A kernel can address blocks only there.
    column_axis: int | None = None

    @property
    def first_depth_axis(self) -> int:
        return self.a.rank - (self.b.rank - self.batch_rank - 1)

    @property
    def rows(self) -> Dim:
        return dims.product(self.a.shape[self.batch_rank : self.first_depth_axis])


def contract(
    lowering: CpuLowering,
    flops: Dim,
    epilogue: Epilogue,
    product: Product,
    reads: Sequence[View],
    kernel: Callable[[Formula], Contraction] = Contraction,
) -> None:
    """`reads` are what the kernel takes between A and the epilogue's operands."""

    def addressed(view: View) -> View | None:
        is_addressable = view.blocks is None or view.blocks.axis == product.column_axis
        return product.arrange(view) if is_addressable else None

    reads = [product.a, *reads]
    launch_with_epilogue(lowering, epilogue, kernel(epilogue.formula), reads, addressed, flops)


def reduce_last_axes(
    lowering: CpuLowering, flops: Dim, epilogue: Epilogue, terms: Sequence[Term], *reads: View
) -> None:
    """The last of `terms` reduces the axes that the first read has beyond those of the result."""
    (name, formula, operands, results), axes = epilogue.after_reducing(terms, reads)
    lowering.launch_loops(name, Loops(formula, axes), operands, results, reads[0].shape, flops)


def sum_of_products(dtype: DType) -> list[Term]:
    factors = [Term(dtype), Term(dtype, operand=1)]
    return [*factors, Term(dtype, P.mul, (0, 1)), Term(dtype, P.reduce_sum, (2,))]


def plain_sum(dtype: DType) -> list[Term]:
    return [Term(dtype), Term(dtype, P.reduce_sum, (0,))]
