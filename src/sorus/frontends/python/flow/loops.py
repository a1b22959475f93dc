"""Loops. A short one runs in Python and is copied out; any other becomes a loop in the graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from sorus.errors import InternalError
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.flow import branches, state
from sorus.frontends.python.flow.branches import Block, Dead, proceed, run, truth
from sorus.frontends.python.flow.jumps import Exit
from sorus.frontends.python.flow.native_loop import NativeLoop
from sorus.frontends.python.flow.sequences import Indexed, as_indexed
from sorus.frontends.python.flow.stacking import Collector
from sorus.frontends.python.known import fix_conditions, fix_sizes
from sorus.frontends.python.trace import current, unsupported
from sorus.frontends.python.tracer import python_size
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Value

#: The most copies of a body, counting those that enclosing loops make.
_MOST_COPIES = 8
#: Iterations that add nothing to the graph are plain Python, and may go on for this long.
_MOST_IDLE_ITERATIONS = 1000
#: The limit for a loop that can't be native.
_MOST_FORCED_COPIES = 2000


def while_loop(site: Hashable, test: Block, body: Block, orelse: Block | None, dead: Dead) -> None:
    _Loop(site, lambda done: truth(test()), lambda index: body(), None, dead).trace(orelse)


def for_loop(
    site: Hashable,
    iterable: Any,
    body: Callable[[Any], Any],
    orelse: Block | None,
    dead: Dead,
    appended: Sequence[Any] = (),
) -> None:
    """`appended` has the cells of the variables that the body only calls `.append` on."""
    indexed = as_indexed(iterable)
    if indexed is None:
        state.check_iterator(iterable)
        items, held = iter(iterable), current().frames[-1].held
        place = len(held)
        held.append(items)
        try:
            _PythonLoop(site, items, body, dead).trace(orelse)
        finally:
            del held[place]
    else:
        _CountedLoop(site, indexed, body, dead, appended).trace(orelse)


class _Loop:
    appended: Sequence[Any] = ()
    can_be_native = True

    def __init__(
        self,
        site: Hashable,
        test: Callable[[Dim], bool | Value],
        body: Callable[[Dim], Any],
        count: Dim | None,
        dead: Dead,
    ) -> None:
        """`test(done)` says whether to go on, and `body(done)` runs the next iteration."""
        self.site, self.test, self.body, self.count, self.dead = site, test, body, count, dead
        self.choices = current().choices

    def trace(self, orelse: Block | None) -> None:
        is_short = isinstance(self.count, int) and self.count <= 1
        self.can_be_native &= not is_short and self.site not in self.choices.unrolled
        is_symbolic = not isinstance(self.count, int | None)
        is_native = self.can_be_native and (is_symbolic or self.site in self.choices.native)
        outcome = run(self._native if is_native else self._in_python, self.dead)
        if orelse:

            def jump() -> None:
                proceed(outcome.without(Exit.NORMAL).absorbing(Exit.BREAK))

            branches.branch(outcome.is_(Exit.NORMAL), orelse, jump)
        else:
            proceed(outcome.absorbing(Exit.BREAK))

    def _iterate(self, done: Dim) -> None:
        proceed(run(lambda: self.body(done), self.dead).absorbing(Exit.CONTINUE))

    def _in_python(self) -> None:
        trace = current()
        if not isinstance(self.count, int | None):
            fix_sizes([self.count], self._too_long())
            raise self._too_long()
        outer, forks = trace.copies, len(trace.forks)
        expected = self.count if self.can_be_native and isinstance(self.count, int) else 1
        done = copies = 0
        try:
            trace.copies *= expected
            while (going := self.test(done)) is not False:
                mark = trace.progress()
                if going is True:
                    self._iterate(done)
                done, copies = done + 1, copies + (trace.progress() != mark)
                too_many = copies and max(expected, copies) * outer > _MOST_COPIES
                on_data = going is not True or (self.count is None and len(trace.forks) > forks)
                if self.can_be_native and (too_many or on_data or done > _MOST_IDLE_ITERATIONS):
                    self.choices.native.add(self.site)
                    raise Retrace
                if going is not True or copies > _MOST_FORCED_COPIES:
                    raise self._too_long()
        finally:
            trace.copies = outer

    def _too_long(self) -> BaseException:
        return self.choices.failures.get(self.site) or unsupported(
            f"this loop would have to be copied out more than {_MOST_FORCED_COPIES} times, or "
            "for a number of times that depends on the data. Loop over a range or an array, and "
            "use the counter only in arithmetic and to index arrays"
        )

    def _native(self, done: int = 0) -> None:
        going = self.test(done)
        if going is False:
            return
        if done < self.choices.peeled[self.site]:

            def rest() -> None:
                self._iterate(done)
                self._native(done + 1)

            branches.branch(going, rest, lambda: None, self.dead, otherwise_is_rare=True)
            return
        loop = NativeLoop(self.site, self.test, self._iterate, done, self.count, self.dead)
        try:
            outcome = loop.trace(going, Collector.for_variables(self.appended))
        except InternalError:
            raise
        except Exception as error:
            self._fall_back(error, going)
            raise
        proceed(outcome)

    def _fall_back(self, error: Exception, going: bool | Value) -> None:
        """What fails as a native loop may still work when it is copied out."""
        trace = current()
        failure = self.choices.failures[self.site] = trace.explained(error)
        is_unbound = isinstance(error, NameError) and error.name not in trace.conflicts
        if is_unbound and not self.choices.peeled[self.site]:
            self.choices.peeled[self.site] += 1
            raise Retrace
        fix_conditions(failure)
        if isinstance(self.count, int) or (self.count is None and going is True):
            self.choices.unrolled.add(self.site)
            raise Retrace
        if self.count is not None:
            fix_sizes([self.count], failure)


class _CountedLoop(_Loop):
    def __init__(
        self,
        site: Hashable,
        indexed: Indexed,
        body: Callable[[Any], Any],
        dead: Dead,
        appended: Sequence[Any],
    ) -> None:
        count = indexed.count

        def test(done: Dim) -> bool | Value:
            # No loop gets to the end of the longest sequence.
            return count == dims.MAX_SIZE or truth(python_size(count - done) > 0)

        super().__init__(site, test, lambda done: body(indexed.item(done)), count, dead)
        self.appended = appended


class _PythonLoop(_Loop):
    """A loop over a list, a dict, a generator and so on."""

    can_be_native = False

    def __init__(
        self, site: Hashable, items: Iterator[Any], body: Callable[[Any], Any], dead: Dead
    ) -> None:
        pending: list[Any] = []

        def test(done: Dim) -> bool:
            for item in items:
                pending.append(item)
                return True
            return False

        super().__init__(site, test, lambda done: body(pending.pop()), None, dead)
