"""The launches of collectives, in the forms that `passes/collectives.py` leaves."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sorus import primitives as P
from sorus.backends.cpu.kernels import transfers
from sorus.backends.cpu.lowering import CpuLowering
from sorus.ir import dims
from sorus.ir.dtypes import i64
from sorus.ir.graph import Node
from sorus.ir.primitive import Primitive
from sorus.ir.types import TensorType
from sorus.native.mpi_abi import channel_name
from sorus.schedule.steps import Schedule
from sorus.schedule.views import View


def channels_of(schedule: Schedule) -> list[str]:
    kernels = (step.kernel for step in schedule.launches())
    return sorted({kernel.channel for kernel in kernels if isinstance(kernel, transfers.Start)})


def _start(
    lowering: CpuLowering, node: Node, kernel: transfers.Start, reads: Sequence[View], result: View
) -> View:
    writes = [result, lowering.fresh(TensorType(i64))]
    lowering.launch(node.op.name, kernel, reads, writes)

    def wait() -> None:
        kept = list(dict.fromkeys([*reads, *writes]))
        lowering.launch(f"wait for {node.op.name}", transfers.Wait(not node.inputs), kept, writes)

    if any(isinstance(user, Node) and user.op is P.wait for user in node.output.users):
        lowering.waits[node.output] = wait
    else:
        wait()
    return result


def _group_of(node: Node) -> str:
    return channel_name("group", *node.attrs["group"])


def _all_reduce(lowering: CpuLowering, node: Node, x: View) -> View:
    # Coalescing removes the copy if the operand dies here.
    result, kernel = lowering.copied(x), transfers.Iallreduce(_group_of(node), node.attrs["op"])
    return _start(lowering, node, kernel, [result], result)


def _broadcast(lowering: CpuLowering, node: Node, x: View) -> View:
    is_root = node.attrs["member"] == node.attrs["root"]
    result = lowering.copied(x) if is_root else lowering.fresh(x.type)
    kernel = transfers.Ibcast(_group_of(node), node.attrs["root"])
    return _start(lowering, node, kernel, [result] * is_root, result)


def _all_gather(lowering: CpuLowering, node: Node, x: View) -> View:
    sizes, member, result = (
        node.attrs["sizes"],
        node.attrs["member"],
        lowering.fresh(node.output.type),
    )
    own = result.sliced(0, dims.total(sizes[:member]), sizes[member])
    # The sizes were checked to be equal, though they may be spelled differently.
    lowering.copy(replace(x, shape=own.shape), own)
    blocks = tuple(size * dims.product(x.shape[1:]) for size in sizes)
    kernel = transfers.Iallgatherv(_group_of(node), (blocks,))
    return _start(lowering, node, kernel, [result], result)


def _swap_blocks(lowering: CpuLowering, node: Node, x: View) -> View:
    kernel = transfers.Ialltoallv(_group_of(node), (node.attrs["sent"], node.attrs["received"]))
    return _start(lowering, node, kernel, [lowering.row_major(x)], lowering.fresh(node.output.type))


def _send(lowering: CpuLowering, node: Node, x: View) -> None:
    ends = node.attrs["peer"], node.attrs["tag"]
    kernel = transfers.Isend(channel_name("to", *ends), *ends)
    lowering.launch("send", kernel, [lowering.row_major(x)], [])


def _receive(lowering: CpuLowering, node: Node) -> View:
    ends = node.attrs["peer"], node.attrs["tag"]
    kernel = transfers.Irecv(channel_name("from", *ends), *ends)
    return _start(lowering, node, kernel, [], lowering.fresh(node.output.type))


def _wait(lowering: CpuLowering, node: Node, x: View) -> View:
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
