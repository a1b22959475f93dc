"""What the native entry and the Python that sets it up agree on. Every field is a 64-bit word."""

import ctypes

#: A `METH_FASTCALL` function. Its `self` is a tuple that starts with the address of an `Entry`.
CALL = "sorus_python_call"
#: `(address of a Loaded)`: free the state of its idle calls.
DROP_IDLE = "sorus_python_drop_idle"
SYMBOLS = (CALL, DROP_IDLE)

#: Free-threaded builds have a longer header. The type is its last word in all of them.
OBJECT_HEADER_BYTES = object.__basicsize__

#: The values of `Tensor.kind`.
ARRAY, SCALAR, BOOL, INT, FLOAT = range(5)

_Word = ctypes.c_int64


class Loaded(ctypes.Structure):
    """One program, with the state that all of its entries share."""

    _fields_ = (
        ("measure", _Word),
        ("run", _Word),
        ("weights", _Word),
        ("threads", _Word),
        # The address of the word that holds the pool. That is 0 at first, and after a fork.
        ("pool_cell", _Word),
        ("memory_limit", _Word),
        # A pthread key for each thread's stack, or -1 if the program calls no function.
        ("stack_key", _Word),
        # How many seeded draws its calls have made.
        ("draws", _Word),
        ("symbols", _Word),
        ("inputs", _Word),
        ("outputs", _Word),
        # The ranks of the outputs, added up.
        ("shape_words", _Word),
        # Calls that are over, which keep their arenas for the next. The lock is held briefly.
        ("lock", _Word),
        ("idle", _Word),
        ("room_for_idle", _Word),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("kind", _Word),
        ("type", _Word),
        ("dtype", _Word),
        ("itemsize", _Word),
        ("rank", _Word),
        # For an input, the address of its sizes: a fixed one, or `~number` for a symbol.
        ("dims", _Word),
        # For an output, where its shape starts among the shapes of all.
        ("first_shape_word", _Word),
        ("is_overwritten", _Word),
        ("is_late", _Word),
    )


class Entry(ctypes.Structure):
    _fields_ = (
        ("loaded", _Word),
        # A `Tensor` for each input, and then for each output.
        ("tensors", _Word),
        ("overwrites", _Word),
        ("takes_unaligned", _Word),
        ("profile", _Word),
        ("none", _Word),
        ("true", _Word),
        # From NumPy's table of functions.
        ("new_array", _Word),
        ("new_scalar", _Word),
        # Python functions of two numbers. `fail(error, address of the context)` raises, as does
        # `refuse(output, address of its shape)`. `host(call, address of the operands)` may.
        ("fail", _Word),
        ("refuse", _Word),
        ("host", _Word),
    )
