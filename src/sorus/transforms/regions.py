"""The backward pass of branches, checkpoints and custom gradients."""

from collections.abc import Hashable, Sequence

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir.core import literal_of
from sorus.ir.dtypes import FLOATS
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.types import TensorType
from sorus.passes import flow
from sorus.primitives.rules import is_zero, zeros
from sorus.transforms.cloning import Unchecked, add_output, discard
from sorus.transforms.functions import Quiet
from sorus.transforms.residuals import choose_saved, restore
from sorus.transforms.sweep import Cotangents, Sweep


class _Exports:
    """Makes values in the branches of an `if` its results. Only one branch runs, so values of the
    same type in different branches share a result. A branch with none to give gives zeros."""

    def __init__(self, node: Node, known: dict[Hashable, Sequence[Value]]) -> None:
        self.node = node
        self.known = known
        self.fillers: dict[tuple[Graph, TensorType], Value] = {}

    def fetch(self, ops: P.Ops, value: Value) -> Value:
        if value not in self.known:
            assert value.node is not None and value.node.graph is not None
            region = value.node.graph
            if self.fillers.get((region, value.type)) not in region.results:
                self._add_result(value.type)
            results = list(region.results)
            place = results.index(self.fillers[region, value.type])
            results[place] = value
            region.results = results
            self.known[value] = [self.node.outputs[place]]
        return self.known[value][0]

    def _add_result(self, type_: TensorType) -> None:
        add_output(self.node, type_)
        for region in self.node.regions:
            if (region, type_) not in self.fillers:
                self.fillers[region, type_] = zeros(P.Ops(region, origin=self.node.origin), type_)
            region.results += (self.fillers[region, type_],)


def if_gradient(sweep: Sweep, node: Node, cotangents: Cotangents) -> None:
    context, exports = sweep.context, _Exports(node, sweep.context.extras)
    branches = [Sweep(context, sweep) for _ in node.regions]
    for branch, region in zip(branches, node.regions, strict=True):
        choose_saved(context, region)  # Regions within need its footprints.
        branch.run(list(region), region.results, cotangents)
    changed = list(dict.fromkeys(value for branch in branches for value in branch.totals))
    regions = []
    for branch, region in zip(branches, node.regions, strict=True):
        branch.graph.results = [branch.dense_total(value) for value in changed]
        regions.append(restore(context, region, branch.graph, exports.fetch))
        discard(branch.graph)
    sweep.totals.update(
        zip(changed, sweep.ops.emit_all(P.if_, node.inputs, {}, regions), strict=True)
    )


def checkpoint_gradient(sweep: Sweep, node: Node, cotangents: Cotangents) -> None:
    again, cloner = Graph(), Quiet(sweep.context.functions)
    ops = Unchecked(again, origin=node.origin)
    for value in dict.fromkeys([*node.inputs, *flow.captured(node.regions)]):
        if value.dtype in FLOATS and not literal_of(value):
            cloner.values[value] = ops.emit(P.barrier, value)
    again.results = cloner.graph(ops, node.regions[0], [cloner.value(x) for x in node.inputs])
    sweep.replay(again, (), cotangents)


def custom_vjp_gradient(sweep: Sweep, node: Node, cotangents: Cotangents) -> None:
    primal, forward, backward = node.regions
    if not sweep.context.active.isdisjoint(flow.captured([primal, forward])):
        raise UnsupportedError(
            node.blame(
                "a function with a custom gradient reads a value from outside that is being "
                "differentiated: pass that value as an argument, or use sorus.stop_gradient on it"
            )
        )
    ops, cloner = sweep.ops, Quiet(sweep.context.functions)
    residuals = cloner.graph(ops, forward, node.inputs)[len(node.outputs) :]
    given = [g or zeros(ops, y.type) for g, y in zip(cotangents, node.outputs, strict=True)]
    found = cloner.faithful.graph(ops, backward, [*residuals, *given])
    for value, cotangent in zip(node.inputs, found, strict=True):
        sweep.add(value, None if is_zero(cotangent) else cotangent)
