"""Arguments, results, captured objects, and when a function is compiled again."""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import operator
import threading
import types
import typing

import numpy as np
import pytest
from support.jit import assert_same, assert_same_as_numpy, assert_same_calls, compiling

import sorus
from sorus.compiled import variants

X = np.array([1.0, -2.0, 3.0])
WEIGHTS, RATE, COUNT = np.ones(3), 0.5, 0


@pytest.fixture(autouse=True)
def compiled():
    with compiling() as modules:
        yield modules


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    w: np.ndarray
    scale: float = 2.0
    name: str = "layer"

    def __call__(self, x):
        return self.w * x * self.scale


class Pair(typing.NamedTuple):
    first: np.ndarray
    second: int

    def total(self):
        return self.first.sum() + self.second


def test_trees_go_in_and_out():
    def fn(tree, layer, pair):
        (a, [b, c]), d = tree["x"], tree[3]
        layers = [dataclasses.replace(layer, w=layer.w + a), Layer(b)]
        ordered = collections.OrderedDict(z=layer(c), y=d)
        return {"layers": layers, "pair": pair._replace(second=pair.total())}, ordered, None, "text"

    tree = {"x": (X, [X * 2, X * 3]), 3: np.float32(1)}
    assert_same_as_numpy(fn, tree, Layer(X), Pair(X, 2))


def test_all_kinds_of_callable():
    def helper(x, *rest, scale=2.0, **named):
        return scale * x + sum(rest) + sum(named.values())

    def twice(f):
        return lambda x: f(f(x))

    @functools.wraps(helper)
    def decorated(*args, **kwargs):
        return helper(*args, **kwargs) if args[0].sum() > 0 else args[0]

    @contextlib.contextmanager
    def doubled(x):
        yield x * 2

    def fn(x):
        from math import pi

        with doubled(x) as y:
            parts = list(map(twice(functools.partial(helper, scale=pi)), [x, y]))
        return functools.reduce(operator.add, parts) + decorated(x, x, 1, extra=x)

    assert_same_calls(fn, [(X,), (-X,)])


def test_classes():
    class Base(abc.ABC):
        offset = np.arange(3.0)

        def __init__(self, w):
            self.__w = w

        @property
        def w(self):
            return self.__w

        @abc.abstractmethod
        def apply(self, x): ...

        def __matmul__(self, x):
            return self.apply(x) + self.offset + WEIGHTS

    class Model(Base):
        def __init__(self, w):
            super().__init__(w * 2)

        @classmethod
        def of(cls, w):
            return cls(w)

        @staticmethod
        def squash(x):
            return x if x.sum() > 0 else -x

        def apply(self, x):
            return self.squash(x * self.w)

    outer = Model(X)

    def fn(x):
        inner = Model.of(x)
        return outer @ x + inner @ x, isinstance(outer, Base), type(inner) is type(outer)

    compiled = sorus.jit(fn)
    assert_same(compiled(X), fn(X))
    Base.offset = Base.offset + 5
    assert_same(compiled(-X), fn(-X))


def test_a_method_updates_its_object(compiled):
    class Trainer:
        def __init__(self):
            self.w, self.steps, self.log = np.ones(3), 0, []

        @sorus.jit
        def step(self, x):
            self.steps += 1
            self.w -= x / self.steps
            self.last = x * 2
            return self.w.sum()

    ours, theirs = Trainer(), Trainer()
    for _ in range(5):
        ours.log.append(ours.step(X))
        theirs.log.append(Trainer.step.__wrapped__(theirs, X))
    assert_same(vars(ours), vars(theirs))
    assert len(compiled) == 2


def test_captured_arrays_are_read_at_each_call(compiled, monkeypatch):
    bias = np.zeros(3)
    fn = sorus.jit(lambda x: x * WEIGHTS + bias)
    fn(X)
    bias[:] = 1
    np.testing.assert_array_equal(fn(X), X + 1)
    bias = np.full(3, 2.0)
    monkeypatch.setitem(globals(), "WEIGHTS", np.full(3, 3.0))
    np.testing.assert_array_equal(fn(X), X * 3 + 2)
    assert len(compiled) == 1


def test_rebinding_is_noticed(compiled, monkeypatch):
    activation, settings = np.tanh, types.SimpleNamespace(mode="a")
    module = types.ModuleType("settings")
    module.shift = 1

    def helper(x):
        return x * RATE

    def fn(x):
        return activation(helper(x)) + module.shift + (settings.mode == "a")

    jitted = sorus.jit(fn)
    assert_same(jitted(X), fn(X))
    for rate in (0.25, 0.1, 0.2, 0.3):
        monkeypatch.setitem(globals(), "RATE", rate)
        assert_same(jitted(X), fn(X))
    assert len(compiled) == 2
    activation = np.sin
    assert_same(jitted(X), fn(X))
    helper = lambda x: x + 1  # noqa: E731, F811
    assert_same(jitted(X), fn(X))
    module.shift = 5
    assert_same(jitted(X), fn(X))
    settings.mode = "b"
    assert_same(jitted(X), fn(X))


