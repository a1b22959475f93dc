"""One HTML file that holds its style, its scripts and its data, and may load nothing else."""

import base64
import hashlib
import json
from importlib import resources
from string import Template

from sorus.diagnostics.report.graphs import Json

#: They share one scope, in this order.
_SCRIPTS = ("common", "ranks", "placement", "scene", "graph", "details", "memory", "profile", "app")


def page(contents: Json) -> bytes:
    """Text from the model is only ever in the data, which scripts show as text and never parse."""
    style = _asset("page.css")
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # With no "<" in it, the data can neither end its element nor open a comment.
    data = json.dumps(contents, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    policy = (
        f"default-src 'none'; style-src {_hashed(style)}; script-src {_hashed(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    template = Template(_asset("page.html"))
    return template.substitute(policy=policy, style=style, script=script, data=data).encode()


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _hashed(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
