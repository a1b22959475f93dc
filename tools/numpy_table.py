"""Write the table of supported functions in docs/numpy.md, from the library's registry.

Usage: python tools/numpy_table.py [--check]
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from sorus.frontends.python.library import registry

PAGE = Path(__file__).parents[1] / "docs" / "numpy.md"
START, END = "<!-- start of generated table -->", "<!-- end of generated table -->"
UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")


def groups() -> dict[str, list[str]]:
    """The names in each row of the table."""
    modules, of_ufuncs = defaultdict(list), defaultdict(list)
    for name in registry.FUNCTIONS:
        owner, _, short = name.rpartition(".")
        if short in UFUNC_METHODS and owner not in ("numpy", "numpy.linalg"):
            of_ufuncs[f"`ufunc.{short}`"].append(owner.removeprefix("numpy."))
        else:
            modules["Built-ins" if owner == "builtins" else f"`{owner}`"].append(short)
    public = [name for name in registry.MEMBERS if not name.startswith("_")]
    numpy_first = sorted(modules.items(), key=lambda row: ("numpy" not in row[0], row[0][:-1]))
    return {
        **dict(numpy_first),
        **dict(sorted(of_ufuncs.items())),
        "Methods": [name for name in public if name in registry.METHODS],
        "Attributes": ["dtype", "ndim", *(name for name in public if name not in registry.METHODS)],
    }


def table() -> str:
    rows = [
        f"| {title} | {', '.join(f'`{name}`' for name in sorted(names, key=str.lower))} |"
        for title, names in groups().items()
    ]
    return "\n".join(["| Where | Names |", "|---|---|", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is stale")
    page = PAGE.read_text(encoding="utf-8")
    current = f"{page[: page.index(START)]}{START}\n{table()}\n{page[page.index(END) :]}"
    if not parser.parse_args().check:
        PAGE.write_text(current, encoding="utf-8")
    elif current != page:
        sys.exit("docs/numpy.md is stale: run python tools/numpy_table.py")


if __name__ == "__main__":
    main()
