import math

import numpy as np
import pytest
import torch
from support.jit import assert_same
from support.torch_oracle import assert_same_as_torch, normal, uniform

import sorus
from sorus import nn

MEANS, STDS = (0.1, 0.2, -0.1, 0.0), (0.5, 0.4, 2.0, 3.0)


def boxes(*shape):
    corner = 40 * uniform(*shape, 2)
    return np.concatenate([corner, corner + 30 * uniform(*shape, 2)], -1)


def _parts(box):
    x1, y1, x2, y2 = box.unbind(-1)
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1 + 1, y2 - y1 + 1


def encode(anchors, truth, means=0, stds=1):
    (ax, ay, aw, ah), (x, y, w, h) = _parts(anchors), _parts(truth)
    deltas = torch.stack([(x - ax) / aw, (y - ay) / ah, (w / aw).log(), (h / ah).log()], -1)
    return (deltas - deltas.new_tensor(means)) / deltas.new_tensor(stds)


def decode(anchors, deltas, means=0, stds=1, max_shape=None, wh_ratio_clip=0.016):
    ax, ay, aw, ah = _parts(anchors)
    dx, dy, dw, dh = (deltas * deltas.new_tensor(stds) + deltas.new_tensor(means)).unbind(-1)
    most = abs(math.log(wh_ratio_clip))
    x, y = ax + aw * dx, ay + ah * dy
    w, h = aw * dw.clamp(-most, most).exp(), ah * dh.clamp(-most, most).exp()
    sides = [x - (w - 1) / 2, y - (h - 1) / 2, x + (w - 1) / 2, y + (h - 1) / 2]
    if max_shape:
        sides = [side.clamp(0, max_shape[1 - i % 2]) for i, side in enumerate(sides)]
    return torch.stack(sides, -1)


def test_a_worked_example():
    anchors, deltas = [[0, 0, 9, 9]], np.array([[0.5, 0.5, math.log(2), math.log(2)]], np.float32)
    assert_same(nn.box_encode(anchors, [[0, 0, 19, 19]]), deltas)
    assert_same(nn.box_decode(anchors, deltas), np.array([[0, 0, 19, 19]], np.float32))
    clamped = sorus.jit(nn.box_decode)(np.array(anchors), deltas, max_shape=(12, 15))
    assert_same(clamped, np.array([[0, 0, 15, 12]], np.float32))


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        (nn.box_encode, encode, (boxes(5), boxes(5))),
        (nn.box_encode, encode, (boxes(5), boxes(2, 5), MEANS, STDS)),
        (nn.box_encode, encode, (boxes(0), boxes(0), 0.5, 2)),
        (nn.box_decode, decode, (boxes(9), 5 * normal(9, 4))),
        (nn.box_decode, decode, (boxes(9), normal(2, 9, 4), MEANS, STDS, (30, 50), 0.5)),
        (nn.box_decode, decode, (boxes(9), normal(9, 4), 0.1, 2, None, 2.0)),
        (nn.box_decode, decode, (np.array([[0.0, 0, 9, 7]]), np.zeros((1, 4)), 0, 1, (7, 9))),
    ],
)
def test_values_and_gradients(ours, theirs, arguments):
    assert_same_as_torch(ours, theirs, *arguments)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_decoding_undoes_encoding_natively(dtype):
    anchors, truth = boxes(20).astype(dtype), (boxes(20) + 10).astype(dtype)

    def round_trip(anchors, truth):
        return nn.box_decode(anchors, nn.box_encode(anchors, truth, MEANS, STDS), MEANS, STDS)

    assert_same(sorus.jit(round_trip)(anchors, truth), truth)
