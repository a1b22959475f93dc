"""MobileNetV2 in PyTorch, with random weights."""

import torch
from torch import nn

#: For each stage: the expansion, the channels, the number of blocks, and the first one's stride.
_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def _layer(channels, filters, size, stride=1, groups=1, clips=True):
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters, momentum=1), *[nn.ReLU6()] * clips)


class _Block(nn.Sequential):
    def __init__(self, channels, filters, expansion, stride):
        wide = channels * expansion
        first = [_layer(channels, wide, 1)] if expansion > 1 else []
        last = _layer(wide, filters, 1, clips=False)
        super().__init__(*first, _layer(wide, wide, 3, stride, groups=wide), last)
        self.is_residual = (channels, stride) == (filters, 1)

    def forward(self, x):
        return x + super().forward(x) if self.is_residual else super().forward(x)


def export(path):
    torch.manual_seed(0)
    layers, channels = [_layer(3, 32, 3, 2)], 32
    for expansion, filters, count, stride in _STAGES:
        for number in range(count):
            layers.append(_Block(channels, filters, expansion, 1 if number else stride))
            channels = filters
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    network, images = (
        nn.Sequential(*layers, _layer(320, 1280, 1), *head),
        torch.randn(2, 3, 224, 224),
    )
    # This sets the statistics, so that activations neither vanish nor saturate.
    with torch.no_grad():
        network(images)
    torch.onnx.export(
        network.eval(), (images[:1],), path, input_names=["x"], output_names=["logits"]
    )
