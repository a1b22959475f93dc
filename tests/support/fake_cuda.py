"""A libcuda for the real cuda-bindings to load, with prototypes as cuda.h has them.

It checks each call against the driver's documented rules. Streams are as lazy as those rules
allow: work runs only when something that waits for it is asked about, so a missing event gives a
wrong result. Kernels run in Triton's interpreter.
"""

import collections
import contextlib
import ctypes
import ctypes.util
import functools
import itertools
import json
import pathlib
import subprocess
import tempfile
import threading
import traceback
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from sorus.executable.cuda import cubins, devices
from sorus.executable.cuda.plan import Kernel
from support import toolchains

_SHIM = """
static void *(*find)(const char *);
void fake_connect(void *(*given)(const char *)) { find = given; }
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = find(name);
    return 0;
}
/* For other libraries that look for a GPU. */
int cuInit(unsigned flags) { return 100; }
"""
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NOT_READY = 1, 2, 100, 600
LEGACY_STREAM = 1
#: More than a block gets unless it asks.
SHARED_BYTES = 60_000
_HANDLE, _OUT, _INT_OUT = c_uint64, POINTER(c_uint64), POINTER(c_int)
_MAGIC = b"not a cubin"


class _NodeParameters(ctypes.Structure):
    _fields_ = (
        ("func", _HANDLE),
        ("shape", c_uint * 6),
        ("shared", c_uint),
        ("parameters", POINTER(_OUT)),
        ("extra", c_uint64),
        ("kern", _HANDLE),
        ("ctx", _HANDLE),
    )


_callbacks, _active = {}, []


def _api(*parameters, needs_context=True):
    def register(method):
        def call(*arguments):
            if not _active:
                return NO_DEVICE
            try:
                assert not needs_context or _active[0].stack, "the thread has no context"
                _active[0].calls[method.__name__] += 1
                return method(_active[0], *arguments) or 0
            except Exception:
                _active[0].violations.append(traceback.format_exc())
                return INVALID_VALUE

        _callbacks[method.__name__.encode()] = ctypes.CFUNCTYPE(c_int, *parameters)(call)
        return method

    return register


@ctypes.CFUNCTYPE(c_int, c_int, POINTER(c_char_p))
def _error_string(error, text):
    text[0] = b"no CUDA-capable device is detected" if error == NO_DEVICE else b"an error"
    return 0


_callbacks[b"cuGetErrorString"] = _error_string


@functools.cache
def _install():
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a real libcuda, and a process can load only one")
    toolchains.require("cc")
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-xc", "-"]
        subprocess.run(command, input=_SHIM, text=True, check=True)
        shim = ctypes.CDLL(path)
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, c_char_p)(
        lambda name: ctypes.cast(_callbacks.get(name), ctypes.c_void_p).value
    )
    shim.fake_connect(find)
    return shim, find


def _as_json(kernel, architecture):
    needs = SimpleNamespace(num_warps=kernel.warps, shared=SHARED_BYTES)
    return SimpleNamespace(kernel=_MAGIC + json.dumps(kernel).encode() + b"\0", metadata=needs)


@contextlib.contextmanager
def installed(*, compiles=False, **hardware):
    """Give it a cache of its own unless it `compiles`, since its cubins are then only text."""
    _install()
    fake = Driver(**hardware)
    with (
        mock.patch.dict(devices._opened, clear=True),
        mock.patch.object(devices, "_starters", []),
        mock.patch.object(
            cubins, "compile_kernel", cubins.compile_kernel if compiles else _as_json
        ),
    ):
        _active.append(fake)
        try:
            yield fake
        finally:
            _active.clear()
            assert not fake.violations, "\n".join(fake.violations)
    assert not fake.stack, "a context was left on the thread"


class Stream:
    def __init__(self, context):
        self.context, self.work, self.done = context, collections.deque(), 0
        self._lock = threading.RLock()

    def run_until(self, count):
        while self.done < count:
            with self._lock:
                if self.done < count:
                    self.work[0]()
                    self.work.popleft()
                    self.done += 1

    def end(self):
        """A function that waits for what is queued now."""
        return functools.partial(self.run_until, self.done + len(self.work))


