"""NumPy idioms for ragged and integer-coded data."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

_Item = TypeVar("_Item", bound=Hashable)


def intern(items: Sequence[_Item]) -> tuple[list[_Item], np.ndarray]:
    """The distinct items in order of appearance, and the number of each item among them."""
    numbers = dict(zip(dict.fromkeys(items), itertools.count()))
    return list(numbers), np.fromiter(map(numbers.__getitem__, items), np.int32, len(items))


def distinct(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(keys, return_inverse=True)` for keys below `bound`; no sort if that is low."""
    if bound > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    seen = np.zeros(bound, bool)
    seen[keys] = True
    values = np.flatnonzero(seen)
    numbers = np.empty(bound, np.int32)
    numbers[values] = np.arange(len(values))
    return values, numbers[keys]


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each run starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths, the run of each element and its place in the run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - offsets_of(counts)[run]


def split(flat: Any, lengths: np.ndarray) -> list[Any]:
    """Consecutive slices of these lengths."""
    return [flat[start:end] for start, end in itertools.pairwise(offsets_of(lengths).tolist())]


def sorted_set(keys: np.ndarray) -> np.ndarray:
    """`np.unique` of non-negative keys, by sorting, which is several times faster than its hash."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]
