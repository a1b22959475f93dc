"""One job of `ranks.py`. Each rank has one thread, and rank 0 prints the figures as JSON."""

import json
import os
import sys
import tempfile
import time
import types
from unittest import mock

import child
import network_gpt
import numpy as np
from train_briefly import sorus_step

import sorus
from sorus import nn, parallel
from sorus.mpi import world
from sorus.parallel.steps import Step

_WARM_STEPS = 2


def planned(sizes, figures, distributes=True, **options):
    def spread(layer):
        return lambda *arguments: parallel.distribute(layer(*arguments))

    layers = {name: spread(getattr(nn, name)) for name in ("Linear", "Embedding", "LayerNorm")}
    layers = types.SimpleNamespace(Module=nn.Module, Sequential=nn.Sequential, **layers)
    model, optimizer, loss = network_gpt.with_sorus(sizes, layers if distributes else None)
    figures["weight_bytes"] = sum(x.nbytes for x in model.state_dict().values())

    @parallel.jit(threads=1, **options)
    def step(model, optimizer, tokens, targets):
        value, gradients = sorus.value_and_grad(loss)(model, tokens, targets)
        optimizer.step(model, gradients)
        return value

    def watched(*arguments, fitting=Step._fitting):
        plan, program = fitting(*arguments)
        figures.update(predicted=plan.seconds, predicted_bytes=plan.memory)
        return plan, program

    def call(*batch):
        with mock.patch.object(Step, "_fitting", watched):
            return float(step(model, optimizer, *batch))

    return call


def alone(sizes, figures):
    """Rank 0 does it all, and the others sleep."""
    return sorus_step(network_gpt.with_sorus(sizes), 1) if world.rank() == 0 else lambda *_: 0


def ddp(sizes, figures):
    import torch

    rank, count = world.rank(), world.size()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        meeting = f"file://{world.share(folder)}/meeting"
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=count)
        world.agree("the meeting", "")
    model, optimizer, loss = network_gpt.with_torch(sizes)
    weights = network_gpt.with_sorus(sizes)[0].state_dict()
    model.load_state_dict({name: torch.from_numpy(x) for name, x in weights.items()})
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def step(*batch):
        value = loss(model, *(torch.from_numpy(np.split(x, count)[rank]) for x in batch))
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return sum(world.gather(value.item())) / count

    return step


def main(sizes, rounds, contenders):
    """They take a step each in turn, so that the machine's drift meets them all alike."""
    sizes, steps = network_gpt.Sizes(*sizes), {}
    figures = {name: {"seconds": []} for name in contenders}
    for name, options in contenders.items():
        nn.manual_seed(0)
        kind = {"planned": planned, "alone": alone, "ddp": ddp}[options.pop("kind", "planned")]
        steps[name] = kind(sizes, figures[name], **options)
    for number, batch in enumerate(network_gpt.batches(_WARM_STEPS + rounds, sizes)):
        for name, step in steps.items():
            world.agree("the turn", name)
            start = time.perf_counter()
            figures[name]["loss"] = step(*batch)
            seconds = max(world.gather(time.perf_counter() - start))
            figures[name]["seconds"] += [seconds] * (number >= _WARM_STEPS)
    peak_bytes = max(world.gather(child.peak_bytes()))
    if world.rank() == 0:
        print(json.dumps([figures, peak_bytes]), flush=True)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    main(*json.loads(sys.argv[1]))
