"""Calls of the user's functions. Each is traced in place, unless it recurses on data."""

from collections.abc import Hashable, Sequence
from typing import Any

from sorus.errors import InternalError
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.flow.branches import result_of
from sorus.frontends.python.flow.frames import Frame
from sorus.frontends.python.flow.recursion import Recursion, run_frame
from sorus.frontends.python.known import fix_conditions
from sorus.frontends.python.trace import current

#: A function that has called itself from this many nested branches is taken to recurse on data.
_NESTED_CALLS = 3
_MOST_INLINED_CALLS = 24


def call(site: Hashable, frame: Frame, parameters: Sequence[str]) -> Any:
    trace = current()
    choices = trace.choices
    for recursion in trace.recursions:
        if recursion.frame.identity == frame.identity:
            return recursion.call_from_inside(frame)
    if site in choices.native - choices.unrolled:
        try:
            return Recursion(site, frame, parameters).define_and_call()
        except InternalError:
            raise
        except Exception as error:
            failure = choices.failures[site] = trace.explained(error)
            fix_conditions(failure)
            choices.unrolled.add(site)
            raise Retrace from None
    regions = {other.region for other in trace.frames if other.identity == frame.identity}
    if site not in choices.unrolled and len(regions - {trace.region}) >= _NESTED_CALLS:
        choices.native.add(site)
        raise Retrace
    if len(regions) > _MOST_INLINED_CALLS:
        raise choices.failures[site]
    return result_of(run_frame(frame))
