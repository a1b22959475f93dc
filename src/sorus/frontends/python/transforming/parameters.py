"""Which leaves of a tree have gradients."""

import dataclasses
from typing import Any

from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.tracer import form_of
from sorus.ir.dtypes import FLOATS


def is_float(x: Any) -> bool:
    return type(x) is float or (form_of(x) is not None and getattr(x, "dtype", None) in FLOATS)


def parameters(tree: Any, path: str = "") -> dict[str, Any]:
    """The float leaves, by path. An object's `_buffers` names attributes that are left out, and so
    are its Python numbers, which are settings unless it is a dataclass."""
    children = containers.parts(tree)
    if children is None:
        return {path: tree} if is_float(tree) else {}
    if containers.has_attributes(tree):
        buffers, has_settings = getattr(tree, "_buffers", ()), not dataclasses.is_dataclass(tree)
        children = {
            name: x
            for name, x in children.items()
            if name not in buffers and not (has_settings and form_of(x) is Form.PYTHON)
        }
    return {
        leaf_path: leaf
        for key, child in children.items()
        for leaf_path, leaf in parameters(child, path + containers.step_text(tree, key)).items()
    }
