"""The table that drives the native entry, and the Python functions that it calls back."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from sorus.errors import EXECUTION_ERRORS, ExecutionError, InternalError
from sorus.executable.interface import Form, Interface, TensorInfo
from sorus.mpi import linking
from sorus.native import abi, mpi_abi, python_abi

_PYTHON_KINDS: dict[str, tuple[int, type]] = {
    "bool": (python_abi.BOOL, bool),
    "int64": (python_abi.INT, int),
    "float64": (python_abi.FLOAT, float),
}
#: Places in NumPy's table of C functions, which are fixed for NumPy 2.
_NUMPY_FUNCTIONS = {"new_scalar": 60, "new_array": 94}


@functools.cache
def numpy_functions() -> dict[str, int]:
    from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

    read_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = read_capsule(_multiarray_umath._ARRAY_API, None)
    return {name: _words(table, place + 1)[place] for name, place in _NUMPY_FUNCTIONS.items()}


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


class EntryTable:
    """An `Entry`, and everything that it points to."""

    def __init__(
        self,
        interface: Interface,
        input_forms: Sequence[Form],
        output_forms: Sequence[Form],
        callbacks: Sequence[Callable[..., object]],
    ) -> None:
        infos = [*interface.inputs, *interface.outputs]
        if (len(input_forms), len(output_forms)) != (len(interface.inputs), len(interface.outputs)):
            raise InternalError("an entry needs one form for each input and returned output")
        if any(input_forms[index] is not Form.ARRAY for index in interface.overwritten):
            raise InternalError("only an array can be overwritten")
        dtypes = [info.dtype for info in infos]
        forms = [*input_forms, *output_forms]
        tensors = (python_abi.Tensor * len(infos))(*map(_tensor, infos, dtypes, forms))
        numbers = {name: number for number, name in enumerate(interface.symbols)}
        shapes = [
            (ctypes.c_int64 * len(info.shape))(
                *(dim if isinstance(dim, int) else ~numbers[dim] for dim in info.shape)
            )
            for info in interface.inputs
        ]
        for index, shape in enumerate(shapes):
            tensors[index].dims = ctypes.addressof(shape)
        for index in interface.overwritten:
            tensors[index].is_overwritten = 1
        starts = itertools.accumulate((len(info.shape) for info in interface.outputs), initial=0)
        for tensor, start in zip(tensors[len(shapes) :], starts, strict=False):
            tensor.first_shape_word = start
        helpers = {
            "fail": functools.partial(_fail, interface),
            "refuse": functools.partial(_refuse, interface),
            "host": functools.partial(_host, interface, tuple(callbacks)),
        }
        self._referred_to = dtypes, tensors, shapes, helpers
        self.entry = python_abi.Entry(
            tensors=ctypes.addressof(tensors),
            overwrites=len(interface.overwritten),
            none=id(None),
            true=id(True),
            **numpy_functions(),
            **{name: id(helper) for name, helper in helpers.items()},
        )


def _tensor(info: TensorInfo, dtype: np.dtype[Any], form: Form) -> python_abi.Tensor:
    kinds = {
        Form.ARRAY: (python_abi.ARRAY, np.ndarray),
        Form.SCALAR: (python_abi.SCALAR, dtype.type),
        Form.PYTHON: _PYTHON_KINDS.get(info.dtype_name),
    }
    kind = kinds[form]
    if kind is None or (info.shape and form is not Form.ARRAY):
        raise InternalError(f"{info.name!r} is {info}, which can't have the form {form.name}")
    return python_abi.Tensor(
        kind=kind[0],
        type=id(kind[1]),
        dtype=id(dtype),
        itemsize=dtype.itemsize,
        rank=len(info.shape),
        is_late=info.is_late,
    )


def _fail(interface: Interface, error: int, context: int) -> NoReturn:
    values = list(abi.Context.from_address(context).error_values)
    if error == abi.OUT_OF_MEMORY:
        raise ExecutionError(
            f"out of memory: can't allocate {values[0]:,} bytes for intermediate results"
        )
    kind, *template = interface.errors[error - abi.FIRST_PROGRAM_ERROR]
    raise EXECUTION_ERRORS[str(kind)](
        "".join(part if isinstance(part, str) else str(values[part]) for part in template)
    )


def _refuse(interface: Interface, output: int, address: int) -> NoReturn:
    info = interface.outputs[output]
    shape = _words(address, len(info.shape))
    raise ExecutionError(
        f"out of memory: can't allocate {math.prod(shape) * info.dtype.itemsize:,} bytes for the "
        f"output {info.name!r}, which has the shape {shape}"
    )


def _host(
    interface: Interface, callbacks: Sequence[Callable[..., object]], number: int, address: int
) -> None:
    if number == mpi_abi.HOST_CALL:
        linking.serve(*_words(address, 3))
        return
    call = interface.host_calls[number]
    words = iter(_words(address, sum(1 + len(info.shape) for info in call.operands)))
    arrays = []
    for info in call.operands:
        data = next(words)
        array = np.empty([next(words) for _ in info.shape], info.dtype)
        ctypes.memmove(array.ctypes.data, data, array.nbytes)
        arrays.append(array)
    callbacks[call.callback](*arrays)
