"""`create`, `create_from_memory` and `destroy`, and the functions that need no instance."""

import ctypes
import functools

from sorus import kernel as kl
from sorus.backends.cpu.runtime import arena, libc, pool
from sorus.exporting import weights_file
from sorus.exporting.c_interface import checksums, system
from sorus.exporting.c_interface.instance import Instance, Layout, define_public
from sorus.exporting.c_interface.structs import is_null, pointer_in, string
from sorus.exporting.c_interface.tables import Tables
from sorus.exporting.c_types import STATUS_TEXTS, Status
from sorus.exporting.weights_file import HEADER_BYTES, Header
from sorus.native import abi

_P = kl.PointerTo()
_free = kl.Function("sorus_free_instance", kl.Signature([_P]))
#: `(path or null, weights, their size, threads, where the instance goes)`: a status.
_create = kl.Function("sorus_create", kl.Signature([_P, _P, kl.i64, kl.i64, _P], kl.i64))
#: `(zeroed instance, and the same up to threads)`
_start = kl.Function("sorus_start", kl.Signature([_P, _P, _P, kl.i64, kl.i64], kl.i64))


def define(module: kl.Module, tables: Tables, header: Header, hook: kl.Function) -> None:
    _free.define(module, _free_instance, export=True)
    _start.define(module, functools.partial(_start_instance, tables, header, hook), export=True)
    _create.define(module, functools.partial(_new, tables), export=True, baseline=True)

    def from_file(path: kl.Ptr, threads: kl.Val, result: kl.Ptr) -> kl.Val:
        return kl.cast(_create(path, 0, 0, kl.cast(threads, kl.i64), result), kl.i32)

    def from_memory(weights: kl.Ptr, size: kl.Val, threads: kl.Val, result: kl.Ptr) -> kl.Val:
        return kl.cast(_create(0, weights, size, kl.cast(threads, kl.i64), result), kl.i32)

    public = functools.partial(define_public, module)
    public("create", kl.Signature([_P, kl.i32, _P], kl.i32), from_file)
    public("create_from_memory", kl.Signature([_P, kl.i64, kl.i32, _P], kl.i32), from_memory)
    public("destroy", kl.Signature([_P]), _destroy)
    public("info", kl.Signature([], kl.size_t), lambda: tables.model)
    public("last_error", kl.Signature([_P], kl.size_t), _last_error)
    public("status_text", kl.Signature([kl.i32], kl.size_t), _status_text)


def _leave_if(condition: kl.Val, status: kl.Index) -> None:
    with kl.when(condition):
        kl.finish(status)


