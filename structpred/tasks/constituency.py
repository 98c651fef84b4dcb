"""A constituency parser: features under a `SpanTree`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from jax import Array

from structpred import metrics
from structpred.features import Columns, arrays, part_templates
from structpred.features.part_scorer import GoldParts
from structpred.features.scorer import Params
from structpred.io.brackets import Tree
from structpred.structures.span_tree import SpanTree
from structpred.tasks import labels as label_sets
from structpred.tasks.part_model import Options, PartModel, labelled_cells, require_parsable

_NO_PHRASE = "()"


class ConstituencyParser(PartModel):
    """Finds the phrases of tagged sentences.

    A label is a unary chain of phrases, outermost first and joined by spaces. Label 0, `()`, is no
    phrase: a bare word, or a span that only makes the tree binary.
    """

    kind = "constituency"

    @classmethod
    def train(
        cls,
        trees: Sequence[Tree],
        *,
        dev: Sequence[Tree] | None = None,
        max_labels: int = label_sets.MAX_LABELS,
        **options: Any,
    ) -> Self:
        """Trains a parser.

        Args:
          trees: as `sp.io.read_trees` gives them. Those without words are counted in
            `settings["empty_trees"]`.
          dev: trees on which to stop early, by bracket F1.
          max_labels: refuse more unary chains than this.
          **options: objective, l1, l2, pairs, min_count, patience, max_iterations, tolerance and
            progress.
        """
        chosen, trees = Options(**options), list(trees)
        table = _table(trees)
        if not any(tree.brackets for tree in trees):
            raise ValueError("there is no phrase to train on")
        starts = arrays.offsets_of(table.lengths).tolist()
        spans = sorted(
            (starts[n] + first, starts[n] + last, last, label)
            for n, tree in enumerate(trees)
            for first, last, label in _binarized(tree, n)
        )
        first, last, columns, names = zip(*spans, strict=True)
        labels = label_sets.inventory(list(names), [_NO_PHRASE], max_labels)
        gold = GoldParts(np.array(first), np.array(last), label_sets.numbered(list(names), labels))
        settings = {"empty_trees": int((table.lengths == 0).sum())}
        templates = part_templates.span_templates(table)
        model, sizes = cls._untrained(
            table, gold, list(map(str, labels)), templates, settings, chosen
        )

        def f1(outputs: list[np.ndarray]) -> float:
            assert dev
            return metrics.bracket_report(dev, list(map(model._tree, dev, outputs)))["f1"]

        cells = functools.partial(labelled_cells, gold, np.array(columns), None)
        model._fit(table, cells, sizes, chosen, (_table(dev), f1) if dev else None)
        return model

    def predict(self, sentences: Sequence[Any]) -> list[Tree]:
        """A tree for each list of (word, tag) pairs, or each `Tree`, whose phrases go unread."""
        trees = list(map(_as_tree, sentences))
        return list(map(self._tree, trees, self._predict(_table(trees))))

    def evaluate(self, trees: Sequence[Tree]) -> dict[str, Any]:
        """`sp.metrics.bracket_report` of the predictions."""
        return metrics.bracket_report(trees, self.predict(trees))

    def _tree(self, sentence: Tree, output: np.ndarray) -> Tree:
        if len(output) and output[0, len(output) - 1] < 0:
            raise ValueError("a sentence has no possible tree: its scores overflow")
        spans = sorted(np.argwhere(output > 0).tolist(), key=lambda span: (span[0], -span[1]))
        brackets = [(i, j, name) for i, j in spans for name in self.labels[output[i, j]].split(" ")]
        return sentence._replace(brackets=brackets)

    def _ends(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        first, last = np.indices((size, size))
        return first, np.where(first <= last, last, size)

    def _structure(self, params: Params, on_parts: Array, on_tokens: Any, lengths: Any) -> Any:
        return SpanTree(on_parts + on_tokens[0][:, :, None] + on_tokens[1][:, None], lengths)


def _as_tree(sentence: Any) -> Tree:
    if isinstance(sentence, Tree):
        return sentence
    table = Columns.of([sentence], 2)
    words, tags = table.fields or ((), ())
    return Tree(list(words), list(tags), [])


def _table(trees: Sequence[Tree]) -> Columns:
    for number, tree in enumerate(trees):
        if not isinstance(tree, Tree) or len(tree.words) != len(tree.tags):
            raise TypeError(f"tree {number} must be an sp.io.Tree with a tag for each word")
    require_parsable(len(tree.words) for tree in trees)
    return Columns.of([list(zip(tree.words, tree.tags, strict=True)) for tree in trees])


def _binarized(tree: Tree, number: int) -> Iterator[tuple[int, int, str]]:
    """The 2n - 1 spans. Children are joined from the right, under spans that are no phrase."""
    size = len(tree.words)
    chains: dict[tuple[int, int], list[str]] = {(n, n): [] for n in range(size)}
    chains |= {(0, size - 1): []} if size else {}
    for first, last, label in tree.brackets:
        if not 0 <= first <= last < size or not label or set(label) & set("() "):
            raise ValueError(f"tree {number}: {(first, last, label)} is no phrase of its words")
        chains.setdefault((first, last), []).append(label)
    above: list[tuple[int, int]] = []
    for first, last in sorted(chains, key=lambda span: (span[0], -span[1])):
        while above and above[-1][1] < first:
            above.pop()
        if above and last > above[-1][1]:
            raise ValueError(f"tree {number}: phrases {above[-1]} and {(first, last)} cross")
        if above and above[-1][0] < first and last < above[-1][1]:
            yield first, above[-1][1], _NO_PHRASE
        yield first, last, " ".join(chains[first, last]) or _NO_PHRASE
        above.append((first, last))
