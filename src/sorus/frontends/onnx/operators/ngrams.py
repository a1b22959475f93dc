"""Counting n-grams of integers. A sorted table for each length plays the part of a trie."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from sorus import primitives as P
from sorus.errors import ModelError, TypingError, UnsupportedError
from sorus.frontends.compose.terms import cast, constant, counting, reshaped, size_as, taken, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dtypes import Array, f32, i64
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term, apply, zeros

_LONGEST = 64


def _pooled(
    pool: Sequence[int], starts: Sequence[int], columns: Sequence[int]
) -> Iterator[tuple[Array, Array]]:
    """For each length, the n-grams in rows, and the column of the result that each counts in."""
    seen = 0
    for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        count, spare = divmod(end - start, length)
        if not 0 <= start <= end <= len(pool) or spare or seen + count > len(columns):
            raise ModelError("ngram_counts and ngram_indexes don't fit the pool")
        grams = np.array(pool[start:end], i64).reshape(count, length)
        yield grams, np.array(columns[seen : seen + count], i64)
        seen += count


def _rank_in(table: Array, x: Term) -> Term:
    """Where each element of `x` is in a sorted table, or the table's length if it is absent."""
    ops = x.ops
    entries, flat = Term(ops, ops.constant(table)), ops.reshape(x.value, [x.value.type.size])
    place = Term(ops, ops.emit(P.searchsorted, entries.value, flat, right=False))
    place = apply(P.minimum, reshaped(place, x.value.shape), len(table) - 1)
    return where(taken(entries, place).equals(x), place, len(table))


def _matches(
    tokens: Term, pooled: Sequence[tuple[Array, Array]], skips: int, unused: int
) -> Iterator[Term]:
    """For each length, the column of the n-gram at each [row, skip, position], or `unused`."""
    ops, count = tokens.ops, tokens.value.shape[1]
    vocabulary = np.unique(np.concatenate([grams.ravel() for grams, _ in pooled]))
    unknown = len(vocabulary)
    words = _rank_in(vocabulary, tokens).value
    padded = ops.emit(P.pad, words, ops.scalar(unknown, i64), low=(0, 0), high=(0, 1))
    for grams, columns in pooled:
        length = grams.shape[1]
        strides = counting(ops, dims.minimum(skips + 1, count) if length > 1 else 1, 1) + 1
        prefixes, found = np.zeros(len(grams), i64), constant(ops, 0, i64)
        for depth in range(length):
            keys = prefixes * (unknown + 1) + np.searchsorted(vocabulary, grams[:, depth])
            table, prefixes = np.unique(keys, return_inverse=True)
            places = apply(P.minimum, counting(ops, count) + strides * depth, size_as(ops, count))
            found = _rank_in(table, found * (unknown + 1) + taken(Term(ops, padded), places, 1))
        targets = np.full(len(table) + 1, unused, i64)
        targets[prefixes] = columns
        yield taken(Term(ops, ops.constant(targets)), found)


def _column_weights(
    ops: NodeOps, columns: Sequence[int], weights: Sequence[float], width: int
) -> Term:
    if len(weights) != len(columns):
        raise ModelError(f"it needs {len(columns)} weights, and has {len(weights)}")
    if len(set(zip(columns, weights, strict=True))) > len(set(columns)):
        raise UnsupportedError("n-grams that count in one place must have the same weight")
    inputs = ops.constant(columns, i64), ops.constant(weights, f32)
    return Term(
        ops, ops.emit(P.scatter, zeros(ops, TensorType(f32, (width,))), *inputs, axis=0, add=False)
    )


@converts("TfIdfVectorizer")
def tf_idf_vectorizer(
    ops: NodeOps,
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Value:
    if x.rank > 2:
        raise TypingError(f"the input must be a vector or a matrix, not {x.type}")
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ModelError(f"mode must be 'TF', 'IDF' or 'TFIDF', not {mode!r}")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ModelError("the lengths of n-grams or the count of skips are not valid")
    if not ngram_indexes or not 0 <= min(ngram_indexes) <= max(ngram_indexes) < dims.MAX_SIZE:
        raise ModelError("ngram_indexes must hold places in the result")
    width, rows = max(ngram_indexes) + 1, dims.product(x.shape[:-1])
    pooled = [
        (grams, columns)
        for grams, columns in _pooled(pool_int64s, ngram_counts, ngram_indexes)
        if len(grams) and min_gram_length <= grams.shape[1] <= max_gram_length
    ]
    if pooled and pooled[-1][0].shape[1] > _LONGEST:
        raise UnsupportedError(f"n-grams of more than {_LONGEST} tokens are not supported")
    tokens = reshaped(cast(Term(ops, x), i64), (rows, dims.product(x.shape[-1:])))
    # A spare column takes whatever is not in the pool.
    totals = zeros(ops, TensorType(i64, (rows * (width + 1),)))
    skips = min(max_skip_count, dims.MAX_SIZE)
    for columns in _matches(tokens, pooled, skips, width) if pooled else ():
        places = (counting(ops, rows, 2) * (width + 1) + columns).value
        ones = ops.broadcast(ops.scalar(1, i64), places.shape)
        totals = ops.emit(P.scatter, totals, places, ones, axis=0, add=True)
    counts = Term(ops, ops.slice_axis(ops.reshape(totals, (rows, width + 1)), 1, 0, width))
    counts = cast(counts > 0 if mode == "IDF" else counts, f32)
    if weights and mode != "TF":
        counts = counts * _column_weights(ops, ngram_indexes, weights, width)
    return ops.reshape(counts.value, (*x.shape[:-1], width))
