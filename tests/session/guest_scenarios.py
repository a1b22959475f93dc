"""Each scenario needs a process of its own: `python guest_scenarios.py NAME MODEL`.

The model is `tanh(x @ x.T) @ x` for float32[n, 64].
"""

import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import sorus
from sorus.executable import limits

X = np.random.default_rng(0).standard_normal((2048, 64), np.float32) / 8
EXPECTED = np.tanh(X[:256] @ X[:256].T) @ X[:256]


def check(session):
    np.testing.assert_allclose(session.run(None, {"x": X[:256]})[0], EXPECTED, atol=1e-4)


def open_with_cpus(model, cpus=2, threads=None):
    """The tests must mean the same on a machine with one CPU."""
    limits.available_cpus = lambda: cpus
    return sorus.InferenceSession(model, threads)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def status(path):
    return dict(line.split(":", 1) for line in Path(path, "status").read_text().splitlines())


def megabytes(field):
    return int(status("/proc/self")[field].split()[0]) / 1024


def workers_sleep_when_idle_and_wake_for_work(model):
    before = thread_ids()
    session = open_with_cpus(model)
    check(session)
    (worker,) = thread_ids() - before

    def switches_once_asleep():
        while True:
            now = status(f"/proc/self/task/{worker}")
            time.sleep(0.1)
            later = status(f"/proc/self/task/{worker}")
            switches = {seen["voluntary_ctxt_switches"] for seen in (now, later)}
            if len(switches) == 1 and "sleeping" in now["State"] and "sleeping" in later["State"]:
                return switches

    first = switches_once_asleep()
    check(session)
    assert switches_once_asleep() != first


def sessions_share_their_workers(model):
    before = thread_ids()
    check(open_with_cpus(model, 3, threads=1))
    assert thread_ids() == before
    for threads in None, 3, 1000:
        check(open_with_cpus(model, 3, threads))
    assert len(thread_ids() - before) == 2


def sessions_opened_at_once_share_their_workers(model):
    before, sessions, barrier = thread_ids(), [], threading.Barrier(4)

    def start():
        barrier.wait()
        sessions.append(open_with_cpus(model))

    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=start) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for session in sessions:
        check(session)
    assert len(sessions) == 4
    assert len(thread_ids() - before - {str(thread.native_id) for thread in threads}) == 1


def affinity_limits_the_threads(model):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    before = thread_ids()
    check(sorus.InferenceSession(model, threads=8))
    assert thread_ids() == before


def fork_while_another_thread_is_calling(model):
    session = open_with_cpus(model)
    check(session)

    def keep_calling():
        while True:
            session.run(None, {"x": X[:512]})

    # It is still calling when the process exits, which must be clean too.
    threading.Thread(target=keep_calling, daemon=True).start()
    for _ in range(8):
        time.sleep(0.005)
        if (child := os.fork()) == 0:
            code = 1
            try:
                signal.alarm(30)
                check(session)
                check(open_with_cpus(model))
                code = 0 if len(thread_ids()) == 2 else 2
            finally:
                os._exit(code)
        assert os.waitpid(child, 0)[1] == 0
        check(session)


def the_gil_is_released(model):
    session = open_with_cpus(model)
    check(session)
    # With no forced switches, this thread runs again only when the other lets go.
    sys.setswitchinterval(1000)
    state = {"calling": True, "seen": False}

    def call():
        for _ in range(50):
            if not state["seen"]:
                session.run(None, {"x": X})
        state["calling"] = False

    thread = threading.Thread(target=call)
    thread.start()
    state["seen"] = state["calling"]
    thread.join()
    assert state["seen"]


def memory_is_flat_over_many_shapes(model):
    session = open_with_cpus(model)
    session.run(None, {"x": X[:600]})
    before = megabytes("VmRSS")
    for rows in np.random.default_rng(0).permutation(600):
        session.run(None, {"x": X[:rows]})
    assert megabytes("VmRSS") - before < 5


def a_dropped_session_frees_its_memory_and_files(model):
    def use():
        open_with_cpus(model).run(None, {"x": X[:1024]})  # The arena alone is 4 MB.

    for _ in range(5):
        use()
    before, files = megabytes("VmRSS"), os.listdir("/proc/self/fd")
    for _ in range(40):
        use()
    assert megabytes("VmRSS") - before < 20
    assert os.listdir("/proc/self/fd") == files


def an_allocation_that_the_system_refuses_is_an_error(model):
    session = open_with_cpus(model)
    check(session)
    x = np.zeros((12_000, 64), np.float32)  # It needs 576 MB.
    most = int(megabytes("VmSize") + 100) << 20
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    try:
        session.run(None, {"x": x})
    except sorus.SorusError as error:
        assert "out of memory" in str(error)
    else:
        raise AssertionError("the call succeeded")
    check(session)


SCENARIOS = [
    workers_sleep_when_idle_and_wake_for_work,
    sessions_share_their_workers,
    sessions_opened_at_once_share_their_workers,
    affinity_limits_the_threads,
    fork_while_another_thread_is_calling,
    the_gil_is_released,
    memory_is_flat_over_many_shapes,
    a_dropped_session_frees_its_memory_and_files,
    an_allocation_that_the_system_refuses_is_an_error,
]

if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
