"""Everything that needs a GPU: its tests, then three models and single products in bfloat16.

The rivals are eager PyTorch, whose products are those of cuBLAS, cuDNN and its flash attention, and
`torch.compile(mode="reduce-overhead")`. Weights are random, so nothing is downloaded. A part that
fails is reported at the end, and the others still run. With `--tiny` it needs no GPU: small sizes
run in Triton's interpreter, which shows that the script works, and says nothing about speed.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import gpu_models
import measuring
import ml_dtypes
import network_gpt
import numpy as np
import torch
from gpu_models import MODELS
from torch_compile import in_new_process
from train_briefly import ENGINES, sorus_step

import sorus
from sorus.compiled import trees
from sorus.diagnostics import timing
from sorus.diagnostics.difference import difference

PARTS = ["tests", "speed", "products", "compile"]
#: The speed wanted, over that of torch.compile.
TARGET = 1.0
#: About ten roundings to bfloat16, of the largest element.
TOLERANCE = 8e-2
CHECKED_STEPS, LOSS_TOLERANCE = 10, 2e-2
#: CUDA graphs are recorded during the first few calls.
FIRST_CALLS = 3
#: Products are queued so many at a time, which hides Python's share.
QUEUED = 10


def torch_device(tiny):
    return "cpu" if tiny else "cuda"


def wait(engine, tiny):
    if engine == "Sorus":
        sorus.cuda.synchronize()
    elif not tiny:
        torch.cuda.synchronize()


def on_gpu(engine, x, tiny):
    is_narrowed = x.dtype == np.float32
    if engine == "Sorus":
        return sorus.cuda.to_device(x.astype(ml_dtypes.bfloat16) if is_narrowed else x)
    return torch.from_numpy(x).to(torch_device(tiny), torch.bfloat16 if is_narrowed else None)


def on_host(x):
    if isinstance(x, torch.Tensor):
        return x.detach().float().cpu().numpy()
    return np.asarray(x, np.float32)


def compiled(engine, function):
    if engine == "PyTorch":
        return function
    return torch.compile(function, mode="reduce-overhead", fullgraph=True)


def load_weights(model, twin):
    """Counters of batches are no weights, and have no twin in Sorus."""
    given = {name: torch.from_numpy(x) for name, x in twin.state_dict().items()}
    assert not model.load_state_dict(given, strict=False).unexpected_keys


def inference(engine, model, sizes, tiny):
    ours = model.build(sorus.nn, sorus.nn, sizes).eval()
    for x in ours.parameters():
        # A deep stack of default filters would fade the input, and the check would see only biases.
        x *= 2 if x.ndim == 4 else 1
    inputs = [on_gpu(engine, x, tiny) for x in model.inputs(sizes)]
    if engine == "Sorus":
        trees.replace_arrays(ours, lambda x: on_gpu(engine, x, tiny))
        forward = sorus.jit(lambda model, *inputs: model(*inputs), device="cuda")
        return functools.partial(forward, ours, *inputs)
    theirs, layout = model.build(torch.nn, torch.nn.functional, sizes), torch.channels_last
    load_weights(theirs, ours)
    theirs.eval().to(torch_device(tiny), torch.bfloat16, memory_format=layout)
    inputs = [x.contiguous(memory_format=layout) if x.ndim == 4 else x for x in inputs]
    return functools.partial(torch.no_grad()(compiled(engine, theirs)), *inputs)


def training(engine, sizes, tiny):
    """The weights and the optimizer's state are float32."""
    ours, optimizer, loss = network_gpt.with_sorus(sizes)
    batch = [on_gpu(engine, x, tiny) for x in network_gpt.batches(1, sizes)[0]]
    if engine == "Sorus":
        state = sorus.cuda.to_device((ours, optimizer))
        step = sorus_step((*state, sorus.mixed_precision(loss, "bfloat16")), None, "cuda")
        return functools.partial(step, *batch)
    with torch.device(torch_device(tiny)):
        theirs, optimizer, loss = network_gpt.with_torch(sizes)
    load_weights(theirs, ours)
    loss = compiled(engine, loss)

    def torch_step():
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(torch_device(tiny), torch.bfloat16):
            value = loss(theirs, *batch)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return value.item()

    return torch_step


def prepared(name, engine, tiny):
    """A call that compiles when it is first made, and returns when the GPU is done."""
    sorus.nn.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    model = MODELS[name]
    sizes = model.tiny if tiny else model.full
    run = inference(engine, model, sizes, tiny) if model.build else training(engine, sizes, tiny)

    def call():
        result = run()
        wait(engine, tiny)
        return result

    return call


def checked(actual, expected, tolerance):
    found = difference(actual, expected, tolerance)
    if not (found.is_tolerated and np.isfinite(expected).all()):
        raise AssertionError(f"the results differ: {found.description}")
    return found.error


def race(options, call, rivals):
    pace = timing.Pace(0, 0) if options.tiny else None
    return timing.race(call, rivals, options.rounds, pace=pace)


