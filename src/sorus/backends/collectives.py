"""The launches of collectives, in the forms that `passes/collectives.py` leaves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sorus import primitives as P
from sorus.backends.lowering import KernelLowering, Transfer
from sorus.ir import dims
from sorus.ir.dtypes import i64
from sorus.ir.graph import Node
from sorus.ir.primitive import Primitive
from sorus.ir.types import TensorType
from sorus.schedule.views import View


def _start(
    lowering: KernelLowering, node: Node, transfer: Transfer, reads: Sequence[View], result: View
) -> View:
    writes = [result, lowering.fresh(TensorType(i64))]
    lowering.launch(node.op.name, lowering.transfer_kernel(transfer), reads, writes)

    def wait() -> None:
        kept = list(dict.fromkeys([*reads, *writes]))
        kernel = lowering.transfer_kernel(Transfer("wait", (), (transfer.kind == "receive",)))
        lowering.launch(f"wait for {node.op.name}", kernel, kept, writes)

    if any(isinstance(user, Node) and user.op is P.wait for user in node.output.users):
        lowering.waits[node.output] = wait
    else:
        wait()
    return result


def _in_group(node: Node, kind: str, *details: Any) -> Transfer:
    return Transfer(kind, tuple(node.attrs["group"]), details)


def _message(node: Node) -> Transfer:
    return Transfer(node.op.name, (node.attrs["peer"],), (node.attrs["tag"],))


def _all_reduce(lowering: KernelLowering, node: Node, x: View) -> View:
    # Coalescing removes the copy if the operand dies here.
    result, transfer = lowering.copied(x), _in_group(node, "all_reduce", node.attrs["op"])
    return _start(lowering, node, transfer, [result], result)


def _broadcast(lowering: KernelLowering, node: Node, x: View) -> View:
    is_root = node.attrs["member"] == node.attrs["root"]
    result = lowering.copied(x) if is_root else lowering.fresh(x.type)
    transfer = _in_group(node, "broadcast", node.attrs["root"])
    return _start(lowering, node, transfer, [result] * is_root, result)


def _all_gather(lowering: KernelLowering, node: Node, x: View) -> View:
    sizes, member = node.attrs["sizes"], node.attrs["member"]
    result = lowering.fresh(node.output.type)
    own = result.sliced(0, dims.total(sizes[:member]), sizes[member])
    # The sizes were checked to be equal, though they may be spelled differently.
    lowering.copy(replace(x, shape=own.shape), own)
    blocks = tuple(size * dims.product(x.shape[1:]) for size in sizes)
    return _start(lowering, node, _in_group(node, "all_gather", (blocks,)), [result], result)


def _swap_blocks(lowering: KernelLowering, node: Node, x: View) -> View:
    transfer = _in_group(node, "swap_blocks", (node.attrs["sent"], node.attrs["received"]))
    reads = [lowering.row_major(x)]
    return _start(lowering, node, transfer, reads, lowering.fresh(node.output.type))


def _send(lowering: KernelLowering, node: Node, x: View) -> None:
    lowering.launch("send", lowering.transfer_kernel(_message(node)), [lowering.row_major(x)], [])


def _receive(lowering: KernelLowering, node: Node) -> View:
    return _start(lowering, node, _message(node), [], lowering.fresh(node.output.type))


def _wait(lowering: KernelLowering, node: Node, x: View) -> View:
    lowering.waits.pop(node.inputs[0])()
    return x


LAUNCHERS: dict[Primitive, Callable[..., View | None]] = {
    P.all_reduce: _all_reduce,
    P.broadcast_from: _broadcast,
    P.all_gather: _all_gather,
    P.swap_blocks: _swap_blocks,
    P.send: _send,
    P.receive: _receive,
    P.wait: _wait,
}
