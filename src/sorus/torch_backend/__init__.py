"""`torch.compile(module, backend="sorus")`. PyTorch finds `compile_graph` by an entry point."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from sorus.errors import InputError
from sorus.frontends.torch import decompositions
from sorus.frontends.torch.node_ops import example_of
from sorus.frontends.torch.operators import CONVERTERS
from sorus.frontends.torch.registry import name_of
from sorus.frontends.torch.scope import arguments_of, calls_in
from sorus.frontends.torch.strides import owner_of
from sorus.torch_backend.calling import CompiledGraph
from sorus.torch_backend.freezing import FrozenGraph
from sorus.torch_backend.gpu import attention_as_on_cpu

__all__: list[str] = []


def compile_graph(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    options = dict(options or {})
    freeze = options.pop("freeze", False)
    if mode is not None or options or not isinstance(freeze, bool):
        raise InputError('Sorus has no modes, and its one option is "freeze", True or False')
    backend = aot_autograd(
        fw_compiler=_compile_forward,
        bw_compiler=lambda backward, examples: CompiledGraph(backward),
        inference_compiler=_compile_frozen if freeze else _compile_forward,
        partition_fn=_partition,
        decompositions=decompositions.for_compiling(),
        keep_inference_input_mutations=True,
    )
    with attention_as_on_cpu(graph):
        return backend(graph, example_inputs)


def _compile_forward(graph: fx.GraphModule, examples: Sequence[Any]) -> CompiledGraph:
    _fix_sizes(graph)
    return CompiledGraph(graph)


def _compile_frozen(graph: fx.GraphModule, examples: Sequence[Any]) -> FrozenGraph:
    _fix_sizes(graph)
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    return FrozenGraph(graph, metadata.static_input_indices)


def _fix_sizes(graph: fx.GraphModule) -> None:
    """Have Dynamo guard on the sizes that kernels are built for, such as a filter's."""
    for node in calls_in(graph):
        converter = CONVERTERS.get(name_of(node.target))
        if converter and converter.fixed:
            for argument, given in arguments_of(node.target, node.args, node.kwargs):
                if argument.name in converter.fixed:
                    fx.map_arg(given, _fix_size)


def _fix_size(node: fx.Node) -> fx.Node:
    example = example_of(node)
    for size in example.shape if isinstance(example, torch.Tensor) else [example]:
        if isinstance(size, torch.SymInt) and size.node.has_hint():
            int(size)
    return node


def _partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    """Split forward from backward, saving nothing that the backward kernels do without."""
    for node in calls_in(joint):
        converter = CONVERTERS.get(name_of(node.target))
        if converter and converter.recomputes:
            arguments = enumerate(arguments_of(node.target, node.args, node.kwargs))
            for position, (argument, given) in arguments:
                if argument.name in converter.recomputes and _is_from_forward(given, node):
                    node.update_arg(position, None)
    joint.graph.eliminate_dead_code()
    return min_cut_rematerialization_partition(joint, inputs, **options)


def _is_from_forward(saved: fx.Node, backward: fx.Node) -> bool:
    """Whether it is a result of the forward operator, on the same first operand."""
    saved = owner_of(saved)
    forward: Any = saved.args[0] if saved.target is operator.getitem else None
    return (
        forward is not None
        and name_of(forward.target) == name_of(backward.target).replace("_backward", "")
        and forward.args[0] is backward.args[1]
    )
