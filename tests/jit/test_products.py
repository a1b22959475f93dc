"""Sums of products and norms, against plain NumPy."""

import itertools

import numpy as np
import pytest
from support.numpy_cases import Table, assert_raises_like_numpy, traced

from sorus import primitives as P


def operands(rows, depth, dtypes=("f4", "f4")):
    """Small whole numbers, whose sums are exact in any order."""
    random = np.random.default_rng(rows)
    shapes = (2, rows, depth), (depth, rows)
    return tuple(random.integers(0, 4, s).astype(t) for s, t in zip(shapes, dtypes, strict=True))


SIZES = [operands(*sizes) for sizes in [(4, 3), (3, 5), (1, 1), (0, 2), (2, 0)]]

PRODUCTS = Table(
    lambda a, b: (a @ b, b @ a, a[0] @ b, np.matmul(a[:, None], a.mT)),
    lambda a, b: (a @ b.max(1, initial=0), b.max(0, initial=0) @ a),
    lambda a, b: a.ravel() @ a.ravel(),
    lambda a, b: (np.dot(a, b), a[0].dot(b), np.dot(b, a), np.dot(a, 2), np.dot(0.5, b)),
    lambda a, b: (np.vdot(a[0], b), np.inner(a, b.T), np.inner(b, 2), np.outer(a, b)),
    lambda a, b: (np.vecdot(a, b.T), np.vecdot(a[0].T, b, axis=0)),
    lambda a, b: (np.tensordot(a, b, 1), np.tensordot(a, b.T), np.tensordot(b, a, 0)),
    lambda a, b: (np.tensordot(a, b, ([2, 1], [0, 1])), np.tensordot(a[0], b.T)),
    lambda a, b: (np.kron(a, b), np.kron(b, a[0])),
    lambda a, b: (np.einsum("bij,jk->bik", a, b), np.einsum("bij,ji", a, b)),
    lambda a, b: np.einsum("...ij, jk, ...kl -> l...i", a, b, a),
)
EINSUMS = Table(
    lambda a, b: (np.einsum("ii", a[0] @ b), np.einsum("bii->b", a @ b), np.einsum("ij->", b)),
    lambda a, b: (np.einsum("ij,ij->ij", a[0], b.T), np.einsum("ij,kl->ikjl", b, b)),
    lambda a, b: (np.einsum("ba,aB", a[0], b), np.einsum("...,...", a, b.T)),
    lambda a, b: (np.einsum("bij,bkj->bik", a, a[:1]), np.einsum("bij,bij->i", a, a[:, :1, :1])),
    lambda a, b: (np.einsum("bij,kl->bl", a, b), np.einsum(",ij->ji", 2, b)),
    lambda a, b: np.einsum(a, [..., 0, 1], b, [1, 30], [30, ..., 0]),
    lambda a, b: np.einsum(a[0], [27, 1], b, [1, 0]),
    lambda a, b: np.einsum("ij,jk,kl,lm,mn", a[0], b, a[1], b, a[0] @ b, optimize=True),
    lambda a, b: np.einsum("ij,jk", a[0], b, dtype=np.float64),
    lambda a, b: np.einsum("bij->ij", a, out=b.T),
    lambda a, b: np.matmul(a[0], b, dtype=np.float64),
    lambda a, b: np.matmul(a[0] @ b, a[1], out=a[1]),
    lambda a, b: np.einsum("->", a.sum()),
)
SIGNALS = Table(
    lambda a, v: [np.convolve(a, v, mode) for mode in ("full", "same", "valid")],
    lambda a, v: [np.correlate(a, v, mode) for mode in ("full", "same", "valid")],
    lambda a, v: np.convolve(a, [1, np.inf]),
    lambda a, v: (np.convolve(a > 1, v > 1), np.convolve(a, 2)),
    lambda a, v: (np.polyval([2, v[0], 1], a), np.polyval(np.float32([1, 2]), a[0])),
)
NORMS = Table(
    lambda a, b: (np.linalg.norm(a), np.linalg.norm(b > 1), np.linalg.norm(a, keepdims=True)),
    lambda a, b: [np.linalg.norm(a - 1.5, p, 1) for p in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)],
    lambda a, b: [np.linalg.norm(b - 1, p) for p in ("fro", 1, -1, np.inf, -np.inf)],
    lambda a, b: np.linalg.norm(a, 1, (2, 0), keepdims=True),
    lambda a, b: (np.linalg.vector_norm(a, ord=1), np.linalg.matrix_norm(a)),
    lambda a, b: [np.linalg.matrix_power(a @ b, n) for n in (0, 1, 2, 3)],
    lambda a, b: (np.cross(a[..., :3], b[:3].T), np.cross(b[:3, 0], [1, 2, 3])),
    lambda a, b: np.cross(a[..., :3], b[:3], axisb=0, axisc=1),
)


def test_products():
    PRODUCTS.check(*SIZES)


def test_promotion():
    pairs = [("?", "?"), ("i1", "u1"), ("f2", "f2"), ("i4", "f4"), ("?", "u8")]
    PRODUCTS.check(*[operands(2, 3, dtypes) for dtypes in pairs], natively=False)


def test_einsum():
    EINSUMS.check(*SIZES)


def test_convolution_and_polynomials():
    lengths = itertools.product((6, 5, 1), (3, 4, 8, 1))
    SIGNALS.check(*[(np.arange(1.0, n + 1), np.arange(m) ** 2 + 1) for n, m in lengths])


def test_norms_and_powers():
    NORMS.check(*SIZES[:2])


def test_einsum_multiplies_in_the_cheap_order():
    m, v = np.ones((9, 9)), np.ones(9)
    module = traced(lambda m, v: np.einsum("ij,jk,kl,l", m, m, m, v), m, v)
    assert [node.output.type.size for node in module.main if node.op is P.matmul] == [9, 9, 9]


@pytest.mark.parametrize("subscripts", ["ij,jk->il", "ij,jk->ii", "i,jk", "ij", "i1,jk", "ii,jk"])
def test_bad_subscripts(subscripts):
    x = np.ones((2, 3))
    assert_raises_like_numpy(ValueError, lambda x: np.einsum(subscripts, x, x.T), [], (x,))
