"""The 24 features of a line of text that McCallum, Freitag and Pereira (2000) named.

The definitions are this module's. Stored models depend on them, so they must never change.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

from structpred.features.attributes import Attributes, Features
from structpred.features.dicts import FeatureDicts
from structpred.features.template import Columns

_QUESTION_WORD = r"(?i:\b(who|whom|whose|what|which|when|where|why|how)\b)"
_ORDINAL = r"(\d+(\.\d+)*[.):]|\d+(\.\d+)+|\(\d+\)|\(?[A-Za-z]\)|\d+(st|nd|rd|th))(\s|$)"
_ALPHANUMERIC = r"[^\W_]"


def _has(pattern: str) -> Callable[[str], Any]:
    return re.compile(pattern).search


def _begins(pattern: str) -> Callable[[str], Any]:
    return _has(rf"^\s*(?:{pattern})")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


_OF_LINE: dict[str, Callable[[str], Any]] = {
    "begins-with-number": _begins(r"\d"),
    "begins-with-ordinal": _begins(_ORDINAL),
    "begins-with-punctuation": _begins(r"[^\w\s]|_"),
    "begins-with-question-word": _begins(_QUESTION_WORD),
    "begins-with-subject": _begins(r"(?i:subject)\b"),
    "blank": lambda line: not line,
    "contains-alphanum": _has(_ALPHANUMERIC),
    "contains-bracketed-number": _has(r"\[\d+(\.\d+)*\]|\(\d+(\.\d+)*\)"),
    "contains-http": _has("(?i)http"),
    "contains-non-space": bool,
    "contains-number": _has(r"\d"),
    "contains-pipe": lambda line: "|" in line,
    "contains-question-mark": lambda line: "?" in line,
    "contains-question-word": _has(_QUESTION_WORD),
    "ends-with-question-mark": lambda line: line.endswith("?"),
    "first-alpha-is-capitalized": lambda line: next(filter(str.isalpha, line), "").isupper(),
    "indented": _indent,
    "indented-1-to-4": lambda line: 1 <= _indent(line) <= 4,
    "indented-5-to-10": lambda line: 5 <= _indent(line) <= 10,
    "more-than-one-third-space": lambda line: 3 * sum(map(str.isspace, line)) > len(line),
    "only-punctuation": lambda line: line and not any(map(str.isalnum, line)),
    "shorter-than-30": lambda line: len(line) < 30,
}
_OF_PREVIOUS = {"prev-is-blank": "blank", "prev-begins-with-ordinal": "begins-with-ordinal"}
LINE_FEATURES = tuple(sorted([*_OF_LINE, *_OF_PREVIOUS]))


def line_attributes(lines: Sequence[str]) -> list[list[str]]:
    """Which of `LINE_FEATURES` hold of each line. Tabs stop every 8; trailing blanks do not count.

    >>> line_attributes(["", "Why?"])[1][-2:]
    ['shorter-than-30', 'prev-is-blank']
    """
    found: list[list[str]] = [[]]
    for text in lines:
        line = text.rstrip().expandtabs(8)
        own = [name for name, holds in _OF_LINE.items() if holds(line)]
        found.append(own + [name for name, source in _OF_PREVIOUS.items() if source in found[-1]])
    return found[1:]


@dataclasses.dataclass(frozen=True)
class LineFeatures:
    """For documents that are lists of lines: `line_attributes`, `first-line` and transitions.

    Attributes:
      on_pairs: the attributes also get weights for each pair of labels.
    """

    on_pairs: bool = True

    def __call__(self, documents: Any) -> Features:
        table = Columns.of(documents, 1)
        lines = table.split(table.fields[0] if table.fields else ())
        found = list(map(line_attributes, lines))
        for document in filter(None, found):
            document[0].append("first-line")
        unary = FeatureDicts()(found).unary
        pair = unary if self.on_pairs else Attributes.empty(len(unary.offsets) - 1)
        return Features(table.lengths, unary, pair, "all")
