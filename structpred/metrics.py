"""Token accuracy, and precision and recall over chunks as conlleval counts them."""

import collections
import functools
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

from structpred.structures.constraints import split_tag

__all__ = ["chunks", "is_chunk_encoding", "tagging_report"]

Tags = Sequence[Any]


def is_chunk_encoding(labels: Collection[Hashable]) -> bool:
    """Whether labels mark chunks: some are like `B-NP`, or all are chunk tags like `B`, `I`."""
    tags = [label for label in labels if isinstance(label, str)]
    if any(tag.startswith(("B-", "I-")) for tag in tags):
        return True
    roles = {split_tag(tag)[0] for tag in tags}
    return "" not in roles and any(tag[0] in "BI" or tag.startswith("S-") for tag in tags)


def chunks(tags: Iterable[str]) -> Iterator[tuple[int, int, str]]:
    """The first position, the position after the last, and the type of each chunk.

    `I-X` opens a chunk if none of type X is open. `E` and `S` close theirs.

    >>> list(chunks(["I-A", "I-A", "B-A", "O", "S-B", "S-B"]))
    [(0, 2, 'A'), (2, 3, 'A'), (4, 5, 'B'), (5, 6, 'B')]
    """
    start, open_kind = 0, None
    for position, (role, kind) in enumerate(map(_split_tag, [*tags, "O"])):
        if open_kind is not None and not (role in ("I", "E") and kind == open_kind):
            yield start, position, open_kind
            open_kind = None
        if open_kind is None and role not in ("O", ""):
            start, open_kind = position, kind
        if role in ("E", "S"):
            yield start, position + 1, kind
            open_kind = None


_split_tag = functools.lru_cache(2**12)(split_tag)


def tagging_report(gold: Sequence[Tags], predicted: Sequence[Tags]) -> dict[str, Any]:
    """Scores sequences of labels, as fractions. A gold label of None is not scored.

    Returns:
      `tokens` and `accuracy`; for a chunk encoding also micro-averaged `precision`, `recall` and
      `f1`, and the `gold`, `predicted` and `correct` chunk counts; and `labels`, which has those
      six for each chunk type, or else for each label.
    """
    if len(gold) != len(predicted):
        raise ValueError(f"{len(gold)} gold sequences, but {len(predicted)} predicted")
    for number, (truth, guess) in enumerate(zip(gold, predicted, strict=True)):
        if len(truth) != len(guess):
            raise ValueError(f"sequence {number}: {len(truth)} gold labels, {len(guess)} predicted")
    # A None ends each sequence, and with it any chunk.
    truth, guess = ([x for tags in side for x in (*tags, None)] for side in (gold, predicted))
    scored = [i for i, label in enumerate(truth) if label is not None]
    right = sum(int(truth[i] == guess[i]) for i in scored)
    report: dict[str, Any] = {"tokens": len(scored), "accuracy": _share(right, len(scored))}
    is_chunked = is_chunk_encoding({*truth, *guess})
    items: list[set[tuple]]
    if is_chunked:
        items = [
            set(chunks("O" if t is None else str(x) for t, x in zip(truth, side, strict=True)))
            for side in (truth, guess)
        ]
    else:
        items = [{(i, side[i]) for i in scored} for side in (truth, guess)]
    counts = [collections.Counter(x[-1] for x in each) for each in (*items, items[0] & items[1])]
    if is_chunked:
        report |= _scores(*(count.total() for count in counts))
    names = sorted(counts[0] | counts[1], key=str)
    return report | {
        "labels": {name: _scores(*(count[name] for count in counts)) for name in names}
    }


def _scores(gold: int, predicted: int, correct: int) -> dict[str, float]:
    return {
        "precision": _share(correct, predicted),
        "recall": _share(correct, gold),
        "f1": _share(2 * correct, gold + predicted),
        "gold": gold,
        "predicted": predicted,
        "correct": correct,
    }


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
