"""Operations that compute nothing of their own, and tell differentiation what to do."""

from typing import Any

from sorus.ir.graph import Graph
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives.control import body_type, match_types
from sorus.primitives.elementwise import copy
from sorus.primitives.rules import zero_gradient
from sorus.primitives.sharding import ELEMENTWISE


def _identity(name: str, gradient: Any, fusion: Fusion) -> Primitive:
    return Primitive(
        name,
        ("x",),
        lambda checks, x: TensorType(x.dtype, x.shape),
        lambda x: x,
        fusion=fusion,
        gradient=gradient,
        batching=lambda ops, batch, x: ops.emit(batch.op, x),
        sharding=ELEMENTWISE,
        samples=[Sample([(3, 5)])],
    )


#: `x`, as a constant to differentiation.
stop_gradient = _identity("stop_gradient", zero_gradient, Fusion.OPAQUE)

#: `x`, as a value that no pass knows to be `x`. It keeps a recomputation from merging with the
#: first computation, and costs nothing at run time. The copy in its gradient hides how a cotangent
#: was made, so that a loop doesn't stack the operands of a recomputed product.
barrier = _identity("barrier", lambda ops, g, result, x: [ops.emit(copy, g)], Fusion.VIEW)

#: The results of `body`. The backward pass runs `body` again, and keeps nothing from inside it.
checkpoint = Primitive(
    "checkpoint",
    ("inputs*",),
    body_type,
    lambda *inputs, body: body(*inputs),
    regions=("body",),
    free_inputs=("inputs",),
)


def _custom_vjp_type(
    checks: Checks, *inputs: TensorType, primal: Graph, forward: Graph, backward: Graph
) -> tuple[TensorType, ...]:
    types = body_type(checks, *inputs, body=primal)
    match_types(checks, forward.params, inputs, "the parameters of forward")
    match_types(checks, forward.results[: len(types)], types, "the first results of forward")
    residuals = [value.type for value in forward.results[len(types) :]]
    match_types(checks, backward.params, [*residuals, *types], "the parameters of backward")
    match_types(checks, backward.results, inputs, "the results of backward")
    return types


#: The results of `primal`. When it is differentiated, `forward` runs instead, and gives those
#: results and then residuals. `backward` maps the residuals and a cotangent for each result to a
#: cotangent for each input. Those of integers and bools are zero, and are ignored.
custom_vjp = Primitive(
    "custom_vjp",
    ("inputs*",),
    _custom_vjp_type,
    lambda *inputs, primal, forward, backward: primal(*inputs),
    regions=("primal", "forward", "backward"),
    free_inputs=("inputs",),
)
