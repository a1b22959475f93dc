"""What all benchmarks share: options, new processes and the report.

Calls are timed by `sorus.diagnostics.timing`, as `sorus bench` times them.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sorus.diagnostics import timing
from sorus.executable import limits
from sorus.native.llvm import host_target


def parser(description: str | None, rounds: int = timing.ROUNDS) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--threads", type=_threads, default="2", help="for every engine (2)")
    options.add_argument("--rounds", type=positive, default=rounds, help=f"of turns ({rounds})")
    options.add_argument("--record", type=Path, help="add the speed ratios to a file, for chart.py")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _threads(text: str) -> int:
    # Sorus would cap its own count, and a rival wouldn't.
    if positive(text) > limits.available_cpus():
        raise argparse.ArgumentTypeError(f"only {limits.available_cpus()} can run here at once")
    return int(text)


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """This process and its children start with nothing compiled."""
    before = os.environ.get("SORUS_CACHE_DIR", "")
    with tempfile.TemporaryDirectory(prefix="sorus-benchmark-") as folder:
        os.environ["SORUS_CACHE_DIR"] = folder
        try:
            yield
        finally:
            os.environ["SORUS_CACHE_DIR"] = before


class ProcessCost(NamedTuple):
    seconds_to_answer: float
    peak_bytes: int


def in_new_process(script: str, *arguments: object) -> ProcessCost:
    """Run a script from this folder that ends with `child.report`, with an empty PATH."""
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    start = time.monotonic()
    printed = subprocess.check_output(command, env=os.environ | {"PATH": ""}, text=True)
    answered_at, peak_bytes = json.loads(printed.splitlines()[-1])
    return ProcessCost(answered_at - start, peak_bytes)


def note(message: str) -> None:
    """Progress goes to stderr, which leaves stdout as Markdown."""
    print(f"{message}...", file=sys.stderr, flush=True)


def ratio(ratios: Sequence[float]) -> str:
    """The median, and the range."""
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def record(
    options: argparse.Namespace, label: str, ratios: Sequence[float], target: float | None
) -> None:
    if options.record and target:
        with options.record.open("a") as file:
            print(json.dumps({"label": label, "ratios": ratios, "target": target}), file=file)


def print_setting(options: argparse.Namespace, *packages: str) -> None:
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("sorus", *packages))
    print(
        f"{_cpu_name()}, {8 * host_target().vector_bytes}-bit vectors. "
        f"Threads: {options.threads}. Rounds: {options.rounds}. "
        f"Python {sys.version.split()[0]}, {', '.join(versions)}."
    )


def _cpu_name() -> str:
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else host_target().cpu


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is a label, and the others are numbers."""
    widths = [max(4, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print()
    for label, *numbers in (header, rule, *rows):
        cells = [label.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)
