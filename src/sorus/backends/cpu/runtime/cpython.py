"""All that the entry asks of CPython and NumPy. Objects are passed as addresses.

The functions are in CPython's stable ABI, and NumPy 2 fixes the layout of an array, and of a
scalar, whose value follows the header.
"""

import ctypes

from sorus import kernel as kl
from sorus.ir.dtypes import DType
from sorus.native.python_abi import OBJECT_HEADER_BYTES

_Word = ctypes.c_int64


def _imported(name: str, words: int, returns: DType | None = kl.i64) -> kl.Function:
    return kl.Function(name, kl.Signature([kl.i64] * words, returns))


increment = _imported("Py_IncRef", 1, None)
decrement = _imported("Py_DecRef", 1, None)
new_tuple = _imported("PyTuple_New", 1)
get_item = _imported("PyTuple_GetItem", 2)
set_item = _imported("PyTuple_SetItem", 3, kl.i32)
new_bool = _imported("PyBool_FromLong", 1)
new_int = _imported("PyLong_FromLongLong", 1)
new_float = kl.Function("PyFloat_FromDouble", kl.Signature([kl.f64], kl.i64))
read_int = _imported("PyLong_AsLongLongAndOverflow", 2)
read_address = _imported("PyLong_AsVoidPtr", 1)
read_float = _imported("PyFloat_AsDouble", 1, kl.f64)
call_object = _imported("PyObject_CallObject", 2)
clear_error = _imported("PyErr_Clear", 0, None)
no_memory = _imported("PyErr_NoMemory", 0)
check_signals = _imported("PyErr_CheckSignals", 0, kl.i32)
release_gil = _imported("PyEval_SaveThread", 0)
acquire_gil = _imported("PyEval_RestoreThread", 1, None)
_compare = kl.Function("PyObject_RichCompareBool", kl.Signature([kl.i64, kl.i64, kl.i32], kl.i32))
_EQUAL = 2

#: `PyArray_NewFromDescr(type, dtype, rank, shape, strides, data, flags, owner)`
NEW_ARRAY = kl.Signature([kl.i64, kl.i64, kl.i32, kl.i64, kl.i64, kl.i64, kl.i32, kl.i64], kl.i64)
#: `PyArray_Scalar(data, dtype, owner)`
NEW_SCALAR = kl.Signature([kl.i64] * 3, kl.i64)

CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400


class _Array(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_byte * OBJECT_HEADER_BYTES),
        ("data", _Word),
        ("rank", _Word),
        ("shape", _Word),
        ("strides", _Word),
        ("base", _Word),
        ("dtype", _Word),
        ("flags", _Word),
    )


class Array(kl.Record):
    def __init__(self, address: kl.Val) -> None:
        super().__init__(_Array, kl.pointer_at(address))

    def short(self, field: str) -> kl.Val:
        """The rank and the flags are C `int`s, followed by padding."""
        return kl.cast(self.at(field).of(kl.i32)[0], kl.i64)


def type_of(address: kl.Val) -> kl.Val:
    return kl.pointer_at(address, kl.i64)[OBJECT_HEADER_BYTES // 8 - 1]


def are_equal(a: kl.Val, b: kl.Val) -> kl.Val:
    """Python's `==`. An error counts as unequal."""
    answer = kl.Var(kl.const(1, kl.i32))
    with kl.when(a != b):
        answer.value = _compare(a, b, _EQUAL)
        with kl.when(answer.value < 0):
            clear_error()
    return answer.value == 1


def call_with_numbers(function: kl.Val, *numbers: kl.Index) -> kl.Val:
    """Call a Python function, and drop its result. Returns whether it raised."""
    arguments, result = new_tuple(len(numbers)), kl.Var(0)
    with kl.when(arguments != 0):
        is_whole = kl.const(True, kl.boolean)
        for position, number in enumerate(numbers):
            item = new_int(number)
            set_item(arguments, position, item)
            is_whole &= item != 0
        with kl.when(is_whole):
            result.value = call_object(function, arguments)
            decrement(result.value)
        decrement(arguments)
    return result.value == 0
