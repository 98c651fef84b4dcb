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


def members(counts: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The numbers of the elements of some runs, among runs of these lengths."""
    owner, nth = expand(counts[runs])
    return offsets_of(counts)[runs][owner] + nth


def split(flat: Any, lengths: np.ndarray) -> list[Any]:
    """Consecutive slices of these lengths."""
    return [flat[start:end] for start, end in itertools.pairwise(offsets_of(lengths).tolist())]


def sorted_set(keys: np.ndarray) -> np.ndarray:
    """`np.unique` of non-negative keys, by sorting, which is several times faster than its hash."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


class KeyTable:
    """A hash table of distinct, non-negative int64 keys, which looks up many at once."""

    def __init__(self, keys: np.ndarray) -> None:
        self._bits = max(4 * len(keys), 2).bit_length()
        # Each key takes the first free slot from its own on. The last slot stays free.
        homes = self._homes(keys)
        order, steps = np.argsort(homes), np.arange(len(keys))
        slots = np.maximum.accumulate(homes[order] - steps) + steps
        size = max(1 << self._bits, int(slots.max(initial=0)) + 1) + 1
        self._keys, self._places = np.full(size, -1, np.int64), np.full(size, -1, np.int32)
        self._keys[slots], self._places[slots] = keys[order], order

    def _homes(self, keys: np.ndarray) -> np.ndarray:
        mixed = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # 2^64 / the golden ratio
        return (mixed >> np.uint64(64 - self._bits)).view(np.int64)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key among those given, or -1."""
        slots = self._homes(keys)
        held = self._keys[slots]
        waiting = np.flatnonzero((held != keys) & (held >= 0))
        while waiting.size:
            slots[waiting] += 1
            held = self._keys[slots[waiting]]
            waiting = waiting[(held != keys[waiting]) & (held >= 0)]
        return self._places[slots]
