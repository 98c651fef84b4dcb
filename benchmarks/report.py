"""What the benchmarks share: whole-process measurement, tables and targets."""

import itertools
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Peers and child processes share the GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_MARKS: dict[Any, str] = {"synjax_parallel": " s", "pytorch_crf": " p", "torch_struct": " t"}


def measure(*arguments: object, is_json: bool = True, cache: str | None = None) -> dict[str, Any]:
    """Runs Python, and adds seconds and peak memory to the JSON that it prints.

    It has no compilation cache, unless given a folder to take for the user's cache.
    """
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str(bool(cache))}
    environment |= {"XDG_CACHE_HOME": cache} if cache else {}
    command = [sys.executable, *map(str, arguments)]
    # A child starts with its parent's peak memory, so its parent must be small.
    watched = [sys.executable, Path(__file__).with_name("watch.py"), *command]
    done = subprocess.run(watched, stdout=subprocess.PIPE, env=environment)
    if done.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    output, _, costs = done.stdout.rstrip().rpartition(b"\n")
    return (json.loads(output) if is_json else {}) | json.loads(costs)


def milliseconds(function: Callable[[], Any]) -> float:
    """The median of as many calls as fit in a twentieth of a second."""
    times: list[float] = []
    while sum(times) < 0.05:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times)


def pass_milliseconds(history: list[dict[str, Any]]) -> float:
    """The median over the iterations of a fit, optimizer included."""
    steps = itertools.pairwise(history)
    return 1e3 * statistics.median(
        (b["seconds"] - a["seconds"]) / (b["passes"] - a["passes"]) for a, b in steps
    )


def in_turns(functions: list[Callable[[], Any]], rounds: int = 5) -> list[float]:
    """Milliseconds. In turns, so that a drift in the machine's speed reaches all."""
    times = [[milliseconds(each)] for each in functions]
    for _ in range(rounds - 1):
        for own, each in zip(times, functions, strict=True):
            if own is times[0] or own[0] <= 1000:  # a peer's call of over a second is timed once
                own.append(milliseconds(each))
    return list(map(statistics.median, times))


class Costs:
    """A table of steady time beside a peer's, and one of compile time and memory."""

    def __init__(self, title: str, columns: list[str]) -> None:
        self._title, self._columns = title, columns
        self._cells: dict[str, dict[str, tuple[str, str]]] = {}

    def add(
        self, name: str, column: str, call: Any, ours: float, peer: str | None, theirs: Any
    ) -> None:
        ratio = f" ({figure(theirs / ours)}{_MARKS.get(peer, '')})" if peer else ""
        cells = figure(ours) + ratio, f"{call.compile_seconds:.1f} / {figure(call.megabytes)}"
        self._cells.setdefault(name, {})[column] = cells
        print(name, column, *cells, sep="\t", file=sys.stderr)

    def show(self) -> None:
        for number, about in enumerate(("Milliseconds (peer / ours)", "Seconds to compile / MB")):
            print(f"\n{about}; ", end="")
            header(self._title, *self._columns)
            for name, own in self._cells.items():
                row(name, *(own[x][number] if x in own else "" for x in self._columns))


def figure(value: float) -> str:
    """Two significant digits, or all of a whole number."""
    return (
        f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 0.995 else f"{value:.2f}"
    )


def header(*columns: str) -> None:
    """Starts a Markdown table, after a line on the machine."""
    import jax

    machine = f"{os.cpu_count()} cores, {jax.devices()[0].device_kind}"
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {machine}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def check(targets: dict[str, bool]) -> None:
    """Lists the targets, and exits with 1 if any is missed."""
    print()
    for target, met in targets.items():
        print("met   " if met else "MISSED", target)
    sys.exit(not all(targets.values()))
