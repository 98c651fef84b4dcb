"""`structpred train`."""

import dataclasses
import json
import sys
import time
from typing import Any

import numpy as np

from structpred.cli.file_layout import FileLayout, check_destination
from structpred.features import Template
from structpred.io import Corpus, files, read_corpus
from structpred.tasks import objectives
from structpred.tasks.labels import MAX_LABELS
from structpred.tasks.tagger import Tagger, default_template
from structpred.training.result import FitResult, Status

_FEW_LABELS = 100
_PASSED_ON = (
    "objective",
    "l1",
    "l2",
    "pairs",
    "min_count",
    "patience",
    "max_iterations",
    "constrain",
)


def run(flags: Any) -> None:
    """Trains, saves and reports."""
    started = time.perf_counter()
    check_destination(flags, "model", "train", "dev", "template")
    corpus = read_corpus(flags.train, flags.format, flags.encoding)
    layout = FileLayout.of(corpus, flags.label_column, flags.unknown_label)
    labels = layout.labels(corpus)
    _check_labels(corpus, layout, flags)
    if flags.template:
        template = Template(files.read_text(flags.template, flags.encoding), flags.template)
        layout.check_template(template)
    else:
        template = default_template(layout.input_columns, flags.objective)
    dev = None
    if flags.dev:
        held_out = layout.read(flags.dev, flags, labelled=True)
        dev = layout.inputs(held_out), layout.labels(held_out)

    tagger = Tagger.train(
        layout.inputs(corpus),
        labels,
        features=template,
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
    _report(summary | {"seconds": round(time.perf_counter() - started, 2)}, flags)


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


def _report(summary: dict[str, Any], flags: Any) -> None:
    if summary["status"] == Status.LINE_SEARCH_FAILED:
        print("structpred: warning: the line search failed before convergence", file=sys.stderr)
    if flags.json:
        print(json.dumps(summary))
        return
    print(
        "{sequences:,} sequences, {tokens:,} tokens, {labels:,} labels\n"
        "{weights:,} weights, {nonzero_weights:,} non-zero\n"
        "objective {objective:.2f} after {iterations} iterations: {status}".format(**summary)
    )
    if "dev_score" in summary:
        print("dev score {dev_score:.2%} at iteration {kept_iteration}".format(**summary))
    print(f"saved {flags.model} after {summary['seconds']:.1f} s")
