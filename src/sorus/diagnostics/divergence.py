"""Finding where a compiled model first departs from the reference backend.

A value keeps its name through rewrites and fusion. So the optimized module is compiled with each
named value as one more output, and these are compared with their namesakes in the import.
"""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from sorus import compiler, loading
from sorus import primitives as P
from sorus.backends import reference
from sorus.diagnostics.difference import Difference, difference
from sorus.executable.arguments import Array
from sorus.ir.graph import Module, Node, Value


class Divergence(NamedTuple):
    value_name: str
    difference: Difference
    #: The user's nodes that are at fault. Several, if they were merged into one kernel.
    origins: list[str]


def first_divergence(
    make_module: Callable[[], Module],
    inputs: Sequence[Array],
    threads: int,
    tolerance: float | None,
    gpu: loading.Gpu | None = None,
) -> Divergence | None:
    """`make_module` gives a new, unoptimized module each time. The result is None if nothing
    differs once every value is an output, and so has memory of its own."""
    original, optimized = make_module(), make_module()
    (compiler.optimize_for_gpu if gpu else compiler.optimize)(optimized)
    exposed = _expose_named_values(optimized)
    program = (
        loading.load_module_on(gpu, optimized) if gpu else loading.load_module(optimized, threads)
    )
    results = program.run(inputs)
    actual = dict(zip(exposed, results[len(original.output_names) :], strict=True))
    compared: dict[str, tuple[Value, Difference]] = {}

    def compare(value: Value, expected: Array) -> None:
        if value.name in actual:
            compared[value.name] = value, difference(actual[value.name], expected, tolerance)

    expected_outputs = reference.run(original, inputs, compare)
    for name, node in exposed.items():
        if name in compared and not compared[name][1].is_tolerated:
            value, found = compared[name]
            origins = [*_unchecked_origins(original, value, compared), *node.origin]
            return Divergence(name, found, list(dict.fromkeys(origins)))
    # An output's name is lost when a rewrite replaces it with a value that has one already.
    for index, value in enumerate(original.main.results):
        found = difference(results[index], expected_outputs[index], tolerance)
        if not found.is_tolerated:
            origins = _unchecked_origins(original, value, compared)
            return Divergence(original.output_names[index], found, origins)
    return None


def _expose_named_values(module: Module) -> dict[str, Node]:
    """Add outputs, and return the node that computes each."""
    values: dict[str, tuple[Value, Node]] = {}
    for node in module.main:
        for value in node.outputs:
            if value.name and node.op is not P.constant:
                values.setdefault(value.name, (value, node))
    module.main.results = [*module.main.results, *(value for value, _ in values.values())]
    module.output_names = [*module.output_names, *values]
    return {name: node for name, (_, node) in values.items()}


def _unchecked_origins(module: Module, value: Value, checked: Container[str]) -> list[str]:
    """What lies between `value` and the values that agreed. This includes the nodes that a rewrite
    removed, which no kernel lists."""
    suspects = {value.node}
    origins: list[str] = []
    for node in reversed(list(module.main)):
        if node in suspects and node.op is not P.constant:
            origins += reversed(node.origin)
            suspects.update(read.node for read in node.reads() if read.name not in checked)
    return list(dict.fromkeys(reversed(origins)))
