"""What mixed precision does to the time and the memory of a training step."""

import importlib
import sys
import time

import child
import measuring
from networks import NAMES
from train_briefly import sorus_step

import sorus
from sorus.diagnostics import timing

HALVES = ["float16", "bfloat16"]


def step_of(name, dtype, threads):
    network = importlib.import_module(f"network_{name}")
    sorus.nn.manual_seed(0)
    model, optimizer, loss = network.with_sorus()
    if dtype == "float16":
        optimizer.loss_scale = sorus.optim.LossScale(1024)
    mixed = loss if dtype == "float32" else sorus.mixed_precision(loss, dtype)
    training = model, optimizer, lambda *arguments: optimizer.scale_loss(mixed(*arguments))
    step, (batch,) = sorus_step(training, int(threads)), network.batches(1)
    return lambda: step(*batch)


def rows(name, options):
    measuring.note(f"Compiling {name}")
    dtypes = ["float32", *HALVES]
    steps = [step_of(name, dtype, options.threads) for dtype in dtypes]
    losses = [[step() for _ in range(3)][-1] for step in steps]
    races = timing.race(steps[0], steps[1:], options.rounds, measuring.note)
    times = [f"{races[0].seconds * 1e3:.0f} ms", *(measuring.ratio(r.speedups) for r in races)]
    for dtype, loss, took in zip(dtypes, losses, times, strict=True):
        cost = measuring.in_new_process("precision.py", "--child", name, dtype, options.threads)
        yield [f"{name}, {dtype}", took, f"{cost.peak_bytes / 2**20:.0f}", f"{loss:.4f}"]


def main():
    parser = measuring.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    options = parser.parse_args()
    measuring.print_setting(options)
    header = ["Training step", "Time, and times float32's", "Peak MiB", "Third loss"]
    measuring.print_table(header, [row for name in options.models for row in rows(name, options)])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        step = step_of(*sys.argv[2:])
        step(), step()
        child.report(time.monotonic())
    else:
        main()
