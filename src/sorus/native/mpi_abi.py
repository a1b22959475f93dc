"""What generated code and Python agree on about MPI. Every field is a 64-bit word.

Handles are `int` in MPICH and pointers in Open MPI, and counts are `int` unless the library has
MPI 4's large ones. Code passes a word for each: on x86-64 and AArch64 a narrower parameter reads
its low half. So no compiled program depends on the library.
"""

import ctypes

#: The symbol of the process's `Library`. That of a `Channel` is this, and then its name.
SYMBOL = "sorus_mpi"
#: The number of the host call whose operands are a reason, a `Channel`'s address and a number.
HOST_CALL = -1
#: The reasons. The number is nothing, the operation's own, MPI's error, or a count.
UNPREPARED, STALLED, FAILED, TOO_MANY, WRONG_COUNT = range(5)

#: Each takes counts. Blocking calls are never used, since they would not match these.
COUNTING = ("Iallreduce", "Iallgatherv", "Ialltoallv", "Ibcast", "Isend", "Irecv", "Get_count")
#: By NumPy's kind and size.
DATATYPES = {
    **{f"i{size}": f"INT{8 * size}_T" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"UINT{8 * size}_T" for size in (1, 2, 4, 8)},
    "f4": "FLOAT",
    "f8": "DOUBLE",
}
OPERATIONS = ("sum", "max", "min", "prod")

#: A wait asks this often whether those that it waits for are still there.
STALL_NANOSECONDS = 100_000_000
NAP_MICROSECONDS = 50

_Word = ctypes.c_int64


class Library(ctypes.Structure):
    _fields_ = (
        *((name, _Word) for name in (*COUNTING, "Test", *DATATYPES, *OPERATIONS)),
        ("in_place", _Word),
        # 4 or 8.
        ("count_bytes", _Word),
        # How long a wait only yields its core, in nanoseconds. After that it sleeps between tests.
        ("patience", _Word),
        # The one thread that may call MPI, or 0 if all may.
        ("only_thread", _Word),
        # Set once a transfer has been left unfinished, since its memory is no longer its own.
        ("is_broken", _Word),
        # The list of `Transfer`s, and the lock that guards it.
        ("transfers", _Word),
        ("lock", _Word),
    )


class Channel(ctypes.Structure):
    """The collectives of one group, or the messages to or from one rank with one tag."""

    _fields_ = (
        # 0 until its first use.
        ("communicator", _Word),
        ("started", _Word),
    )


class Transfer(ctypes.Structure):
    """An operation in flight. After it come its arrays of counts, or a copy of what is sent."""

    _fields_ = (
        ("next", _Word),
        # The context that will wait for it. With none, it is freed once it is done.
        ("owner", _Word),
        ("request", _Word),
        ("is_done", _Word),
        ("error", _Word),
        ("channel", _Word),
        # Its place among the channel's operations, from 1.
        ("number", _Word),
        ("status", _Word * 9),
    )


def channel_name(kind: str, *numbers: int) -> str:
    """`kind` is "group" with the members, or "to" or "from" with the peer and the tag."""
    return "_".join([kind, *map(str, numbers)])
