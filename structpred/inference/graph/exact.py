"""Exact queries, by whichever of the two engines a graph needs: a plan of None means a forest."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from structpred.inference import numerics
from structpred.inference.graph import forest, junction_tree
from structpred.inference.graph.factors import Factors, held_to, per_example
from structpred.inference.graph.junction_plan import Plan


def with_sweeps(query: Callable[..., Any], plan: Plan | None, rank: int, *arguments: Any) -> Any:
    """`per_example`, with a function `(factors, maximize) -> Sweep` as the first argument."""
    own_plans = None
    if plan is not None and plan.rank:
        own_plans = jax.tree.map(lambda x: x[(None,) * (rank - plan.rank)], plan)

    def run(own: Plan | None, *arguments: Any) -> Any:
        def sweep(factors: Factors, maximize: bool) -> forest.Sweep:
            if plan is None:
                return forest.sweep(factors, maximize)
            return junction_tree.sweep(own or plan, factors, maximize)

        return query(sweep, *arguments)

    return per_example(run, rank, own_plans, *arguments)


def totals(
    build: Callable[..., Factors],
    plan: Plan | None,
    rank: int,
    *arguments: Any,
    maximize: bool = False,
) -> Array:
    """For a batch: log Z, or the best score, of the factors that `build` makes of each example."""
    if plan is None or plan.rank:
        total = with_sweeps(
            lambda sweep, *each: sweep(build(*each), maximize).total, plan, rank, *arguments
        )
    else:
        # With the examples as the last axis, each read of a shared plan moves a whole row.
        given = per_example(
            lambda *each: junction_tree.given_tables(plan, build(*each)), rank, *arguments
        )
        *batch, entries = given.shape
        lanes = given.reshape(-1) if math.prod(batch) == 1 else given.reshape(-1, entries).T
        total = junction_tree.eliminate(plan, lanes, maximize)[0].reshape(batch)
    return numerics.settled(total)


def top_k(sweep: forest.Sweep, unary: Array, k: int) -> tuple[Array, Array]:
    """The k best labellings and their scores, from one sweep of maxima (Lawler, 1972).

    Any other output first departs from one already found at some variable. The best to do so
    loses just what that label loses there, which the trace of the found one has shown.
    """
    count, labels = unary.shape
    depth = jnp.zeros(count, jnp.int32).at[sweep.order].set(jnp.arange(count, dtype=jnp.int32))

    def find(state: tuple, number: Array) -> tuple[tuple, Array]:
        held, total, outputs, rivals = state
        y, scores = sweep.trace(held_to(held, unary))
        loss = jnp.take_along_axis(scores, y[:, None], 1) - scores
        is_open = (held[:, None] < 0) & (jnp.arange(labels) != y[:, None]) & (total > -jnp.inf)
        rivals = rivals.at[number].set(jnp.where(is_open, total - loss, -jnp.inf))
        outputs = outputs.at[number].set(y)
        best = source, variable, label = jnp.unravel_index(jnp.argmax(rivals), rivals.shape)
        held = jnp.where(depth < depth[variable], outputs[source], -1)
        held = held.at[variable].set(label.astype(held.dtype))
        return (held, rivals[best], outputs, rivals.at[best].set(-jnp.inf)), total

    outputs = jnp.full((k, count), -1, jnp.int32)
    rivals = jnp.full((k, count, labels), -jnp.inf, unary.dtype)
    state, scores = lax.scan(find, (outputs[0], sweep.total, outputs, rivals), jnp.arange(k))
    return state[2], scores
