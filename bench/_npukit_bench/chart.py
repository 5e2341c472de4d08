"""The speed-ups as an SVG picture: a bar from 1 for each, on a logarithmic scale, with its range and its goal."""

import math
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from _npukit_bench.report import Results

# In pixels.
WIDTH = 900
MARGIN = 10
FONT_SIZE = 12
HEADING_Y = 18
LEGEND_Y = 35
TICK_LABEL_Y = 52
GRID_TOP = 56
FIRST_ROW_Y = 64
ROW_HEIGHT = 16
BASELINE_OFFSET = 4  # From the middle of a row to the baseline of its text.
BAR_HEIGHT = 11
GOAL_RADIUS = 3
AXIS_LEFT = 410
DOUBLING_WIDTH = 70

TICKS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)

FASTER_COLOUR = "#3b82c4"
SLOWER_COLOUR = "#e08a2e"
INK_COLOUR = "#222222"
GRID_COLOUR = "#dddddd"


def _x_of(ratio: float) -> float:
    clamped = min(max(ratio, TICKS[0]), TICKS[-1])
    return round(AXIS_LEFT + DOUBLING_WIDTH * math.log2(clamped / TICKS[0]), 1)


def _add(svg: Element, tag: str, text: str | None = None, **attributes: Any) -> None:
    element = SubElement(svg, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    element.text = text


def _canvas(heading: str, height: int) -> Element:
    attributes = {
        "xmlns": "http://www.w3.org/2000/svg",
        "viewBox": f"0 0 {WIDTH} {height}",
        "width": str(WIDTH),
        "height": str(height),
        "font-family": "sans-serif",
        "font-size": str(FONT_SIZE),
    }
    svg = Element("svg", attributes)
    _add(svg, "rect", width=WIDTH, height=height, fill="white")
    _add(svg, "text", f"The peer's time over npu's. {heading}", x=MARGIN, y=HEADING_Y, font_weight="bold")
    _add(svg, "text", "Bars are medians, lines their ranges, and circles the goals.", x=MARGIN, y=LEGEND_Y)
    for tick in TICKS:
        x = _x_of(tick)
        colour = INK_COLOUR if tick == 1 else GRID_COLOUR
        _add(svg, "path", d=f"M{x} {GRID_TOP}V{height - ROW_HEIGHT}", stroke=colour)
        _add(svg, "text", f"{tick:g}x", x=x, y=TICK_LABEL_Y, text_anchor="middle")
    return svg


def _draw_title(svg: Element, y: int, title: str) -> None:
    _add(svg, "path", d=f"M{MARGIN} {y - ROW_HEIGHT // 2}H{WIDTH - MARGIN}", stroke=GRID_COLOUR, stroke_width=0.5)
    _add(svg, "text", title, x=MARGIN, y=y + BASELINE_OFFSET)


def _draw_bar(svg: Element, y: int, peer: str, comparison: dict[str, Any]) -> None:
    median = comparison["speedup"]
    least = min(comparison["speedups"])
    greatest = max(comparison["speedups"])
    colour = FASTER_COLOUR if median >= 1 else SLOWER_COLOUR
    _add(svg, "text", peer, x=AXIS_LEFT - MARGIN, y=y + BASELINE_OFFSET, text_anchor="end")
    _add(svg, "path", d=f"M{_x_of(1)} {y}H{_x_of(median)}", stroke=colour, stroke_width=BAR_HEIGHT)
    _add(svg, "path", d=f"M{_x_of(least)} {y}H{_x_of(greatest)}", stroke=INK_COLOUR)
    if comparison["goal"]:
        _add(svg, "circle", cx=_x_of(comparison["goal"]), cy=y, r=GOAL_RADIUS, fill="white", stroke=INK_COLOUR)
    _add(svg, "text", f"{median:.2f}x", x=WIDTH - MARGIN, y=y + BASELINE_OFFSET, text_anchor="end")


def draw(heading: str, results: Results) -> str:
    """The text of the SVG file, with a row for each peer of each case."""
    row_count = sum(len(result["peers"]) for result in results.values())
    svg = _canvas(heading, height=FIRST_ROW_Y + ROW_HEIGHT * (row_count + 1))
    y = FIRST_ROW_Y
    for result in results.values():
        _draw_title(svg, y, result["title"])
        for peer, comparison in result["peers"].items():
            _draw_bar(svg, y, peer, comparison)
            y += ROW_HEIGHT
    return tostring(svg, encoding="unicode") + "\n"
