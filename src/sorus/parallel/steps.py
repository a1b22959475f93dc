"""`parallel.jit`: plan a traced step, and run this rank's share of it."""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import EllipsisType
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar, overload

import numpy as np

from sorus import loading
from sorus import primitives as P
from sorus.compiled import dispatch, variants
from sorus.executable.interface import Form
from sorus.executable.program import Program
from sorus.ir.graph import Module
from sorus.ir.printer import digest
from sorus.ir.types import TensorType
from sorus.mpi import agreement, world
from sorus.native import llvm
from sorus.parallel import measuring
from sorus.parallel.arrays import DistributedArray, check_replicated
from sorus.passes.buckets import merge_into_buckets
from sorus.passes.overlap import typical_bytes
from sorus.sharding.costs import Arrangement
from sorus.sharding.placements import Mesh
from sorus.sharding.plan import Plan
from sorus.sharding.planner import Planner, too_little_memory
from sorus.sharding.request import Request
from sorus.sharding.units import parse_bytes

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Axis: TypeAlias = int | EllipsisType | None

_STEP = "which step to run"
#: How often a plan is made again for a lower limit, before the smallest plan is tried.
_RETRIES = 2
#: Lowering the limit by just the excess would often give the same plan again.
_MARGIN = 0.97
_IS_INTERCEPTING = ContextVar("is_intercepting", default=False)


class Intercepted(BaseException):
    """Stops a script at its first call of a step, with all that a plan is made from."""

    def __init__(self, step: Step, distributed: Sequence[int]) -> None:
        self.step, self.distributed = step, distributed


@contextlib.contextmanager
def intercepting() -> Iterator[None]:
    token = _IS_INTERCEPTING.set(True)
    try:
        yield
    finally:
        _IS_INTERCEPTING.reset(token)


@overload
def jit(fn: Callable[_P, _R], /, **options: Any) -> Callable[_P, _R]: ...


@overload
def jit(**options: Any) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...


