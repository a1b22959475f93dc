"""Launching a product or a reduction together with its epilogue."""

from collections.abc import Callable, Sequence

from sorus import primitives as P
from sorus.backends.cpu.invocation import Kernel
from sorus.backends.cpu.kernels.contraction import Contraction
from sorus.backends.cpu.kernels.loops import Loops
from sorus.backends.cpu.lowering import CpuLowering, Epilogue
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.formula import Term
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


def contract(
    lowering: CpuLowering,
    flops: Dim,
    epilogue: Epilogue,
    a: View,
    panels: View,
    arrange: Callable[[View], View],
    column_axis: int | None = None,
) -> None:
    """`arrange` takes a view of the result's shape to (batch..., rows..., columns). The kernel
    can address blocks only along the columns."""

    def addressed(view: View) -> View | None:
        return arrange(view) if view.blocks is None or view.blocks.axis == column_axis else None

    kernel = Contraction(epilogue.formula)
    launch_with_epilogue(lowering, epilogue, kernel, [a, panels], addressed, flops)


def reduce_last_axes(
    lowering: CpuLowering, flops: Dim, epilogue: Epilogue, terms: Sequence[Term], *reads: View
) -> None:
    """The last of `terms` reduces the axes that the first read has beyond those of the result."""
    domain, rank = reads[0].shape, epilogue.results[0].rank
    operands, results = (
        [view.extended(domain[rank:]) for view in views]
        for views in (epilogue.operands, epilogue.results)
    )
    kernel = Loops(epilogue.formula.fed_by(terms), tuple(range(rank, len(domain))))
    lowering.launch_loops(epilogue.name, kernel, [*reads, *operands], results, domain, flops)


def sum_of_products(dtype: DType) -> list[Term]:
    factors = [Term(dtype), Term(dtype, operand=1)]
    return [*factors, Term(dtype, P.mul, (0, 1)), Term(dtype, P.reduce_sum, (2,))]


def plain_sum(dtype: DType) -> list[Term]:
    return [Term(dtype), Term(dtype, P.reduce_sum, (0,))]
