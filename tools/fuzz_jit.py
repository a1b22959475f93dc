"""Compare `sorus.jit` with plain NumPy on generated programs.

    python tools/fuzz_jit.py --count 20000 --native
    python tools/fuzz_jit.py --reduce fuzz-failures/123.py --native

Program number N is the same in every run, and a run takes the numbers from --seed upwards. They
run in a child process, so that a crash or a hang is one more failure. The source of each program
that fails is saved, with what went wrong. --reduce prints a smaller one that fails in the same way.
Set SORUS_VERIFY=1 to verify the graph after each pass too, which takes about a sixth longer.
"""

import argparse
import collections
import random
import sys
import time
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from jit.programs.comparison import FAILED, PASSED, REFUSED, UNFIT, Verdict, judge
from jit.programs.generator import generate
from jit.programs.reduction import reduced
from support.workers import Worker, WorkerLost


def judged(source: str, native: bool) -> Verdict:
    try:
        return judge(source, native=native)
    except Exception:
        return Verdict(FAILED, "the comparison broke", traceback.format_exc())


class Judge(Worker):
    def __init__(self, native: bool, timeout: float) -> None:
        super().__init__(judged, timeout)
        self.native = native

    def __call__(self, source: str) -> Verdict:
        try:
            return self.call(source, self.native)
        except WorkerLost as lost:
            return Verdict(FAILED, *lost.args)


def save(folder: Path, number: int, source: str, verdict: Verdict) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    notes = [f"{verdict.status}: {verdict.kind}", *verdict.detail.splitlines()]
    path = folder / f"{number}.py"
    path.write_text(source + "".join(f"# {line}\n" for line in notes))
    return path


def run(options: argparse.Namespace, verdict_of: Judge) -> int:
    statuses, kinds = collections.Counter(), collections.defaultdict(list)
    seconds, calls = 0.0, 0
    for done, number in enumerate(range(options.seed, options.seed + options.count), 1):
        while options.pause_file and options.pause_file.exists():
            time.sleep(1)
        start, source = time.perf_counter(), generate(random.Random(number))
        verdict = verdict_of(source)
        seconds, calls = seconds + time.perf_counter() - start, calls + verdict.calls
        statuses[verdict.status] += 1
        if verdict.kind:
            kinds[verdict.status, verdict.kind].append(number)
        if verdict.status == FAILED:
            print(f"{save(options.out, number, source, verdict)}: {verdict.kind}", flush=True)
        elif verdict.status == REFUSED and options.save_refused:
            save(options.out / "refused", number, source, verdict)
        if done % options.every == 0 or done == options.count:
            tally = ", ".join(f"{statuses[s]} {s}" for s in (PASSED, REFUSED, UNFIT, FAILED))
            print(f"{done} programs, {calls} calls, {seconds:.0f} s: {tally}", flush=True)
    for (status, kind), numbers in sorted(kinds.items(), key=lambda x: (x[0][0], -len(x[1]))):
        print(f"{len(numbers):6} {status}: {kind} (such as {', '.join(map(str, numbers[:3]))})")
    return int(statuses[FAILED] > 0)


def reduce(path: Path, verdict_of: Judge) -> None:
    source = path.read_text()
    first = verdict_of(source)
    if first.kind:
        source = reduced(source, lambda smaller: verdict_of(smaller)[:2] == first[:2])
    verdict = verdict_of(source)
    print(f"{source}\n{path} {verdict.status}: {verdict.kind}\n{verdict.detail}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--count", type=int, default=1000, help="how many programs to run")
    add("--seed", type=int, default=0, help="the number of the first program")
    add("--native", action="store_true", help="compile, in place of the reference backend")
    add("--out", type=Path, default=Path("fuzz-failures"), help="the folder for failures")
    add("--save-refused", action="store_true", help="save the refused programs too")
    add("--pause-file", type=Path, help="wait while this file exists")
    add("--timeout", type=float, default=60, help="the CPU seconds after which a program has hung")
    add("--every", type=int, default=200, help="the programs between progress lines")
    add("--reduce", type=Path, nargs="+", help="saved programs to run again and make smaller")
    options = parser.parse_args()
    verdict_of = Judge(options.native, options.timeout)
    try:
        for path in options.reduce or ():
            reduce(path, verdict_of)
        return 0 if options.reduce else run(options, verdict_of)
    finally:
        verdict_of.stop()


if __name__ == "__main__":
    sys.exit(main())
