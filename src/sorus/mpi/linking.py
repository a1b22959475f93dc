"""What a compiled program that communicates needs of its host."""

import ctypes
from collections.abc import Sequence

from sorus.errors import ExecutionError, UnsupportedError
from sorus.mpi import job
from sorus.native import mpi_abi


def imports(channels: Sequence[str]) -> dict[str, int]:
    """The addresses of the symbols that a program with these channels is linked to."""
    joined = job.current()
    states = {f"{mpi_abi.SYMBOL}_{name}": joined.channel(name).state for name in channels}
    tables = {mpi_abi.SYMBOL: joined.library, **states}
    return {symbol: ctypes.addressof(table) for symbol, table in tables.items()}


def serve(reason: int, address: int, number: int) -> None:
    """Whatever is rare: a group's first use, a long wait, and the wording of errors."""
    joined = job.current()
    (channel,) = (x for x in list(joined.channels.values()) if ctypes.addressof(x.state) == address)
    if reason == mpi_abi.UNPREPARED:
        joined.prepare(channel)
    elif reason == mpi_abi.STALLED:
        joined.check_peers(channel, number)
    elif reason == mpi_abi.FAILED:
        joined.fail(channel, number)
    elif reason == mpi_abi.TOO_MANY:
        raise UnsupportedError(
            f"{channel} has {number:,} elements, and this MPI library counts to 2**31 - 1: split "
            "the array, or use a library with the large counts of MPI 4"
        )
    else:
        raise ExecutionError(
            f"{channel} is shorter than the {number:,} elements that rank {joined.rank} expects"
        )
