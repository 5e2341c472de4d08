"""The results as a table."""

import statistics
from collections.abc import Iterator
from typing import Any

from _npukit_bench.cases import GROUPS, MEAN_GOALS

Results = dict[str, dict[str, Any]]  # By the case's name.

LONGEST_SECONDS_SHOWN_AS_MS = 5
MIB = 1 << 20


def means(results: Results) -> list[dict[str, Any]]:
    """The geometric mean of each group in which every case that can run here has run."""
    found = []
    for (group, peer), goal in MEAN_GOALS.items():
        names = [name for name, case in GROUPS[group].items() if not case.obstacle()]
        if names and all(name in results for name in names):
            speedup = statistics.geometric_mean(results[name]["peers"][peer]["speedup"] for name in names)
            found.append({"group": group, "cases": names, "peer": peer, "speedup": speedup, "goal": goal})
    return found


def _median_duration(seconds: list[float]) -> str:
    median = statistics.median(seconds)
    if median >= LONGEST_SECONDS_SHOWN_AS_MS:
        return f"{median:.1f} s"
    if median >= 1e-3:
        return f"{median * 1e3:.1f} ms"
    return f"{median * 1e6:.2f} us"


def _verdict(goal: float | None, ratio: float, at_most: bool = False) -> str:
    if goal is None:
        return ""
    is_met = ratio <= goal if at_most else ratio >= goal
    outcome = "met" if is_met else "MISSED"
    return f"{goal:.2f}x, {outcome}"


def _line(title: str, peer: str, theirs: str, ours: str, ratio: str, spread: str, goal: str) -> str:
    return f"{title:<42}{peer:<14}{theirs:>11}{ours:>11}{ratio:>10}  {spread:<15}{goal}".rstrip()


def _speed_lines(result: dict[str, Any]) -> Iterator[str]:
    title = result["title"]
    ours = _median_duration(result["seconds"]["npu"])
    for peer, comparison in result["peers"].items():
        theirs = _median_duration(result["seconds"][peer])
        ratio = comparison["speedup"]
        spread = f"{min(comparison['speedups']):.2f}-{max(comparison['speedups']):.2f}"
        yield _line(title, peer, theirs, ours, f"{ratio:.2f}x", spread, _verdict(comparison["goal"], ratio))
        title = ""  # Only a case's first line has it.


def _mean_line(mean: dict[str, Any]) -> str:
    title = f"geometric mean of {mean['group']}, {len(mean['cases'])} cases"
    ratio = mean["speedup"]
    return _line(title, mean["peer"], "", "", f"{ratio:.2f}x", "", _verdict(mean["goal"], ratio))


def _memory_line(result: dict[str, Any]) -> str:
    peer = next(iter(result["peers"]))
    theirs = result["memory"][peer]
    ours = result["memory"]["npu"]
    if theirs is None:
        return _line(result["title"], peer, "", f"{ours // MIB} MB", "", "", "")
    ratio = ours / theirs
    goal = _verdict(result["memory_goal"], ratio, at_most=True)
    return _line(result["title"], peer, f"{theirs // MIB} MB", f"{ours // MIB} MB", f"{ratio:.2f}x", "", goal)


def _first_result_line(result: dict[str, Any]) -> str:
    peer = next(iter(result["peers"]))
    theirs = result["first_seconds"][peer]
    ours = result["first_seconds"]["npu"]
    ratio = theirs / ours
    goal = _verdict(result["first_goal"], ratio)
    return _line(result["title"], peer, f"{theirs:.2f} s", f"{ours:.2f} s", f"{ratio:.2f}x", "", goal)


def _fallback_lines(results: list[dict[str, Any]]) -> Iterator[str]:
    total = sum(sum(result["fallbacks"].values()) for result in results)
    yield f"\nfallbacks to the CPU: {total}"
    for result in results:
        for op, count in result["fallbacks"].items():
            yield f"{result['title']:<42}{op}, {count} times"


def table(results: Results) -> Iterator[str]:
    """The lines of the table of speeds, and then of first results, peak memory and fallbacks, where cases have them."""
    yield _line("case", "peer", "theirs", "ours", "speed-up", "range", "goal")
    for result in results.values():
        yield from _speed_lines(result)
    for mean in means(results):
        yield _mean_line(mean)

    with_first = [result for result in results.values() if "first_seconds" in result]
    if with_first:
        yield "\n" + _line("first result, from empty caches", "peer", "theirs", "ours", "speed-up", "", "goal")
    for result in with_first:
        yield _first_result_line(result)

    with_memory = [result for result in results.values() if "memory" in result]
    if with_memory:
        yield "\n" + _line("peak memory", "peer", "theirs", "ours", "ratio", "", "at most")
    for result in with_memory:
        yield _memory_line(result)

    with_fallbacks = [result for result in results.values() if "fallbacks" in result]
    if with_fallbacks:
        yield from _fallback_lines(with_fallbacks)
