"""Random numbers, from the formulas that NumPy and the CPU use, and so with the same bits."""

from __future__ import annotations

from collections.abc import Callable

from sorus.backends.cuda.kernels.values import quotient, square_root, triton_type
from sorus.backends.cuda.source import Code
from sorus.ir.dtypes import DType
from sorus.primitives.draws import Numbers, normal_from, threefry_word


def _operator(template: str) -> Callable[[_Variable, _Variable | float], _Variable]:
    return lambda x, y: x.like(template.format(x, y))


class _Variable:
    """Its operators write lines of Triton."""

    def __init__(self, code: Code, dtype: DType, name: str) -> None:
        self.code, self.dtype, self.name = code, dtype, name

    def __str__(self) -> str:
        return self.name

    def like(self, expression: str) -> _Variable:
        return _Variable(self.code, self.dtype, self.code.let("draw", expression))

    def cast(self, dtype: DType, is_bitcast: bool = False) -> _Variable:
        name = self.code.let("draw", f"{self}.to({triton_type(dtype)}, bitcast={is_bitcast})")
        return _Variable(self.code, dtype, name)

    def __truediv__(self, other: _Variable) -> _Variable:
        return self.like(quotient(self.name, other.name, self.dtype))

    __add__, __sub__, __mul__ = _operator("{} + {}"), _operator("{} - {}"), _operator("{} * {}")
    __or__, __xor__ = _operator("{} | {}"), _operator("{} ^ {}")
    __lshift__, __rshift__ = _operator("{} << {}"), _operator("{} >> {}")


_TRITON = Numbers(
    _Variable.cast,
    lambda x, dtype: x.cast(dtype, is_bitcast=True),
    lambda x: x.like(square_root(x.name, x.dtype)),
)


def threefry(code: Code, dtype: DType, *words: str, word: int) -> str:
    return str(threefry_word(*(_Variable(code, dtype, x) for x in words), word=word))


def box_muller(code: Code, dtype: DType, *words: str) -> str:
    return str(normal_from(_TRITON, *(_Variable(code, dtype, x) for x in words)))
