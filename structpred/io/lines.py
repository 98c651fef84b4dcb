"""Documents whose tokens are whole lines: `<label>text`, or plain text to be labelled."""

import re
from collections.abc import Collection, Sequence

LABEL = re.compile(r"<([^\s<>]+)>")


def parse(
    name: str, lines: list[str], known_labels: Collection[str] | None
) -> tuple[list[int], list[tuple[str, ...]]]:
    """The index of each line that is a token, and its text and label.

    Among labelled lines a blank one, which has no label, is no token but ends a document. Given
    `known_labels`, a file in which most lines start with none of them is plain text.
    """
    marks = {n: LABEL.match(line) for n, line in enumerate(lines) if line.strip()}
    if known_labels is not None:
        known = sum(bool(mark and mark[1] in known_labels) for mark in marks.values())
        if 2 * known <= len(marks):
            text = lines if lines[-1] else lines[:-1]
            return list(range(len(text))), [(line,) for line in text]
    rows = []
    for index, mark in marks.items():
        if not mark:
            raise ValueError(
                f"{name}:{index + 1}: the line does not start with a label, such as <answer>: "
                f"{lines[index][:60]!r}"
            )
        rows.append((lines[index][mark.end() :], mark[1]))
    return list(marks), rows  # type: ignore[return-value]


def labelled(
    lines: list[str], token_lines: list[int], texts: Sequence[str], labels: Sequence[str]
) -> str:
    """The file, with these labels in place of any that it had."""
    lines = lines.copy()
    for index, text, label in zip(token_lines, texts, labels, strict=True):
        lines[index] = f"<{label}>{text}"
    return "\n".join(lines) + ("\n" if lines[-1] else "")
