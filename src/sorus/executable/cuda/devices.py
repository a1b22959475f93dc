"""Opening a device, once for each process."""

import os
import threading

from sorus.errors import UnsupportedError
from sorus.executable.cuda.cubins import missing_extra
from sorus.executable.cuda.device import FORKED, Device

_opened: dict[tuple[int, bool], Device] = {}
_lock = threading.Lock()
#: The process that first started the driver, which is of no use to its children.
_starters: list[int] = []
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def device_at(ordinal: int) -> Device:
    key = ordinal, is_interpreted()
    with _lock:
        if key not in _opened:
            _opened[key] = _open(*key)
        return _opened[key]


def _open(ordinal: int, interprets: bool) -> Device:
    try:
        if interprets:
            from sorus.executable.cuda.interpreter import InterpreterDevice

            return InterpreterDevice(ordinal)
        from sorus.executable.cuda.driver import GpuDevice
    except ImportError as error:
        raise missing_extra(error) from None
    if _starters and _starters[0] != os.getpid():
        raise UnsupportedError(FORKED)
    device = GpuDevice(ordinal)
    _starters.append(os.getpid())
    return device
