"""Reading files, and learning how much of the machine the process may use."""

import ctypes

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc
from sorus.exporting.c_interface.structs import string
from sorus.exporting.c_types import Status

_P, _WORDS = kl.PointerTo(), kl.PointerTo(kl.i64)
_SEEK_SET, _SEEK_END = 0, 2
_PROT_READ, _MAP_PRIVATE, _MAP_POPULATE = 1, 2, 0x8000
_SC_PAGESIZE, _SC_PHYS_PAGES = 30, 85
_MOST_CPUS = 1024
_LIMIT_TEXT_BYTES = 64


class Contents(ctypes.Structure):
    """A file that is mapped, or a copy of one on the heap."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("address", "size", "is_mapped"))


#: `(path, zeroed Contents)`: a status. On `FILE_ERROR`, errno says why.
read_file = kl.Function("sorus_read_file", kl.Signature([_P, _P], kl.i64))
#: `(Contents)`
release = kl.Function("sorus_release_file", kl.Signature([_P]))
#: `(path, two words)`: the numbers that a file of a cgroup starts with, or zeros.
_read_limit = kl.Function("sorus_read_limit", kl.Signature([_P, _WORDS]))


def define(module: kl.Module) -> None:
    for function, write in (read_file, _read), (release, _release), (_read_limit, _limit):
        function.define(module, write, export=True)


def open_file(path: kl.Ptr, mode: str) -> kl.Ptr:
    """A `FILE` that a child of `exec` won't inherit, or null."""
    return kl.pointer_at(libc.fopen(path, string(mode + "e" * kl.target().is_linux)))


def _read(path: kl.Ptr, base: kl.Ptr) -> int:
    contents, file = kl.Record(Contents, base), open_file(path, "rb")
    with kl.when(file.address() == 0):
        kl.finish(Status.FILE_ERROR)

    def leave_if(condition: kl.Val, status: Status) -> None:
        with kl.when(condition):
            libc.fclose(file)
            kl.finish(status)

    # A folder opens, and fails only when it is read.
    libc.fread(kl.stack(kl.u8, 1), 1, 1, file)
    leave_if(libc.ferror(file) != 0, Status.FILE_ERROR)
    leave_if(libc.fseeko(file, 0, _SEEK_END) != 0, Status.FILE_ERROR)
    size = contents["size"] = libc.ftello(file)
    leave_if(size < 0, Status.FILE_ERROR)
    leave_if(size == 0, Status.OK)
    mapped = libc.mmap(0, size, _PROT_READ, _MAP_PRIVATE | _MAP_POPULATE, libc.fileno(file), 0)
    with kl.when(mapped != -1):
        contents["address"], contents["is_mapped"] = mapped, 1
    leave_if(mapped != -1, Status.OK)
    contents["address"] = libc.allocate(size)
    leave_if(contents["address"] == 0, Status.OUT_OF_MEMORY)
    libc.fseeko(file, 0, _SEEK_SET)
    leave_if(libc.fread(contents.pointer("address"), 1, size, file) != size, Status.FILE_ERROR)
    libc.fclose(file)
    return Status.OK


def _release(base: kl.Ptr) -> None:
    contents = kl.Record(Contents, base)
    with kl.when(contents["is_mapped"] != 0):
        libc.munmap(contents.pointer("address"), contents["size"])
        kl.finish()
    libc.free(contents.pointer("address"))


def _limit(path: kl.Ptr, numbers: kl.Ptr) -> None:
    numbers[0] = numbers[1] = 0
    file = open_file(path, "r")
    with kl.when(file.address() != 0):
        text, rest = kl.stack(kl.u8, _LIMIT_TEXT_BYTES), kl.stack(kl.i64, 1)
        text[libc.fread(text, 1, _LIMIT_TEXT_BYTES - 1, file)] = 0
        libc.fclose(file)
        numbers[0] = libc.strtoll(text, rest, 10)
        numbers[1] = libc.strtoll(kl.pointer_at(kl.size_t.load(rest)), 0, 10)


def _cgroup_limit(name: str) -> tuple[kl.Val, kl.Val]:
    """In a container, the root is the container's own cgroup."""
    numbers = kl.stack(kl.i64, 2)
    _read_limit(string(f"/sys/fs/cgroup/{name}"), numbers)
    return numbers[0], numbers[1]


def available_cpus() -> kl.Val:
    if not kl.target().is_linux:
        return kl.const(1)
    mask, cpus = kl.stack(kl.u8, _MOST_CPUS // 8), kl.Var(0)
    with kl.when(libc.get_affinity(0, _MOST_CPUS // 8, mask) == 0):
        for cpu in kl.loop(_MOST_CPUS):
            cpus.value += (kl.cast(mask[cpu // 8], kl.i64) >> (cpu % 8)) & 1
    quota, period = _cgroup_limit("cpu.max")
    with kl.when((quota > 0) & (period > 0)):
        cpus.value = kl.lesser(cpus.value, quota // period)
    return kl.greater(cpus.value, 1)


def available_memory() -> kl.Val:
    """Bytes beyond which an allocation is refused. Linux might grant more, and kill us later."""
    if not kl.target().is_linux:
        return kl.const(1 << 8 * kl.target().pointer_bytes)
    installed = libc.sysconf(_SC_PHYS_PAGES) * libc.sysconf(_SC_PAGESIZE)
    limit, _ = _cgroup_limit("memory.max")
    return kl.select(limit > 0, kl.lesser(limit, installed), installed)


def last_error() -> kl.Ptr:
    """What errno says."""
    if not kl.target().is_linux:
        return string("the system refused")
    return kl.pointer_at(libc.strerror(kl.pointer_at(libc.errno_address(), kl.i32)[0]))
