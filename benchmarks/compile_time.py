"""How compile time grows with the size of a graph. It is linear if the time per node stays flat."""

import gc
import statistics
import tempfile
import time
from typing import NamedTuple

import measuring
import numpy as np
from generated_graphs import FAMILIES, WIDTH, generate

from sorus import loading
from sorus.diagnostics.difference import difference
from sorus.diagnostics.onnx_runtime import OnnxRuntime


class Compile(NamedTuple):
    nodes: int
    launches: int
    seconds: float
    #: The part before code generation: reading the model and optimizing its graph.
    graph_seconds: float


def compile_once(family: str, nodes: int, threads: int) -> Compile:
    model = generate(family, nodes)
    started: dict[str, float] = {}
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file, measuring.empty_cache():
        file.write(model.SerializeToString())
        file.flush()
        gc.collect()
        start = time.perf_counter()
        program = loading.load_model(
            file.name, threads, lambda stage: started.update({stage: time.perf_counter()})
        )
        seconds = time.perf_counter() - start
        x = np.random.default_rng(0).standard_normal((5, WIDTH), np.float32)
        found = difference(*program.run([x]), *OnnxRuntime(file.name, threads).run({"x": x}))
    if not found.is_tolerated:
        raise SystemExit(
            f"{family} differs from ONNX Runtime at {nodes} nodes: {found.description}"
        )
    launches = len(program.interface.launches)
    return Compile(len(model.graph.node), launches, seconds, started["generating code"] - start)


def family_rows(family: str, sizes: list[int], threads: int, rounds: int) -> list[list[str]]:
    compile_once(family, 10, threads)  # Imports are no part of this.
    by_size: list[list[Compile]] = [[] for _ in sizes]
    for _ in range(rounds):
        for nodes, compiles in zip(sizes, by_size, strict=True):
            measuring.note(f"Compiling {nodes:,} nodes of {family}")
            compiles.append(compile_once(family, nodes, threads))
    per_node = [[c.seconds / c.nodes for c in compiles] for compiles in by_size]
    return [
        [
            family,
            f"{compiles[0].nodes:,}",
            f"{compiles[0].launches:,}",
            f"{statistics.median(c.seconds for c in compiles):.2f}",
            f"{statistics.median(c.graph_seconds for c in compiles):.2f}",
            f"{statistics.median(costs) * 1e3:.2f}",
            measuring.ratio([cost / first for cost, first in zip(costs, per_node[0], strict=True)]),
        ]
        for compiles, costs in zip(by_size, per_node, strict=True)
    ]


def main() -> None:
    parser = measuring.parser(__doc__, rounds=3)
    parser.add_argument("--nodes", nargs="+", type=measuring.positive, default=[1000, 3000, 10_000])
    parser.add_argument("--graphs", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    options = parser.parse_args()
    measuring.print_setting(options, "llvmlite")
    rows = [
        row
        for family in options.graphs
        for row in family_rows(family, options.nodes, options.threads, options.rounds)
    ]
    header = ["Graph", "Nodes", "Launches", "Seconds", "Of that, on the graph", "ms a node"]
    measuring.print_table([*header, "Over the first's"], rows)


if __name__ == "__main__":
    main()
