"""From a function and one call's arguments to a module, and the guard that goes around it."""

from __future__ import annotations

import inspect
import os
import traceback
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

from sorus.errors import InternalError
from sorus.executable.interface import Form
from sorus.frontends.python import known, text
from sorus.frontends.python.choices import Choices, Retrace, Signal
from sorus.frontends.python.flow import branches
from sorus.frontends.python.flow.jumps import Exit, Jump, Outcome
from sorus.frontends.python.flow.lifting import Needs, called_from
from sorus.frontends.python.mirror.endings import Ending
from sorus.frontends.python.mirror.guard import Source
from sorus.frontends.python.mirror.history import History
from sorus.frontends.python.mirror.objects import Mirror
from sorus.frontends.python.overrides import callee
from sorus.frontends.python.syntax.expressions import RUNTIME
from sorus.frontends.python.trace import Trace, UserGlobals, unsupported
from sorus.ir import dims


class Stopped(Exception):
    """Stops the program at one of the user's `raise` or `return` statements. Its arguments are
    the number of the statement, and the values that the exception or the result is made from."""


class Traced(Trace):
    def __init__(self, choices: Choices, history: History) -> None:
        super().__init__(choices)
        self.mirror = Mirror(self, history)
        self.output_forms: list[Form] = []
        #: The guard's last lines, for a normal end and for each such stop.
        self.ending: list[str] = []
        self.stops: list[list[str]] = []

    def captured(self, x: Any, path: str) -> Any:
        return self.mirror.constant(x, path)

    def raise_at_run_time(self, error: BaseException) -> None:
        (where,) = {origin for raised, origin in self.raised if raised is error}
        error.add_note(f"Raised at {''.join(where)}")
        self.run_time_errors.append(type(error))
        self._stop(error, "raise {} from None")

    def return_at_run_time(self, result: Any) -> None:
        self.run_time_errors.append(Signal)
        self._stop(result, "return {}")

    def _stop(self, x: Any, statement: str) -> None:
        ending, number = Ending(self.mirror), len(self.stops)
        for entry in ending.written_inputs().values():
            value = ending.output(entry.tracer.value, Form.ARRAY)
            ending.lines.append(f"{entry.source.code}[...] = {value}")
        last = statement.format(ending.expression(x))
        self._keep_apart(ending.update_containers())
        self.stops.append([*ending.lines, last])

        def stop(*values: Any) -> NoReturn:
            raise Stopped(number, values)

        text.call_host(stop, ending.values, ending.forms)

    def run(
        self,
        function: Any,
        names: Sequence[str],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        static: Collection[str],
    ) -> None:
        mirror, guard = self.mirror, self.mirror.guard
        guard.lines.append(f"({''.join(f'a{i}, ' for i in range(len(args)))}) = args")
        guard.miss_if(f"list(kwargs) != {guard.constant(list(kwargs))}" if kwargs else "kwargs")

        def argument(x: Any, code: str, name: str) -> Any:
            return mirror.copy(x, Source(code, name, True, name in static))

        positional = [argument(x, f"a{i}", names[i]) for i, x in enumerate(args)]
        named = {k: argument(x, f"kwargs[{guard.constant(k)}]", k) for k, x in kwargs.items()}
        copy = mirror.copy(function, Source("function", getattr(function, "__name__", "function")))
        self.has_rewritten_root = RUNTIME in getattr(
            getattr(copy, "__code__", 0), "co_freevars", ()
        )

        def body() -> None:
            raise Jump(Outcome.of(Exit.RETURN, callee(copy)(*positional, **named)))

        outcome = branches.run(body, is_region=True)
        if outcome.exits:
            self._finish(outcome.result)
        self.module.functions = called_from(self.main.graph.walk())
        if any(Needs(f.graph, self.module.input_symbols).free for f in self.module.functions):
            raise unsupported(
                "a rule or an operator's gradient reads a captured array inside a function that "
                "recurses on data. Write the recursion as a loop"
            )

    def _finish(self, result: Any) -> None:
        ending, module = Ending(self.mirror), self.module
        returned = ending.expression(result)
        changed = ending.update_containers()
        self._keep_apart(changed)
        self.ending, self.output_forms = [*ending.lines, f"return {returned}"], ending.forms
        results = list(ending.values)
        for position, entry in ending.written_inputs().items():
            module.overwrites[len(results)] = position
            results.append(entry.tracer.value)
        module.main.results = results
        module.output_names = [f"result {i}" for i in range(len(results))]

    def _keep_apart(self, changed: list[str]) -> None:
        """A container that changes must not be another one as well, at a later call."""
        sources, held = self.mirror.sources, [x.holder for x in self.outside.values()]
        kinds = {type(x) for x in held if sources[id(x)].code in changed}
        for kind in kinds:
            names = [sources[id(x)].code for x in held if type(x) is kind]
            if len(names) > 1:
                ids = ", ".join(f"id({name})" for name in names)
                self.mirror.guard.miss_if(f"len({{{ids}}}) != {len(names)}")

    def must_be_row_major(self) -> set[int]:
        """The positions of those inputs. A computed array may take its order from any of them."""
        cells, relied = [x.tracer.cell for x in self.mirror.inputs.all], self.relies_on_order
        return {i for i, cell in enumerate(cells) if cell in relied or relied.difference(cells)}

    def retrace_if_that_helps(self, failure: BaseException) -> None:
        """What fails for all sizes or flags may work for the ones at hand. If not, the error
        will show those."""
        known.fix_conditions(failure)
        for site in reversed(self.suspect_loops):
            if site not in self.choices.unrolled:
                self.choices.failures[site] = failure
                self.choices.unrolled.add(site)
                raise Retrace
        known.fix_sizes(map(dims.symbol, self.size_paths), failure)


def trace(
    function: Callable[..., Any],
    like: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    history: History,
    static: Collection[str] = (),
    kind: type[Traced] = Traced,
) -> Traced:
    """`like` has the names of the parameters."""
    choices, names = Choices(), positional_names(like, len(args))
    while True:
        traced = kind(choices, history)
        try:
            with traced.active():
                try:
                    traced.run(function, names, args, kwargs, static)
                    return traced
                except (InternalError, RecursionError):
                    raise
                except Exception as error:
                    failure = traced.explained(error)
                    traced.retrace_if_that_helps(failure)
        except Retrace:
            continue
        raise _as_users_see_it(failure)


def positional_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"args[{i}]" for i in range(len(names), count))]


def _as_users_see_it(error: BaseException) -> BaseException:
    """Keep one frame for each of the user's calls, and none of ours."""
    if os.environ.get("SORUS_VERIFY"):
        return error
    kept: types.TracebackType | None = None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        name = frame.f_code.co_qualname
        is_repeat = kept is not None and kept.tb_frame.f_code.co_qualname == name
        if isinstance(frame.f_globals, UserGlobals) and not is_repeat:
            kept = types.TracebackType(kept, frame, frame.f_lasti, line)
    return error.with_traceback(kept)
