"""Draw the speed ratios that the benchmarks have recorded, as an SVG file."""

import argparse
import json
import math
import statistics
from html import escape
from pathlib import Path

_LEFT, _WIDTH, _ROW, _TOP = 330, 440, 24, 40
_TICKS = 0.5, 0.7, 1, 1.5, 2, 3, 4, 6, 8
_STYLE = """\
text { font: 13px sans-serif; fill: #1f2328; dominant-baseline: middle }
line { stroke: #1f2328 } .grid { stroke: #d8dee4 } .target { stroke-width: 3 }
.met { fill: #6cb2eb } .missed { fill: #f0a35e }"""


def _x(ratio: float) -> int:
    share = math.log(min(max(ratio, _TICKS[0]), _TICKS[-1]) / _TICKS[0], _TICKS[-1] / _TICKS[0])
    return round(_LEFT + share * _WIDTH)


def _text(x: int, y: int, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(kind: str, x1: int, y1: int, x2: int, y2: int) -> str:
    return f'<line class="{kind}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def drawing(rows: list[dict]) -> str:
    bottom, right = _TOP + _ROW * len(rows), _LEFT + _WIDTH + 60
    title = "Times the best peer's speed. Thin line: range of rounds. Mark: target. Orange: missed."
    parts = [f"<style>{_STYLE}</style>", '<rect width="100%" height="100%" fill="white"/>']
    parts.append(_text(right // 2, 18, "middle", title))
    for tick in _TICKS:
        parts.append(_line("" if tick == 1 else "grid", _x(tick), _TOP, _x(tick), bottom))
        parts.append(_text(_x(tick), bottom + 14, "middle", str(tick)))
    for number, row in enumerate(rows):
        y, ratio = _TOP + _ROW * number + _ROW // 2, statistics.median(row["ratios"])
        start, end = sorted((_x(1), _x(ratio)))
        kind = "met" if ratio >= row["target"] else "missed"
        parts += [
            _text(_LEFT - 10, y, "end", row["label"]),
            f'<rect class="{kind}" x="{start}" y="{y - 8}" width="{end - start}" height="16"/>',
            _line("", _x(min(row["ratios"])), y, _x(max(row["ratios"])), y),
            _line("target", _x(row["target"]), y - 9, _x(row["target"]), y + 9),
            _text(right - 10, y, "end", f"{ratio:.2f}"),
        ]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {right} {bottom + 30}">'
    return "\n".join([opening, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="what the benchmarks' --record wrote")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    rows = map(json.loads, options.records.read_text().splitlines())
    latest = {row["label"]: row for row in rows}
    options.output.write_text(drawing(list(latest.values())))


if __name__ == "__main__":
    main()
