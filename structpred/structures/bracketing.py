"""What binary trees over spans share. An output is a label, or `ABSENT`, for each [first, last]."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from structpred.inference import numerics
from structpred.structures import checks
from structpred.structures.checks import ABSENT, UNKNOWN, compiled
from structpred.structures.sized import SizedStructure


class Bracketing(SizedStructure):
    """A binary tree of labelled spans."""

    @property
    def mask(self) -> Array:
        """[..., T, T]: the spans of each sentence."""
        first, last = jnp.ogrid[: self._size, : self._size]
        return (first <= last) & (last < self.lengths[..., None, None])

    def given(self, y: ArrayLike) -> Self:
        """Holds the labelled spans of `y` and forbids the `ABSENT`; `UNKNOWN` ones stay free."""
        return self._given(self._labels(y, UNKNOWN, leading_axes=False))

    @compiled
    def _given(self, y: Array) -> Self:
        allowed = (y[..., None] == UNKNOWN) | (y[..., None] == jnp.arange(self._table.shape[-1]))
        allowed &= ~crossing(self.mask & (y >= 0))[..., None]
        wrong = self._is_wrong(y, UNKNOWN)[..., None]
        return self._with_table(
            checks.poison(jnp.where(allowed | wrong, self._table, -jnp.inf), wrong)
        )

    def _is_tree(self, y: Array) -> Array:
        used = self.mask & (y != ABSENT)
        is_full = used.sum((-2, -1)) == jnp.maximum(2 * self.lengths - 1, 0)
        return is_full & ~(used & crossing(used)).any((-2, -1))

    def _span_shifts(self, peaks: Array) -> tuple[Array, Array]:
        """Constants to take from [..., T, T] best scores, and what they take from every tree.

        A tree has every word, and n - 1 wider spans. For those the constant is a median, which
        neither one huge score nor a mask can move.
        """
        is_word = jnp.eye(self._size, dtype=bool)
        words = numerics.finite_or_zero(jnp.diagonal(peaks, 0, -2, -1))
        by_start = jnp.sort(jnp.where(is_word, -jnp.inf, peaks).max(-1), descending=True)
        middle = (by_start > -(jnp.finfo(peaks.dtype).eps ** -0.5)).sum(-1, keepdims=True) // 2
        # With no ordinary score, all are masks or all are low, and the best stands for them.
        wider = numerics.finite_or_zero(jnp.take_along_axis(by_start, middle, -1))
        shifts = jnp.where(is_word, words[..., None], wider[..., None])
        return shifts, words.sum(-1) + jnp.maximum(self.lengths - 1, 0) * wider[..., 0]


def widest(used: Array) -> tuple[Array, Array]:
    """[..., T] each: the first word of the widest span to end at t, and the last to start there."""
    position = jnp.arange(used.shape[-1])
    firsts = jnp.where(used, position[:, None], position).min(-2)
    return firsts, jnp.where(used, position, position[:, None]).max(-1)


def crossing(used: Array) -> Array:
    """[..., T, T]: the spans that overlap a used one, with neither inside the other."""
    size = used.shape[-1]
    first, last = jnp.ogrid[:size, :size]
    firsts, lasts = widest(used)
    # A span may not run past the end of one that began before it, nor the mirror image.
    latest = jnp.where((last >= first) & (firsts[..., None, :] < first), last, size).min(-1)
    earliest = jnp.where((first <= last) & (lasts[..., None] > last), first, -1).max(-2)
    return (last > latest[..., None]) | (first < earliest[..., None, :])
