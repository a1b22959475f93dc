"""`vjp` and `value_and_grad` while tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sorus import transforms
from sorus.errors import TypingError
from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.trace import blamed, current, ops, unsupported
from sorus.frontends.python.tracer import as_tracer, form_of, in_form
from sorus.frontends.python.transforming.parameters import is_float, parameters
from sorus.frontends.python.transforming.subgraph import Subgraph, call, with_leaves
from sorus.ir.dtypes import FLOATS
from sorus.ir.graph import Value
from sorus.ir.primitive import describe
from sorus.ir.types import TensorType
from sorus.primitives.rules import zeros

Function = Callable[..., Any]


def describe_leaf(x: Any) -> str:
    return as_tracer(x).describe() if form_of(x) is not None else f"a {type(x).__name__}"


def as_cotangent(x: Any, like: TensorType, what: str) -> Value | None:
    """None means zero. A Python number takes the dtype that is needed."""
    if x is None or like.dtype not in FLOATS:
        return None
    shape = like.shape
    if form_of(x) is None or as_tracer(x).ndim != len(shape):
        expected = f"{like.dtype}[{', '.join(map(str, shape))}]"
        raise blamed(TypingError, f"{what} must be {expected}, not {describe_leaf(x)}")
    builder, value = ops(), as_tracer(x).value
    message = f"{what} must have the shape ", *describe(shape), ", not ", *describe(value.shape)
    for have, want in zip(value.shape, shape, strict=True):
        builder.require_zero(have - want, message)
    return builder.cast(builder.reshape(value, shape), like.dtype)


def matching_leaves(tree: Any, like: Any, what: str) -> dict[str, Any]:
    """The leaves of a tree that has the structure of another. None stands for a whole part."""
    found, expected = containers.leaves(tree), containers.leaves(like)
    missing = [path for path, x in found.items() if x is None]
    found |= {path: None for path in expected if path.startswith(tuple(missing))}
    if set(found) - set(missing) - set(expected) or set(expected) - set(found):
        raise blamed(TypingError, f"{what} must have the parts {list(expected)}, not {list(found)}")
    return found


class Pullback:
    """From a cotangent for the result to a tuple of one for each differentiated argument."""

    def __init__(
        self, graph: Subgraph, primals: Any, backward: transforms.Pullback, result_count: int
    ) -> None:
        self.outputs, self.output_tree = graph.outputs, graph.output_tree
        #: The differentiated arguments, with the position of each float leaf in its place.
        self.positions, self.inputs = primals, [x for x, _ in graph.pairs]
        self.backward, self.result_count = backward, result_count
        self.region = current().region

    def values(self, cotangents: Sequence[Value | None]) -> list[Value]:
        if not self.region.is_visible:
            raise unsupported("a pullback can't leave the branch or loop that called vjp")
        padded = [*cotangents, *[None] * (self.result_count - len(cotangents))]
        found = zip(self.backward(ops(), padded), self.inputs, strict=True)
        return [g or zeros(ops(), x.type) for g, x in found]

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        given = matching_leaves(cotangent, self.output_tree, "the cotangent")
        cotangents = [
            as_cotangent(given[path], y.type, f"the cotangent{path}")
            for path, y in self.outputs.items()
        ]
        gradients = self.values(cotangents)

        def gradient(position: int | None, path: str) -> Any:
            return (
                None
                if position is None
                else in_form(gradients[position], self.inputs[position].form)
            )

        result: tuple[Any, ...] = containers.map_leaves(gradient, self.positions)
        return result


def linearized(
    function: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    has_aux: bool,
) -> tuple[Any, Pullback, Any]:
    """The result, its pullback, and the auxiliary result."""
    graph, inner, numbered = Subgraph("a gradient"), list(args), []
    for position in positions:
        numbers = {path: len(graph.pairs) + i for i, path in enumerate(parameters(args[position]))}

        def parameter(x: Any, path: str, numbers: dict[str, int] = numbers) -> Any:
            return graph.parameter(as_tracer(x)) if path in numbers else x

        inner[position] = graph.arguments(args[position], parameter)
        numbered.append(containers.map_leaves(lambda x, p, n=numbers: n.get(p), args[position]))
        if not numbers:
            raise blamed(
                TypingError,
                f"argument {position} is {describe_leaf(args[position])}, and holds no floats to "
                "differentiate by. Convert it to a float dtype, or choose another with argnums",
            )
    values = [x.value for x, _ in graph.pairs]

    def block() -> tuple[Any, Any]:
        result = call(function, *inner, **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            problem = f"with has_aux, the function must return a pair, not {describe_leaf(result)}"
            raise blamed(TypingError, problem)
        return (result[0], result[1]) if has_aux else (result, None)

    graph.trace(block, function, args, kwargs)
    count, total = len(graph.outputs), len(graph.graph.results)
    marks = [y.dtype in FLOATS for y in graph.outputs.values()] + [False] * (total - count)
    results, backward = transforms.linearize(
        ops(), current().module, graph.graph, values, [True] * len(values), marks
    )
    pullback = Pullback(graph, tuple(numbered), backward, total)
    aux = graph.finish(results[count:])
    outputs = zip(graph.outputs.items(), results, strict=False)
    new = {path: in_form(value, y.form, y.order) for (path, y), value in outputs}
    return with_leaves(graph.output_tree, new), pullback, aux


def vjp(function: Function, has_aux: bool, /, *primals: Any) -> tuple[Any, ...]:
    result, pullback, aux = linearized(function, primals, {}, range(len(primals)), has_aux)
    return (result, pullback, aux) if has_aux else (result, pullback)


def value_and_grad(
    function: Function, argnums: int | tuple[int, ...], has_aux: bool, /, *args: Any, **kwargs: Any
) -> tuple[Any, Any]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        problem = f"argnums is {argnums}, but the call has {len(args)} positional arguments"
        raise blamed(TypingError, problem)
    positions = [position % len(args) for position in positions]
    if len(set(positions)) < len(positions):
        raise blamed(TypingError, f"argnums {argnums} names an argument twice")
    value, pullback, aux = linearized(function, args, kwargs, positions, has_aux)
    if not is_float(value) or (form_of(value) is Form.ARRAY and value.ndim):
        name = getattr(function, "__name__", "the function")
        raise blamed(
            TypingError,
            f"a gradient needs one float, but {name} returned {describe_leaf(value)}. Sum it, "
            "or use has_aux or vjp",
        )
    gradients = pullback(1.0)
    return (value, aux) if has_aux else value, gradients[0] if isinstance(
        argnums, int
    ) else gradients


def grad(
    function: Function, argnums: int | tuple[int, ...], has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    value, gradients = value_and_grad(function, argnums, has_aux, *args, **kwargs)
    return (gradients, value[1]) if has_aux else gradients
