"""The table of converters: the functions that turn an ONNX operator into primitives."""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Operand

OLDEST_OPSET = 7

Convert: TypeAlias = Callable[..., Operand | Sequence[Operand]]
F = TypeVar("F", bound=Convert)


class Subgraph(Protocol):
    """What a converter gets for an attribute that is a graph."""

    #: Of its inputs. One that isn't declared counts as 0.
    declared_ranks: list[int]

    def __call__(self, ops: NodeOps, inputs: Sequence[Operand], output_count: int) -> list[Operand]:
        """Import it where `ops` builds."""


class Converter(NamedTuple):
    function: Convert
    #: Its positional parameters after the builder, or None if it takes any number.
    inputs: tuple[str, ...] | None
    attributes: frozenset[str]


#: By domain and operator. The default domain is "".
CONVERTERS: dict[tuple[str, str], Converter] = {}


def converts(op_type: str, domain: str = "") -> Callable[[F], F]:
    """Register `function(ops, *inputs, **attributes)`, which returns the outputs.

    The node has passed its schema by then. An input that it leaves out is None, and an attribute
    has the schema's default, if there is one. A node with an attribute or an output that the
    function lacks is refused. Many inputs were attributes in older opsets: an attribute with the
    name of a positional parameter arrives there as a constant.
    """

    def register(function: F) -> F:
        spec = inspect.getfullargspec(function)
        inputs = None if spec.varargs else tuple(spec.args[1:])
        CONVERTERS[domain, op_type] = Converter(function, inputs, frozenset(spec.kwonlyargs))
        return function

    return register
