"""CRF++ feature templates, expanded on integer codes: a string is built once per attribute."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from structpred.features import arrays
from structpred.features.attributes import Attributes, Features

_MACRO = re.compile(r"%([a-z]+)([1-9]\d?)?\[ *([+-]?\d{1,3}) *, *(\d{1,6}) *\]")


@dataclasses.dataclass(frozen=True)
class Columns:
    """Sequences of tokens that each have the same fields, stored field by field."""

    fields: list[Sequence[str]]
    lengths: np.ndarray

    @classmethod
    def of(cls, sequences: Any, fields: int | None = None) -> "Columns":
        """From sequences whose tokens are strings, or rows of strings: as many as a model's."""
        table = sequences if isinstance(sequences, Columns) else cls._of_rows(list(sequences))
        if fields is not None and len(table.fields) not in (0, fields):
            raise ValueError(
                f"tokens have {len(table.fields)} fields, but had {fields} in training"
            )
        return table

    @classmethod
    def _of_rows(cls, sequences: list[Any]) -> "Columns":
        rows: list[Sequence[str]] = []
        for number, sequence in enumerate(sequences):
            if isinstance(sequence, str):
                raise TypeError(f"sequence {number} is a string, not a list of tokens")
            for position, token in enumerate(sequence):
                row = (token,) if isinstance(token, str) else token
                place = f"sequence {number}, token {position}"
                if not isinstance(row, tuple | list) or not all(isinstance(x, str) for x in row):
                    raise TypeError(f"{place}: expected a string or a row of strings: {token!r}")
                if rows and len(row) != len(rows[0]):
                    raise ValueError(f"{place} has {len(row)} fields, not {len(rows[0])}")
                rows.append(row)
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        return cls(list(zip(*rows, strict=True)), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, sequences: np.ndarray) -> "Columns":
        """These sequences, in this order."""
        tokens = arrays.members(self.lengths, sequences).tolist()
        return Columns(
            [[field[n] for n in tokens] for field in self.fields], self.lengths[sequences]
        )

    def split(self, per_token: Sequence[Any] | np.ndarray) -> list[Any]:
        """Divides one value per token among the sequences."""
        return arrays.split(per_token, self.lengths)


def _shape(word: str) -> str:
    return "".join(
        "X" if c.isupper() else "x" if c.isalpha() else "0" if c.isdigit() else c for c in word
    )


def _brief(word: str) -> str:
    return "".join(kind for kind, _ in itertools.groupby(_shape(word)))


# Stored models name these, so what each one does must never change.
_VIEWS: dict[str, Callable[[str], str]] = {
    "x": str,
    "lower": str.lower,
    "shape": _shape,
    "brief": _brief,
}
_SIZED_VIEWS: dict[str, Callable[[int, str], str]] = {
    "prefix": lambda size, word: word.lower()[:size],
    "suffix": lambda size, word: word.lower()[-size:],
}


class _Macro(NamedTuple):
    view: str
    size: int
    row: int
    column: int


class _Line(NamedTuple):
    number: int
    literals: list[str]  # one more than there are macros
    macros: list[_Macro]


