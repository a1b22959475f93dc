"""Parallel training on this host: speed beside PyTorch's DDP, predictions, and memory."""

import json
import os
import statistics
import subprocess
import sys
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


def job(ranks, contenders, rounds, sizes=SIZES):
    """The figures of each contender, and the peak memory of a rank."""
    script = Path(__file__).with_name("train_on_ranks.py")
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, script]
    argument, environment = json.dumps([sizes, rounds, contenders]), {"OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([*command, argument], env=os.environ | environment, text=True)
    figures, peak_bytes = json.loads(printed.splitlines()[-1])
    losses = {name: each["loss"] for name, each in figures.items()}
    if not max(losses.values()) <= (1 + TOLERANCE) * min(losses.values()):
        raise SystemExit(f"the losses differ: {losses}")
    return figures, peak_bytes


def speed(rounds):
    measuring.note("Timing one rank, two ranks and DDP in turns")
    figures, _ = job(2, {"one": {"kind": "alone"}, "two": {}, "ddp": {"kind": "ddp"}}, rounds)
    one, two, ddp = (each["seconds"] for each in figures.values())
    ratios = ([a / b for a, b in zip(other, two, strict=True)] for other in (one, ddp))
    row = [LABEL, *(f"{statistics.median(x) * 1e3:.0f}" for x in (one, two, ddp))]
    header = ["Step", "1 rank, ms", "2 ranks, ms", "DDP, ms", "Over 1 rank", "Over DDP"]
    measuring.print_table(header, [[*row, *map(measuring.ratio, ratios)]])


def predictions(rounds):
    measuring.note("Timing five plans on two ranks")
    rows = []
    for name, each in job(2, PLANS, rounds)[0].items():
        predicted, seconds = each["predicted"], statistics.median(each["seconds"])
        times = (f"{x * 1e3:.0f}" for x in (predicted, seconds))
        rows.append([name, *times, f"{predicted / seconds - 1:+.0%}"])
    measuring.print_table(["Plan", "Predicted, ms", "Measured, ms", "Error"], rows)


def memory(_):
    """What a rank holds besides tensors is found with a model as deep, whose tensors are tiny."""
    measuring.note("Training a model that is larger than the limit")
    tiny, tiny_peak = job(4, {"": {}}, 2, TINY)
    large, peak = job(4, {"": {"memory_limit": LIMIT}}, 2, LARGE)
    beyond = peak - (tiny_peak - tiny[""]["predicted_bytes"])
    figures = 3 * large[""]["weight_bytes"], LIMIT, large[""]["predicted_bytes"], beyond, peak
    header = ["Weights and moments", "Limit", "Predicted", "Peak beyond the runtime's", "Peak"]
    row = [f"GPT, {LARGE.layers} x {LARGE.width}", *(f"{x / 2**20:.0f}" for x in figures)]
    measuring.print_table(["MiB, on the fullest of 4 ranks", *header], [row])


def main():
    parts = {part.__name__: part for part in (speed, predictions, memory)}
    parser = measuring.parser(__doc__, rounds=15)
    parser.add_argument("--only", choices=parts)
    parser.set_defaults(threads=1)
    options = parser.parse_args()
    measuring.print_setting(options, "torch", "mpich")
    with measuring.empty_cache():
        for part in [parts[options.only]] if options.only else parts.values():
            part(options.rounds)


if __name__ == "__main__":
    main()
