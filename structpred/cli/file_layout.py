"""Which columns of a file are the inputs and the label; a model remembers it."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from structpred.features import Columns, Template
from structpred.io import Corpus, files, read_corpus
from structpred.io.corpus import CONLLU_FIELDS, format_of
from structpred.tasks.tagger import Tagger

_FORM, _UPOS = CONLLU_FIELDS.index("form"), CONLLU_FIELDS.index("upos")


@dataclasses.dataclass(frozen=True)
class FileLayout:
    """How the training file was laid out."""

    format: str
    width: int
    label_column: int
    unknown_label: str | None

    @classmethod
    def of(cls, corpus: Corpus, label_column: str | None, unknown: str | None) -> "FileLayout":
        """For a training file."""
        require_tokens(corpus)
        if corpus.width < 2:
            raise ValueError(
                f"{corpus.place(0)}: 1 field, but training needs an input and a label, "
                "separated by spaces or tabs"
            )
        column = corpus.column_number(label_column)
        if corpus.format == "conllu":
            if column <= _FORM:
                raise ValueError(
                    f"{corpus.name}: column {column} is the word or its ID, not a label; "
                    "choose another --label_column"
                )
            # Every word has a UPOS, so there `_` can only mean that it was not annotated.
            unknown = "_" if unknown is None and column == _UPOS else unknown
        return cls(corpus.format, corpus.width, column, unknown)

    @classmethod
    def remembered(cls, tagger: Tagger, path: str) -> "FileLayout":
        """For a model. One trained in Python reads its fields, followed by the label."""
        if "file" in tagger.notes:
            return cls(**tagger.notes["file"])
        if not isinstance(tagger.features, Template):
            raise ValueError(f"{path}: this model reads feature dicts, so use it from Python")
        inputs = max(tagger.features.columns(), default=0) + 1
        return cls("columns", inputs + 1, inputs, None)

    @property
    def input_columns(self) -> list[int]:
        """What the built-in features read. CoNLL-U's other fields would give the label away."""
        if self.format == "conllu":
            return [_FORM]
        return [column for column in range(self.width) if column != self.label_column]

    def check_template(self, template: Template) -> None:
        """Refuses a template that reads what it should not."""
        for column, place in template.columns().items():
            if column == self.label_column:
                raise ValueError(f"{place}: reads column {column}, which is the label")
            if column == 0 and self.format == "conllu":
                raise ValueError(f"{place}: reads column 0, CoNLL-U's ID; the word is column 1")

    def read(self, path: str, flags: Any, *, labelled: bool) -> Corpus:
        """Reads a further file, which must be laid out like the training file."""
        format = flags.format or format_of(path) or self.format
        if format != self.format:
            raise ValueError(f"{path}: read as {format}, but the model is for {self.format}")
        widths = [self.width] if labelled else [self.width - 1, self.width]
        return read_corpus(path, format, flags.encoding, widths=widths)

    def inputs(self, corpus: Corpus) -> Columns:
        """The fields, with a blank in place of the label."""
        fields, blank = corpus.columns.fields.copy(), [""] * len(corpus.token_lines)
        has_label = len(fields) == self.width
        fields[self.label_column : self.label_column + has_label] = [blank]
        return Columns(fields, corpus.columns.lengths)

    def labels(self, corpus: Corpus) -> list[Sequence[str | None]]:
        """The labels of each sequence, None where unknown."""
        require_tokens(corpus)
        column = corpus.columns.fields[self.label_column]
        if "" in column:
            raise ValueError(f"{corpus.place(column.index(''))}: the label is empty")
        if set(column) <= {self.unknown_label, "_" if self.format == "conllu" else None}:
            raise ValueError(
                f"{corpus.place(0)}: column {self.label_column} holds no labels, only {column[0]!r}"
            )
        return corpus.columns.split([None if x == self.unknown_label else x for x in column])


def require_tokens(corpus: Corpus) -> None:
    """Refuses an empty file."""
    if not corpus.token_lines:
        raise ValueError(f"{corpus.name}: the file has no tokens")


def check_destination(flags: Any, destination: str, *sources: str) -> None:
    """Fails before the work if the output cannot be written, or would replace an input."""
    path = flags[destination].value
    for source in sources:
        other = flags[source].value
        if (
            other
            and os.path.isfile(other)
            and os.path.isfile(path)
            and os.path.samefile(path, other)
        ):
            raise ValueError(f"{path}: --{destination} would overwrite the --{source} file")
    files.check_writable(path)
