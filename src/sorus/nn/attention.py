"""Attention, and the layer that applies it to several heads."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sorus.frontends.python.networks.arguments import Tensor, checked, expect, integer, setting
from sorus.nn.dense import Linear, linear
from sorus.nn.initialization import Initializer
from sorus.nn.module import Module
from sorus.nn.operations import attend, attention_weights
from sorus.nn.precision import narrowed
from sorus.nn.regularization import dropout, own_generator, probability
from sorus.random import Generator


def _repeated(x: Tensor, name: str, query: Tensor) -> Tensor:
    """Keys or values with each head repeated for its group of the query's heads."""
    x = checked(x, f"with enable_gqa, the {name}", (..., "heads", "S", "E"))
    heads = checked(query, "with enable_gqa, the query", (..., "heads", "L", "E")).shape[-3]
    message = f"the {name}'s ", x.shape[-3], " heads don't divide the query's ", heads
    expect(x.shape[-3] > 0, *message)
    expect(heads % x.shape[-3] == 0, *message)
    *batch, own, length, width = x.shape
    copies = np.broadcast_to(x[..., None, :, :], (*batch, own, heads // own, length, width))
    return copies.reshape(*batch, heads, length, width)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    rng: Generator | None = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, for [..., L, E], [..., S, E] and
    [..., S, Ev]. A bool mask is true where a query may see a key. One that sees none gives 0."""
    query = checked(query, "the query", (..., "L", "E"))
    key = checked(key, "the key", (..., "S", query.shape[-1]), dtype=query.dtype, query=query)
    value = checked(value, "the value", (..., key.shape[-2], "Ev"), dtype=query.dtype, key=key)
    if setting(enable_gqa, "enable_gqa"):
        key, value = _repeated(key, "key", query), _repeated(value, "value", query)
    if probability(dropout_p) == 0:
        return attend(query, key, value, attn_mask, is_causal, scale)
    weights = attention_weights(query, key, attn_mask, is_causal, scale)
    return narrowed(dropout(weights, dropout_p, rng=rng) @ value, query)


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` heads, and projects the result.
    Inputs are [L, N, E], or [N, L, E] with `batch_first`, or [L, E]."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DTypeLike | None = None,
        rng: Generator | None = None,
    ) -> None:
        self.embed_dim = width = integer(embed_dim, "embed_dim")
        self.num_heads = integer(num_heads, "num_heads")
        expect(width % num_heads == 0, f"embed_dim={width} doesn't split into {num_heads} heads")
        self.head_dim = width // num_heads
        self.kdim = width if kdim is None else integer(kdim, "kdim")
        self.vdim = width if vdim is None else integer(vdim, "vdim")
        self.dropout, self.batch_first = probability(dropout), batch_first
        new = Initializer(dtype, rng)

        def glorot(rows: int, columns: int) -> Tensor:
            return new.uniform((6 / (rows + columns)) ** 0.5, rows, columns)

        is_packed = self.kdim == self.vdim == width
        self.in_proj_weight = glorot(3 * width, width) if is_packed else None
        self.q_proj_weight = None if is_packed else glorot(width, width)
        self.k_proj_weight = None if is_packed else glorot(width, self.kdim)
        self.v_proj_weight = None if is_packed else glorot(width, self.vdim)
        self.in_proj_bias = new.full(0, 3 * width) if bias else None
        self.out_proj = Linear(width, width, False, dtype=dtype, rng=rng)
        self.out_proj.bias = new.full(0, width) if bias else None
        self.rng = own_generator(rng)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the attention weights or None. Unlike in
        `scaled_dot_product_attention`, a bool mask is true where attention is not allowed."""
        q, k, v = map(self._heads, self._projected(query, key, value))
        mask = self._mask(attn_mask, key_padding_mask, q, k)
        weights = None
        if self.training and self.dropout > 0:
            weights = attention_weights(q, k, mask, is_causal, None)
            weights = dropout(weights, self.dropout, rng=self.rng)
            mixed = narrowed(weights @ v, v)
        else:
            mixed = attend(q, k, v, mask, is_causal, None)
        mixed = np.moveaxis(mixed, -2, self._length_axis(mixed.ndim - 1))
        result = self.out_proj(mixed.reshape(*mixed.shape[:-2], self.embed_dim))
        if not setting(need_weights, "need_weights"):
            return result, None
        # Computed apart from the result, they cost nothing in a program that never reads them.
        weights = attention_weights(q, k, mask, is_causal, None) if weights is None else weights
        is_averaged = setting(average_attn_weights, "average_attn_weights")
        return result, weights.mean(-3) if is_averaged else weights

    def _length_axis(self, rank: int) -> int:
        return 1 if rank == 3 and self.batch_first else 0

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        # `is` would be refused for arrays that are the same only on some paths.
        is_one_input, width = id(query) == id(key) == id(value), self.embed_dim
        batched = ("N", "L", width) if self.batch_first else ("L", "N", width)
        query = checked(query, "MultiheadAttention's query", batched, ("L", width))
        leading: list[Any] = list(query.shape[:-1])
        leading[self._length_axis(query.ndim)] = "S"
        key = checked(key, "MultiheadAttention's key", (*leading, self.kdim), query=query)
        value = checked(value, "MultiheadAttention's value", (*key.shape[:-1], self.vdim), key=key)
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and is_one_input:
            return np.split(linear(query, packed, bias), 3, -1)
        weights: list[Tensor] = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        weights = weights if packed is None else np.split(packed, 3)
        biases: list[Tensor] = [None] * 3 if bias is None else np.split(bias, 3)
        return [linear(x, weights[i], biases[i]) for i, x in enumerate((query, key, value))]

    def _heads(self, x: Tensor) -> Tensor:
        """[N, heads, length, head_dim], or the same without N."""
        split = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        return np.moveaxis(split, self._length_axis(x.ndim), -2)

    def _mask(self, pairs: Tensor | None, keys: Tensor | None, q: Tensor, k: Tensor) -> Tensor:
        """The sum of both masks as numbers to add to the scores, or None."""
        *batch, heads, length, _ = q.shape
        masks, sizes = [], (length, k.shape[-2])
        if pairs is not None:
            stacked = (batch[0] * heads if batch else heads, *sizes)
            pairs = checked(pairs, "attn_mask", sizes, stacked, dtype="bf")
            masks.append(pairs if pairs.ndim == 2 else pairs.reshape(*batch, heads, *sizes))
        if keys is not None:
            keys = checked(keys, "key_padding_mask", (*batch, sizes[1]), dtype="bf")
            masks.append(keys[..., None, None, :])
        never, zero = q.dtype.type(-np.inf), q.dtype.type(0)
        terms = [np.where(x, never, zero) if x.dtype == bool else x.astype(q.dtype) for x in masks]
        return sum(terms[1:], terms[0]) if terms else None
