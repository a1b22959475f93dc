"""All that the runtime asks of the C library."""

from sorus import kernel as kl

_P = kl.PointerTo()


def _imported(name: str, *parameters: kl.Parameter) -> kl.Function:
    return kl.Function(name, kl.Signature(parameters, kl.i32))


free = kl.Function("free", kl.Signature([_P]))
calloc = kl.Function("calloc", kl.Signature([kl.i64, kl.i64], kl.i64))
memcpy = kl.Function("memcpy", kl.Signature([kl.i64, kl.i64, kl.i64], kl.i64))
_posix_memalign = _imported("posix_memalign", _P, kl.i64, kl.i64)
_madvise = _imported("madvise", _P, kl.i64, kl.i32)
_clock_gettime = _imported("clock_gettime", kl.i32, _P)
sched_yield = _imported("sched_yield")
thread_create = _imported("pthread_create", _P, _P, _P, _P)
mutex_init = _imported("pthread_mutex_init", _P, _P)
mutex_lock = _imported("pthread_mutex_lock", _P)
mutex_unlock = _imported("pthread_mutex_unlock", _P)
condition_init = _imported("pthread_cond_init", _P, _P)
condition_wait = _imported("pthread_cond_wait", _P, _P)
condition_broadcast = _imported("pthread_cond_broadcast", _P)
get_specific = kl.Function("pthread_getspecific", kl.Signature([kl.i32], kl.i64))
set_specific = _imported("pthread_setspecific", kl.i32, kl.i64)
_this_thread = kl.Function("pthread_self", kl.Signature([], kl.i64))
_get_attributes = _imported("pthread_getattr_np", kl.i64, _P)
_get_stack = _imported("pthread_attr_getstack", _P, _P, _P)
_destroy_attributes = _imported("pthread_attr_destroy", _P)

_CLOCK_MONOTONIC, _CLOCK_MONOTONIC_COARSE = 1, 6
_ATTRIBUTE_WORDS = 16
_MADV_HUGEPAGE = 14
_HUGE_PAGE = 2 << 20


def allocate(nbytes: kl.Val) -> kl.Val:
    """The address of new memory, aligned to a cache line at least, or 0."""
    address = kl.stack(kl.i64, 1)
    is_large = nbytes >= _HUGE_PAGE
    failed = (
        _posix_memalign(address, kl.select(is_large, _HUGE_PAGE, 2 * kl.CACHE_LINE), nbytes) != 0
    )
    with kl.when(is_large & ~failed):
        _madvise(kl.pointer_at(address[0]), nbytes, _MADV_HUGEPAGE)
    return kl.select(failed, 0, address[0])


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
    _clock_gettime(clock, time)
    return time[0] * 1_000_000_000 + time[1]
