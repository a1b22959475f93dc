"""Collectives on real ranks, how a job fails, and a job of one rank."""

import os
from pathlib import Path

import numpy as np
import pytest
from support.mpi import launch, needs_mpi

import sorus
from sorus import nn, parallel
from sorus.executable import limits
from sorus.mpi import launcher


@needs_mpi
def test_on_three_ranks():
    """The scenarios are in the two modules beside this one."""
    script = "import native_scenarios as a, public_scenarios as b; a.main(); b.main()"
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); {script}"
    assert launch(3, "-c", script, timeout=300).stdout.count("passed") == 6


#: What rank 1 does, what rank 0 does, and what the job must say.
ENDINGS = {
    "raises at once": ("1 / 0", "parallel.rank()", "rank 1 raised ZeroDivisionError"),
    "raises later": (
        "parallel.all_reduce(1); [][0]",
        "parallel.all_reduce(1); parallel.all_reduce(1)",
        "rank 1 raised IndexError",
    ),
    "exits at once": ("sys.exit()", "parallel.all_reduce(1)", "rank 1 has exited"),
    "exits without sending": ("sys.exit(3)", "parallel.receive(1, 2, 'f4')", "rank 1 has exited"),
    "exits before a group is made": (
        "pass",
        "parallel.all_reduce(1, group=[1, 0])",
        "rank 1 has exited",
    ),
    "never receives": ("pass", "parallel.send(1, 1)", "to rank 1 with the tag 0, which was never"),
    "is killed": (
        "parallel.all_reduce(1); os.kill(os.getpid(), 9)",
        "parallel.all_reduce(1); parallel.all_reduce(1)",
        "rank 1 has died",
    ),
}


@needs_mpi
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_rank_that_ends_early_ends_the_job(ending):
    odd, even, message = ENDINGS[ending]
    lines = ["import os, sys", "from sorus import parallel", "if os.environ['PMI_RANK'] == '1':"]
    job = launch(2, "-c", "\n".join([*lines, f" {odd}", "else:", f" {even}"]), check=False)
    assert job.returncode and message in job.stdout, job.stdout


def test_alone_a_process_is_a_job_of_one_rank():
    x = np.arange(12.0).reshape(4, 3)
    assert (parallel.rank(), parallel.size(), parallel.all_reduce(2.5)) == (0, 1, 2.5)
    for collective in parallel.all_gather, parallel.all_to_all:
        assert (y := collective(x)) is not x and np.array_equal(y, x)
    ours, plain = (kind(3, dtype=x.dtype) for kind in (nn.SyncBatchNorm, nn.BatchNorm1d))
    np.testing.assert_allclose(ours(x), plain(x))
    np.testing.assert_allclose(ours.eval()(x), plain.eval()(x))
    with pytest.raises(ValueError, match="more than one value"):
        ours.train()(x[:1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: parallel.all_reduce(x, "mean"), "op must be 'sum' or"),
        (lambda x: parallel.all_reduce({"a": x, "b": "text"}), r"x\['b'\] is a str"),
        (lambda x: parallel.all_reduce(x, group=[0, 0]), "names a rank twice"),
        (lambda x: parallel.all_reduce(x, group=[]), "rank 0 is not in the group"),
        (lambda x: parallel.broadcast(x, root=1), "below the job's size of 1"),
        (lambda x: parallel.all_gather(x, axis=1), "axis 1"),
        (lambda x: parallel.send(x, 0, tag=1 << 14), "tag must be below"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(sorus.SorusError, match=message):
        call(np.ones(3))


def test_an_export_cannot_communicate(tmp_path):
    with pytest.raises(sorus.SorusError, match="can't communicate"):
        sorus.export(lambda x: parallel.send(x, 0) or x, (np.ones(3),), tmp_path, name="step")


@pytest.mark.parametrize(("bound_to", "share"), [(16, 4), (8, 4), (2, 2)])
def test_ranks_on_a_host_share_its_cores(monkeypatch, bound_to, share):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16 if pid else bound_to)))
    monkeypatch.setattr(limits, "_cgroup_folders", lambda controller: ())
    monkeypatch.setenv("PMIX_RANK", "0")
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2),3")
    assert (launcher.ranks_on_host(), limits.available_cpus()) == (4, share)
