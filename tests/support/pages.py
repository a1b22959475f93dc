"""Running the Python examples in the manual."""

import linecache
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_examples(page):
    """Run a page's blocks in order, as one script whose line numbers are the page's."""
    text = (ROOT / page).read_text()
    lines = ["\n"] * (text.count("\n") + 1)
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        first, code = text.count("\n", 0, block.start(1)), block[1].splitlines(True)
        lines[first : first + len(code)] = code
    name, source = f"<{page}>", "".join(lines)
    assert source.strip(), f"{page} has no examples"
    linecache.cache[name] = len(source), None, lines, name
    namespace = {"__name__": "example"}
    exec(compile(source, name, "exec"), namespace)
    return namespace
