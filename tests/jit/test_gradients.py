"""`grad`, `vjp`, `vmap` and their kin, against finite differences and Python loops."""

import copy
import dataclasses

import numpy as np
import pytest
from support.jit import assert_same, compiling

import sorus

X = np.array([0.7, -1.3, 2.1, 0.4])
M = np.cos(np.arange(16.0)).reshape(4, 4)
FUNCTIONS = []


def finite_differences(fn, x, step=1e-6):
    result = np.zeros((*np.shape(fn(x.copy())), *x.shape))
    for index in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[index] = step
        result[(..., *index)] = (fn(x + nudge) - fn(x - nudge)) / (2 * step)
    return result


def function(fn):
    FUNCTIONS.append(fn)
    return fn


@function
def branches(x):
    if x[0] > 0:
        if x[1] > 0:
            return np.prod(x)
        x = np.sin(x) * x[2]
    return np.sum(x**3)


@function
def loop_of_unknown_length(x):
    h = x * 3
    while np.abs(h).max() > 0.5:
        h = np.tanh(h @ M) * 0.45 + h * 0.3
    return np.sum(h * x)


@function
def nested_loops_with_jumps(x):
    total = 0.0
    for i in range(12):
        if i % 3 == 1:
            continue
        for j in range(i):
            total = np.sin(total) + x[j % 4] * x[i % 4]
            if total > 4:
                break
    return total


@function
def recursion(x):
    def shrink(v):
        return v.sum() if np.abs(v).max() < 0.3 else np.sin(v[0]) * shrink(v * 0.6) + x[1]

    return shrink(x)


@function
def indexing_and_mutation(x):
    y = np.zeros((3, 4))
    y[0] = x
    y[1, ::2] = x[[3, 3]] * x[0]
    row = y[2]
    row += y[0] * y[1]
    y[y > 1.5] = 0
    y[0, np.argmax(x)] = x[1] ** 2
    return np.sum(y * y) + np.sum(x[x > 0] ** 3)


@function
def fills_and_appends(x):
    out, kept = np.zeros(12), []
    for i in range(1, 12):
        out[i] = np.tanh(out[i - 1]) + x[i % 4]
        kept.append(out[i] * x)
    return np.sum(out**2) + np.sum(np.stack(kept) ** 2)