def speed_row(name, options):
    model = MODELS[name]
    calls = [prepared(name, engine, options.tiny) for engine in ("Sorus", *options.rivals)]
    count, tolerance = (FIRST_CALLS, TOLERANCE) if model.build else (CHECKED_STEPS, LOSS_TOLERANCE)
    count = 2 if options.tiny else count
    ours, *theirs = (np.stack([on_host(call()) for _ in range(count)]) for call in calls)
    error = max(checked(ours, each, tolerance) for each in theirs)
    races = race(options, calls[0], calls[1:])
    measuring.record(options, f"{model.label} on a GPU", races[-1].speedups, TARGET)
    ratios = [measuring.ratio(each.speedups) for each in races]
    return [f"{races[0].seconds * 1e3:.2f}", *ratios, f"{error:.1e} ({tolerance:.0e})"]


def first_calls_seconds(name, engine, tiny):
    call, start = prepared(name, engine, tiny), time.perf_counter()
    for _ in range(FIRST_CALLS):
        call()
    return time.perf_counter() - start


def compile_row(name, options):
    """Each engine in a new process with empty caches, and again with those that it left."""
    cells = []
    for engine in "Sorus", *options.rivals:
        with measuring.empty_cache():
            use_caches_in(os.environ["SORUS_CACHE_DIR"])
            runs = [in_new_process(first_calls_seconds, name, engine, options.tiny) for _ in (0, 1)]
        cells.append("{:.1f} ({:.1f})".format(*runs))
    return cells


def use_caches_in(folder):
    for variable in "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH":
        os.environ[variable] = tempfile.mkdtemp(dir=folder)


def product_row(product, options):
    random, tiny = np.random.default_rng(0), options.tiny
    arrays = [random.standard_normal(shape, np.float32) for shape in product.shapes]
    queued = 1 if tiny else QUEUED

    def bound(engine, function):
        inputs = [on_gpu(engine, x, tiny) for x in arrays]

        def call():
            for _ in range(queued):
                results = function(*inputs)
            wait(engine, tiny)
            return results

        return call

    ours = bound("Sorus", sorus.jit(product.ours, device="cuda"))
    theirs = bound("PyTorch", product.theirs)
    pairs = zip(ours(), theirs(), strict=True)
    error = max(checked(on_host(a), on_host(b), TOLERANCE) for a, b in pairs)
    (result,) = race(options, ours, [theirs])
    times = (f"{seconds / queued * 1e3:.3f}" for seconds in result[:2])
    return [*times, measuring.ratio(result.speedups), f"{error:.1e}"]


def print_part(header, row_of, subjects, options):
    """Returns the labels of the subjects that failed."""
    rows, failed = [], []
    for label, subject in subjects:
        measuring.note(f"{header[0]}: {label}")
        try:
            rows.append([label, *row_of(subject, options)])
        except Exception:
            traceback.print_exc()
            failed.append(f"{header[0]}: {label}")
        torch.compiler.reset()
        torch.cuda.empty_cache()
        sorus.cuda.release_memory()
    measuring.print_table(header, rows)
    return failed


def tests_pass(tiny):
    command = [sys.executable, "-m", "pytest", "-q", "tests/cuda"]
    environment = os.environ | {"SORUS_TEST_GPU": "0" if tiny else "1"}
    root = Path(__file__).parents[1]
    return subprocess.call(command, cwd=root, env=environment, stdout=sys.stderr) == 0


def main():
    parser = measuring.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rivals", nargs="+", choices=ENGINES[1:], default=ENGINES[1:])
    parser.add_argument("--tiny", action="store_true", help="small sizes, with no GPU")
    options = parser.parse_args()
    os.environ["TRITON_INTERPRET"] = "1" if options.tiny else "0"
    if not (options.tiny or torch.cuda.is_available()):
        raise SystemExit("PyTorch finds no GPU. It needs a build for CUDA, or else pass --tiny")
    torch.set_num_threads(options.threads)
    print("No GPU: the times mean nothing." if options.tiny else f"{torch.cuda.get_device_name()}.")
    measuring.print_setting(options, "torch", "triton")
    failed = ["The tests"] if "tests" in options.parts and not tests_pass(options.tiny) else []
    models = [(MODELS[name].label, name) for name in options.models]
    if "speed" in options.parts:
        over = [f"Speed over {rival}'s" for rival in options.rivals]
        failed += print_part(["Model", "ms", *over, "Error (allowed)"], speed_row, models, options)
    if "products" in options.parts:
        header = ["Product", "Sorus, ms", "PyTorch, ms", "Speed over PyTorch's", "Error"]
        products = [(product.label, product) for product in gpu_models.products(options.tiny)]
        failed += print_part(header, product_row, products, options)
    if "compile" in options.parts:
        header = [f"First {FIRST_CALLS} calls, cold (warm), s", "Sorus", *options.rivals]
        failed += print_part(header, compile_row, models, options)
    if failed:
        raise SystemExit("\n  ".join(["These failed:", *failed]))


if __name__ == "__main__":
    main()
