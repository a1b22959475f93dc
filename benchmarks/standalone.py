"""Exported models, run by their own main.c, against a session and ONNX Runtime. Needs `cc`."""

import argparse
import functools
import itertools
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import measuring
import numpy as np
import onnxruntime
from workloads import WORKLOADS, Feed, Workload, serve_once

import sorus
from sorus.diagnostics import timing

_WARM_UP_CALLS, _MOST_CALLS = 3, 2**31 - 1


class Turn(NamedTuple):
    cost: measuring.ProcessCost
    seconds_per_call: float


class Demo:
    def __init__(self, path: str, folder: Path, threads: int) -> None:
        sorus.export(path, None, folder)
        subprocess.run(
            ["cc", "main.c", "model.o", "-lpthread", "-lm", "-o", "demo"], cwd=folder, check=True
        )
        self.folder, self.program, self.threads = folder, folder / "demo", threads
        self._inputs: list[Path] = []
        self._outputs: list[Path] = []

    def libraries(self) -> list[str]:
        described = subprocess.check_output(["readelf", "-d", self.program], text=True)
        return re.findall(r"NEEDED.*\[(\w+)", described)

    def run(self, session: sorus.InferenceSession, feed: Feed) -> list[np.ndarray]:
        """Later turns use these inputs too."""
        self._inputs = [self.folder / f"in{i}.npy" for i in range(len(feed))]
        self._outputs = [self.folder / f"out{i}.npy" for i in range(len(session.get_outputs()))]
        for path, info in zip(self._inputs, session.get_inputs(), strict=True):
            np.save(path, feed[info.name])
        subprocess.run(self._command(), check=True)
        return [np.load(path) for path in self._outputs]

    def turn(self) -> Turn:
        """A new process: its first answer, its peak memory, and a block of calls."""
        start = time.monotonic()
        command = self._command(f"--repeat {_MOST_CALLS}")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            seconds = (float(line) / 1e3 for line in process.stdout)
            next(seconds)
            to_answer = time.monotonic() - start
            list(itertools.islice(seconds, _WARM_UP_CALLS))
            block = [next(seconds)]
            while sum(block) < timing.BLOCK_SECONDS:
                block.append(next(seconds))
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.kill()
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        return Turn(measuring.ProcessCost(to_answer, peak), statistics.median(block))

    def _command(self, options: str = "") -> list:
        files = self.folder / "model.weights", *self._inputs, *self._outputs
        return [self.program, *f"--threads {self.threads} {options}".split(), *files]


def call_row(demo: Demo, path: str, feed: Feed, options: argparse.Namespace) -> list[str]:
    session = sorus.InferenceSession(path, options.threads)
    call = functools.partial(session.run, None, feed)
    if not all(map(np.array_equal, demo.run(session, feed), call())):
        raise SystemExit("the export's results differ from the session's")
    turns, in_process = [], []
    for _ in range(options.rounds):
        time.sleep(timing.PAUSE_SECONDS)
        turns.append(demo.turn())
        time.sleep(timing.PAUSE_SECONDS)
        for _ in range(_WARM_UP_CALLS):
            call()
        in_process.append(statistics.median(timing.block(call)))
    race = timing.Race.of([turn.seconds_per_call for turn in turns], in_process)
    rival = serve_once("onnxruntime", path, feed, options.threads, 1 + _WARM_UP_CALLS)
    ours = measuring.ProcessCost(
        *map(statistics.median, zip(*(x.cost for x in turns), strict=True))
    )
    return [
        *(f"{seconds * 1e3:.1f}" for seconds in (race.seconds, race.rival_seconds)),
        measuring.ratio(race.speedups),
        *(f"{cost.seconds_to_answer:.3f}" for cost in (ours, rival)),
        *(f"{cost.peak_bytes / 2**20:.0f}" for cost in (ours, rival)),
    ]


def rows(workload: Workload, options: argparse.Namespace) -> tuple[list[str], list[list[str]]]:
    """One for the files, and one for each shape."""
    path, calls = workload.fetch(), []
    with tempfile.TemporaryDirectory(prefix="sorus-benchmark-") as folder:
        measuring.note(f"Exporting {workload.label}")
        demo = Demo(path, Path(folder), options.threads)
        for shape, feed in workload.feeds.items():
            measuring.note(f"Timing {workload.label} {shape}")
            calls.append([f"{workload.label} {shape}", *call_row(demo, path, feed, options)])
        rival = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
        sizes = (
            file.stat().st_size for file in (demo.program, rival, Path(folder, "model.weights"))
        )
        files = [workload.label, *(f"{x / 1e3:,.0f}" for x in sizes), ", ".join(demo.libraries())]
    return files, calls


def main() -> None:
    parser = measuring.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=["minilm", "resnet50"])
    options = parser.parse_args()
    measuring.print_setting(options, "onnxruntime")
    files, calls = zip(*(rows(WORKLOADS[name], options) for name in options.models), strict=True)
    header = ["Model", "Program, kB", "ONNX Runtime's library, kB", "Weights, kB", "Needs"]
    measuring.print_table(header, files)
    header = ["Same results, bit for bit", "Export, ms", "Session, ms", "Speed over the session"]
    header += ["First answer, s", "ONNX Runtime, s", "Peak, MiB", "ONNX Runtime, MiB"]
    measuring.print_table(header, [row for own in calls for row in own])
    print("\nONNX Runtime's first answer and peak memory include those of Python and NumPy.")


if __name__ == "__main__":
    main()
