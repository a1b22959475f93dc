"""Random programs of nested loops, branches, calls, updates and overwrites.

All arithmetic is on integers that wrap, so results must be identical to the reference's.
"""

import random

import numpy as np

from sorus import primitives as P
from sorus.backends import reference
from sorus.errors import ExecutionError
from sorus.ir import dims
from sorus.ir.dtypes import i64
from sorus.ir.printer import to_text
from sorus.ir.types import TensorType
from support import flow


class Generator:
    """A scope holds values of rank 0, 1 and 2, with `n` elements on each axis, and indices."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.n = self.random.choice([3, 5, 19, dims.symbol("n"), dims.symbol("n")])
        self.functions = []

    def type(self, rank):
        return TensorType(i64, (self.n,) * rank)

    def pick(self, values, rank=None):
        fitting = [x for x in values if not isinstance(x, dims.Sym) and rank in (None, x.rank)]
        is_recent = self.random.random() < 0.6
        return self.random.choice(fitting[-2:] if is_recent else fitting)

    def remainder(self, ops, values, modulus):
        return ops.apply(P.remainder, self.pick(values, 0), flow.number(ops, modulus))

    def index(self, ops, values):
        symbols = [x for x in values if isinstance(x, dims.Sym)]
        kind = self.random.random()
        if symbols and kind < 0.6:
            return self.random.choice(symbols)
        if kind < 0.8:
            return self.random.choice([0, 1, self.n - 1])
        return flow.bind(ops, self.remainder(ops, values, self.n))

    def condition(self, ops, values):
        if self.random.random() < 0.1:
            return ops.constant(self.random.random() < 0.5)
        return ops.apply(P.less, self.remainder(ops, values, 5), self.random.randint(2, 3))

    def block(self, ops, values, depth, ranks, states=()):
        values = list(values)
        simple = [self.arithmetic] * 3 + [self.read, self.update] * 3 + [self.rearrange]
        simple += [self.update_window, self.scatter, self.effect]
        nested = [self.branch, self.counted_loop, self.counted_loop, self.open_loop, self.call]
        for _ in range(self.random.randint(2, 9 - 2 * depth)):
            kind = self.random.choice(simple + nested * (depth < 3))
            values += kind(ops, values, depth)
            # Otherwise most of the work would be dead.
            if self.random.random() < 0.25:
                flow.host(ops, 0, self.pick(values))
        results = [self.pick(values, rank) for rank in ranks]
        # State that is passed on, or only changed in part, is what gets updated in place.
        for position, state in enumerate(states):
            kind = self.random.random()
            if kind < 0.1:
                results[position] = state
            elif kind < 0.5 and state.rank:
                new = self.pick(values, state.rank - 1)
                results[position] = flow.set_row(ops, state, self.index(ops, values), new)
            elif kind < 0.8:
                results[position] = ops.apply(P.sub, self.shuffled(ops, state), results[position])
        return results

    def shuffled(self, ops, x):
        """A view that a result must not be written over."""
        if x.rank == 0 or self.random.random() < 0.3:
            return x
        if self.random.random() < 0.5:
            return ops.slice_axis(x, 0, self.n - 1, self.n, -1)
        return (
            ops.transpose(x, [1, 0]) if x.rank == 2 else ops.broadcast(flow.row(ops, x, 0), x.shape)
        )

    def arithmetic(self, ops, values, depth):
        op = self.random.choice([P.add, P.sub, P.mul, P.xor])
        result = ops.apply(op, self.pick(values), self.pick(values))
        return [ops.apply(P.add, result, self.random.randint(1, 9))]

    def read(self, ops, values, depth):
        x = self.pick(values, self.random.randint(1, 2))
        kind = self.random.random()
        if kind < 0.15:
            return [flow.total(ops, x)]
        if kind < 0.3:
            return [ops.emit(P.gather, x, self.remainder(ops, values, self.n), axis=x.rank - 1)]
        return [flow.row(ops, x, self.index(ops, values))]

    def rearrange(self, ops, values, depth):
        x = self.pick(values, 2)
        choices = [
            lambda: ops.transpose(x, [1, 0]),
            lambda: ops.slice_axis(x, 1, self.n - 1, self.n, -1),
            lambda: ops.broadcast(self.pick(values), x.shape),
            lambda: ops.matmul(x, self.pick(values, 2)),
        ]
        return [self.random.choice(choices)()]

    def update(self, ops, values, depth):
        x = self.pick(values, self.random.randint(1, 2))
        return [flow.set_row(ops, x, self.index(ops, values), self.pick(values, x.rank - 1))]

    def update_window(self, ops, values, depth):
        x = self.pick(values, self.random.randint(1, 2))
        source = self.random.choice([x, self.pick(values, x.rank)])
        window = ops.slice_axis(source, 0, self.random.randint(0, 1), self.n - 1)
        start, step = self.random.choice([(0, 1), (1, 1), (self.n - 1, -1)])
        attrs = {"starts": (start, 0)[: x.rank], "steps": (step, 1)[: x.rank]}
        return [ops.emit(P.update_slice, x, window, **attrs)]

    def scatter(self, ops, values, depth):
        x, rank = self.pick(values, self.random.randint(1, 2)), self.random.randint(0, 1)
        size = flow.number(ops, self.n)
        indices = ops.apply(P.remainder, self.pick(values, rank), ops.apply(P.add, size, size))
        inputs = x, ops.apply(P.sub, indices, size), self.pick(values, x.rank - 1 + rank)
        attrs = {"axis": self.random.randrange(x.rank), "add": self.random.random() < 0.5}
        return [ops.emit(P.scatter, *inputs, **attrs)]

    def effect(self, ops, values, depth):
        if self.random.random() < 0.7:
            flow.host(ops, 0, self.pick(values))
        else:
            passes = ops.apply(P.less, self.remainder(ops, values, 11), 10)
            flow.assert_(ops, passes, f"check {self.random.random()}")
        return []

    def states(self, values):
        return [self.pick(values) for _ in range(self.random.randint(1, 3))]

    def body(self, ops, values, depth, states):
        ranks = [x.rank for x in states]
        return self.block(ops, [*values, *states], depth + 1, ranks, states)

    def branch(self, ops, values, depth):
        states = self.states(values)

        def arm(ops):
            return states if self.random.random() < 0.3 else self.body(ops, values, depth, states)

        return flow.if_(ops, self.condition(ops, values), arm, arm)

    def counted_loop(self, ops, values, depth):
        def body(ops, index, *states):
            return self.body(ops, [*values, index], depth, states)

        count = self.random.choice([0, 1, 2, 3, 3, *[self.n, self.n - 1] * (depth == 0)])
        return flow.for_(ops, count, body, *self.states(values))

    def open_loop(self, ops, values, depth):
        def body(ops, left, *states):
            left = ops.apply(P.sub, left, 1)
            more = ops.apply(P.less, 0, left)
            return [more, left, *self.body(ops, [left, *values], depth, states)]

        left = self.remainder(ops, values, 4)
        return flow.while_(ops, ops.apply(P.less, 0, left), body, left, *self.states(values))[1:]

    def call(self, ops, values, depth):
        ranks = [self.random.randint(0, 2) for _ in range(2)]
        callee = flow.function(
            f"f{self.random.getrandbits(40)}",
            map(self.type, range(3)),
            map(self.type, ranks),
            lambda ops, _, *params: self.block(ops, params, depth + 1, ranks),
        )
        self.functions.append(callee)
        return flow.call(ops, callee, *(self.pick(values, rank) for rank in range(3)))

    def module(self):
        ranks = [0, 0, 1, 1, 2, 2]
        targets = self.random.sample(range(len(ranks)), self.random.randint(0, 4))

        def main(ops, *params):
            wanted = [ranks[i] for i in targets] + self.random.sample(ranks, 2)
            results = self.block(ops, params, 0, wanted, [params[i] for i in targets])
            return [*results, *self.counted_loop(ops, [*params, *results], 0)]

        types, overwrites = map(self.type, ranks), dict(enumerate(targets))
        return flow.module_of(main, *types, overwrites=overwrites, functions=self.functions)


def outcome(run, inputs, shown):
    """All that can be seen of a call. What a failing call leaves in its inputs is not fixed."""
    arrays = [x.copy() for x in inputs]
    shown.clear()
    try:
        return None, [*run(arrays), *arrays, *shown]
    except ExecutionError as error:
        return str(error), list(shown)


def check_random_program(seed, entry_of, sizes=(3, 4, 9)):
    """`entry_of(module, callbacks)` compiles it."""
    module, numbers, shown = Generator(seed).module(), np.random.default_rng(seed), []
    text = to_text(module)
    input_sets = [
        [
            np.asarray(numbers.integers(-99, 99, [dims.evaluate(d, {"n": n}) for d in x.shape]))
            for x in module.main.params
        ]
        for n in sizes
    ]
    wanted = [
        outcome(lambda xs: reference.run(module, xs, callbacks=[shown.append]), inputs, shown)
        for inputs in input_sets
    ]
    entry = entry_of(module, [shown.append])
    for inputs, (expected_error, expected) in zip(input_sets, wanted, strict=True):
        error, actual = outcome(lambda xs: entry(*xs), inputs, shown)
        assert error == expected_error, text
        flow.assert_equal(actual, expected)
