"""Models of the transformers library through `torch.compile`, beside eager PyTorch and Inductor.

Each first call is timed in a new process: with empty caches, and again with those that it left.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import measuring
import torch

from sorus.diagnostics import timing
from sorus.diagnostics.difference import difference

#: Each engine's arguments of `torch.compile`. A frozen one takes the parameters as constants.
ENGINES: dict[str, dict[str, Any]] = {
    "sorus": {"backend": "sorus"},
    "sorus-frozen": {"backend": "sorus", "options": {"freeze": True}},
    "inductor": {},
    "inductor-frozen": {"options": {"freezing": True}},
}


def _resnet() -> tuple[torch.nn.Module, Callable[..., Any], torch.Tensor]:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, lambda model, x: model(x).logits, torch.randn(1, 3, 224, 224)


def _gpt2() -> tuple[torch.nn.Module, Callable[..., Any], torch.Tensor]:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return model, lambda model, x: model(x, use_cache=False).logits, torch.randint(50257, (1, 64))


def _tiny() -> tuple[torch.nn.Module, Callable[..., Any], torch.Tensor]:
    """Its steady time is the cost of a call."""
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 4))
    return model, lambda model, x: model(x), torch.randn(8, 32)


MODELS = {"resnet-50": _resnet, "distilgpt2": _gpt2, "tiny": _tiny}


def prepared(name: str, engine: str | None, threads: int) -> Callable[[], torch.Tensor]:
    """A call that compiles when it is first made. With no engine it is eager."""
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model, run, x = MODELS[name]()
    model.eval()
    compiled = torch.compile(model, fullgraph=True, **ENGINES[engine]) if engine else model
    return functools.partial(run, compiled, x)


def first_call_seconds(name: str, engine: str, threads: int) -> float:
    call = prepared(name, engine, threads)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_new_process(function: Callable[..., float], *arguments: object) -> float:
    """It keeps the PATH, where Inductor finds its C++ compiler."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def rows(name: str, options: argparse.Namespace) -> Iterator[list[str]]:
    torch.compiler.reset()
    eager, calls, cells = prepared(name, None, options.threads), [], []
    for engine in options.engines:
        measuring.note(f"Compiling {name} with {engine}")
        # Inductor keeps its precompiled headers in the temporary folder, apart from its cache.
        folder = tempfile.mkdtemp(dir=os.environ["SORUS_CACHE_DIR"])
        os.environ["TMPDIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        firsts = [in_new_process(first_call_seconds, name, engine, options.threads) for _ in (0, 1)]
        calls.append(prepared(name, engine, options.threads))
        found = difference(calls[-1]().numpy(), eager().numpy())
        if not found.is_tolerated:
            raise SystemExit(f"{name} with {engine} differs from eager: {found.description}")
        cells.append([f"{name}, {engine}", f"{found.error:.1e}", *(f"{x:.1f}" for x in firsts)])
    races = timing.race(eager, calls, options.rounds)
    yield [f"{name}, eager", "", "", "", f"{races[0].seconds * 1e3:.3f}", ""]
    for row, race in zip(cells, races, strict=True):
        speedups = [1 / speedup for speedup in race.speedups]
        yield [*row, f"{race.rival_seconds * 1e3:.3f}", measuring.ratio(speedups)]


def main() -> None:
    parser = measuring.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    options = parser.parse_args()
    measuring.print_setting(options, "torch", "transformers")
    with measuring.empty_cache():
        table = [row for name in options.models for row in rows(name, options)]
    header = ["", "error", "cold first call, s", "warm, s", "call, ms", "speed over eager"]
    measuring.print_table(header, table)


if __name__ == "__main__":
    main()
