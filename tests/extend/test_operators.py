import os
import subprocess
import sys

import numpy as np
import pytest
from support.jit import assert_same_calls

import sorus
from sorus import extend
from sorus.extend import kernel as kl

M = np.cos(np.arange(30.0)).reshape(5, 6)

blend = extend.Operator(
    "blend",
    lambda a, b, weight=None: a + (b - a) * (0.5 if weight is None else weight),
    elementwise=lambda a, b, weight: a + (b - a) * (0.5 if weight is None else weight),
    gradient=lambda g, y, a, b, weight: (
        (g / 2, g / 2, None) if weight is None else (g * (1 - weight), g * weight, g * (b - a))
    ),
)


def _row_stats_kernel(launch, out, x, *, limit):
    (sums, counts), (rows, columns), lanes = out, x.shape, kl.lanes(x.dtype)
    for row in launch.tasks(rows, x.size):
        total = kl.Var(kl.splat(kl.const(0, x.dtype), lanes))
        for i, count in kl.vector_loop(0, columns, lanes):
            loaded = (x.data + (row * columns + i)).load(lanes, count)
            total.value += kl.keep_first(loaded * loaded, count, 0)
        sums.data[row] = kl.fold_lanes(total.value, lambda a, b: a + b)
        counts.data[row] = kl.cast(row, counts.dtype)
        launch.fail_if(sums.data[row] > limit, "row ", row, " is too large")


row_stats = extend.Operator(
    "row_stats",
    lambda x, *, limit=1e30: ((x * x).sum(1), np.arange(len(x), dtype=np.int32)),
    type_rule=lambda x, *, limit: (extend.Type(len(x), x.dtype), extend.Type(x.shape[:1], "i4")),
    kernel=_row_stats_kernel,
    gradient=lambda g, result, x, *, limit: 2 * x * g[0][:, None],
    dtypes=["f4", "f8"],
)


def test_an_elementwise_operator_broadcasts_promotes_and_fuses():
    def fn(m, row):
        return np.tanh(blend(m, row, 0.25)) + blend(m.astype("f4"), 1), blend(m[0, 0], 2.0)

    calls = [(np.resize(M, (n, 6)), np.arange(6)) for n in (5, 1, 300)]
    first, _ = assert_same_calls(fn, calls, tolerance=1e-6)
    assert sum(node.op.name == "fused" for node in first.main) <= 3


def test_the_gradient_of_an_elementwise_operator_sums_over_broadcasts():
    gradients = sorus.grad(lambda *args: blend(*args).sum(), (0, 1, 2))(M, M[0], 0.25)
    for found, expected in zip(gradients, (0.75, 1.25, (M[0] - M).sum()), strict=True):
        np.testing.assert_allclose(found, expected)
    assert [np.shape(g) for g in gradients] == [(5, 6), (6,), ()]


def test_a_kernel_with_two_results_takes_any_size_and_any_view():
    def fn(m):
        return row_stats(m), row_stats(m.T[::-1].astype("f4"))

    calls = [(np.resize(M, shape),) for shape in [(5, 6), (3, 19), (700, 100), (0, 4), (2, 0)]]
    assert len(assert_same_calls(fn, calls)) == 2


def test_a_kernel_is_differentiated_twice_and_batched():
    def fn(m):
        return row_stats(m)[0].sum()

    np.testing.assert_allclose(sorus.grad(fn)(M), 2 * M)
    np.testing.assert_allclose(sorus.grad(lambda m: (sorus.grad(fn)(m) ** 2).sum())(M), 8 * M)
    np.testing.assert_allclose(sorus.vmap(sorus.grad(fn))(np.stack([M, -M])), [2 * M, -2 * M])


def test_a_kernel_reports_bad_data():
    fn = sorus.jit(lambda m: row_stats(m, limit=50)[0])
    with pytest.raises(ValueError, match="row 2 is too large"):
        fn(M * np.array([1, 1, 100, 1, 1])[:, None])
    np.testing.assert_allclose(fn(M), (M * M).sum(1))


def _operator(**parts):
    return extend.Operator("broken", lambda x: x, **parts)


def _copying(type_rule, kernel=lambda launch, out, x: None):
    return _operator(type_rule=type_rule, kernel=kernel)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: extend.Operator("a b", abs, elementwise=abs), "ASCII identifier"),
        (lambda: _operator(), "either elementwise, or both"),
        (lambda: _operator(kernel=print), "either elementwise, or both"),
        (lambda: _operator(elementwise=3), "needs a function"),
        (lambda: row_stats(M, M), "too many positional"),
        (lambda: row_stats(M.astype(int)), "takes float32, float64, not int64"),
        (lambda: row_stats(M, limit={}), "limit must be a number"),
        (lambda: sorus.jit(lambda m: row_stats(m, limit=m[0, 0]))(M), "positional input"),
        (lambda: _copying(lambda x: x.shape)(M), "must return a Type"),
        (lambda: _copying(lambda x: extend.Type(2, float))(M), r"gave the shapes \[\(5, 6\)\]"),
        (lambda: _copying(lambda x: extend.Type(-1, float))(M), "negative"),
        (lambda: sorus.jit(_operator(elementwise=lambda x: x > 0))(M), "inputs' dtype"),
        (
            lambda: sorus.jit(_operator(elementwise=lambda x: x if x > 0 else -x))(M),
            r"test_operators.py, line \d+.*function of broken raised TypeError",
        ),
        (
            lambda: sorus.grad(lambda m: _IDENTITY(m).sum())(M),
            r"_IDENTITY\(m\).*broken has no gradient",
        ),
    ],
)
def test_misuse(call, message):
    with pytest.raises(sorus.SorusError, match=message):
        call()


_IDENTITY = _operator(elementwise=lambda x: x)


def test_an_edit_to_what_a_kernel_calls_is_noticed_by_the_cache(tmp_path):
    script = (
        "import sys, numpy as np, sorus\n"
        "scale = lambda x: x * float(sys.argv[1])\n"
        "op = sorus.extend.Operator('scaled', scale, elementwise=lambda x: scale(x))\n"
        "print(sorus.jit(op)(np.ones(2))[0])\n"
    )
    environment = {**os.environ, "SORUS_CACHE_DIR": str(tmp_path)}
    counts = []
    for factor in ("2.0", "3.0", "2.0"):
        command = [sys.executable, "-c", script, factor]
        assert subprocess.check_output(command, env=environment, text=True).strip() == factor
        counts.append(len(list(tmp_path.iterdir())))
    assert counts[0] + 1 == counts[1] == counts[2]
