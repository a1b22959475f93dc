"""The table of errors that `check` and `bench` print."""

from collections.abc import Sequence

from sorus.cli import text
from sorus.diagnostics.difference import difference
from sorus.executable.arguments import Array
from sorus.executable.interface import TensorInfo


def show_differences(
    outputs: Sequence[TensorInfo],
    actual: Sequence[Array],
    expected: Sequence[Array],
    tolerance: float | None,
) -> bool:
    """Returns whether all are within the tolerance."""
    differences = [difference(a, e, tolerance) for a, e in zip(actual, expected, strict=True)]
    text.table(
        [
            [info.name, found.description, "ok" if found.is_tolerated else "DIFFERS"]
            for info, found in zip(outputs, differences, strict=True)
        ]
    )
    return all(found.is_tolerated for found in differences)
