"""The speed-ups as an SVG picture: a bar from 1 for each, on a logarithmic scale, with its range and its goal."""

import math
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from _npukit_bench.report import Results

WIDTH, ROW, TOP, LEFT, DOUBLING = 900, 16, 64, 410, 70
TICKS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
FASTER, SLOWER, INK, GRID = "#3b82c4", "#e08a2e", "#222222", "#dddddd"


def position(ratio: float) -> float:
    return round(LEFT + DOUBLING * math.log2(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0]), 1)


def add(parent: Element, tag: str, text: str | None = None, **attributes: Any) -> None:
    SubElement(parent, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()}).text = text


def draw(heading: str, results: Results) -> str:
    rows = [(result, peer) for result in results.values() for peer in result["peers"]]
    height = TOP + ROW * (len(rows) + 1)
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {WIDTH} {height}"})
    svg.attrib |= {"width": str(WIDTH), "height": str(height), "font-family": "sans-serif", "font-size": "12"}
    add(svg, "rect", width=WIDTH, height=height, fill="white")
    add(svg, "text", f"The peer's time over npu's. {heading}", x=10, y=18, font_weight="bold")
    add(svg, "text", "Bars are medians, lines their ranges, and circles the goals.", x=10, y=35)
    for tick in TICKS:
        x = position(tick)
        add(svg, "path", d=f"M{x} {TOP - 8}V{height - ROW}", stroke=INK if tick == 1 else GRID)
        add(svg, "text", f"{tick:g}x", x=x, y=TOP - 12, text_anchor="middle")
    for index, (result, peer) in enumerate(rows):
        y, against = TOP + ROW * index, result["peers"][peer]
        ratio, ratios = against["speedup"], against["speedups"]
        if peer == next(iter(result["peers"])):
            add(svg, "path", d=f"M10 {y - ROW // 2}H{WIDTH - 10}", stroke=GRID, stroke_width=0.5)
            add(svg, "text", result["title"], x=10, y=y + 4)
        add(svg, "text", peer, x=LEFT - 10, y=y + 4, text_anchor="end")
        colour = FASTER if ratio >= 1 else SLOWER
        add(svg, "path", d=f"M{position(1)} {y}H{position(ratio)}", stroke=colour, stroke_width=ROW - 5)
        add(svg, "path", d=f"M{position(min(ratios))} {y}H{position(max(ratios))}", stroke=INK)
        if against["goal"]:
            add(svg, "circle", cx=position(against["goal"]), cy=y, r=3, fill="white", stroke=INK)
        add(svg, "text", f"{ratio:.2f}x", x=WIDTH - 10, y=y + 4, text_anchor="end")
    return tostring(svg, encoding="unicode") + "\n"
