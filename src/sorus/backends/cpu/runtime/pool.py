"""The thread pool.

The caller opens a job and starts on it at once. Workers join while it is open, and the caller
waits only for those that did, so a worker that is asleep or preempted delays nobody. Each thread
owns a run of the job's tasks, which keeps its data in its own cache, and steals when it runs out.
"""

import ctypes

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc
from sorus.backends.cpu.runtime.launch import KERNEL
from sorus.native import abi

_P = kl.PointerTo()
_Word = ctypes.c_int64
#: Words that different threads write lie this far apart: CPUs fetch lines in pairs.
_APART = 2 * kl.CACHE_LINE // 8

#: `state` holds the job's number, then whether it is open, then how many workers are in it.
_OPEN = 1 << 20
_JOB = 2 * _OPEN
_SPIN_NANOSECONDS = 500_000
_SPINS_PER_YIELD = 256
#: While the caller loops alone, workers spin up to so many times as long. Waking them after that
#: costs little in proportion.
_MOST_SPELLS = 8


class _Pool(ctypes.Structure):
    _fields_ = (
        # `launch` sets the first word: a caller has gone on alone since the last job or look.
        ("has_launched", _Word * _APART),
        ("state", _Word),
        ("kernel", _Word),
        ("frame", _Word),
        ("entry", _Word),
        ("after_job", _Word * (_APART - 4)),
        ("busy", _Word * _APART),
        ("threads", _Word),
        ("started", _Word),
        ("is_stopping", _Word),
        ("sleepers", _Word * (_APART - 3)),
        ("mutex", _Word * _APART),
        ("wakeup", _Word * _APART),
        # One for each thread, `_APART` words apart: how many of its tasks have been claimed, and
        # then its `pthread_t`, or 0.
        ("claimed", _Word * 0),
    )


#: `(threads)`: the address of a new pool, or 0.
create = kl.Function(abi.POOL_CREATE, kl.Signature([kl.i64], kl.i64))
#: `(pool)`: stop and join the workers of a pool that has no job, and free it.
destroy = kl.Function(abi.POOL_DESTROY, kl.Signature([_P]))
#: `(pool, kernel, frame, entry)`: run a kernel on all threads. Returns 0, having done nothing, if
#: another call has the pool.
share = kl.Function(abi.POOL_SHARE, kl.Signature([_P, _P, _P, _P], kl.i64))
#: `(pool or null, thread, task count, cursor)`: the next task, or -1. The cursor starts at 0.
claim = kl.Function(
    abi.POOL_CLAIM, kl.Signature([_P, kl.i64, kl.i64, kl.PointerTo(kl.i64)], kl.i64)
)


def define(module: kl.Module) -> None:
    worker = kl.private_function(module, "worker", kl.Signature([_P], kl.i64), _work)
    create.define(module, lambda threads: _create_pool(threads, worker), export=True)
    destroy.define(module, _destroy, export=True)
    share.define(module, _share, export=True)
    claim.define(module, _claim, export=True)


def _create_pool(threads: kl.Val, worker: kl.Function) -> kl.Val:
    words = ctypes.sizeof(_Pool) // 8 + threads * _APART
    address = libc.allocate(words * 8)
    with kl.when(address != 0):
        pool = kl.Record(_Pool, kl.pointer_at(address, kl.i64))
        for word in kl.loop(words):
            pool.base[word] = 0
        pool["threads"] = threads
        libc.mutex_init(pool.at("mutex"), 0)
        libc.condition_init(pool.at("wakeup"), 0)
        # If a thread can't be made, the others steal its tasks.
        for thread in kl.loop(1, threads):
            handle = _handle(pool, thread)
            with kl.when(libc.thread_create(handle, 0, worker.pointer, pool.base) != 0):
                handle[0] = 0
    return address


def _handle(pool: kl.Record, thread: kl.Index) -> kl.Ptr:
    return pool.at("claimed") + (thread * _APART + 1)


def _destroy(base: kl.Ptr) -> None:
    pool = kl.Record(_Pool, base)
    pool.at("is_stopping").atomic_store(1)
    _announce(pool, _JOB)
    for thread in kl.loop(1, pool["threads"]):
        with kl.when((handle := _handle(pool, thread)[0]) != 0):
            libc.thread_join(handle, 0)
    libc.condition_destroy(pool.at("wakeup"))
    libc.mutex_destroy(pool.at("mutex"))
    libc.free(base)