class Settings(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self

    def total(self):
        return self.w + WEIGHTS


class Layers(list):
    def __call__(self, x):
        return x * self[0] * self.scale * WEIGHTS


class Scales(typing.Protocol):
    def scaled(self, x):
        return x * WEIGHTS


class Box(Scales, typing.Generic[typing.AnyStr]):
    doubled = functools.partialmethod(lambda self, k, x: k * x * WEIGHTS, 2)


class Mode(enum.Enum):
    PLAIN = 1

    def apply(self, x):
        return x * WEIGHTS


@functools.singledispatch
def by_type(x):
    return 0


by_type.register(np.ndarray, lambda x: x * WEIGHTS)


def test_no_route_to_an_array_makes_it_a_constant(monkeypatch):
    w = np.ones(3)
    settings, layers, box = Settings(w=w), Layers([w]), Box()
    layers.scale = w
    mappings = types.MappingProxyType({"w": w}), collections.ChainMap({"w": w})
    mappings += (collections.UserDict(w=w),)
    values = {"w": w}.values()

    def fn(x):
        methods = settings.total(), layers(x), box.scaled(x), box.doubled(x), Mode.PLAIN.apply(x)
        read = [m["w"] * x for m in mappings], sum(values), globals().get("WEIGHTS") * x
        return methods, read, by_type(x), Settings(w=x * 2), Layers([x])

    compiled = sorus.jit(fn)
    assert_same(compiled(X), fn(X))
    w *= 3
    monkeypatch.setitem(globals(), "WEIGHTS", np.full(3, 5.0))
    assert_same(compiled(X), fn(X))
    np.testing.assert_array_equal(compiled(X)[3].w, X * 2)


def test_globals_and_nonlocals_are_assigned(monkeypatch):
    monkeypatch.setitem(globals(), "COUNT", 0)
    total = np.zeros(3)

    @sorus.jit
    def fn(x):
        global COUNT
        nonlocal total
        if x[0] > 0:
            COUNT += 1
        total = total + x

    for x in (X, -X, X, X):
        fn(x)
    assert COUNT == 3
    np.testing.assert_array_equal(total, 2 * X)


def test_containers_of_the_caller_change():
    def fn(p, items):
        p["w"] = p["w"] - 1
        p["new"] = items[0]
        items[1] += 1
        items.append(p["w"] * 2)

    assert_same_as_numpy(fn, {"w": X}, [X * 2, X * 3])


def test_a_fresh_closure_needs_no_compile(compiled):
    apply = sorus.jit(lambda f, x: f(x))
    for scale in range(4):
        weights = X * scale
        np.testing.assert_array_equal(apply(lambda x, w=weights: x * w, X), X * X * scale)
    assert len(compiled) == 1


def test_numbers_are_run_time_values():
    def fn(x, rate, steps, flag):
        for _ in range(steps):
            x = x * rate if flag else x - rate
        return x, steps + 1, rate / 2, not flag

    calls = [(X.astype("f4"), 0.5 + i, i, i % 2 == 0) for i in range(5)]
    assert len(assert_same_calls(fn, calls)) == 1


def test_numbers_that_decide_a_shape():
    def fn(x, n):
        return np.ones((n, 3)) * x, np.arange(n * 2).reshape(n, 2)

    assert len(assert_same_calls(fn, [(X, n) for n in (2, 3, 0, 1, 50)])) == 2
    axes = [(np.arange(6.0).reshape(2, 3), axis) for axis in (0, 1, 0, 1)]
    assert len(assert_same_calls(lambda x, axis: x.sum(axis), axes)) == 2


def test_a_flag_that_changes_the_type_is_fixed():
    def fn(x, both):
        return (x, x * 2) if both else x

    assert len(assert_same_calls(fn, [(X, True), (X, False), (-X, True)])) == 2


def test_static_arguments(compiled):
    fn = sorus.jit(lambda x, power: x**power, static_argnames="power")
    for power in (2, 3, 2):
        np.testing.assert_array_equal(fn(X, power), X**power)
        np.testing.assert_array_equal(fn(X, power=power), X**power)
    assert len(compiled) == 4
    with pytest.raises(sorus.SorusError, match="the parameters are x"):
        sorus.jit(lambda x: x, static_argnames=["y"])


def test_a_hundred_batch_sizes_cost_two_compiles():
    def fn(w, x, y):
        picked = x[range(len(x)), y.astype(int)]
        return np.mean((x @ w - y) ** 2), x.reshape(x.shape[0] * 3) / len(y), picked

    calls = [(X, np.cos(np.arange(n * 3.0)).reshape(n, 3), np.ones(n)) for n in range(1, 101)]
    assert len(assert_same_calls(fn, calls)) == 2


def test_the_first_size_keeps_its_own_code(monkeypatch):
    load, used = variants.load, []

    def recording(module, *rest):
        entry, is_fixed = load(module, *rest), module.main.params[0].type.is_static
        return lambda x: (result := entry(x)) and (used.append(is_fixed) or result)

    monkeypatch.setattr(variants, "load", recording)
    fn = sorus.jit(lambda x: x.sum())
    assert [fn(np.ones(n)) for n in (8, 3, 8, 5, 8)] == [8, 3, 8, 5, 8]
    assert used == [True, False, True, False, True]


def test_results_are_fresh():
    fn = sorus.jit(lambda x: (x + 0, x + 0, np.zeros(3), x))
    first, second = fn(X), fn(X)
    arrays = [*first[:3], *second[:3], X]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert first[3] is X


def test_writes_reach_the_caller_through_views():
    def fn(x, y):
        row = x.T[1]
        row += y
        x.reshape(-1)[0] = 7
        y[::-1][0] = row[0]
        x[0], x[1] = x[1].copy(), x[0].copy()

    assert_same_as_numpy(fn, np.arange(6.0).reshape(3, 2), X)


def test_strided_arguments_are_read_and_written():
    def fn(x, y):
        x += y

    ours, theirs = np.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(3, 4)
    swapped = np.ones((3, 2), ">f8")
    sorus.jit(fn)(ours[:, ::2], ours[:, 1::2])
    sorus.jit(fn)(ours.T[1:3].T, swapped)
    fn(theirs[:, ::2], theirs[:, 1::2])
    fn(theirs.T[1:3].T, swapped)
    np.testing.assert_array_equal(ours, theirs)


def test_arguments_that_overlap():
    def fn(x, y):
        x += 1
        return y * 2

    jitted, x = sorus.jit(fn), np.zeros(4)
    np.testing.assert_array_equal(jitted(x[:2], x[2:]), [0, 0])
    same = x[:2]
    np.testing.assert_array_equal(jitted(same, same), [4, 4])
    with pytest.raises(sorus.SorusError, match="writes to x, which overlaps y"):
        jitted(x[:2], x[1:3])
    np.testing.assert_array_equal(x, [2, 2, 0, 0])
    x.flags.writeable = False
    with pytest.raises(sorus.SorusError, match="x, which is read-only"):
        jitted(x[:2], np.ones(2))


def test_one_dict_passed_twice():
    def fn(a, b):
        a["k"] = a["k"] + 1
        return b["k"]

    jitted, shared = sorus.jit(fn), {"k": 1.0}
    assert jitted({"k": 1.0}, {"k": 1.0}) == 1
    assert jitted(shared, shared) == 2


def test_types_look_as_they_do_in_python():
    def fn(x, n):
        s = x.sum()
        kinds = isinstance(x, np.ndarray), isinstance(s, float), isinstance(n, int | str)
        return (
            kinds,
            type(x) is np.ndarray,
            type(n),
            x.dtype.type(n),
            np.isscalar(s),
            hasattr(n, "shape"),
            hasattr(s, "__len__"),
        )

    assert_same_as_numpy(fn, X, 3)


def test_compiled_functions_call_each_other(compiled):
    inner = sorus.jit(lambda x: x * 2 if x[0] > 0 else x)
    np.testing.assert_array_equal(
        sorus.jit(lambda x: inner(x) + sorus.jit(np.abs)(x))(X), 2 * X + abs(X)
    )
    assert len(compiled) == 1


def test_many_threads_share_one_compile(compiled):
    fn, results = sorus.jit(lambda x: np.tanh(x) * 2), {}

    def work(k):
        results[k] = [fn(X * k) for _ in range(50)][-1]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(dict(sorted(results.items())), {k: np.tanh(X * k) * 2 for k in range(6)})
    assert len(compiled) == 1


def test_unused_objects_do_no_harm():
    batch = {"x": X, "names": np.array(["a", "b"]), "rng": np.random.default_rng(0)}
    result = sorus.jit(lambda b: (b["x"] * 2, b["names"]))(batch)
    assert result[1] is batch["names"]
    np.testing.assert_array_equal(result[0], X * 2)


def test_keys_are_data():
    key = "'] = __import__('os').abort() #\n"
    assert_same_as_numpy(lambda p: {key: p[key] + 1}, {key: X})
