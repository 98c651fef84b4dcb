"""Tagged corpora as `sp.Tagger` takes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import structpred as sp

Tagged = tuple[sp.features.Columns, list[Any]]


def read(path: Path) -> Tagged:
    """Of CoNLL-U, the words and their UPOS; of columns, all but the last and then that one."""
    corpus = sp.io.read_corpus(path)
    fields, lengths = corpus.columns.fields, corpus.columns.lengths
    inputs = fields[1:2] if corpus.format == "conllu" else fields[:-1]
    labels = corpus.columns.split(fields[corpus.column_number(None)])
    return sp.features.Columns(inputs, lengths), labels


def splits(files: Mapping[str, Path], corpus: str) -> tuple[Tagged, Tagged, Tagged]:
    """Train, dev and test. If there is no dev file, the last tenth of train takes its place."""
    train, test = read(files[f"{corpus}_train"]), read(files[f"{corpus}_test"])
    if f"{corpus}_dev" in files:
        return train, read(files[f"{corpus}_dev"]), test
    (tokens, labels), cut = train, len(train[1]) * 9 // 10
    first, last = map(tokens.take, np.split(np.arange(len(labels)), [cut]))
    return (first, labels[:cut]), (last, labels[cut:]), test


def template(path: Path) -> sp.features.Template:
    """A CRF++ template file."""
    return sp.features.Template(path.read_text("utf-8-sig"), str(path))
