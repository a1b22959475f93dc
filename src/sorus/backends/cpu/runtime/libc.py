"""All that the runtime asks of the C library.

Signatures must be C's exactly, since WebAssembly traps on any other: `kl.size_t` stands for a
size, and for a pointer that is held as a number.
"""

from dataclasses import dataclass

from sorus import kernel as kl

_P = kl.PointerTo()


def _imported(name: str, *parameters: kl.Parameter) -> kl.Function:
    return kl.Function(name, kl.Signature(parameters, kl.i32))


@dataclass(frozen=True)
class _LinuxOnly(kl.Function):
    """WASI has no threads and no virtual memory. There a call only gives `elsewhere`."""

    elsewhere: int = 0

    def __call__(self, *arguments: kl.Number | kl.Ptr) -> kl.Val:
        if kl.target().is_linux:
            return super().__call__(*arguments)
        return kl.const(self.elsewhere, kl.i32 if self.signature.returns is kl.i32 else kl.i64)


def _linux_only(name: str, *parameters: kl.Parameter, elsewhere: int = 0) -> kl.Function:
    return _LinuxOnly(name, kl.Signature(parameters, kl.i32), elsewhere)


free = kl.Function("free", kl.Signature([_P]))
calloc = kl.Function("calloc", kl.Signature([kl.size_t, kl.size_t], kl.size_t))
memcpy = kl.Function("memcpy", kl.Signature([kl.size_t, kl.size_t, kl.size_t], kl.size_t))
_posix_memalign = _imported("posix_memalign", _P, kl.size_t, kl.size_t)
_madvise = _linux_only("madvise", _P, kl.size_t, kl.i32)
_clock_gettime = _imported("clock_gettime", kl.i32, _P)
_wasi_clock = _imported("__wasi_clock_time_get", kl.i32, kl.i64, _P)
_getentropy = _imported("getentropy", _P, kl.size_t)
_wasi_random = _imported("__wasi_random_get", _P, kl.size_t)
sched_yield = _linux_only("sched_yield")
thread_create = _linux_only("pthread_create", _P, _P, _P, _P, elsewhere=1)
thread_join = _linux_only("pthread_join", kl.size_t, _P)
mutex_destroy = _linux_only("pthread_mutex_destroy", _P)
condition_destroy = _linux_only("pthread_cond_destroy", _P)
mutex_init = _linux_only("pthread_mutex_init", _P, _P)
mutex_lock = _linux_only("pthread_mutex_lock", _P)
mutex_unlock = _linux_only("pthread_mutex_unlock", _P)
condition_init = _linux_only("pthread_cond_init", _P, _P)
condition_wait = _linux_only("pthread_cond_wait", _P, _P)
condition_broadcast = _linux_only("pthread_cond_broadcast", _P)
get_specific = kl.Function("pthread_getspecific", kl.Signature([kl.i32], kl.size_t))
set_specific = _imported("pthread_setspecific", kl.i32, kl.size_t)
this_thread = kl.Function("pthread_self", kl.Signature([], kl.size_t))
_get_attributes = _imported("pthread_getattr_np", kl.size_t, _P)
_get_stack = _imported("pthread_attr_getstack", _P, _P, _P)
_destroy_attributes = _imported("pthread_attr_destroy", _P)

# Only programs that communicate use these.
malloc = kl.Function("malloc", kl.Signature([kl.size_t], kl.size_t))
usleep = _linux_only("usleep", kl.i32)

