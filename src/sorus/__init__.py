"""Sorus: a whole-graph compiler for machine learning."""

import importlib
from typing import TYPE_CHECKING

from sorus.errors import SorusError

if TYPE_CHECKING:
    from sorus.checkpoints import load_checkpoint, save_checkpoint
    from sorus.compiled.dispatch import jit
    from sorus.compiled.transforms import (
        checkpoint,
        custom_vjp,
        grad,
        mixed_precision,
        stop_gradient,
        value_and_grad,
        vjp,
        vmap,
    )
    from sorus.delegation.settings import Delegate
    from sorus.exporting.api import export
    from sorus.exporting.loader import load_export
    from sorus.nn.imported import load_model
    from sorus.session import InferenceSession

__all__ = [
    "Delegate",
    "InferenceSession",
    "SorusError",
    "checkpoint",
    "custom_vjp",
    "export",
    "grad",
    "jit",
    "load_checkpoint",
    "load_export",
    "load_model",
    "mixed_precision",
    "save_checkpoint",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
__version__ = "0.1.0"

#: Imported on first use, so that `import sorus` loads neither NumPy nor LLVM.
_HOMES = {
    **dict.fromkeys(__all__, "sorus.compiled.transforms"),
    "Delegate": "sorus.delegation.settings",
    "InferenceSession": "sorus.session",
    "export": "sorus.exporting.api",
    "jit": "sorus.compiled.dispatch",
    "load_checkpoint": "sorus.checkpoints",
    "load_export": "sorus.exporting.loader",
    "load_model": "sorus.nn.imported",
    "save_checkpoint": "sorus.checkpoints",
}
_MODULES = ("cuda", "extend", "nn", "onnx_backend", "optim", "parallel", "quant", "random")


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return importlib.import_module(f"sorus.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'sorus' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
