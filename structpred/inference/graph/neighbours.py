"""Finds sets of variables that share no part, and so can be updated together."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from structpred.inference.graph.factors import Factors

LAST = 2**31 - 1


def least_nearby(factors: Factors, values: Array) -> Array:
    """For each variable, the least of [V] integers among it and those that share a part with it."""
    result = values
    for group in factors.groups:
        least = jnp.where(group.present, values[group.variables].min(1), LAST)
        result = result.at[group.variables].min(least[:, None])
    return result


def touches(factors: Factors, chosen: Array) -> Array:
    """[V]: the chosen variables and their neighbours."""
    return least_nearby(factors, (~chosen).astype(jnp.int32)) == 0


def apart(factors: Factors, eligible: Array, favoured: Array | bool = True) -> Array:
    """[V]: some eligible variables, of which no two share a part (Luby, 1986)."""
    # Multiples of the golden ratio: all different, and with no long rising runs.
    scattered = jnp.arange(len(eligible), dtype=jnp.uint32) * jnp.uint32(2654435761) % 2**30
    priority = scattered.astype(jnp.int32) - jnp.where(favoured, jnp.int32(2**30), 0)
    return eligible & (least_nearby(factors, jnp.where(eligible, priority, LAST)) == priority)


class Colouring(NamedTuple):
    """Variables of one colour share no part."""

    colours: Array  # [V]
    used: Array  # how many colours

    def sweep(self, update: Callable[[Any, Array, Array], Any], state: Any) -> Any:
        """Calls `update(state, colour, has_colour)` for each colour in turn."""
        return lax.fori_loop(0, self.used, lambda c, s: update(s, c, self.colours == c), state)


def most_colours(factors: Factors) -> int:
    """A bound on `colouring(factors).used`: every two of its colours meet in some part."""
    pairs = sum(len(g.present) * math.comb(len(g.sizes), 2) for g in factors.groups)
    return min(len(factors.unary), math.isqrt(2 * pairs) + 1)


def colouring(factors: Factors) -> Colouring:
    """Gives each colour to as many variables as it can. Grids and chains get two."""
    variables = jnp.arange(len(factors.unary), dtype=jnp.int32)
    parents = least_nearby(factors, variables)

    def jump(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ancestors, is_odd = state
        return ancestors[ancestors], is_odd ^ is_odd[ancestors]

    _, is_odd = lax.fori_loop(0, len(parents).bit_length(), jump, (parents, parents != variables))

    def extend(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        colours, colour, eligible = state
        chosen = apart(factors, eligible, ~is_odd)
        colours = jnp.where(chosen, colour, colours)
        eligible &= ~touches(factors, chosen)
        is_full = ~eligible.any()
        return colours, colour + is_full, jnp.where(is_full, colours < 0, eligible)

    start = jnp.full_like(variables, -1), jnp.int32(0), jnp.ones(len(variables), bool)
    return Colouring(*lax.while_loop(lambda state: state[2].any(), extend, start)[:2])
