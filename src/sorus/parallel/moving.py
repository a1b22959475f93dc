"""Moving an array's elements between ranks, outside compiled code."""

import contextlib
import itertools
import math
import mmap
import os
import zlib
from collections.abc import Sequence

import numpy as np

from sorus.errors import ExecutionError, InternalError
from sorus.ir.dtypes import Array, DType
from sorus.mpi import world
from sorus.sharding import boxes
from sorus.sharding.boxes import Box
from sorus.sharding.regions import Region, shape_of

#: The most that is copied, sent or received at a time.
BUFFER_BYTES = 1 << 20
_SMALLEST_MAPPING = 1 << 15


def zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    """In pages of their own, which go back to the system with the array. `malloc` would keep
    anything up to 32 MiB for itself."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _SMALLEST_MAPPING:
        return np.zeros(shape, dtype)
    try:
        memory = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise ExecutionError(f"can't take {nbytes:,} bytes of memory: {error.strerror}") from None
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def moved(local: Array, old: Sequence[Region], new: Sequence[Region]) -> Array:
    """This rank's part of `new`, given its part of `old`. All ranks call this together."""
    rank, size = world.rank(), world.size()
    sent, received = _transfers(old, new, rank, BUFFER_BYTES // local.itemsize)
    result = zeros(shape_of(new[rank]), local.dtype)
    boxes.copy_shared(local, old[rank], result, new[rank])
    splits = zlib.crc32(repr((tuple(old), tuple(new))).encode())
    world.agree("which distributed array to move", f"{local.dtype} in the splits {splits:08x}")
    # Both ends of a message reach it at the same shift and position, so none waits for ever.
    for shift in range(1, size):
        target, source = (rank + shift) % size, (rank - shift) % size
        for outgoing, incoming in itertools.zip_longest(sent[target], received[source]):
            message = None if outgoing is None else local[boxes.index_in(old[rank], outgoing)]
            part = None if incoming is None else np.empty(boxes.extent(incoming), local.dtype)
            exchange(message, target, part, source)
            if incoming is not None:
                result[boxes.index_in(new[rank], incoming)] = part
    return result


def exchange(outgoing: Array | None, target: int, incoming: Array | None, source: int) -> None:
    """Send one array while another, which must be row-major, is received."""
    peers, requests = world.communicator(), []
    if incoming is not None:
        requests.append(peers.Irecv(boxes.bytes_of(incoming), source))
    if outgoing is not None:
        requests.append(peers.Isend(boxes.bytes_of(outgoing), target))
    # MPI's own wait spins, and would keep a peer that shares this core from running.
    for request in requests:
        while not request.Test():
            os.sched_yield()


def _transfers(
    old: Sequence[Region], new: Sequence[Region], rank: int, most: int
) -> tuple[list[list[Box]], list[list[Box]]]:
    """What `rank` sends to each rank, and what it receives from each."""
    size = len(old)
    sent: list[list[Box]] = [[] for _ in old]
    received: list[list[Box]] = [[] for _ in old]
    for cell, holders in boxes.cells([*old, *new]):
        sources = [i for i in holders if i < size]
        if not sources:
            raise InternalError(f"no rank holds the part {cell} of a distributed array")
        for target in {i - size for i in holders if i >= size}.difference(sources):
            source = sources[target % len(sources)]
            if source == rank:
                sent[target] += boxes.boxes(cell, most)
            if target == rank:
                received[source] += boxes.boxes(cell, most)
    return sent, received
