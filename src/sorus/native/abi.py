"""What generated code and its host agree on. Every field is a 64-bit word."""

import ctypes

ERROR_VALUES = 24
#: A program's own errors are numbered after those that any program can report.
OUT_OF_MEMORY, STOPPED_BY_HOST, FIRST_PROGRAM_ERROR = 1, 2, 3

#: `(context, input sizes, output sizes)`: check the sizes, and write the outputs' shapes end to
#: end. Returns 0 or an error number.
MEASURE = "sorus_measure"
#: `(context, input sizes, addresses of the inputs and then the outputs, output sizes)`. For an
#: output whose shape depends on data, the program writes the shape and an address in its arena.
#: The host resets the arena first.
RUN = "sorus_run"

#: The runtime, which all programs in a process share.
POOL_CREATE = "sorus_pool_create"
POOL_DESTROY = "sorus_pool_destroy"
POOL_SHARE = "sorus_pool_share"
POOL_CLAIM = "sorus_pool_claim"
ARENA_RESET = "sorus_arena_reset"
ARENA_PUSH = "sorus_arena_push"
ARENA_RELEASE = "sorus_arena_release"
ARENA_FREE = "sorus_arena_free"
STASH_RESERVE = "sorus_stash_reserve"
LAUNCH = "sorus_launch"
POLL = "sorus_poll"
RUNTIME_SYMBOLS = (
    POOL_CREATE,
    POOL_DESTROY,
    POOL_SHARE,
    POOL_CLAIM,
    ARENA_RESET,
    ARENA_PUSH,
    ARENA_RELEASE,
    ARENA_FREE,
    STASH_RESERVE,
    LAUNCH,
    POLL,
)

#: Weights lie end to end, and each weight and arena slot starts on a cache line.
ALIGNMENT = 64

_Word = ctypes.c_int64


def aligned_size(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Context(ctypes.Structure):
    """The state of one call at a time. The host sets the first nine fields and zeroes the rest."""

    _fields_ = (
        ("weights", _Word),
        ("pool", _Word),
        ("threads", _Word),
        ("memory_limit", _Word),
        # Null, or two words for each launch: nanoseconds, and the number of runs.
        ("profile", _Word),
        # Null, or the functions that serve `host` nodes and say whether to stop a long run.
        ("host", _Word),
        ("interrupted", _Word),
        # Recursion fails once the stack is below this address.
        ("stack_limit", _Word),
        # The address of the count of seeded draws, which all calls of a session or instance share.
        ("draws", _Word),
        # Null, or a function of the context to call between kernels, and when it next has work.
        ("progress", _Word),
        ("next_progress", _Word),
        ("fuel", _Word),
        ("next_poll", _Word),
        ("arena", _Word),
        ("capacity", _Word),
        ("used", _Word),
        ("peak", _Word),
        ("spills", _Word),
        ("stashes", _Word),
        ("stashed", _Word),
        ("depth", _Word),
        ("error", _Word),
        ("error_values", _Word * ERROR_VALUES),
    )
