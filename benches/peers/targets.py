"""Print the table of targets from what the benchmarks have noted, and draw the README's chart."""

import argparse
import html
import json
import math
from pathlib import Path
from typing import Any

from common import WORK, print_header, print_row

NOTES = WORK / "targets.jsonl"


def judge(
    what: str,
    measured: float | list[float],
    *,
    least: float | None = None,
    most: float | None = None,
    headline: str | None = None,
) -> None:
    """Notes one figure or several beside their target. A speed-up with a headline goes into the chart."""
    values = measured if isinstance(measured, list) else [measured]
    note = {
        "what": what,
        "range": [min(values), max(values)],
        "least": least,
        "most": most,
        "headline": headline,
    }
    NOTES.parent.mkdir(parents=True, exist_ok=True)
    with NOTES.open("a", encoding="utf-8") as file:
        print(json.dumps(note), file=file)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.{4 if 0.995 <= value < 1.2 else 3}g}"


def print_table(notes: list[Any]) -> None:
    print_header("Targets", "What", "Target", "Measured", "")
    for note in notes:
        (low, high), least, most = note["range"], note["least"], note["most"]
        is_met = high <= most if least is None else low >= least
        target = f"≤ {most:g}" if least is None else f"≥ {least:g}"
        measured = " to ".join(dict.fromkeys([figure(low), figure(high)]))
        print_row(note["what"], target, measured, "met" if is_met else "**missed**")


def chart(notes: list[Any]) -> str:
    bars = [(note["headline"], note["range"][0]) for note in notes if note["headline"]]
    left, decade, pitch, bottom = 400, 180, 26, 44 + 26 * len(bars)
    parts = ['<text x="12" y="24" font-weight="bold">Times as fast as the best peer</text>']
    for tick in [1, 2, 5, 10, 20, 50, 100]:
        x = left + decade * math.log10(tick)
        parts.append(f'<path d="M{x:.0f} 38V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle" fill="#555">{tick}x</text>')
    for index, (label, ratio) in enumerate(bars):
        y, end = 44 + pitch * index, left + decade * math.log10(ratio)
        parts.append(f'<text x="{left - 10}" y="{y + 14}" text-anchor="end">{html.escape(label)}</text>')
        parts.append(f'<path d="M{left} {y + 9}H{end:.0f}" stroke="#1f6fb2" stroke-width="18"/>')
        parts.append(f'<text x="{max(end, left) + 6:.0f}" y="{y + 14}">{ratio:.1f}x</text>')
    size = f'width="{left + 2 * decade + 40}" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, help="write the chart to this SVG file")
    options = parser.parse_args()
    lines = NOTES.read_text(encoding="utf-8").splitlines()
    latest = list({note["what"]: note for note in map(json.loads, lines)}.values())
    print_table(latest)
    if options.chart:
        options.chart.write_text(chart(latest), encoding="utf-8")


if __name__ == "__main__":
    main()
