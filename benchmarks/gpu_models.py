"""The models and the single products of gpu.py. Both frameworks have the same names, so one text
serves: `nn` and `functional` are PyTorch's two modules, or `sorus.nn` twice."""

from collections.abc import Callable
from typing import NamedTuple

import network_gpt
import numpy as np
import torch
from network_resnet import normalized

import sorus


class BertSizes(NamedTuple):
    layers: int = 12
    width: int = 768
    heads: int = 12
    length: int = 128
    batch: int = 32
    vocabulary: int = 30522


class ResNetSizes(NamedTuple):
    blocks: tuple[int, ...] = (3, 4, 6, 3)
    width: int = 64
    side: int = 224
    batch: int = 32
    classes: int = 1000


def bert(nn, functional, sizes):
    width = sizes.width

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in "qkvo")
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)

        def forward(self, x, mask):
            parts = self.query(x), self.key(x), self.value(x)
            q, k, v = (y.reshape(*x.shape[:2], sizes.heads, -1).swapaxes(1, 2) for y in parts)
            heads = functional.scaled_dot_product_attention(q, k, v, mask)
            x = self.attention_norm(x + self.merge(heads.swapaxes(1, 2).reshape(x.shape)))
            return self.mlp_norm(x + self.down(functional.gelu(self.up(x))))

    class Bert(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = (
                nn.Embedding(sizes.vocabulary, width),
                nn.Embedding(512, width),
            )
            self.segments, self.norm = nn.Embedding(2, width), nn.LayerNorm(width)
            self.layers = nn.Sequential(*(Layer() for _ in range(sizes.layers)))

        def forward(self, tokens, segments, mask):
            x = self.tokens(tokens) + self.segments(segments)
            x = self.norm(x + self.places.weight[: tokens.shape[1]])
            for layer in self.layers:
                x = layer(x, mask[:, None, None])
            return x

    return Bert()


def bert_inputs(sizes):
    """Pairs of sentences, of which up to half is padding."""
    random, places = np.random.default_rng(0), np.arange(sizes.length)
    lengths = random.integers(sizes.length // 2, sizes.length + 1, (sizes.batch, 1))
    tokens = random.integers(0, sizes.vocabulary, (sizes.batch, sizes.length))
    return tokens, (places >= lengths // 2).astype(np.int64), places < lengths


def resnet(nn, functional, sizes):
    class Bottleneck(nn.Module):
        def __init__(self, channels, width, stride):
            super().__init__()
            self.narrow = normalized(nn, channels, width, 1)
            self.mix = normalized(nn, width, width, 3, stride)
            self.widen = normalized(nn, width, 4 * width, 1)
            is_same = channels == 4 * width
            self.shortcut = (
                nn.Identity() if is_same else normalized(nn, channels, 4 * width, 1, stride)
            )

        def forward(self, x):
            inner = functional.relu(self.mix(functional.relu(self.narrow(x))))
            return functional.relu(self.widen(inner) + self.shortcut(x))

    class ResNet(nn.Module):
        def __init__(self):
            super().__init__()
            blocks, channels = [], sizes.width
            for stage, count in enumerate(sizes.blocks):
                for block in range(count):
                    width = sizes.width << stage
                    blocks.append(Bottleneck(channels, width, 2 if stage and not block else 1))
                    channels = 4 * width
            self.stem, self.blocks = normalized(nn, 3, sizes.width, 7, 2), nn.Sequential(*blocks)
            self.head = nn.Linear(channels, sizes.classes)

        def forward(self, images):
            x = functional.max_pool2d(functional.relu(self.stem(images)), 3, 2, 1)
            return self.head(self.blocks(x).mean((2, 3)))

    return ResNet()


def resnet_inputs(sizes):
    shape = sizes.batch, 3, sizes.side, sizes.side
    return (np.random.default_rng(0).standard_normal(shape, np.float32),)


class Model(NamedTuple):
    label: str
    full: tuple
    tiny: tuple
    #: None for the one that is trained, which is network_gpt's.
    build: Callable | None = None
    inputs: Callable | None = None


MODELS = {
    "bert": Model("BERT-base", BertSizes(), BertSizes(1, 16, 2, 8, 2, 11), bert, bert_inputs),
    "resnet": Model(
        "ResNet-50", ResNetSizes(), ResNetSizes((1, 1), 4, 16, 1, 5), resnet, resnet_inputs
    ),
    "gpt": Model(
        "GPT-2 training step",
        network_gpt.Sizes(12, 768, 12, 1024, 8, 50304),
        network_gpt.Sizes(1, 16, 1, 8, 2, 16),
    ),
}


class Product(NamedTuple):
    label: str
    shapes: list[tuple[int, ...]]
    #: Each gives a list of arrays.
    ours: Callable
    theirs: Callable


def _matmul(label, rows, depth, columns, is_gradient=False):
    """As in a linear layer, or in the gradient of its weights."""

    def multiply(linear):
        return lambda a, b: [linear(a.T, b.T) if is_gradient else linear(a, b)]

    shapes = [(depth, n) if is_gradient else (n, depth) for n in (rows, columns)]
    functions = map(multiply, (sorus.nn.linear, torch.nn.functional.linear))
    return Product(f"{label}, {rows} x {depth} x {columns}", shapes, *functions)


def _with_gradients(label, shapes, result, forward):
    """`forward(functional, *inputs)`, and the same with its gradients, given the result's."""

    def ours(g, *inputs):
        y, pullback = sorus.vjp(lambda *inputs: forward(sorus.nn, *inputs), *inputs)
        return [y, *pullback(g)]

    def theirs(g, *inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        y = forward(torch.nn.functional, *inputs)
        return [y, *torch.autograd.grad(y, inputs, g)]

    alone = (lambda *x, f=f: [forward(f, *x)] for f in (sorus.nn, torch.nn.functional))
    return [
        Product(label, shapes, *alone),
        Product(f"{label}, with gradients", [result, *shapes], ours, theirs),
    ]


def _convolution(batch, side, channels, window, stride=1, groups=1):
    def permuted(x, *order):
        return x.permute(order) if isinstance(x, torch.Tensor) else x.transpose(order)

    def forward(functional, x, w):
        x, w = (permuted(each, 0, 3, 1, 2) for each in (x, w))
        y = functional.conv2d(x, w, stride=stride, padding=window // 2, groups=groups)
        return permuted(y, 0, 2, 3, 1)

    shapes = [(batch, side, side, channels), (channels, window, window, channels // groups)]
    label = f"{'Depthwise' if groups > 1 else 'Convolution'} {window}x{window}/{stride}"
    result = batch, side // stride, side // stride, channels
    return _with_gradients(f"{label}, {shapes[0]}", shapes, result, forward)


def _attention(*shape):
    def forward(functional, q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return _with_gradients(f"Causal attention, {shape}", [shape] * 3, shape, forward)


def products(tiny):
    """Each is large enough for a launch to be a small part of its time."""
    if tiny:
        matrices = [_matmul("Linear", 3, 8, 5), _matmul("Weight gradient", 3, 8, 5, True)]
        return [*matrices, *_convolution(1, 4, 4, 3), *_attention(1, 1, 4, 8)]
    return [
        _matmul("Linear", 8192, 8192, 8192),
        _matmul("Linear", 32768, 768, 3072),
        _matmul("Linear", 16, 8192, 32768),
        _matmul("Linear", 1, 8192, 32768),
        _matmul("Weight gradient", 768, 131072, 768, True),
        *_convolution(256, 56, 64, 3),
        *_convolution(256, 14, 256, 3),
        *_convolution(256, 28, 256, 3, stride=2),
        *_convolution(256, 14, 1024, 1),
        *_convolution(256, 28, 192, 3, groups=192),
        *_attention(32, 12, 1024, 64),
        *_attention(4, 32, 4096, 128),
    ]
