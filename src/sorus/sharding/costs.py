"""How long one device takes for its share of a node, and for a hop between spreads."""

import enum
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sorus.ir import dims
from sorus.ir.primitive import Fusion
from sorus.ir.types import TensorType
from sorus.sharding.cluster import Cluster, Link
from sorus.sharding.outline import Kind, Outline, Tensor, Work
from sorus.sharding.placements import Hop, Mesh, Spread, local_shape, route

#: The spread of each input and result of a node.
Arrangement: TypeAlias = tuple[Spread, ...]
#: What an element of an elementwise operation costs, in operations of a matrix product.
_CHEAP, _COSTLY = 2, 40
#: A tensor is still in the cache if it lives for so few runs, and takes so small a share of it.
_FEW_RUNS, _CACHE_SHARE = 2, 1 / 4


class Traffic(enum.Enum):
    """Where a node finds an input, or leaves a result."""

    REGISTERS = enum.auto()
    NEAR = enum.auto()
    FAR = enum.auto()


class Size(NamedTuple):
    shape: tuple[int, ...]
    itemsize: int


def size_of(tensor: Tensor) -> Size:
    return Size(tensor.shape, tensor.value.dtype.itemsize)


def traffic_of(outline: Outline) -> Iterator[tuple[Traffic, ...]]:
    """For each node. A fused kernel reads a tensor once, and a view reads nothing."""
    last_run: dict[Tensor, int] = {}

    def traffic(work: Work, tensor: Tensor | None, is_result: bool) -> Traffic:
        base = tensor and tensor.base
        if not tensor or not base or work.is_view or base.nbytes < tensor.nbytes:
            return Traffic.REGISTERS
        gap, last_run[base] = work.run - last_run.get(base, -math.inf), work.run
        is_fusing = work.node.op.fusion in (Fusion.ELEMENTWISE, Fusion.REDUCTION)
        if not (base.is_stored or base.is_handed_over) or (is_fusing and gap == 0):
            return Traffic.REGISTERS
        if is_result and not base.is_handed_over:
            gap = outline.works[min(base.last, outline.end - 1)].run - work.run
        return Traffic.NEAR if gap <= _FEW_RUNS else Traffic.FAR

    for work in outline.works:
        count = work.kind.input_count
        yield tuple(traffic(work, x, i >= count) for i, x in enumerate(work.tensors))


class Costs(NamedTuple):
    """Of the device with the largest parts, since the others wait for it."""

    cluster: Cluster
    mesh: Mesh

    def nbytes(self, size: Size, spread: Spread) -> int:
        return math.prod(local_shape(size.shape, spread, self.mesh)) * size.itemsize

    def work(self, kind: Kind, traffic: Sequence[Traffic], spreads: Arrangement) -> float:
        op, cluster = kind.node.op, self.cluster
        if op.fusion is Fusion.VIEW or op.regions or not kind.types:
            return 0
        shapes = [local_shape(x, y, self.mesh) for x, y in zip(kind.shapes, spreads, strict=True)]
        types = [TensorType(x.dtype, shape) for x, shape in zip(kind.types, shapes, strict=True)]
        counts = list(map(math.prod, shapes))
        if op.updates:
            counts = [counts[-2] if i == 0 else count for i, count in enumerate(counts)]
        elif op.fusion is Fusion.OPAQUE and not op.flops:
            counts = [min(count, counts[-1]) for count in counts]  # It picks what it needs.
        if op.flops:
            flops = dims.typical(op.flops(*types, **kind.node.attrs))
        else:
            flops = max(counts) * (_COSTLY if op.costly else _CHEAP)
        seconds = flops / cluster.flops * max(1, types[0].dtype.itemsize // 4)
        for count, type_, place in zip(counts, types, traffic, strict=True):
            seconds += self._streaming(count * type_.dtype.itemsize, place)
        return seconds + cluster.launch * (traffic[-1] is not Traffic.REGISTERS)

    def _streaming(self, nbytes: int, place: Traffic) -> float:
        if place is Traffic.REGISTERS:
            return 0
        is_cached = place is Traffic.NEAR and nbytes <= self.cluster.cache * _CACHE_SHARE
        return nbytes / (
            self.cluster.cache_bandwidth if is_cached else self.cluster.memory_bandwidth
        )

    def route(self, size: Size, source: Spread, target: Spread) -> float:
        return sum(self._hop(size, hop) for hop in route(source, target) if hop.collective)

    def _hop(self, size: Size, hop: Hop) -> float:
        """Each device passes on all but its own block, and a reduction adds what it receives."""
        devices, link = self.mesh[hop.along], self._link(hop.along)
        largest = max(self.nbytes(size, hop.before), self.nbytes(size, hop.after))
        sent, rounds = (
            largest * (devices - 1) // devices,
            2 if hop.collective == "all_reduce" else 1,
        )
        steps = devices - 1 if hop.collective == "all_to_all" else math.ceil(math.log2(devices))
        local = 2 * largest if hop.collective == "all_to_all" else 2 * (largest - sent)
        local += 3 * sent * isinstance(hop.ends[0], str)
        wire = rounds * (steps * link.latency + sent / link.bandwidth)
        return self.cluster.launch + wire + self._streaming(local, Traffic.FAR)

    def _link(self, along: int) -> Link:
        """The members on one host pool their shares of its network."""
        cluster, stride = self.cluster, math.prod(self.mesh[along + 1 :])
        inside, outside, per_host = (
            cluster.within_host,
            cluster.between_hosts,
            cluster.devices_per_host,
        )
        if per_host >= cluster.devices or per_host % (stride * self.mesh[along]) == 0:
            return inside
        neighbours = min(max(per_host // stride, 1), self.mesh[along])
        return Link(outside.latency, min(inside.bandwidth, outside.bandwidth * neighbours))

    def transfer(self, size: Size, stages: tuple[int, int], spread: Spread) -> float:
        """From one stage of a pipeline to another."""
        cluster = self.cluster
        hosts = {stage * math.prod(self.mesh) // cluster.devices_per_host for stage in stages}
        link = cluster.within_host if len(hosts) == 1 else cluster.between_hosts
        return cluster.launch + link.latency + self.nbytes(size, spread) / link.bandwidth