def jit(  # type: ignore[misc]
    fn: Callable[..., Any] | None = None,
    /,
    *,
    memory_limit: int | str | None = None,
    mesh: int | Sequence[int] | None = None,
    splits: Mapping[str, _Axis | Sequence[_Axis]] | None = None,
    stages: int | Sequence[str] = 1,
    micro_batches: int | None = None,
    threads: int | None = None,
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Compile a step that is written for one device, and split it over the ranks of the job.

    Every rank calls it with the same arguments, and gets the same result. `memory_limit` bounds
    each rank's tensors. `mesh` arranges the ranks of a stage, and `splits` maps the names of
    arrays to the axes that it must split. `stages` is the length of a pipeline, or the names of the
    arrays at which its later stages begin.
    """
    limit = None if memory_limit is None else parse_bytes(memory_limit, "memory_limit")
    loader = functools.partial(Step, Request.of(mesh, stages, micro_batches, splits), limit)
    engine = variants.Engine(loader, (DistributedArray,), fixes_sizes=True)
    decorate = dispatch.decorator(engine, loading.thread_count(threads), static_argnames)
    return decorate if fn is None else decorate(fn)


class _Share(NamedTuple):
    """This rank's compiled part of a plan."""

    entry: variants.Entry
    #: For each distributed input, the regions that the ranks must hold.
    regions: dict[int, Any]
    token: str


class Step:
    """A traced step. It is planned when it is called, since that tells what is distributed."""

    def __init__(
        self,
        request: Request,
        limit: int | None,
        module: Module,
        input_forms: Sequence[Form],
        output_forms: Sequence[Form],
        callbacks: Sequence[Callable[..., Any]],
        threads: int,
    ) -> None:
        self.request, self.limit, self.module, self.threads = request, limit, module, threads
        self._calling = input_forms, output_forms, callbacks
        written = set(module.overwrites.values())
        self._expected = [
            (form, value.type, position in written)
            for position, (form, value) in enumerate(
                zip(input_forms, module.main.params, strict=True)
            )
        ]
        self._shares: dict[tuple[int, ...], _Share] = {}

    def __call__(self, *inputs: Any) -> tuple[Any, ...] | None:
        # Whatever one rank alone might decline is declined before the ranks meet.
        if not all(_fits(x, *expected) for x, expected in zip(inputs, self._expected, strict=True)):
            return None
        distributed = tuple(i for i, x in enumerate(inputs) if isinstance(x, DistributedArray))
        if len({id(inputs[i]) for i in distributed}) < len(distributed):
            return None
        share = self._shares.get(distributed)
        if share is None:
            if _IS_INTERCEPTING.get():
                raise Intercepted(self, distributed)
            share = self._shares[distributed] = self._compile(inputs, distributed)
            gc.collect()  # The trace has cycles, which hold the first call's arrays.
            llvm.release_memory()
        world.agree(_STEP, share.token)
        own = list(inputs)
        for position, regions in share.regions.items():
            inputs[position]._redistribute(regions)
            own[position] = inputs[position].local
        return share.entry(*own)

    def _compile(self, inputs: Sequence[Any], distributed: Sequence[int]) -> _Share:
        names, params = self.module.input_names, self.module.main.params
        described = (
            f"{name}: {'distributed ' * (i in distributed)}{value.type}"
            for i, (name, value) in enumerate(zip(names, params, strict=True))
        )
        world.agree(_STEP, f"a new one, on {', '.join(described)}")
        world.agree("the options of parallel.jit", repr((self.request, self.limit)))
        world.agree("what the step computes", digest(self.module).encode())
        check_replicated({names[i]: x for i, x in enumerate(inputs) if i not in distributed})
        cluster = measuring.measure(self.threads)
        planner = Planner(self.module, distributed, cluster, self.request)
        plan, program = self._fitting(planner, self.limit or cluster.memory)
        token = f"the one with the hash {digest(self.module)[:8]}-{_hash_of(plan)}"
        regions = {position: plan.regions_of(position) for position in distributed}
        return _Share(program.entry(*self._calling), regions, token)

    def _fitting(self, planner: Planner, limit: int) -> tuple[Plan, Program]:
        """The planner estimates memory. Only the compiled programs tell whether a plan fits."""
        target, retries = float(limit), _RETRIES
        while True:
            plan = _common_plan(planner, target)
            own = plan.module_for(world.rank())
            merge_into_buckets(own, world.gather)
            in_transit = _bytes_in_transit(own)
            program = loading.load_traced(own, self.threads)
            needed = max(world.gather(_bytes_of(program) + in_transit))
            if needed <= limit:
                return plan, program
            if not target:
                raise too_little_memory(limit, needed)
            has_room = retries and plan.memory <= target
            target, retries = has_room * plan.memory * limit / needed * _MARGIN, retries - 1


def _fits(x: Any, form: Form, type_: TensorType, is_written: bool) -> bool:
    if form is not Form.ARRAY:
        is_python = type(x) in (bool, int, float)
        is_number = is_python if form is Form.PYTHON else isinstance(x, np.generic)
        return is_number and np.asarray(x).dtype == type_.dtype
    if type(x) is np.ndarray:
        if not (x.flags.carray if is_written else x.flags.c_contiguous and x.flags.aligned):
            return False
    elif not isinstance(x, DistributedArray):
        return False
    return bool(x.dtype == type_.dtype and x.shape == type_.shape)


def _common_plan(planner: Planner, limit: float) -> Plan:
    """One rank searches, since processors that round differently could break a tie differently."""

    def choices() -> tuple[Mesh, list[Arrangement]]:
        plan = planner.plan(limit)
        return plan.mesh, plan.chosen

    plan = planner.plan_of(*agreement.from_first(choices))
    world.agree("the plan", _hash_of(plan))
    return plan


def _hash_of(plan: Plan) -> str:
    choices = plan.mesh, plan.chosen, plan.ledger.staging.runners
    return hashlib.sha256(repr(choices).encode()).hexdigest()[:8]


def _bytes_in_transit(module: Module) -> int:
    """Outside the arena, MPI may copy what it reduces, and a message is copied until it leaves."""
    nodes = (node for node in module.walk() if node.op in (P.all_reduce, P.send))
    return max((typical_bytes(node.inputs[0]) for node in nodes), default=0)


def _bytes_of(program: Program) -> int:
    interface = program.interface
    tensors = (x for x in (*interface.inputs, *interface.outputs) if not x.is_late)
    held = sum(math.prod(map(int, x.shape)) * x.dtype.itemsize for x in tensors)
    working = interface.arena_bytes + interface.scratch_bytes * program.threads
    return held + working + interface.weight_bytes
