"""Chooses the subcommand, and turns failures into one line and an exit status."""

import contextlib
import gc
import importlib
import io
import os
import sys
import warnings
from typing import Any

import structpred
from structpred.cli import options


def as_process() -> int:
    """The command with settings that only the owner of a process may choose."""
    # Reading and tracing make many objects that live on, and each collection walks them again.
    gc.set_threshold(200_000, 20, 100)
    # On some processors XLA logs a false alarm for each program that it loads from the cache.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    status = main(keeps_programs=True)
    gc.freeze()  # or Python would collect once more on its way out
    return status


def main(arguments: list[str] | None = None, keeps_programs: bool = False) -> int:
    """Runs the command. The status is 1 for bad input, 2 for a bad command line."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        _dispatch(command, rest, keeps_programs)
        sys.stdout.flush()
    except options.UsageError as error:
        topic = f" {command}" if command in options.COMMANDS else ""
        return _fail(f"{error} (see `structpred{topic} --help`)", 2)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ValueError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return 0


def _dispatch(command: str, rest: list[str], keeps_programs: bool) -> None:
    if command in ("--help", "-h", "help"):
        print(options.overview())
    elif command == "--version":
        print(f"structpred {structpred.__version__}")
    elif command not in options.COMMANDS:
        raise options.UsageError(f"unknown command {command!r}")
    elif {"--help", "-h"} & set(rest):
        print(options.usage(command))
    else:
        values = options.parse(command, rest)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        _find_datasets(values)
        run = importlib.import_module(f"structpred.cli.{command}").run
        with warnings.catch_warnings(), contextlib.ExitStack() as stack:
            warnings.showwarning = lambda message, *where, **more: _say(f"warning: {message}")
            if keeps_programs and command not in ("data", "inspect"):
                stack.enter_context(
                    importlib.import_module("structpred.cli.program_cache").in_use()
                )
            run(values)


def _find_datasets(values: Any) -> None:
    for name in set(options.READ_FILES) & set(values):
        given = values[name].value or ""
        if given.startswith("data:") and not os.path.exists(given):
            values[name].value = str(structpred.datasets.path(given.removeprefix("data:")))


def _fail(message: str, status: int = 1) -> int:
    _say(message)
    return status


def _say(message: str) -> None:
    print("structpred:", " ".join(message.splitlines()), file=sys.stderr)
