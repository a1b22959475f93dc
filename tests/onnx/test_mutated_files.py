"""A mutated file gives a result or a SorusError. tools/fuzz_onnx.py tries many more."""

import collections
import signal

import numpy as np
import pytest
from support.fuzzing.judging import FAILED, INTERRUPTED, MACHINE_BYTES, RAN, REFUSED, Judge
from support.fuzzing.mutation import Mutant, mutant
from support.fuzzing.seeds import node_families, written_families
from support.onnx_models import ENGINES, model, node, normal, parsed, single
from support.workers import Worker, WorkerLost


@pytest.fixture(scope="module")
def judge():
    with Judge() as worker:
        yield worker


def verdict_on(judge, model, **feed):
    return judge.verdict(0, Mutant("", model.SerializeToString(), feed))


def test_mutated_files(judge):
    families, statuses = node_families() + 4 * written_families(), collections.Counter()
    for number in range(40):
        file = mutant(number, families)
        verdict = judge.verdict(number, file)
        assert verdict.status != FAILED, f"{number} ({file.story}): {verdict.detail}"
        statuses[verdict.status] += 1
    assert min(statuses[RAN], statuses[REFUSED]) >= 8


def test_the_written_seeds_are_valid():
    for (seed,) in written_families():
        feed = {info.name: seed.feed[info.name] for info in seed.model.graph.input}
        assert ENGINES["reference"](seed.model)(feed), seed.name


def test_a_model_that_asks_too_much_is_no_fault(judge):
    huge = single("ConstantOfShape", {}, {"shape": [MACHINE_BYTES]})
    assert "out of memory" in verdict_on(judge, huge).detail
    endless = parsed("""g (float x, bool go) => (float y) {
        y = Loop("", go, x) <body = b (int64 i, bool c, float s) => (c, t) { t = Cos(s) }>
    }""")
    assert verdict_on(judge, endless, go=np.array(True)).status == INTERRUPTED


def test_folding_constants_takes_little_memory(judge):
    doubling = [node("Concat", f"v{i} v{i}", f"v{i + 1}", axis=0) for i in range(40)]
    image, far = normal(1, 1, 3, 3), {"pads": [19_999] * 4, "strides": [20_000] * 2}
    for hungry in (
        model(doubling, {}, "v40", {"v0": normal(4)}),
        single("MaxPool", {}, {"x": image}, kernel_shape=[20_000] * 2, **far),
        single("Conv", {}, {"x": image, "w": image}, **far),
    ):
        verdict = verdict_on(judge, hungry)
        assert (verdict.status, verdict.kind) == (REFUSED, "ExecutionError"), verdict.detail
    empty = single("Softmax", {}, {"x": np.zeros((1 << 40, 0), np.float32)})
    assert verdict_on(judge, empty).status == RAN


@pytest.mark.parametrize(
    ("function", "arguments", "kind"),
    [
        (signal.raise_signal, [signal.SIGSEGV], "crash"),
        (sum, [range(1 << 60)], "hang"),
        (bytes.ljust, [b"", 200 << 20], "runaway memory"),
    ],
)
def test_faults_are_noticed(function, arguments, kind):
    with Worker(function, seconds=0.5, most_growth=50 << 20) as worker:
        with pytest.raises(WorkerLost, match=kind):
            worker.call(*arguments)
