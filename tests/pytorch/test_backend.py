"""How `torch.compile` calls a program: memory, state, threads and errors."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.pytorch import check, compiled, randn
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import sorus
from sorus import loading
from sorus.torch_backend.calling import CompiledGraph


@pytest.fixture
def programs(monkeypatch):
    """Each program that is loaded."""
    found, load = [], loading.load_traced
    monkeypatch.setattr(loading, "load_traced", lambda *x: found.append(load(*x)) or found[-1])
    return found


def kernels(program):
    return {name for launch in program.interface.launches for name in launch.name.split("+")}


def refusal(function, *inputs, **options):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed) as caught:
        compiled(function, **options)(*inputs)
    assert isinstance(caught.value.inner_exception, sorus.SorusError)
    return str(caught.value.inner_exception)


def test_no_tensor_is_copied_and_strides_are_pytorchs(monkeypatch):
    def function(images, window, repeated, unaligned):
        doubled = images * 2
        return doubled, doubled[:, 1:], window.t(), window + repeated, unaligned + 1

    monkeypatch.delattr(CompiledGraph, "_run_on_copies")
    inputs = (
        randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        randn(6, 9)[1:4, 2::2],
        randn(4).expand(3, 4),
        torch.frombuffer(bytearray(range(1, 162)), dtype=torch.float32, offset=1),
    )
    found = compiled(function)(*inputs)
    assert_close(found, function(*inputs), check_stride=True)
    assert found[1].data_ptr() == found[0][:, 1:].data_ptr()
    assert found[2].data_ptr() == inputs[1].data_ptr()
    inputs[0].resize_(1000)


def test_writes_reach_the_callers_tensors():
    def function(row, column, spaced):
        row.mul_(column)
        spaced.add_(row.sum())
        return row + 0

    ours, theirs = ((randn(4, 4), randn(8)) for _ in range(2))
    found, expected = (
        f(x[1, 1:], x[:3, 0], y[::2])
        for f, (x, y) in ((compiled(function), ours), (function, theirs))
    )
    assert_close((found, ours), (expected, theirs))
    assert found.data_ptr() != ours[0][1, 1:].data_ptr()


def test_training_follows_eager():
    torch.manual_seed(0)
    eager = nn.Sequential(
        nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.GELU(), nn.Linear(5, 3)
    )
    ours, x, labels = copy.deepcopy(eager), randn(6, 4), torch.arange(6) % 3
    for model, forward in (eager, eager), (ours, compiled(ours)):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=True)
        step = optimizer.step if model is eager else torch.compile(optimizer.step, backend="sorus")
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(forward(x), labels).backward()
            step()
    assert_close(ours.state_dict(), eager.state_dict())


def test_attention_stays_whole_in_both_directions(programs):
    def function(q, k, mask):
        return {"y": F.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True)}

    mask = torch.ones(3, 5, dtype=torch.bool).tril(-1)
    check(function, (randn(1, 4, 3, 8, grad=True), randn(1, 2, 5, 8, grad=True), mask))
    forward, backward = map(kernels, programs)
    assert "attention" in forward
    assert "attention_gradient" in backward
    assert not {"matmul", "exp"} & (forward | backward)


def test_draws_follow_the_seed_and_checkpoints_repeat_them():
    def function(x):
        _, rows = torch.while_loop(
            lambda i, rows: i < 2,
            lambda i, rows: (i + 1, torch.stack([rows[1], torch.rand(8)])),
            (0, torch.zeros(2, 8)),
        )
        return checkpoint(lambda x: F.dropout(x * 3, 0.25), x, use_reentrant=False), rows

    native, x = compiled(function), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    (first, rows), (second, _) = native(x), native(x)
    torch.manual_seed(1)
    assert torch.equal(native(x)[0], first)
    assert not torch.equal(first, second)
    assert len(set(rows.flatten().tolist())) == 16
    assert set(first.tolist()) == {0, 4}
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


@torch.no_grad()
def test_frozen_parameters_are_packed_once_and_never_stale(programs):
    first, second, x = nn.Linear(40, 40), nn.Linear(40, 40), randn(9, 40)
    native = compiled(lambda model, x: model(x), options={"freeze": True})
    for model in first, second, first:
        assert_close(native(model, x), model(x))
    assert [len(program.interface.inputs) for program in programs] == [1, 1]
    first.weight.mul_(2)
    assert_close(native(first, x), first(x))


def test_the_thread_count_is_read_at_each_call(monkeypatch):
    asked, native, x = [], compiled(lambda x: x * 2), randn(3)
    native(x)
    monkeypatch.setattr(loading, "thread_count", lambda count: asked.append(count) or 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 77)
    assert_close(native(x), x * 2)
    assert asked == [77]


def test_bad_data_names_the_line():
    def function(table, indices, divisor):
        rows = F.embedding(indices, table)
        return rows, indices // divisor

    native = compiled(function)
    for index, divisor, kind, line in [
        (3, 1, IndexError, "F.embedding"),
        (-1, 1, IndexError, "F.embedding"),
        (1, 0, ZeroDivisionError, "// divisor"),
    ]:
        with pytest.raises(kind, match=f"test_backend.py, line .*{line}"):
            native(randn(3, 2), torch.tensor([0, index]), torch.tensor(divisor))


def test_an_absolute_offset_is_checked():
    native, x = compiled(lambda x: x.as_strided((2,), (1,), 3) * 2), torch.arange(8.0)
    assert native(x[:6]).tolist() == [6, 8]
    with pytest.raises(sorus.SorusError, match="offset 0"):
        native(x[2:])


def test_refusals():
    x = randn(2, 2)
    message = refusal(lambda x: x.lgamma() + x.erfinv(), x)
    assert "aten::lgamma" in message
    assert "aten::erfinv" in message
    assert "device meta" in refusal(lambda x: x + 1, x.to("meta"))
    assert "complex64" in refusal(lambda x: x + 1, x.cfloat())
    assert "freeze" in refusal(lambda x: x + 1, x, options={"froze": True})
