"""Nodes that own or call subgraphs, and the run-time assertion."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias

from sorus.ir import dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.dtypes import Array, boolean
from sorus.ir.graph import Function, Graph, Value
from sorus.ir.primitive import Checks, Effect, Message, Primitive, failure
from sorus.ir.types import TensorType

#: Work for the reference backend. It yields each run of a subgraph, and is sent the results, so
#: that recursion in a program takes none of Python's stack.
Run: TypeAlias = Generator[Any, tuple[Array, ...], tuple[Array, ...]]
Subgraph: TypeAlias = Callable[..., Run]
_FLAG = TensorType(boolean)

MAX_CALL_DEPTH = 2000
TOO_DEEP = f"calls are nested more than {MAX_CALL_DEPTH} deep"


def match_types(
    checks: Checks, values: Sequence[Value], types: Sequence[TensorType], what: str
) -> None:
    agree = len(values) == len(types) and all(
        value.type.agrees_with(type_) for value, type_ in zip(values, types, strict=True)
    )
    found = ", ".join(str(value.type) for value in values)
    checks.that(agree, f"{what} are ({found}), not ({', '.join(map(str, types))})")


def _if_type(
    checks: Checks, condition: TensorType, *, then: Graph, otherwise: Graph
) -> tuple[TensorType, ...]:
    checks.that(condition.agrees_with(_FLAG), "the condition must be a bool scalar")
    checks.that(not then.params and not otherwise.params, "branches have no parameters")
    types = tuple(TensorType(value.dtype, value.shape) for value in then.results)
    match_types(checks, otherwise.results, types, "the results of the second branch")
    return types


if_ = Primitive(
    "if",
    ("condition",),
    _if_type,
    lambda condition, *, then, otherwise: then() if condition else otherwise(),
    regions=("then", "otherwise"),
)


def _while_type(
    checks: Checks, condition: TensorType, *state: TensorType, body: Graph
) -> tuple[TensorType, ...]:
    checks.that(condition.agrees_with(_FLAG), "the condition must be a bool scalar")
    match_types(checks, body.params, state, "the parameters of the body")
    match_types(checks, body.results, (_FLAG, *state), "the results of the body")
    return tuple(TensorType(type_.dtype, type_.shape) for type_ in state)


def _while(condition: Array, *state: Array, body: Subgraph) -> Run:
    while condition:
        results = yield body(*state)
        condition, state = results[0], results[1:]
    return state


#: While the condition holds, `body` maps the state to the next condition and the next state.
while_ = Primitive(
    "while",
    ("condition", "state*"),
    _while_type,
    _while,
    regions=("body",),
    free_inputs=("state",),
    repeats=True,
)


def _for_type(
    checks: Checks, *state: TensorType, count: Dim, index: Sym, body: Graph
) -> tuple[TensorType, ...]:
    checks.that(dims.symbol_name(index) is not None, "the index must be a bare symbol")
    checks.shape([count])
    match_types(checks, body.params, state, "the parameters of the body")
    match_types(checks, body.results, state, "the results of the body")
    return tuple(TensorType(type_.dtype, type_.shape) for type_ in state)


def _for(*state: Array, count: int, index: Sym, body: Subgraph) -> Run:
    for number in range(count):
        state = yield body(*state, bound=dict.fromkeys(index.symbols, number))
    return state


#: `body` maps the state to the next state, `count` times. In it the symbol `index` counts from 0,
#: so that a slice at the index is a view.
for_ = Primitive(
    "for",
    ("state*",),
    _for_type,
    _for,
    attrs=("count", "index"),
    regions=("body",),
    free_inputs=("state",),
    repeats=True,
    binds_inside="index",
)


def _call_type(checks: Checks, *arguments: TensorType, callee: Function) -> tuple[TensorType, ...]:
    match_types(checks, callee.graph.params, arguments, f"the parameters of {callee.name}")
    return callee.result_types


#: A function may call itself, so a call is taken to have effects without looking inside.
call = Primitive(
    "call",
    ("arguments*",),
    _call_type,
    lambda *arguments, callee: callee(*arguments),
    attrs=("callee",),
    free_inputs=("arguments",),
    effect=Effect.ORDERED,
)


def body_type(checks: Checks, *inputs: TensorType, body: Graph) -> tuple[TensorType, ...]:
    match_types(checks, body.params, inputs, "the parameters of the body")
    return tuple(TensorType(value.dtype, value.shape) for value in body.results)


#: Nodes that run as one kernel. The body reads nothing but its parameters.
fused = Primitive(
    "fused",
    ("inputs*",),
    body_type,
    lambda *inputs, body: body(*inputs),
    regions=("body",),
    isolated=True,
    free_inputs=("inputs",),
)


def _assert_type(checks: Checks, condition: TensorType, *, message: Message) -> tuple[()]:
    checks.that(condition.agrees_with(_FLAG), "the condition must be a bool scalar")
    return ()


def _assert(condition: Array, *, message: Message) -> tuple[()]:
    if not condition:
        raise failure(message)
    return ()


assert_ = Primitive(
    "assert", ("condition",), _assert_type, _assert, attrs=("message",), effect=Effect.CHECK
)


def _host(*values: Array, number: int, callbacks: Sequence[Callable[..., object]]) -> tuple[()]:
    callbacks[number](*(value.copy() for value in values))
    return ()


#: Hand values to the host's callback of this number, which may print or raise. `callbacks` is
#: not an attribute: whoever runs the module supplies it.
host = Primitive(
    "host",
    ("values*",),
    lambda checks, *values, number: (),
    _host,
    attrs=("number",),
    free_inputs=("values",),
    effect=Effect.ORDERED,
)
