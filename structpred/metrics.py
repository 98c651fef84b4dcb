"""Scores of tags, chunks, lines, heads and brackets, counted as their usual scorers count them."""

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from structpred.ratios import PerExample, paired_bootstrap
from structpred.structures.constraints import split_tag

__all__ = [
    "PerExample",
    "attachment_report",
    "bracket_report",
    "by_example",
    "chunks",
    "is_chunk_encoding",
    "line_report",
    "paired_bootstrap",
    "tagging_report",
]

Tags = Sequence[Any]
_PUNCTUATION = (",", ":", ".", "``", "''")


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


def tagging_report(
    gold: Sequence[Tags], predicted: Sequence[Tags], chunked: bool | None = None
) -> dict[str, Any]:
    """Scores sequences of labels, as fractions. A gold label of None is not scored.

    Whether the labels mark chunks is seen from them, unless `chunked` says.

    Returns:
      `tokens` and `accuracy`; for a chunk encoding also micro-averaged `precision`, `recall` and
      `f1`, and the `gold`, `predicted` and `correct` chunk counts; and `labels`, which has those
      six for each chunk type, or else for each label.
    """
    _require_same_lengths(gold, predicted)
    # A None ends each sequence, and with it any chunk.
    truth, guess = ([x for tags in side for x in (*tags, None)] for side in (gold, predicted))
    scored = [i for i, label in enumerate(truth) if label is not None]
    right = sum(int(truth[i] == guess[i]) for i in scored)
    report: dict[str, Any] = {"tokens": len(scored), "accuracy": _share(right, len(scored))}
    is_chunked = is_chunk_encoding({*truth, *guess}) if chunked is None else chunked
    items: list[set[tuple]]
    if is_chunked:
        items = [
            set(chunks("O" if t is None else str(x) for t, x in zip(truth, side, strict=True)))
            for side in (truth, guess)
        ]
    else:
        items = [{(i, side[i]) for i in scored} for side in (truth, guess)]
    overall, by_label = _matches(*map(collections.Counter, items))
    return report | (overall if is_chunked else {}) | {"labels": by_label}


def line_report(gold: Sequence[Tags], predicted: Sequence[Tags], reach: int = 10) -> dict[str, Any]:
    """Scores documents whose lines are labelled, as fractions. A segment is a run of one label.

    Lines whose gold label is None are left out.

    Returns:
      `tokens` and `accuracy` of lines; the rest of `tagging_report` for segments, which are right
      if both ends and the label are; and `agreement`, the share of the `pairs` of lines 1 to
      `reach` apart that are in one segment on both sides, or on neither.

    >>> line_report([["q", "a", "a"]], [["q", "q", "a"]])["agreement"]
    0.3333333333333333
    """
    _require_same_lengths(gold, predicted)
    segments: list[collections.Counter] = [collections.Counter(), collections.Counter()]
    pairs = agreed = 0
    for document, sides in enumerate(zip(gold, predicted, strict=True)):
        numbers = []
        for counter, side in zip(segments, sides, strict=True):
            scored = (x for x, truth in zip(side, sides[0], strict=True) if truth is not None)
            runs = [(label, len(list(run))) for label, run in itertools.groupby(scored)]
            ends = itertools.accumulate(size for _, size in runs)
            counter.update(
                (document, end, size, x) for end, (x, size) in zip(ends, runs, strict=True)
            )
            numbers.append(np.repeat(np.arange(len(runs)), [size for _, size in runs]))
        for distance in range(1, reach + 1):
            truth, guess = (each[distance:] == each[:-distance] for each in numbers)
            pairs, agreed = pairs + len(truth), agreed + int((truth == guess).sum())
    overall, by_label = _matches(*segments)
    report = tagging_report(gold, predicted, chunked=False) | overall | {"labels": by_label}
    return report | {"agreement": _share(agreed, pairs), "pairs": pairs}


