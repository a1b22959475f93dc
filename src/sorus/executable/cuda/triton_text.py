"""From a kernel's text to Triton's functions."""

import hashlib
import linecache
from collections.abc import Callable
from typing import Any

from sorus.executable.cuda.plan import KERNEL_NAME


def define(text: str, decorate: Callable[[Callable[..., Any]], Any]) -> Any:
    """The kernel. It and its helpers go through `decorate`, whatever `triton.jit` makes of them."""
    file = f"<sorus kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    # Triton reads a function's source. An entry with no time is never checked against the disk.
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    module: dict[str, Any] = {"__name__": "sorus_kernel"}
    exec(compile(text, file, "exec"), module)
    functions = {name: x.fn for name, x in module.items() if hasattr(x, "fn")}
    module.update({name: decorate(function) for name, function in functions.items()})
    return module[KERNEL_NAME]
