"""Writing the quantized form of a layer, in each mode."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from sorus.ir.dtypes import Array
from sorus.quantizer import grids
from sorus.quantizer.graph import Graph, input_of
from sorus.quantizer.grids import Grid, Rounded
from sorus.quantizer.layers import Layer
from sorus.quantizer.options import Options

#: ONNX Runtime has long taken only unsigned filters in ConvInteger.
_UNSIGNED_ZERO = 128


class _Stored(NamedTuple):
    """The names of the constants that stand for some weights."""

    codes: str
    scales: str
    zero_points: str


class Writer:
    """Adds nodes to `graph`. Weights and activations that several layers read are rounded once."""

    def __init__(self, graph: Graph, options: Options, grid_of: Mapping[str, Grid]) -> None:
        self.graph, self.options, self.grid_of = graph, options, grid_of
        #: The error of the weights of each layer that has been written.
        self.weight_errors: dict[Layer, float] = {}
        self._stored: dict[Hashable, _Stored] = {}
        self._on_grid: dict[str, str] = {}
        self._dynamic_inputs: dict[str, list[str]] = {}

    def layer(self, layer: Layer, result: str) -> None:
        if layer.is_table:
            self._table(layer, result)
        elif self.options.mode == "static":
            self._static(layer, result)
        elif self.options.mode == "dynamic":
            self._dynamic(layer, result)
        else:
            self._weights_only(layer, result)

    def on_grid(self, name: str) -> str:
        """A float value that holds `name`, rounded to its grid."""
        if name not in self._on_grid:
            self.round_to(self.graph.fresh(f"{name}_rounded"), name, name)
        return self._on_grid[name]

    def round_to(self, result: str, source: str, name: str) -> None:
        """Define `result` as `source` on the grid of `name`, which it stands for from now on."""
        graph, grid = self.graph, self.grid_of[name]
        constants = [
            graph.constant(f"{name}_scale", np.asarray(grid.scale)),
            graph.constant(f"{name}_zero_point", np.asarray(grid.zero_point)),
        ]
        codes = graph.add("QuantizeLinear", [source, *constants], graph.fresh(f"{name}_quantized"))
        self._on_grid[name] = graph.add("DequantizeLinear", [codes, *constants], result)

    def _weights(self, layer: Layer) -> Array:
        weights = self.graph.array(layer.weights)
        assert weights is not None
        return weights

    def _summed(self, layer: Layer, grid: Grid | None) -> Rounded:
        """Weights for a product whose sums are int32."""
        weights, options = self._weights(layer), self.options
        least = grids.least_scales(weights, layer.axis, layer.bias, grid)
        return grids.symmetric(weights, layer.axis, options.bits, options.per_channel, least)

    def _store(self, layer: Layer, rounded: Rounded, is_transposed: bool = False) -> _Stored:
        self.weight_errors[layer] = rounded.error
        codes, scales, name = rounded.codes, rounded.scales, layer.weights
        key = name, layer.axis, is_transposed, codes.dtype, scales.shape, scales.tobytes()
        if key not in self._stored:
            self._stored[key] = _Stored(
                self.graph.constant(f"{name}_quantized", codes.T if is_transposed else codes),
                self.graph.constant(f"{name}_scale", scales),
                self.graph.constant(f"{name}_zero_point", rounded.zero_points),
            )
        return self._stored[key]

    def _restored(self, layer: Layer, rounded: Rounded, **blocks: int) -> str:
        attributes = blocks or ({"axis": layer.axis} if rounded.scales.ndim else {})
        result = self.graph.fresh(f"{layer.weights}_rounded")
        return self.graph.add("DequantizeLinear", self._store(layer, rounded), result, **attributes)

    def _table(self, layer: Layer, result: str) -> None:
        """Only the rows that are looked up are widened. A table always has 8 bits."""
        graph, indices = self.graph, layer.node.input[1]
        rounded = grids.symmetric(self._weights(layer), 0, 8, self.options.per_channel)
        if rounded.scales.ndim:
            rounded = rounded._replace(scales=rounded.scales[:, None])
        table, scales, _ = self._store(layer, rounded)
        codes = graph.add_like(layer.node, [table, indices], graph.fresh(f"{result}_quantized"))
        if rounded.scales.ndim:
            scales = graph.add("Gather", [scales, indices], graph.fresh(f"{result}_scale"))
        graph.add("Mul", [self._as_float(codes.output[0]), scales], result)

    def _as_float(self, name: str) -> str:
        return self.graph.add(
            "Cast", [name], self.graph.fresh(f"{name}_cast"), to=TensorProto.FLOAT
        )

    def _weights_only(self, layer: Layer, result: str) -> None:
        node, weights, options = layer.node, self._weights(layer), self.options
        if options.bits == 4 and node.op_type != "Conv":
            axis, size = 1 - layer.axis, options.block_size
            rounded = grids.in_blocks(weights, axis, size)
            restored = self._restored(layer, rounded, axis=axis, block_size=size)
        else:
            bits = 8 if options.bits == 4 else options.bits
            rounded = grids.symmetric(weights, layer.axis, bits, options.per_channel)
            restored = self._restored(layer, rounded)
        self.graph.add_like(node, [node.input[0], restored, *node.input[2:]], result)

    def _static(self, layer: Layer, result: str) -> None:
        graph, node = self.graph, layer.node
        grid = self.grid_of[node.input[0]]
        rounded = self._summed(layer, grid)
        inputs = [self.on_grid(node.input[0]), self._restored(layer, rounded), *node.input[2:]]
        if layer.bias is not None:
            name, scales = node.input[2], rounded.scales * grid.scale
            constants = [
                graph.constant(f"{name}_quantized", grids.bias_codes(layer.bias, scales)),
                graph.constant(f"{name}_scale", scales),
            ]
            axis = {"axis": 0} if scales.ndim else {}
            restored = graph.fresh(f"{name}_rounded")
            inputs[2] = graph.add("DequantizeLinear", constants, restored, **axis)
        graph.add_like(node, inputs, result)

    def _dynamic(self, layer: Layer, result: str) -> None:
        graph, node = self.graph, layer.node
        rounded, data, bias = self._summed(layer, None), node.input[0], input_of(node, 2)
        is_conv, sides = node.op_type == "Conv", [1] * (rounded.codes.ndim - 2)
        if graph.attributes(node).get("transA"):
            data = graph.add("Transpose", [data], graph.fresh(f"{data}_transposed"), perm=[1, 0])
        if is_conv:
            rounded = rounded._replace(
                codes=(rounded.codes.astype(np.int16) + _UNSIGNED_ZERO).astype(np.uint8),
                scales=rounded.scales.reshape(-1, *sides),
                zero_points=np.array(_UNSIGNED_ZERO, np.uint8),
            )
            if bias:
                shape = graph.constant(f"{bias}_shape", np.array([-1, *sides], np.int64))
                bias = graph.add("Reshape", [bias, shape], graph.fresh(f"{bias}_reshaped"))
        weights = self._store(layer, rounded, not is_conv and layer.axis == 0)
        codes, scale, zero_point = self._quantized_when_run(data)

        inputs = [codes, weights.codes, zero_point, weights.zero_points]
        dropped = () if is_conv else [item.name for item in node.attribute]
        product = graph.add_like(node, inputs, graph.fresh(f"{result}_sums"), without=dropped)
        product.op_type = "ConvInteger" if is_conv else "MatMulInteger"
        sums = self._as_float(product.output[0])
        scales = graph.add("Mul", [scale, weights.scales], graph.fresh(f"{result}_scale"))
        scaled = graph.add("Mul", [sums, scales], graph.fresh(f"{result}_raw") if bias else result)
        if bias:
            graph.add("Add", [scaled, bias], result)

    def _quantized_when_run(self, name: str) -> list[str]:
        if name not in self._dynamic_inputs:
            results = [
                self.graph.fresh(f"{name}_{x}") for x in ("quantized", "scale", "zero_point")
            ]
            self._dynamic_inputs[name] = self.graph.add_all(
                "DynamicQuantizeLinear", [name], results
            )
        return self._dynamic_inputs[name]
