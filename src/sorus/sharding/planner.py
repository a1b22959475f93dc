"""From a step for one device to the fastest plan that fits."""

import contextlib
import functools
import gc
import math
from collections.abc import Collection, Iterator

from sorus import compiler
from sorus import primitives as P
from sorus.errors import InputError, UnsupportedError
from sorus.ir.graph import Module, Node
from sorus.passes.cleanup import eliminate_common, eliminate_dead
from sorus.passes.decompose import decompose
from sorus.primitives.sharding import rule_of
from sorus.sharding.batches import Batch, batch_of, in_micro_batches
from sorus.sharding.choosing import choose
from sorus.sharding.cluster import Cluster
from sorus.sharding.costs import Arrangement, Costs
from sorus.sharding.cutting import Cutter
from sorus.sharding.domains import Domain, Inputs, domains_of
from sorus.sharding.ledger import Ledger
from sorus.sharding.outline import Outline
from sorus.sharding.placements import Mesh
from sorus.sharding.plan import Plan
from sorus.sharding.request import Request, matching
from sorus.sharding.stages import Staging
from sorus.sharding.ways import Offers

#: With so many, a pipeline's stages idle for a fifth of the time at most.
_MICRO_BATCHES_PER_STAGE = 4


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Planning makes millions of objects that stay alive. Looking them over takes a third of it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Planner:
    @_without_collection()
    def __init__(
        self, module: Module, distributed: Collection[int], cluster: Cluster, request: Request
    ) -> None:
        """It takes the module over. `distributed` are the inputs that may be stored in parts."""
        self._cluster, self._request = cluster, request
        self._devices = request.devices_per_stage(cluster.devices)
        self._inputs = Inputs(distributed, request.hints_for(module))
        self._outline = Outline(_prepared(module))
        self._staging = Staging(self._outline)
        self._micro_batches = self._count_micro_batches()
        if self._micro_batches > 1:
            self._make_pipeline()
        self._offers = functools.cache(self._offers_for)
        self._domains = functools.cache(self._domains_on)
        self._ledger = functools.cache(self._ledger_on)

    @_without_collection()
    def plan(self, limit: float = math.inf) -> Plan:
        """If no plan fits in `limit` bytes, this is the one that needs the least."""

        def rank(plan: Plan) -> tuple[float, float]:
            return max(plan.memory, limit), plan.seconds

        first, *others = self._meshes()
        best = self._plan_on(first, limit)
        for mesh in others:
            # A limit makes the search several times slower, and can't make a plan faster.
            plan = self._plan_on(mesh, math.inf if best.memory <= limit else limit)
            if best.memory <= limit < plan.memory and plan.seconds < best.seconds:
                plan = self._plan_on(mesh, limit)
            best = min(best, plan, key=rank)
        return best

    def plan_of(self, mesh: Mesh, chosen: list[Arrangement]) -> Plan:
        return Plan(self._ledger(mesh), chosen, self._micro_batches)

    def _meshes(self) -> list[Mesh]:
        """A second axis is for what needs fast links, so it stays within a host."""
        request, devices = self._request, self._devices
        if request.mesh or request.splits:
            return [request.mesh or (devices,)]
        inner = range(2, min(devices // 2, self._cluster.devices_per_host) + 1)
        return [(devices,), *((devices // size, size) for size in inner if devices % size == 0)]

    def _plan_on(self, mesh: Mesh, limit: float) -> Plan:
        ledger, domains = self._ledger(mesh), self._domains(mesh)
        by_rows = self._batch.offers(self._outline, mesh[0]) if mesh[1:] and self._batch else None
        choice = choose(ledger, domains, limit - self._outline.constant_bytes, by_rows)
        return self.plan_of(mesh, choice.arrangements)

    def _ledger_on(self, mesh: Mesh) -> Ledger:
        return Ledger(self._outline, self._staging, Costs(self._cluster, mesh))

    def _domains_on(self, mesh: Mesh) -> list[Domain]:
        # An axis with one device splits nothing, whatever the hints say.
        hints = {
            position: tuple(x if size > 1 else ... for x, size in zip(hint, mesh, strict=True))
            for position, hint in self._inputs.hints.items()
        }
        offers = list(map(self._offers, mesh))
        return domains_of(self._outline, offers, self._inputs._replace(hints=hints))

    def _offers_for(self, devices: int) -> Offers:
        return Offers(self._outline, devices, None if devices > 1 else ())

    @functools.cached_property
    def _batch(self) -> Batch | None:
        return batch_of(self._outline)

    def _count_micro_batches(self) -> int:
        asked, stages = self._request.micro_batches, self._request.stage_count
        if (asked or stages) == 1:
            return 1
        if self._batch is None:
            raise UnsupportedError(
                "the step can't run in micro-batches: no input that it only reads has an axis, "
                "longer than 1, that runs through a matrix product or a convolution"
            )
        size = self._batch.size
        counts = [count for count in range(2, size + 1) if size % count == 0]
        most = min(_MICRO_BATCHES_PER_STAGE * stages, size // self._devices)
        return asked or max((count for count in counts if count <= most), default=counts[0])

    def _make_pipeline(self) -> None:
        assert self._batch is not None
        module, node = in_micro_batches(
            self._outline.module, self._batch, self._micro_batches, self._cluster
        )
        outline = self._outline = Outline(module)
        self._staging, stages = Staging(outline), self._request.stages
        del self._batch  # It is now an axis of each micro-batch.
        if self._request.stage_count > 1:
            loop = outline.work_of[node]
            cutter = Cutter(outline, loop, Costs(self._cluster, (1,)))
            if isinstance(stages, int):
                segments = cutter.balanced(stages, self._devices)
            else:
                segments = cutter.placed(
                    [(x, matching("stages", x, module.input_names)) for x in stages]
                )
            self._staging = Staging(outline, loop, segments, self._inputs.distributed)


def too_little_memory(limit: int, needed: int) -> InputError:
    return InputError(
        f"no plan fits in {limit:,} bytes a device: the smallest workable limit is {needed:,} "
        "bytes. More devices, stages or micro-batches would lower that, and so would "
        "parallel.distribute on a model that is passed as plain arrays"
    )


def _stays_whole(node: Node) -> bool:
    return rule_of(node.op) is not None or node.op.decompose is None


def _prepared(module: Module) -> Module:
    for node in module.walk():
        if "group" in node.attrs or node.op in (P.send, P.receive):
            problem = "parallel.jit inserts the collectives itself. Call this inside sorus.jit"
            raise UnsupportedError(node.blame(problem))
    compiler.optimize(module, "recognize")
    decompose(module, _stays_whole)
    eliminate_common(module)
    eliminate_dead(module)
    return module
