"""Timing contenders in turns, and the rows that come of it."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Timed = Callable[[], float]
EMPH = str(Path(sys.executable).with_name("emph"))


def seconds(work: Callable[[], object]) -> float:
    """How long a call takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def take_turns(contenders: Mapping[str, Timed], rounds: int) -> dict[str, list[float]]:
    """Each contender's seconds in each round. A contender returns how long it took."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        direction = -1 if number % 2 else 1  # a drift in the machine's speed favours nobody
        for name in list(contenders)[::direction]:
            times[name].append(contenders[name]())
            print(f"round {number + 1}: {name}, {times[name][-1]:.2f} s", file=sys.stderr)
    return times


def row(work: str, peer: str, target: float, ours: list[float], theirs: list[float]) -> Row:
    """One row of the report, from each round's seconds."""
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    return {
        "work": work,
        "peer": peer,
        "ratio": round(statistics.median(ratios), 3),
        "target": target,
        "spread": [round(min(ratios), 3), round(max(ratios), 3)],
        "our_seconds": round(statistics.median(ours), 4),
        "peer_seconds": round(statistics.median(theirs), 4),
    }


def command(*arguments: str, text: str = "") -> float:
    """How long a new process takes."""
    started = time.perf_counter()
    subprocess.run(arguments, input=text, text=True, capture_output=True, check=True)
    return time.perf_counter() - started
