"""A graph of `torch.compile` as a module, and how a call's tensors pass in and out of it.

No tensor is copied. An input enters as its memory lies, and the graph takes a view of that. Of an
output, only the tensor that owns the memory is computed, and PyTorch is handed a view of it.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols, statically_known_true

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.blame import blaming
from sorus.frontends.compose.terms import check
from sorus.frontends.torch.node_ops import as_value, exactly, example_of
from sorus.frontends.torch.scope import Scope, check_operators, draws
from sorus.frontends.torch.sizes import Sizes, formula_of
from sorus.frontends.torch.strides import dense_order, dense_strides, owner_of, written
from sorus.frontends.torch.tensors import checked_dtype, literal_of
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, boolean, i64
from sorus.ir.graph import Graph, Module, Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term, zeros
from sorus.primitives.strided import span


class Kind(enum.Enum):
    """What an input of the module is of an argument."""

    #: Its elements, which fill their memory.
    DENSE = enum.auto()
    #: All memory from its first element to its last.
    SPAN = enum.auto()
    STRIDES = enum.auto()
    #: An array of the shape [argument, 0], so that outputs can be allocated before the run.
    SIZE = enum.auto()
    NUMBER = enum.auto()
    #: No argument, but a random integer.
    SEED = enum.auto()


class Input(NamedTuple):
    kind: Kind
    argument: int
    dtype: DType
    #: The axes from the outermost in memory, unless that is their own order.
    order: tuple[int, ...] | None = None


class Output(NamedTuple):
    """An argument, or a result of the module, or a view of either."""

    #: A position in `[*arguments, *results, *plan.constants]`.
    source: int
    #: Of a view: the shape, the strides and the offset from the source, as positions in `sizes`.
    view: tuple[list[int], list[int], int] | None = None


@dataclass
class Plan:
    inputs: list[Input] = field(default_factory=list)
    #: Whether each returned result of the module is a tensor. The last is the vector `sizes`.
    are_tensors: list[bool] = field(default_factory=list)
    #: The positions among the sources of the results that belong on the CPU.
    on_cpu: list[int] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)
    #: That vector, if it is the same in every call.
    sizes: list[int] | None = None
    outputs: list[Output] = field(default_factory=list)
    #: Arguments that can't be written in place, and the sources of their new values.
    copied_back: list[tuple[int, int]] = field(default_factory=list)
    #: Arguments, and the storage offsets that they must have. Dynamo doesn't guard on those.
    offsets: list[tuple[int, int]] = field(default_factory=list)


def import_graph(
    source: fx.GraphModule, frozen: Mapping[int, torch.Tensor] | None = None
) -> tuple[Module, Plan]:
    """`frozen` has the arguments that become constants, by position."""
    check_operators(source)
    importer = _Importer(source)
    importer.add_inputs(frozen or {})
    importer.add_outputs(importer.scope.run())
    for node, position in importer.positions.items():
        offset = (
            formula_of(example_of(node).storage_offset())
            if node in importer.scope.anchored
            else None
        )
        if isinstance(offset, int):
            importer.plan.offsets.append((position, offset))
    return importer.module, importer.plan


class _Importer:
    def __init__(self, source: fx.GraphModule) -> None:
        self.module, self.plan = Module(Graph(), [], []), Plan()
        self.sizes = Sizes(self.module)
        self.scope = Scope(source, self.module.main, self.sizes)
        self.ops = P.Ops(self.module.main)
        placeholders = source.graph.find_nodes(op="placeholder")
        self.positions = {node: position for position, node in enumerate(placeholders)}
        #: For each dense argument, its place among the module's inputs.
        self.dense: dict[fx.Node, int] = {}
        self.results: list[Value] = []
        self.geometry: dict[Dim, int] = {}

    def add_inputs(self, frozen: Mapping[int, torch.Tensor]) -> None:
        tensors, numbers = [], []
        for node, position in self.positions.items():
            if position in frozen:
                self.scope.values[node] = self.ops.constant(literal_of(frozen[position]))
            elif isinstance(example_of(node), torch.Tensor):
                tensors.append(node)
            else:
                numbers.append(node)
        for node in tensors:
            with blaming(f"the input {node.name}"):
                checked_dtype(example_of(node))
            order = dense_order(example_of(node))
            if order is not None:
                self._add_dense(node, order)
        self._add_sizes(numbers)
        for node in tensors:
            self.scope.values[node] = self._tensor(node)
        for node in numbers:
            self.scope.values[node] = self._number(node) if node.users else None
        if draws(self.scope.source):
            self.scope.seed(self.ops, self._add(Input(Kind.SEED, 0, i64), ()))

    def _add(self, input_: Input, shape: Shape) -> Value:
        self.plan.inputs.append(input_)
        self.module.input_names.append(f"{input_.kind.name.lower()} {input_.argument}")
        self.module.main.params.append(Value(TensorType(input_.dtype, shape)))
        return self.module.main.params[-1]

    def _add_dense(self, node: fx.Node, order: tuple[int, ...]) -> None:
        example = example_of(node)
        shape = tuple(self.sizes.of_input(example.shape[i], self.sizes.fresh()) for i in order)
        self.dense[node] = len(self.plan.inputs)
        moved = None if order == tuple(range(example.ndim)) else order
        self._add(Input(Kind.DENSE, self.positions[node], checked_dtype(example), moved), shape)

    def _add_sizes(self, numbers: list[fx.Node]) -> None:
        """Make a size of each integer that a shape or a stride needs, and no tensor gives."""
        integers = [node for node in numbers if isinstance(example_of(node), torch.SymInt)]
        missing = [node for node in integers if self.sizes.find(example_of(node)) is None]
        examples = map(example_of, self.scope.source.graph.nodes if missing else ())
        used = set().union(*(free_symbols(x) for x in examples if isinstance(x, torch.Tensor)))
        for node in sorted(missing, key=lambda node: not formula_of(example_of(node)).is_Symbol):
            size = example_of(node)
            is_needed = self.sizes.find(size) is None and not used.isdisjoint(free_symbols(size))
            if is_needed and statically_known_true(size >= 0):
                symbol = self.sizes.fresh()
                self._add(Input(Kind.SIZE, self.positions[node], boolean), (symbol, 0))
                self.sizes.learn(size, symbol)

    def _tensor(self, node: fx.Node) -> Value:
        ops, example, position = self.ops, example_of(node), self.positions[node]
        ops.origin = (f"the input {node.name}",)
        if node not in self.dense:
            shape, strides = map(self.sizes.find_all, (example.shape, example.stride()))
            if shape is not None and strides is not None:
                return self._strided(position, checked_dtype(example), shape, strides)
            self._add_dense(node, tuple(range(example.ndim)))
        x = self.module.main.params[self.dense[node]]
        order = self.plan.inputs[self.dense[node]].order or range(x.rank)
        x = exactly(
            ops, x, [self.sizes.learn(example.shape[i], x.shape[j]) for j, i in enumerate(order)]
        )
        return ops.transpose(x, [order.index(axis) for axis in range(x.rank)])

    def _strided(self, position: int, dtype: DType, shape: Shape, strides: Shape) -> Value:
        ops, length = self.ops, span(shape, strides)
        length = length if isinstance(length, int) else self.sizes.fresh()
        memory = self._add(Input(Kind.SPAN, position, dtype), (length,))
        given = Term(ops, self._add(Input(Kind.STRIDES, position, i64), (len(shape),)))
        agree = given.equals(Term(ops, ops.sizes(strides))) | (Term(ops, ops.sizes(shape)) < 2)
        check(agree, ExecutionValueError, "its strides are not those that it was compiled for")
        return ops.emit(P.strided, memory, shape=shape, strides=strides, offset=0)

    def _number(self, node: fx.Node) -> Any:
        example = example_of(node)
        if not isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool):
            return example
        size = self.sizes.find(example) if isinstance(example, torch.SymInt) else None
        if size is not None:
            return self.ops.sizes([size], ())
        return self._add(Input(Kind.NUMBER, self.positions[node], checked_dtype(example)), ())

    def add_outputs(self, outputs: list[Any]) -> None:
        ops, plan, module = self.ops, self.plan, self.module
        ops.origin = ("the outputs",)
        sources: dict[fx.Node, Output] = {x: Output(i) for x, i in self.positions.items()}
        found = [self._output(x, sources) if isinstance(x, fx.Node) else None for x in outputs]
        in_place = {x: new for x, new in self.scope.written.items() if x in self.dense}
        for node, new in self.scope.written.items():
            if node not in in_place:
                plan.copied_back.append((self.positions[node], self._returned(new, True)))
        sizes = list(self.geometry)
        if all(isinstance(size, int) for size in sizes):
            plan.sizes = [dims.evaluate(size, {}) for size in sizes]
        else:
            self._returned(ops.sizes(sizes), False)
        for output, given in zip(found, outputs, strict=True):
            if output is None:
                output = Output(len(self.positions) + len(self.results) + len(plan.constants))
                plan.constants.append(given)
            plan.outputs.append(output)
        for node, new in in_place.items():
            index = module.overwrites[len(self.results)] = self.dense[node]
            new = ops.transpose(new, plan.inputs[index].order or range(new.rank))
            self.results.append(exactly(ops, new, module.main.params[index].shape))
        module.main.results = self.results
        module.output_names = [f"output {index}" for index in range(len(self.results))]

    def _returned(self, x: Value, is_tensor: bool) -> int:
        self.results.append(x)
        self.plan.are_tensors.append(is_tensor)
        return len(self.positions) + len(self.results) - 1

    def _output(self, node: fx.Node, sources: dict[fx.Node, Output]) -> Output:
        if node not in sources:
            x, example, owner = self.scope.values[node], example_of(node), owner_of(node)
            if not isinstance(example, torch.Tensor):
                sources[node] = Output(self._returned(as_value(self.ops, x), False))
            elif owner is not node and (place := self._place_in(example_of(owner), example)):
                source = self._output(owner, sources).source
                sources[node] = Output(source, self._view(x.shape, place[1:], place[0]))
            else:
                sources[node] = self._laid_out(x, example)
        return sources[node]

    def _place_in(self, owner: torch.Tensor, view: torch.Tensor) -> Shape | None:
        """The offset and the strides."""
        if self.sizes.find_all(owner.stride()) is None:
            return None
        offset = view.storage_offset() - owner.storage_offset()
        return self.sizes.find_all([offset, *view.stride()])

    def _laid_out(self, x: Value, example: torch.Tensor) -> Output:
        ops, order, own_order = self.ops, dense_order(example), tuple(range(x.rank))
        strides = self.sizes.find_all(example.stride())
        if order is None and strides is not None:
            empty = zeros(ops, TensorType(x.dtype, (span(x.shape, strides),)))
            source = self._returned(written(ops, empty, x, strides), True)
        else:
            source = self._returned(ops.transpose(x, order or own_order), True)
        self.plan.on_cpu += [source] * example.is_cpu
        strides = dense_strides(x.shape, order or own_order) if strides is None else strides
        is_plain = order == own_order and strides == dense_strides(x.shape, own_order)
        return Output(source, None if is_plain else self._view(x.shape, strides, 0))

    def _view(self, shape: Shape, strides: Shape, offset: Dim) -> tuple[list[int], list[int], int]:
        def place(size: Dim) -> int:
            return self.geometry.setdefault(size, len(self.geometry))

        return list(map(place, shape)), list(map(place, strides)), place(offset)
