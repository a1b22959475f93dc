"""The few functions of NCCL that collectives need, as nccl.h declares them."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from sorus.errors import ExecutionError, UnsupportedError


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


#: A call ends with the communicator and the stream.
_WHERE = c_void_p, c_void_p
_SIGNATURES = {
    "ncclGetUniqueId": (POINTER(_UniqueId),),
    "ncclCommInitRank": (POINTER(c_void_p), c_int, _UniqueId, c_int),
    "ncclAllReduce": (c_void_p, c_void_p, c_size_t, c_int, c_int, *_WHERE),
    "ncclBroadcast": (c_void_p, c_void_p, c_size_t, c_int, c_int, *_WHERE),
    "ncclAllGather": (c_void_p, c_void_p, c_size_t, c_int, *_WHERE),
    "ncclSend": (c_void_p, c_size_t, c_int, c_int, *_WHERE),
    "ncclRecv": (c_void_p, c_size_t, c_int, c_int, *_WHERE),
    "ncclGroupStart": (),
    "ncclGroupEnd": (),
    "ncclGetErrorString": (c_int,),
}
#: `ncclDataType_t` and `ncclRedOp_t`.
_DTYPES = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float32": 7,
    "float64": 8,
}
_OPERATIONS = {"sum": 0, "prod": 1, "max": 2, "min": 3}
_BYTE = _DTYPES["uint8"]


def _open() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("nccl").abs_path or "libnccl.so.2")
    except (RuntimeError, OSError) as error:
        raise UnsupportedError(
            "collectives on GPUs need NCCL: pip install nvidia-nccl-cu13"
        ) from error


@functools.cache
def library() -> Any:
    opened = _open()
    for name, parameters in _SIGNATURES.items():
        getattr(opened, name).argtypes = parameters
    opened.ncclGetErrorString.restype = c_char_p
    return opened


def _call(name: str, *arguments: Any) -> None:
    if result := getattr(library(), name)(*arguments):
        meaning = library().ncclGetErrorString(result).decode()
        raise ExecutionError(f"{name} failed: {meaning}. NCCL_DEBUG=WARN shows more")


@contextlib.contextmanager
def _at_once() -> Iterator[None]:
    _call("ncclGroupStart")
    try:
        yield
    finally:
        _call("ncclGroupEnd")


def starts_of(address: int, blocks: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The address and the size of each block."""
    return zip(itertools.accumulate(blocks, initial=address), blocks, strict=False)


class NcclGroup:
    """A `transfers.Group`. All members know each size, so all skip the same empty blocks."""

    def __init__(
        self, member: int, members: int, exchange: Callable[[Any], list[Any]], stream: int | None
    ) -> None:
        own, communicator = _UniqueId(), c_void_p()
        if member == 0:
            _call("ncclGetUniqueId", own)
        shared = _UniqueId.from_buffer_copy(exchange(bytearray(own))[0])
        _call("ncclCommInitRank", communicator, members, shared, member)
        self._member, self._where = member, (communicator, stream)

    def all_reduce(self, address: int, count: int, dtype: str, op: str) -> None:
        if count:
            kinds = _DTYPES[dtype], _OPERATIONS[op]
            _call("ncclAllReduce", address, address, count, *kinds, *self._where)

    def broadcast(self, address: int, nbytes: int, root: int) -> None:
        if nbytes:
            _call("ncclBroadcast", address, address, nbytes, _BYTE, root, *self._where)

    def all_gather(self, address: int, blocks: Sequence[int]) -> None:
        if blocks[0] and len(set(blocks)) == 1:
            own = address + self._member * blocks[0]
            _call("ncclAllGather", own, address, blocks[0], _BYTE, *self._where)
            return
        with _at_once():
            for root, (start, nbytes) in enumerate(starts_of(address, blocks)):
                self.broadcast(start, nbytes, root)

    def swap_blocks(
        self, source: int, sent: Sequence[int], destination: int, received: Sequence[int]
    ) -> None:
        sides = ("ncclSend", source, sent), ("ncclRecv", destination, received)
        with _at_once():
            for name, address, blocks in sides:
                for peer, (start, nbytes) in enumerate(starts_of(address, blocks)):
                    if nbytes:
                        _call(name, start, nbytes, _BYTE, peer, *self._where)
