"""Outputs as series of decisions, read back from a finished chart.

A *trace* takes a bias [D, W], makes D decisions among at most W options each, and returns the
choices [D], the options' scores [D, W] and the output. Each choice is the option with the best
score plus bias. So over a chart of maxima no bias finds the best output, and over a chart of sums
Gumbel noise draws a sample.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from structpred.inference import numerics


class Derivation(NamedTuple):
    """The traces of a batch of B examples."""

    totals: Array  # [B]
    shape: tuple[int, int]  # D and W
    trace: Callable[[Array, Array], tuple[Array, Array, Any]]  # of an example's number and a bias


def decide(options: Array, bias: Array, needed: Any = True) -> tuple[Array, Array]:
    """The choices among [..., n] options, and the options filled up to the bias's width.

    A decision that is not `needed` has one option, so that it leads to no further outputs.
    """
    count = options.shape[-1]
    only_first = jnp.where(jnp.arange(count) == 0, 0, -jnp.inf).astype(options.dtype)
    options = jnp.where(jnp.asarray(needed)[..., None], options, only_first)
    # Large scores would round the noise away.
    choice = jnp.argmax(options - numerics.peak(options, -1) + bias[..., :count], -1)
    padding = [(0, 0)] * (options.ndim - 1) + [(0, bias.shape[-1] - count)]
    return choice.astype(jnp.int32), jnp.pad(options, padding, constant_values=-jnp.inf)


def best(derivation: Derivation) -> Any:
    """[B, ...] outputs, from a chart of maxima."""
    totals, shape, trace = derivation
    bias = jnp.zeros(shape, totals.dtype)
    return jax.vmap(lambda lane: trace(lane, bias)[2])(jnp.arange(len(totals)))


def samples(derivation: Derivation, key: Array, count: int) -> Any:
    """[count, B, ...] outputs, from a chart of sums."""
    totals, shape, trace = derivation

    def draw(key: Array) -> Any:
        noise = jax.random.gumbel(key, (len(totals), *shape), totals.dtype)
        return jax.vmap(trace)(jnp.arange(len(totals)), noise)[2]

    at_once = max(1, 2**20 // max(1, len(totals) * shape[0] * shape[1]))
    keys = jax.random.split(key, count)
    return jax.vmap(draw)(keys) if count <= at_once else lax.map(draw, keys, batch_size=at_once)


def best_k(derivation: Derivation, k: int) -> tuple[Any, Array]:
    """[k, B, ...] outputs and their [k, B] scores, from a chart of maxima."""
    totals, shape, trace = derivation

    def search(lane: Array, total: Array) -> tuple[Any, Array]:
        return top_k(lambda bias: trace(lane, bias), total, jnp.arange(shape[0]), shape[1], k)

    return jax.vmap(search, out_axes=1)(jnp.arange(len(totals)), totals)


def top_k(
    trace: Callable[[Array], tuple[Array, Array, Any]],
    total: Array,
    order: Array,
    width: int,
    k: int,
) -> tuple[Any, Array]:
    """One example's k best outputs and their scores, given the order of its decisions.

    Any other output first departs from one already found at some decision. The best to do so
    loses just what that option loses there, which the trace of the found one has shown
    (Lawler, 1972).
    """
    count, options = len(order), jnp.arange(width)
    depth = jnp.zeros(count, jnp.int32).at[order].set(jnp.arange(count, dtype=jnp.int32))

    def find(state: tuple, number: Array) -> tuple[tuple, tuple]:
        held, total, found, rivals = state
        is_free = held[:, None] < 0
        bias = jnp.where(is_free | (held[:, None] == options), 0, -jnp.inf).astype(total.dtype)
        choices, scores, output = trace(bias)
        loss = jnp.take_along_axis(scores, choices[:, None], 1) - scores
        is_open = is_free & (options != choices[:, None]) & (total > -jnp.inf)
        rivals = rivals.at[number].set(jnp.where(is_open, total - loss, -jnp.inf))
        found = found.at[number].set(choices)
        next_best = source, decision, option = jnp.unravel_index(jnp.argmax(rivals), rivals.shape)
        held = jnp.where(depth < depth[decision], found[source], -1)
        held = held.at[decision].set(option.astype(held.dtype))
        state = held, rivals[next_best], found, rivals.at[next_best].set(-jnp.inf)
        return state, (output, total)

    found = jnp.full((k, count), -1, jnp.int32)
    rivals = jnp.full((k, count, width), -jnp.inf, total.dtype)
    return lax.scan(find, (found[0], total, found, rivals), jnp.arange(k))[1]