def by_example(report: Callable[..., dict], *sides: Sequence[Any]) -> dict[str, PerExample]:
    """The scores that one of these reports gives, kept example by example for `paired_bootstrap`.

    >>> by_example(tagging_report, [["a", "b"], ["a"]], [["a", "a"], ["a"]])
    {'accuracy': PerExample(0.666667 over 2 examples)}
    """
    whole = report(*sides)
    if report is tagging_report:
        report = functools.partial(report, chunked="f1" in whole)
    reports = [report(*([x] for x in example)) for example in zip(*sides, strict=True)]
    totals: dict[str, Callable[[dict], int]] = {
        "f1": lambda own: own["gold"] + own["predicted"],
        "las": lambda own: sum(row["gold"] for row in own.get("labels", {}).values()),
        "uas": lambda own: own["tokens"],
        "accuracy": lambda own: own["tokens"],
    }
    if "agreement" in whole:
        totals |= {
            "agreement": lambda own: own["pairs"],
            "precision": lambda own: own["predicted"],
            "recall": lambda own: own["gold"],
        }
    return {
        name: PerExample(
            *zip(*((round(x.get(name, 0) * total(x)), total(x)) for x in reports), strict=True)
        )
        for name, total in totals.items()
        if name in whole
    }


def attachment_report(
    gold_heads: Sequence[Tags],
    heads: Sequence[Tags],
    gold_relations: Sequence[Tags] | None = None,
    relations: Sequence[Any] | None = None,
) -> dict[str, Any]:
    """Scores dependency trees as the Universal Dependencies scorer does, as fractions.

    Punctuation counts. A relation's subtype, after a colon, does not; nor does a gold None.

    Returns:
      `tokens` and `uas`; given relations also `las`, and `labels` as in `tagging_report`.
    """
    _require_same_lengths(gold_heads, heads)
    truth, guess = ([*itertools.chain(*side)] for side in (gold_heads, heads))
    scored = [i for i, head in enumerate(truth) if head is not None]
    right = sum(int(truth[i] == guess[i]) for i in scored)
    report: dict[str, Any] = {"tokens": len(scored), "uas": _share(right, len(scored))}
    if gold_relations is None or relations is None:
        return report
    for side in gold_relations, relations:
        _require_same_lengths(gold_heads, side)
    names = [[*itertools.chain(*side)] for side in (gold_relations, relations)]
    scored = [i for i in scored if names[0][i] is not None]
    arcs = (
        collections.Counter((i, side[i], str(own[i]).partition(":")[0]) for i in scored)
        for side, own in zip((truth, guess), names, strict=True)
    )
    overall, by_label = _matches(*arcs)
    return report | ({"las": overall["recall"], "labels": by_label} if scored else {})


def bracket_report(gold: Sequence[Any], predicted: Sequence[Any]) -> dict[str, Any]:
    """Scores `sp.io.Tree`s by their labelled brackets, as fractions.

    As in evalb with Collins's settings, words whose gold tag is one of , : . `` '' are left out,
    and PRT counts as ADVP.

    Returns:
      `sentences`, and the rest as `tagging_report` does for chunks.
    """
    _require_same_lengths(*([tree.words for tree in side] for side in (gold, predicted)))
    found: list[collections.Counter] = [collections.Counter(), collections.Counter()]
    for number, trees in enumerate(zip(gold, predicted, strict=True)):
        before = [0, *itertools.accumulate(tag not in _PUNCTUATION for tag in trees[0].tags)]
        for counter, tree in zip(found, trees, strict=True):
            counter.update(
                (number, before[first], before[last + 1], "ADVP" if label == "PRT" else label)
                for first, last, label in tree.brackets
                if before[first] < before[last + 1]
            )
    overall, by_label = _matches(*found)
    return {"sentences": sum(bool(tree.words) for tree in gold), **overall, "labels": by_label}


def _require_same_lengths(gold: Sequence[Tags], predicted: Sequence[Tags]) -> None:
    if len(gold) != len(predicted):
        raise ValueError(f"{len(gold)} gold sequences, but {len(predicted)} predicted")
    for number, (truth, guess) in enumerate(zip(gold, predicted, strict=True)):
        if len(truth) != len(guess):
            raise ValueError(f"sequence {number}: {len(truth)} gold labels, {len(guess)} predicted")


def _matches(gold: collections.Counter, predicted: collections.Counter) -> tuple[dict, dict]:
    """The scores overall and for each label, of items that end with their label."""
    sides = gold, predicted, gold & predicted
    counts = [collections.Counter(item[-1] for item in side.elements()) for side in sides]
    names = sorted(counts[0] | counts[1], key=str)
    by_label = {name: _scores(*(count[name] for count in counts)) for name in names}
    return _scores(*(count.total() for count in counts)), by_label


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
