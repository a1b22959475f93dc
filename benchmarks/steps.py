"""SGD steps of small models beside JAX, PyTorch and torch.compile, and the cost of a call."""

import argparse
import itertools
import os
import subprocess
import sys
import time

import measuring
import numpy as np

import sorus
from sorus.diagnostics import timing

RATE = 0.01


def mlp_loss(xp, p, x, y):
    for i in range(len(p) // 2 - 1):
        x = xp.tanh(x @ p[f"w{i}"] + p[f"b{i}"])
    return xp.mean((x @ p[f"w{i + 1}"] + p[f"b{i + 1}"] - y) ** 2)


def cell(xp, p, h, x):
    gate = 1 / (1 + xp.exp(-(x @ p["gate_x"] + h @ p["gate_h"])))
    return (1 - gate) * h + gate * xp.tanh(x @ p["new_x"] + h @ p["new_h"])


def rnn_loss(xp, p, xs, y):
    h = xp.zeros_like(y)
    for x in xs:
        h = cell(xp, p, h, x)
    return xp.mean((h - y) ** 2)


def rnn_loss_with_scan(xp, p, xs, y):
    from jax import lax

    h, _ = lax.scan(lambda h, x: (cell(xp, p, h, x), None), xp.zeros_like(y), xs)
    return xp.mean((h - y) ** 2)


def _normal(*shape, scale=1.0, random=np.random.default_rng(0)):  # noqa: B008
    return random.normal(0, scale, shape).astype(np.float32)


def mlp(batch, *widths):
    p = {}
    for i, (rows, columns) in enumerate(itertools.pairwise(widths)):
        p |= {
            f"w{i}": _normal(rows, columns, scale=rows**-0.5),
            f"b{i}": _normal(columns, scale=0.1),
        }
    return mlp_loss, p, _normal(batch, widths[0]), _normal(batch, widths[-1])


def rnn(steps, batch=8, inputs=32, hidden=64):
    rows = {"gate_x": inputs, "gate_h": hidden, "new_x": inputs, "new_h": hidden}
    p = {name: _normal(n, hidden, scale=n**-0.5) for name, n in rows.items()}
    return rnn_loss, p, _normal(steps, batch, inputs), _normal(batch, hidden)


MODELS = {
    "mlp-small": lambda: mlp(32, 32, 64, 64, 4),
    "mlp-784": lambda: mlp(128, 784, 512, 512, 10),
    "rnn-100": lambda: rnn(100),
}
#: The speed wanted, over JAX's.
TARGETS = {"mlp-small": 3, "mlp-784": 1.5, "rnn-100": 4}


def sorus_step(threads, loss, p, x, y):
    @sorus.jit(threads=threads)
    def step(p, x, y):
        value, g = sorus.value_and_grad(loss, 1)(np, p, x, y)
        for k in p:
            p[k] -= RATE * g[k]
        return value

    p = {k: v.copy() for k, v in p.items()}
    return lambda: step(p, x, y)


def jax_step(threads, loss, p, x, y):
    import jax
    import jax.numpy as jnp

    loss = rnn_loss_with_scan if loss is rnn_loss else loss

    def step(p, x, y):
        value, g = jax.value_and_grad(loss, 1)(jnp, p, x, y)
        return value, {k: p[k] - RATE * g[k] for k in p}

    compiled = jax.jit(step, donate_argnums=0)
    p, x, y = jax.tree.map(jnp.array, (p, x, y))

    def call():
        nonlocal p
        value, p = compiled(p, x, y)
        return value.block_until_ready()

    return call


def torch_step(threads, loss, p, x, y, prepare=lambda fn: fn):
    import torch

    torch.set_num_threads(threads)
    p = {k: torch.tensor(v, requires_grad=True) for k, v in p.items()}
    x, y, values = torch.tensor(x), torch.tensor(y), list(p.values())
    forward = prepare(lambda p, x, y: loss(torch, p, x, y))

    def call():
        value = forward(p, x, y)
        gradients = torch.autograd.grad(value, values)
        with torch.no_grad():
            torch._foreach_add_(values, gradients, alpha=-RATE)
        return value.detach()

    return call


def inductor_step(*arguments):
    import torch

    torch.compiler.reset()
    return torch_step(*arguments, prepare=torch.compile)


RIVALS = {"JAX": jax_step, "PyTorch": torch_step, "torch.compile": inductor_step}


def first_call_seconds(name, threads):
    """In a new process with an empty cache, so that importing the compiler counts too."""
    with measuring.empty_cache():
        command = [sys.executable, __file__, "--first-call", name, "--threads", str(threads)]
        return float(subprocess.check_output(command, text=True))


def time_first_call(name, threads):
    model = MODELS[name]() if name in MODELS else rnn(int(name.removeprefix("rnn-")))
    start = time.perf_counter()
    sorus_step(threads, *model)()
    print(time.perf_counter() - start)


def steps(options):
    # This loads the compiler, whose import counts in a first call.
    from step_costs import HEADER, efficiency, kernel_costs

    rows = []
    for name, make in MODELS.items():
        measuring.note(name)
        model = make()
        calls = [step(options.threads, *model) for step in (sorus_step, *options.rivals.values())]
        losses = [[float(call()) for _ in range(3)] for call in calls]
        np.testing.assert_allclose(losses[1:], losses[:1] * len(calls[1:]), rtol=1e-4)
        costs = kernel_costs(alone := sorus_step(1, *model), ())
        *races, scaling = timing.race(calls[0], [*calls[1:], alone], options.rounds)
        if over_jax := dict(zip(options.rivals, races, strict=True)).get("JAX"):
            measuring.record(
                options, f"Training {name}, over JAX", over_jax.speedups, TARGETS[name]
            )
        seconds = first_call_seconds(name, options.threads)
        ratios = [measuring.ratio(race.speedups) for race in races]
        shares = efficiency(costs, scaling, options.threads)
        rows.append([name, f"{races[0].seconds * 1e3:.3f}", *ratios, *shares, f"{seconds:.2f}"])
    over = [f"Speed over {rival}'s" for rival in options.rivals]
    measuring.print_table(["SGD step", "ms", *over, *HEADER, "First call, s"], rows)


def compile_time_by_steps(options):
    names = [f"rnn-{count}" for count in (10, 100, 1000, 10000)]
    rows = [[name, f"{first_call_seconds(name, options.threads):.2f}"] for name in names]
    measuring.print_table(["Loop steps", "First call, s"], rows)


def call_cost(options, repeats=1000):
    import jax

    x = np.ones(4, np.float32)
    on_device = jax.numpy.array(x)
    ours, theirs = sorus.jit(lambda x: x + 1, threads=options.threads), jax.jit(lambda x: x + 1)

    def many(fn, argument):
        def calls():
            for _ in range(repeats):
                result = fn(argument)
            return np.asarray(result)

        np.testing.assert_array_equal(calls(), x + 1)
        return calls

    (race,) = timing.race(many(ours, x), [many(theirs, on_device)], options.rounds)
    micros = [f"{seconds / repeats * 1e6:.2f}" for seconds in (race.seconds, race.rival_seconds)]
    cost = measuring.ratio([1 / speedup for speedup in race.speedups])
    measuring.print_table(["Call", "µs", "JAX, µs", "Over JAX's"], [["x + 1", *micros, cost]])


def main():
    parser = measuring.parser(__doc__)
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--first-call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.first_call:
        return time_first_call(options.first_call, options.threads)
    # JAX has no setting for its threads, and starts one for each CPU that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    options.rivals = {name: RIVALS[name] for name in options.rivals}
    measuring.print_setting(options, "jax", "torch")
    steps(options)
    compile_time_by_steps(options)
    call_cost(options)


if __name__ == "__main__":
    main()
