"""The passes that merge and move collectives, with ranks as threads."""

import threading

import pytest
from support.collectives import PAIR, inputs_for, random_module
from support.ir import assert_same, build, op_counts, op_names, tensor
from support.ranks import on_threads

from sorus import compiler
from sorus import primitives as P
from sorus.backends import reference
from sorus.backends.cpu import codegen
from sorus.ir.verifier import verify
from sorus.native.llvm import host_target
from sorus.passes.buckets import BUCKET_BYTES, merge_into_buckets
from sorus.passes.overlap import BYTES_IN_FLIGHT, typical_bytes
from sorus.schedule import arena


def total(ops, x):
    return ops.emit(P.all_reduce, x, op="sum", group=PAIR)


def merged(modules):
    told, barrier = {}, threading.Barrier(len(modules))

    def merge(rank):
        def gather(value):
            told[rank] = value
            barrier.wait(60)
            return [told[other] for other in range(len(modules))]

        merge_into_buckets(modules[rank], gather)
        verify(modules[rank])

    on_threads(len(modules), merge)
    return modules


def transfers(module):
    return [typical_bytes(node.output) for node in module.walk() if node.op is P.all_reduce]


def training_step(layers, width, rows=8):
    """Each gradient is summed over the ranks and applied at once, as a planned step does."""

    def step(ops, x, *parameters):
        new = []
        for w, b in zip(parameters[::2], parameters[1::2], strict=True):
            dw, db = ops.matmul(ops.swap_last_axes(x), x), ops.emit(P.reduce_sum, x, axes=(0,))
            x = ops.apply(P.tanh, ops.matmul(x, w))
            new += [ops.apply(P.sub, p, total(ops, g)) for p, g in [(w, dw), (b, db)]]
        return new

    module = build(step, tensor(rows, width), *[tensor(width, width), tensor(1, width)] * layers)
    module.overwrites = {output: output + 1 for output in range(2 * layers)}
    return module


def test_buckets_are_bounded_and_leave_large_tensors_alone():
    small, _ = merged([training_step(40, 250, rows) for rows in (8, 0)])
    assert len(transfers(small)) == 3 and max(transfers(small)) <= BUCKET_BYTES
    large, _ = merged([training_step(3, 512, rows) for rows in (8, 7)])
    assert transfers(large) == [1 << 20] * 3 + [3 * 4 * 512]


@pytest.mark.parametrize("seed", range(4))
def test_members_that_differ_still_send_the_same(seed):
    def run(rank):
        return reference.run(modules[rank], inputs_for(rank))

    modules = [random_module(seed, rank) for rank in PAIR]
    expected, before = on_threads(2, run), len(transfers(modules[0]))
    for module in merged(modules):
        compiler.optimize(module)
    assert transfers(modules[0]) == transfers(modules[1])
    assert len(transfers(modules[0])) < before
    for results, wanted in zip(on_threads(2, run), expected, strict=True):
        for actual, each in zip(results, wanted, strict=True):
            assert_same(actual, each, exact=False)


@pytest.mark.parametrize("width", [512, 2048])
def test_transfers_overlap_with_products_in_bounded_memory(width):
    module, layers, nbytes = training_step(16, width), 16, 4 * width * width
    compiler.optimize(module)
    schedule = codegen.schedule_for(module, host_target())
    started, products = {}, 0
    for step in schedule.launches():
        products += "matmul" in step.name
        if step.name == "all_reduce" and step.writes[0].size > width:
            started[step.writes[0]] = products
        elif step.name.startswith("wait") and step.writes[0] in started and products < layers:
            assert started[step.writes[0]] < products
        # Gradients are summed in place, and so are the updates.
        assert step.name != "copy"
    assert len(started) == layers
    slots = [slot for stage in arena.plan(schedule.main.body) for slot in stage.slots]
    assert sum(slot.typical_bytes for slot in slots) < max(BYTES_IN_FLIGHT, nbytes) + 2.2 * nbytes


def test_one_gather_is_started_ahead():
    def forward(ops, x, *shards):
        for shard in shards:
            w = ops.emit(P.all_gather, shard, axis=0, sizes=(4, 4), group=PAIR, member=0)
            x = ops.matmul(x, w)
        return x

    module = build(forward, tensor(2, 8), *[tensor(4, 8)] * 4)
    compiler.optimize(module)
    layer = ["all_gather", "wait", "matmul"]
    names = [name for name in op_names(module) if name != "fused"]
    assert names == ["all_gather", *layer * 3, "wait", "matmul"]


def test_a_group_of_one_needs_no_transfer():
    module = build(lambda ops, x: ops.emit(P.all_reduce, x, op="max", group=(3,)), tensor(2))
    compiler.optimize(module)
    assert not op_counts(module)
