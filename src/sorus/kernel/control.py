"""Loops and branches. The Python body of each runs once, and writes the native body."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from sorus.kernel.emitter import body
from sorus.kernel.memory import Var
from sorus.kernel.values import Index, Val, as_value, boolean, i64


def loop(start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Index]:
    """`range`, in native code: `for i in loop(n)`. The step is positive."""
    if stop is None:
        start, stop = 0, start
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        trips = range(start, stop, step)
        if len(trips) <= 1:
            yield from trips
            return
    code = body()
    first, limit, stride = as_value(start), as_value(stop), as_value(step)
    top, latch, end = code.fresh("loop"), code.fresh("latch"), code.fresh("done")
    index, following = Val(code.fresh("%i"), i64), Val(code.fresh("%next"), i64)
    code.do(f"br {first < limit}, label %{top}, label %{end}")
    before = code.block
    code.start(top)
    code.do(f"{index.ref} = phi i64 [{first.ref}, %{before}], [{following.ref}, %{latch}]")
    code.open_scopes += 1
    yield index
    code.open_scopes -= 1
    code.do(f"br label %{latch}")
    code.start(latch)
    code.do(f"{following.ref} = add nsw {index}, {stride.ref}")
    code.do(f"br {following < limit}, label %{top}, label %{end}")
    code.start(end)


def vector_loop(start: Index, stop: Index, lanes: int) -> Iterator[tuple[Index, Index | None]]:
    """Cover a range with vectors: `for i, count in vector_loop(0, n, lanes)`.

    The body is written twice: for whole vectors, where `count` is None, and for the remainder.
    """
    remainder = (stop - start) % lanes
    whole_end = stop - remainder
    for index in loop(start, whole_end, lanes):
        yield index, None
    if isinstance(remainder, Val):
        with when(remainder > 0):
            yield whole_end, remainder
    elif remainder:
        yield whole_end, remainder


@contextmanager
def when(condition: Val | bool) -> Iterator[None]:
    code = body()
    then, end = code.fresh("then"), code.fresh("end")
    code.do(f"br {as_value(condition, boolean)}, label %{then}, label %{end}")
    code.start(then)
    yield
    code.do(f"br label %{end}")
    code.start(end)


@contextmanager
def forever() -> Iterator[Callable[[Val], None]]:
    """Repeat until the function that this yields is given a true condition."""
    code = body()
    top, end = code.fresh("again"), code.fresh("out")

    def leave_if(condition: Val) -> None:
        stay = code.fresh("stay")
        code.do(f"br {as_value(condition, boolean)}, label %{end}, label %{stay}")
        code.start(stay)

    code.do(f"br label %{top}")
    code.start(top)
    yield leave_if
    code.do(f"br label %{top}")
    code.start(end)


def end_step(totals: Sequence[Var] = ()) -> None:
    """Keep later loads after this point, in an unrolled loop that is short of registers. It makes
    no instruction. With 32 registers, LLVM hoists loads and then spills them. For AVX-512 it also
    puts off the arithmetic on `totals`, which are a register each."""
    code, machine = body(), body().module.target
    if machine.architecture == "aarch64":
        code.do('fence syncscope("singlethread") seq_cst')
    elif "avx512bw" in machine.features and 1 < len(totals) < machine.vector_registers:
        operands = ", ".join(str(total.value) for total in totals)
        code.do(f'call void asm sideeffect "", "{",".join("v" * len(totals))}"({operands})')


def spin_hint() -> None:
    """Tell the core that it is waiting for another."""
    architecture = body().module.target.architecture
    if architecture == "x86_64":
        body().call("llvm.x86.sse2.pause", "void")
    elif architecture == "aarch64":
        # Most cores treat `yield` as nothing at all, while `isb` takes about as long as `pause`.
        body().call("llvm.aarch64.isb", "void", ("i32", "15"))
