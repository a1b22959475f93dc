"""The process's one copy of the native runtime, its thread pools, and its entry from Python."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

from sorus.native import abi, python_abi
from sorus.native.llvm import Library

_METH_FASTCALL = 0x80


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Runtime:
    def __init__(self, code: bytes, entry_code: bytes) -> None:
        self._library = Library(code, abi.RUNTIME_SYMBOLS)
        self.addresses = {name: self._library.address(name) for name in abi.RUNTIME_SYMBOLS}
        self._entry = Library(entry_code, python_abi.SYMBOLS, self.addresses)
        self.drop_idle_calls = self._entry.function(python_abi.DROP_IDLE, 1, hold_gil=True)
        self._method = _Method(b"entry", self._entry.address(python_abi.CALL), _METH_FASTCALL)
        # CPython reads the definition until the last builtin is gone, which may be during exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._new_builtin = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )(("PyCFunction_NewEx", ctypes.pythonapi))
        key = ctypes.c_uint()
        failed = ctypes.CDLL(None).pthread_key_create(ctypes.byref(key), None)
        self.stack_key = -1 if failed else key.value
        self._pools: dict[int, ctypes.c_int64] = {}
        # A child has none of the workers, so it starts its own.
        os.register_at_fork(after_in_child=self._forget_pools)

    def builtin(self, entry: python_abi.Entry, *kept_alive: object) -> Callable[..., Any]:
        owner = ctypes.addressof(entry), entry, kept_alive
        function: Callable[..., Any] = self._new_builtin(ctypes.byref(self._method), owner, None)
        return function

    def pool_cell(self, threads: int) -> int:
        """The address of the word for the pool that all programs with this many threads share."""
        return ctypes.addressof(self._pools.setdefault(threads, ctypes.c_int64()))

    def _forget_pools(self) -> None:
        for cell in self._pools.values():
            cell.value = 0
