"""The backward pass of loops. A tape is loop state with one row for each step."""

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import i64
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.primitive import Fusion
from sorus.ir.types import TensorType
from sorus.passes import flow
from sorus.passes.control import survives
from sorus.primitives.rules import Batch, zeros
from sorus.transforms.cloning import Unchecked, add_output, discard
from sorus.transforms.functions import Quiet
from sorus.transforms.residuals import choose_saved, inner_symbols, restore
from sorus.transforms.sweep import Cotangents, Sweep, whole_view


def read_row(ops: P.Ops, tape: Value, index: Dim) -> Value:
    return ops.reshape(ops.slice_axis(tape, 0, index, 1), tape.shape[1:])


def record(ops: P.Ops, value: Value, count: Dim, index: Dim) -> TensorType:
    """Give the loop body of `ops` one more state, which gets `value` in its row `index`."""
    body = ops.graph
    tape = Value(TensorType(value.dtype, (count, *value.shape)))
    # Last, a write splits no kernel in two. But a view is read before its array changes in place.
    node = value.node
    is_view = node is not None and node.graph is body and node.op.fusion is Fusion.VIEW
    before = body.first if value in body.params else node.next if node and is_view else None
    ops = Unchecked(body, before, node.origin if node else ops.origin)
    place = {"starts": (index, *(0,) * value.rank), "steps": (1,) * tape.rank}
    body.params.append(tape)
    body.results += (ops.emit(P.update_slice, tape, ops.unsqueeze(value, [0]), **place),)
    return tape.type


def _add_state(loop: Node, type_: TensorType) -> Value:
    """Start the state that a loop's body has just been given at zero, and give its last value."""
    assert loop.graph is not None
    loop.set_operands([*loop.inputs, zeros(Unchecked(loop.graph, loop, loop.origin), type_)])
    return add_output(loop, type_)


def while_gradient(sweep: Sweep, loop: Node, cotangents: Cotangents) -> None:
    """A tape's length must be known in advance. So the forward pass only counts its steps, and the
    backward pass first runs them again as a `for`."""
    context, (body,), counter = sweep.context, loop.regions, TensorType(i64)
    if loop not in context.extras:
        body.params.append(Value(counter))
        body.results += (P.Ops(body, origin=loop.origin).apply(P.add, body.params[-1], 1),)
        context.extras[loop] = [_add_state(loop, counter)]
    count, index = map(context.functions.module.fresh_symbol, ("steps", "i"))
    sweep.ops.emit_all(P.bind_size, context.extras[loop], {"symbol": count})
    steps, again = Quiet(context.functions).region(body), Graph()
    steps.results = steps.results[1:]
    ops = Unchecked(again, origin=loop.origin)
    outputs = ops.emit_all(P.for_, loop.inputs[1:], {"count": count, "index": index}, [steps])
    again.results = outputs[: len(cotangents)]
    sweep.replay(again, (), cotangents)


def for_gradient(sweep: Sweep, loop: Node, cotangents: Cotangents) -> None:
    if loop.attrs["count"] == 0:
        for value, cotangent in zip(loop.inputs, cotangents, strict=True):
            sweep.add(value, cotangent)
    else:
        _Step(sweep, loop).emit_loop(cotangents)


