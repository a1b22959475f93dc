"""`parallel.jit` on real ranks, and `sorus plan`."""

import json
import re
import runpy

import numpy as np
import pytest
from parallel.step_scenarios import EXAMPLE, on_four, on_two
from support.mpi import launch, needs_mpi, on_ranks
from typer.testing import CliRunner

import sorus
from sorus import nn, optim, parallel
from sorus.cli import app


@pytest.fixture(scope="module")
def last_loss():
    """The example's, from `sorus.jit` on plain arrays."""
    example = runpy.run_path(str(EXAMPLE))
    nn.manual_seed(0)
    model, rng = parallel.gather(example["Transformer"]()), np.random.default_rng(0)
    optimizer = optim.AdamW(model, lr=3e-3, max_grad_norm=1.0)
    step = sorus.jit(example["train_step"])
    losses = [step(model, optimizer, *example["batch"](rng)) for _ in range(40)]
    assert losses[-1] < losses[0] / 4
    return pytest.approx(losses[-1], abs=1e-4)


@needs_mpi
def test_real_ranks_agree_with_one_device(last_loss, tmp_path):
    for count, scenarios in (4, on_four), (2, on_two):
        output = on_ranks(count, scenarios, str(tmp_path / "state"), timeout=600)
        assert json.loads(re.search("losses (.*)", output)[1]) == [last_loss] * 2
    assert float(launch(2, EXAMPLE, "--stages", 2, timeout=300).stdout.split()[-1]) == last_loss


def test_one_rank_needs_no_launcher(last_loss):
    assert list(runpy.run_path(str(EXAMPLE))["train"]())[-1] == last_loss


def plan(*arguments):
    return CliRunner().invoke(app, ["plan", *map(str, arguments)])


def test_plan_for_a_cluster_that_is_not_at_hand():
    cluster = EXAMPLE.with_name("cluster.toml")
    result = plan("--cluster", cluster, "--devices", 4, EXAMPLE, "--", "--stages", 2)
    assert result.exit_code == 0, result.output
    assert result.stdout.startswith("4 devices: 2 stages, each a mesh of 2, in 8 micro-batches")
    assert re.search(r"model.head.weight +1 +f32\[50, 64\] +1 ", result.stdout)
    assert re.search(r"\n2-3( +[\d.]+ ms){3} +[\d.]+ [KM]iB\n", result.stdout)
    assert re.search(r"stage 1 .*0>+0<+1>+1<+2>", result.stdout)


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        (None, [], "there is no script"),
        ("print(1)", [], "ended without calling a function from sorus.parallel.jit"),
        (
            "import numpy, sorus; sorus.parallel.jit(numpy.sum)(numpy.ones(1000))",
            ["--memory-limit", "1 kB"],
            "the smallest workable limit is 8,0",
        ),
    ],
)
def test_plan_says_what_is_wrong(script, options, message, tmp_path):
    if script:
        (tmp_path / "train.py").write_text(script)
    result = plan("--cluster", EXAMPLE.with_name("cluster.toml"), *options, tmp_path / "train.py")
    assert result.exit_code == 1
    assert message in result.stderr
