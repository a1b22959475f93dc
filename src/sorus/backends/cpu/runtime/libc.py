"""All that the runtime asks of the C library."""

from sorus import kernel as kl

_P = kl.PointerTo()


def _imported(name: str, *parameters: kl.Parameter) -> kl.Function:
    return kl.Function(name, kl.Signature(parameters, kl.i32))


free = kl.Function("free", kl.Signature([_P]))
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

_CLOCK_MONOTONIC = 1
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


def nanoseconds() -> kl.Val:
    time = kl.stack(kl.i64, 2)
    _clock_gettime(_CLOCK_MONOTONIC, time)
    return time[0] * 1_000_000_000 + time[1]
