"""The numbers and structs of the C interface. Exports outlive releases, so none may ever change."""

import ctypes
import enum

VERSION = 1
MAX_RANK = 32
#: The capacity of an output that lies in the instance's own memory.
BORROWED = -1

#: ONNX's numbers, by NumPy's names.
DTYPE_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}


class Status(enum.IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    UNKNOWN_NAME = 2
    BAD_DTYPE = 3
    BAD_SHAPE = 4
    OUTPUT_TOO_SMALL = 5
    CHECK_FAILED = 6
    RAISED = 7
    OUT_OF_MEMORY = 8
    BUSY = 9
    UNSUPPORTED_CPU = 10
    FILE_ERROR = 11
    FILE_FORMAT = 12
    FILE_VERSION = 13
    FILE_TRUNCATED = 14
    FILE_DAMAGED = 15
    FILE_FOREIGN = 16


STATUS_TEXTS = {
    Status.OK: "no error",
    Status.BAD_ARGUMENT: "a pointer is null, misaligned or overlaps another, or a count is wrong",
    Status.UNKNOWN_NAME: "no entry point or state has this name",
    Status.BAD_DTYPE: "an input has the wrong dtype",
    Status.BAD_SHAPE: "an input has the wrong rank or size",
    Status.OUTPUT_TOO_SMALL: "an output doesn't fit in its memory",
    Status.CHECK_FAILED: "a check failed while the program ran",
    Status.RAISED: "the function raised an exception",
    Status.OUT_OF_MEMORY: "out of memory",
    Status.BUSY: "another thread is using this instance",
    Status.UNSUPPORTED_CPU: "this CPU lacks instructions that the program needs",
    Status.FILE_ERROR: "the file can't be read or written",
    Status.FILE_FORMAT: "this is not a Sorus weights file",
    Status.FILE_VERSION: "the file has another version of the format",
    Status.FILE_TRUNCATED: "the file is truncated",
    Status.FILE_DAMAGED: "the file is damaged",
    Status.FILE_FOREIGN: "the file belongs to another program",
}


class Flag(enum.IntFlag):
    IN_PLACE = 1
    DECIDES_SHAPES = 2
    DEPENDS_ON_DATA = 4


Pointer, _Int, _Long = ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", Pointer),
        ("dtype", _Int),
        ("rank", _Int),
        ("shape", _Long * MAX_RANK),
        ("capacity", _Long),
    )


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", Pointer),
        ("type", Pointer),
        ("shape", Pointer),
        ("dtype", _Int),
        ("itemsize", _Int),
        ("rank", _Int),
        ("flags", _Int),
    )


class EntryInfo(ctypes.Structure):
    _fields_ = (
        ("name", Pointer),
        ("inputs", Pointer),
        ("outputs", Pointer),
        ("input_count", _Int),
        ("output_count", _Int),
        ("flags", _Int),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("version", _Int),
        ("entry_count", _Int),
        ("state_count", _Int),
        ("entries", Pointer),
        ("state", Pointer),
    )
