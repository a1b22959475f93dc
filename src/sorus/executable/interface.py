"""All that a host knows about a compiled program. The user's names live here, never in the code."""

from __future__ import annotations

import enum
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Form(enum.Enum):
    """How a tensor passes between Python and a program."""

    #: Exactly `numpy.ndarray`.
    ARRAY = 0
    #: The NumPy scalar type of its dtype.
    SCALAR = 1
    #: `bool`, `int` or `float`, for the dtypes bool, int64 and float64.
    PYTHON = 2


class TensorInfo(NamedTuple):
    name: str
    dtype_name: str
    #: Numbers, and text for symbolic sizes. For an input, the text is the name of a symbol.
    shape: list[int | str]
    #: Whether this is an output whose shape is only known once the program has run.
    is_late: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.dtype_name == "bfloat16":
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(self.dtype_name)

    @property
    def holds_numbers(self) -> bool:
        """A delegate's may also be strings, or have a type such as "seq(tensor(float))"."""
        return self.dtype_name.isidentifier() and self.dtype_name != "object"

    def __str__(self) -> str:
        return f"{self.dtype_name}[{', '.join(map(str, self.shape))}]"


class LaunchInfo(NamedTuple):
    name: str
    origins: list[str]
    #: A symbolic size, in the IR's syntax.
    flops: str


class HostCall(NamedTuple):
    callback: int
    operands: list[TensorInfo]


class Interface(NamedTuple):
    inputs: list[TensorInfo]
    #: Those that are returned, not those that overwrite an input.
    outputs: list[TensorInfo]
    #: The input sizes, in the order that the program takes them.
    symbols: list[str]
    #: The name of a class, then a message: text, and positions in the context's `error_values`.
    errors: list[list[str | int]]
    launches: list[LaunchInfo]
    weight_bytes: int
    #: The positions of the inputs that the program writes to.
    overwritten: list[int]
    host_calls: list[HostCall]
    has_calls: bool
    #: The groups and the peers that it talks to, as `mpi_abi.channel_name` gives them.
    channels: Sequence[str] = ()
    #: The working memory, and what each thread adds to it. They are guesses unless sizes are fixed.
    arena_bytes: int = 0
    scratch_bytes: int = 0

    def to_json(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @staticmethod
    def from_json(text: bytes) -> Interface:
        fields = json.loads(text)
        for name, kind in ("inputs", TensorInfo), ("outputs", TensorInfo), ("launches", LaunchInfo):
            fields[name] = [kind(*item) for item in fields[name]]
        fields["host_calls"] = [
            HostCall(callback, [TensorInfo(*item) for item in operands])
            for callback, operands in fields["host_calls"]
        ]
        return Interface(**fields)
