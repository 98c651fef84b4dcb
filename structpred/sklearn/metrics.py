"""scikit-learn's metrics over the tokens of sequences. A gold label of None is not scored."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.metrics

from structpred.metrics import tagging_report
from structpred.tasks import labels as label_sets


def _tokens(y_true: Any, y_pred: Any) -> tuple[list[Any], list[Any]]:
    sides = [list(map(list, y)) for y in (y_true, y_pred)]
    lengths = np.array(list(map(len, sides[1])), np.int64)
    pairs = zip(*(label_sets.flatten(y, lengths) for y in sides), strict=True)
    scored = [pair for pair in pairs if pair[0] is not None]
    return [gold for gold, _ in scored], [guess for _, guess in scored]


def _flat(name: str, *positional: str) -> Callable[..., Any]:
    def metric(y_true: Any, y_pred: Any, *arguments: Any, **options: Any) -> Any:
        if len(arguments) > len(positional):
            raise TypeError(f"give the options of flat_{name} by name")
        named = dict(zip(positional, arguments, strict=False))
        return getattr(sklearn.metrics, name)(*_tokens(y_true, y_pred), **named, **options)

    metric.__name__ = metric.__qualname__ = f"flat_{name}"  # which pickle looks up
    metric.__doc__ = f"`sklearn.metrics.{name}` of all the tokens."
    return metric


flat_accuracy_score = _flat("accuracy_score")
flat_classification_report = _flat("classification_report", "labels")
flat_f1_score = _flat("f1_score")
flat_fbeta_score = _flat("fbeta_score", "beta")
flat_precision_score = _flat("precision_score")
flat_recall_score = _flat("recall_score")


def sequence_accuracy_score(y_true: Any, y_pred: Any) -> float:
    """The share of the sequences in which every label is right."""
    sides = (_tokens([gold], [guess]) for gold, guess in zip(y_true, y_pred, strict=True))
    is_right = [gold == guess for gold, guess in sides]
    return sum(is_right) / max(len(is_right), 1)


def chunk_f1_score(y_true: Any, y_pred: Any) -> float:
    """The micro-averaged F1 of whole chunks, as conlleval counts them."""
    return tagging_report(list(y_true), list(y_pred), chunked=True)["f1"]