class _Step(Sweep):
    """The backward pass of a loop body, in terms of the forward loop's index."""

    parent: Sweep

    def __init__(self, parent: Sweep, loop: Node) -> None:
        super().__init__(parent.context, parent)
        self.loop = loop
        (self.body,) = loop.regions
        self.count, self.index = loop.attrs["count"], loop.attrs["index"]
        self.saved = choose_saved(self.context, self.body)
        self.own.update(self.body.params)
        #: For each outer value, the parameter that carries its total from step to step.
        self.carried: dict[Value, Value] = {}
        #: Cotangents of outer values that are sums, so that one large sum may replace all steps'.
        self.sums: list[tuple[Value, Value]] = []
        #: The values that the backward loop is to stack for that, and later their stacks.
        self.stacks: dict[Value, Value] = {}

    def total(self, value: Value) -> Value | None:
        if value not in self.totals and value not in self.own:
            self.totals[value] = self.carried[value] = Value(value.type)
        return self.totals.get(value)

    def add_dense(self, value: Value, cotangent: Value) -> None:
        source = _viewed(cotangent).node
        is_sum = source and source.graph is self.graph and source.op in (P.matmul, P.reduce_sum)
        if is_sum and value not in self.own:
            self.sums.append((value, cotangent))
        else:
            super().add_dense(value, cotangent)

    def emit_loop(self, cotangents: Cotangents) -> None:
        loop, body, outer = self.loop, self.body, self.parent
        state = [i for i, value in enumerate(body.params) if value in self.context.active]
        params = [Value(body.params[i].type) for i in state]
        self.run(list(body), [body.results[i] for i in state], params)
        postponed = self._postpone_sums()

        following = [self.dense_total(body.params[i]) for i in state]
        self.graph.params = [*params, *self.carried.values()]
        self.graph.results = [*following, *(self.totals[value] for value in self.carried)]
        initial = [cotangents[i] or zeros(outer.ops, body.params[i].type) for i in state]
        initial += map(outer.dense_total, self.carried)
        for value in self.stacks:
            initial.append(zeros(outer.ops, record(self.ops, value, self.count, self.index)))

        steps_done = self.context.functions.module.fresh_symbol("j")
        index = self.count - 1 - steps_done
        if not survives(body, dict.fromkeys(self.index.symbols, index)):
            # The new upper bound proves a slice wrong, in code that no step reaches. This hides it.
            index = dims.maximum(index, -index)
        backward = restore(
            self.context,
            body,
            self.graph,
            lambda ops, value: read_row(ops, self._tape(value), index),
            dict.fromkeys(self.index.symbols, index),
        )
        attrs = {"count": self.count, "index": steps_done}
        outputs = outer.ops.emit_all(P.for_, initial, attrs, [backward])
        outer.totals.update(zip(self.carried, outputs[len(state) :], strict=False))
        stacks = outputs[len(outputs) - len(self.stacks) :]
        self.stacks = dict(zip(self.stacks, stacks, strict=True))
        for i, output in zip(state, outputs, strict=False):
            outer.add(loop.inputs[i], output)
        for value, views, source in postponed:
            total = self._sum_over_steps(source)
            for view in reversed(views):
                total = outer.ops.emit(view.op, total, **view.attrs)
            outer.add(value, total)
        discard(self.graph)

    def _tape(self, value: Value) -> Value:
        extras = self.context.extras
        if value not in extras:
            ops = P.Ops(self.body, origin=self.loop.origin)
            extras[value] = [_add_state(self.loop, record(ops, value, self.count, self.index))]
        return extras[value][0]

    def _postpone_sums(self) -> list[tuple[Value, list[Node], Node]]:
        """Choose the sums to take after the loop, and add the others in each step."""
        inner = inner_symbols(self.body) | inner_symbols(self.graph)
        postponed = []
        # Products come first: a plain sum waits only if its operand is stacked anyway.
        for value, cotangent in sorted(
            self.sums, key=lambda pair: _source(pair[1]).op is not P.matmul
        ):
            source = _source(cotangent)
            views = _views(cotangent)
            operands = [_viewed(x) for x in source.inputs]
            if source.op is P.matmul:
                *batch, rows, columns = map(dims.typical, source.output.shape)
                depth = dims.typical(source.inputs[0].shape[-1])
                pays = not batch and depth <= max(rows, columns)
            else:
                pays = operands[0] in self.stacks
            chain = [source, *views, *(view for x in source.inputs for view in _views(x))]
            if pays and not inner & flow.symbols_in(chain):
                postponed.append((value, views, source))
                self.stacks |= {
                    x: x for x in operands if x not in self.saved and not self._array_of(x)
                }
            else:
                self.ops.origin = source.origin
                super().add_dense(value, cotangent)
        return postponed

    def _array_of(self, value: Value) -> Value | None:
        """The outer array of which `value` is the row at the loop's index."""
        node = value.node
        if node is None or node.op is not P.slice_ or not value.rank:
            return None
        (array,), rest = node.inputs, value.rank - 1
        is_row = (node.attrs["starts"], node.attrs["steps"]) == (
            (self.index, *(0,) * rest),
            (1,) * value.rank,
        )
        is_outer = value in self.own and node.graph is self.body and array not in self.own
        fits = array.shape[0] == self.count and value.shape == (1, *array.shape[1:])
        return array if is_row and is_outer and fits else None

    def _stacked(self, value: Value) -> Value:
        """What `value` was in each step, after the backward loop."""
        ops, view = self.parent.ops, whole_view(value)
        if view:
            assert view.op.batching is not None
            batch = Batch(view.op, self.count, (True,))
            stack: Value = view.op.batching(ops, batch, self._stacked(view.inputs[0]), **view.attrs)
            return stack
        array = self._array_of(value)
        if array:
            return ops.unsqueeze(array, [1])
        return self._tape(value) if value in self.saved else self.stacks[value]

    def _sum_over_steps(self, source: Node) -> Value:
        ops = self.parent.ops
        ops.origin = source.origin
        stacks = [self._stacked(x) for x in source.inputs]
        if source.op is P.reduce_sum:
            axes = (0, *(axis + 1 for axis in source.attrs["axes"]))
            return ops.reshape(ops.emit(P.reduce_sum, *stacks, axes=axes), source.output.shape)
        rows, columns = source.output.shape
        depth = self.count * source.inputs[0].shape[1]
        left = ops.reshape(ops.swap_last_axes(stacks[0]), (depth, rows))
        return ops.emit(
            P.matmul, ops.swap_last_axes(left), ops.reshape(stacks[1], (depth, columns))
        )


def _views(value: Value) -> list[Node]:
    """The whole views by which `value` was made, the last one first."""
    views = []
    while view := whole_view(value):
        views.append(view)
        (value,) = view.inputs
    return views


def _viewed(value: Value) -> Value:
    views = _views(value)
    return views[-1].inputs[0] if views else value


def _source(value: Value) -> Node:
    node = _viewed(value).node
    assert node is not None
    return node
