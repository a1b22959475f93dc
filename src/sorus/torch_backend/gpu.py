"""Calling a compiled graph on CUDA tensors.

PyTorch allocates the outputs. Sorus's stream waits for PyTorch's current one before a call, and
that one waits for Sorus's after it, so the call behaves like a kernel on the current stream.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree

from sorus import loading
from sorus.errors import UnsupportedError
from sorus.executable.cuda import dlpack
from sorus.executable.cuda.arrays import DeviceArray
from sorus.executable.cuda.memory import Memory
from sorus.executable.interface import Form
from sorus.executable.program import Entry
from sorus.frontends.torch.tensors import torch_dtype_of
from sorus.ir.dtypes import DType
from sorus.ir.graph import Module


def is_on_gpu(x: torch.Tensor) -> bool:
    return x.is_cuda


def gpu_of(graph: fx.GraphModule) -> torch.device | None:
    """The GPU that a graph runs on, if any of its tensors is on one."""
    examples = [node.meta.get("val", node.meta.get("example_value")) for node in graph.graph.nodes]
    tensors = (x for x in _pytree.tree_leaves(examples) if isinstance(x, torch.Tensor))
    devices = {x.device for x in tensors if is_on_gpu(x)}
    if len(devices) > 1:
        listed = " and ".join(sorted(map(str, devices)))
        raise UnsupportedError(f"a graph uses {listed}: compile each GPU's part by itself")
    return next(iter(devices), None)


class GpuProgram:
    def __init__(self, module: Module, place: torch.device) -> None:
        gpu = loading.Gpu(place.index or 0, torch.backends.cuda.matmul.fp32_precision == "tf32")
        self.place, self._device = place, gpu.open()
        if (self._device.dlpack_device[0] == dlpack.CUDA) != (place.type == "cuda"):
            raise UnsupportedError("Triton's interpreter can't reach CUDA tensors")
        self._program = loading.load_traced_on(gpu, module)
        self.interface = self._program.interface

    def memory_of(self, x: torch.Tensor, shape: Sequence[int], dtype: DType) -> DeviceArray:
        return DeviceArray(self._device, Memory(x.data_ptr(), x), tuple(shape), dtype)

    def entry(self, inputs: Sequence[Form], outputs: Sequence[Form]) -> Entry:
        """It returns tensors on the GPU in place of arrays."""
        device, entry = self._device, self._program.entry(inputs, outputs, (), self._allocate)

        def call(*arguments: Any) -> tuple[Any, ...] | None:
            with device:
                device.order(self._current_stream(), device.stream)
            try:
                results = entry(*arguments)
            finally:
                with device:
                    device.order(device.stream, self._current_stream())
            return results and tuple(
                [x._memory.owner if type(x) is DeviceArray else x for x in results]
            )

        return call

    def _current_stream(self) -> int | None:
        is_cuda = self.place.type == "cuda"
        return torch.cuda.current_stream(self.place).cuda_stream if is_cuda else None

    def _allocate(
        self, wanted: Sequence[tuple[Sequence[int], np.dtype[Any], str]]
    ) -> list[DeviceArray]:
        arrays = []
        for shape, dtype, _ in wanted:
            tensor = torch.empty(shape, dtype=torch_dtype_of(dtype), device=self.place)
            arrays.append(self.memory_of(tensor, shape, dtype))
        # Work that is still queued may have been using that memory.
        self._device.order(self._current_stream(), self._device.stream)
        return arrays


def attention_as_on_cpu(graph: fx.GraphModule) -> contextlib.AbstractContextManager[Any]:
    """The context in which to trace a graph of Dynamo's. On a GPU, PyTorch would choose among its
    own attention kernels, each with operators and saved results of its own."""
    if gpu_of(graph) is None:
        return contextlib.nullcontext()
    for part in (x for x in graph.modules() if isinstance(x, fx.GraphModule)):
        for node in part.graph.nodes:
            if node.target is torch.nn.functional.scaled_dot_product_attention:
                node.target = _attention
        part.recompile()
    context: contextlib.AbstractContextManager[Any] = sdpa_kernel(SDPBackend.MATH)
    return context


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    q, k, v, mask = query, key, value, attn_mask
    is_plain = q.ndim == k.ndim == 4 and k.shape == v.shape and q.shape[::3] == k.shape[::3]
    is_plain = is_plain and (enable_gqa or q.shape[1] == k.shape[1])
    if dropout_p or not is_plain or (mask is not None and mask.requires_grad):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if torch.is_autocast_enabled(q.device.type) and q.dtype != torch.float64:
        q, k, v = (x.to(torch.get_autocast_dtype(q.device.type)) for x in (q, k, v))
    if mask is not None:
        mask = (torch.where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask).to(q.dtype)
    whole = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return whole(q, k, v, 0.0, is_causal, attn_mask=mask, scale=scale)[0]
