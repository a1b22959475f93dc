"""Many shapes of single operators beside ONNX Runtime, to find where Sorus is slow."""

import argparse
import functools
import re
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import measuring
import onnx
from sweep_shapes import CASES, Case

from sorus.diagnostics import timing
from sorus.diagnostics.difference import difference
from sorus.diagnostics.onnx_runtime import OnnxRuntime
from sorus.session import InferenceSession

TARGET = 0.85
#: ONNX Runtime spins for about 40 ms after a call, though not on one thread.
PACES = {"wall": timing.Pace(0.02, 0.06), "cpu": timing.Pace(0.008, 0, time.thread_time)}
_ROUNDS = 5


class Result(NamedTuple):
    case: Case
    race: timing.Race


def measure(case: Case, options: argparse.Namespace) -> Result:
    model, feed = case.build(options.symbolic)
    with tempfile.TemporaryDirectory(prefix="sorus-sweep-") as folder:
        path = str(Path(folder, "model.onnx"))
        onnx.save(model, path)
        ours = functools.partial(InferenceSession(path, options.threads).run, None, feed)
        theirs = functools.partial(OnnxRuntime(path, options.threads).run, feed)
        found = max(map(difference, ours(), theirs()))
        if not found.is_tolerated:
            raise SystemExit(f"{case.name} differs from ONNX Runtime: {found.description}")
        (race,) = timing.race(ours, [theirs], options.rounds, pace=PACES[options.clock])
    return Result(case, race)


def summary_row(family: str, results: Sequence[Result]) -> list[str]:
    speedups = [race.speedup for _, race in results]
    figures = min(speedups), statistics.median(speedups), max(speedups)
    missed = sum(speedup < TARGET for speedup in speedups)
    return [family, str(len(results)), *(f"{x:.2f}" for x in figures), str(missed)]


def report(results: Sequence[Result], options: argparse.Namespace) -> None:
    families: dict[str, list[Result]] = {}
    for result in results:
        families.setdefault(result.case.family, []).append(result)
    measuring.print_table(
        ["Speed over ONNX Runtime", "Shapes", "Worst", "Median", "Best", f"Under {TARGET}"],
        [summary_row(*item) for item in (*families.items(), ("all", results))],
    )
    if rows := [
        [
            case.name,
            *(f"{seconds * 1e6:.1f}" for seconds in (race.seconds, race.rival_seconds)),
            measuring.ratio(race.speedups),
        ]
        for case, race in results
        if race.speedup < options.under
    ]:
        measuring.print_table(["Shape", "Sorus, µs", "ONNX Runtime, µs", "Speed"], rows)
    worst = min(results, key=lambda result: result.race.speedup)
    measuring.record(options, f"The worst of {len(results)} shapes", worst.race.speedups, TARGET)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = measuring.parser(__doc__, _ROUNDS)
    parser.add_argument("--only", default="", help="a regular expression that names must contain")
    parser.add_argument(
        "--under", type=float, default=TARGET, help=f"list the shapes under this speed ({TARGET})"
    )
    parser.add_argument("--symbolic", action="store_true", help="leave the first axis unknown")
    parser.add_argument(
        "--clock",
        choices=PACES,
        default="wall",
        help="cpu suits a busy machine: one thread, timed by its CPU time",
    )
    options = parser.parse_args(arguments)
    if options.clock == "cpu":
        options.threads = 1
    try:
        cases = [case for case in CASES if re.search(options.only, case.name)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not cases:
        parser.error(f"no shape's name contains {options.only!r}")
    measuring.print_setting(options, "onnxruntime")
    results = []
    for case in cases:
        measuring.note(f"Timing {case.name}")
        results.append(measure(case, options))
    report(results, options)


if __name__ == "__main__":
    main()
