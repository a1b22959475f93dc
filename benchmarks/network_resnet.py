"""ResNet-18 as it is used on CIFAR, with a 3x3 stem and no max pooling, trained with SGD."""

from typing import NamedTuple

import numpy as np


class Sizes(NamedTuple):
    widths: tuple[int, ...] = (64, 128, 256, 512)
    blocks: int = 2
    side: int = 32
    batch: int = 32
    classes: int = 10


SIZES = Sizes()
LABEL = "ResNet-18, 32 images of 32 x 32"
#: A ReLU that rounds to the other side of 0 changes a gradient, and the difference grows with each
#: step. In PyTorch itself, the two memory formats drift apart by 2e-3 in 20 steps.
TOLERANCE = 1e-2
_SGD = {"lr": 1e-3, "momentum": 0.9, "weight_decay": 5e-4}


def batches(count, sizes=SIZES):
    """Noise around a faint colour for each class, so that there is something to learn."""
    random, image = np.random.default_rng(0), (3, sizes.side, sizes.side)
    colours = random.standard_normal((sizes.classes, 3, 1, 1), np.float32) / 4
    return [
        (colours[labels] + random.standard_normal((sizes.batch, *image), np.float32), labels)
        for labels in random.integers(0, sizes.classes, (count, sizes.batch))
    ]


def normalized(nn, channels, filters, window, stride=1):
    convolution = nn.Conv2d(channels, filters, window, stride, window // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


def _model(nn, functional, sizes):
    """Both frameworks have the same names, so one text serves."""

    class Block(nn.Module):
        def __init__(self, channels, filters):
            super().__init__()
            stride = 1 if channels == filters else 2
            self.first = normalized(nn, channels, filters, 3, stride)
            self.second = normalized(nn, filters, filters, 3)
            self.shortcut = (
                nn.Identity() if stride == 1 else normalized(nn, channels, filters, 1, 2)
            )

        def forward(self, x):
            return functional.relu(self.second(functional.relu(self.first(x))) + self.shortcut(x))

    class ResNet(nn.Module):
        def __init__(self):
            super().__init__()
            widths = [width for width in sizes.widths for _ in range(sizes.blocks)]
            self.stem = normalized(nn, 3, widths[0], 3)
            self.blocks = nn.Sequential(*map(Block, [widths[0], *widths], widths))
            self.head = nn.Linear(widths[-1], sizes.classes)

        def forward(self, images):
            return self.head(self.blocks(functional.relu(self.stem(images))).mean((2, 3)))

    return ResNet()


def with_sorus(sizes=SIZES):
    from sorus import nn, optim

    def loss(model, images, labels):
        return nn.cross_entropy(model(images), labels)

    model = _model(nn, nn, sizes)
    return model, optim.SGD(model, **_SGD), loss


def with_torch(sizes=SIZES):
    import torch

    def loss(model, images, labels):
        images = images.contiguous(memory_format=torch.channels_last)
        return torch.nn.functional.cross_entropy(model(images), labels)

    model = _model(torch.nn, torch.nn.functional, sizes).to(memory_format=torch.channels_last)
    return model, torch.optim.SGD(model.parameters(), fused=True, **_SGD), loss
