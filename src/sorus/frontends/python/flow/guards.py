"""`try` and `with` run at compile time, so they can't hold what only happens at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionError, ExecutionIndexError, SorusError
from sorus.frontends.python.choices import Signal
from sorus.frontends.python.flow import frames
from sorus.frontends.python.flow.jumps import Jump
from sorus.frontends.python.trace import current, unsupported
from sorus.ir.graph import Node


class Guard:
    """Surrounds the body of a `try`, or of a `with`, whose manager must not see a jump."""

    def __init__(self, statement: str, handled: Callable[[], Any] | None, is_plain: bool) -> None:
        """A plain manager, such as `np.errstate`, changes nothing that traced code can see."""
        self.statement, self.handled, self.is_plain = statement, handled, is_plain
        self.jump: Jump | None = None

    def __enter__(self) -> Guard:
        trace = current()
        self.region, self.last = trace.region, trace.region.graph.last
        self.errors = len(trace.run_time_errors)
        if self.statement == "with" and not self.is_plain:
            frames.hold_everything()  # The manager may have kept any of it.
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        trace = current()
        if error is not None and not isinstance(error, Jump):
            is_ours = isinstance(error, Signal | SorusError)
            if isinstance(error, ExecutionError):
                self._check_uncaught([type(error)])
            if not (self.is_plain or is_ours) and trace.region is not self.region:
                raise self._refusal(f"{type(error).__name__} is raised on some paths") from error
            return False
        if not self.is_plain:
            self._check()
        if error and self.statement == "try":
            trace.frames[-1].held.append(error.outcome.result)  # It waits while `finally` runs.
        self.jump = error if self.statement == "with" else None
        return self.jump is not None

    def _check(self) -> None:
        trace = current()
        if trace.region is not self.region:
            raise self._refusal("a return, break or continue depends on the data")
        explicit = trace.run_time_errors[self.errors :]
        if self.handled is None:
            if explicit:
                raise self._refusal("a return, a raise or an assert depends on the data")
            return
        self._check_uncaught([*explicit, *(k for node in self._nodes() for k in _failures(node))])

    def _check_uncaught(self, kinds: list[type[BaseException]]) -> None:
        for kind in kinds:
            if self.handled and issubclass(kind, self.handled()):
                raise self._refusal(f"a run-time {kind.__name__} would be caught")

    def _nodes(self) -> Iterator[Node]:
        node = self.last.next if self.last else self.region.graph.first
        while node:
            yield node
            yield from (inner for region in node.regions for inner in region.walk())
            node = node.next

    def _refusal(self, what: str) -> Exception:
        return unsupported(
            f"{what} inside a `{self.statement}` statement, which runs at compile time. Test the "
            "condition with `if`, or move the statement outside jit"
        )

    def resume(self) -> None:
        if self.jump:
            raise self.jump


def _failures(node: Node) -> Iterator[type[BaseException]]:
    if node.op in (P.assert_, P.require):
        first = node.attrs["message"][0]
        yield first if isinstance(first, type) else ExecutionError
    elif "indices" in node.op.free_inputs:
        yield ExecutionIndexError
