"""A real GPU, through the CUDA driver API. No other file calls cuda-bindings.

Sorus shares the device's primary context with PyTorch and other libraries, and has one stream of
its own. Graphs are built node by node, never captured, so nothing that another thread does with
CUDA can spoil them.
"""

import ctypes
import functools
import struct
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from sorus.errors import ExecutionError, UnsupportedError
from sorus.executable.arguments import Array
from sorus.executable.cuda import cubins
from sorus.executable.cuda.cubins import Cubin
from sorus.executable.cuda.device import Arguments, Device, Function, Graph, Node
from sorus.executable.cuda.dlpack import CUDA
from sorus.executable.cuda.plan import KERNEL_NAME, Kernel

_Result, _Attribute = cu.CUresult, cu.CUdevice_attribute
#: Triton's ptxas makes code for CUDA 13, and bfloat16 needs sm_80.
_LEAST_DRIVER, _LEAST_ARCHITECTURE = 13_000, 80
#: Triton gives every kernel two more pointers, to scratch memory that ours don't use.
_HIDDEN_PARAMETERS = 0, 0
#: Each half of the pinned memory through which the host's data passes.
_STAGING_BYTES = 4 << 20
#: A wait spins for this long, and then sleeps for a share of the time that it has taken so far.
_SPIN_SECONDS, _SLEEP_SHARE, _MOST_SLEEP_SECONDS = 2e-3, 0.02, 1e-2


def _checked(outcome: tuple[Any, ...], function: Any) -> Any:
    if outcome[0] != _Result.CUDA_SUCCESS:
        meaning = (cu.cuGetErrorString(outcome[0])[1] or b"an unknown error").decode()
        raise ExecutionError(f"CUDA's {function.__name__} failed: {meaning} ({int(outcome[0])})")
    return outcome[1] if len(outcome) > 1 else None


def _call(function: Any, *arguments: Any) -> Any:
    return _checked(function(*arguments), function)


def _start(ordinal: int) -> Any:
    """The device's handle."""
    try:
        version = _call(cu.cuDriverGetVersion)
        if version < _LEAST_DRIVER:
            raise UnsupportedError(
                f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, and "
                "Sorus needs one for CUDA 13: install release 580 or later"
            )
        _call(cu.cuInit, 0)
    except (RuntimeError, ExecutionError) as error:
        raise UnsupportedError(
            f'device="cuda" needs an NVIDIA GPU and its driver: {error}'
        ) from None
    count = _call(cu.cuDeviceGetCount)
    if ordinal >= count:
        raise UnsupportedError(f"there is no cuda:{ordinal}: the driver shows {count} GPU(s)")
    return _call(cu.cuDeviceGet, ordinal)


class _Function:
    def __init__(self, handle: Any, cubin: Cubin) -> None:
        self.handle, self.threads, self.shared = handle, cubin.threads, cubin.shared


def _parameters(arguments: Arguments) -> Any:
    """A pointer to each parameter, and after those the parameters, which are all of 64 bits."""
    values = [value & ((1 << 64) - 1) for value in (*arguments[1:], *_HIDDEN_PARAMETERS)]
    count = len(values)
    words = (ctypes.c_uint64 * (2 * count))()
    first = ctypes.addressof(words) + 8 * count
    struct.pack_into(f"{2 * count}Q", words, 0, *range(first, first + 8 * count, 8), *values)
    return words


