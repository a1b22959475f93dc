"""Terms on the builder of the current trace."""

from sorus.frontends.compose import terms
from sorus.frontends.python.trace import ops
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.ir.graph import Value
from sorus.primitives.rules import Term


def term(value: Value) -> Term:
    return Term(ops(), value)


def constant(number: float, dtype: DType) -> Term:
    return terms.constant(ops(), number, dtype)


def size_as(dim: Dim, dtype: DType) -> Term:
    return terms.size_as(ops(), dim, dtype)
