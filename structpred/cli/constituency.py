"""The task `constituency`, on Penn brackets."""

from typing import Any

from structpred.cli import tasks
from structpred.io import Tree, files
from structpred.io.brackets import numbered_trees
from structpred.tasks.constituency import ConstituencyParser
from structpred.tasks.part_model import require_parsable


def _read(path: str, flags: Any, *, labelled: bool) -> list[Tree]:
    tasks.require_format(flags, "constituency", "brackets")
    name, found = files.display_name(path), list(numbered_trees(path, flags.encoding))
    trees = [tree for _, tree in found]
    require_parsable((len(tree.words) for tree in trees), lambda n: f"{name}:{found[n][0]}")
    if labelled and not any(tree.brackets for tree in trees):
        raise ValueError(f"{name}: the file has no phrases")
    return trees


def train(flags: Any) -> tasks.Trained:
    """See `tasks.Task`."""
    trees = _read(flags.train, flags, labelled=True)
    dev = _read(flags.dev, flags, labelled=True) if flags.dev else None
    model = ConstituencyParser.train(trees, dev=dev, **tasks.training_options(flags))
    empty, tokens = model.settings["empty_trees"], sum(len(tree.words) for tree in trees)
    summary = {"sequences": len(trees) - empty, "tokens": tokens, "empty_trees": empty}
    remarks = [f"{empty:,} further trees have no words, only traces or markup"]
    return tasks.Trained(model, summary, remarks if empty else [])


def predict(flags: Any) -> str:
    """See `tasks.Task`."""
    model = ConstituencyParser.load(flags.model)
    return "".join(f"{tree}\n" for tree in model.predict(_read(flags.input, flags, labelled=False)))


def evaluate(flags: Any) -> dict[str, Any]:
    """See `tasks.Task`."""
    return ConstituencyParser.load(flags.model).evaluate(_read(flags.input, flags, labelled=True))
