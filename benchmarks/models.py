"""Speed, error and peak memory on real models, against ONNX Runtime. Needs the `bench` extra."""

import functools

import measuring
from workloads import WORKLOADS, Feed, Workload, serve_once

import sorus
from sorus.diagnostics import timing
from sorus.diagnostics.difference import difference
from sorus.diagnostics.onnx_runtime import OnnxRuntime

#: An arena may take a second call to reach its final size.
_CALLS_FOR_MEMORY = 5


def speed_rows(workload: Workload, threads: int, rounds: int) -> list[list[str]]:
    """One session, and so one compile, serves all of the shapes."""
    path = workload.fetch()
    session, rival = sorus.InferenceSession(path, threads), OnnxRuntime(path, threads)
    rows = []
    for shape, feed in workload.feeds.items():
        label = f"{workload.label} {shape}"
        measuring.note(f"Timing {label}")
        ours = functools.partial(session.run, None, feed)
        theirs = functools.partial(rival.run, feed)
        worst = max(map(difference, ours(), theirs()))
        if not worst.is_tolerated:
            raise SystemExit(f"{label} differs from {rival.name}: {worst.description}")
        (race,) = timing.race(ours, [theirs], rounds)
        times = [f"{seconds * 1e3:.1f}" for seconds in (race.seconds, race.rival_seconds)]
        rows.append([label, *times, measuring.ratio(race.speedups), f"{worst.error:.1e}"])
    return rows


def memory_row(label: str, path: str, feed: Feed, threads: int) -> list[str]:
    measuring.note(f"Measuring the memory of {label}")
    with measuring.empty_cache():
        cold, warm, rival = (
            serve_once(engine, path, feed, threads, _CALLS_FOR_MEMORY).peak_bytes
            for engine in ("sorus", "sorus", "onnxruntime")
        )
    peaks = [f"{nbytes / 2**20:.0f}" for nbytes in (cold, warm, rival)]
    return [label, *peaks, f"{max(cold, warm) / rival:.2f}"]


def main() -> None:
    parser = measuring.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    workloads = [WORKLOADS[name] for name in options.models]
    measuring.print_setting(options, "onnxruntime")
    if options.only != "memory":
        with measuring.empty_cache():
            rows = [r for w in workloads for r in speed_rows(w, options.threads, options.rounds)]
        header = ["Model", "Sorus, ms", "ONNX Runtime, ms", "Speed ratio", "Relative error"]
        measuring.print_table(header, rows)
    if options.only != "speed":
        rows = [
            memory_row(f"{workload.label} {shape}", workload.fetch(), feed, options.threads)
            for workload in workloads
            for shape, feed in workload.feeds.items()
        ]
        header = ["Peak resident MiB", "Sorus, cold", "Sorus, warm", "ONNX Runtime", "Worse ratio"]
        measuring.print_table(header, rows)


if __name__ == "__main__":
    main()
