"""The task `constituency`, on Penn brackets."""

from typing import Any

from structpred.cli import tasks
from structpred.io import Tree, files
from structpred.io.brackets import numbered_trees
from structpred.tasks.constituency import ConstituencyParser
from structpred.tasks.sentences import require_parsable


def _read(path: str, flags: Any, *, labelled: bool) -> tuple[list[Tree], list[str]]:
    """The trees, and the place of each."""
    tasks.check_reading(flags, "constituency", "brackets")
    name, found = files.display_name(path), list(numbered_trees(path, flags.encoding))
    trees, places = [tree for _, tree in found], [f"{name}:{line}" for line, _ in found]
    with tasks.naming_places(places):
        require_parsable(len(tree.words) for tree in trees)
    if labelled and not any(tree.brackets for tree in trees):
        raise ValueError(f"{name}: the file has no phrases")
    return trees, places


def job(flags: Any) -> tasks.Job:
    """See `tasks.Task`."""

    def read(path: str) -> list[Tree]:
        return _read(path, flags, labelled=True)[0]

    return tasks.Job(ConstituencyParser, read(flags.train), read, tasks.training_options(flags), {})


def train(flags: Any) -> tasks.Trained:
    """See `tasks.Task`."""
    trees, places = _read(flags.train, flags, labelled=True)
    dev, places = _read(flags.dev, flags, labelled=True) if flags.dev else (None, places)
    with tasks.naming_places(places):
        model = ConstituencyParser.train(trees, dev=dev, **tasks.training_options(flags))
    empty, tokens = model.settings["empty_trees"], sum(len(tree.words) for tree in trees)
    summary = {"sequences": len(trees) - empty, "tokens": tokens, "empty_trees": empty}
    remarks = [f"{empty:,} further trees have no words, only traces or markup"]
    return tasks.Trained(model, summary, remarks if empty else [])


def predict(flags: Any) -> str:
    """See `tasks.Task`."""
    model = ConstituencyParser.load(flags.model)
    trees, places = _read(flags.input, flags, labelled=False)
    with tasks.naming_places(places):
        return "".join(f"{tree}\n" for tree in model.predict(trees))


def evaluate(flags: Any) -> dict[str, Any]:
    """See `tasks.Task`."""
    model = ConstituencyParser.load(flags.model)
    trees, places = _read(flags.input, flags, labelled=True)
    with tasks.naming_places(places):
        return model.evaluate(trees)