def _new(
    tables: Tables, path: kl.Ptr, weights: kl.Ptr, size: kl.Val, threads: kl.Val, result: kl.Ptr
) -> int:
    _leave_if(is_null(result), Status.BAD_ARGUMENT)
    kl.size_t.store(result, 0, 0)
    _leave_if((is_null(path) & is_null(weights)) | (size < 0) | (threads < 0), Status.BAD_ARGUMENT)
    for feature in kl.target().required_features.values():
        _leave_if(~kl.cpu_has(feature), Status.UNSUPPORTED_CPU)
    base = kl.pointer_at(libc.calloc(ctypes.sizeof(Layout) // 8 + tables.words, 8))
    _leave_if(is_null(base), Status.OUT_OF_MEMORY)
    status = _start(base, path, weights, size, threads)
    with kl.when(status != Status.OK):
        _free(base)
        kl.finish(status)
    kl.size_t.store(result, 0, base)
    return Status.OK


def _start_instance(
    tables: Tables,
    header: Header,
    hook: kl.Function,
    base: kl.Ptr,
    path: kl.Ptr,
    given: kl.Ptr,
    given_size: kl.Val,
    threads: kl.Val,
) -> int:
    instance = Instance(base)
    context, instance["stack_key"] = instance.context, -1
    start, size = _find_weights(instance, path, given, given_size)
    _check_weights(kl.pointer_at(start), size, header)
    context["weights"], context["draws"] = start + HEADER_BYTES, instance.at("draws")
    if tables.state_bytes:
        instance["state"] = libc.allocate(kl.const(tables.state_bytes))
        _leave_if(instance["state"] == 0, Status.OUT_OF_MEMORY)
        libc.memcpy(instance["state"], start + size - tables.state_bytes, tables.state_bytes)
    if tables.has_calls:
        key = kl.stack(kl.i32, 1)
        with kl.when(libc.key_create(key, 0) == 0):
            instance["stack_key"] = kl.cast(key[0], kl.i64)
    cpus = system.available_cpus()
    context["threads"] = kl.select(threads == 0, cpus, kl.lesser(threads, cpus))
    context["memory_limit"], context["host"] = system.available_memory(), hook.pointer
    with kl.when(context["threads"] > 1):
        _start_pool(instance)
    return Status.OK


def _find_weights(
    instance: Instance, path: kl.Ptr, given: kl.Ptr, size: kl.Val
) -> tuple[kl.Val, kl.Val]:
    file = kl.Record(system.Contents, instance.at("file"))
    with kl.when(~is_null(path)):
        status = system.read_file(path, file.base)
        _leave_if(status != Status.OK, status)
    with kl.when(given.address() % abi.ALIGNMENT != 0):
        file["address"], file["size"] = libc.allocate(kl.greater(size, 1)), size
        _leave_if(file["address"] == 0, Status.OUT_OF_MEMORY)
        libc.memcpy(file["address"], given, size)
    is_own = file["address"] != 0
    return kl.select(is_own, file["address"], given.address()), kl.select(
        is_own, file["size"], size
    )


def _check_weights(start: kl.Ptr, size: kl.Val, header: Header) -> None:
    found = kl.Record(Header, start)
    wanted = kl.Record(Header, kl.constant_data(kl.current_module(), [bytes(header)]))

    def differs(field: str, nbytes: kl.Index) -> kl.Val:
        return libc.memcmp(found.at(field), wanted.at(field), nbytes) != 0

    _leave_if(size == 0, Status.FILE_TRUNCATED)
    _leave_if(differs("magic", kl.lesser(size, len(weights_file.MAGIC))), Status.FILE_FORMAT)
    _leave_if(size < HEADER_BYTES, Status.FILE_TRUNCATED)
    _leave_if(found["version"] != weights_file.VERSION, Status.FILE_VERSION)
    is_foreign = differs("identity", weights_file.IDENTITY_BYTES)
    _leave_if(~is_foreign & (found["size"] != header.size), Status.FILE_DAMAGED)
    _leave_if(size < found["size"], Status.FILE_TRUNCATED)
    _leave_if((size != found["size"]) | (size % abi.ALIGNMENT != 0), Status.FILE_DAMAGED)

    header_words = HEADER_BYTES // 8
    blanked, sums = kl.Record(Header, kl.stack(kl.i64, header_words)), kl.stack(kl.i64, 2)
    libc.memcpy(blanked.base, start, HEADER_BYTES)
    for index in range(2):
        sums[index] = blanked.at("checksum")[index] = 0
    checksums.add_words(blanked.base, 0, header_words, sums)
    checksums.add_words(start + HEADER_BYTES, header_words, size // 8 - header_words, sums)
    _leave_if(libc.memcmp(sums, found.at("checksum"), 16) != 0, Status.FILE_DAMAGED)
    _leave_if(is_foreign, Status.FILE_FOREIGN)


def _start_pool(instance: Instance) -> None:
    instance.context["pool"] = pool.create(instance.context["threads"])
    instance["process"] = kl.cast(libc.getpid(), kl.i64)


def _has_forked(instance: Instance) -> kl.Val:
    """Whether the pool is the parent's. If so its threads aren't here, and only its memory is."""
    return instance["process"] != kl.cast(libc.getpid(), kl.i64)


def renew_pool_after_fork(instance: Instance) -> None:
    with kl.when(instance.context["pool"] != 0):
        with kl.when(_has_forked(instance)):
            libc.free(instance.context.pointer("pool"))
            _start_pool(instance)


def _destroy(base: kl.Ptr) -> None:
    with kl.when(~is_null(base)):
        _free(base)


def _free_instance(base: kl.Ptr) -> None:
    instance = Instance(base)
    with kl.when(instance.context["pool"] != 0):
        own, has_forked = instance.context.pointer("pool"), _has_forked(instance)
        with kl.when(has_forked):
            libc.free(own)
        with kl.when(~has_forked):
            pool.destroy(own)
    with kl.when(instance["stack_key"] >= 0):
        libc.key_delete(kl.cast(instance["stack_key"], kl.i32))
    arena.free(base)
    libc.free(instance.pointer("state"))
    system.release(instance.at("file"))
    libc.free(base)


def _last_error(base: kl.Ptr) -> kl.Val:
    own = Instance(base).at("message").address()
    return kl.select(is_null(base), string("there is no instance").address(), own)


def _status_text(status: kl.Val) -> kl.Ptr:
    texts = dict(STATUS_TEXTS)
    texts[Status.UNSUPPORTED_CPU] += f": {', '.join(kl.target().required_features)}"
    listed = [string(text) for text in (*texts.values(), "unknown status")]
    index = kl.lesser(kl.cast(kl.bitcast(status, kl.u32), kl.i64), len(texts))
    return pointer_in(kl.constant_data(kl.current_module(), listed), index)