# Only exports use these.
memcmp = _imported("memcmp", _P, _P, kl.size_t)
strcmp = _imported("strcmp", _P, _P)
strlen = kl.Function("strlen", kl.Signature([_P], kl.size_t))
strtoll = kl.Function("strtoll", kl.Signature([_P, _P, kl.i32], kl.i64))
gcvt = kl.Function("gcvt", kl.Signature([kl.f64, kl.i32, _P], kl.size_t))
strerror = kl.Function("strerror", kl.Signature([kl.i32], kl.size_t))
errno_address = _LinuxOnly("__errno_location", kl.Signature([], kl.size_t))
fopen = kl.Function("fopen", kl.Signature([_P, _P], kl.size_t))
fread = kl.Function("fread", kl.Signature([_P, kl.size_t, kl.size_t, _P], kl.size_t))
fwrite = kl.Function("fwrite", kl.Signature([_P, kl.size_t, kl.size_t, _P], kl.size_t))
fseeko = _imported("fseeko", _P, kl.i64, kl.i32)
ftello = kl.Function("ftello", kl.Signature([_P], kl.i64))
ferror = _imported("ferror", _P)
fflush = _imported("fflush", _P)
fileno = _imported("fileno", _P)
fsync = _imported("fsync", kl.i32)
fclose = _imported("fclose", _P)
rename = _imported("rename", _P, _P)
remove = _imported("remove", _P)
_MMAP = kl.Signature([_P, kl.size_t, kl.i32, kl.i32, kl.i32, kl.i64], kl.ssize_t)
mmap = _LinuxOnly("mmap", _MMAP, elsewhere=-1)
munmap = _linux_only("munmap", _P, kl.size_t)
getpid = _linux_only("getpid")
sysconf = _LinuxOnly("sysconf", kl.Signature([kl.i32], kl.ssize_t), elsewhere=-1)
get_affinity = _linux_only("sched_getaffinity", kl.i32, kl.size_t, _P, elsewhere=-1)
key_create = _linux_only("pthread_key_create", _P, _P, elsewhere=1)
key_delete = _linux_only("pthread_key_delete", kl.i32)

_CLOCK_MONOTONIC, _CLOCK_MONOTONIC_COARSE = 1, 6
_ATTRIBUTE_WORDS = 16
_MADV_HUGEPAGE = 14
_HUGE_PAGE = 2 << 20


def allocate(nbytes: kl.Val) -> kl.Val:
    """The address of new memory, aligned to a cache line at least, or 0."""
    address = kl.stack(kl.i64, 1)
    is_large = (nbytes >= _HUGE_PAGE) & kl.target().is_linux
    failed = (
        _posix_memalign(address, kl.select(is_large, _HUGE_PAGE, 2 * kl.CACHE_LINE), nbytes) != 0
    )
    with kl.when(is_large & ~failed):
        _madvise(kl.pointer_at(kl.size_t.load(address)), nbytes, _MADV_HUGEPAGE)
    return kl.select(failed, 0, kl.size_t.load(address))


def stack_bounds() -> tuple[kl.Val, kl.Val]:
    """The lowest address and the size of this thread's stack, or zeros."""
    if not kl.target().is_linux:
        return _linked_stack_bounds()
    attributes, bounds = kl.stack(kl.i64, _ATTRIBUTE_WORDS), kl.stack(kl.i64, 2)
    bounds[0] = bounds[1] = 0
    with kl.when(_get_attributes(this_thread(), attributes) == 0):
        _get_stack(attributes, bounds, bounds + 1)
        _destroy_attributes(attributes)
    return bounds[0], bounds[1]


def _linked_stack_bounds() -> tuple[kl.Val, kl.Val]:
    """wasm-ld puts the stack between the data and the heap, or with --stack-first below both."""
    data, data_end, heap = (
        kl.imported(name).address() for name in ("__global_base", "__data_end", "__heap_base")
    )
    is_first = kl.stack(kl.u8, 1).address() < data
    return kl.select(is_first, 0, data_end), kl.select(is_first, data, heap - data_end)


def entropy() -> kl.Val:
    """64 bits that can't be foreseen. If the system refuses to give them, the time serves."""
    word = kl.stack(kl.i64, 1)
    with kl.when((_getentropy if kl.target().is_linux else _wasi_random)(word, 8) != 0):
        word[0] = nanoseconds()
    return word[0]


def coarse_nanoseconds() -> kl.Val:
    """Cheaper than `nanoseconds`, and right to a few milliseconds."""
    return nanoseconds(_CLOCK_MONOTONIC_COARSE)


def nanoseconds(clock: int = _CLOCK_MONOTONIC) -> kl.Val:
    time = kl.stack(kl.i64, 2)
    if not kl.target().is_linux:
        _wasi_clock(_CLOCK_MONOTONIC, 1, time)
        return time[0]
    _clock_gettime(clock, time)
    return time[0] * 1_000_000_000 + time[1]
