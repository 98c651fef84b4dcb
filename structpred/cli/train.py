"""`structpred train`."""

import dataclasses
import json
import os
import time
from typing import Any

import numpy as np

from structpred.cli.file_layout import FileLayout, check_destination
from structpred.cli.tables import printable
from structpred.features import Template
from structpred.io import Corpus, files, read_corpus
from structpred.tasks import objectives
from structpred.tasks.labels import MAX_LABELS
from structpred.tasks.tagger import Tagger
from structpred.training.result import FitResult, Status

_FEW_LABELS = 100
_PASSED_ON = (
    "objective",
    "l1",
    "l2",
    "pairs",
    "min_count",
    "order",
    "patience",
    "max_iterations",
    "constrain",
)


def run(flags: Any) -> None:
    """Trains, saves and reports."""
    started = time.perf_counter()
    check_destination(flags, "model", "train", "dev", "template")
    _refuse_to_replace_text(flags.model)
    corpus = read_corpus(flags.train, flags.format, flags.encoding)
    template = None
    if flags.template:
        template = Template(files.read_text(flags.template, flags.encoding), flags.template)
    layout = FileLayout.of(corpus, flags, template)
    labels = layout.labels(corpus)
    _check_labels(corpus, layout, flags)
    dev = None
    if flags.dev:
        held_out = layout.read(flags.dev, flags, labelled=True)
        dev = layout.inputs(held_out), layout.labels(held_out)
        seen, found = (set(c.columns.fields[layout.label_column]) for c in (corpus, held_out))
        if not seen & found:
            raise ValueError(f"{held_out.place(0)}: none of its labels occurs in {corpus.name}")

    tagger = Tagger.train(
        layout.inputs(corpus),
        labels,
        features=template and template.for_columns(layout.input_columns),
        dev=dev,
        max_labels=flags.max_labels or MAX_LABELS,
        **{name: flags[name].value for name in _PASSED_ON},
    )
    assert tagger.result is not None
    if tagger.result.status is Status.DIVERGED or (
        tagger.result.status is Status.LINE_SEARCH_FAILED and not tagger.result.iterations
    ):
        raise ValueError(f"training failed ({tagger.result.status}); no model was written")
    summary = _summary(tagger, tagger.result, corpus, flags)
    tagger.notes = {"task": flags.task, "file": dataclasses.asdict(layout), "training": summary}
    tagger.save(flags.model)
    _report(summary | {"seconds": round(time.perf_counter() - started, 2)}, tagger, flags)


def _refuse_to_replace_text(path: str) -> None:
    """Lines of text at the model's path are a corpus or a template, named by mistake."""
    if path == "-":
        raise ValueError("--model must name a file")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            head = file.read(4096)
        if b"\0" not in head and head.count(b"\n") > 1:
            raise ValueError(f"{path}: --model would overwrite a text file; delete it first")


def _check_labels(corpus: Corpus, layout: FileLayout, flags: Any) -> None:
    fields = corpus.columns.fields
    column = fields[layout.label_column]
    count, limit = len(set(column)), flags.max_labels or MAX_LABELS
    # Words are the most varied column; labels seldom are.
    if not flags.max_labels and all(count > len(set(fields[c])) for c in layout.input_columns):
        limit = _FEW_LABELS
    if count > limit:
        raise ValueError(
            f"{corpus.place(0)}: the label column {layout.label_column} has {count:,} different "
            f"values, such as {column[0][:20]!r}: is it the word column? Choose another "
            f"--label_column, or give --max_labels={count}"
        )
    if layout.unknown_label in column and flags.objective not in objectives.SUMS_OVER_UNKNOWN:
        raise ValueError(
            f"{corpus.place(column.index(layout.unknown_label))}: the label is unknown, and "
            f"--objective={flags.objective} needs every label; crf and memm do not"
        )


def _summary(tagger: Tagger, result: FitResult, corpus: Corpus, flags: Any) -> dict[str, Any]:
    kept = next(record for record in result.history if record.kept)
    summary = {
        "objective": result.objective,
        "iterations": result.iterations,
        "converged": result.converged,
        "status": str(result.status),
        "weights": sum(weights.size for weights in tagger.params.values()),
        "nonzero_weights": sum(int(np.count_nonzero(w)) for w in tagger.params.values()),
        "labels": len(tagger.labels),
        "sequences": len(corpus.columns),
        "tokens": len(corpus.token_lines),
        "l1": flags.l1,
        "l2": objectives.default_l2(flags.objective) if flags.l2 is None else flags.l2,
    }
    if kept.dev is not None:
        summary |= {"dev_score": 1 - kept.dev, "kept_iteration": kept.iteration}
    return summary


def _report(summary: dict[str, Any], tagger: Tagger, flags: Any) -> None:
    if flags.json:
        print(json.dumps(summary))
        return
    shown = " ".join(map(printable, tagger.labels[:5])) + (" ..." if tagger.labels[5:] else "")
    print(
        "{sequences:,} sequences, {tokens:,} tokens, {labels:,} labels ({shown})\n"
        "{weights:,} weights, {nonzero_weights:,} non-zero\n"
        "objective {objective:.2f} after {iterations} iterations: {status}".format(
            shown=shown, **summary
        )
    )
    if "dev_score" in summary:
        print("dev score {dev_score:.2%} at iteration {kept_iteration}".format(**summary))
    print(f"saved {flags.model} after {summary['seconds']:.1f} s")