class Driver:
    def __init__(self, gpus=1, version=13_000, capability=(8, 0), memory=1 << 30, shared=99 << 10):
        self.gpus, self.version, self.capacity = gpus, version, memory
        self.attributes = {75: capability[0], 76: capability[1], 97: shared}
        self.calls, self.violations = collections.Counter(), []
        self.objects, self.memory, self.pinned = {}, {}, {}
        #: While true, no work ends.
        self.is_stuck = False
        self._handles, self._threads = itertools.count(1000), threading.local()
        self._legacy = [Stream(context) for context in range(1, gpus + 1)]
        self._is_started = False

    @property
    def stack(self):
        return vars(self._threads).setdefault("stack", [])

    def live(self, kind):
        return [x for x in list(self.objects.values()) if getattr(x, "kind", None) == kind]

    def _new(self, out, kind, **fields):
        out[0] = handle = next(self._handles)
        self.objects[handle] = SimpleNamespace(kind=kind, context=self.stack[-1], **fields)

    def _get(self, handle, kind):
        found = self.objects[handle]
        assert found.kind == kind and found.context == self.stack[-1]
        return found

    def stream(self, handle):
        assert handle, "stream 0 means another stream if the bindings are set to per-thread ones"
        is_legacy = handle == LEGACY_STREAM
        return self._legacy[self.stack[-1] - 1] if is_legacy else self._get(handle, "stream").queue

    def check_range(self, address, nbytes, blocks=None):
        blocks = list((self.memory if blocks is None else blocks).items())
        assert nbytes > 0
        assert any(at <= address <= at + x.size - nbytes for at, x in blocks), "not its memory"

    def _streams(self):
        queues = [*self._legacy, *(x.queue for x in self.live("stream"))]
        return [queue for queue in queues if queue.context == self.stack[-1]]

    @_api(_INT_OUT, needs_context=False)
    def cuDriverGetVersion(self, out):
        out[0] = self.version

    @_api(c_uint, needs_context=False)
    def cuInit(self, flags):
        assert flags == 0
        self._is_started = True
        return 0 if self.gpus else NO_DEVICE

    @_api(_INT_OUT, needs_context=False)
    def cuDeviceGetCount(self, out):
        assert self._is_started
        out[0] = self.gpus

    @_api(_INT_OUT, c_int, needs_context=False)
    def cuDeviceGet(self, out, ordinal):
        out[0] = range(self.gpus)[ordinal]

    @_api(_INT_OUT, c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, out, attribute, device):
        out[0] = self.attributes[attribute]

    @_api(_OUT, c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, out, device):
        out[0] = device + 1

    @_api(_HANDLE, needs_context=False)
    def cuCtxPushCurrent(self, context):
        assert 1 <= context <= self.gpus
        self.stack.append(context)

    @_api(_OUT)
    def cuCtxPopCurrent(self, out):
        out[0] = self.stack.pop()

    @_api()
    def cuCtxSynchronize(self):
        for stream in self._streams():
            stream.end()()

    @_api(_OUT, c_uint)
    def cuStreamCreate(self, out, flags):
        assert flags == 1, "a blocking stream would wait for the legacy one"
        self._new(out, "stream", queue=Stream(self.stack[-1]))

    @_api(_OUT, c_uint)
    def cuEventCreate(self, out, flags):
        self._new(out, "event", wait=lambda: None, is_timed=not flags & 2, asked=0)

    @_api(_HANDLE)
    def cuEventDestroy(self, event):
        self._get(event, "event")
        del self.objects[event]

    @_api(_HANDLE, _HANDLE)
    def cuEventRecord(self, event, stream):
        vars(self._get(event, "event")).update(wait=self.stream(stream).end(), asked=0)

    @_api(_HANDLE)
    def cuEventQuery(self, handle):
        event = self._get(handle, "event")
        event.asked += 1
        return NOT_READY if event.asked == 1 or self.is_stuck else event.wait()

    @_api(POINTER(c_float), _HANDLE, _HANDLE)
    def cuEventElapsedTime(self, out, start, end):
        assert self._get(start, "event").is_timed and self._get(end, "event").is_timed
        assert self._get(end, "event").asked > 1
        out[0] = 0.5

    @_api(_HANDLE, _HANDLE, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        assert flags == 0
        self.stream(stream).work.append(self.objects[event].wait)

    def _allocate(self, out, nbytes, blocks):
        assert nbytes > 0
        whole = np.full(nbytes + 256, 0xFF, np.uint8)
        block = whole[-whole.ctypes.data % 256 :][:nbytes]
        out[0] = block.ctypes.data
        blocks[out[0]] = block

    @_api(_OUT, c_size_t)
    def cuMemAlloc(self, out, nbytes):
        if nbytes + sum(x.size for x in list(self.memory.values())) > self.capacity:
            return OUT_OF_MEMORY
        return self._allocate(out, nbytes, self.memory)

    @_api(_OUT, c_size_t, c_uint)
    def cuMemHostAlloc(self, out, nbytes, flags):
        self._allocate(out, nbytes, self.pinned)

    @_api(c_uint64)
    def cuMemFree(self, address):
        assert not any(stream.work for stream in self._streams()), "queued work may use it"
        del self.memory[address]

    def _copy(self, destination, source, nbytes, stream, blocks):
        def copy():
            for address, kind in zip((destination, source), blocks, strict=True):
                self.check_range(address, nbytes, kind)
            assert abs(destination - source) >= nbytes
            ctypes.memmove(destination, source, nbytes)

        self.stream(stream).work.append(copy)

    @_api(c_uint64, c_uint64, c_size_t, _HANDLE)
    def cuMemcpyHtoDAsync(self, *arguments):
        self._copy(*arguments, (self.memory, self.pinned))

    @_api(c_uint64, c_uint64, c_size_t, _HANDLE)
    def cuMemcpyDtoHAsync(self, *arguments):
        self._copy(*arguments, (self.pinned, self.memory))

    @_api(c_uint64, c_uint64, c_size_t, _HANDLE)
    def cuMemcpyDtoDAsync(self, *arguments):
        self._copy(*arguments, (self.memory, self.memory))

    @_api(c_uint64, c_ubyte, c_size_t, _HANDLE)
    def cuMemsetD8Async(self, address, value, nbytes, stream):
        self.check_range(address, nbytes)
        self.stream(stream).work.append(lambda: ctypes.memset(address, value, nbytes))

    @_api(_OUT, c_char_p)
    def cuModuleLoadData(self, out, image):
        assert image.startswith((_MAGIC, b"\x7fELF"))
        is_text = image.startswith(_MAGIC)
        kernel = Kernel(*json.loads(image.removeprefix(_MAGIC))) if is_text else None
        self._new(out, "module", kernel=kernel, run=None)

    @_api(_HANDLE)
    def cuModuleUnload(self, module):
        self._get(module, "module")
        del self.objects[module]

    @_api(_OUT, _HANDLE, c_char_p)
    def cuModuleGetFunction(self, out, module, name):
        assert name == b"kernel" and self._get(module, "module")
        self._new(out, "function", module=module, most_shared=48 << 10)

    @_api(_HANDLE, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and 0 <= value <= self.attributes[97]
        self._get(function, "function").most_shared = value

    def _kernel_call(self, handle, shape, shared, parameters, extra):
        """The parameters are copied now."""
        function = self._get(handle, "function")
        module = self._get(function.module, "module")
        kernel, programs = module.kernel, shape[0]
        assert 0 < programs < 1 << 31 and shape[1:] == (1, 1, 32 * kernel.warps, 1, 1)
        assert shared == SHARED_BYTES <= function.most_shared and not extra
        *values, scratch, profile = (parameters[i][0] for i in range(len(kernel.types) + 2))
        assert scratch == profile == 0

        def run():
            from sorus.executable.cuda import interpreting

            assert function.module in self.objects, "its module has been unloaded"
            for value, kind, divisor in zip(values, kernel.types, kernel.divisors, strict=True):
                assert value % divisor == 0
                if kind.startswith("*"):
                    self.check_range(value, 1)
            module.run = module.run or interpreting.define(kernel)
            module.run([programs, *values])

        return run

    @_api(_HANDLE, *[c_uint] * 7, _HANDLE, POINTER(_OUT), c_uint64)
    def cuLaunchKernel(self, function, *arguments):
        *shape, shared, stream, parameters, extra = arguments
        run = self._kernel_call(function, tuple(shape), shared, parameters, extra)
        self.stream(stream).work.append(run)

    def _node_call(self, x):
        assert not x.kern and not x.ctx
        return self._kernel_call(x.func, tuple(x.shape), x.shared, x.parameters, x.extra)

    @_api(_OUT, c_uint)
    def cuGraphCreate(self, out, flags):
        assert flags == 0
        self._new(out, "graph", nodes=[], after=[], runs=[])

    @_api(_OUT, _HANDLE, _OUT, c_size_t, POINTER(_NodeParameters))
    def cuGraphAddKernelNode(self, out, handle, earlier, count, parameters):
        graph = self._get(handle, "graph")
        graph.after.append([graph.nodes.index(earlier[i]) for i in range(count)])
        assert len(set(graph.after[-1])) == count
        graph.runs.append(self._node_call(parameters[0]))
        out[0] = next(self._handles)
        graph.nodes.append(out[0])

    @_api(_OUT, _HANDLE, c_uint64)
    def cuGraphInstantiateWithFlags(self, out, handle, flags):
        graph = self._get(handle, "graph")
        assert flags == 0
        self._new(out, "executable", graph=handle, after=graph.after, runs=graph.runs[:], off=set())

    def _node(self, handle, node):
        executable = self._get(handle, "executable")
        return executable, self._get(executable.graph, "graph").nodes.index(node)

    @_api(_HANDLE, _HANDLE, POINTER(_NodeParameters))
    def cuGraphExecKernelNodeSetParams(self, handle, node, parameters):
        executable, index = self._node(handle, node)
        executable.runs[index] = self._node_call(parameters[0])

    @_api(_HANDLE, _HANDLE, c_uint)
    def cuGraphNodeSetEnabled(self, handle, node, is_enabled):
        executable, index = self._node(handle, node)
        (executable.off.discard if is_enabled else executable.off.add)(index)

    @_api(_HANDLE, _HANDLE)
    def cuGraphLaunch(self, handle, stream):
        from sorus.executable.cuda.interpreter import latest_first

        graph = self._get(handle, "executable")
        order = (index for index in latest_first(graph.after) if index not in graph.off)
        self.stream(stream).work.extend([graph.runs[index] for index in order])

    @_api(_HANDLE)
    def cuGraphDestroy(self, graph):
        self._get(graph, "graph")
        del self.objects[graph]

    @_api(_HANDLE)
    def cuGraphExecDestroy(self, executable):
        self._get(executable, "executable")
        del self.objects[executable]
