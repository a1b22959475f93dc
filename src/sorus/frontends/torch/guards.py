"""What `torch.export` assumed of the input sizes, as checks at run time.

It keeps ranges of sizes, and Python text for anything else, such as `L['x'].size()[0] % 2 == 0`.
That text is parsed here, and never run.
"""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionValueError, UnsupportedError
from sorus.frontends.compose.terms import cast, check, constant, differs, inverted, size_as
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import f64, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply


def _calling(op: Any) -> Callable[..., Term]:
    return lambda *terms: functools.reduce(functools.partial(apply, op), terms)


def _rounding(op: Any) -> Callable[[Term], Term]:
    return lambda x: cast(apply(op, cast(x, f64)), i64)


#: By the class of the operator's syntax node, or by the function's text.
_OPERATIONS: dict[object, Callable[..., Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda x, y: cast(x, f64) / cast(y, f64),
    ast.FloorDiv: _calling(P.floor_div),
    ast.Mod: _calling(P.remainder),
    ast.Pow: _calling(P.pow_),
    ast.USub: operator.neg,
    ast.Not: inverted,
    ast.And: _calling(P.and_),
    ast.Or: _calling(P.or_),
    ast.Eq: Term.equals,
    ast.NotEq: differs,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    "max": _calling(P.maximum),
    "min": _calling(P.minimum),
    "math.floor": _rounding(P.floor),
    "math.ceil": _rounding(P.ceil),
    "math.trunc": lambda x: cast(x, i64),
    **dict.fromkeys(["float", "torch.sym_float"], lambda x: cast(x, f64)),
}


def check_range(ops: P.Ops, size: Dim, limits: Any, name: str) -> None:
    """PyTorch traces as though sizes were at least 2, and then lets 0 and 1 pass too."""
    low = int(limits.lower) if limits.lower > 2 else 0
    high = int(limits.upper) if limits.upper < dims.MAX_SIZE else dims.MAX_SIZE
    wanted = f"from {low} to {high}" if high < dims.MAX_SIZE else f"of at least {low}"
    message = ExecutionValueError, f"{name} has the size ", size, f", and needs one {wanted}"
    ops.require_zero(dims.maximum(low - size, size - high, 0), message)


def check_guard(ops: P.Ops, text: str, arguments: Mapping[str, Any]) -> None:
    """`arguments` are those of `forward` by name, with values in the place of tensors."""

    def combined(kind: object, *operands: ast.expr) -> Term:
        terms = [value_of(operand) for operand in operands]
        is_real = any(term.value.dtype == f64 for term in terms)
        return _OPERATIONS[kind](*(cast(term, f64) if is_real else term for term in terms))

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Name(id="L"):
                return arguments
            case ast.Constant(value=int() | float() as number):
                return constant(ops, number, f64 if isinstance(number, float) else i64)
            case ast.Subscript(value=whole, slice=ast.Constant(value=key)):
                return _as_term(ops, value_of(whole)[key])
            case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]):
                return [size_as(ops, size) for size in value_of(tensor).value.shape]
            case ast.Call(func=function, args=operands):
                return combined(ast.unparse(function), *operands)
            case ast.Attribute(value=whole, attr=name):
                return _as_term(ops, value_of(whole)[name])
            case ast.BinOp(left=x, op=op, right=y) | ast.Compare(left=x, ops=[op], comparators=[y]):
                return combined(type(op), x, y)
            case ast.UnaryOp(op=op, operand=x):
                return combined(type(op), x)
            case ast.BoolOp(op=op, values=operands):
                return combined(type(op), *operands)
        raise KeyError(node)

    # Strides mean nothing to a program that takes arrays.
    if ".stride()" in text or ".storage_offset()" in text:
        return
    try:
        holds = value_of(ast.parse(text, mode="eval").body)
    except (LookupError, AttributeError, SyntaxError, TypeError):
        raise UnsupportedError(
            f"the program holds only if {text}, which Sorus can't check: export it with fixed sizes"
        ) from None
    check(holds, ExecutionValueError, f"the program was exported for inputs where {text}")


def _as_term(ops: P.Ops, item: Any) -> Any:
    return Term(ops, item) if isinstance(item, Value) else item
