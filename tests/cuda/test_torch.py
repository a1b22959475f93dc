"""PyTorch's tensors on the device. Without a GPU, the interpreter takes CPU tensors for those."""

import weakref

import numpy as np
import pytest
import torch
from support import cuda
from support.pytorch import check, compiled, randn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import sorus
from sorus.errors import InputError, UnsupportedError
from sorus.frontends.torch.compiled import import_graph
from sorus.torch_backend import gpu

PLACE = "cuda" if cuda.ON_GPU else "cpu"


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    if not cuda.ON_GPU:
        monkeypatch.setattr(gpu, "is_on_gpu", lambda x: True)
    with cuda.as_cuda() as loaded:
        yield loaded


def given(*shape, grad=False):
    return randn(*shape).to(PLACE).requires_grad_(grad)


def test_values_and_gradients_with_attention_kept_whole(kernels):
    def function(q, k, mask):
        heads = functional.scaled_dot_product_attention(q, k, k * 2, attn_mask=mask, scale=0.4)
        return {"heads": heads.transpose(1, 2), "sum": heads.sum()}

    mask = torch.ones(3, 5, dtype=torch.bool, device=PLACE).tril(1)
    check(function, (given(1, 2, 3, 8, grad=True), given(1, 2, 5, 8, grad=True), mask))
    assert any("tl.dot" in kernel.text and "exp" in kernel.text for kernel in kernels)


def test_writes_reach_tensors_that_are_not_aligned():
    def function(x, y):
        x.add_(y)
        return x.bfloat16()

    whole = given(9)
    expected = whole.clone()
    result = compiled(function)(whole[1:5], whole[5:])
    torch.testing.assert_close([result, whole], [function(expected[1:5], expected[5:]), expected])


def test_a_graph_of_cuda_tensors_is_imported(monkeypatch):
    monkeypatch.undo()
    with FakeTensorMode():
        x, far, step = (torch.empty(3, device=place) for place in ("cuda:1", "cuda:0", "cpu"))
        graph = make_fx(lambda x, step: (x.neg(), step.neg()))(x, step)
        with pytest.raises(UnsupportedError, match="uses cuda:0 and cuda:1"):
            gpu.gpu_of(make_fx(lambda x, y: (x.neg(), y.neg()))(x, far))
    assert gpu.gpu_of(graph) == torch.device("cuda:1")
    _, plan = import_graph(graph)
    assert plan.on_cpu == [plan.outputs[1].source]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int16, torch.float64])
def test_dlpack_shares_memory_both_ways_and_lets_go(dtype):
    x = (given(2, 3) > 0).to(dtype)
    ours = sorus.cuda.from_dlpack(x)
    np.testing.assert_array_equal(ours.numpy().astype(float), x.double().cpu())
    ours[...] = 1
    assert x.all() and torch.from_dlpack(ours).data_ptr() == x.data_ptr()
    own = ours.copy()
    theirs, alive = torch.from_dlpack(own), weakref.ref(own._memory)
    del own
    assert alive() and theirs.dtype == dtype and theirs.all()
    del theirs
    assert not alive()


def test_dlpack_refuses_what_kernels_cannot_take():
    x = given(4, 4)
    for wrong, message in [
        (x.T, "not row-major"),
        (x.cfloat(), "lacks the dtype"),
        (x.clone().requires_grad_(), "detach"),
        ([1.0], "needs a tensor"),
    ]:
        with pytest.raises(InputError, match=message):
            sorus.cuda.from_dlpack(wrong)
    with pytest.raises(InputError, match="use from_dlpack"):
        sorus.cuda.to_device({"w": x})
    with pytest.raises(InputError, match="overlap"):
        add = sorus.jit(lambda a, b: np.add(a, b, out=a), device="cuda")
        add(sorus.cuda.from_dlpack(x[:2]), sorus.cuda.from_dlpack(x[1:3]))
