"""L-BFGS's estimate of the inverse Hessian, on flat vectors.

The two-loop recursion runs on inner products kept from earlier steps, so applying the estimate
reads the history twice, in two matrix products (Chen, Wang and Zhou, 2014).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Curvature(NamedTuple):
    """A ring of pairs: a step s, and the change y in the gradient. One slot is always spare."""

    pairs: Array  # [slots, 2, n]
    products: Array  # [slots, 2, slots]: s[i].y[j] and y[i].y[j], for j no older than i
    spare: Array  # the slot that the next pair is written to
    size: Array  # how many slots before it are in use
    scale: Array  # the multiple of the identity that the pairs correct


def empty(memory: int, like: Array) -> Curvature:
    """No knowledge yet."""
    slots = memory + 1
    return Curvature(
        jnp.zeros((slots, 2, like.size), like.dtype),
        jnp.zeros((slots, 2, slots), like.dtype),
        jnp.zeros((), jnp.int32),
        jnp.zeros((), jnp.int32),
        jnp.ones((), like.dtype),
    )


def learn_and_apply(
    known: Curvature, step: Array, change: Array, wanted: Array, gradient: Array
) -> tuple[Curvature, Array]:
    """Adds the pair if `wanted` and it curves upwards, then multiplies `gradient`."""
    slots, spare = len(known.pairs), known.spare
    pairs = known.pairs.at[spare].set(jnp.where(wanted, jnp.stack([step, change]), 0))
    with_change, with_gradient = _inner_products(pairs, change, gradient)
    curve, change_norm = with_change[spare]
    keep = wanted & (curve > 0) & (change_norm > 0)
    # A step that found no upward curve was too short to see one.
    fallback = known.scale * jnp.where(wanted, 2, 1)
    known = Curvature(
        pairs,
        known.products.at[:, :, spare].set(with_change).at[spare, 1].set(with_change[:, 1]),
        (spare + keep) % slots,
        jnp.minimum(known.size + keep, slots - 1),
        jnp.where(keep, curve / change_norm, fallback),
    )
    coefficients = _two_loops(known, with_gradient).reshape(-1)
    correction = jnp.dot(coefficients, pairs.reshape(2 * slots, -1), precision="highest")
    return known, known.scale * gradient + correction


def _inner_products(pairs: Array, *vectors: Array) -> list[Array]:
    rows = pairs.reshape(2 * len(pairs), -1)
    return [jnp.dot(rows, vector, precision="highest").reshape(-1, 2) for vector in vectors]


def _two_loops(known: Curvature, with_gradient: Array) -> Array:
    """[slots, 2] coefficients of the pairs in the product with the gradient."""
    slots = len(known.pairs)
    in_use = (known.spare - 1 - jnp.arange(slots)) % slots < known.size
    s_y, y_y = (jnp.where(in_use, known.products[:, side], 0) for side in (0, 1))

    def newest_first(age: Array, alpha: Array) -> Array:
        i = (known.spare - 1 - age) % slots
        return alpha.at[i].set((with_gradient[i, 0] - (s_y[i] * alpha).sum()) / s_y[i, i])

    zeros = jnp.zeros(slots, s_y.dtype)
    alpha = lax.fori_loop(0, known.size, newest_first, zeros)
    along_y = known.scale * (with_gradient[:, 1] - (y_y * alpha).sum(1))

    def oldest_first(rank: Array, beta: Array) -> Array:
        i = (known.spare - known.size + rank) % slots
        older = jnp.where(in_use, s_y[:, i], 0)
        return beta.at[i].set(alpha[i] - (along_y[i] + (older * beta).sum()) / s_y[i, i])

    beta = lax.fori_loop(0, known.size, oldest_first, zeros)
    return jnp.stack([beta, -known.scale * alpha], 1)
