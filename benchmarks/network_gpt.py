"""A GPT-2 in small, trained with AdamW. Its vocabulary is that of a small byte-pair encoding."""

from typing import NamedTuple

import numpy as np


class Sizes(NamedTuple):
    layers: int = 4
    width: int = 256
    heads: int = 4
    length: int = 128
    batch: int = 32
    vocabulary: int = 1024


SIZES = Sizes()
LABEL = "GPT, 4 x 256, 32 x 128 tokens of 1,024"
TOLERANCE = 1e-4
_ADAMW = {"lr": 1e-3, "betas": (0.9, 0.95), "weight_decay": 0.1}


def batches(count, sizes=SIZES):
    """Random walks over the vocabulary, so that there is something to learn."""
    strides = np.random.default_rng(0).integers(0, 4, (count, sizes.batch, sizes.length + 1))
    tokens = (strides.cumsum(-1) + 97 * np.arange(sizes.batch)[:, None]) % sizes.vocabulary
    return [(rows[:, :-1].copy(), rows[:, 1:].copy()) for rows in tokens]


def _model(nn, functional, split, sizes):
    """Both frameworks have the same names, so one text serves."""
    width = sizes.width

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            batch, length, _ = x.shape
            parts = split(self.qkv(self.attention_norm(x)), 3, -1)
            q, k, v = (y.reshape(batch, length, sizes.heads, -1).swapaxes(1, 2) for y in parts)
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.merge(heads.swapaxes(1, 2).reshape(batch, length, width))
            return x + self.down(functional.gelu(self.up(self.mlp_norm(x))))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(sizes.vocabulary, width)
            self.places = nn.Embedding(sizes.length, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(sizes.layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, sizes.vocabulary, False)

        def forward(self, tokens):
            x = self.tokens(tokens) + self.places.weight[: tokens.shape[1]]
            return self.head(self.norm(self.blocks(x)))

    def loss(model, tokens, targets):
        logits = model(tokens).reshape(-1, sizes.vocabulary)
        return functional.cross_entropy(logits, targets.reshape(-1))

    return GPT(), loss


def with_sorus(sizes=SIZES, layers=None):
    """`layers` may stand in for `sorus.nn`, where the model is built."""
    from sorus import nn, optim

    model, loss = _model(layers or nn, nn, np.split, sizes)
    return model, optim.AdamW(model, **_ADAMW), loss


def with_torch(sizes=SIZES):
    import torch

    model, loss = _model(torch.nn, torch.nn.functional, torch.chunk, sizes)
    return model, torch.optim.AdamW(model.parameters(), fused=True, **_ADAMW), loss
