"""Elementary functions of float32 and float64 values, for any number of lanes."""

from sorus.kernel.control import forever
from sorus.kernel.math.libm import each_lane, fmod
from sorus.kernel.memory import Var
from sorus.kernel.values import Val, const, select, unify
from sorus.kernel.vectors import any_lane

__all__ = [
    "cos",
    "erf",
    "exp",
    "exp_nonpositive",
    "expm1",
    "fmod",
    "gelu",
    "gelu_tanh",
    "log",
    "log1p",
    "power",
    "sigmoid",
    "sin",
    "tanh",
]


def exp(x: Val) -> Val:
    return each_lane("exp", x)


def expm1(x: Val) -> Val:
    return each_lane("expm1", x)


def log(x: Val) -> Val:
    return each_lane("log", x)


def log1p(x: Val) -> Val:
    return each_lane("log1p", x)


def tanh(x: Val) -> Val:
    return each_lane("tanh", x)


def erf(x: Val) -> Val:
    return each_lane("erf", x)


def sin(x: Val) -> Val:
    return each_lane("sin", x)


def cos(x: Val) -> Val:
    return each_lane("cos", x)


def exp_nonpositive(x: Val) -> Val:
    return exp(x)


def sigmoid(x: Val) -> Val:
    return 1.0 / (1.0 + exp(-x))


def gelu(x: Val) -> Val:
    return 0.5 * x * (1.0 + erf(x * 0.5**0.5))


def gelu_tanh(x: Val) -> Val:
    return 0.5 * x * (1.0 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def power(x: Val, y: Val) -> Val:
    x, y = unify(x, y)
    if x.is_float:
        return each_lane("pow", x, y)
    result, square = Var(const(1, x.dtype, x.lanes)), Var(x)
    remaining = Var(select(y < 0, y & 1, y))
    with forever() as leave_if:
        leave_if(~any_lane(remaining.value != 0))
        result.value *= select((remaining.value & 1) != 0, square.value, 1)
        square.value *= square.value
        remaining.value >>= 1
    return select((y < 0) & (x != 1) & (x != -1), 0, result.value)
