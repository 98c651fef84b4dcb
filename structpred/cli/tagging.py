"""The tasks `tag` and `segment`, whose files have a label on each token."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from structpred import metrics
from structpred.cli import tasks
from structpred.cli.file_layout import FileLayout, require_tokens
from structpred.features import LineFeatures, Template
from structpred.io import Corpus, files, model_file, read_corpus
from structpred.structures.constraints import split_tag
from structpred.tasks import objectives
from structpred.tasks.labels import MAX_LABELS
from structpred.tasks.segmenter import Segmenter
from structpred.tasks.tagger import Tagger

_FEW_LABELS = 100
_MODELS: dict[str, Any] = {"tag": Tagger, "segment": Segmenter}


def _read_training(flags: Any) -> tuple[Corpus, FileLayout, dict[str, Any]]:
    """The corpus, its layout, and the arguments of `train` that the flags give."""
    if flags.format == "brackets":
        raise ValueError("--format=brackets is for --task=constituency")
    if flags.format == "lines" and (flags.task != "tag" or flags.label_column is not None):
        raise ValueError("--format=lines is for --task=tag, and takes no --label_column")
    corpus = read_corpus(flags.train, flags.format, flags.encoding)
    template = None
    if flags.template:
        template = Template(files.read_text(flags.template, flags.encoding), flags.template)
    layout = FileLayout.of(corpus, flags, template)
    layout.labels(corpus)
    _check_labels(corpus, layout, flags)
    own = ("order", "constrain") if flags.task == "tag" else ("max_length",)
    options = tasks.training_options(flags, *own)
    options["features"] = template and template.for_columns(layout.input_columns)
    if corpus.format == "lines" and not template:
        options["features"] = LineFeatures()
    return corpus, layout, options


def _labelled(path: str, training: Corpus, layout: FileLayout, flags: Any) -> tuple[Any, Any]:
    held_out = layout.read(path, flags)
    labels = layout.labels(held_out)
    seen, found = (set(c.columns.fields[layout.label_column]) for c in (training, held_out))
    if not seen & found:
        raise ValueError(f"{held_out.place(0)}: none of its labels occurs in {training.name}")
    return layout.inputs(held_out), labels


def job(flags: Any) -> tasks.Job:
    """See `tasks.Task`."""
    corpus, layout, options = _read_training(flags)
    return tasks.Job(
        _MODELS[flags.task],
        (layout.inputs(corpus), layout.labels(corpus)),
        lambda path: _labelled(path, corpus, layout, flags),
        options,
        {"file": dataclasses.asdict(layout)},
    )


def train(flags: Any) -> tasks.Trained:
    """See `tasks.Task`."""
    corpus, layout, options = _read_training(flags)
    if flags.objective not in objectives.SUMS_OVER_UNKNOWN:
        _refuse_unknown(corpus, layout, flags.objective)
    if flags.dev:
        options["dev"] = _labelled(flags.dev, corpus, layout, flags)
    summary = {"sequences": len(corpus.columns), "tokens": len(corpus.token_lines)}
    model = _MODELS[flags.task].train(layout.inputs(corpus), layout.labels(corpus), **options)
    remarks = []
    if flags.task == "segment":
        summary |= {name: model.settings[name] for name in ("max_length", "split_segments")}
        remark = (
            "segments of up to {max_length} tokens; {split_segments:,} longer chunks were split"
        )
        remarks.append(remark.format(**summary))
    model.notes["file"] = dataclasses.asdict(layout)
    return tasks.Trained(model, summary, remarks)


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
    if flags.task == "segment":
        for label in dict.fromkeys(column):
            if not split_tag(label)[0]:
                raise ValueError(
                    f"{corpus.place(column.index(label))}: {label[:30]!r} is not a chunk tag, such "
                    "as B-NP, I-NP or O; for other labels use --task=tag"
                )


def _refuse_unknown(corpus: Corpus, layout: FileLayout, objective: str) -> None:
    column = corpus.columns.fields[layout.label_column]
    if layout.unknown_label in column:
        raise ValueError(
            f"{corpus.place(column.index(layout.unknown_label))}: the label is unknown, and "
            f"--objective={objective} needs every label; crf and memm do not"
        )


def _load(path: str) -> tuple[Any, FileLayout]:
    model = (Segmenter if model_file.kind_of(path) == Segmenter.kind else Tagger).load(path)
    return model, FileLayout.remembered(model, path)


def predict(flags: Any) -> str:
    """See `tasks.Task`."""
    model, layout = _load(flags.model)
    known = set(map(str, model.tags if isinstance(model, Segmenter) else model.labels))
    corpus = layout.read(flags.input, flags, known)
    layout.refuse_labels_as_input(corpus, known)
    labels = [str(label) for tags in model.predict(layout.inputs(corpus)) for label in tags]
    return corpus.with_labels(labels, layout.label_column)


def evaluate(flags: Any) -> dict[str, Any]:
    """See `tasks.Task`. Without a model, of the last column against the one before it."""
    if not flags.model:
        return _score_columns(flags)
    model, layout = _load(flags.model)
    layout = dataclasses.replace(layout, unknown_label=flags.unknown_label or layout.unknown_label)
    corpus = layout.read(flags.input, flags)
    gold = layout.labels(corpus)
    predicted = [list(map(str, tags)) for tags in model.predict(layout.inputs(corpus))]
    report = metrics.line_report if layout.format == "lines" else metrics.tagging_report
    return report(gold, predicted)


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
