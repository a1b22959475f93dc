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
from sorus.frontends.python.flow.jumps import RAISED, Exit, Jump, Outcome
from sorus.frontends.python.flow.state import Selected
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.registry import holds_tracer
from sorus.frontends.python.overrides import callee, type_of
from sorus.frontends.python.trace import current, ops, origin, unsupported
from sorus.frontends.python.tracer import Tracer, python_number

Names = Sequence[str]

guard, deferring, percent = Guard, text.deferring, text.percent
#: The user's `except` clauses must not catch these.
OURS = (Signal, SorusError)


def function(site: Hashable, variables: Block, body: Block, parameters: Names, dead: Names) -> Any:
    return calls.call(site, Frame(variables, body, dead), parameters)


def call(target: Any) -> Any:
    if not isinstance(target, Selected):
        return callee(current().adopted(target))

    def chosen(*args: Any, **kwargs: Any) -> Any:
        def starting_at(i: int) -> Any:
            is_it = i == len(target.options) - 1 or target.position == i
            return choose(
                is_it, lambda: call(target.options[i])(*args, **kwargs), lambda: starting_at(i + 1)
            )

        return starting_at(0)

    return chosen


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


def summed(fold: Any, site: Hashable, iterable: Any, offer: Callable[[Any, Any], Any]) -> Any:
    """`sum` of a comprehension with an `if`, as a loop, since the data may decide what it keeps."""
    is_sum = fold == sum
    total: Any = 0 if is_sum else ()

    def add(element: Any) -> None:
        nonlocal total
        total = total + (element if is_sum else (element,))

    with frames.entered(Frame(lambda: total, offer, ())):
        loops.for_loop(site, iterable, lambda item: offer(item, add), None, frozenset())
    return total if is_sum else call(fold)(list(total))


def kept(test: Any) -> Any:
    return concrete(test, "to filter a comprehension", "Index an array with a mask instead")


def is_(a: Any, b: Any) -> Any:
    if a is b or a is None or b is None:
        return a is b
    if all(type_of(x) is bool for x in (a, b)):
        return a == b
    are_partners = isinstance(a, Tracer) and isinstance(b, Tracer) and b.cell in a.cell.partners
    if are_partners or isinstance(a, Selected) or isinstance(b, Selected):
        raise unsupported("whether these are one object depends on the data. Keep a flag for it")
    return False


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
    trace = current()
    is_on_data = trace.region is not trace.main
    if trace.choices.returns_apart and trace.is_in_outermost_function and is_on_data:
        trace.return_at_run_time(value)
        return Jump(RAISED)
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
