"""L-BFGS's estimate of the inverse Hessian.

The two-loop recursion runs on inner products kept from earlier steps, so applying the estimate
takes three matrix-vector products with the history (Chen, Wang and Zhou, 2014).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from structpred.optim.l1 import PyTree


class Curvature(NamedTuple):
    """A ring of pairs: a step s, and the change y in the gradient. One slot is always spare."""

    pairs: PyTree  # for each parameter, [2 * slots, n]: rows s and y alternate
    products: Array  # [slots, 2, slots]: s[i].y[j] and y[i].y[j], for j no older than i
    spare: Array  # the slot that the next pair is written to
    size: Array  # how many slots before it are in use
    scale: Array  # the multiple of the identity that the pairs correct


def empty(memory: int, params: PyTree, dtype: jnp.dtype) -> Curvature:
    """No knowledge yet."""
    slots = memory + 1
    return Curvature(
        jax.tree.map(lambda leaf: jnp.zeros((2 * slots, jnp.size(leaf)), dtype), params),
        jnp.zeros((slots, 2, slots), dtype),
        jnp.zeros((), jnp.int32),
        jnp.zeros((), jnp.int32),
        jnp.ones((), dtype),
    )


def learn_and_apply(
    known: Curvature, step: PyTree, change: PyTree, wanted: Array, gradient: PyTree
) -> tuple[Curvature, PyTree]:
    """Adds the pair if `wanted` and it curves upwards, then multiplies `gradient`."""
    slots, spare = len(known.products), known.spare

    def write(rows: Array, *pair: Array) -> Array:
        for side, vector in enumerate(pair):
            row = jnp.where(wanted, vector, 0).reshape(1, -1)
            rows = lax.dynamic_update_slice_in_dim(rows, row, 2 * spare + side, 0)
        return rows

    pairs = jax.tree.map(write, known.pairs, step, change)
    with_change = _inner_products(pairs, change)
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
    coefficients = _two_loops(known, _inner_products(pairs, gradient)).reshape(-1)

    def apply(rows: Array, leaf: Array) -> Array:
        correction = jnp.dot(coefficients, rows, precision="highest")
        return known.scale * leaf + correction.reshape(leaf.shape)

    return known, jax.tree.map(apply, pairs, gradient)


def _inner_products(pairs: PyTree, vector: PyTree) -> Array:
    """[slots, 2]: with each s and each y."""
    parts = jax.tree.map(
        lambda rows, v: jnp.dot(rows, v.ravel(), precision="highest"), pairs, vector
    )
    return jax.tree.reduce(jnp.add, parts).reshape(-1, 2)


def _two_loops(known: Curvature, with_gradient: Array) -> Array:
    """[slots, 2] coefficients of the pairs in the product with the gradient."""
    slots = len(known.products)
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
