"""The process's one copy of the native runtime, and its thread pools."""

import os

from sorus.native import abi
from sorus.native.llvm import Library


class Runtime:
    def __init__(self, code: bytes) -> None:
        self._library = Library(code, abi.RUNTIME_SYMBOLS)
        self.addresses = {name: self._library.address(name) for name in abi.RUNTIME_SYMBOLS}
        self.free_arena = self._library.function(abi.ARENA_FREE, 1)
        self._create_pool = self._library.function(abi.POOL_CREATE, 1, hold_gil=True)
        self._pools: dict[int, int] = {1: 0}
        # A child has none of the workers, so it starts its own. This also keeps the code loaded.
        os.register_at_fork(after_in_child=self._forget_pools)

    def pool(self, threads: int) -> int:
        """The address of the pool that all programs with this many threads share, or 0."""
        if threads not in self._pools:
            self._pools.setdefault(threads, self._create_pool(threads))
        return self._pools[threads]

    def _forget_pools(self) -> None:
        self._pools = {1: 0}
