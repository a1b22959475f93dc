"""A program of `torch.export` as a module."""

import warnings
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree

from sorus import primitives as P
from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.blame import blaming
from sorus.frontends.source import ModelSource
from sorus.frontends.torch import decompositions
from sorus.frontends.torch.archive import read_program
from sorus.frontends.torch.guards import check_guard, check_range
from sorus.frontends.torch.node_ops import as_value, example_of
from sorus.frontends.torch.scope import Scope, check_operators, draws
from sorus.frontends.torch.sizes import Size, Sizes, formula_of
from sorus.frontends.torch.tensors import array_of, checked_dtype, literal_of
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import Array
from sorus.ir.graph import Graph, Module, Value
from sorus.ir.types import TensorType

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER)


def import_model(source: ModelSource) -> Module:
    return _Importer(read_program(source.model), weights_are_inputs=False).module


def import_with_weights(source: ModelSource) -> tuple[Module, dict[str, Array]]:
    importer = _Importer(read_program(source.model), weights_are_inputs=True)
    return importer.module, importer.weights


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code.
            lowered: ExportedProgram = program.run_decompositions(decompositions.for_exported())
            return lowered
    except Exception as error:
        raise ModelError(f"PyTorch can't lower the program to core ATen: {error}") from error


class _Importer:
    def __init__(self, original: ExportedProgram, weights_are_inputs: bool) -> None:
        program = _decomposed(original)
        check_operators(program.graph_module)
        self.module = Module(Graph(), [], [])
        self.weights: dict[str, Array] = {}
        self.ops = P.Ops(self.module.main)
        self.scope = Scope(program.graph_module, self.module.main, Sizes(self.module))
        nodes = program.graph.find_nodes(op="placeholder")
        inputs = list(zip(nodes, program.graph_signature.input_specs, strict=True))
        given = [
            (node, spec.arg.name) for node, spec in inputs if spec.kind is InputKind.USER_INPUT
        ]
        self._add_inputs(given, original.range_constraints)
        self._check_guards(original, [self.scope.values[node] for node, _ in given])
        stored = [(node, spec) for node, spec in inputs if spec.kind is not InputKind.USER_INPUT]
        self._add_stored(stored, {**program.state_dict, **program.constants}, weights_are_inputs)
        if draws(program.graph_module):
            self.scope.seed(self.ops, self.ops.emit(P.nonce, counted=False))
        self._add_outputs(self.scope.run(), program)

    def _input(self, name: str, type_: TensorType) -> Value:
        self.module.input_names.append(name)
        self.module.main.params.append(Value(type_, name=name))
        return self.module.main.params[-1]

    def _add_inputs(self, given: list[tuple[fx.Node, str]], ranges: Any) -> None:
        """A number that was fixed at export is no input. A symbolic one is a scalar."""
        ops, sizes, values = self.ops, self.scope.sizes, self.scope.values
        for node, name in given:
            example = values[node] = example_of(node)
            if isinstance(example, torch.Tensor | torch.SymInt):
                shape = tuple(
                    sizes.of_input(size, dims.symbol(f"{name}_dim{axis}"))
                    for axis, size in enumerate(getattr(example, "shape", ()))
                )
                with blaming(f"input {name!r}"):
                    values[node] = self._input(name, TensorType(checked_dtype(example), shape))
        for node, name in given:
            example, ops.origin = example_of(node), (f"input {name!r}",)
            found: list[tuple[str, Size, Dim]] = []
            if isinstance(example, torch.Tensor):
                x = values[node] = self.scope.conformed(ops, values[node], example)
                found = [(f"axis {i}", example.shape[i], x.shape[i]) for i in range(x.rank)]
            elif isinstance(example, torch.SymInt):
                number = sizes.of_scalar(ops, values[node], signed=False)
                wanted = sizes.learn(example, number)
                ops.require_zero(number - wanted, ("it is ", number, ", and must be ", wanted))
                found = [("it", example, number)]
            for label, size, dim in found:
                if formula_of(size) in ranges:
                    check_range(ops, dim, ranges[formula_of(size)], label)

    def _check_guards(self, program: ExportedProgram, inputs: list[Any]) -> None:
        self.ops.origin = ("the inputs",)
        positional, keywords = _pytree.tree_unflatten(inputs, program.call_spec.in_spec)
        signature: Any = program.module_call_graph[0].signature
        named = dict(zip(signature.forward_arg_names or (), positional, strict=False))
        arguments = {
            "args": positional,
            "kwargs": keywords,
            "flat_args": inputs,
            **named,
            **keywords,
        }
        for text in program._guards_code:
            check_guard(self.ops, text, arguments)

    def _add_stored(self, stored: list[Any], tensors: dict[str, Any], as_inputs: bool) -> None:
        """Tied weights are one value, under the first of their names."""
        self.ops.origin = ()
        shared: dict[object, Value] = {}
        for node, spec in stored:
            tensor = tensors.get(spec.target)
            if not isinstance(tensor, torch.Tensor):
                raise UnsupportedError(f"the program's input {node.name!r} is not a tensor")
            key = tensor.data_ptr() or node, tensor.shape, tensor.stride(), tensor.dtype
            if key not in shared:
                with blaming(f"the weight {spec.target!r}"):
                    literal = literal_of(tensor)
                if as_inputs and spec.kind in _WEIGHTS and tensor.is_floating_point():
                    self.weights[spec.target] = array_of(tensor)
                    shared[key] = self._input(spec.target, literal.type)
                else:
                    shared[key] = self.ops.constant(literal)
                    shared[key].name = spec.target
            self.scope.values[node] = shared[key]

    def _add_outputs(self, outputs: list[Any], program: ExportedProgram) -> None:
        specs = program.graph_signature.output_specs
        written = [repr(spec.target) for spec in specs if spec.kind is not OutputKind.USER_OUTPUT]
        if written:
            raise UnsupportedError(
                f"the program writes to {', '.join(written)}, and a session keeps no state: "
                "export the module after eval(), return the new values, or use torch.compile"
            )
        found = fx.map_arg(outputs, self.scope.values.__getitem__)
        named = zip(_output_names(program.call_spec.out_spec), found, strict=True)
        results = {name: as_value(self.ops, x) for name, x in named if x is not None}
        self.module.output_names, self.module.main.results = list(results), results.values()


def _output_names(structure: Any) -> list[str]:
    """By their places in what `forward` returns: "output", "output_1", "logits", "states_0"."""
    leaves = range(structure.num_leaves)
    names = []
    for path, _ in _pytree.tree_leaves_with_path(structure.unflatten(leaves)):
        keys = [getattr(step, "key", getattr(step, "idx", None)) for step in path]
        is_named = keys and isinstance(keys[0], str)
        names.append("_".join(map(str, keys if is_named else ["output", *keys])))
    return names if len(set(names)) == len(names) else [f"output_{index}" for index in leaves]
