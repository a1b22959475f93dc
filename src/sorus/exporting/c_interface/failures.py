"""The errors that stop a running program: its own checks, and the user's `raise` statements."""

from collections.abc import Sequence

from sorus import kernel as kl
from sorus.backends.cpu.driver import Driver
from sorus.backends.cpu.runtime import poll
from sorus.exporting.c_interface import messages
from sorus.exporting.c_interface.instance import Grouped, Instance
from sorus.exporting.c_interface.messages import Blank, Style
from sorus.exporting.c_interface.structs import constant_words, pointer_in
from sorus.exporting.c_types import Status
from sorus.exporting.plan import EntryPoint, Shown
from sorus.native import abi

_STYLES = {"i": Style.INTEGER, "u": Style.UNSIGNED, "f": Style.FLOAT, "b": Style.BOOL}


class Failures:
    """A `raise` is a `host` node, whose operands are the scalars that its message shows."""

    def __init__(self, drivers: Sequence[Driver], entries: Sequence[EntryPoint]) -> None:
        tables = drivers[0].tables
        module = tables.module
        owners = {
            step: entry
            for driver, entry in zip(drivers, entries, strict=True)
            for block in driver.schedule.blocks()
            for step in block.steps
        }
        checks = [[x if isinstance(x, str) else Blank(x) for x in t[1:]] for t in tables.errors]
        raises = [_blanked(owners[step].raises[step.number]) for step in tables.host_calls]
        templates = [messages.template(module, parts) for parts in (*checks, *raises)]
        self._templates = kl.constant_data(module, templates)
        self._first_raise = abi.FIRST_PROGRAM_ERROR + len(checks)
        self._counts = constant_words(module, [len(step.reads) for step in tables.host_calls])
        #: For the context's `host`.
        self.hook = kl.private_function(module, "raised", poll.HOST, self._raise)

    def _raise(self, context: kl.Ptr, number: kl.Val, operands: kl.Ptr) -> kl.Val:
        values = kl.Record(abi.Context, context).at("error_values")
        for index in kl.loop(self._counts[number]):
            values[index] = kl.pointer_at(operands[index], kl.i64)[0]
        return self._first_raise + number

    def leave_on(self, instance: Instance, error: kl.Val, status: Status) -> None:
        """Fail if `error` is not 0, with `status` if it is one of the program's checks."""
        with kl.when(error == abi.OUT_OF_MEMORY):
            fail_to_allocate(instance, instance.context["error_values"])
        with kl.when(error != 0):
            template = pointer_in(self._templates, error - abi.FIRST_PROGRAM_ERROR)
            is_raised = error >= self._first_raise
            instance.fail_with(kl.select(is_raised, Status.RAISED, status), template)


def fail_to_allocate(instance: Instance, nbytes: kl.Val) -> None:
    start = "out of memory: can't allocate "
    instance.fail(Status.OUT_OF_MEMORY, start, Grouped(nbytes), " bytes for intermediate results")


def _blanked(message: Sequence[str | Shown]) -> list[str | Blank]:
    return [x if isinstance(x, str) else Blank(x.operand, _STYLES[x.kind]) for x in message]
