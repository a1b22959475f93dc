"""The time from a new process's start to its first answer, with an empty PATH."""

import statistics

import measuring
from workloads import WORKLOADS, serve_once

_STARTS = {
    "Sorus, empty cache": "sorus",
    "Sorus, warm cache": "sorus",
    "ONNX Runtime": "onnxruntime",
}


def one_round(path: str, feed: dict, threads: int) -> list[float]:
    with measuring.empty_cache():
        return [serve_once(e, path, feed, threads).seconds_to_answer for e in _STARTS.values()]


def main() -> None:
    parser = measuring.parser(__doc__)
    parser.add_argument("--model", choices=WORKLOADS, default="minilm")
    options = parser.parse_args()
    workload = WORKLOADS[options.model]
    path, (shape, feed) = workload.fetch(), next(iter(workload.feeds.items()))
    measuring.print_setting(options, "onnxruntime", "ml_dtypes")
    measuring.note("Warming the page cache and Python's bytecode")
    one_round(path, feed, options.threads)
    rounds = []
    for number in range(options.rounds):
        measuring.note(f"Round {number + 1} of {options.rounds}")
        rounds.append(one_round(path, feed, options.threads))
    rows = [
        [
            label,
            f"{statistics.median(seconds[column] for seconds in rounds):.2f}",
            measuring.ratio([seconds[column] / seconds[-1] for seconds in rounds]),
        ]
        for column, label in enumerate(_STARTS)
    ]
    measuring.print_table([f"{workload.label} {shape}", "Seconds", "Over ONNX Runtime's"], rows)


if __name__ == "__main__":
    main()
