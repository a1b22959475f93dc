"""From a schedule to the launch plan."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence

from sorus.backends.cuda.dependences import Dependences
from sorus.backends.cuda.frames import Frame, divisor_of, listed, word, words_in
from sorus.backends.cuda.kernels.nonce import DRAWN, Nonce
from sorus.backends.cuda.source import Found, Kernel, Part, Source, source_of
from sorus.backends.lowering import Transfer
from sorus.backends.weights import WeightLayout
from sorus.errors import ExecutionError, ExecutionOverflowError
from sorus.executable.cuda import plan
from sorus.executable.cuda.plan import ALIGNMENT, Formula, Instruction, Message, Plan
from sorus.ir import dims
from sorus.ir.core import BAD_SIZE
from sorus.ir.dims import Sym
from sorus.ir.dtypes import DType, short_name
from sorus.ir.primitive import too_large
from sorus.primitives.control import MAX_CALL_DEPTH, TOO_DEEP
from sorus.schedule import arena, steps
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.steps import Block, Launch, Routine, Schedule, Step
from sorus.schedule.views import View

_TRITON_TYPES = {"bool": "u8", "f16": "fp16", "f32": "fp32", "f64": "fp64"}
_WORD_LIMIT = 1 << 63


def _pointer_to(dtype: DType) -> str:
    return "*" + _TRITON_TYPES.get(short_name(dtype), short_name(dtype))


class Planner:
    """What the routines of one program share, and what they leave for its interface."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.weights = schedule, WeightLayout()
        self.launches: list[Launch] = []
        self.host_calls: list[steps.Host] = []
        self.failures: list[Message] = []
        self._sources: dict[Hashable, Source] = {}
        self._kernels: dict[plan.Kernel, int] = {}
        routines = [_RoutinePlanner(self, routine).routine for routine in schedule.routines]
        self.plan = Plan(list(self._kernels), routines, self.failures)

    def source(self, step: Launch) -> Source:
        assert isinstance(step.kernel, Kernel)
        reads, writes = (tuple(x.anonymous() for x in views) for views in (step.reads, step.writes))
        if (key := (step.kernel, reads, writes)) not in self._sources:
            self._sources[key] = source_of(*key)
        return self._sources[key]

    def kernel_number(self, source: Source, alignments: Iterable[int]) -> int:
        types = [*map(_pointer_to, source.pointers), *["i64"] * len(source.sizes)]
        divisors = [*alignments, *(math.gcd(divisor_of(x), ALIGNMENT) for x in source.sizes)]
        if source.failure:
            types, divisors = [*types, "*i64", "i64"], [*divisors, ALIGNMENT, 1]
        kernel = plan.Kernel(
            source.text, tuple(types), tuple(divisors), source.warps, source.stages
        )
        return self._kernels.setdefault(kernel, len(self._kernels))


class _OpenRegion:
    def __init__(self) -> None:
        self.launches: list[plan.Launch] = []
        self.dependences = Dependences()
        self.may_fail = self.commits = False


