"""Parallel training on this host: speed beside PyTorch's DDP, predictions, and memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import measuring
from network_gpt import LABEL, SIZES, TOLERANCE, Sizes

_MEGATRON = {"*.qkv.weight": 0, "*.merge.weight": 1, "*.up.weight": 0, "*.down.weight": 1}
PLANS = {
    "automatic": {},
    "data parallel, on plain arrays": {
        "distributes": False,
        "splits": {"tokens": 0, "model": None},
    },
    "tensor parallel": {"splits": _MEGATRON},
    "two stages": {"stages": 2},
    "four micro-batches": {"micro_batches": 4},
}
LARGE, TINY, LIMIT = Sizes(12, 768, 12, 64, 4, 8192), Sizes(12, 48, 12, 64, 4, 64), 400 << 20


def job(ranks, engine="Sorus", sizes=SIZES, **options):
    script = Path(__file__).with_name("train_on_ranks.py")
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, script]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        options |= {"meeting_file": f"{folder}/meeting"} if engine == "DDP" else {}
        argument = json.dumps([engine, sizes, options])
        printed = subprocess.check_output([*command, argument], env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


def check_losses(results):
    losses = [result["loss"] for result in results]
    if not max(losses) - min(losses) <= TOLERANCE * min(losses):
        raise SystemExit(f"the losses differ: {losses}")


def speed(rounds):
    measuring.note("Timing one rank, two ranks and DDP in turns")
    turns = [(job(1), job(2), job(2, "DDP")) for _ in range(rounds)]
    check_losses([result for turn in turns for result in turn])
    one, two, ddp = ([result["seconds"] for result in each] for each in zip(*turns, strict=True))
    ratios = ([a / b for a, b in zip(other, two, strict=True)] for other in (one, ddp))
    row = [LABEL, *(f"{statistics.median(x) * 1e3:.0f}" for x in (one, two, ddp))]
    header = ["Step", "1 rank, ms", "2 ranks, ms", "DDP, ms", "Over 1 rank", "Over DDP"]
    measuring.print_table(header, [[*row, *map(measuring.ratio, ratios)]])


def predictions(rounds):
    measuring.note("Timing five plans on two ranks")
    turns = [[job(2, **options) for options in PLANS.values()] for _ in range(rounds)]
    check_losses([result for turn in turns for result in turn])
    rows = []
    for name, results in zip(PLANS, zip(*turns, strict=True), strict=True):
        predicted = results[0]["predicted"]
        seconds = statistics.median(result["seconds"] for result in results)
        times = (f"{x * 1e3:.0f}" for x in (predicted, seconds))
        rows.append([name, *times, f"{predicted / seconds - 1:+.0%}"])
    measuring.print_table(["Plan", "Predicted, ms", "Measured, ms", "Error"], rows)


def memory(_):
    """What a rank holds besides tensors is found with a model as deep, whose tensors are tiny."""
    measuring.note("Training a model that is larger than the limit")
    base, large = job(4, sizes=TINY), job(4, sizes=LARGE, memory_limit=LIMIT)
    beyond = large["peak_bytes"] - (base["peak_bytes"] - base["predicted_bytes"])
    figures = (
        3 * large["weight_bytes"],
        LIMIT,
        large["predicted_bytes"],
        beyond,
        large["peak_bytes"],
    )
    header = ["Weights and moments", "Limit", "Predicted", "Peak beyond the runtime's", "Peak"]
    row = [f"GPT, {LARGE.layers} x {LARGE.width}", *(f"{x / 2**20:.0f}" for x in figures)]
    measuring.print_table(["MiB, on the fullest of 4 ranks", *header], [row])


def main():
    parts = {part.__name__: part for part in (speed, predictions, memory)}
    parser = measuring.parser(__doc__, rounds=3)
    parser.add_argument("--only", choices=parts)
    parser.set_defaults(threads=1)
    options = parser.parse_args()
    measuring.print_setting(options, "torch", "mpich")
    with measuring.empty_cache():
        for part in [parts[options.only]] if options.only else parts.values():
            part(options.rounds)


if __name__ == "__main__":
    main()
