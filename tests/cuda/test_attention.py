"""Flash attention on the GPU, forward and backward."""

import pytest
from support import cuda
from support.attention import attend, mask_cases, vjp
from support.cpu import Case, reversed_in_memory
from support.ir import build, tensor

from sorus import primitives as P
from sorus.backends.cuda import codegen
from sorus.ir.dtypes import bf16, f16, f32, f64
from sorus.primitives.attention import scoring


@pytest.mark.parametrize("causal", [False, True])
def test_any_size(causal):
    q, k, v = tensor("b", "q", "d"), tensor("b", "k", "d"), tensor("b", "k", "f")
    cases = attend(q, k, v, *[tensor("b", 1, "k")] * causal, causal=causal)
    sizes = [(2, 7, 19, 5, 3), (1, 70, 35, 9, 70), (1, 33, 70, 70, 2)]
    sizes += [tuple(0 if i == empty else 1 for i in range(5)) for empty in range(5)]
    cuda.check_cases(cases, *(dict(zip("bqkdf", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("dtype", [bf16, f16, f64], ids=str)
def test_split_heads(dtype):
    q, kv, bias = (tensor(*s, dtype=dtype) for s in [(1, 13, 2, 8), (1, 21, 2, 8), (13, 21)])
    cuda.check_cases(attend(q, kv, kv, bias, view=lambda ops, x: ops.transpose(x, [0, 2, 1, 3])))


@pytest.mark.parametrize(("queries", "keys"), [(128, 128), (150, 70), (70, 150)])
def test_causal_blocks_are_skipped_and_masked(queries, keys):
    q, kv = tensor(queries, 24, dtype=f16), tensor(keys, 24, dtype=f16)
    cuda.check_cases(attend(q, kv, kv, causal=True))


def test_masks():
    cuda.check_cases(mask_cases())


def test_strided_and_shared_operands():
    x = tensor(9, 9)
    cases = attend(x, x, x, view=reversed_in_memory) + attend(x, x, x, view=P.Ops.swap_last_axes)
    cuda.check_cases(cases + attend(x, tensor(2, 1, 5, 9), tensor(2, 5, 4)))


def test_single_queries_of_heads_that_share_keys():
    q, k, v = tensor(2, 3, 1, 19), tensor(2, 1, "k", 19), tensor(2, 1, "k", 5)
    cases = attend(q, k, v, tensor(3, 1, "k"))[:1] + attend(q, k, v, causal=True)[:1]
    cuda.check_cases(cases, {"k": 40})


@pytest.mark.parametrize("scale", [-0.5, 0.0, 1e9])
def test_unusual_scales(scale):
    def function(ops, *qkv):
        return ops.emit(P.attention, *qkv, **scoring(scale, causal=True))

    cuda.check_cases([Case("scaled", function, [tensor(7, 4)] * 3)])


@pytest.mark.parametrize("dtype", [f32, bf16], ids=str)
def test_a_training_step_stores_no_scores_and_converts_nothing(dtype):
    def backward(ops, *qkv):
        (y,), pullback = vjp(ops, lambda ops, *x: ops.emit(P.attention, *x, **scoring(0.3)), qkv)
        return pullback(ops, [y])

    x = tensor(4096, 64, dtype=dtype)
    launches = list(codegen.schedule_for(cuda.optimized(build(backward, x, x, x))).launches())
    assert [launch.name for launch in launches] == ["attention", *["attention_gradient"] * 2]
    assert max(view.distinct_size for launch in launches for view in launch.writes) == x.size
