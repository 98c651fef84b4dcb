"""`structpred evaluate`."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from structpred import metrics
from structpred.cli.file_layout import FileLayout, require_tokens
from structpred.cli.tables import table
from structpred.io import read_corpus
from structpred.tasks.tagger import Tagger

_SHARES, _COUNTS = ("precision", "recall", "f1"), ("gold", "predicted", "correct")


def run(flags: Any) -> None:
    """Prints the scores overall and for each label."""
    report = _score_model(flags) if flags.model else _score_columns(flags)
    if flags.json:
        print(json.dumps(report))
        return
    rows = list(report["labels"].items()) + ([("all", report)] if "f1" in report else [])
    cells = (
        [name or "(untyped)", *(f"{100 * row[k]:.2f}" for k in _SHARES), *(row[k] for k in _COUNTS)]
        for name, row in rows
    )
    print(table(["chunk" if "f1" in report else "label", *_SHARES, *_COUNTS], cells, "<>>>>>>"))
    print(f"\naccuracy {report['accuracy']:.2%} of {report['tokens']:,} tokens")


def _score_model(flags: Any) -> dict[str, Any]:
    tagger = Tagger.load(flags.model)
    layout = FileLayout.remembered(tagger, flags.model)
    layout = dataclasses.replace(layout, unknown_label=flags.unknown_label or layout.unknown_label)
    corpus = layout.read(flags.input, flags, labelled=True)
    gold = layout.labels(corpus)
    predicted = [list(map(str, tags)) for tags in tagger.predict(layout.inputs(corpus))]
    return metrics.tagging_report(gold, predicted)


def _score_columns(flags: Any) -> dict[str, Any]:
    corpus = read_corpus(flags.input, flags.format, flags.encoding)
    require_tokens(corpus)
    fields = corpus.columns.fields
    if corpus.format != "columns" or len(fields) < 2 or not _share_labels(*fields[-2:]):
        raise ValueError(
            f"{corpus.place(0)}: without --model, the last two columns must be the gold and the "
            "predicted label"
        )
    gold = [None if label == flags.unknown_label else label for label in fields[-2]]
    return metrics.tagging_report(corpus.columns.split(gold), corpus.columns.split(fields[-1]))


def _share_labels(gold: Sequence[str], predicted: Sequence[str]) -> bool:
    """`O` is in every chunk encoding, so it counts only if one side has nothing else."""
    shared = set(gold) & set(predicted)
    return bool(shared - {"O"}) or (bool(shared) and {"O"} in (set(gold), set(predicted)))