def _announce(pool: kl.Record, change: int) -> None:
    """Add to the state, and wake the workers that are asleep."""
    pool.at("state").atomic_add(change)
    with kl.when(pool.at("sleepers").atomic_load() > 0):
        libc.mutex_lock(pool.at("mutex"))
        libc.mutex_unlock(pool.at("mutex"))
        libc.condition_broadcast(pool.at("wakeup"))


def _pause(spins: kl.Var) -> kl.Val:
    """Wait a moment. Now and then, give the core away and return true."""
    kl.spin_hint()
    spins.value += 1
    yields = spins.value % _SPINS_PER_YIELD == 0
    with kl.when(yields):
        libc.sched_yield()
    return yields


def _work(base: kl.Ptr) -> int:
    pool = kl.Record(_Pool, base)
    thread = pool.at("started").atomic_add(1) + 1
    last_job = kl.Var(0)
    with kl.forever() as leave_if:
        state = _await_job(pool, last_job.value)
        leave_if(pool.at("is_stopping").atomic_load() != 0)
        is_open = (state & _OPEN) != 0
        with kl.when(~is_open):
            last_job.value = state // _JOB
        with kl.when(is_open):
            with kl.when(pool.at("state").compare_and_swap(state, state + 1)):
                last_job.value = state // _JOB
                job = [pool.pointer(field) for field in ("kernel", "frame", "entry")]
                KERNEL.call(*job, base, thread)
                pool.at("state").atomic_add(-1)
    return 0


def _await_job(pool: kl.Record, last_job: kl.Val) -> kl.Val:
    """Spin for a while, then sleep, until there is a newer job. Returns the state."""
    state, spins = kl.Var(0), kl.Var(0)

    def has_news() -> kl.Val:
        state.value = pool.at("state").atomic_load()
        return state.value // _JOB != last_job

    bedtime, spells = kl.Var(libc.nanoseconds() + _SPIN_NANOSECONDS), kl.Var(1)
    with kl.forever() as leave_if:
        leave_if(has_news())
        with kl.when(_pause(spins)):
            now = libc.nanoseconds()
            with kl.when((now > bedtime.value) & (spells.value < _MOST_SPELLS)):
                with kl.when(pool.at("has_launched").atomic_load() != 0):
                    bedtime.value, spells.value = now + _SPIN_NANOSECONDS, spells.value + 1
                    pool.at("has_launched").atomic_store(0)
            with kl.when(now > bedtime.value):
                libc.mutex_lock(pool.at("mutex"))
                pool.at("sleepers").atomic_add(1)
                with kl.forever() as wake_if:
                    wake_if(has_news())
                    libc.condition_wait(pool.at("wakeup"), pool.at("mutex"))
                pool.at("sleepers").atomic_add(-1)
                libc.mutex_unlock(pool.at("mutex"))
    return state.value


def _share(base: kl.Ptr, kernel: kl.Ptr, frame: kl.Ptr, entry: kl.Ptr) -> int:
    pool = kl.Record(_Pool, base)
    with kl.when(~pool.at("busy").compare_and_swap(0, 1)):
        kl.finish(kl.const(0))
    for thread in kl.loop(pool["threads"]):
        pool.at("claimed")[thread * _APART] = 0
    pool.at("has_launched")[0] = 0
    pool["kernel"], pool["frame"], pool["entry"] = kernel, frame, entry
    _announce(pool, _JOB + _OPEN)

    KERNEL.call(kernel, frame, entry, base, 0)

    pool.at("state").atomic_add(-_OPEN)
    spins = kl.Var(0)
    with kl.forever() as leave_if:
        leave_if(pool.at("state").atomic_load() % _OPEN == 0)
        _pause(spins)
    pool.at("busy").atomic_store(0)
    return 1


def _claim(base: kl.Ptr, thread: kl.Val, count: kl.Val, cursor: kl.Ptr) -> int:
    with kl.when(base.address() == 0):
        task = cursor[0]
        cursor[0] = task + 1
        kl.finish(kl.select(task < count, task, -1))
    pool = kl.Record(_Pool, base)
    threads = pool["threads"]
    for distance in kl.loop(cursor[0], threads):
        cursor[0] = distance
        owner = (thread + distance) % threads
        task = count * owner // threads + (pool.at("claimed") + owner * _APART).atomic_add(1)
        with kl.when(task < count * (owner + 1) // threads):
            kl.finish(task)
    return -1
