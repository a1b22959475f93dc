"""Gradients of indexing, shape functions and products, against finite differences in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.jit import compiling

import sorus

INTS = np.array([2, -1, 0, 2])


def put(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def changed(x, change):
    x = x.copy()
    change(x)
    return x


CASES = [
    lambda x, i: x[1:, ::-2] * x[i[0], -1],
    lambda x, i: x[i[2] : i[0] + 1] * x[i, None, i][:1],
    lambda x, i: x[x > 0] ** 2,
    lambda x, i: put(x, np.s_[1:], x[:-1] ** 2),
    lambda x, i: put(x, (i, i), x[:4, 0] ** 2),
    lambda x, i: put(x, x > 0, x[0, 0]),
    lambda x, i: put(x, x > 0, x[x > 0] ** 2),
    lambda x, i: changed(x, lambda y: np.multiply(y.T[1], y[:, 0], out=y.T[1])),
    lambda x, i: changed(x, lambda y: np.add.at(y, i, x[:4] ** 2)),
    lambda x, i: changed(x, lambda y: np.maximum.at(y, i, x[:4, ::-1] + 0.1)),
    lambda x, i: changed(x, lambda y: np.fill_diagonal(y, x[0] ** 2)),
    lambda x, i: np.take_along_axis(x[:4], i[:, None], 1),
    lambda x, i: np.bincount(i + 1, x[:4, 0]),
    lambda x, i: np.vstack([np.tile(x, (2, 1)), np.roll(x, i[0], 0), x.repeat(2, 0)]),
    lambda x, i: np.array([[x[0, 0], 1], [2, x[1, 1]]]),
    lambda x, i: np.pad(x, 2, "reflect") * np.pad(x, 2, constant_values=x[0, 1]),
    lambda x, i: np.diag(np.diff(x[0])) + np.triu(x).trace(),
    lambda x, i: sliding_window_view(x, 2, 0) * np.linspace(x[0, 0], x[1, 1], 2),
    lambda x, i: np.einsum("ij,kj,kk->ik", x, x, x @ x.T),
    lambda x, i: np.kron(np.cross(x, x[0]), np.outer(x[0], x[1])),
    lambda x, i: np.convolve(x[:, 0], x[1], "same"),
    lambda x, i: np.linalg.norm(x, 3, 1) + np.linalg.norm(x, 1) + np.polyval(x[0], x[:, 1]),
    lambda x, i: np.linalg.matrix_power(x[:3], 3),
]


def check(cases, *, native):
    def loss(x, i):
        results = [case(x, i).ravel() for case in cases]
        return sum(y @ np.sin(np.arange(len(y)) + 1) for y in results)

    gradient = sorus.grad(loss)
    # The second size makes the rows symbolic.
    for rows in (5,) if native else (5, 4):
        x = np.random.default_rng(rows).normal(size=(rows, 3))
        steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
        expected = [(loss(x + step, INTS) - loss(x - step, INTS)) / 2e-6 for step in steps]
        with compiling(native):
            np.testing.assert_allclose(gradient(x, INTS).ravel(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"line{case.__code__.co_firstlineno}")
def test_gradient(case):
    check([case], native=False)


def test_gradients_of_indexing_in_native_code():
    check(CASES[:9], native=True)
