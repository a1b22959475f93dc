"""The example in which C goes on training the digits network."""

import copy
import platform
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.toolchains import toolchain

import sorus
from sorus import nn

EXAMPLES = Path(__file__).parents[2] / "examples"
BATCH, TRAINED, EPOCHS = 16, 96, 2


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return runpy.run_path(str(EXAMPLES / "fine_tune_digits.py"))


@pytest.fixture(scope="module")
def in_process(example):
    """The state at first, the samples, each line that C should print, and the state at the end."""
    digits = example["train_digits"]
    images, labels = digits.digits(sorus.random.Generator(0))[1]
    samples = example["samples"](images[:150], labels[:150])
    nn.manual_seed(0)
    features, head, optimizer = example["for_the_device"](digits.network())
    start = copy.deepcopy((features, head, optimizer))
    step, evaluate = sorus.jit(example["step"]), sorus.jit(example["evaluate"])

    def batch(rows):
        return samples["image"][rows].copy(), samples["label"][rows].copy()

    lines = [evaluate(features, head, *batch(slice(TRAINED, None)))]
    for epoch in range(EPOCHS):
        optimizer.lr = 0.01 / (1 + 0.25 * epoch)
        for first in range(0, TRAINED, BATCH):
            lines.append(step(features, head, optimizer, *batch(slice(first, first + BATCH))))
        lines.append(evaluate(features, head, *batch(slice(TRAINED, None))))
    assert lines[-1] > lines[0] + 0.2
    return start, samples, lines, head


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_c_follows_the_losses_and_resumes(example, in_process, architecture, tmp_path):
    tools, (start, samples, expected, trained) = toolchain(architecture), in_process
    is_native = architecture == platform.machine()
    example["export"](*start, tmp_path, None if is_native else tools.triple)
    samples.tofile(tmp_path / "samples.bin")
    sources = EXAMPLES / "fine_tune_digits.c", tmp_path / "digits.o"
    program = tools.link(tmp_path / "tune", "-Wall", "-Wextra", f"-I{tmp_path}", *sources)

    def printed(state, epochs):
        files = (tmp_path / name for name in ("digits.weights", "samples.bin", state))
        lines = tools.run(program, *files, epochs, check=True).stdout.splitlines()
        return [float(line.split()[1]) for line in lines]

    first, rest = printed("state", 1), printed("state", EPOCHS)
    assert rest[0] == first[-1]
    np.testing.assert_allclose(first + rest[1:], expected, rtol=1e-4, atol=1e-4)
    if is_native:
        assert printed("unbroken", EPOCHS) == first + rest[1:]
        assert (tmp_path / "unbroken").read_bytes() == (tmp_path / "state").read_bytes()

    features, head, optimizer = copy.deepcopy(start)
    tree = {"features": features, "head": head, "optimizer": optimizer}
    sorus.load_checkpoint(tmp_path / "state", tree)
    assert (optimizer.steps, optimizer.lr) == (EPOCHS * TRAINED // BATCH // 2, 0.01 / 1.25)
    np.testing.assert_allclose(head[-1][-1].weight, trained[-1][-1].weight, atol=1e-3)
    assert "features" not in (tmp_path / "digits.h").read_text()
