"""What is observed at each token of a corpus, before any of it is given weights."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import numpy as np


@dataclasses.dataclass(frozen=True)
class Attributes:
    """Sparse named attributes, in compressed rows, and dense blocks, for N tokens.

    Attributes:
      names: the distinct attributes.
      offsets: [N + 1]: token n has entries `offsets[n]` to `offsets[n + 1]`.
      ids: each entry's place in `names`.
      values: each entry's value, or None if all are 1.
      dense: [N, D] arrays by name.
    """

    names: list[str]
    offsets: np.ndarray
    ids: np.ndarray
    values: np.ndarray | None = None
    dense: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def empty(cls, tokens: int) -> "Attributes":
        """Nothing at any token."""
        return cls([], np.zeros(tokens + 1, np.int64), np.zeros(0, np.int32))

    def per_entry(self, per_token: np.ndarray) -> np.ndarray:
        """Repeats each token's value for each of its entries."""
        return np.repeat(per_token, np.diff(self.offsets))


@dataclasses.dataclass(frozen=True)
class Features:
    """The attributes of a corpus, whose tokens are numbered through all its sequences.

    Attributes:
      lengths: of the sequences.
      unary: get a weight for each label.
      pair: get a weight for each previous label and label. They do not fire on a first token.
      transitions: which label pairs get a weight that does not depend on the input: all, none,
        or as the `pairs` option says for the other weights.
    """

    lengths: np.ndarray
    unary: Attributes
    pair: Attributes
    transitions: Literal["all", "none", "as_pairs"] = "as_pairs"

    @property
    def is_first(self) -> np.ndarray:
        """[N]: whether each token starts its sequence."""
        first = np.zeros(int(self.lengths.sum()), bool)
        first[(np.cumsum(self.lengths) - self.lengths)[self.lengths > 0]] = True
        return first


Extractor = Callable[[Any], Features]
"""Turns a list of sequences into their features."""
