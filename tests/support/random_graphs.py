"""Seeded random modules, checked on the CPU against the reference.

Tensors hold small whole numbers, so sums are exact in any order and results must be equal. The few
operations that round only feed outputs. `python -m support.random_graphs 0 5000`, run in tests/,
checks a range of seeds, and shows which one crashed if one does.
"""

import faulthandler
import random
import sys
import traceback
from contextlib import contextmanager
from unittest import mock

import numpy as np

from sorus import primitives as P
from sorus.backends import reference
from sorus.backends.cpu import winograd
from sorus.errors import ExecutionError, TypingError
from sorus.ir import dims
from sorus.ir.dtypes import FLOATS, boolean, f32, f64, i32, i64
from sorus.ir.graph import Function, Graph, Module, Value
from sorus.ir.types import TensorType
from sorus.ir.verifier import verify
from sorus.primitives.attention import scoring
from sorus.primitives.shapes import with_size
from support.cpu import assert_close, compiled
from support.native import HOST

N, M, K = map(dims.symbol, "nmk")
_LARGEST_SYMBOL = 11
_SIZES = (0, 70, 130, *(1, 2, 3, 5, 8, 16, 17, 32, N, N, M, K) * 4)
_MOST_ELEMENTS = 40_000
#: The bound on a factor. Thousands of such products still add up exactly in float32.
_SMALL = 40


def _most(dim):
    return dims.evaluate(dim, dict.fromkeys(dims.symbols_of([dim]), _LARGEST_SYMBOL))


