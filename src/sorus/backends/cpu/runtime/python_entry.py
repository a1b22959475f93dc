"""The one builtin function through which Python calls every program.

It reads a table: it checks the arguments, makes the outputs, and runs the program without the GIL.
Whatever is rare, such as wording an error, it leaves to Python functions that the table names.
"""

import ctypes
import functools

from sorus import kernel as kl
from sorus.backends.cpu.runtime import arena, calling, cpython, libc, poll, pool
from sorus.native import abi, python_abi
from sorus.native.python_abi import ARRAY, BOOL, FLOAT, INT, SCALAR

_P, _WORDS = kl.PointerTo(), kl.PointerTo(kl.i64)
_Word = ctypes.c_int64


class _State(ctypes.Structure):
    """One call at a time. After it come the sizes, the shapes, and three words for each tensor."""

    _fields_ = (
        ("context", abi.Context),
        ("next", _Word),
        ("entry", _Word),
        ("thread", _Word),
        ("words", _Word * 0),
    )


def define(module: kl.Module) -> None:
    private = functools.partial(kl.private_function, module)
    hooks = private("host", poll.HOST, _host), private("signals", poll.INTERRUPTED, _interrupted)
    attempt = private("attempt", kl.Signature([_P, _WORDS], kl.i64), _attempt)
    call = kl.Function(python_abi.CALL, kl.Signature([kl.i64, _WORDS, kl.i64], kl.i64))
    call.define(module, functools.partial(_call, attempt, *hooks), export=True)
    kl.Function(python_abi.DROP_IDLE, kl.Signature([_P])).define(module, _drop_idle, export=True)


def _call(
    attempt: kl.Function,
    host: kl.Function,
    interrupted: kl.Function,
    self: kl.Val,
    arguments: kl.Ptr,
    count: kl.Val,
) -> kl.Val:
    address = cpython.read_address(cpython.get_item(self, 0))
    entry = kl.Record(python_abi.Entry, kl.pointer_at(address))
    loaded = kl.Record(python_abi.Loaded, entry.pointer("loaded"))
    _decline_if(entry, count != loaded["inputs"])
    state = _take_state(loaded)
    state["entry"] = address
    context = kl.Record(abi.Context, state.base)
    context["host"], context["interrupted"] = host.pointer, interrupted.pointer
    result = attempt(state.base, arguments)
    _give_back(loaded, state)
    return result


def _decline_if(entry: kl.Record, condition: kl.Val) -> None:
    with kl.when(condition):
        _decline(entry)


def _decline(entry: kl.Record) -> None:
    cpython.increment(entry["none"])
    kl.finish(entry["none"])


