"""Runs a `structpred` command, and prints for how long JAX traced or compiled on any thread."""

import contextlib
import io
import json
import time

import jax

from structpred.cli.main import as_process


def main() -> None:
    periods, total, reached = [], 0.0, 0.0

    def note(event: str, seconds: float, **_: object) -> None:
        if event.startswith("/jax/core/compile"):
            periods.append((time.time() - seconds, time.time()))

    jax.monitoring.register_event_duration_secs_listener(note)
    with contextlib.redirect_stdout(io.StringIO()):
        assert as_process() == 0
    for start, end in sorted(periods):
        total, reached = total + max(0, end - max(start, reached)), max(reached, end)
    print(json.dumps({"compiling": total}))


if __name__ == "__main__":
    main()
