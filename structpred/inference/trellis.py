"""The form in which every chain recursion takes its scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Trellis(NamedTuple):
    """B lanes of T positions with L labels. A lane holds any number of chains, end to end.

    There is no padding: a caller pads with chains of one position and ignores their results.
    Lanes are the last axis, which is the one that CPUs vectorise.
    """

    unary: Array  # [T, L, B]
    transition: Array  # [T or 1, L, L, B or 1]: entering position t, from label i to label j
    first: Array  # [T, 1, B] booleans: a chain starts here, so the transition is not used

    @property
    def last(self) -> Array:
        """Where a chain ends."""
        return following(self.first)

    def reversed(self) -> "Trellis":
        """The same chains read from right to left."""
        transition = following(self.transition)[::-1].swapaxes(1, 2)
        return Trellis(self.unary[::-1], transition, self.last[::-1])


def preceding(values: Array) -> Array:
    """At position t, the value of t - 1. What wraps around lands on the start of a chain."""
    return jnp.roll(values, 1, axis=0)


def following(values: Array) -> Array:
    """At position t, the value of t + 1. What wraps around lands on the end of a chain."""
    return jnp.roll(values, -1, axis=0)


def scan(
    step: Callable[..., tuple[Any, Any]],
    carry: Any,
    tables: Any,
    *per_position: Array,
    reverse: bool = False,
) -> Any:
    """Stacks the outputs of `step(carry, table, *values)` without expanding a shared table."""
    shared = jax.tree.leaves(tables)[0].shape[0] == 1
    common = jax.tree.map(lambda table: table[0], tables) if shared else None

    def body(carry: Any, inputs: Any) -> tuple[Any, Any]:
        table, values = inputs
        return step(carry, common if shared else table, *values)

    # An accelerator pays for each trip round a loop; a CPU would only compile for longer.
    unroll = 1 if jax.default_backend() == "cpu" else 4
    inputs = None if shared else tables, per_position
    return lax.scan(body, carry, inputs, reverse=reverse, unroll=unroll)[1]


def push(tables: Array, vectors: Array) -> Array:
    """Sums `vectors[i] * tables[i, j]` over i, for one position or for all of them."""
    return _contract(tables, vectors, "i", "j")


def pull(tables: Array, vectors: Array) -> Array:
    """Sums `tables[i, j] * vectors[j]` over j, for one position or for all of them."""
    return _contract(tables, vectors, "j", "i")


def _contract(tables: Array, vectors: Array, summed: str, kept: str) -> Array:
    if tables.shape[-1] != 1:
        if summed == "i":
            return (tables * vectors[..., :, None, :]).sum(-3)
        return (tables * vectors[..., None, :, :]).sum(-2)
    # GPUs would otherwise round the factors to 10 bits.
    return jnp.einsum(
        f"...ij,...{summed}b->...{kept}b", tables[..., 0], vectors, precision="highest"
    )


def rows_at(transition: Array, labels: Array) -> Array:
    """`transition[t, labels[t, b], :, b]` as [T, L, B]."""
    positions, lanes = _table_index(transition)
    return transition[positions, labels, :, lanes].swapaxes(1, 2)


def entries_at(transition: Array, sources: Array, targets: Array) -> Array:
    """`transition[t, sources[t, b], targets[t, b], b]` as [T, B]."""
    positions, lanes = _table_index(transition)
    return transition[positions, sources, targets, lanes]


def _table_index(transition: Array) -> tuple[Array, Array]:
    return jnp.arange(transition.shape[0])[:, None], jnp.arange(transition.shape[-1])[None, :]
