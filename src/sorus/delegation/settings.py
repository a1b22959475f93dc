"""`Delegate`: what to hand to which provider."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from sorus.errors import InputError


@dataclass(frozen=True)
class Delegate:
    """An execution provider of ONNX Runtime, such as "TensorrtExecutionProvider", and its options.

    It always gets the nodes that Sorus lacks or refuses. With `operators="missing"` it gets only
    those. With "all" it also gets every other node that it accepts, and with a list of names, such
    as `["Conv", "com.microsoft.Attention"]`, the nodes of those operators that it accepts.
    """

    provider: str
    options: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    operators: Literal["all", "missing"] | Collection[str] = "all"

    def __post_init__(self) -> None:
        if not isinstance(self.provider, str):
            raise InputError(
                'a delegate is the name of an execution provider, such as "CPUExecutionProvider", '
                f"or a sorus.Delegate, not {self.provider!r}"
            )
        if not isinstance(self.options, Mapping) or not _are_names(self.options):
            raise InputError(f"a delegate's options are a dict by name, not {self.options!r}")
        if isinstance(self.operators, str):
            is_valid = self.operators in ("all", "missing")
        else:
            is_valid = isinstance(self.operators, Collection) and _are_names(self.operators)
        if not is_valid:
            raise InputError(
                'a delegate\'s operators are "all", "missing" or a list of names, '
                f"not {self.operators!r}"
            )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question to end a message with, if `name` looks like a slip for one that is known."""

    def gist(word: str) -> str:
        return word.lower().removesuffix("executionprovider")

    by_gist = {gist(word): word for word in known}
    close = difflib.get_close_matches(gist(name), by_gist, 1)
    return f". Did you mean {by_gist[close[0]]!r}?" if close else ""


def _are_names(items: Collection[object]) -> bool:
    return all(isinstance(item, str) for item in items)


def check_on_cpu(device: str) -> None:
    if device != "cpu":
        raise InputError(
            f"a delegate shares a model with the CPU, so the device can't be {device!r}"
        )
