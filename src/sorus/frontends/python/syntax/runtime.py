"""What rewritten code calls."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from sorus import primitives as P
from sorus.errors import SorusError
from sorus.frontends.python import text
from sorus.frontends.python.choices import Signal
from sorus.frontends.python.flow import branches, calls, frames, loops
from sorus.frontends.python.flow.branches import Block, Dead, truth
from sorus.frontends.python.flow.frames import Frame
from sorus.frontends.python.flow.guards import Guard
from sorus.frontends.python.flow.jumps import Exit, Jump, Outcome
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.registry import holds_tracer
from sorus.frontends.python.overrides import callee
from sorus.frontends.python.trace import current, ops, origin
from sorus.frontends.python.tracer import Tracer, python_number

Names = Sequence[str]

guard, deferring, percent = Guard, text.deferring, text.percent
#: The user's `except` clauses must not catch these.
OURS = (Signal, SorusError)


def function(site: Hashable, variables: Block, body: Block, parameters: Names, dead: Names) -> Any:
    return calls.call(site, Frame(variables, body, dead), parameters)


def call(target: Any) -> Any:
    return callee(current().adopted(target))


def _dead(names: Names) -> Dead:
    return current().frames[-1].cell_ids(names)


def _nothing() -> None:
    pass


def if_(condition: Any, then: Block, otherwise: Block | None, dead: Names) -> None:
    branches.branch(truth(condition), then, otherwise or _nothing, _dead(dead))


def while_(site: Hashable, test: Block, body: Block, orelse: Block | None, dead: Names) -> None:
    loops.while_loop(site, test, body, orelse, _dead(dead))


def for_(
    site: Hashable,
    iterable: Any,
    body: Callable[[Any], Any],
    orelse: Block | None,
    dead: Names,
    appended: Names,
) -> None:
    variables = current().frames[-1].variables
    loops.for_loop(site, iterable, body, orelse, _dead(dead), [variables[n] for n in appended])


def listed(site: Hashable, iterable: Any, element: Callable[[Any], Any]) -> list[Any]:
    """A list comprehension, which may be a native loop like any other."""
    items: list[Any] = []

    def body(item: Any) -> None:
        value = element(item)
        items.append(value)

    with frames.entered(Frame(lambda: items, element, ())):
        loops.for_loop(site, iterable, body, None, frozenset(), [frames.cells_of(body)["items"]])
    return items


def searched(test: Any, site: Hashable, iterable: Any, element: Callable[[Any], Any]) -> Any:
    """`any` or `all` of a generator, as a loop that stops where Python's would."""
    if test not in (any, all):
        return call(test)(map(element, iterable))
    is_any = test == any
    answer = not is_any

    def stop() -> None:
        nonlocal answer
        answer = is_any
        raise break_()

    def body(item: Any) -> None:
        arms = (stop, _nothing) if is_any else (_nothing, stop)
        branches.branch(truth(element(item)), *arms)

    with frames.entered(Frame(lambda: answer, element, ())):
        loops.for_loop(site, iterable, body, None, frozenset())
    return answer


def contains(item: Any, container: Any) -> Any:
    if isinstance(container, Tracer):
        found: Any = container == item
        return as_bool(found.any())
    is_listed = type(container) in (tuple, list, set, frozenset)
    if not is_listed or not holds_tracer([item, *container]):
        return item in container
    found = False
    for other in container:
        found = or_(found, lambda other=other: other is item or as_bool(other == item))  # type: ignore[misc]
    return found


def return_(value: Any) -> Jump:
    # What is wrong with the result shows up later, and is then blamed on this line.
    origin()
    return Jump(Outcome.of(Exit.RETURN, value))


def break_() -> Jump:
    return Jump(Outcome.of(Exit.BREAK))


def continue_() -> Jump:
    return Jump(Outcome.of(Exit.CONTINUE))


def raised(make: Block) -> Any:
    error = text.deferring(make)
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    current().raised.append((error, origin()))
    return error


def choose(condition: Any, then: Block, otherwise: Block) -> Any:
    return branches.choose(truth(condition), then, otherwise)


def as_bool(x: Any) -> Any:
    condition = truth(x)
    return condition if isinstance(condition, bool) else python_number(condition)


def not_(x: Any) -> Any:
    condition = truth(x)
    if isinstance(condition, bool):
        return not condition
    return python_number(ops().apply(P.not_, condition))


def and_(left: Any, right: Block) -> Any:
    return choose(left, right, lambda: left)


def or_(left: Any, right: Block) -> Any:
    return choose(left, lambda: left, right)


def compare(left: Any, *links: tuple[Callable[[Any, Any], Any], Block]) -> Any:
    """A chain such as `a < b < c`."""
    (relation, operand), *rest = links
    right = operand()
    result = relation(left, right)
    return and_(result, lambda: compare(right, *rest)) if rest else result


def subject(x: Any) -> Any:
    return concrete(x, "for a match statement", "Use if and elif")