class _RoutinePlanner:
    def __init__(self, planner: Planner, routine: Routine) -> None:
        self._planner, self._routine = planner, routine
        self._is_main = routine is planner.schedule.main
        symbols = planner.schedule.input_symbols
        self._frame = Frame(routine, symbols, planner.weights, is_main=self._is_main)
        # A kernel that fails doesn't stop the later ones, so the host must look before any of them
        # writes to the caller's state. A callee's results may be that state.
        state = routine.overwritten if self._is_main else routine.outputs
        self._state = {view.buffer.root for view in state}
        #: The words that change from run to run of a graph, but not its sizes.
        self._indices: set[int] = set()
        self._tickets: dict[Buffer, int] = {}
        self._region = _OpenRegion()
        self._code: list[Instruction] = []
        self._levels = 0
        code = [*self._block(routine.body), plan.Settle()]
        self.routine = plan.Routine(self._frame.words, self._frame.first_argument, code)

    def _block(self, block: Block) -> list[Instruction]:
        self._close_region()
        outer, levels, self._code = self._code, self._levels, []
        for number, stage in enumerate(arena.plan(block)):
            checks = list(itertools.takewhile(_is_check, stage.steps))
            for step in checks:
                self._step(step)
            if block is self._routine.body and self._is_main and number == 0:
                self._allocate_outputs()
            if stage.slots:
                self._emit(self._frame.reserve(stage, self._levels))
                self._levels += 1
            for step in stage.steps[len(checks) :]:
                self._step(step)
        self._close_region()
        code, self._code, self._levels = self._code, outer, levels
        return code

    def _emit(self, *instructions: Instruction) -> None:
        self._close_region()
        self._code += instructions

    def _allocate_outputs(self) -> None:
        frame, outputs = self._frame, enumerate(self._routine.outputs)
        views = {place: view for place, view in outputs if view.buffer.home is Home.CALLER}
        words = [frame.place(view.buffer).word for view in views.values()]
        shapes = listed(listed(map(frame.size, view.shape)) for view in views.values())
        self._emit(plan.Outputs(list(views), words, shapes))

    def _step(self, step: Step) -> None:
        frame = self._frame
        if isinstance(step, Launch) and isinstance(step.kernel, Transfer):
            self._transfer(step, step.kernel)
        elif isinstance(step, Launch):
            self._launch(step)
        elif isinstance(step, steps.Check):
            if max(map(abs, dims.bounds(step.zero))) >= _WORD_LIMIT:
                overflows = f"abs({frame.size(step.zero)}) >= {_WORD_LIMIT}"
                self._check(step, overflows, [ExecutionOverflowError, "a size overflows 64 bits"])
            self._check(step, frame.size(step.zero), step.message)
        elif isinstance(step, steps.Limit):
            count = "*".join(f"max({frame.size(dim)}, 1)" for dim in step.shape)
            self._check(step, f"{count} > {dims.MAX_SIZE}", too_large(step.shape))
        elif isinstance(step, steps.Bind):
            self._emit(*self._fetch(step.reads[0], frame.bind(step.symbol)))
            size = dims.symbol(step.symbol)
            self._check(step, f"not 0 <= {frame.size(size)} <= {dims.MAX_SIZE}", [size, BAD_SIZE])
        elif step.blocks:
            self._control(step)
        elif isinstance(step, steps.Call):
            self._check(step, f"{word(plan.DEPTH)} >= {MAX_CALL_DEPTH}", [TOO_DEEP])
            addresses = listed(map(frame.address, (*step.reads, *step.writes)))
            callee = self._planner.schedule.routines.index(step.callee)
            self._emit(plan.Settle(), plan.Call(callee, self._levels, addresses))
        elif isinstance(step, steps.Host):
            calls = self._planner.host_calls
            self._emit(plan.Settle(), plan.Host(len(calls), listed(map(frame.tensor, step.reads))))
            calls.append(step)
        elif isinstance(step, steps.Stash):
            (x, start), kept = step.reads, frame.new_word()
            extent = listed([*frame.extent(x), f"{word(kept)}*{x.dtype.itemsize}"])
            self._emit(*self._fetch(start, kept), plan.Stash(step.number, extent))
        elif isinstance(step, steps.Unstash):
            extent = listed(frame.extent(step.writes[0]))
            self._emit(plan.Settle(), plan.Unstash(step.number, extent))
        elif isinstance(step, steps.Publish):
            self._emit(plan.Publish(step.output, frame.tensor(step.reads[0])))
        else:
            assert isinstance(step, steps.Keep), step

    def _fetch(self, scalar: View, number: int) -> list[Instruction]:
        fetch = plan.Fetch(number, self._frame.address(scalar), scalar.dtype.itemsize)
        return [plan.Settle(), fetch]

    def _control(self, step: Step) -> None:
        frame = self._frame
        if isinstance(step, steps.Repeat):
            index = frame.bind(step.symbol)
            self._indices.add(index)
            body = [*self._block(step.blocks[0]), plan.Assign(index, f"{word(index)} + 1")]
            self._emit(plan.Assign(index, "0"))
            self._loop([], f"{word(index)} >= {frame.size(step.count)}", body)
            return
        condition = frame.new_word()
        fetch, is_false = self._fetch(step.reads[0], condition), f"not {word(condition)}"
        if isinstance(step, steps.Loop):
            self._loop(fetch, is_false, self._block(step.blocks[0]))
        else:
            then, otherwise = map(self._block, step.blocks)
            then.append(plan.Jump(len(otherwise)))
            self._emit(*fetch, plan.Jump(len(then), is_false), *then, *otherwise)

    def _loop(self, head: list[Instruction], is_over: Formula, body: list[Instruction]) -> None:
        turn = [*head, plan.Jump(len(body) + 1, is_over), *body]
        self._emit(*turn, plan.Jump(-len(turn) - 1))

    def _check(self, step: Step, fails: Formula, message: Sequence[Part]) -> None:
        self._emit(plan.Check(fails, self._message(step, message)))

    def _message(self, step: Step, parts: Sequence[Part]) -> Message:
        kind, template, values = ExecutionError.__name__, "", []
        for part in [*(f"{label}: " for label in step.origin[:1]), *parts]:
            if part is Found or isinstance(part, Sym):
                template += "{}"
                values.append(self._frame.size(part) if isinstance(part, Sym) else word(plan.FOUND))
            elif isinstance(part, type):
                kind = part.__name__
            else:
                template += str(part).replace("{", "{{").replace("}", "}}")
        return Message(kind, template, listed(values))

    def _launch(self, step: Launch) -> None:
        planner, frame, source = self._planner, self._frame, self._planner.source(step)
        commits = any(view.buffer.root in self._state for view in step.writes)
        if commits and self._region.may_fail:
            self._close_region()
        if isinstance(step.kernel, Nonce):
            self._indices.add(frame.bind(DRAWN))
            self._code.append(plan.Draw(frame.symbols[DRAWN], step.kernel.counted))
        views, programs = (*step.reads, *step.writes), source.programs
        if step.writes:
            written = dims.total(view.distinct_size for view in step.writes)
            programs = dims.ifzero(written, 0, programs)
        arguments = [frame.size(programs), *map(frame.address, views)]
        arguments += map(frame.size, source.sizes)
        reads = [frame.place(view.buffer) for view in step.reads]
        writes: list[Hashable] = [frame.place(view.buffer) for view in step.writes]
        if source.failure:
            planner.failures.append(self._message(step, source.failure))
            arguments += [word(plan.ERROR), str(len(planner.failures))]
            # Those that may fail keep their order, so the first failure is the one reported.
            writes.append(plan.ERROR)
        region, formula = self._region, listed(arguments)
        kernel = planner.kernel_number(source, map(frame.alignment, views))
        after = region.dependences.add(reads, writes)
        region.launches.append(
            plan.Launch(kernel, len(planner.launches), formula, words_in(formula), after)
        )
        planner.launches.append(step)
        region.commits |= commits
        region.may_fail |= bool(source.failure)
        if source.failure and self._indices.intersection(words_in(planner.failures[-1].values)):
            # The message needs this turn's index.
            self._emit(plan.Settle())

    def _transfer(self, step: Launch, transfer: Transfer) -> None:
        frame, (kind, peers, details) = self._frame, transfer
        views = [*step.reads, *step.writes]
        ticket = self._tickets.setdefault(views[-1].buffer, len(self._tickets))
        if kind == "wait":
            self._emit(plan.Await(ticket))
            return
        data, arguments = views[0], frame.extent(views[0])
        if kind == "all_reduce":
            arguments[1], details = frame.size(data.size), (data.dtype.name, *details)
        elif kind in ("all_gather", "swap_blocks"):
            arguments, (blocks,), details = [], details, ()
            for view, sizes in zip(views, blocks, strict=False):
                in_bytes = (frame.size(size * data.dtype.itemsize) for size in sizes)
                arguments += [frame.address(view), listed(in_bytes)]
        # What a failed kernel left must not reach the other ranks.
        self._emit(plan.Settle(), plan.Transfer(ticket, kind, peers, listed(arguments), details))

    def _close_region(self) -> None:
        region, self._region = self._region, _OpenRegion()
        if not region.launches:
            return
        words = {number for launch in region.launches for number in launch.words}
        sizes = sorted(words.intersection(self._frame.symbols.values()) - self._indices)
        self._code += [plan.Settle()] * region.commits
        self._code.append(plan.Region(region.launches, sizes, region.may_fail))


def _is_check(step: Step) -> bool:
    return isinstance(step, steps.Check | steps.Limit)
