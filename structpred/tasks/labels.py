"""A tagger's labels: their numbers, and the chunk scheme that they follow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from structpred.metrics import is_chunk_encoding
from structpred.structures import constraints
from structpred.structures.checks import ABSENT, UNKNOWN

Label = str | int
MAX_LABELS = 2000
SCHEMES = {"bio": constraints.bio, "iobes": constraints.iobes}


def flatten(labels: Sequence[Sequence[Any]], lengths: np.ndarray) -> list[Label | None]:
    """One label per token, checked against the lengths of the input sequences."""
    labels = list(labels)
    if len(labels) != len(lengths):
        raise ValueError(f"there are {len(lengths)} sequences, but labels for {len(labels)}")
    flat: list[Label | None] = []
    for number, (sequence, length) in enumerate(zip(labels, lengths.tolist(), strict=True)):
        if isinstance(sequence, str) or not hasattr(sequence, "__len__"):
            raise TypeError(f"sequence {number}: expected a list of labels, not {sequence!r:.40}")
        if len(sequence) != length:
            raise ValueError(f"sequence {number} has {length} tokens, but {len(sequence)} labels")
        for position, label in enumerate(sequence):
            if isinstance(label, np.generic):
                label = label.item()
            if not (label is None or isinstance(label, str | int)):
                raise TypeError(
                    f"sequence {number}, token {position}: a label is a string, an integer or "
                    f"None, not {label!r:.40}"
                )
            flat.append(label)
    return flat


def inventory(flat: list[Label | None], old: Sequence[Label], limit: int) -> list[Label]:
    """The old labels, then the new ones in sorted order."""
    new = {label for label in flat if label is not None}
    if not new:
        raise ValueError("there is no labelled token to train on")
    if 0 in new and (special := new & {UNKNOWN, ABSENT, -100}):
        raise ValueError(
            f"label {special.pop()} is ambiguous: give None for an unknown label, leave padding "
            "out, or use strings as labels"
        )
    labels = [*old, *sorted(new - set(old), key=lambda label: (isinstance(label, str), label))]
    if len(labels) > limit:
        raise ValueError(
            f"there are {len(labels):,} different labels, over the limit of {limit:,}; "
            "were words given as the labels? If not, raise max_labels"
        )
    return labels


def numbered(flat: list[Label | None], labels: Sequence[Label]) -> np.ndarray:
    """Label numbers, with None as `UNKNOWN`."""
    numbers = {None: UNKNOWN} | {label: number for number, label in enumerate(labels)}
    try:
        return np.fromiter(map(numbers.__getitem__, flat), np.int32, len(flat))
    except KeyError as error:
        raise ValueError(f"the model has no label {error}") from None


def scheme_followed(labels: Sequence[Any], gold: np.ndarray, is_first: np.ndarray) -> str | None:
    """The chunk scheme that all the known labels obey, if any."""
    if not is_chunk_encoding(labels):
        return None
    known, previous, is_last = gold >= 0, np.roll(gold, 1), np.roll(is_first, -1)
    steps = known & (previous >= 0) & ~is_first
    for name, scheme in SCHEMES.items():
        try:
            allowed = {"end": np.ones(len(labels), bool)} | scheme(labels)
        except ValueError:
            continue
        if (
            allowed["transitions"][previous[steps], gold[steps]].all()
            and allowed["start"][gold[known & is_first]].all()
            and allowed["end"][gold[known & is_last]].all()
            # Otherwise a sequence of one token could not be labelled.
            and (allowed["start"] & allowed["end"]).any()
        ):
            return name
    return None