class Template:
    """A CRF++ template: `U` lines give a weight per label, `B` lines a weight per label pair.

    `%x[row,column]` reads a field near the token. In place of `x`, `lower` gives it in lower
    case, `prefix3` and `suffix3` (any length) its ends in lower case, `shape` its kinds of
    character (`Xxxx00`) and `brief` those without repeats (`Xx0`).

    >>> features = Template("U0:%x[-1,0]/%suffix2[0,0]\\nB")([["The", "dog"]])
    >>> sorted(features.unary.names)
    ['U0:The/og', 'U0:_B-1/he']
    """

    def __init__(self, text: str, source: str = "template") -> None:
        self.text, self.source = text, source
        stripped = (line.strip(" \t\r") for line in text.split("\n"))
        self._lines = [
            self._parse(number, line)
            for number, line in enumerate(stripped, 1)
            if line and not line.startswith("#")
        ]
        if not self._lines:
            raise ValueError(f"{source}: the template has no U or B line")

    def _parse(self, number: int, line: str) -> _Line:
        place = f"{self.source}:{number}"
        if line[0] not in "UB":
            raise ValueError(f"{place}: a template line starts with U, B or #, not {line[:40]!r}")
        literals, macros = _MACRO.split(line)[::5], []
        for view, size, row, column in _MACRO.findall(line):
            if view not in (_SIZED_VIEWS if size else _VIEWS):
                known = ", ".join([*_VIEWS, *(f"{name}N" for name in _SIZED_VIEWS)])
                raise ValueError(f"{place}: unknown macro %{view}{size}; there are {known}")
            macros.append(_Macro(view, int(size or 0), int(row), int(column)))
        if any("%" in literal for literal in literals) or (not macros and "x[" in line):
            raise ValueError(f"{place}: a macro must look like %x[row,column]: {line[:80]!r}")
        return _Line(number, literals, macros)

    def columns(self) -> dict[int, str]:
        """The columns that are read, each with the place where that first happens."""
        return {
            macro.column: f"{self.source}:{line.number}"
            for line in reversed(self._lines)
            for macro in line.macros
        }

    def pair_lines(self) -> list[str]:
        """The place of each `B` line that has a macro."""
        lines = (line for line in self._lines if line.macros and line.literals[0][0] == "B")
        return [f"{self.source}:{line.number}" for line in lines]

    def for_columns(self, kept: Sequence[int]) -> "Template":
        """The same attributes, from tokens that have only the fields numbered `kept`."""

        def renumber(macro: re.Match[str]) -> str:
            view, size, row, column = macro.groups("")
            if int(column) not in kept:  # in a comment
                return macro[0]
            return f"%{view}{size}[{row},{kept.index(int(column))}]"

        return Template(_MACRO.sub(renumber, self.text), self.source)

    def __call__(self, sequences: Any) -> Features:
        """The features of `Columns`, or of sequences of strings or rows of strings."""
        table = Columns.of(sequences)
        for column, place in self.columns().items():
            if column >= len(table.fields) and table.lengths.any():
                raise ValueError(
                    f"{place}: reads column {column}, but the data has columns "
                    f"0..{len(table.fields) - 1}"
                )
        reader = _Reader(table)
        unary = [line for line in self._lines if line.literals[0][0] == "U"]
        bigram = [line for line in self._lines if line.literals[0][0] == "B"]
        pair = [line for line in bigram if line.macros]
        attributes = reader.expand(unary), reader.expand(pair)
        return Features(table.lengths, *attributes, "all" if len(pair) < len(bigram) else "none")


class _Reader:
    """Expands template lines over one corpus."""

    def __init__(self, table: Columns) -> None:
        sequence, self._before = arrays.expand(table.lengths)
        self._after = table.lengths[sequence] - 1 - self._before
        self._column = functools.cache(lambda column: arrays.intern(table.fields[column]))
        self._view = functools.cache(self._coded_view)

    def _coded_view(self, view: str, size: int, column: int) -> tuple[list[str], np.ndarray]:
        words, codes = self._column(column)
        change = functools.partial(_SIZED_VIEWS[view], size) if size else _VIEWS[view]
        names, renumbered = arrays.intern([change(word) for word in words])
        return names, renumbered[codes]

    def _read(self, macro: _Macro) -> tuple[list[str], np.ndarray]:
        names, codes = self._view(macro.view, macro.size, macro.column)
        reach, sign = abs(macro.row), "-" if macro.row < 0 else "+"
        beyond = reach - (self._before if macro.row < 0 else self._after)
        codes = np.where(beyond > 0, len(names) + beyond - 1, np.roll(codes, -macro.row))
        return names + [f"_B{sign}{distance + 1}" for distance in range(reach)], codes

    def _expand_line(self, line: _Line) -> tuple[list[str], np.ndarray]:
        readings = [self._read(macro) for macro in line.macros]
        numbers, count = np.zeros(len(self._before), np.int64), 1
        for names, codes in readings:
            keys = numbers.astype(np.int64) * len(names) + codes
            values, numbers = arrays.distinct(keys, count * len(names))
            count = len(values)
        witness = np.zeros(count, np.int64)
        witness[numbers] = np.arange(len(numbers))
        strings = np.full(count, line.literals[0], object)
        for (names, codes), literal in zip(readings, line.literals[1:], strict=True):
            strings += np.array([name + literal for name in names], object)[codes[witness]]
        return strings.tolist(), numbers

    def expand(self, lines: list[_Line]) -> Attributes:
        """One entry for each line at each token."""
        tokens = len(self._before)
        if not lines or not tokens:
            return Attributes.empty(tokens)
        strings: list[str] = []
        ids = np.empty((len(lines), tokens), np.int32)
        for row, line in zip(ids, lines, strict=True):
            names, numbers = self._expand_line(line)
            row[:] = numbers + len(strings)
            strings += names
        # The string is the attribute, even when different lines or fields spell it.
        if len(set(strings)) < len(strings):
            strings, merged = arrays.intern(strings)
            ids = merged[ids]
        return Attributes(strings, np.arange(tokens + 1) * len(lines), ids.T.reshape(-1))