def _nonempty_axes(x):
    return [axis for axis, size in enumerate(x.shape) if dims.bounds(size)[0] > 0]


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice([f32] * 9 + [f64, f64, i32, i64])
        self.module = Module(Graph(), [], [])
        self.ops = P.Ops(self.module.main)
        self.pool, self.bounds, self.rounded = [], {}, []
        self.depth, self.in_function, self.symbols = 0, False, 0

    def generate(self):
        for size in N, M, K:
            self.parameter((size,), self.dtype)
        is_image = self.dtype in FLOATS and self.chance(0.45)
        self.keep(self.source(self.image_shape() if is_image else self.shape()))
        self.steps(self.random.randint(3, 40 if self.chance(0.1) else 12), is_image)
        module = self.module
        others = self.random.choices(self.pool, k=self.random.randint(0, 3))
        module.main.results = [*self.rounded, self.pool[-1], *others]
        module.input_names = [f"x{i}" for i in range(len(module.main.params))]
        module.output_names = [f"y{i}" for i in range(len(module.main.results))]
        verify(module)
        return module

    def steps(self, count, is_image=False):
        moves = [self.binary] * 4 + [self.reduce, self.view, self.view, self.matmul] * 2
        moves += [self.unary, self.select, self.concat, self.pad, self.gather, self.bind]
        moves += [self.conv] * 6 + [self.pool_windows] * 2 if is_image else [self.conv]
        moves += [self.update, self.scatter]
        moves += [self.branch, self.loop, self.counted_loop, self.call] if self.depth < 2 else []
        moves += [self.rounding, self.attention] if not self.depth and self.dtype in FLOATS else []
        for _ in range(count):
            try:
                self.random.choice(moves)(self.pick())
            except TypingError:
                continue

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        shape = self.random.choices(_SIZES, k=self.random.choice([0, 1, 2, 2, 2, 3, 3, 4]))
        return tuple(shape if _most(dims.product(shape)) <= _MOST_ELEMENTS else shape[:2])

    def image_shape(self):
        choice = self.random.choice
        places = [choice([1, 4, 7, 16, M + 2]) for _ in range(choice([1, 2, 2, 2]))]
        return choice([1, 2, N]), choice([3, 8, 16, 16, 32]), *places

    def pick(self):
        return self.pool[-1] if self.chance(0.65) else self.random.choice(self.pool)

    def keep(self, value, bound=None):
        self.bounds[value] = self.bound(value) if bound is None else bound
        if _most(value.type.size) <= _MOST_ELEMENTS or not self.pool:
            self.pool.append(value)
        return value

    def bound(self, value):
        """The largest magnitude. Unless it was recorded, a value only moves or picks elements."""
        if value in self.bounds or value.node is None:
            return self.bounds.get(value, 4)
        return max(map(self.bound, value.node.inputs), default=4)

    def small(self, x):
        """`x`, or `x` modulo 8 if it may be too large to multiply."""
        if self.bound(x) <= _SMALL:
            return x
        apply = self.ops.apply
        if x.dtype in FLOATS:
            x = apply(P.sub, x, apply(P.mul, apply(P.floor, apply(P.mul, x, 0.125)), 8))
        else:
            x = apply(P.and_, x, 7)
        self.bounds[x] = 7
        return x

    def parameter(self, shape, dtype):
        self.module.main.params.append(Value(TensorType(dtype, shape)))
        return self.module.main.params[-1]

    def source(self, shape):
        """A new tensor: an input or a constant, perhaps behind a view."""
        ops, shape = self.ops, tuple(shape)
        if shape and self.chance(0.15):
            perm = self.random.sample(range(len(shape)), len(shape))
            stored = self.source([shape[perm.index(axis)] for axis in range(len(shape))])
            return ops.transpose(stored, perm)
        if shape and self.chance(0.1):
            axis = self.random.randrange(len(shape))
            return ops.broadcast(self.source(with_size(shape, axis, 1)), shape)
        is_input = not self.in_function and self.chance(0.6 if dims.symbols_of(shape) else 0.4)
        stored = tuple(
            n if isinstance(n, int) or (is_input and n in (N, M, K)) else 1 for n in shape
        )
        if is_input:
            x = self.parameter(stored, self.dtype)
        else:
            numbers = np.random.default_rng(self.random.getrandbits(32)).integers(-3, 4, stored)
            x = ops.constant(numbers, self.dtype)
        for axis, size in enumerate(shape):
            if size != stored[axis]:
                ramp = ops.cast(ops.apply(P.and_, ops.emit(P.iota, size=size), 3), self.dtype)
                x = ops.apply(P.sub, x, ops.reshape(ramp, with_size((1,) * len(shape), axis, size)))
        self.bounds[x] = 3 + 3 * len(shape)
        return x

    def like(self, shape):
        matches = [x for x in self.pool if x.shape == tuple(shape)]
        return self.random.choice(matches[-3:]) if matches else self.source(shape)

    def partner(self, x):
        """Something that broadcasts with `x`, at least for some sizes."""
        fitting = [
            y
            for y in self.pool
            if all(
                a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)
            )
        ]
        if fitting and self.chance(0.55):
            return self.random.choice(fitting)
        shape = [1 if self.chance(0.25) else n for n in x.shape]
        shape = [K if n == N and not self.in_function and self.chance(0.3) else n for n in shape]
        return self.source(shape[self.random.choice([0, 0, 0, 1, 2]) :])

    def binary(self, x):
        op = self.random.choice([P.add, P.add, P.sub, P.mul, P.maximum, P.minimum])
        x, y = self.random.sample([x, self.partner(x)], 2)
        if op is P.mul:
            x, y = self.small(x), self.small(y)
        a, b = self.bound(x), self.bound(y)
        if a + b < 2**22:
            self.keep(self.ops.apply(op, x, y), a * b if op is P.mul else a + b)

    def unary(self, x):
        if self.chance(0.4):
            x = self.ops.apply(P.neg, self.ops.cast(x, self.random.choice([i32, i64, f64])))
            self.keep(self.ops.cast(x, self.dtype))
        else:
            self.keep(self.ops.apply(self.random.choice([P.neg, P.abs_, P.sign, P.copy]), x))

    def select(self, x):
        condition = self.ops.apply(P.less, x, self.partner(x))
        self.keep(self.ops.apply(P.where, condition, self.partner(x), x))

    def axes(self, x):
        return tuple(sorted(self.random.sample(range(x.rank), self.random.randint(0, x.rank))))

    def reduce(self, x):
        axes = self.axes(x)
        count = dims.product(x.shape[axis] for axis in axes)
        if dims.bounds(count)[0] > 0 and self.chance(0.4):
            self.keep(self.ops.emit(self.random.choice([P.reduce_max, P.reduce_min]), x, axes=axes))
        else:
            x = self.small(x)
            self.keep(self.ops.emit(P.reduce_sum, x, axes=axes), _SMALL * max(_most(count), 1))
        if self.chance(0.5):
            reduction = self.pool[-1]
            self.keep(self.ops.apply(P.maximum, x, reduction))

    def view(self, x):
        ops, kind = self.ops, self.random.choice(["transpose", "reshape", "slice", "broadcast"])
        if kind == "broadcast" or not x.rank:
            shape = [self.random.choice([1, 3, 16, N]) if n == 1 else n for n in x.shape]
            leading = [self.random.choice([2, M])] * (x.rank < 4 and self.chance(0.5))
            self.keep(ops.broadcast(x, leading + shape))
            return
        axis = self.random.randrange(x.rank)
        size = x.shape[axis]
        if kind == "transpose":
            self.keep(ops.transpose(x, self.random.sample(range(x.rank), x.rank)))
        elif kind == "slice":
            step, skipped = self.random.choice([1, 1, 2, -1, -3]), self.random.choice([0, 1, 2])
            count = dims.ceildiv(dims.maximum(size - skipped, 0), abs(step))
            self.keep(ops.slice_axis(x, axis, skipped if step > 0 else size - 1, count, step))
        elif x.rank < 5 and self.chance(0.5):
            parts = (2, size // 2) if size % 2 == 0 else (size, 1)
            parts = self.random.sample(parts, 2)
            self.keep(ops.reshape(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :])))
        else:
            merged = dims.product(x.shape[axis : axis + 2])
            self.keep(ops.reshape(x, (*x.shape[:axis], merged, *x.shape[axis + 2 :])))

    def matmul(self, x):
        if x.rank < 2 or _most(x.shape[-1]) + _most(x.shape[-2]) > 500:
            return
        size = self.random.choice([*_SIZES, *x.shape[-2:] * 15])
        batch = [1 if self.chance(0.4) else n for n in x.shape[:-2]] * self.chance(0.6)
        if self.chance(0.2):
            a, b = x, self.ops.swap_last_axes(x)
        elif self.chance(0.6):
            a, b = x, self.like((*batch, x.shape[-1], size))
        else:
            a, b = self.like((*batch, size, x.shape[-2])), x
        product = self.ops.matmul(self.small(a), self.small(b))
        self.keep(product, _SMALL**2 * max(_most(a.shape[-1]), 1))

    def window(self, x, sizes):
        def each(*choices):
            return tuple(self.random.choice(choices) for _ in sizes)

        if self.chance(0.5):
            low, high = (tuple((n - extra) // 2 for n in sizes) for extra in (0, 1))
            return {"strides": each(1), "dilations": each(1), "low": low, "high": high}
        pads = {"low": each(0, 1, 2), "high": each(0, 1, 2)}
        return {"strides": each(1, 2, 3), "dilations": each(1, 1, 2), **pads}

    def conv(self, x):
        if x.rank < 3 or self.dtype not in FLOATS or x.shape[1] not in range(1, 49):
            return
        channels, choice = x.shape[1], self.random.choice
        groups = choice([1, 1, 1, channels, 1 + (channels % 2 == 0)])
        filters = choice([channels, channels, groups * choice([1, 3, 8, 16, 32 // groups or 1])])
        sizes = [choice([1, 1, 2, 3]) for _ in x.shape[2:]]
        w = self.small(self.like((filters, channels // groups, *sizes)))
        y = self.ops.emit(P.conv, self.small(x), w, groups=groups, **self.window(x, sizes))
        self.keep(y, _SMALL**2 * channels * dims.product(sizes))
        self.gradients(y, _SMALL**2 * (filters * dims.product(sizes) + _most(y.type.size)))

    def gradients(self, y, bound):
        node = y.node
        if node.inputs and _most(y.type.size) <= _MOST_ELEMENTS and self.chance(0.4):
            g = self.small(self.like(y.shape))
            for slope in node.op.gradient(self.ops, g, y, *node.inputs, **node.attrs):
                self.keep(slope, bound)

    def pool_windows(self, x):
        sizes = tuple(self.random.choice([1, 2, 3]) for _ in x.shape[2:])
        reduction = self.random.choice(["max", "sum"])
        attrs = {"reduction": reduction, "window": sizes, **self.window(x, sizes)}
        y = self.ops.emit(P.pool, self.small(x), **attrs)
        # A window that is all padding gives minus infinity.
        self.keep(self.ops.apply(P.maximum, y, -_SMALL) if reduction == "max" else y, 27 * _SMALL)
        self.gradients(y, 27 * _SMALL)

    def concat(self, x):
        axis = self.random.randrange(x.rank or 1)
        if x.rank:
            sizes = self.random.choices(
                [*_SIZES, *[x.shape[axis]] * 40], k=self.random.randint(0, 2)
            )
            parts = [x, *(self.like(with_size(x.shape, axis, size)) for size in sizes)]
            self.keep(self.ops.emit(P.concat, *self.random.sample(parts, len(parts)), axis=axis))

    def pad(self, x):
        low, high = (tuple(self.random.choices([0] * 6 + [1, 2, 16, M], k=x.rank)) for _ in "lh")
        self.keep(self.ops.emit(P.pad, x, self.like(()), low=low, high=high))

    def indices(self, size):
        indices = self.ops.cast(self.like(self.shape()[:2]), self.random.choice([i32, i64]))
        return self.ops.apply(P.fmod, indices, self.ops.sizes([size], (), indices.dtype))

    def gather(self, x):
        if axes := _nonempty_axes(x):
            axis = self.random.choice(axes)
            self.keep(self.ops.emit(P.gather, x, self.indices(x.shape[axis]), axis=axis))

    def scatter(self, x):
        if axes := _nonempty_axes(x):
            axis, add = self.random.choice(axes), self.chance(0.5)
            indices = self.indices(x.shape[axis])
            shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
            if _most(dims.product(shape)) <= _MOST_ELEMENTS:
                inputs = self.small(x), indices, self.small(self.like(shape))
                y = self.ops.emit(P.scatter, *inputs, axis=axis, add=add)
                self.keep(y, _SMALL * (1 + _most(indices.type.size)))

    def update(self, x):
        """Overwrite a part of `x` with something computed from another part."""
        if x.rank:
            axis, step = self.random.randrange(x.rank), self.random.choice([1, 1, -1])
            size = x.shape[axis]
            count = dims.minimum(size, self.random.choice([1, 2, 16, size]))
            part = self.ops.apply(P.neg, self.ops.slice_axis(x, axis, size - count, count))
            starts = with_size((0,) * x.rank, axis, 0 if step > 0 else size - 1)
            steps = with_size((1,) * x.rank, axis, step)
            self.keep(self.ops.emit(P.update_slice, x, part, starts=starts, steps=steps))

    def scalar(self, most):
        """A whole number from 0 to `most`, which depends on data."""
        x = self.small(self.pick())
        total = self.ops.reshape(self.ops.emit(P.reduce_sum, x, axes=tuple(range(x.rank))), ())
        return self.ops.apply(P.remainder, self.ops.cast(total, i64), most + 1)

    def bind(self, x):
        if x.rank:
            axis, self.symbols = self.random.randrange(x.rank), self.symbols + 1
            symbol = dims.symbol(f"late{self.symbols}")
            self.ops.emit_all(P.bind_size, [self.scalar(_LARGEST_SYMBOL)], {"symbol": symbol})
            self.keep(self.ops.slice_axis(x, axis, 0, dims.minimum(symbol, x.shape[axis])))

    @contextmanager
    def inside(self, graph, visible):
        outer = self.ops, self.pool, self.depth, self.in_function
        self.bounds.update(dict.fromkeys(graph.params, _SMALL))
        self.ops, self.pool, self.depth = P.Ops(graph), list(visible), self.depth + 1
        try:
            yield
        finally:
            self.ops, self.pool, self.depth, self.in_function = outer

    def body_results(self, shapes):
        self.steps(self.random.randint(0, 4), self.chance(0.3))
        results = [self.like(shape) for shape in shapes]
        for index, x in enumerate(results):
            if self.chance(0.4):
                results[index] = self.ops.apply(P.sub, self.like(x.shape), self.small(x))
                self.bounds[results[index]] = 2**23
            elif x.rank and self.chance(0.2):
                results[index] = self.ops.slice_axis(x, 0, x.shape[0] - 1, x.shape[0], -1)
        return [self.small(x) for x in results]

    def state(self, x):
        return [self.small(y) for y in (x, self.like(x.shape), self.pick())][
            : self.random.randint(1, 3)
        ]

    def keep_all(self, values):
        for value in values:
            self.keep(value, _SMALL)

    def branch(self, x):
        condition, shapes = self.ops.cast(self.scalar(1), boolean), [y.shape for y in self.state(x)]
        regions = Graph(), Graph()
        for region in regions:
            with self.inside(region, self.pool):
                region.results = self.body_results(shapes)
        self.keep_all(self.ops.emit_all(P.if_, [condition], {}, regions))

    def loop(self, x):
        trips, state = self.scalar(3), self.state(x)
        body = Graph(value.type for value in (trips, *state))
        with self.inside(body, [*self.pool, *body.params[1:]]):
            left = self.ops.apply(P.sub, body.params[0], 1)
            following = self.body_results([y.shape for y in state])
            body.results = [self.ops.apply(P.less, 0, left), left, *following]
        inputs = [self.ops.apply(P.less, 0, trips), trips, *state]
        self.keep_all(self.ops.emit_all(P.while_, inputs, {}, [body])[1:])

    def counted_loop(self, x):
        state, self.symbols = self.state(x), self.symbols + 1
        index, body = dims.symbol(f"i{self.symbols}"), Graph(value.type for value in state)
        with self.inside(body, [*self.pool, *body.params]):
            if x.rank:
                self.keep(self.ops.slice_axis(x, 0, 0, dims.minimum(index, x.shape[0])))
            body.results = self.body_results([y.shape for y in state])
        attrs = {"count": self.random.choice([0, 1, 3, M]), "index": index}
        self.keep_all(self.ops.emit_all(P.for_, state, attrs, [body]))

    def call(self, x):
        arguments = self.state(x)
        if any(dims.symbols_of(y.shape) - set("nmk") for y in arguments):
            return
        graph = Graph(value.type for value in arguments)
        with self.inside(graph, graph.params):
            self.in_function = True
            graph.results = self.body_results([y.shape for y in arguments])
        types = tuple(value.type for value in arguments)
        function = Function(f"f{len(self.module.functions)}", graph, types)
        self.module.functions.append(function)
        for _ in range(self.random.randint(1, 2)):
            arguments = self.ops.emit_all(P.call, arguments, {"callee": function})
        self.keep_all(arguments)

    def rounding(self, x):
        op = self.random.choice([P.softmax, P.layer_norm, P.reduce_mean, P.tanh])
        attrs = {} if op is P.tanh else {"axes": self.axes(x)}
        attrs |= {"epsilon": 1.0} if op is P.layer_norm else {}
        y = self.ops.emit(op, self.small(x), **attrs)
        if self.chance(0.5):
            y = self.ops.apply(P.add, y, self.small(self.partner(y)))
        self.rounded.append(y)

    def attention(self, q):
        if q.rank < 2 or _most(q.shape[-1]) > 40:
            return
        keys, features = self.random.choices([*_SIZES, *q.shape[-2:] * 20], k=2)
        batch = [1 if self.chance(0.2) else n for n in q.shape[:-2]]
        shapes = [(*batch, keys, q.shape[-1]), (*batch, keys, features)]
        shapes += [(q.shape[-2] if self.chance(0.5) else 1, keys)] * self.chance(0.5)
        inputs = [self.small(x) for x in (q, *map(self.like, shapes))]
        self.rounded.append(self.ops.emit(P.attention, *inputs, **scoring(2**-6)))


def _input_sets(module, seed):
    generator = np.random.default_rng(seed)
    n, m = generator.integers(2, _LARGEST_SYMBOL + 1, 2).tolist()
    for sizes in (n, m, n), (m, n, 1), (1, 1, n), (0, m, 0), (n, 0, 1), (1, 2, 0):
        values = dict(zip("nmk", sizes, strict=True))
        shapes = [[dims.evaluate(dim, values) for dim in x.shape] for x in module.main.params]
        yield [
            np.asarray(generator.integers(-3, 4, shape), param.dtype)
            for shape, param in zip(shapes, module.main.params, strict=True)
        ]


def _outcome(run, *arguments):
    try:
        return run(*arguments)
    except ExecutionError as error:
        return error


def check_seed(seed, target=HOST, compile_=None):
    """Returns for how many sets of sizes there were results, not errors, to compare. `compile_`
    takes the place of the CPU backend."""
    generator = _Generator(seed)
    module = generator.generate()
    sets = list(_input_sets(module, seed))
    wanted = [_outcome(reference.run, module, inputs) for inputs in sets]
    with mock.patch.object(winograd, "pays", return_value=False):  # It rounds whole numbers.
        program = compile_(module) if compile_ else compiled(module, 1 + seed % 3, target)
    for inputs, expected in zip(sets, wanted, strict=True):
        actual = _outcome(program.run, inputs)
        label = f"seed {seed}, sizes {[x.size for x in inputs[:3]]}"
        assert isinstance(actual, list) == isinstance(expected, list), (
            f"{label}: {actual!r:.200} for {expected!r:.200}"
        )
        for index, result in enumerate(actual if isinstance(actual, list) else []):
            if index < len(generator.rounded):
                assert_close(result, expected[index], label)
            else:
                np.testing.assert_array_equal(result, expected[index], label, strict=True)
    return sum(isinstance(expected, list) for expected in wanted)


def main(first, stop):
    faulthandler.enable()
    failures = 0
    for seed in range(first, stop):
        print(seed, end="\r", file=sys.stderr)
        try:
            check_seed(seed)
        except Exception:
            failures += 1
            print(f"seed {seed}: {traceback.format_exc(-2)}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
