"""draw_trace.py TRACE.json PICTURE.png: the host's ops and each stream's work, as in docs/debugging.md."""

import json
import sys
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

WIDTH, MARGIN, ROW, BAR = 1400, 130, 54, 30
COLOURS = {"cpu_op": "#c9ced6", "kernel": "#8fbcec", "gpu_memcpy": "#8fd6a8", "fallback": "#f2a08c"}
FONT = ImageFont.load_default(13)

Event = dict[str, Any]


def outermost(events: list[Event]) -> list[Event]:
    kept: list[Event] = []
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        if not kept or event["ts"] >= kept[-1]["ts"] + kept[-1]["dur"]:
            kept.append(event)
    return kept


def main(trace: str, picture: str) -> None:
    rows: dict[str, list[Event]] = {}
    threads: dict[int, str] = {}
    for event in json.loads(Path(trace).read_text())["traceEvents"]:
        if event.get("cat") == "cpu_op":
            rows.setdefault(threads.setdefault(event["tid"], f"host thread {len(threads) + 1}"), []).append(event)
        elif event.get("cat") in COLOURS:
            rows.setdefault(f"npu:{event['pid']} stream {event['tid']}", []).append(event)
    start = min(event["ts"] for row in rows.values() for event in row)
    length = max(event["ts"] + event["dur"] for row in rows.values() for event in row) - start
    image = Image.new("RGB", (WIDTH, ROW * len(rows) + 40), "white")
    draw, scale = ImageDraw.Draw(image), (WIDTH - MARGIN - 10) / length
    for i, (label, events) in enumerate(sorted(rows.items())):
        top = ROW * i + 12
        draw.text((8, top + 8), label, "black", FONT)
        for event in outermost(events):
            left, width = MARGIN + (event["ts"] - start) * scale, event["dur"] * scale
            colour = COLOURS["fallback" if "fallback" in event["name"] else event["cat"]]
            draw.rectangle((left, top, left + width, top + BAR), colour, "#555" if width > 3 else None)
            if draw.textlength(event["name"], FONT) < width - 4:
                draw.text((left + 3, top + 8), event["name"], "black", FONT)
    for tenth in range(10):
        draw.text(
            (MARGIN + tenth * length * scale / 10, image.height - 24), f"| {tenth * length / 1e4:.1f} ms", "#555", FONT
        )
    image.save(picture, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
