"""Constituency trees in Penn Treebank brackets."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from structpred.io import files

MAX_DEPTH = 10_000

# A no-break space belongs to a word if it is inside one; some treebanks also indent with it.
_TOKEN = re.compile(r"[()\n]|[^()\s]+(?:[^\S \t\n]+[^()\s]+)*")
_NOT_WORDS = ("-NONE-", "CODE")  # traces, and markup
_WRAPPERS = ("", "ROOT", "TOP", "S1", "VROOT")
_BANNER = re.compile(r"^\*x\*.*", re.MULTILINE)  # the notice at the top of Penn's own files


class Tree(NamedTuple):
    """A tagged sentence and its phrases.

    Attributes:
      words, tags: one of each for every token.
      brackets: `(first word, last word, label)`, from 0; of a unary chain, outermost first.
      top: the label of the pair of brackets around it all, which is no phrase; None for no pair.
    """

    words: list[str]
    tags: list[str]
    brackets: list[tuple[int, int, str]]
    top: str | None = ""

    def nested(self) -> list[tuple[int, int, str]]:
        """The brackets from left to right, each before those inside it.

        Raises:
          ValueError: if they make no tree over the words.
        """
        if len(self.words) != len(self.tags) or "" in (*self.words, *self.tags):
            raise ValueError("a tree needs a tag for each word, and neither may be empty")
        found, ends = (
            sorted(self.brackets, key=lambda each: (each[0], -each[1])),
            [len(self.words) - 1],
        )
        for first, last, label in found:
            while ends[1:] and ends[-1] < first:
                ends.pop()
            if not 0 <= first <= last <= ends[-1] or not label or _escaped(label) != label:
                raise ValueError(
                    f"{(first, last, label)} is no phrase of {len(self.words)} words: it crosses "
                    "another, is out of range, or has a bracket or a blank in its label"
                )
            ends.append(last)
        return found

    def __str__(self) -> str:
        """
        >>> print(Tree(["Dogs", "bark"], ["NNS", "VBP"], [(0, 1, "S"), (0, 0, "NP")]))
        ( (S (NP (NNS Dogs)) (VBP bark)))
        """
        pairs = zip(self.words, self.tags, strict=True)
        pieces = [f"({_escaped(tag)} {_escaped(word)})" for word, tag in pairs]
        for first, last, label in reversed(self.nested()):
            pieces[first] = f"({label} {pieces[first]}"
            pieces[last] += ")"
        is_whole = len(pieces) == 1 or (0, len(pieces) - 1) in (each[:2] for each in self.brackets)
        text = " ".join(pieces)
        return text if self.top is None and is_whole else f"({self.top or ''} {text})"


def _escaped(text: str) -> str:
    return re.sub(r"[ \t\n]", "\u00a0", text).replace("(", "-LRB-").replace(")", "-RRB-")


@dataclasses.dataclass
class _Node:
    """An open bracket."""

    line: int
    first: int
    place: int
    atoms: list[str] = dataclasses.field(default_factory=list)
    has_children: bool = False


def read_trees(path: files.PathLike, encoding: str = "utf-8") -> list[Tree]:
    """Reads trees, on one line each or many, without traces, `CODE` nodes and function tags.

    A phrase that is left without words goes too. A tree of nothing else stays, with no words.

    Raises:
      ValueError: naming the file, the line and the cause.
    """
    return [tree for _, tree in numbered_trees(path, encoding)]


def numbered_trees(path: files.PathLike, encoding: str) -> Iterator[tuple[int, Tree]]:
    """Each tree, after the number of its first line."""
    name, text = files.display_name(path), files.read_text(path, encoding)
    stack: list[_Node] = []
    line, tree = 1, Tree([], [], [])
    for token in _TOKEN.findall(_BANNER.sub("", text)):
        if token == "\n":
            line += 1
        elif token == "(":
            if len(stack) == MAX_DEPTH:
                raise ValueError(
                    f"{name}:{stack[0].line}: the tree is over the limit of {MAX_DEPTH:,} brackets "
                    "deep; is a ')' missing?"
                )
            if stack:
                stack[-1].has_children = True
            stack.append(_Node(line, len(tree.words), len(tree.brackets)))
        elif not stack:
            hint = "a ')' closes nothing" if token == ")" else f"{token[:30]!r} is outside any tree"
            raise ValueError(f"{name}:{line}: {hint}")
        elif token != ")":
            if stack[-1].has_children:
                raise ValueError(f"{name}:{line}: {token[:30]!r} has no tag; a word is (TAG word)")
            stack[-1].atoms.append(token)
        else:
            node = stack.pop()
            top = _close(node, tree, not stack, f"{name}:{node.line}")
            if not stack:
                yield node.line, tree._replace(top=top)
                tree = Tree([], [], [])
    if stack:
        raise ValueError(
            f"{name}:{stack[0].line}: a '(' in the tree that starts here is not closed"
        )


def _close(node: _Node, tree: Tree, is_top: bool, place: str) -> str | None:
    """Adds the word or phrase to the tree, unless it is the wrapper, whose label is returned."""
    label, *words = node.atoms or [""]
    is_wrapper = is_top and label in _WRAPPERS and not words
    if len(words) != (not node.has_children) and label and not is_wrapper:
        found = " ".join(node.atoms)[:40]
        raise ValueError(f"{place}: expected (TAG word) or (LABEL (...) ...), not ({found} ...")
    if words:
        if label not in _NOT_WORDS:
            tree.words.append(words[0])
            tree.tags.append(label)
    elif label in _NOT_WORDS:
        del tree.words[node.first :], tree.tags[node.first :], tree.brackets[node.place :]
    elif is_wrapper:
        if tree.brackets[:1] in ([(0, len(tree.words) - 1, inner)] for inner in _WRAPPERS):
            return tree.brackets.pop(0)[2]
        return label
    elif not label and not node.has_children:
        raise ValueError(f"{place}: () is empty; write a bracket that is a word as -LRB- or -RRB-")
    elif label and len(tree.words) > node.first:
        bare = re.split(r"(?<=[^-])[-=]", label)[0] if label[0] != "-" else label
        tree.brackets.insert(node.place, (node.first, len(tree.words) - 1, bare))
    return None
