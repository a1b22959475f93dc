"""Load and run mutated ONNX files. Each must give a result or a SorusError.

    python tools/fuzz_onnx.py --count 20000
    python tools/fuzz_onnx.py --seed 12000 --count 8000   # go on from file 12000
    python tools/fuzz_onnx.py --only 123 456              # these again, with the details

File number N is the same in every run with the same version of onnx. The files run in a child
process, so that a crash, a hang or a runaway allocation is one more failure. Each file that fails
is saved, with the inputs that its calls were made from, and what went wrong.
"""

import argparse
import collections
import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.fuzzing.judging import FAILED, Judge, Verdict
from support.fuzzing.mutation import Mutant, mutant
from support.fuzzing.seeds import node_families, written_families

#: The few written seeds are drawn this many times as often as one operator's.
WRITTEN_WEIGHT = 4


def save(folder: Path, number: int, file: Mutant, verdict: Verdict) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{number}.onnx"
    path.write_bytes(file.data)
    np.savez(path.with_suffix(".npz"), **file.feed)
    path.with_suffix(".txt").write_text(f"{file.story}\n{verdict.kind}\n{verdict.detail}")
    return path


def run(options: argparse.Namespace, judge: Judge) -> int:
    families = node_families() + WRITTEN_WEIGHT * written_families()
    numbers = options.only or range(options.seed, options.seed + options.count)
    statuses, kinds, seconds = collections.Counter(), collections.defaultdict(list), 0.0
    for done, number in enumerate(numbers, 1):
        while options.pause_file and options.pause_file.exists():
            time.sleep(1)
        start, file = time.perf_counter(), mutant(number, families)
        verdict = judge.verdict(number, file)
        seconds += time.perf_counter() - start
        statuses[verdict.status] += 1
        if verdict.status == FAILED:
            kinds[verdict.kind].append(number)
            path = save(options.out, number, file, verdict)
            print(f"{path}: {verdict.kind} ({file.story})", flush=True)
        if options.only:
            print(f"{number} ({file.story}) {verdict.status}: {verdict.detail}", flush=True)
        if done % options.every == 0 or done == len(numbers):
            tally = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
            print(f"{done} files, up to number {number}, {seconds:.0f} s: {tally}", flush=True)
    for kind, failed in sorted(kinds.items(), key=lambda item: -len(item[1])):
        print(f"{len(failed):6} {kind} (such as {', '.join(map(str, failed[:3]))})")
    return int(bool(kinds))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--count", type=int, default=1000, help="how many files to try")
    add("--seed", type=int, default=0, help="the number of the first file")
    add("--only", type=int, nargs="+", help="try just these files, and say what became of each")
    add("--out", type=Path, default=Path("fuzz-failures"), help="the folder for failures")
    add("--pause-file", type=Path, help="wait while this file exists")
    add("--timeout", type=float, default=30, help="the CPU seconds after which a file has hung")
    add("--every", type=int, default=250, help="the files between progress lines")
    options = parser.parse_args()
    with Judge(options.timeout) as judge:
        return run(options, judge)


if __name__ == "__main__":
    sys.exit(main())
