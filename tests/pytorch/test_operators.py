"""Operators by family, with many in each program."""

import math

import torch
import torch.nn.functional as F
from support.pytorch import check, randn


def test_arithmetic_and_promotion():
    def function(x, n, small, flags):
        return {
            "int and float": n * 1.5 + x,
            "wraps": small + 200,
            "scalar tensor": small * n.sum(),
            "true division": n / small,
            "floor": torch.div(x, -0.3, rounding_mode="floor"),
            "integer floor": n // -2,
            "remainder": n % -4,
            "alpha": torch.sub(n, small, alpha=3),
            "bools": flags + flags * flags,
            "compared as floats": n > 1.5,
            "sign": x.sign(),
            "clamp": x.clamp(-1, 1),
            "relu": x.relu(),
            "power": x**-0.5,
            "round": x.round(),
            "where": torch.where(flags, n, x),
            "sum of bools": flags.sum(),
            "any": (~flags).any(),
        }

    x = torch.tensor([math.nan, math.inf, -2.5, 0.5, -0.0])
    n, small = torch.tensor([-7, 0, 1, 2, 9]), torch.tensor([1, 2, 3, 100, 255], dtype=torch.uint8)
    check(function, (x, n, small, n > 0))


def test_bfloat16_is_computed_in_float32():
    def function(x, w):
        return {"y": F.layer_norm(F.gelu(x @ w) * 0.1, [8]), "sum": x.sum(1)}

    check(function, (randn(3, 600).bfloat16(), randn(600, 8).bfloat16()), tolerance=2e-2)


def test_indexing_and_views():
    def function(x, i):
        changed = x.clone()
        changed[1:, ::2] = 7
        changed[x > 1] = 0
        return {
            "apart": x[i, :, -i],
            "put": x.index_put((i, i), x[0, :3], accumulate=True),
            "changed": changed,
            "gather": x.gather(1, i.view(1, 3, 1)),
            "reduce": x[0, 0].scatter_reduce(0, i, x[1, 0, :3], "amax", include_self=False),
            "diagonal": x.diagonal(1, 2, 0),
            "unfold": x.unfold(2, 3, 2),
            "strided": (x * 2)[1].as_strided((2, 3), (1, 4)),
            "pad": F.pad(x, (2, -1), mode="reflect"),
            "empty": torch.cat([x[:, 9:], x.flip(0)], 1),
            "top": x.topk(2).values,
            "bags": F.embedding_bag(i, x[0], i.new_tensor([0, 0, 2]), mode="max"),
        }

    check(function, (randn(3, 4, 5, grad=True), torch.tensor([2, 0, 2])))


def test_images_forward_and_backward():
    def function(x, w, b):
        pooled, places = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
        return {
            "conv": F.conv2d(x, w, b, (2, 1), 1, groups=2),
            "transposed": F.conv_transpose2d(x, w, None, 2, 1, 1),
            "max": pooled,
            "places": places,
            "overhang": F.avg_pool1d(x[0, 0], 7, 3, 3, ceil_mode=True),
            "adaptive": F.adaptive_avg_pool2d(x, (3, 4)),
            "group": F.group_norm(x, 2, b, b),
        }

    inputs = randn(2, 4, 6, 9, grad=True), randn(4, 2, 3, 3, grad=True), randn(4, grad=True)
    check(function, inputs, tolerance=1e-4)


def test_one_compile_serves_all_sizes():
    def function(x, n):
        return {
            "softmax": x.transpose(0, 1).softmax(1)[1:],
            "count": x.shape[0] * 2,
            "shifted": x.mean(0) * n + torch.arange(x.shape[1]) / x.shape[0] ** 0.5,
            "zeros": torch.zeros(n),
        }

    check(function, (randn(3, 4, grad=True), 5), (randn(7, 6, grad=True), 11), dynamic=True)


def test_sizes_and_control_flow_that_depend_on_data():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 3, (x,))
        turns, z = torch.while_loop(
            lambda i, z: z.abs().max() < 9, lambda i, z: (i + 1, z * 2), (0, y)
        )
        return {"z": z, "turns": turns, "kept": x[x > 0].cumsum(0), "places": (x > 0).nonzero()}

    x = randn(2, 3).abs()
    check(function, (x,), (-x,), (randn(2, 3),))
