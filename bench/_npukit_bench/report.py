"""The results as a table."""

import statistics
from collections.abc import Iterator
from typing import Any

from _npukit_bench.cases import GROUPS, MEAN_GOALS

Results = dict[str, dict[str, Any]]


def means(results: Results) -> list[dict[str, Any]]:
    """For each group of which every case ran that can run here."""
    found = []
    for (group, peer), goal in MEAN_GOALS.items():
        names = [name for name, case in GROUPS[group].items() if not case.obstacle()]
        if names and all(name in results for name in names):
            speedup = statistics.geometric_mean(results[name]["peers"][peer]["speedup"] for name in names)
            found.append({"group": group, "cases": names, "peer": peer, "speedup": speedup, "goal": goal})
    return found


def duration(seconds: list[float]) -> str:
    median = statistics.median(seconds)
    if median >= 5:
        return f"{median:.1f} s"
    return f"{median * 1e3:.1f} ms" if median >= 1e-3 else f"{median * 1e6:.2f} us"


def verdict(goal: float | None, ratio: float, at_most: bool = False) -> str:
    if goal is None:
        return ""
    return f"{goal:.2f}x, {'met' if (ratio <= goal if at_most else ratio >= goal) else 'MISSED'}"


def line(title: str, peer: str, theirs: str, ours: str, ratio: str, spread: str, goal: str) -> str:
    return f"{title:<42}{peer:<14}{theirs:>11}{ours:>11}{ratio:>10}  {spread:<15}{goal}".rstrip()


def table(results: Results) -> Iterator[str]:
    yield line("case", "peer", "theirs", "ours", "speed-up", "range", "goal")
    for result in results.values():
        title, seconds = result["title"], result["seconds"]
        for peer, against in result["peers"].items():
            ratio, spread = against["speedup"], f"{min(against['speedups']):.2f}-{max(against['speedups']):.2f}"
            times = duration(seconds[peer]), duration(seconds["npu"])
            yield line(title, peer, *times, f"{ratio:.2f}x", spread, verdict(against["goal"], ratio))
            title = ""
    for mean in means(results):
        title, ratio = f"geometric mean of {mean['group']}, {len(mean['cases'])} cases", mean["speedup"]
        yield line(title, mean["peer"], "", "", f"{ratio:.2f}x", "", verdict(mean["goal"], ratio))

    if measured := [result for result in results.values() if "memory" in result]:
        yield "\n" + line("peak memory", "peer", "theirs", "ours", "ratio", "", "at most")
    for result in measured:
        peer = next(iter(result["peers"]))
        theirs, ours = result["memory"][peer], result["memory"]["npu"]
        goal = verdict(result["memory_goal"], ours / theirs, at_most=True)
        yield line(result["title"], peer, f"{theirs >> 20} MB", f"{ours >> 20} MB", f"{ours / theirs:.2f}x", "", goal)
