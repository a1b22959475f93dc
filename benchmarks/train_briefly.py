"""Training steps for each engine. As a script, it takes a few in a process of their own."""

import importlib
import sys
import time

import child

ENGINES = ["Sorus", "PyTorch", "torch.compile"]
#: An arena or an optimizer may take a second step to reach its final size.
_STEPS = 4


def sorus_step(training, threads, device="cpu"):
    import sorus

    model, optimizer, loss = training

    @sorus.jit(threads=threads, device=device)
    def step(model, optimizer, *batch):
        value, gradients = sorus.value_and_grad(loss)(model, *batch)
        optimizer.step(model, gradients)
        return value

    return lambda *batch: float(step(model, optimizer, *batch))


def torch_step(training, threads, engine, weights=None):
    import torch

    torch.set_num_threads(threads)
    model, optimizer, loss = training
    if weights is not None:
        given = {name: torch.from_numpy(x) for name, x in weights.items()}
        # Counters of batches are no weights, and have no twin in Sorus.
        assert not model.load_state_dict(given, strict=False).unexpected_keys
    if engine == "torch.compile":
        loss = torch.compile(loss)

    def step(*batch):
        value = loss(model, *map(torch.from_numpy, batch))
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return value.item()

    return step


def main(name, engine, threads):
    network = importlib.import_module(f"network_{name}")
    if engine == "Sorus":
        step = sorus_step(network.with_sorus(), int(threads))
    else:
        step = torch_step(network.with_torch(), int(threads), engine)
    first, *rest = network.batches(_STEPS)
    step(*first)
    answered_at = time.monotonic()
    for batch in rest:
        step(*batch)
    child.report(answered_at)


if __name__ == "__main__":
    main(*sys.argv[1:])
