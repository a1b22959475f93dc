"""The types of the values that pass between engines, in terms that need no protobuf."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, TensorShapeProto, TypeProto, helper

from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.tensors import type_name
from sorus.ir.dtypes import DType

_DATA_TYPES = {type_name(number): number for number in TensorProto.DataType.values() if number}
_NAMES = {number: name for name, number in _DATA_TYPES.items()}

#: A number, the name of a symbol, or None for a size that is neither.
Size = int | str | None


class Port(NamedTuple):
    name: str
    #: As ONNX spells it, such as "seq(tensor(float))". Empty if it is not known.
    type: str
    #: None for anything but a tensor. Strings are objects.
    dtype: DType | None
    #: None unless it is a tensor of known rank.
    shape: list[Size] | None


def port_of(name: str, type_: TypeProto) -> Port:
    tensor = type_.tensor_type
    if tensor.elem_type not in _NAMES:
        return Port(name, spelling(type_), None, None)
    sizes = [_size(dim) for dim in tensor.shape.dim]
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return Port(name, spelling(type_), dtype, sizes if tensor.HasField("shape") else None)


def _size(dim: TensorShapeProto.Dimension) -> Size:
    is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
    return dim.dim_value if is_fixed else text(dim.dim_param) or None


def spelling(type_: TypeProto) -> str:
    match type_.WhichOneof("value"):
        case "tensor_type":
            kind, inner = "tensor", _NAMES.get(type_.tensor_type.elem_type, "")
        case "sparse_tensor_type":
            kind, inner = "sparse_tensor", _NAMES.get(type_.sparse_tensor_type.elem_type, "")
        case "sequence_type":
            kind, inner = "seq", spelling(type_.sequence_type.elem_type)
        case "optional_type":
            kind, inner = "optional", spelling(type_.optional_type.elem_type)
        case "map_type":
            key = _NAMES.get(type_.map_type.key_type, "")
            kind, inner = "map", f"{key},{spelling(type_.map_type.value_type)}"
        case _:
            return ""
    return inner and f"{kind}({inner})"


def tensor_type(spelled: str, shape: Sequence[Size] | None) -> TypeProto:
    """An empty type, unless `spelled` is a tensor's."""
    data_type = _DATA_TYPES.get(spelled.removeprefix("tensor(").removesuffix(")"))
    return helper.make_tensor_type_proto(data_type, shape) if data_type else TypeProto()
