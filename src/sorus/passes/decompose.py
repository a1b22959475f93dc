"""Bring every node within reach of a backend's kernels."""

from collections.abc import Callable

from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Module, Node, Value
from sorus.primitives import Ops
from sorus.rewrite import node, rewrite, rule


def decompose(module: Module, has_kernel: Callable[[Node], bool]) -> None:
    """Spell out composites that lack a kernel, and widen 16-bit floats that lack one."""

    @rule(node(lambda op: op.decompose is not None))
    def spell_out(ops: Ops, root: Node) -> Value | None:
        assert root.op.decompose is not None
        return None if has_kernel(root) else root.op.decompose(ops, *root.inputs, **root.attrs)

    @rule(node(lambda op: True).where(lambda value: accumulator(value.dtype) != value.dtype))
    def widen(ops: Ops, root: Node) -> Value | None:
        if has_kernel(root):
            return None
        inputs = [ops.cast(value, accumulator(value.dtype)) for value in root.inputs]
        return ops.cast(ops.emit(root.op, *inputs, **root.attrs), root.output.dtype)

    rewrite(module, [spell_out, widen])
