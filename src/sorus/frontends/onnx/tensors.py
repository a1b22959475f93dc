"""ONNX data types to dtypes, and tensors to literals that are read when they are needed."""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.onnx import wire
from sorus.frontends.onnx.narrow import NARROW_TYPES, NarrowLiteral, unpacked
from sorus.frontends.onnx.reading import text
from sorus.frontends.source import Blob, ModelSource
from sorus.ir import dtypes
from sorus.ir.dtypes import Array, DType
from sorus.ir.literal import Literal
from sorus.ir.primitive import check_limits
from sorus.ir.types import TensorType

_DTYPES = {int(helper.np_dtype_to_tensor_dtype(dtype)): dtype for dtype in dtypes.ALL}
_MAX_DIGITS = 20


def type_name(data_type: int) -> str:
    """A data type as the operator schemas spell it."""
    return str(TensorProto.DataType.Name(data_type)).lower()


TYPE_NAMES = {dtype: type_name(data_type) for data_type, dtype in _DTYPES.items()}


def dtype_of(data_type: int) -> DType:
    if data_type in _DTYPES:
        return _DTYPES[data_type]
    if data_type == TensorProto.UNDEFINED or data_type not in TensorProto.DataType.values():
        raise ModelError(f"{data_type} is not an ONNX data type")
    raise UnsupportedError(f"the dtype {type_name(data_type)} is not supported")


def literal_of(tensor: TensorProto, source: ModelSource) -> Literal:
    """Everything is checked now, so that a later read can only fail if the file changes."""
    (dtype, bits), shape = _element_of(tensor), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise ModelError(f"the shape {list(shape)} has a negative size")
    type_ = TensorType(dtype, shape)
    check_limits(type_)
    if tensor.HasField("segment"):
        raise UnsupportedError("a tensor in segments is not supported")
    needed = _byte_count(tensor)

    def literal(read: Callable[[], Array]) -> Literal:
        if bits >= 8:
            return Literal(dtype, shape, lambda: _decoded(read(), dtype))
        count = math.prod(shape)
        return NarrowLiteral(dtype, shape, lambda: unpacked(read(), dtype, bits)[:count], bits)

    def check_length(length: int) -> None:
        if length != needed:
            raise ModelError(f"a tensor of type {type_} needs {needed} bytes, and has {length}")

    if place := stored_range(tensor, source):
        blob, offset, length = place
        check_length(length)
        blob.check_range(offset, length)
        return literal(lambda: blob.read(offset, length))
    raw_data = tensor.raw_data
    data = np.frombuffer(raw_data, np.uint8) if raw_data else _listed_bytes(tensor, dtype)
    check_length(data.size)
    return literal(lambda: data)


def _element_of(tensor: TensorProto) -> tuple[DType, int]:
    """The dtype that holds an element, and the bits that it takes in the file."""
    if tensor.data_type in NARROW_TYPES:
        return NARROW_TYPES[tensor.data_type]
    dtype = dtype_of(tensor.data_type)
    return dtype, 8 * dtype.itemsize


def stored_range(tensor: TensorProto, source: ModelSource) -> tuple[Blob, int, int] | None:
    """The file, offset and length of a tensor's bytes, unless the message itself holds them."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return _external_range(tensor, source)
    cut = wire.cut_of(tensor.raw_data)
    if cut and cut.data_type not in (TensorProto.UNDEFINED, tensor.data_type):
        raise ModelError(f"a tensor holds {type_name(cut.data_type)} data, and has another dtype")
    return (source.model, cut.offset, cut.length) if cut else None


def _decoded(data: Array, dtype: DType) -> Array:
    # Generated code relies on a bool being exactly 0 or 1.
    return np.asarray(data != 0) if dtype == dtypes.boolean else data.view(dtype)


def _listed_bytes(tensor: TensorProto, dtype: DType) -> Array:
    """The bytes of the elements in the typed field. A narrow one sits in a wider integer."""
    field = getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))
    storage = helper.tensor_dtype_to_storage_tensor_dtype(tensor.data_type)
    array = np.array(field, np.uint64 if dtype.kind == "u" and dtype.itemsize > 2 else None)
    is_float = storage in (TensorProto.FLOAT, TensorProto.DOUBLE)
    return array.astype(dtype if is_float else f"u{dtype.itemsize}").view(np.uint8)


def _external_range(tensor: TensorProto, source: ModelSource) -> tuple[Blob, int, int]:
    entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}

    def number(key: str, default: int) -> int:
        digits = entries.get(key, str(default))
        if not (digits.isascii() and digits.isdigit() and len(digits) <= _MAX_DIGITS):
            raise ModelError(f"the external data's {key} {digits!r} is not a count of bytes")
        return int(digits)

    if "location" not in entries:
        raise ModelError("the external data has no location")
    length = number("length", 0) if "length" in entries else _byte_count(tensor)
    return source.external(entries["location"]), number("offset", 0), length


def _byte_count(tensor: TensorProto) -> int:
    return -(-math.prod(tensor.dims) * _element_of(tensor)[1] // 8)
