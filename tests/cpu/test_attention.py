"""Attention's kernels, forward and backward."""

import pytest
from support.attention import attend, mask_cases, vjp
from support.cpu import Case, check_cases, launches_of, reversed_in_memory
from support.ir import build, tensor

from sorus import primitives as P
from sorus.ir.dtypes import f16, f32, f64
from sorus.primitives.attention import scoring


@pytest.mark.parametrize("causal", [False, True])
def test_any_size(causal):
    q, k, v = tensor("b", "q", "d"), tensor("b", "k", "d"), tensor("b", "k", "f")
    cases = attend(q, k, v, *[tensor("b", 1, "k")] * causal, causal=causal)
    sizes = [(2, 7, 19, 5, 3), (1, 1, 1, 1, 1), (3, 50, 33, 32, 17), (1, 100, 8, 16, 16)]
    sizes += [(2, 151, 149, 9, 33), (5, 73, 160, 3, 2), (2, 1, 21, 9, 17), (2, 4, 37, 16, 40)]
    # These keys outgrow the second-level cache.
    sizes += [(1, 80, 2100, 64, 64)]
    sizes += [tuple(0 if i == empty else 3 for i in range(5)) for empty in range(5)]
    check_cases(cases, *(dict(zip("bqkdf", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("dtype", [f32, f64, f16], ids=str)
def test_split_heads(dtype):
    q, kv, bias = (tensor(*s, dtype=dtype) for s in [(2, 13, 3, 8), (2, 21, 3, 8), (13, 21)])
    check_cases(attend(q, kv, kv, bias, view=lambda ops, x: ops.transpose(x, [0, 2, 1, 3])))


def test_masks():
    check_cases(mask_cases())


def test_strided_and_shared_operands():
    x = tensor(2, 9, 9)
    cases = attend(x, x, x, view=reversed_in_memory) + attend(x, x, x, view=P.Ops.swap_last_axes)
    cases += attend(tensor(2, 1, 9), x, x)
    check_cases(cases + attend(tensor(9, 9), tensor(3, 1, 5, 9), tensor(2, 5, 4)))


def test_few_queries_of_heads_that_share_keys():
    def stored_by_feature(ops, q, k, v):
        return ops.emit(P.attention, q, ops.swap_last_axes(k), v, **scoring(0.25))

    q, k, v = tensor(2, 12, "q", 19), tensor(2, 1, "k", 19), tensor(2, 1, "k", 83)
    cases = attend(q, k, v, tensor(12, "q", "k"), causal=True)[:1] + attend(q, k, v)[:1]
    cases += [
        Case("by feature", stored_by_feature, [tensor(3, 2, 19), tensor(19, "k"), tensor("k", 5)])
    ]
    check_cases(cases, *({"q": q, "k": k} for q, k in [(1, 70), (4, 3), (3, 0), (5, 17)]))


def split_then_reshaped(ops, x, batch, length):
    parts = [ops.slice_axis(x, 2, start, 16) for start in (0, 16, 32)]
    return [ops.transpose(ops.reshape(x, (batch, length, 2, 8)), [0, 2, 1, 3]) for x in parts]


def reshaped_then_split(ops, x, batch, length):
    # As the Python frontend does, this states the views again for each part.
    def parts():
        return ops.transpose(ops.reshape(x, (batch, length, 3, 2, 8)), [2, 0, 3, 1, 4])

    return [ops.squeeze(ops.slice_axis(parts(), 0, part, 1), [0]) for part in range(3)]


@pytest.mark.parametrize("split", [split_then_reshaped, reshaped_then_split])
@pytest.mark.parametrize("sizes", [(3, 7), ("b", "t")])
def test_a_joint_projection_is_split_and_merged_without_copies(split, sizes):
    def forward(ops, x):
        heads = ops.emit(P.attention, *split(ops, x, *x.shape[:2]), **scoring(0.3, causal=True))
        return ops.reshape(ops.transpose(heads, [0, 2, 1, 3]), (*x.shape[:2], 16))

    def backward(ops, x):
        (y,), pullback = vjp(ops, forward, [x])
        return pullback(ops, [y])[0]

    x = tensor(*sizes, 48)
    assert launches_of(build(backward, x)) == ["attention", "attention_gradient"]
    check_cases([Case("joint", backward, [x])], {"b": 3, "t": 7}, {"b": 1, "t": 0})
