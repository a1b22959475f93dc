"""Train a small transformer on any number of ranks. The step is written for one device.

python examples/train_parallel.py
mpiexec -n 4 python examples/train_parallel.py --stages 2
sorus plan --devices 4 examples/train_parallel.py -- --stages 2
"""

import argparse

import numpy as np

import sorus
from sorus import nn, optim, parallel

VOCABULARY, WIDTH, HEADS, LAYERS = 50, 64, 4, 2
BATCH, LENGTH = 24, 32


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        parts = np.split(self.qkv(self.attention_norm(x)), 3, -1)
        q, k, v = (y.reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2) for y in parts)
        heads = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(heads.swapaxes(1, 2).reshape(x.shape))
        return x + self.down(nn.gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        # Each block is spread out as soon as it exists, so no rank ever holds the whole model.
        self.blocks = nn.Sequential(*(parallel.distribute(Block()) for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.tokens(tokens) + self.places.weight)))


def loss(model, tokens, targets):
    return nn.cross_entropy(model(tokens).reshape(-1, VOCABULARY), targets.reshape(-1))


def train_step(model, optimizer, tokens, targets):
    value, gradients = sorus.value_and_grad(loss)(model, tokens, targets)
    optimizer.step(model, gradients)
    return value


def batch(rng):
    """Each sequence counts upward, with a stride of its own."""
    starts, strides = rng.integers(0, VOCABULARY, (BATCH, 1)), rng.integers(1, 4, (BATCH, 1))
    rows = (starts + strides * np.arange(LENGTH + 1)) % VOCABULARY
    return rows[:, :-1], rows[:, 1:]


def train(steps=40, **options):
    """Every rank builds the same model and the same batches."""
    nn.manual_seed(0)
    model = parallel.distribute(Transformer())
    optimizer = optim.AdamW(model, lr=3e-3, max_grad_norm=1.0)
    step, rng = parallel.jit(train_step, **options), np.random.default_rng(0)
    for _ in range(steps):
        yield float(step(model, optimizer, *batch(rng)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stages", type=int, default=1, help="the length of the pipeline")
    for number, value in enumerate(train(stages=parser.parse_args().stages), 1):
        if parallel.rank() == 0 and number % 10 == 0:
            print(f"step {number}: loss {value:.6f}", flush=True)


if __name__ == "__main__":
    main()
