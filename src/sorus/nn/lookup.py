"""From indices to vectors."""

import numpy as np
from numpy.typing import DTypeLike

from sorus.compiled.transforms import stop_gradient
from sorus.frontends.python.networks.arguments import (
    Tensor,
    checked,
    expect,
    expect_indices,
    integer,
)
from sorus.nn.initialization import Initializer
from sorus.nn.module import Module
from sorus.random import Generator


def _row(padding_idx: int, count: int) -> int:
    is_valid = (-count <= padding_idx) & (padding_idx < count)
    expect(is_valid, "padding_idx is out of range for ", count, " embeddings")
    return padding_idx % count


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at the indices `input`. The row `padding_idx` gets no gradient."""
    weight = checked(weight, "embedding's weight", ("num_embeddings", "embedding_dim"))
    input = checked(input, "embedding's input", dtype="i")
    expect_indices(input, len(weight), "an index of embedding")
    rows = np.take(weight, input, axis=0)
    if padding_idx is None:
        return rows
    is_padding = input[..., None] == _row(padding_idx, len(weight))
    return np.where(is_padding, stop_gradient(rows), rows)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """An int64 array with one more axis, which has a 1 at each index in `tensor`. Unless it is
    given, the number of classes is one more than the greatest index."""
    indices = checked(tensor, "one_hot's input", dtype="i").astype(np.int64, copy=False)
    if num_classes == -1:
        expect(indices.size > 0, "one_hot needs num_classes for an empty array")
        num_classes = int(indices.max()) + 1
    expect_indices(indices, num_classes, "an index of one_hot")
    return (indices[..., None] == np.arange(num_classes)).astype(np.int64)


class Embedding(Module):
    """`embedding`, with a normally distributed `weight` whose row `padding_idx` is zero."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike | None = None,
        rng: Generator | None = None,
    ) -> None:
        self.num_embeddings = integer(num_embeddings, "num_embeddings")
        self.embedding_dim = integer(embedding_dim, "embedding_dim")
        self.padding_idx = None if padding_idx is None else _row(padding_idx, num_embeddings)
        self.weight = Initializer(dtype, rng).normal(num_embeddings, embedding_dim)
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)