class GpuDevice(Device):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        attribute = functools.partial(_call, cu.cuDeviceGetAttribute)
        handle = _start(ordinal)
        major = attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        minor = attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
        self.architecture = 10 * major + minor
        if self.architecture < _LEAST_ARCHITECTURE:
            raise UnsupportedError(
                f"{self.name} has compute capability {major}.{minor}, and Sorus needs 8.0 or more"
            )
        self._most_shared = attribute(
            _Attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, handle
        )
        self._context = _call(cu.cuDevicePrimaryCtxRetain, handle)
        self._functions = weakref.WeakValueDictionary[str, _Function]()
        self.dlpack_device = CUDA, ordinal
        with self:
            self.stream = self.new_stream()
            self._staging = int(_call(cu.cuMemHostAlloc, 2 * _STAGING_BYTES, 0))
            #: For each half, the end of the copies that last used it.
            self._half_done = _new_event(), _new_event()
        self._half = self._staged = 0
        self._staging_lock = threading.Lock()

    def enter(self) -> None:
        _call(cu.cuCtxPushCurrent, self._context)

    def leave(self) -> None:
        _call(cu.cuCtxPopCurrent)

    def new_stream(self) -> int:
        return int(_call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def allocate(self, nbytes: int) -> int | None:
        outcome = cu.cuMemAlloc(nbytes)
        if outcome[0] == _Result.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        return int(_checked(outcome, cu.cuMemAlloc))

    def free(self, addresses: Sequence[int]) -> None:
        self.wait()
        _call(cu.cuCtxSynchronize)
        for address in addresses:
            _call(cu.cuMemFree, address)

    def _stage(self, nbytes: int) -> int:
        """Pinned memory that no queued copy uses."""
        if self._staged + nbytes > _STAGING_BYTES:
            _call(cu.cuEventRecord, self._half_done[self._half], self.stream)
            _wait_for(self._half_done[1 - self._half])
            self._half, self._staged = 1 - self._half, 0
        self._staged += nbytes
        return self._staging + self._half * _STAGING_BYTES + self._staged - nbytes

    def upload(self, address: int, data: Array) -> None:
        for start in range(0, data.size, _STAGING_BYTES):
            nbytes = min(data.size - start, _STAGING_BYTES)
            with self._staging_lock:
                pinned = self._stage(nbytes)
                ctypes.memmove(pinned, data.ctypes.data + start, nbytes)
                _call(cu.cuMemcpyHtoDAsync, address + start, pinned, nbytes, self.stream)

    def download(self, data: Array, address: int) -> None:
        for start in range(0, data.size, _STAGING_BYTES):
            nbytes = min(data.size - start, _STAGING_BYTES)
            with self._staging_lock:
                pinned = self._stage(nbytes)
                _call(cu.cuMemcpyDtoHAsync, pinned, address + start, nbytes, self.stream)
                self.wait()
                ctypes.memmove(data.ctypes.data + start, pinned, nbytes)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        if nbytes > 0:
            _call(cu.cuMemcpyDtoDAsync, destination, source, nbytes, self.stream)

    def clear(self, address: int, nbytes: int) -> None:
        if nbytes > 0:
            _call(cu.cuMemsetD8Async, address, 0, nbytes, self.stream)

    def load(self, kernels: Sequence[Kernel]) -> list[Function]:
        """Programs that have a kernel in common share it."""
        keys = [cubins.key_of(kernel, self.architecture) for kernel in kernels]
        found = {key: self._functions.get(key) for key in keys}
        missing = {key: kernel for key, kernel in zip(keys, kernels, strict=True) if not found[key]}
        made = cubins.cubins_of(list(missing.values()), self.architecture)
        for key, cubin in zip(missing, made, strict=True):
            found[key] = self._functions[key] = self._function_of(cubin)
        return [found[key] for key in keys]

    def _function_of(self, cubin: Cubin) -> _Function:
        if cubin.shared > self._most_shared:
            raise UnsupportedError(
                f"a kernel needs {cubin.shared:,} bytes of shared memory, and {self.name} has "
                f"{self._most_shared:,}"
            )
        module = _call(cu.cuModuleLoadData, cubin.code)
        function = _Function(_call(cu.cuModuleGetFunction, module, KERNEL_NAME.encode()), cubin)
        self.after_death(function, self._unload, module)
        # A block only gets more than 48 KB if this asks for it.
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call(cu.cuFuncSetAttribute, function.handle, limit, cubin.shared)
        return function

    def _unload(self, module: Any) -> None:
        self.wait()
        _call(cu.cuModuleUnload, module)

    def after_death(self, owner: object, action: Callable[..., object], *arguments: Any) -> None:
        chore = functools.partial(action, *arguments)
        weakref.finalize(owner, self.chores.append, chore).atexit = False

    def launch(self, function: _Function, arguments: Arguments) -> None:
        grid, block = (arguments[0], 1, 1), (function.threads, 1, 1)
        rest = function.shared, self.stream, _parameters(arguments), 0
        _call(cu.cuLaunchKernel, function.handle, *grid, *block, *rest)

    def graph(self, nodes: Sequence[Node]) -> Graph:
        return _Graph(self, nodes)

    def timed(self, work: Callable[[], None]) -> int:
        events = start, end = [_new_event(cu.CUevent_flags.CU_EVENT_DEFAULT) for _ in range(2)]
        try:
            _call(cu.cuEventRecord, start, self.stream)
            work()
            _call(cu.cuEventRecord, end, self.stream)
            _wait_for(end)
            return int(_call(cu.cuEventElapsedTime, start, end) * 1e6)
        finally:
            for event in events:
                _call(cu.cuEventDestroy, event)

    def wait(self) -> None:
        event = self.mark(self.stream)
        try:
            _wait_for(event)
        finally:
            _call(cu.cuEventDestroy, event)

    def mark(self, stream: int | None) -> Any:
        event = _new_event()
        # DLPack and the driver both know the legacy default stream as 1. PyTorch calls it 0.
        _call(cu.cuEventRecord, event, stream or cu.CU_STREAM_LEGACY)
        return event

    def follow(self, mark: Any, stream: int | None) -> None:
        _call(cu.cuStreamWaitEvent, stream or cu.CU_STREAM_LEGACY, mark, 0)
        # The driver keeps a pending event for as long as it needs it.
        _call(cu.cuEventDestroy, mark)


def _new_event(flags: int = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING) -> Any:
    return _call(cu.cuEventCreate, flags)


def _wait_for(event: Any) -> None:
    """`cuEventSynchronize` would keep Ctrl-C waiting."""
    start = time.perf_counter()
    while (outcome := cu.cuEventQuery(event))[0] == _Result.CUDA_ERROR_NOT_READY:
        if (waited := time.perf_counter() - start) > _SPIN_SECONDS:
            time.sleep(min(waited * _SLEEP_SHARE, _MOST_SLEEP_SECONDS))
    _checked(outcome, cu.cuEventQuery)


class _Graph:
    def __init__(self, device: GpuDevice, nodes: Sequence[Node]) -> None:
        self._stream, self._functions = device.stream, [node.function for node in nodes]
        # Updates name the nodes of this graph, so it lasts as long as the executable one.
        graph = _call(cu.cuGraphCreate, 0)
        device.after_death(self, _call, cu.cuGraphDestroy, graph)
        self._nodes: list[Any] = []
        for function, arguments, after in nodes:
            earlier = [self._nodes[index] for index in after]
            words = _parameters(arguments)
            rest = earlier or None, len(earlier), _node_settings(function, arguments[0], words)
            self._nodes.append(_call(cu.cuGraphAddKernelNode, graph, *rest))
        self._executable = _call(cu.cuGraphInstantiate, graph, 0)
        device.after_death(self, _call, cu.cuGraphExecDestroy, self._executable)
        self._is_enabled = [True] * len(nodes)
        for index, node in enumerate(nodes):
            self._enable(index, node.arguments[0] > 0)

    def update(self, index: int, arguments: Arguments) -> None:
        words = _parameters(arguments)
        settings = _node_settings(self._functions[index], arguments[0], words)
        _call(cu.cuGraphExecKernelNodeSetParams, self._executable, self._nodes[index], settings)
        self._enable(index, arguments[0] > 0)

    def _enable(self, index: int, is_enabled: bool) -> None:
        """A grid can't be empty. A disabled node still orders those around it."""
        if is_enabled != self._is_enabled[index]:
            _call(cu.cuGraphNodeSetEnabled, self._executable, self._nodes[index], int(is_enabled))
            self._is_enabled[index] = is_enabled

    def replay(self) -> None:
        _call(cu.cuGraphLaunch, self._executable, self._stream)


def _node_settings(function: _Function, programs: int, parameters: Any) -> Any:
    """They point to `parameters`, which must live until the driver has copied them."""
    settings = cu.CUDA_KERNEL_NODE_PARAMS()
    settings.func, settings.sharedMemBytes = function.handle, function.shared
    settings.gridDimX, settings.gridDimY, settings.gridDimZ = max(programs, 1), 1, 1
    settings.blockDimX, settings.blockDimY, settings.blockDimZ = function.threads, 1, 1
    settings.kernelParams = ctypes.addressof(parameters)
    return settings
