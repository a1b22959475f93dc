"""Device memory, which is kept for reuse since the driver is slow to give and to take it.

A block can be handed out again while kernels that use it are still queued: its next user's work
comes after theirs, in the device's one queue.
"""

from __future__ import annotations

import collections
import gc
import threading
from typing import TYPE_CHECKING

from sorus.errors import ExecutionError

if TYPE_CHECKING:
    from sorus.executable.cuda.device import Device

_LEAST_STEP, _MOST_STEP = 512, 16 << 20
#: Idle memory is given back once there is more than this, and more than was ever in use at once.
_IDLE_ALLOWANCE = 64 << 20
_IMPOSSIBLE = 1 << 60


class Memory:
    """Bytes that stay valid while this object lives."""

    __slots__ = ("__weakref__", "address", "is_shared", "owner")

    def __init__(self, address: int, owner: object = None, *, is_shared: bool = False) -> None:
        self.address, self.owner = address, owner
        #: Whether another library may use it, on streams that we know nothing of.
        self.is_shared = is_shared


class Block(Memory):
    __slots__ = ("_returned", "nbytes")

    def __init__(
        self, address: int, nbytes: int, returned: collections.deque[tuple[int, int, bool]]
    ) -> None:
        super().__init__(address)
        self.nbytes, self._returned = nbytes, returned

    def __del__(self) -> None:
        self._returned.append((self.address, self.nbytes, self.is_shared))


class Pool:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.RLock()
        #: The arenas that no call is using, each a block for each level. All programs share them.
        self.arenas: list[dict[int, Block]] = []
        self._returned: collections.deque[tuple[int, int, bool]] = collections.deque()
        #: Addresses by size. Those that were shared are under 0, and so are never handed out.
        self._idle: dict[int, list[int]] = collections.defaultdict(list)
        self._idle_bytes = self._used_bytes = self._peak_bytes = 0

    def take(self, nbytes: int, purpose: str) -> Block:
        size = _size_class(nbytes)
        with self._lock:
            self._collect()
            if self._idle.get(size):
                address: int | None = self._idle[size].pop()
                self._idle_bytes -= size
            else:
                address = self._allocate(size) if size < _IMPOSSIBLE else None
            if address is None:
                raise ExecutionError(
                    f"out of memory: can't allocate {nbytes:,} bytes for {purpose} on "
                    f"{self._device.name}, where Sorus holds {self._used_bytes:,}"
                )
            self._used_bytes += size
            self._peak_bytes = max(self._peak_bytes, self._used_bytes)
            return Block(address, size, self._returned)

    def release(self) -> None:
        """Give back all that no array, program or running call holds."""
        with self._lock:
            self.arenas.clear()
            self._free_idle()
            self._peak_bytes = self._used_bytes

    def _allocate(self, size: int) -> int | None:
        if self._idle_bytes > max(self._peak_bytes, _IDLE_ALLOWANCE):
            self._free_idle()
        address = self._device.allocate(size)
        if address is None:
            gc.collect()
            self.release()
            address = self._device.allocate(size)
        return address

    def _collect(self) -> None:
        while self._returned:
            address, size, is_shared = self._returned.popleft()
            self._idle[0 if is_shared else size].append(address)
            self._idle_bytes += size
            self._used_bytes -= size

    def _free_idle(self) -> None:
        self._collect()
        addresses = [address for group in self._idle.values() for address in group]
        self._idle.clear()
        self._idle_bytes = 0
        if addresses:
            self._device.free(addresses)


def _size_class(nbytes: int) -> int:
    """At most an eighth more, so that near sizes share blocks."""
    step = min(max(1 << nbytes.bit_length() >> 4, _LEAST_STEP), _MOST_STEP)
    return max(-(-nbytes // step), 1) * step
