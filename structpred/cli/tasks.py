"""What the subcommands ask of a task, and which task a model file is for."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from structpred.io import model_file
from structpred.tasks.sentences import SentenceError

_MODULES = {
    "tag": "tagging",
    "segment": "tagging",
    "dependency": "dependency",
    "constituency": "constituency",
}


class Trained(NamedTuple):
    """A model, and what to say of it besides how the optimizer did."""

    model: Any
    summary: dict[str, Any]
    remarks: list[str]


class Task(Protocol):
    """A module that reads a task's files."""

    def train(self, flags: Any) -> Trained:
        """Trains on `--train`."""

    def predict(self, flags: Any) -> str:
        """The text of `--input` with the predictions of `--model`."""

    def evaluate(self, flags: Any) -> dict[str, Any]:
        """The scores of `--model` on `--input`."""


def named(task: str) -> Task:
    """For a value of `--task`."""
    return importlib.import_module(f"structpred.cli.{_MODULES[task]}")  # type: ignore[return-value]


def of_model(path: str) -> Task:
    """Any other kind of file is left to the tagger, whose loader says what it is."""
    kind = model_file.kind_of(path)
    return named(kind if kind in _MODULES else "tag")


def training_options(flags: Any) -> dict[str, Any]:
    """The arguments for a model's `train` that have a value."""
    names = "objective l1 l2 pairs min_count patience max_iterations tolerance max_labels"
    return {name: flags[name].value for name in names.split() if flags[name].value is not None}


@contextlib.contextmanager
def naming_places(places: Sequence[str]) -> Iterator[None]:
    """Turns the number of a refused sentence into its `file:line`."""
    try:
        yield
    except SentenceError as error:
        raise ValueError(f"{places[error.number]}: {error.cause}") from None


def check_reading(flags: Any, task: str, format: str) -> None:
    """A parser reads one format, whatever the file is called."""
    if getattr(flags, "unknown_label", None):
        raise ValueError(f"a {task} parser takes no --unknown_label")
    if flags.format not in (None, format):
        raise ValueError(f"a {task} parser reads --format={format}, not {flags.format}")
