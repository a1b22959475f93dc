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
sched_yield = _linux_only("sched_yield")
thread_create = _linux_only("pthread_create", _P, _P, _P, _P, elsewhere=1)
mutex_init = _linux_only("pthread_mutex_init", _P, _P)
mutex_lock = _linux_only("pthread_mutex_lock", _P)
mutex_unlock = _linux_only("pthread_mutex_unlock", _P)
condition_init = _linux_only("pthread_cond_init", _P, _P)
condition_wait = _linux_only("pthread_cond_wait", _P, _P)
condition_broadcast = _linux_only("pthread_cond_broadcast", _P)
get_specific = kl.Function("pthread_getspecific", kl.Signature([kl.i32], kl.size_t))
set_specific = _imported("pthread_setspecific", kl.i32, kl.size_t)
_this_thread = _LinuxOnly("pthread_self", kl.Signature([], kl.size_t))
_get_attributes = _linux_only("pthread_getattr_np", kl.size_t, _P, elsewhere=1)
_get_stack = _linux_only("pthread_attr_getstack", _P, _P, _P)
_destroy_attributes = _linux_only("pthread_attr_destroy", _P)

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
    attributes, bounds = kl.stack(kl.i64, _ATTRIBUTE_WORDS), kl.stack(kl.i64, 2)
    bounds[0] = bounds[1] = 0
    with kl.when(_get_attributes(_this_thread(), attributes) == 0):
        _get_stack(attributes, bounds, bounds + 1)
        _destroy_attributes(attributes)
    return bounds[0], bounds[1]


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
