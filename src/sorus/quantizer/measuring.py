"""Running a model on the calibration data. Each program reduces its activations to a few numbers
as it goes, so that memory depends on neither the depth of the model nor the amount of data."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sorus import compiler, loading
from sorus import primitives as P
from sorus.errors import ExecutionError, InputError
from sorus.executable.program import Program
from sorus.frontends.onnx import import_model
from sorus.frontends.onnx.writing import save_model
from sorus.frontends.source import ModelSource
from sorus.ir.dtypes import FLOATS, Array, f64, i64
from sorus.ir.graph import Module, Node, Value
from sorus.quantizer import histogram
from sorus.quantizer.batches import Batches
from sorus.quantizer.graph import Graph
from sorus.quantizer.grids import Grid, relative_error, sum_of_squares

#: Reduces some values, each flattened, to a fixed number of small ones.
_Summary = Callable[..., Sequence[Value]]


class Meter:
    def __init__(self, batches: Batches, threads: int, progress: loading.Progress) -> None:
        self._batches, self._threads, self._progress = batches, threads, progress

    def grids(self, graph: Graph, names: Sequence[str], method: str | float) -> dict[str, Grid]:
        has_bins = method != "minmax"

        def summary(ops: P.Ops, x: Value) -> list[Value]:
            extremes = [ops.emit(op, x, axes=(0,)) for op in (P.reduce_min, P.reduce_max)]
            return [*extremes, histogram.counts_of(ops, x)] if has_bins else extremes

        self._progress("compiling the model for calibration")
        program = self._compiled(graph, [[name] for name in names], summary)
        lows, highs = np.zeros(len(names)), np.zeros(len(names))
        counts = np.zeros((len(names), histogram.BINS * has_bins), i64)
        for label, results in self._runs("calibrating", program):
            low, high, *bins = (results[k :: 2 + has_bins] for k in range(2 + has_bins))
            lows, highs = np.minimum(lows, np.ravel(low)), np.maximum(highs, np.ravel(high))
            counts += np.stack(bins[0]) if has_bins else 0
            if spoilt := list(itertools.compress(names, ~np.isfinite(highs - lows))):
                raise InputError(
                    f"{label}: the model computes NaN or infinity from it, in {spoilt[0]!r}. "
                    "Correct the data, or keep the layers around that value in float"
                )
        rows = zip(names, counts, lows.tolist(), highs.tolist(), strict=True)
        return {name: Grid.covering(*_range(method, n, a, b)) for name, n, a, b in rows}

    def errors(self, graph: Graph, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """For each pair of values, how far the second is from the first."""

        def summary(ops: P.Ops, exact: Value, rounded: Value) -> list[Value]:
            wide = [ops.cast(x, f64) for x in (ops.apply(P.sub, rounded, exact), exact)]
            return [ops.emit(P.reduce_sum, ops.emit(P.mul, x, x), axes=(0,)) for x in wide]

        self._progress("compiling each layer in both forms")
        sums = np.zeros((len(pairs), 2))
        for _, results in self._runs("measuring the layers", self._compiled(graph, pairs, summary)):
            sums += np.reshape(results, (-1, 2))
        return [relative_error(*row) for row in sums.tolist()]

    def output_errors(self, original: Program, graph: Graph) -> dict[str, float]:
        """Of the float outputs whose shapes agree, which those of a detector need not."""
        self._progress("compiling the quantized model")
        infos = original.interface.outputs
        sums = {info.name: np.zeros(2) for info in infos if info.dtype in FLOATS}
        for _, results in self._runs("measuring the outputs", original, self._compiled(graph)):
            for info, exact, rounded in zip(infos, results, results[len(infos) :], strict=False):
                if exact.shape != rounded.shape:
                    sums.pop(info.name, None)
                elif info.name in sums:
                    # An infinity that both have, as in a mask, is no error.
                    counted = np.isfinite(exact) | (exact != rounded)
                    exact, rounded = exact[counted].astype(f64), rounded[counted].astype(f64)
                    sums[info.name] += sum_of_squares(rounded - exact), sum_of_squares(exact)
        return {name: relative_error(*both.tolist()) for name, both in sums.items()}

    def _compiled(
        self, graph: Graph, groups: Sequence[Sequence[str]] = (), summary: _Summary | None = None
    ) -> Program:
        """The model itself, or else a program that gives the summary of each group of values."""
        names = list(dict.fromkeys(name for group in groups for name in group))
        # A file lets the model exceed 2 GB, and its weights be read one at a time.
        with tempfile.TemporaryDirectory(prefix="sorus-") as folder:
            path = Path(folder) / "model.onnx"
            save_model(graph.to_proto(names if summary else None), path)
            with ModelSource(path) as source:
                module = import_model(source)
                if summary:
                    _summarize(module, groups, summary)
                compiler.optimize(module)
                return loading.load_module(module, self._threads)

    def _runs(self, stage: str, *programs: Program) -> Iterator[tuple[str, list[Array]]]:
        for number, (label, inputs) in enumerate(self._batches, 1):
            self._progress(f"{stage}: batch {number} of {self._batches.count}")
            try:
                results = [result for program in programs for result in program.run(inputs)]
            except ExecutionError as error:
                raise InputError(f"{label}: the model can't run on it: {error}") from None
            yield label, results


def _summarize(module: Module, groups: Sequence[Sequence[str]], summary: _Summary) -> None:
    """Replace the outputs. Each summary comes straight after its values, which frees them early."""
    main = module.main
    values = dict(zip(module.output_names, main.results, strict=True))
    nodes: list[Node | None] = [None, *main, None]
    places = {node: place for place, node in enumerate(nodes[:-1])}
    results: list[Value] = []
    for group in groups:
        ops = P.Ops(main, nodes[max(places[values[name].node] for name in group) + 1])
        results += summary(ops, *(ops.reshape(values[x], (values[x].type.size,)) for x in group))
    main.results = results
    module.output_names = [str(number) for number in range(len(results))]


def _range(method: str | float, counts: Array, low: float, high: float) -> tuple[float, float]:
    if method == "minmax":
        return low, high
    if method == "mse":
        return histogram.least_squares_range(counts, low, high)
    return histogram.percentile_range(counts, low, high, float(method))