@function
def checkpointed(x):
    layer = sorus.checkpoint(lambda h, scale: {"h": np.tanh(h @ M) * x * scale})
    h = x
    for _ in range(10):
        h = layer(h, scale=1.5)["h"]
    return h.sum()


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_gradient(fn):
    compiled = sorus.value_and_grad(fn)
    for x in (X, -X, abs(X)):
        value, gradient = compiled(x)
        np.testing.assert_allclose(value, fn(x), rtol=1e-10)
        np.testing.assert_allclose(gradient, finite_differences(fn, x), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_second_derivative(fn):
    with compiling(native=fn in (branches, loop_of_unknown_length)):
        first = sorus.grad(fn)
        along = sorus.grad(lambda x: first(x) @ M[0])(X)
        expected = finite_differences(lambda x: first(x) @ M[0], X)
    np.testing.assert_allclose(along, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_vmap_and_grad_compose(fn):
    xs = np.stack([X, -X, abs(X)])
    expected = np.stack([finite_differences(fn, x) for x in xs])
    with compiling(native=fn is loop_of_unknown_length):
        np.testing.assert_allclose(sorus.vmap(fn)(xs), [fn(x) for x in xs], rtol=1e-10)
        each = sorus.vmap(sorus.grad(fn))(xs)
        summed = sorus.grad(lambda xs: sorus.vmap(fn)(xs).sum())(xs)
    np.testing.assert_allclose(each, expected, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(summed, expected, rtol=1e-5, atol=1e-7)


def test_a_training_step_updates_the_callers_arrays():
    def loss(p, x, y):
        h = np.tanh(x @ p["w"])
        while np.abs(h).max() > 0.5:
            h = np.tanh(h @ p["u"])
        return np.mean((h - y) ** 2)

    @sorus.jit
    def step(p, x, y):
        value, g = sorus.value_and_grad(loss)(p, x, y)
        for k in p:
            p[k] -= 0.01 * g[k]
        return value

    p = {"w": M.copy(), "u": M.T * 0.3}
    with compiling() as modules:
        for batch in (2, 3, 4):
            x, y, old, held = M[:batch] * 2, M[-batch:], copy.deepcopy(p), dict(p)
            np.testing.assert_allclose(step(p, x, y), loss(old, x, y))
            for k in p:
                slope = finite_differences(lambda w: loss({**old, k: w}, x, y), old[k])  # noqa: B023
                np.testing.assert_allclose(p[k], old[k] - 0.01 * slope, atol=1e-9)
                assert p[k] is held[k]
    assert len(modules) == 2


@dataclasses.dataclass
class Model:
    w: np.ndarray
    bias: float
    repeats: int = 2


def test_trees_argnums_and_aux():
    def fn(model, label, scale):
        y = model.w * model.repeats + model.bias
        return np.sum(y * y) * scale, {"y": y, "label": label}

    (value, aux), (g, by_scale) = sorus.value_and_grad(fn, (0, -1), has_aux=True)(
        Model(X, 1.0), "a", np.float32(2)
    )
    y = X * 2 + 1
    assert_same((value, aux), fn(Model(X, 1.0), "a", np.float32(2)))
    assert_same((g, by_scale), (Model(8 * y, float(4 * y.sum()), None), np.float32(y @ y)))


def test_derivatives_of_python_floats():
    cube = lambda x: x * x * x  # noqa: E731
    assert sorus.grad(sorus.grad(sorus.grad(cube)))(2.0) == 6.0
    assert sorus.grad(lambda x: x * sorus.grad(lambda y: x + y)(1.0))(1.0) == 1.0
    assert sorus.grad(lambda x: 3.0)(1.0) == 0.0


def test_a_transform_that_is_made_at_each_call_compiles_once():
    with compiling() as modules:
        for scale in (3 * X, -X, 2 * X):
            gradient = sorus.grad(lambda x, scale=scale: np.sum(x * x * scale))(X)
            np.testing.assert_allclose(gradient, 2 * X * scale)
    assert len(modules) == 1


def test_only_the_argument_is_differentiated():
    x = X.copy()
    np.testing.assert_allclose(sorus.grad(lambda w: np.sum(w * x))(x), X)


def test_effects_happen_once(capsys):
    state = {"mean": np.zeros(4), "calls": 0}

    def fn(x, extras):
        state["mean"] += x
        state["calls"] += 1
        extras["seen"] = x[0] * 2
        while x.sum() > 1:
            print("halving")
            x /= 2
        return np.sum(x * x)

    x, extras = X * 2, {"seen": 0.0}
    gradient, _ = sorus.grad(fn, (0, 1))(x, extras)
    assert capsys.readouterr().out == "halving\n" * 2
    assert_same((gradient, x, state), (X / 4, X / 2, {"mean": X * 2, "calls": 1}))
    assert extras == {"seen": X[0] * 4}


def test_vjp_inside_and_outside_jit(capsys):
    weights = M.copy()

    def fn(x, p):
        print("forward")
        for _ in range(10):
            x = np.tanh(x * p["scale"])
        return {"y": x[1:] * weights[0, 0], "n": 3}, x.sum()

    def jacobian_row(x, scale):
        _, pullback = sorus.vjp(fn, x, {"scale": scale})
        return pullback(({"y": np.ones(len(x) - 1), "n": None}, 2.0))

    def total(x, scale=1.1):
        out, last = fn(x, {"scale": scale})
        return out["y"].sum() + 2 * last

    expected = finite_differences(total, X)
    np.testing.assert_allclose(sorus.jit(jacobian_row)(X, 1.1)[0], expected, rtol=1e-6)
    capsys.readouterr()
    x = X.copy()
    result, pullback = sorus.vjp(fn, x, {"scale": 1.1})
    assert capsys.readouterr().out == "forward\n"
    np.testing.assert_allclose(result[1], fn(X, {"scale": 1.1})[1])
    capsys.readouterr()
    x[:], weights[:] = 0, 0
    for _ in range(2):
        by_x, by_p = pullback(({"y": np.ones(3), "n": None}, 2.0))
        np.testing.assert_allclose(by_x, expected, rtol=1e-6)
        assert type(by_p["scale"]) is float
    assert capsys.readouterr().out == ""
    with pytest.raises(sorus.SorusError, match=r"must have the shape \[3\]"):
        pullback(({"y": np.ones(4), "n": None}, 2.0))


def test_a_pullback_leaves_jit_at_any_size():
    linearize = sorus.jit(lambda x: sorus.vjp(lambda v: np.sin(v[v > 0]) * v[1:].sum(), x))
    for n in (3, 4, 6):
        x = np.cos(np.arange(n * 1.0))
        y, pullback = linearize(x)
        expected = finite_differences(lambda v: np.sum(np.sin(v[v > 0]) * v[1:].sum()), x)
        np.testing.assert_allclose(pullback(np.ones_like(y))[0], expected, rtol=1e-6)


def test_a_jacobian_from_vmap_and_vjp():
    def fn(x):
        return np.tanh(M @ x)

    jacobian = sorus.jit(lambda x: sorus.vmap(sorus.vjp(fn, x)[1])(np.eye(4))[0])(X)
    np.testing.assert_allclose(jacobian, finite_differences(fn, X), atol=1e-8)


def test_vmap_axes():
    def fn(p, x, scale=1):
        return {"y": p["w"] @ x * scale + p["b"], "count": len(x)}

    p, xs = {"w": M, "b": X[:3]}, M[:, :3]
    mapped = sorus.vmap(fn, ({"w": None, "b": 0}, -1), {"y": 1, "count": None})
    assert_same(mapped(p, xs, scale=2), {"y": M @ xs * 2 + X[:3], "count": 4})
    outer = sorus.vmap(sorus.vmap(np.multiply, (None, 0)), (0, None))
    assert_same(outer(X, X[:2]), np.outer(X, X[:2]))
    assert_same(outer(X[:0], X[:2]), np.zeros((0, 2)))


def test_vmap_writes_to_mapped_arguments():
    def normalize(row):
        row /= np.abs(row).sum()

    m = M.copy()
    sorus.vmap(normalize, 1)(m)
    np.testing.assert_allclose(m, M / abs(M).sum(0))


def test_stop_gradient():
    def fn(x):
        return np.sum(x * sorus.stop_gradient({"x": x})["x"])

    assert fn(X) == np.sum(X * X)
    np.testing.assert_allclose(sorus.grad(fn)(X), X)


def test_custom_vjp():
    @sorus.custom_vjp
    def clipped(x, limit):
        return np.sin(x)

    clipped.defvjp(
        lambda x, limit: (clipped(x, limit), {"x": x, "limit": limit}),
        lambda saved, g: (np.clip(g * np.cos(saved["x"]), -saved["limit"], saved["limit"]), None),
    )

    def fn(x):
        return np.sum(3 * clipped(x, limit=2.0))

    assert fn(X) == np.sum(3 * np.sin(X))
    expected = np.clip(3 * np.cos(X), -2, 2)
    np.testing.assert_allclose(sorus.jit(fn)(X), fn(X))
    np.testing.assert_allclose(sorus.grad(fn)(X), expected)
    np.testing.assert_allclose(sorus.vmap(sorus.grad(fn))(X[None])[0], expected)
    second = sorus.grad(lambda x: sorus.grad(fn)(x).sum())(X)
    np.testing.assert_allclose(second, np.where(abs(expected) < 2, -3 * np.sin(X), 0))


def test_custom_vjp_with_a_function_argument():
    def apply(f, x):
        return f(x)

    reversed_gradient = sorus.custom_vjp(apply, nondiff_argnums=(0,))
    reversed_gradient.defvjp(lambda f, x: (f(x), x), lambda f, x, g: (-sorus.vjp(f, x)[1](g)[0],))
    gradient = sorus.grad(lambda x: reversed_gradient(np.exp, x).sum())(X)
    np.testing.assert_allclose(gradient, -np.exp(X))


def _changes_outside(x):
    total = np.zeros(4)
    sorus.vmap(lambda row: np.add(total, row, out=total))(x)
    return total


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sorus.grad(lambda x: x)(X), r"needs one float.*float64\[4\]"),
        (lambda: sorus.grad(lambda x: x.sum())(np.arange(3)), "holds no floats"),
        (lambda: sorus.grad(lambda x: x.sum(), 2)(X), "argnums is 2"),
        (lambda: sorus.grad(lambda x: x.sum(), "0"), "argnums must be"),
        (lambda: sorus.grad(lambda x: x.sum(), has_aux=True)(X), "must return a pair"),
        (lambda: sorus.vmap(lambda a, b: a + b)(X, X[:2]), "sizes 4 and.* 2"),
        (lambda: sorus.vmap(lambda a, b: a + b)(X, 2.0), "no axis 0"),
        (lambda: sorus.vmap(lambda a, b: a + b, (0,))(X, X), "in_axes"),
        (lambda: sorus.vmap(lambda x: x[x > 0])(M), "size of a result depends on the data"),
        (lambda: sorus.vmap(lambda x: x, out_axes=None)(M), "out_axes is None"),
        (lambda: sorus.jit(_changes_outside)(M), "may only change the arrays that are mapped"),
        (lambda: sorus.jit(sorus.custom_vjp(np.sin))(X), "no rules yet"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(sorus.SorusError, match=message):
        call()
