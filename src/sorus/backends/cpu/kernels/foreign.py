"""The kernel of a user's operator. It sees each operand as a row-major tensor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.errors import ExecutionValueError
from sorus.ir.dtypes import DType
from sorus.ir.primitive import Primitive
from sorus.schedule.views import View


class Tensor(NamedTuple):
    data: kl.Ptr
    shape: tuple[kl.Index, ...]
    size: kl.Index
    dtype: DType


class Launch:
    def __init__(self, call: Invocation) -> None:
        self._call = call

    def tasks(self, count: kl.Index, cycles: kl.Index) -> Iterator[kl.Index]:
        return self._call.tasks(count, cycles)

    def fail_if(self, condition: kl.Val, *message: Any) -> None:
        self._call.fail_if(condition, ExecutionValueError, *message)


@dataclass(frozen=True)
class Foreign(Kernel):
    op: Primitive

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        tensors = [
            Tensor(pointer, tuple(map(call.size, view.shape)), call.size(view.size), view.dtype)
            for pointer, view in zip(call.pointers, [*reads, *writes], strict=True)
        ]
        assert self.op.kernel is not None
        self.op.kernel(Launch(call), tensors[len(reads) :], tensors[: len(reads)])
