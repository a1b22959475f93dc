"""Cutting the weights out of a serialized model, so that parsing it doesn't load them."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from sorus.frontends.blob import Blob

#: A field of no more bytes than this is left as it is.
_SMALL_FIELD = 4096
_WINDOW = 1 << 14
_MAX_VARINT_BYTES = 10
#: Protobuf itself refuses deeper messages.
_MAX_DEPTH = 100
#: A tensor with more fields stores one element in each, and walking them would be slow.
_MAX_TENSOR_FIELDS = 256

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}

#: The fields that lead to tensors: for each message, the message that a field number holds.
_PATHS: dict[type, dict[int, type]] = {
    ModelProto: {ModelProto.GRAPH_FIELD_NUMBER: GraphProto},
    GraphProto: {
        GraphProto.NODE_FIELD_NUMBER: NodeProto,
        GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto,
    },
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {
        AttributeProto.T_FIELD_NUMBER: TensorProto,
        AttributeProto.G_FIELD_NUMBER: GraphProto,
    },
}
#: The fields that hold plain little-endian elements, and the data type that each is for.
_PLAIN_DATA: dict[int, int] = {
    TensorProto.RAW_DATA_FIELD_NUMBER: TensorProto.UNDEFINED,
    TensorProto.FLOAT_DATA_FIELD_NUMBER: TensorProto.FLOAT,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER: TensorProto.DOUBLE,
}

# A stub stands in `raw_data` for what was cut. The mark is random so that no real data has it.
_MARK = os.urandom(16)
_STUB = struct.Struct(f"<{len(_MARK)}s3q")


class WireError(Exception):
    """The bytes are not a protobuf message."""


class TruncationError(WireError):
    """A field runs past the end of the file."""


class Cut(NamedTuple):
    """Where a tensor's elements lie in the model's file."""

    offset: int
    length: int
    #: The data type that the field was for, or UNDEFINED if it was for any.
    data_type: int


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    body: int
    end: int


def without_weights(blob: Blob) -> bytes:
    """The model in `blob`, with a stub for the elements of each large tensor."""
    return _Walker(blob).message(ModelProto, 0, blob.size, 0)


def cut_of(raw_data: bytes) -> Cut | None:
    """What `raw_data` stands for, if it is a stub."""
    is_stub = len(raw_data) == _STUB.size and raw_data.startswith(_MARK)
    return Cut(*_STUB.unpack(raw_data)[1:]) if is_stub else None


def _encoded(number: int, body: bytes) -> bytes:
    header = bytearray()
    for value in (number << 3 | _LENGTH_DELIMITED, len(body)):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header) + body


class _Walker:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.window = b""
        self.window_start = 0

    def message(self, kind: type, start: int, end: int, depth: int) -> bytes:
        if kind is TensorProto:
            return self.tensor(start, end)
        if depth > _MAX_DEPTH:
            raise WireError("its messages are nested too deeply")
        parts = []
        for field in self.fields(start, end):
            inner = _PATHS[kind].get(field.number)
            if inner and field.end - field.body > _SMALL_FIELD:
                body = self.message(inner, field.body, field.end, depth + 1)
                parts += [self.copy(start, field.start), _encoded(field.number, body)]
                start = field.end
        return b"".join([*parts, self.copy(start, end)])

    def tensor(self, start: int, end: int) -> bytes:
        data = []
        for count, field in enumerate(self.fields(start, end)):
            if count > _MAX_TENSOR_FIELDS:
                return self.copy(start, end)
            if field.number in _PLAIN_DATA:
                data.append(field)
        if len(data) != 1 or data[0].wire_type != _LENGTH_DELIMITED:
            return self.copy(start, end)
        (field,) = data
        stub = _STUB.pack(_MARK, field.body, field.end - field.body, _PLAIN_DATA[field.number])
        rest = self.copy(start, field.start) + self.copy(field.end, end)
        return rest + _encoded(TensorProto.RAW_DATA_FIELD_NUMBER, stub)

    def fields(self, position: int, end: int) -> Iterator[_Field]:
        while position < end:
            tag, body = self.varint(position)
            number, wire_type = tag >> 3, tag & 7
            if number == 0 or wire_type not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_WIDTHS):
                raise WireError(f"byte {position} doesn't start a protobuf field")
            if wire_type == _VARINT:
                stop = self.varint(body)[1]
            elif wire_type == _LENGTH_DELIMITED:
                length, body = self.varint(body)
                stop = body + length
            else:
                stop = body + _FIXED_WIDTHS[wire_type]
            if stop > self.blob.size:
                raise TruncationError(f"it has {self.blob.size} bytes, and needs at least {stop}")
            if stop > end:
                raise WireError(f"the field at byte {position} runs past the end of its message")
            yield _Field(number, wire_type, position, body, stop)
            position = stop

    def varint(self, position: int) -> tuple[int, int]:
        """The number at `position`, and where it ends."""
        offset = position - self.window_start
        if not 0 <= offset <= len(self.window) - _MAX_VARINT_BYTES:
            self.window = self.copy(position, min(position + _WINDOW, self.blob.size))
            self.window_start, offset = position, 0
        value = 0
        for index, byte in enumerate(self.window[offset : offset + _MAX_VARINT_BYTES]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, position + index + 1
        if position + _MAX_VARINT_BYTES > self.blob.size:
            raise TruncationError(f"it ends in the middle of a field, at {self.blob.size} bytes")
        raise WireError(f"the number at byte {position} is too long")

    def copy(self, start: int, end: int) -> bytes:
        return self.blob.read(start, end - start).tobytes()
