"""NCCL for ranks that are threads, on the streams of `fake_cuda`, with nccl.h's prototypes."""

import collections
import ctypes
import functools
import itertools
import queue
import threading
from ctypes import POINTER, c_int, c_size_t, c_uint64
from types import SimpleNamespace

import numpy as np

_DTYPES = dict(enumerate(["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]))
_OPERATIONS = [np.add, np.multiply, np.maximum, np.minimum]
_PATIENCE = 30


class _UniqueId(ctypes.Structure):
    _fields_ = (("words", c_uint64 * 16),)


_PROTOTYPES = {
    "ncclGetUniqueId": [POINTER(_UniqueId)],
    "ncclCommInitRank": [POINTER(c_uint64), c_int, _UniqueId, c_int],
    "ncclAllReduce": [c_uint64, c_uint64, c_size_t, c_int, c_int, c_uint64, c_uint64],
    "ncclBroadcast": [c_uint64, c_uint64, c_size_t, c_int, c_int, c_uint64, c_uint64],
    "ncclAllGather": [c_uint64, c_uint64, c_size_t, c_int, c_uint64, c_uint64],
    "ncclSend": [c_uint64, c_size_t, c_int, c_int, c_uint64, c_uint64],
    "ncclRecv": [c_uint64, c_size_t, c_int, c_int, c_uint64, c_uint64],
    "ncclGroupStart": [],
    "ncclGroupEnd": [],
    "ncclGetErrorString": [c_int],
}


class Nccl:
    def __init__(self, driver):
        self.driver, self.calls = driver, collections.Counter()
        self._numbers, self._communicators, self._boxes = itertools.count(1), {}, {}
        self._thread, self._callbacks = threading.local(), []

    def library(self):
        """Bare function pointers, whose caller must declare the types."""
        functions = {}
        for name, parameters in _PROTOTYPES.items():
            callback = ctypes.CFUNCTYPE(c_int, *parameters)(functools.partial(self._call, name))
            self._callbacks.append(callback)
            functions[name] = ctypes.cast(callback, ctypes.CFUNCTYPE(c_int))
        return SimpleNamespace(**functions)

    def _call(self, name, *arguments):
        self.calls[name] += 1
        try:
            getattr(self, name)(*arguments)
        except Exception as error:
            self.driver.violations.append(f"{name}: {error!r}")
        return 0

    def ncclGetUniqueId(self, out):
        # With zero bytes inside, as a real one has.
        out[0].words[15] = next(self._numbers)

    def ncclCommInitRank(self, out, size, unique, rank):
        assert unique.words[15] and 0 <= rank < size
        out[0] = handle = next(self._numbers)
        self._communicators[handle] = unique.words[15], rank, size, self.driver.stack[-1]

    def ncclGroupStart(self):
        self._thread.group = []

    def ncclGroupEnd(self):
        for stream, work in vars(self._thread).pop("group"):
            stream.work.append(work)

    def _queue(self, communicator, stream, work, *, needs_group=False):
        """`work(rank, size, mailbox)`."""
        unique, rank, size, context = self._communicators[communicator]
        assert context == self.driver.stack[-1]

        def mailbox(source, target):
            return self._boxes.setdefault((unique, source, target), queue.Queue())

        stream, work = self.driver.stream(stream), functools.partial(work, rank, size, mailbox)
        if hasattr(self._thread, "group"):
            self._thread.group.append((stream, work))
        else:
            assert not needs_group, "it would block the stream until the peer's call"
            stream.work.append(work)

    def _array(self, address, count, dtype):
        nbytes = count * np.dtype(_DTYPES[dtype]).itemsize
        self.driver.check_range(address, nbytes)
        return np.frombuffer((ctypes.c_char * nbytes).from_address(address), _DTYPES[dtype])

    def _collective(self, combine, source, target, count, dtype, *where):
        def work(rank, size, mailbox):
            for peer in range(size):
                mailbox(rank, peer).put(self._array(source, count, dtype).copy())
            parts = [mailbox(peer, rank).get(timeout=_PATIENCE) for peer in range(size)]
            assert {(x.size, x.dtype) for x in parts} == {(count, np.dtype(_DTYPES[dtype]))}
            result = combine(parts)
            self._array(target, result.size, dtype)[:] = result

        self._queue(*where, work)

    def ncclAllReduce(self, source, target, count, dtype, op, *where):
        combine = functools.partial(functools.reduce, _OPERATIONS[op])
        self._collective(combine, source, target, count, dtype, *where)

    def ncclBroadcast(self, source, target, count, dtype, root, *where):
        self._collective(lambda parts: parts[root], source, target, count, dtype, *where)

    def ncclAllGather(self, source, target, count, dtype, *where):
        self._collective(np.concatenate, source, target, count, dtype, *where)

    def ncclSend(self, source, count, dtype, peer, *where):
        def work(rank, size, mailbox):
            mailbox(rank, peer).put(self._array(source, count, dtype).copy())

        self._queue(*where, work, needs_group=True)

    def ncclRecv(self, target, count, dtype, peer, *where):
        def work(rank, size, mailbox):
            data = mailbox(peer, rank).get(timeout=_PATIENCE)
            assert data.size == count
            self._array(target, count, dtype)[:] = data

        self._queue(*where, work, needs_group=True)

    def ncclGetErrorString(self, result):
        raise AssertionError("nothing fails here")
