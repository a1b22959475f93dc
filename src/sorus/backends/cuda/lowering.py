"""From nodes to launches of Triton kernels."""

from collections.abc import Callable, Sequence

from sorus import primitives as P
from sorus.backends.cuda.kernels.loops import Loops
from sorus.backends.cuda.loop_launches import launch_loops
from sorus.backends.lowering import KernelLowering
from sorus.errors import UnsupportedError
from sorus.ir.dims import Shape
from sorus.ir.graph import Node
from sorus.schedule.formula import Formula
from sorus.schedule.views import View


class CudaLowering(KernelLowering):
    def __init__(self, launcher_of: Callable[[Node], Callable[..., object]], tf32: bool) -> None:
        super().__init__(launcher_of)
        #: Whether products of float32 may round their operands to 10 bits, for the tensor cores.
        self.tf32 = tf32

    def launch_kernels(self, node: Node, *inputs: View) -> Sequence[View]:
        for member in node.regions[0] if node.op is P.fused else [node]:
            if member.op.is_foreign:
                problem = "an operator from sorus.extend has a kernel only for the CPU"
                raise UnsupportedError(member.blame(f'{problem}: use device="cpu"'))
        return super().launch_kernels(node, *inputs)

    def copy_kernel(self, view: View) -> Loops:
        return Loops(Formula.copy(view.dtype))

    def launch_formula(
        self,
        name: str,
        formula: Formula,
        axes: tuple[int, ...],
        reads: Sequence[View],
        writes: Sequence[View],
        domain: Shape,
    ) -> None:
        launch_loops(self, name, Loops(formula, axes), reads, writes, domain)
