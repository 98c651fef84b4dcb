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
from typing import Any

# Peers and child processes share the GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def measure(*arguments: object, is_json: bool = True) -> dict[str, Any]:
    """Runs Python with no compilation cache; adds seconds and peak memory to the JSON it prints."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    printed = json.loads(output) if is_json else {}
    return printed | {"seconds": time.perf_counter() - started, "gb": peak / 1e9}


def milliseconds(function: Callable[[], Any]) -> float:
    """The median of as many calls as fit in a quarter of a second."""
    times: list[float] = []
    while sum(times) < 0.25:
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


def in_turns(functions: list[Callable[[], Any] | None], rounds: int = 5) -> list[float]:
    """Milliseconds, or 0 for None. In turns, so that a drift in the machine's speed reaches all."""
    times = [[milliseconds(each) if each else 0 for each in functions] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def header(*columns: str) -> None:
    """Starts a Markdown table, after a line on the machine."""
    import jax

    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {os.cpu_count()} cores\n")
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
