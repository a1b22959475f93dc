"""One job of `ranks.py`. Each rank has one thread, and rank 0 prints the figures as JSON."""

import json
import os
import pathlib
import re
import statistics
import sys
import time
import types
from unittest import mock

import network_gpt
import numpy as np

_WARM_STEPS, _TIMED_STEPS = 2, 5


def timed(step, sizes):
    """The usual seconds of a step, and the last loss."""
    seconds = []
    for batch in network_gpt.batches(_WARM_STEPS + _TIMED_STEPS, sizes):
        start = time.perf_counter()
        loss = step(*batch)
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds[_WARM_STEPS:]), "loss": float(loss)}


def with_sorus(sizes, distributes=True, **options):
    import sorus
    from sorus import nn, parallel
    from sorus.mpi import world
    from sorus.parallel.steps import Step

    def spread(layer):
        return lambda *arguments: parallel.distribute(layer(*arguments))

    layers = {name: spread(getattr(nn, name)) for name in ("Linear", "Embedding", "LayerNorm")}
    layers = types.SimpleNamespace(Module=nn.Module, Sequential=nn.Sequential, **layers)
    model, optimizer, loss = network_gpt.with_sorus(sizes, layers if distributes else None)

    @parallel.jit(threads=1, **options)
    def step(model, optimizer, tokens, targets):
        value, gradients = sorus.value_and_grad(loss)(model, tokens, targets)
        optimizer.step(model, gradients)
        return value

    figures, fitting = {}, Step._fitting

    def watched(*arguments):
        plan, program = fitting(*arguments)
        figures.update(predicted=plan.seconds, predicted_bytes=plan.memory, mesh=plan.mesh)
        return plan, program

    with mock.patch.object(Step, "_fitting", watched):
        figures |= timed(lambda *batch: step(model, optimizer, *batch), sizes)
    peak = re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())
    figures["peak_bytes"] = max(world.gather(int(peak[1]) * 1024))
    figures["weight_bytes"] = sum(x.nbytes for x in model.state_dict().values())
    return figures if parallel.rank() == 0 else None


def with_ddp(sizes, meeting_file):
    import torch

    rank, count = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{meeting_file}", rank=rank, world_size=count
    )
    model, optimizer, loss = network_gpt.with_torch(sizes)
    with mock.patch.dict(os.environ):
        del os.environ["PMI_RANK"]  # Sorus only makes the first weights here, and joins no job.
        weights = network_gpt.with_sorus(sizes)[0].state_dict()
    model.load_state_dict({name: torch.from_numpy(x) for name, x in weights.items()})
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def step(*batch):
        value = loss(model, *(torch.from_numpy(np.split(x, count)[rank]) for x in batch))
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return value.item()

    figures = timed(step, sizes)
    torch.distributed.all_reduce(total := torch.tensor(figures["loss"]))
    torch.distributed.destroy_process_group()
    return figures | {"loss": total.item() / count} if rank == 0 else None


if __name__ == "__main__":
    engine, sizes, options = json.loads(sys.argv[1])
    if figures := {"Sorus": with_sorus, "DDP": with_ddp}[engine](
        network_gpt.Sizes(*sizes), **options
    ):
        print(json.dumps(figures))
