"""A compiled program on a GPU."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sorus.errors import InputError
from sorus.executable import limits
from sorus.executable.arguments import Array, checked_inputs
from sorus.executable.cuda import dlpack
from sorus.executable.cuda.arrays import DeviceArray, bytes_of, sharing
from sorus.executable.cuda.device import Device
from sorus.executable.cuda.executor import Allocator, Execution, Loaded
from sorus.executable.cuda.memory import Block
from sorus.executable.cuda.plan import ALIGNMENT, Formulas, Plan, Region
from sorus.executable.cuda.regions import Replayer
from sorus.executable.image import Image
from sorus.executable.interface import Form
from sorus.executable.program import Entry

_PYTHON_TYPES = {"bool": bool, "int64": int, "float64": float}


class CudaProgram:
    """Any number of threads may call it at once, and a callback may call it again."""

    def __init__(self, image: Image, device: Device) -> None:
        self.interface, self.device = image.interface, device
        plan, formulas = Plan.from_json(image.code), Formulas()
        with device:
            functions = device.load(plan.kernels)
            weights = device.pool.take(image.weights.size, "the weights")
            device.upload(weights.address, image.weights)
        replayers = {
            id(step): Replayer(step, device, functions, formulas)
            for routine in plan.routines
            for step in routine.instructions
            if isinstance(step, Region)
        }
        draws, self._memory_limit = itertools.count(), limits.available_memory()
        outputs = [(info.name, info.dtype) for info in self.interface.outputs]
        self._loaded = Loaded(
            plan, self.interface, device, weights, formulas, replayers, draws, outputs
        )
        #: Each input's dtype, and its shape unless that has symbols.
        self._types = [
            (info.dtype, None if str in map(type, info.shape) else tuple(info.shape))
            for info in self.interface.inputs
        ]

    def entry(
        self,
        input_forms: Sequence[Form],
        output_forms: Sequence[Form],
        callbacks: Sequence[Callable[..., object]] = (),
        allocate: Allocator | None = None,
    ) -> Entry:
        """As `Program.entry`. An array may also be a `DeviceArray`. If one is, or `allocate` is
        given, so are the arrays that are returned, and the device may still be working on them."""
        numbers = [
            (index, info.dtype.type if form is Form.SCALAR else _PYTHON_TYPES[info.dtype_name])
            for index, (info, form) in enumerate(
                zip(self.interface.inputs, input_forms, strict=True)
            )
            if form is not Form.ARRAY
        ]
        arrays = [index for index, form in enumerate(input_forms) if form is Form.ARRAY]

        def entry(*arguments: Any) -> tuple[Any, ...] | None:
            inputs = list(arguments)
            if not all(_is_plain(inputs[index]) for index in arrays):
                return None
            for index, kind in numbers:
                if type(inputs[index]) is not kind:
                    return None
                inputs[index] = np.asarray(inputs[index])
            sizes = self._sizes_of(inputs)
            if sizes is None or not self._can_overwrite(inputs):
                return None
            outputs = self._call(inputs, sizes, callbacks, allocate)
            stays = allocate is not None or DeviceArray in map(type, inputs)
            return tuple(map(functools.partial(_in_form, stays), outputs, output_forms))

        return entry

    def run(self, arguments: Sequence[Any], profile: Array | None = None) -> list[Any]:
        """As `Program.run`, on arrays in either memory, and on other libraries' tensors there."""
        arguments = [sharing(x, self.device) if _is_on_a_gpu(x) else x for x in arguments]
        infos = self.interface.inputs
        inputs, sizes = checked_inputs(infos, arguments, self._memory_limit, (DeviceArray,))
        is_copied = any(inputs[i] is not arguments[i] for i in self.interface.overwritten)
        if is_copied or not self._can_overwrite(inputs):
            raise InputError(
                "an input that the program overwrites must be a writable, contiguous array that "
                "shares no memory with another input"
            )
        outputs = self._call(inputs, sizes, profile=profile)
        return outputs if DeviceArray in map(type, inputs) else [x.numpy() for x in outputs]

    def _sizes_of(self, inputs: Sequence[Any]) -> dict[str, int] | None:
        sizes: dict[str, int] = {}
        for x, info, (dtype, shape) in zip(inputs, self.interface.inputs, self._types, strict=True):
            if x.dtype != dtype or len(x.shape) != len(info.shape):
                return None
            for dim, size in () if x.shape == shape else zip(info.shape, x.shape, strict=True):
                if size != (dim if isinstance(dim, int) else sizes.setdefault(dim, size)):
                    return None
        return sizes

    def _can_overwrite(self, inputs: Sequence[Any]) -> bool:
        written = set(self.interface.overwritten)
        if not written:
            return True
        if any(type(inputs[i]) is np.ndarray and not inputs[i].flags.writeable for i in written):
            return False
        # An array that has a block to itself can only meet itself.
        has_twins = len(set(map(id, inputs))) < len(inputs)
        suspects = [(i, x) for i, x in enumerate(inputs) if has_twins or not _is_private(x)]
        # Addresses are unified, so those of the host and of the device never meet.
        extents = sorted((_address_of(x), x.nbytes, i) for i, x in suspects if x.size)
        end = last = 0
        for start, nbytes, index in extents:
            if start < end and (index in written or last in written):
                pair = inputs[index], inputs[last]
                if pair[0] is pair[1] or not any(map(_is_shared, pair)):
                    return False
                a, b = (self.interface.inputs[i].name for i in (index, last))
                raise InputError(f"{a} and {b} overlap, and one of them is written. Pass a copy")
            if start + nbytes > end:
                end, last = start + nbytes, index
        return True

    def _call(
        self,
        inputs: Sequence[Any],
        sizes: dict[str, int],
        callbacks: Sequence[Callable[..., object]] = (),
        allocate: Allocator | None = None,
        profile: Array | None = None,
    ) -> list[DeviceArray]:
        with self.device as device:
            placed = [self._placed(x, index) for index, x in enumerate(inputs)]
            try:
                return Execution(self._loaded, allocate or self._allocate, callbacks, profile).run(
                    [sizes[name] for name in self.interface.symbols],
                    [x._memory.address for x in placed],
                )
            finally:
                # After a failure too: what the program had written by then stays written.
                for index in self.interface.overwritten:
                    if inputs[index] is not placed[index]:
                        _copy_back(inputs[index], placed[index])
                if any(map(_is_shared, inputs)):
                    device.wait()

    def _allocate(self, wanted: Sequence[tuple[Any, ...]]) -> list[DeviceArray]:
        return [DeviceArray._empty(self.device, *each) for each in wanted]

    def _placed(self, x: Any, index: int) -> DeviceArray:
        """The input where kernels can take it."""
        is_here = isinstance(x, DeviceArray) and x._device is self.device
        if is_here and x._memory.address and not x._memory.address % ALIGNMENT:
            placed: DeviceArray = x
            return placed
        name = self.interface.inputs[index].name
        if not isinstance(x, DeviceArray):
            return DeviceArray._of(self.device, x, f"the input {name!r}")
        if not is_here:
            raise InputError(
                f"the input {name!r} is on {x.device}, but the program runs on {self.device.name}"
            )
        return x.copy()


def _is_on_a_gpu(x: Any) -> bool:
    return hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] == dlpack.CUDA


def _is_plain(x: Any) -> bool:
    if type(x) is np.ndarray:
        return x.flags.c_contiguous and x.flags.aligned
    return type(x) is DeviceArray


def _is_shared(x: Any) -> bool:
    return type(x) is DeviceArray and x._memory.is_shared


def _is_private(x: Any) -> bool:
    return type(x) is DeviceArray and type(x._memory) is Block and not x._memory.is_shared


def _address_of(x: Any) -> int:
    address: int = x._memory.address if type(x) is DeviceArray else x.ctypes.data
    return address


def _copy_back(given: Any, placed: DeviceArray) -> None:
    if type(given) is np.ndarray:
        placed._device.download(bytes_of(given), placed._memory.address)
    else:
        given[...] = placed


def _in_form(stays: bool, x: DeviceArray, form: Form) -> Any:
    if form is Form.ARRAY:
        return x if stays else x.numpy()
    return x.numpy()[()] if form is Form.SCALAR else x.numpy().item()
