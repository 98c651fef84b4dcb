"""Iteration to a fixed point, and the derivatives of what is found there."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Outcome(NamedTuple):
    """Where an iteration stopped."""

    state: Any
    residual: Array
    iterations: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def iterate(
    step: Callable[..., tuple[Any, Array]], limit: int, tolerance: float, model: Any, state: Any
) -> Outcome:
    """Repeats `step(model, state, differentiating) -> state, residual` until that is small."""

    def unfinished(outcome: Outcome) -> Array:
        return (outcome.iterations < limit) & (outcome.residual >= tolerance)

    def advance(outcome: Outcome) -> Outcome:
        return Outcome(*step(model, outcome.state, False), outcome.iterations + 1)

    dtype = jax.tree.leaves(model)[0].dtype
    return lax.while_loop(unfinished, advance, Outcome(state, dtype.type(jnp.inf), jnp.int32(0)))


@iterate.defjvp
def _iterate_jvp(
    step: Any, limit: int, tolerance: float, primals: tuple, tangents: tuple
) -> tuple[Outcome, Outcome]:
    """Runs every round: a state that starts at its fixed point stops at once, its tangent not."""

    def unrolled(model: Any, state: Any) -> Outcome:
        advance = jax.checkpoint(lambda state, _: (step(model, state, True)[0], None))
        state = lax.scan(advance, state, length=limit)[0]
        return outcome._replace(state=state, residual=lax.stop_gradient(outcome.residual))

    outcome = iterate(step, limit, tolerance, *primals)
    return outcome, jax.jvp(unrolled, primals, tangents)[1]


def stationary(function: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    """Marks `function(model, state)` as flat in the state, as a free energy is at a fixed point.

    Its gradient then needs no pass back through the iteration; higher derivatives still take one.
    """
    marked = jax.custom_jvp(function)

    @marked.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        model, state = primals
        tangent = jax.jvp(lambda model: function(model, state), (model,), tangents[:1])[1]
        return marked(model, state), tangent

    return marked
