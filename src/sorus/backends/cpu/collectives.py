"""The kernel that calls MPI for each kind of transfer."""

from collections.abc import Callable

from sorus.backends.cpu.invocation import Kernel
from sorus.backends.cpu.kernels import transfers
from sorus.backends.lowering import Transfer
from sorus.native.mpi_abi import channel_name
from sorus.schedule.steps import Schedule

_IN_GROUPS: dict[str, Callable[..., Kernel]] = {
    "all_reduce": transfers.Iallreduce,
    "broadcast": transfers.Ibcast,
    "all_gather": transfers.Iallgatherv,
    "swap_blocks": transfers.Ialltoallv,
}


def channels_of(schedule: Schedule) -> list[str]:
    kernels = (step.kernel for step in schedule.launches())
    return sorted({kernel.channel for kernel in kernels if isinstance(kernel, transfers.Start)})


def kernel_for(transfer: Transfer) -> Kernel:
    kind, peers, details = transfer
    if kind in _IN_GROUPS:
        return _IN_GROUPS[kind](channel_name("group", *peers), *details)
    if kind == "wait":
        return transfers.Wait(*details)
    kernel, end = (transfers.Isend, "to") if kind == "send" else (transfers.Irecv, "from")
    return kernel(channel_name(end, *peers, *details), *peers, *details)
