"""Whole training steps of real networks beside PyTorch and torch.compile.

Each file `network_NAME.py` in this folder is one model, and defines:

    LABEL, TOLERANCE  its description, and the relative error that its loss is allowed
    batches(count)    a list of tuples of arrays
    with_sorus()      (model, optimizer, loss), where `loss(model, *batch)` is a number
    with_torch()      the same, with the same names in the model's `state_dict`

Those import their framework themselves, so that a process holds only the one that it measures.
"""

import collections
import importlib
import itertools
import statistics
from pathlib import Path

import measuring
import numpy as np
from step_costs import HEADER, efficiency, kernel_costs
from train_briefly import ENGINES, sorus_step, torch_step

from sorus.diagnostics import timing

NAMES = sorted(p.stem.removeprefix("network_") for p in Path(__file__).parent.glob("network_*.py"))
CHECKED_STEPS = 20
#: The speed wanted, over that of the faster rival.
TARGET = 1.4


def checked_steps(network, threads, rivals):
    """A step for Sorus and each rival, from the same weights, and the worst relative difference of
    their losses over the same batches."""
    ours = network.with_sorus()
    weights = {name: x.copy() for name, x in ours[0].state_dict().items()}
    steps = [sorus_step(ours, threads)]
    steps += [torch_step(network.with_torch(), threads, name, weights) for name in rivals]
    batches = network.batches(CHECKED_STEPS)
    losses = np.array([[step(*batch) for batch in batches] for step in steps])
    error = np.abs(losses[0] / losses[1:] - 1).max()
    if not error <= network.TOLERANCE:
        raise SystemExit(f"{network.LABEL}: the losses differ by {error:.1e}:\n{losses.T}")
    return steps, error


def speed_row(network, options):
    measuring.note(f"Checking {CHECKED_STEPS} steps of {network.LABEL}")
    steps, error = checked_steps(network, options.threads, options.rivals)

    def on_batches(step):
        batches = itertools.cycle(network.batches(CHECKED_STEPS))
        return lambda: step(*next(batches))

    alone = sorus_step(network.with_sorus(), 1)
    costs = kernel_costs(alone, network.batches(1)[0])
    ours, *theirs = map(on_batches, [*steps, alone])
    *races, scaling = timing.race(ours, theirs, options.rounds, measuring.note)
    best = min(races, key=lambda race: race.speedup)
    measuring.record(options, f"Training {network.LABEL.partition(',')[0]}", best.speedups, TARGET)
    ratios = [measuring.ratio(race.speedups) for race in races]
    errors = f"{error:.1e} ({network.TOLERANCE:.0e})"
    shares = efficiency(costs, scaling, options.threads)
    return [network.LABEL, f"{races[0].seconds * 1e3:.0f}", *ratios, *shares, errors]


def cost_row(name, network, options):
    measuring.note(f"Measuring the memory and the first step of {network.LABEL}")
    with measuring.empty_cache():
        cold, warm, rival = (
            measuring.in_new_process("train_briefly.py", name, engine, options.threads)
            for engine in ("Sorus", "Sorus", "PyTorch")
        )
    peaks = [f"{cost.peak_bytes / 2**20:.0f}" for cost in (cold, warm, rival)]
    worse = max(cold.peak_bytes, warm.peak_bytes) / rival.peak_bytes
    firsts = [f"{cost.seconds_to_answer:.1f}" for cost in (cold, warm)]
    return [network.LABEL, *peaks, f"{worse:.2f}", *firsts]


def print_profile(network, threads):
    costs = kernel_costs(sorus_step(network.with_sorus(), threads), network.batches(1)[0])
    alike = collections.defaultdict(list)
    for cost in costs:
        alike[cost.launch.name, cost.flops].append(cost.seconds)
    total, rows = sum(cost.seconds for cost in costs), []
    for (name, flops), times in sorted(alike.items(), key=lambda item: -sum(item[1])):
        if sum(times) >= total / 1000:
            speed = f"{flops / statistics.mean(times) / 1e9:.0f}" if flops else ""
            share = f"{sum(times) / total:.1%}"
            rows.append([name[:60], str(len(times)), f"{sum(times) * 1e3:.1f}", share, speed])
    rows.append(["all", str(len(costs)), f"{total * 1e3:.1f}", "", ""])
    measuring.print_table([network.LABEL, "Launches", "ms", "Share", "GFLOP/s"], rows)


def main():
    parser = measuring.parser(__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--rivals", nargs="+", choices=ENGINES[1:], default=ENGINES[1:])
    parser.add_argument("--only", choices=["speed", "memory", "profile"])
    options = parser.parse_args()
    networks = {name: importlib.import_module(f"network_{name}") for name in options.models}
    measuring.print_setting(options, "torch")
    if options.only in (None, "speed"):
        rows = [speed_row(network, options) for network in networks.values()]
        over = [f"Speed over {rival}'s" for rival in options.rivals]
        measuring.print_table(["Training step", "ms", *over, *HEADER, "Loss error (allowed)"], rows)
    if options.only in (None, "memory"):
        rows = [cost_row(name, network, options) for name, network in networks.items()]
        peaks = ["Sorus, cold, MiB", "Sorus, warm, MiB", "PyTorch, MiB", "Worse ratio"]
        firsts = ["First step, cold, s", "First step, warm, s"]
        measuring.print_table(["New process", *peaks, *firsts], rows)
    if options.only == "profile":
        for network in networks.values():
            print_profile(network, options.threads)


if __name__ == "__main__":
    main()
