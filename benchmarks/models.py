"""Real models against the faster of ONNX Runtime and OpenVINO. Needs the `bench` extra."""

import argparse
import functools
import statistics
from collections.abc import Iterator

import measuring
import peaks
from open_vino import OpenVino
from workloads import WORKLOADS, Feed, Workload, serve_once

from sorus import loading
from sorus.diagnostics import timing
from sorus.diagnostics.onnx_runtime import OnnxRuntime
from sorus.executable import limits
from sorus.executable.arguments import checked_inputs, in_order
from sorus.executable.program import Program
from sorus.ir import dims
from sorus.ir.parser import parse_dim
from sorus.session import InferenceSession

#: An arena may take a second call to reach its final size.
_CALLS_FOR_MEMORY = 5


def speed_rows(workload: Workload, options: argparse.Namespace) -> Iterator[list[str]]:
    """One session, and so one compile, serves all of the shapes."""
    path, threads = workload.fetch(), options.threads
    session, alone = InferenceSession(path, threads), loading.load_model(path, 1)
    onnx_runtime = OnnxRuntime(path, threads)
    for shape, feed in workload.feeds.items():
        label = f"{workload.label} {shape}"
        measuring.note(f"Timing {label}")
        ours = functools.partial(session.run, None, feed)
        peers = [onnx_runtime, OpenVino(path, threads, feed)]
        differences = [workload.worst(ours(), peer.run(feed)) for peer in peers]
        if not differences[0].is_tolerated:
            raise SystemExit(f"{label} differs from ONNX Runtime: {differences[0].description}")
        if not differences[1].is_tolerated:
            measuring.note(f"OpenVINO differs from both: {differences[1].description}")
        inputs = in_order(alone.interface.inputs, feed)
        calls = [functools.partial(peer.run, feed) for peer in peers]
        *races, scaling = timing.race(ours, [*calls, lambda x=inputs: alone.run(x)], options.rounds)
        best = min(races, key=lambda race: race.speedup)
        target = workload.targets.get(shape)
        measuring.record(options, label, best.speedups, target)
        yield [
            label,
            *(f"{x * 1e3:.1f}" for x in (best.seconds, *(race.rival_seconds for race in races))),
            measuring.ratio(best.speedups),
            str(target or ""),
            _share_of_peak(alone, inputs, best.seconds, peaks.measure(threads)),
            f"{statistics.median(scaling.speedups):.2f}",
            f"{differences[0].error:.1e}",
        ]


def _share_of_peak(program: Program, inputs: list, seconds: float, peak: peaks.Peaks) -> str:
    """Of whichever bounds the call: its direct arithmetic, or reading its weights once."""
    interface = program.interface
    _, sizes = checked_inputs(interface.inputs, inputs, limits.available_memory())
    for info, output in zip(interface.outputs, program.run(inputs), strict=True):
        sizes |= _solved(info.shape, output.shape, sizes)
    counts = (dims.substitute(parse_dim(launch.flops), sizes) for launch in interface.launches)
    flops = sum(count for count in counts if isinstance(count, int))
    # Each weight that is read is multiplied, which leaves out most of an embedding table.
    streamed = min(interface.weight_bytes, 2 * flops)
    shares = {"FMA": flops / peak.flops, "bandwidth": streamed / peak.bytes}
    name = max(shares, key=shares.get)
    return f"{shares[name] / seconds:.0%} of {name}"


def _solved(shape: list, actual: tuple[int, ...], known: dict[str, int]) -> dict[str, int]:
    """The sizes that depend on data, where an output's size is a multiple of one."""
    found = {}
    for text, size in zip(shape, actual, strict=True):
        dim = dims.substitute(parse_dim(str(text)), known)
        if len(names := dims.symbols_of([dim])) == 1:
            found[min(names)] = size // max(dims.evaluate(dim, dict.fromkeys(names, 1)), 1)
    return found


def process_row(label: str, path: str, feed: Feed, threads: int) -> list[str]:
    measuring.note(f"Starting processes for {label}")
    with measuring.empty_cache():
        cold, warm, rival = costs = [
            serve_once(engine, path, feed, threads, _CALLS_FOR_MEMORY)
            for engine in ("sorus", "sorus", "onnxruntime")
        ]
    return [
        label,
        *(f"{cost.seconds_to_answer:.1f}" for cost in costs),
        *(f"{cost.peak_bytes / 2**20:.0f}" for cost in costs),
        f"{max(cold.peak_bytes, warm.peak_bytes) / rival.peak_bytes:.2f}",
    ]


def main() -> None:
    parser = measuring.parser(__doc__)
    with_targets = [name for name, workload in WORKLOADS.items() if workload.targets]
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=with_targets)
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    workloads = [WORKLOADS[name] for name in options.models]
    measuring.print_setting(options, "onnxruntime", "openvino")
    if options.only != "memory":
        peak = peaks.measure(options.threads)
        print(
            f"Peaks: {peak.flops / 1e9:.0f} GFLOP/s, and {peak.bytes / 1e9:.0f} GB/s from memory."
        )
        rows = [row for workload in workloads for row in speed_rows(workload, options)]
        header = ["Model", "Sorus, ms", "ONNX Runtime, ms", "OpenVINO, ms", "Speed over the faster"]
        header += ["Target", "Share of peak", "Over 1 thread", "Error"]
        measuring.print_table(header, rows)
    if options.only != "speed":
        rows = [
            process_row(f"{workload.label} {shape}", workload.fetch(), feed, options.threads)
            for workload in workloads
            for shape, feed in workload.feeds.items()
        ]
        engines = "cold", "warm", "ONNX Runtime"
        header = [f"{engine}, {unit}" for unit in ("s", "MiB") for engine in engines]
        measuring.print_table(["First answer, and peak memory", *header, "Worse ratio"], rows)


if __name__ == "__main__":
    main()
