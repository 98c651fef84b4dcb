"""Every tree and segmentation of a few words, listed from the definitions, with its parts."""

import dataclasses
import functools
import itertools

import jax.numpy as jnp
import numpy as np

import structpred as sp


def bracketings(first, last):
    """Each binary tree as a list of (first, split, last); a word has no split."""
    if first == last:
        return [[(first, None, last)]]
    return [
        [(first, split, last), *left, *right]
        for split in range(first, last)
        for left in bracketings(first, split)
        for right in bracketings(split + 1, last)
    ] or [[]]


def compositions(total, longest):
    if not total:
        return [[]]
    sizes = range(1, min(total, longest) + 1)
    return [[size, *rest] for size in sizes for rest in compositions(total - size, longest)]


def ancestors(heads, word):
    """None if the word leads into a cycle."""
    found = []
    while word and word not in found:
        found.append(word)
        word = heads[word - 1]
    return None if word else [*found, 0]


def is_tree(heads, projective, single_root):
    above = [ancestors(heads, word) for word in range(len(heads) + 1)]
    if None in above or (single_root and list(heads).count(0) > 1):
        return False
    return not projective or all(
        head in above[between]
        for word, head in enumerate(heads, 1)
        for between in range(min(word, head) + 1, max(word, head))
    )


class Form:
    """`listed(b)` gives each output of an example with its parts, as (array number, *index)."""

    def outputs(self):
        return [[y for y, _ in self.listed(b)] for b in range(len(self.lengths))]

    def padded(self, dtype):
        """Zeros, with NaN in every entry of a per-example array that no output reads."""
        arrays = [np.full(shape, np.nan, dtype) for shape in self.shapes]
        for b in range(len(self.lengths)):
            for _, parts in self.listed(b):
                for array, *index in parts:
                    arrays[array][*index] = 0
        return [x if n in self.ragged else np.zeros_like(x) for n, x in enumerate(arrays)]

    @property
    def size(self):
        return max(self.lengths) + 1


@dataclasses.dataclass(frozen=True)
class SpanForm(Form):
    lengths: tuple = (4, 1, 0, 3)
    labels, ragged = 2, (0,)

    @property
    def shapes(self):
        return [(len(self.lengths), self.size, self.size, self.labels)]

    def build(self, spans):
        return sp.SpanTree(spans, np.array(self.lengths))

    @functools.cache  # noqa: B019
    def listed(self, b):
        found = []
        for tree in bracketings(0, self.lengths[b] - 1):
            for labels in itertools.product(range(self.labels), repeat=len(tree)):
                y = np.full((self.size, self.size), sp.ABSENT)
                for (first, _, last), label in zip(tree, labels, strict=True):
                    y[first, last] = label
                found.append((y, [(0, b, i, j, y[i, j]) for i, _, j in tree]))
        return found


@dataclasses.dataclass(frozen=True)
class GrammarForm(Form):
    """Two nonterminals and two preterminals. The words are the first array's diagonal."""

    is_shared: bool
    lengths: tuple = (4, 1, 0, 2)
    ragged = (0,)

    @property
    def shapes(self):
        own = () if self.is_shared else (len(self.lengths),)
        return [(len(self.lengths), self.size, self.size, 4), (*own, 2, 4, 4), (*own, 4)]

    def build(self, table, rules, root):
        words = jnp.diagonal(table, 0, 1, 2).mT[..., 2:]
        return sp.Grammar(words, rules, root, np.array(self.lengths), table[..., :2])

    @functools.cache  # noqa: B019
    def listed(self, b):
        found, own = [], () if self.is_shared else (b,)
        for tree in bracketings(0, self.lengths[b] - 1):
            for labels in itertools.product(range(2), repeat=len(tree)):
                y = np.full((self.size, self.size), sp.ABSENT)
                for (first, _, last), label in zip(tree, labels, strict=True):
                    y[first, last] = label + 2 * (first == last)
                parts = [(0, b, i, j, y[i, j]) for i, _, j in tree]
                parts += [(1, *own, y[i, j], y[i, k], y[k + 1, j]) for i, k, j in tree if i < j]
                found.append((y, parts + [(2, *own, y[i, j]) for i, _, j in tree[:1]]))
        return found


@dataclasses.dataclass(frozen=True)
class DependencyForm(Form):
    projective: bool
    single_root: bool
    labels: int = 0
    lengths: tuple = (4, 1, 0, 3)
    ragged = (0, 1)

    @property
    def shapes(self):
        arcs = len(self.lengths), self.size + 1, self.size + 1
        return [arcs, (*arcs, self.labels)] if self.labels else [arcs]

    def build(self, arcs, labels=None):
        lengths = np.array(self.lengths)
        return sp.DependencyTree(arcs, lengths, labels, self.projective, self.single_root)

    @functools.cache  # noqa: B019
    def listed(self, b):
        found, length = [], self.lengths[b]
        padding = [sp.ABSENT] * (self.size - length)
        for heads in itertools.product(range(length + 1), repeat=length):
            if is_tree(heads, self.projective, self.single_root):
                arcs = [(0, b, head, word) for word, head in enumerate(heads, 1)]
                y = np.array([*heads, *padding])
                if not self.labels:
                    found.append((y, arcs))
                    continue
                for labels in itertools.product(range(self.labels), repeat=length):
                    more = [(1, *arc[1:], r) for arc, r in zip(arcs, labels, strict=True)]
                    found.append(((y, np.array([*labels, *padding])), arcs + more))
        return found


@dataclasses.dataclass(frozen=True)
class SegmentForm(Form):
    is_shared: bool
    lengths: tuple = (5, 1, 0, 3)
    longest, labels = 3, 2

    @property
    def ragged(self):
        return (0,) if self.is_shared else (0, 1, 2, 3)

    @property
    def shapes(self):
        count, table = len(self.lengths), (self.labels, self.labels)
        own, steps = ((), ()) if self.is_shared else ((count,), (count, self.size - 1))
        edge = (*own, self.labels)
        return [(count, self.size, self.longest, self.labels), steps + table, edge, edge]

    def build(self, segments, transition, start, end):
        return sp.SemiMarkov(segments, transition, np.array(self.lengths), start, end)

    @functools.cache  # noqa: B019
    def listed(self, b):
        found, own = [], () if self.is_shared else (b,)
        for sizes in compositions(self.lengths[b], self.longest):
            for labels in itertools.product(range(self.labels), repeat=len(sizes)):
                y, parts, first = np.full((self.size, self.longest), sp.ABSENT), [], 0
                for n, (size, label) in enumerate(zip(sizes, labels, strict=True)):
                    y[first, size - 1] = label
                    step = () if self.is_shared else (b, first - 1)
                    parts.append((1, *step, labels[n - 1], label) if n else (2, *own, label))
                    parts.append((0, b, first, size - 1, label))
                    first += size
                found.append((y, parts + [(3, *own, label) for label in labels[-1:]]))
        return found