def _take_state(loaded: kl.Record) -> kl.Record:
    """The list of idle calls is never waited for: a thread that finds it locked does without."""
    address = kl.Var(0)
    with kl.when(loaded.at("lock").compare_and_swap(0, 1)):
        address.value = loaded["idle"]
        with kl.when(address.value != 0):
            loaded["idle"] = kl.Record(_State, kl.pointer_at(address.value))["next"]
            loaded["room_for_idle"] += 1
        loaded.at("lock").atomic_store(0)
    with kl.when(address.value == 0):
        tensors = loaded["inputs"] + loaded["outputs"]
        words = loaded["symbols"] + loaded["shape_words"] + 3 * tensors
        address.value = libc.calloc(ctypes.sizeof(_State) // 8 + words, 8)
        with kl.when(address.value == 0):
            kl.finish(cpython.no_memory())
    return kl.Record(_State, kl.pointer_at(address.value))


def _give_back(loaded: kl.Record, state: kl.Record) -> None:
    is_kept = kl.Var(kl.const(False, kl.boolean))
    with kl.when(loaded.at("lock").compare_and_swap(0, 1)):
        is_kept.value = loaded["room_for_idle"] > 0
        with kl.when(is_kept.value):
            state["next"], loaded["idle"] = loaded["idle"], state.base
            loaded["room_for_idle"] -= 1
        loaded.at("lock").atomic_store(0)
    with kl.when(~is_kept.value):
        _free(state.base)


def _free(state: kl.Ptr) -> None:
    arena.free(state)
    libc.free(state)


def _drop_idle(base: kl.Ptr) -> None:
    loaded = kl.Record(python_abi.Loaded, base)
    with kl.forever() as leave_if:
        leave_if(loaded["idle"] == 0)
        state = loaded.pointer("idle")
        loaded["idle"] = kl.Record(_State, state)["next"]
        _free(state)


class _Call:
    """The parts of a `_State`, and the tables that describe it."""

    def __init__(self, base: kl.Ptr) -> None:
        self.state, self.context = kl.Record(_State, base), kl.Record(abi.Context, base)
        self.entry = kl.Record(python_abi.Entry, self.state.pointer("entry"))
        self.loaded = loaded = kl.Record(python_abi.Loaded, self.entry.pointer("loaded"))
        self.inputs, self.outputs = loaded["inputs"], loaded["outputs"]
        self.sizes = self.state.at("words")
        self.shapes = self.sizes + loaded["symbols"]
        self.addresses = self.shapes + loaded["shape_words"]
        #: Room for each tensor that Python holds as a scalar.
        self.scalars = self.addresses + (self.inputs + self.outputs)
        self.nbytes = self.scalars + (self.inputs + self.outputs)

    def tensor(self, index: kl.Index) -> kl.Record:
        start = self.entry.pointer("tensors") + index * ctypes.sizeof(python_abi.Tensor)
        return kl.Record(python_abi.Tensor, start)

    def join_pool(self) -> None:
        cell = self.loaded.pointer("pool_cell", kl.i64)
        with kl.when((cell[0] == 0) & (self.loaded["threads"] > 1)):
            cell[0] = pool.create(self.loaded["threads"])
        self.context["pool"] = cell[0]


def _attempt(base: kl.Ptr, arguments: kl.Ptr) -> kl.Val:
    call = _Call(base)
    context, entry, loaded = call.context, call.entry, call.loaded
    for symbol in kl.loop(loaded["symbols"]):
        call.sizes[symbol] = -1
    for index in kl.loop(call.inputs):
        _read_argument(call, index, arguments[index])
    with kl.when(entry["overwrites"] != 0):
        _decline_overlaps(call)
    for field in "weights", "threads", "memory_limit":
        context[field] = loaded[field]
    context["profile"], context["draws"] = entry["profile"], loaded.at("draws")
    call.join_pool()
    with kl.when(loaded["stack_key"] >= 0):
        context["stack_limit"] = calling.stack_limit(kl.cast(loaded["stack_key"], kl.i32))

    results = cpython.new_tuple(call.outputs)
    with kl.when(results == 0):
        kl.finish(results)
    error = calling.MEASURE.call(loaded.pointer("measure"), base, call.sizes, call.shapes)
    _raise_error(call, results, error)
    for output in kl.loop(call.outputs):
        index = call.inputs + output
        tensor = call.tensor(index)
        call.addresses[index] = (call.scalars + index).address()
        with kl.when((tensor["kind"] == ARRAY) & (tensor["is_late"] == 0)):
            call.addresses[index] = _new_array(call, results, output)

    call.state["thread"] = cpython.release_gil()
    arena.reset(base)
    error = calling.RUN.call(loaded.pointer("run"), base, call.sizes, call.addresses, call.shapes)
    cpython.acquire_gil(call.state["thread"])
    _raise_error(call, results, error)

    for output in kl.loop(call.outputs):
        index = call.inputs + output
        tensor = call.tensor(index)
        with kl.when(tensor["is_late"] != 0):
            data = _new_array(call, results, output)
            libc.memcpy(data, call.addresses[index], call.nbytes[index])
        with kl.when(tensor["kind"] != ARRAY):
            _store(results, output, _boxed(call, tensor, call.scalars + index))
    return results


def _read_argument(call: _Call, index: kl.Index, argument: kl.Val) -> None:
    tensor, entry, scalar = call.tensor(index), call.entry, call.scalars + index
    kind = tensor["kind"]
    _decline_if(entry, cpython.type_of(argument) != tensor["type"])
    call.addresses[index], call.nbytes[index] = scalar.address(), 0
    with kl.when(kind == ARRAY):
        _read_array(call, index, cpython.Array(argument))
    with kl.when(kind == SCALAR):
        call.addresses[index] = argument + python_abi.OBJECT_HEADER_BYTES
    with kl.when(kind == BOOL):
        scalar.of(kl.boolean)[0] = argument == entry["true"]
    with kl.when(kind == INT):
        overflow = kl.stack(kl.i32, 1)
        scalar[0] = cpython.read_int(argument, overflow.address())
        _decline_if(entry, overflow[0] != 0)
    with kl.when(kind == FLOAT):
        scalar.of(kl.f64)[0] = cpython.read_float(argument)


def _read_array(call: _Call, index: kl.Index, array: cpython.Array) -> None:
    tensor, entry = call.tensor(index), call.entry
    _decline_if(entry, ~cpython.are_equal(array["dtype"], tensor["dtype"]))
    flags = cpython.CONTIGUOUS | (1 - entry["takes_unaligned"]) * cpython.ALIGNED
    flags |= tensor["is_overwritten"] * cpython.WRITEABLE
    is_unfit = (array.short("flags") & flags != flags) | (array.short("rank") != tensor["rank"])
    _decline_if(entry, is_unfit)
    shape, rank = array.pointer("shape", kl.i64), tensor["rank"]
    dims = tensor.pointer("dims", kl.i64)
    calling.match_shape(shape, dims, rank, call.sizes, lambda axis, wanted: _decline(entry))
    call.addresses[index] = array["data"]
    call.nbytes[index] = calling.byte_count(shape, rank, tensor["itemsize"])


def _decline_overlaps(call: _Call) -> None:
    for index in kl.loop(call.inputs):
        with kl.when(call.tensor(index)["is_overwritten"] != 0):
            start, nbytes = call.addresses[index], call.nbytes[index]
            for other in kl.loop(call.inputs):
                meet = calling.overlap(start, nbytes, call.addresses[other], call.nbytes[other])
                _decline_if(call.entry, meet & (other != index))


def _abandon_if(condition: kl.Val, results: kl.Val) -> None:
    """Return with the exception that is set."""
    with kl.when(condition):
        cpython.decrement(results)
        kl.finish(kl.const(0))


def _raise_error(call: _Call, results: kl.Val, error: kl.Val) -> None:
    with kl.when((error != 0) & (error != abi.STOPPED_BY_HOST)):
        cpython.call_with_numbers(call.entry["fail"], error, call.context.base.address())
    _abandon_if(error != 0, results)


def _store(results: kl.Val, output: kl.Index, item: kl.Val) -> None:
    _abandon_if(item == 0, results)
    cpython.set_item(results, output, item)


def _new_array(call: _Call, results: kl.Val, output: kl.Index) -> kl.Val:
    """Put an array in `results`, and return the address of its elements."""
    tensor = call.tensor(call.inputs + output)
    shape = call.shapes + tensor["first_shape_word"]
    nbytes, array = calling.byte_count(shape, tensor["rank"], tensor["itemsize"]), kl.Var(0)
    call.nbytes[call.inputs + output] = nbytes
    call.context["memory_limit"] -= nbytes
    with kl.when(call.context["memory_limit"] >= 0):
        cpython.increment(tensor["dtype"])
        description = tensor["type"], tensor["dtype"], kl.cast(tensor["rank"], kl.i32)
        array.value = cpython.NEW_ARRAY.call(
            call.entry.pointer("new_array"), *description, shape.address(), 0, 0, 0, 0
        )
    with kl.when(array.value == 0):
        cpython.clear_error()
        cpython.call_with_numbers(call.entry["refuse"], output, shape.address())
    _store(results, output, array.value)
    return cpython.Array(array.value)["data"]


def _boxed(call: _Call, tensor: kl.Record, scalar: kl.Ptr) -> kl.Val:
    kind, item = tensor["kind"], kl.Var(0)
    with kl.when(kind == SCALAR):
        new_scalar = call.entry.pointer("new_scalar")
        item.value = cpython.NEW_SCALAR.call(new_scalar, scalar.address(), tensor["dtype"], 0)
    with kl.when(kind == BOOL):
        item.value = cpython.new_bool(kl.cast(scalar.of(kl.boolean)[0], kl.i64))
    with kl.when(kind == INT):
        item.value = cpython.new_int(scalar[0])
    with kl.when(kind == FLOAT):
        item.value = cpython.new_float(scalar.of(kl.f64)[0])
    return item.value


def _leave_python(call: _Call, raised: kl.Val) -> kl.Val:
    # Python code ran, and it may have forked.
    call.join_pool()
    call.state["thread"] = cpython.release_gil()
    return kl.select(raised, abi.STOPPED_BY_HOST, 0)


def _host(base: kl.Ptr, number: kl.Val, operands: kl.Ptr) -> kl.Val:
    call = _Call(base)
    cpython.acquire_gil(call.state["thread"])
    raised = cpython.call_with_numbers(call.entry["host"], number, operands.address())
    return _leave_python(call, raised)


def _interrupted(base: kl.Ptr) -> kl.Val:
    call = _Call(base)
    cpython.acquire_gil(call.state["thread"])
    return _leave_python(call, cpython.check_signals() != 0)
