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

    @rule(node(lambda op: True).where(_is_narrow))
    def widen(ops: Ops, root: Node) -> Value | None:
        return None if has_kernel(root) else _widened(ops, root)[0]

    rewrite(module, [spell_out, widen])
    # Rules see only nodes with one result.
    for root in [each for each in module.walk() if len(each.outputs) > 1]:
        if all(map(_is_narrow, root.outputs)) and not has_kernel(root):
            assert root.graph is not None
            results = _widened(Ops(root.graph, root, root.origin), root)
            for old, new in zip(root.outputs, results, strict=True):
                old.replace_with(new)
            root.erase()


def _is_narrow(value: Value) -> bool:
    return accumulator(value.dtype) != value.dtype


def _widened(ops: Ops, root: Node) -> list[Value]:
    inputs = [ops.cast(value, accumulator(value.dtype)) for value in root.inputs]
    results = ops.emit_all(root.op, inputs, root.attrs)
    return [ops.cast(new, old.dtype) for old, new in zip(root.outputs, results, strict=True)]
