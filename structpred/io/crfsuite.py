"""CRFsuite's data format: a token is a line with its label, then `name` or `name:value` fields."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from structpred.io.lines import DOCUMENT_MARKER

_WEIGHT = re.compile(r"@weight(?::([^\t ]*))?(?: *\t| +|$)")
_FIELD = re.compile(r"((?:\\[:\\]|[^:])*+)(?::(.*))?", re.DOTALL)
_NUMBER = re.compile(r"[+-]?([0-9]++\.?[0-9]*+|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LABEL_AND_MORE = re.compile(r"[^\t ]++ ++[^\t =]++=")
_LARGEST = 3e38  # of a float32
_NO_LABEL = {"", "_", "-", "?"}


class Parsed(NamedTuple):
    """`rows` has each token's attributes, as `FeatureDicts` reads them, and its label if any."""

    token_lines: list[int]
    rows: list[tuple[Any, ...]]
    starts: list[int]
    weights: list[float] | None


def parse(name: str, lines: list[str], known_labels: Collection[str] | None) -> Parsed:
    """Given `known_labels`, the lines may lack the label field, if most do not start with one."""
    token_lines, starts, weights = _sequences(name, lines)
    texts = [_without_weight(lines[index]) for index in token_lines]
    separator = _separator(texts)
    if separator == "\t":
        _refuse_mixed_separators(name, token_lines, texts)
    firsts = [_unescaped(text.partition(separator)[0].rstrip(" ")) for text in texts]
    is_labelled = known_labels is None or 2 * sum(
        first in known_labels or first in _NO_LABEL for first in firsts
    ) > len(firsts)
    entries, tokens = _Entries(), []
    for index, text in zip(token_lines, texts, strict=True):
        try:
            fields = text.split(separator)[is_labelled:]
            tokens.append(list(filter(None, map(entries.__getitem__, fields))))
        except ValueError as error:
            raise ValueError(f"{name}:{index + 1}: {error}") from None
    has_values = any(entry[1] != 1 for entry in entries.values() if entry)
    attributes = list(map(_summed if has_values else _names, tokens))
    if is_labelled:
        _refuse_missing_labels(name, token_lines, firsts, entries)
    rows = list(zip(attributes, *[firsts] * is_labelled, strict=True))
    return Parsed(token_lines, rows, starts, weights if set(weights) - {1} else None)


def labelled(
    lines: list[str], token_lines: list[int], labels: Sequence[str], replace: bool
) -> list[str]:
    """The lines, separated by tabs, with these labels first."""
    lines = lines.copy()
    texts = [_without_weight(lines[index]) for index in token_lines]
    separator = _separator(texts)
    for index, text, label in zip(token_lines, texts, labels, strict=True):
        weight = _WEIGHT.match(lines[index].lstrip(" "))
        fields = (field.strip(" ") for field in text.split(separator)[replace:])
        escaped = label.replace("\\", "\\\\").replace(":", "\\:")
        lines[index] = "\t".join(filter(None, [weight and weight[0].strip(), escaped, *fields]))
    return lines


def _sequences(name: str, lines: list[str]) -> tuple[list[int], list[int], list[float]]:
    """The lines that are tokens, the first token of each sequence, and its weight."""
    token_lines: list[int] = []
    starts, weights = [], []
    for block in _blocks(lines):
        declared = [(n, x) for n in block if (x := _WEIGHT.match(lines[n].lstrip(" ")))]
        own = [n for n in block if _without_weight(lines[n])] if declared else block
        weight = 1.0
        for number, (index, match) in enumerate(declared):
            weight = float(match[1]) if _NUMBER.fullmatch(match[1] or "") else math.nan
            place = f"{name}:{index + 1}"
            if number or not own:
                cause = "the sequence has one already" if number else "no token follows it"
                raise ValueError(f"{place}: a @weight is given, but {cause}")
            if not 0 <= weight < _LARGEST:
                raise ValueError(f"{place}: expected a weight of 0 or more, as in @weight:2.5")
        starts.append(len(token_lines))
        weights.append(weight)
        token_lines += own
    return token_lines, starts, weights


def _blocks(lines: list[str]) -> Iterator[list[int]]:
    def is_filled(index: int) -> bool:
        return lines[index].strip(" \t") not in ("", DOCUMENT_MARKER)

    return (list(run) for filled, run in itertools.groupby(range(len(lines)), is_filled) if filled)


def _without_weight(line: str) -> str:
    """A tab at the start stays: it follows an empty label."""
    text = line.lstrip(" ").rstrip(" \t")
    return text[weight.end() :] if (weight := _WEIGHT.match(text)) else text


def _separator(texts: list[str]) -> str:
    return "\t" if any("\t" in text for text in texts) else " "


def _refuse_mixed_separators(name: str, token_lines: list[int], texts: list[str]) -> None:
    """Beside tabs a space is part of a name, unless the lines suggest that it separates."""
    spaced = [n for n, text in enumerate(texts) if " " in text]
    odd = [n for n in spaced if "\t" not in texts[n] or _LABEL_AND_MORE.match(texts[n])]
    if 2 * len(spaced) > len(texts) and all(text.count("\t") < 2 for text in texts):
        odd += [n for n in spaced if " " in texts[n].partition("\t")[2].strip(" ")]
    for n in odd[:1]:
        raise ValueError(
            f"{name}:{token_lines[n] + 1}: some fields are separated by tabs and some by spaces; "
            f"use tabs throughout: {texts[n][:60]!r}"
        )


def _refuse_missing_labels(
    name: str, token_lines: list[int], firsts: list[str], fields: Iterable[str]
) -> None:
    """A few lines that start with the like of `w=a`, where attributes do too, have lost theirs."""
    keyed = [n for n, first in enumerate(firsts) if key_of(first)]
    keys = set(map(key_of, fields)) if 0 < 2 * len(keyed) <= len(firsts) else set()
    for n in keyed:
        if key_of(firsts[n]) in keys:
            place = f"{name}:{token_lines[n] + 1}"
            raise ValueError(f"{place}: the line has no label, but starts with {firsts[n][:40]!r}")


def key_of(field: str) -> str:
    """The `w` of `w=a`, or nothing."""
    return field.partition("=")[0] if "=" in field else ""


def _unescaped(text: str) -> str:
    return re.sub(r"\\([:\\])", r"\1", text) if "\\" in text else text


def _names(entries: list[tuple[str, float]]) -> list[str]:
    return [name for name, _ in entries]


def _summed(entries: list[tuple[str, float]]) -> dict[str, float]:
    found = dict(entries)
    if len(found) < len(entries):
        found = dict.fromkeys(found, 0.0)
        for name, value in entries:
            found[name] += value
    return found


class _Entries(dict[str, tuple[str, float] | None]):
    """The name and value in each field, or None if it is empty. Each is parsed once."""

    def __missing__(self, field: str) -> tuple[str, float] | None:
        name = text = field.strip(" ")
        value = None
        if ":" in text or "\\" in text:
            escaped, value = _FIELD.fullmatch(text).groups()  # type: ignore[union-attr]
            name = _unescaped(escaped)
        if value and not (_NUMBER.fullmatch(value) and abs(float(value)) < _LARGEST):
            raise ValueError(
                f"in {text[:40]!r}, {value[:20]!r} is not a finite number; write a colon that is "
                "part of a name as \\:"
            )
        self[field] = entry = (name, float(value) if value else 1.0) if text else None
        return entry
