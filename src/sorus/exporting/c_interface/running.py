"""`measure`, `reserve` and `run`."""

import functools

from sorus import kernel as kl
from sorus.backends.cpu import workspace
from sorus.backends.cpu.runtime import arena, calling, libc
from sorus.exporting import c_types
from sorus.exporting.c_interface import lifetime
from sorus.exporting.c_interface.failures import Failures, fail_to_allocate
from sorus.exporting.c_interface.instance import Instance, define_method
from sorus.exporting.c_interface.structs import Struct, is_null
from sorus.exporting.c_interface.tables import Tables
from sorus.exporting.c_interface.tensors import Call
from sorus.exporting.c_types import Status

_P, _WORDS = kl.PointerTo(), kl.PointerTo(kl.i64)
#: The entry point's name, the inputs and their number, the outputs and theirs.
_CALL: list[kl.Parameter] = [_P, _P, kl.i32, _P, kl.i32]
#: `(instance, the same, is_thorough, two words)`: a status. It checks the inputs' types, describes
#: the outputs, and gives the number of the entry point and the bytes of its workspace.
_prepare = kl.Function(
    "sorus_prepare", kl.Signature([_P, _P, _P, kl.i64, _P, kl.i64, kl.i64, _WORDS], kl.i64)
)


def define(module: kl.Module, tables: Tables, failures: Failures) -> None:
    _prepare.define(module, functools.partial(_prepare_call, tables, failures), export=True)
    define_method(module, "measure", [*_CALL, _WORDS], _measure)
    define_method(module, "reserve", [kl.i64], _reserve)
    define_method(module, "run", _CALL, functools.partial(_run, tables, failures))


def _entry_number(instance: Instance, tables: Tables, name: kl.Ptr) -> kl.Val:
    number = kl.Var(kl.select(is_null(name), 0, -1))
    with kl.when(~is_null(name)):
        for index in kl.loop(len(tables.entry_names)):
            own = Struct(c_types.EntryInfo, tables.entries, index).pointer("name")
            number.value = kl.select(libc.strcmp(name, own) == 0, index, number.value)
    listed = f"': its entry points are {', '.join(map(repr, tables.entry_names))}"
    message = "the model has no entry point '", name, listed
    instance.fail_if(number.value < 0, Status.UNKNOWN_NAME, *message)
    return number.value


def _prepare_call(
    tables: Tables,
    failures: Failures,
    base: kl.Ptr,
    name: kl.Ptr,
    inputs: kl.Ptr,
    input_count: kl.Val,
    outputs: kl.Ptr,
    output_count: kl.Val,
    is_thorough: kl.Val,
    results: kl.Ptr,
) -> int:
    instance = Instance(base)
    number = results[0] = _entry_number(instance, tables, name)
    call = Call(instance, tables, number, inputs, outputs)
    call.check_counts(input_count, output_count)
    call.read_shapes()
    error = calling.MEASURE.call(call.code.pointer("measure"), base, call.sizes, call.shapes)
    failures.leave_on(instance, error, Status.BAD_SHAPE)
    needed = workspace.SIGNATURE.call(call.code.pointer("workspace"), base, call.sizes, is_thorough)
    results[1] = needed + call.describe_outputs()
    return Status.OK


def _prepared(
    instance: Instance, *arguments: kl.Ptr | kl.Val, is_thorough: bool
) -> tuple[kl.Val, kl.Val]:
    results = kl.stack(kl.i64, 2)
    status = _prepare(instance.base, *arguments, int(is_thorough), results)
    with kl.when(status != Status.OK):
        kl.finish(status)
    return results[0], results[1]


def _measure(instance: Instance, *arguments: kl.Ptr | kl.Val) -> int:
    *call, result = arguments
    _, nbytes = _prepared(instance, *call, is_thorough=True)
    assert isinstance(result, kl.Ptr)
    with kl.when(~is_null(result)):
        result[0] = nbytes
    return Status.OK


def _reserve(instance: Instance, nbytes: kl.Val) -> int:
    instance.fail_if(nbytes < 0, Status.BAD_ARGUMENT, "can't reserve ", nbytes, " bytes")
    arena.reset(instance.base)
    with kl.when(~arena.reserve(instance.context, nbytes)):
        fail_to_allocate(instance, nbytes)
    return Status.OK


def _limit_stack(instance: Instance) -> None:
    if not kl.target().is_linux:
        instance.context["stack_limit"] = calling.lowest_safe_address()
        return
    with kl.when(instance["stack_key"] >= 0):
        limit = calling.stack_limit(kl.cast(instance["stack_key"], kl.i32))
        instance.context["stack_limit"] = limit


def _run(
    tables: Tables,
    failures: Failures,
    instance: Instance,
    name: kl.Ptr,
    inputs: kl.Ptr,
    input_count: kl.Val,
    outputs: kl.Ptr,
    output_count: kl.Val,
) -> int:
    arguments = name, inputs, input_count, outputs, output_count
    number, nbytes = _prepared(instance, *arguments, is_thorough=False)
    call, base = Call(instance, tables, number, inputs, outputs), instance.base
    call.check_memory()
    arena.reset(base)
    # If this fails, a branch that isn't taken may be to blame, so it is for the program to say.
    arena.reserve(instance.context, nbytes)
    call.place_state_and_outputs()
    lifetime.renew_pool_after_fork(instance)
    if tables.has_calls:
        with kl.when(call.code["has_calls"] != 0):
            _limit_stack(instance)
    run = call.code.pointer("run")
    error = calling.RUN.call(run, base, call.sizes, call.addresses, call.shapes)
    failures.leave_on(instance, error, Status.CHECK_FAILED)
    call.deliver_late_outputs()
    return Status.OK
