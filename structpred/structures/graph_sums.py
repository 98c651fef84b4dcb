"""Queries that follow from log Z, or from any estimate of it whose gradient is the marginals."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from structpred.inference import numerics
from structpred.inference.graph.factors import Factors
from structpred.structures.checks import compiled, poison
from structpred.structures.graph_arrays import GraphArrays

Total = Callable[[Factors], Array]
"""A `jax.tree_util.Partial`: from a batch of centered factors to the log Z of each."""


@compiled
def log_partition(total: Total, graph: GraphArrays) -> Array:
    """[...]."""
    centered, offset = graph.centered()
    return total(centered.factors()) + offset


def _gradient(function: Callable[..., Array], point: list[Array]) -> list[Array]:
    """Of each example's value, whose axes lead those of the point. NaN where the value is."""
    values, transpose = jax.vjp(function, point)
    is_nan = jnp.isnan(values)
    (gradient,) = transpose(jnp.ones_like(values))
    return [poison(each, is_nan[(..., *[None] * (each.ndim - is_nan.ndim))]) for each in gradient]


@compiled
def marginals(total: Total, graph: GraphArrays) -> Array:
    """[..., V, L]."""
    factors = graph.centered()[0].factors()
    (found,) = _gradient(lambda point: total(factors._replace(unary=point[0])), [factors.unary])
    return jnp.where(graph.cardinalities[..., None] != 0, found, 0)


@compiled
def part_marginals(total: Total, graph: GraphArrays) -> list[Array]:
    """For each group, [..., F, L1..Lk]."""
    centered, batch = graph.centered()[0], graph.batch_shape
    zeros = [
        jnp.zeros((*batch, variables.shape[-2], *scores.shape[len(batch) + 1 :]), scores.dtype)
        for variables, scores, _ in graph.parts
    ]
    return _gradient(lambda point: total(centered.with_scores(jnp.add, point).factors()), zeros)


def expectation(total: Total, factors: Factors, values: Factors) -> tuple[Array, Array]:
    """log Z, and the expected sum of other, finite scores on the same parts."""

    def tilted(amount: Array) -> Array:
        return total(factors.map(lambda own, other: own + amount * other, values))

    zero = jnp.zeros((), factors.unary.dtype)
    return jax.jvp(tilted, (zero,), (zero + 1,))


@compiled
def entropy(total: Total, graph: GraphArrays) -> Array:
    """[...]."""
    factors = graph.centered()[0].factors()
    log_z, expected = expectation(total, factors, factors.map(numerics.countable))
    return numerics.finite_or_zero(log_z) - expected
