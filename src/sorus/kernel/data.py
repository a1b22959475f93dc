"""Constant data that may hold addresses."""

from collections.abc import Sequence

from sorus.kernel.emitter import Module
from sorus.kernel.memory import Ptr
from sorus.kernel.values import u8


def constant_data(module: Module, pieces: Sequence[bytes | Ptr]) -> Ptr:
    """The pieces end to end, aligned to a word. A pointer must be to a constant or a function."""
    items = tuple(
        ("ptr", x.ref) if isinstance(x, Ptr) else (f"[{len(x)} x i8]", _quoted(x)) for x in pieces
    )

    def define() -> Ptr:
        name = module.claim("data")
        types, values = (", ".join(x) for x in ([t for t, _ in items], map(" ".join, items)))
        module.definitions.append(
            f"@{name} = private constant <{{ {types} }}> <{{ {values} }}>, align 8"
        )
        return Ptr(f"@{name}", u8)

    return module.once(("data", items), define)


def _quoted(data: bytes) -> str:
    return 'c"' + "".join(f"\\{byte:02x}" for byte in data) + '"'
