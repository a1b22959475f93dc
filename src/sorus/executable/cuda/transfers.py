"""What passes between the GPUs of a job's ranks.

Collectives run on a second stream, beside the kernels. A message from one rank to another goes
through the host and MPI: NCCL's have no tags, and its sender would wait for the receiver.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from sorus.errors import ExecutionError
from sorus.executable.cuda import dlpack
from sorus.executable.cuda.arrays import downloaded
from sorus.executable.cuda.device import Device
from sorus.executable.cuda.nccl import NcclGroup, starts_of
from sorus.executable.cuda.plan import Transfer
from sorus.mpi import peers, world

_COMBINERS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class Group(Protocol):
    """Sizes are in bytes, but for a `count`. All but the swap work in place."""

    def all_reduce(self, address: int, count: int, dtype: str, op: str) -> None: ...

    def broadcast(self, address: int, nbytes: int, root: int) -> None: ...

    def all_gather(self, address: int, blocks: Sequence[int]) -> None: ...

    def swap_blocks(
        self, source: int, sent: Sequence[int], destination: int, received: Sequence[int]
    ) -> None: ...


class Transfers:
    """Those of one device. A group's communicator is made when its members first meet."""

    def __init__(self, device: Device) -> None:
        self._device, self._stream = device, device.new_stream()
        self._groups: dict[tuple[int, ...], Group] = {}
        self._lock = threading.Lock()

    def start(self, transfer: Transfer, arguments: Sequence[Any]) -> object:
        """Returns the mark of its end."""
        device = self._device
        if transfer.kind == "send":
            address, nbytes = arguments
            data = downloaded(device, address, [nbytes], np.uint8)
            peers.OverMpi().send(data, *transfer.peers, *transfer.details)
        elif transfer.kind == "receive":
            self._receive(*arguments, *transfer.peers, *transfer.details)
        else:
            with self._lock:
                group = self._group(tuple(transfer.peers))
                device.order(device.stream, self._stream)
                getattr(group, transfer.kind)(*arguments, *transfer.details)
                return device.mark(self._stream)
        return None

    def _receive(self, address: int, nbytes: int, peer: int, tag: int) -> None:
        data = peers.OverMpi().receive(peer, tag)
        if data.size != nbytes:
            raise ExecutionError(
                f"rank {peer} sent {data.size:,} bytes with the tag {tag}, and {nbytes:,} were "
                "expected: the ranks disagree about a shape or dtype"
            )
        self._device.upload(address, data)

    def _group(self, ranks: tuple[int, ...]) -> Group:
        if ranks not in self._groups:
            member, exchange = (
                ranks.index(world.rank()),
                functools.partial(peers.gather, group=ranks),
            )
            if self._device.dlpack_device[0] == dlpack.CUDA:
                self._groups[ranks] = NcclGroup(member, len(ranks), exchange, self._stream)
            else:
                self._groups[ranks] = _HostGroup(member, exchange, self._device)
        return self._groups[ranks]


@functools.cache
def transfers_of(device: Device) -> Transfers:
    return Transfers(device)


class _HostGroup:
    """The interpreter's `Group`: each member shows the others its operand."""

    def __init__(self, member: int, exchange: Callable[[Any], list[Any]], device: Device) -> None:
        self._member, self._exchange, self._device = member, exchange, device

    def _bytes(self, address: int, nbytes: int) -> Any:
        return downloaded(self._device, address, [nbytes], np.uint8)

    def all_reduce(self, address: int, count: int, dtype: str, op: str) -> None:
        parts = self._exchange(downloaded(self._device, address, [count], dtype))
        with np.errstate(all="ignore"):
            self._device.upload(address, functools.reduce(_COMBINERS[op], parts).view(np.uint8))

    def broadcast(self, address: int, nbytes: int, root: int) -> None:
        self._device.upload(address, self._exchange(self._bytes(address, nbytes))[root])

    def all_gather(self, address: int, blocks: Sequence[int]) -> None:
        own = self._bytes(*list(starts_of(address, blocks))[self._member])
        self._device.upload(address, np.concatenate(self._exchange(own)))

    def swap_blocks(
        self, source: int, sent: Sequence[int], destination: int, received: Sequence[int]
    ) -> None:
        offers = self._exchange([self._bytes(*block) for block in starts_of(source, sent)])
        blocks = [offer[self._member] for offer in offers]
        if [block.size for block in blocks] != list(received):
            raise ExecutionError("the ranks disagree about the sizes of the blocks that they swap")
        self._device.upload(destination, np.concatenate(blocks))
