"""Plan a 48-layer transformer for 64 devices, beside two splits that people write by hand.

    python benchmarks/planning.py [--layers N] [--memory-limit SIZE]

The time that planning takes is measured. Every other figure is the planner's own prediction, for
the invented cluster of examples/cluster.toml. A split by hand is given as hints, so the planner
still picks the best of whatever it leaves open.
"""

import argparse
import pathlib
import time

import network_gpt

import sorus
from sorus import parallel
from sorus.cli.text import duration, size, table
from sorus.parallel import arrays, steps
from sorus.sharding import cluster_file
from sorus.sharding.planner import Planner
from sorus.sharding.request import Request
from sorus.sharding.units import parse_bytes

CLUSTER = pathlib.Path(__file__).parents[1] / "examples" / "cluster.toml"


def by_hand(devices, per_host):
    """A mesh and hints for each split."""
    megatron = {"*": (None, ...), "tokens": (0, None), "targets": (0, None)}
    for layer, axis in ("qkv", 0), ("merge", 1), ("up", 0), ("down", 1):
        megatron[f"*.{layer}.weight*"] = None, axis
    return {
        "data parallel": (None, {"*": None, "tokens": 0, "targets": 0}),
        "Megatron": ((devices // per_host, per_host), megatron),
    }


def traced(sizes):
    """The module of a step, and its distributed inputs. No weight is ever in memory."""

    def step(model, optimizer, tokens, targets):
        value, gradients = sorus.value_and_grad(loss)(model, tokens, targets)
        optimizer.step(model, gradients)
        return value

    with arrays.without_elements(), steps.intercepting():
        model, optimizer, loss = network_gpt.with_sorus(sizes)
        parallel.distribute((model, optimizer))
        try:
            parallel.jit(step)(model, optimizer, *network_gpt.batches(1, sizes)[0])
        except steps.Intercepted as call:
            return call.step.module, call.distributed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--memory-limit", help="by default, the cluster's")
    options = parser.parse_args()
    cluster = cluster_file.read(CLUSTER)
    limit = parse_bytes(options.memory_limit) if options.memory_limit else cluster.memory
    sizes = network_gpt.Sizes(options.layers, 2048, 16, 1024, 128, 50304)
    start = time.perf_counter()
    module, distributed = traced(sizes)
    tracing = time.perf_counter() - start
    rows = [["split", "mesh", "predicted step", "predicted memory", "fits", "tracing and planning"]]
    splits = {"automatic": (None, None), **by_hand(cluster.devices, cluster.devices_per_host)}
    for name, (mesh, hints) in splits.items():
        start = time.perf_counter()
        plan = Planner(module, distributed, cluster, Request.of(mesh, 1, None, hints)).plan(limit)
        taken = duration(tracing + time.perf_counter() - start)
        fits = "yes" if plan.memory <= limit else "no"
        rows.append([name, str(plan.mesh), duration(plan.seconds), size(plan.memory), fits, taken])
    print(f"{sizes}, on {cluster.devices} devices of {size(limit)}. Tracing: {duration(tracing)}")
    table(rows, right={2, 3, 5})


if __name__ == "__main__":
    main()
