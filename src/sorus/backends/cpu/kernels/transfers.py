"""The launches that call MPI. Operands are row-major, and a start's last is its *ticket*: a word
for the address of the transfer, which `Wait` reads."""

import abc
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.runtime import libc, transfers
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.schedule.views import View

_Arguments = Sequence[kl.Index | kl.Ptr]


@dataclass(frozen=True)
class Start(Kernel):
    channel: str

    @abc.abstractmethod
    def arguments(self, call: Invocation, data: View, transfer: kl.Record) -> _Arguments:
        """Those before the communicator, of the MPI function that the class is named for."""

    def extra_bytes(self, data: View) -> Dim:
        return 0

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        data, context = (*reads, *writes)[0], call.context.base
        channel = transfers.channel_named(self.channel)
        most = call.size(dims.maximum(*(view.size for view in (*reads, *writes))))
        address = transfers.begin(context, channel.base, most, call.size(self.extra_bytes(data)))
        with kl.when(address != 0):
            transfer = transfers.transfer_at(address)
            arguments = *self.arguments(call, data, transfer), channel["communicator"]
            error = transfers.call(type(self).__name__, *arguments, transfer.at("request"))
            if writes:
                call.pointers[-1][0] = address
            transfers.post(context, transfer.base, error)


def _bits_of(data: View) -> kl.Val:
    """The datatype in which elements travel when nothing is computed on them."""
    return transfers.library()[f"u{data.dtype.itemsize}"]


@dataclass(frozen=True)
class Iallreduce(Start):
    op: str

    def arguments(self, call: Invocation, data: View, transfer: kl.Record) -> _Arguments:
        mpi, count = transfers.library(), call.size(data.size)
        return mpi["in_place"], call.pointers[0], count, mpi[data.dtype.str[1:]], mpi[self.op]


@dataclass(frozen=True)
class Ibcast(Start):
    root: int

    def arguments(self, call: Invocation, data: View, transfer: kl.Record) -> _Arguments:
        return call.pointers[0], call.size(data.size), _bits_of(data), self.root


@dataclass(frozen=True)
class _InBlocks(Start):
    #: For each operand, the number of elements of each member.
    blocks: tuple[Shape, ...]

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols_of(itertools.chain(*self.blocks))

    def extra_bytes(self, data: View) -> Dim:
        return 2 * 8 * sum(map(len, self.blocks))

    def arrays(self, call: Invocation, transfer: kl.Record) -> list[kl.Ptr]:
        """The counts and the displacements of each operand, which must last as long as the call."""
        start, members = transfers.extra_of(transfer), len(self.blocks[0])
        words: list[kl.Index] = []
        for sizes in self.blocks:
            counts = [call.size(size) for size in sizes]
            words += [*counts, *itertools.accumulate(counts[:-1], initial=0)]
        for index, word in enumerate(words):
            start.of(kl.i64)[index] = word
        width = transfers.narrow(start.of(kl.i64), len(words))
        return [start + first * width for first in range(0, len(words), members)]


class Iallgatherv(_InBlocks):
    def arguments(self, call: Invocation, data: View, transfer: kl.Record) -> _Arguments:
        bits, in_place = _bits_of(data), transfers.library()["in_place"]
        return in_place, 0, bits, call.pointers[0], *self.arrays(call, transfer), bits


class Ialltoallv(_InBlocks):
    def arguments(self, call: Invocation, data: View, transfer: kl.Record) -> _Arguments:
        bits, arrays = _bits_of(data), self.arrays(call, transfer)
        return call.pointers[0], *arrays[:2], bits, call.pointers[1], *arrays[2:], bits


@dataclass(frozen=True)
class Irecv(Start):
    peer: int
    tag: int

    def arguments(self, call: Invocation, data: View, transfer: kl.Record) -> _Arguments:
        return call.pointers[0], call.size(data.size), _bits_of(data), self.peer, self.tag


@dataclass(frozen=True)
class Isend(Start):
    """It sends a copy that no call owns. No point of a program is known to come after the peer's
    receive, so a wait for the operand's own memory could deadlock wherever it stood."""

    peer: int
    tag: int

    def extra_bytes(self, data: View) -> Dim:
        return data.size * data.dtype.itemsize

    def arguments(self, call: Invocation, data: View, transfer: kl.Record) -> _Arguments:
        copy, transfer["owner"] = transfers.extra_of(transfer), 0
        libc.memcpy(copy.address(), call.pointers[0].address(), call.size(self.extra_bytes(data)))
        return copy, call.size(data.size), _bits_of(data), self.peer, self.tag


@dataclass(frozen=True)
class Wait(Kernel):
    """It has the operands of the start, which keeps their memory for the transfer until now."""

    checks_count: bool

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        expected = call.size(writes[0].size) if self.checks_count else -1
        transfer = kl.pointer_at(call.pointers[-1][0])
        transfers.wait(call.context.base, transfer, _bits_of(writes[0]), expected)
