"""Write docs/onnx-operators.md, from the converters and the list of node tests that pass.

Usage: python tools/onnx_table.py [--run]
"""

import argparse
import importlib
import sys
from collections import Counter, defaultdict
from pathlib import Path

import onnx
from rich.progress import track

from sorus.frontends.onnx.catalog import is_built_in
from sorus.frontends.onnx.operators import CONVERTERS

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "onnx-operators.md"
sys.path.insert(0, str(ROOT / "tests"))
node_cases = importlib.import_module("support.node_cases")

INTRODUCTION = """\
# ONNX operators

<!-- Written by tools/onnx_table.py. -->

onnx {version} has {plain:,} node tests that use only the default domain, and only tensors of bool,
integers or 16- to 64-bit floats. Sorus passes **{passed:,}** of them ({share:.1%}) through
`sorus.onnx_backend`, at each test's own tolerance. Of the others, {refused} are refused,
{drawn} expect NumPy's random draws, and {differing}
[differ on purpose](onnx.md#where-runtimes-differ).

The tables count an operator's own tests, without those of its expansion. *Expanded* means that
Sorus imports the function by which the standard defines it. [ONNX models](onnx.md) says what is
refused of a supported operator.
"""


def listed(names) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def page() -> str:
    passing = node_cases.passing()
    plain = [case for case in node_cases.all_cases().values() if node_cases.is_plain(case)]
    tests, passes = Counter(), Counter()
    for case in plain:
        if "_expanded" not in case.name:
            for op_type in {node.op_type for node in case.model.graph.node}:
                tests[op_type] += 1
                passes[op_type] += case.name in passing
    outcomes = Counter(node_cases.expected_outcome(case.name) for case in plain)
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    supported = {name for name in standard if is_built_in("", name)}
    lines = [
        INTRODUCTION.format(
            version=".".join(onnx.__version__.split(".")[:2]),
            plain=len(plain),
            share=outcomes["passed"] / len(plain),
            **{name: outcomes[name] for name in ("passed", "refused", "drawn", "differing")},
        ),
        f"## Not supported\n\n{listed(standard - supported)}.\n",
    ]
    others = defaultdict(list)
    for domain, op_type in CONVERTERS:
        others[domain].append(op_type)
    lines += [f"## {name}\n\n{listed(others[name])}.\n" for name in sorted(others) if name]
    lines += ["## The default domain\n", "| Operator | Tests passed | |", "|---|---|---|"]
    for name in sorted(supported):
        score = f"{passes[name]} of {tests[name]}" if tests[name] else ""
        lines.append(f"| `{name}` | {score} | {'' if ('', name) in CONVERTERS else 'Expanded'} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", action="store_true", help="first compile and run every node test")
    if parser.parse_args().run:
        cases = track(node_cases.all_cases().values(), "running")
        names = sorted(case.name for case in cases if node_cases.outcome(case) == "passed")
        node_cases.PASSING.write_text("".join(f"{name}\n" for name in names))
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
