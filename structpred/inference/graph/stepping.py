"""A scan whose steps each read and write a few entries of a large array."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def scan_in_place(
    read: Callable[[Any, Any], Any],
    step: Callable[[Any, Any, Any], tuple[Any, Any]],
    store: Any,
    places: Any,
    inputs: Any,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Scans `step(store, read(store, place), input) -> store, output`; the step only writes.

    Each read is made at the end of the step before. XLA in JAX 0.10 copies the whole store at
    every step that reads it before writing to it, which makes the scan quadratic.
    """
    first = jax.tree.map(lambda each: each[-1 if reverse else 0], places)
    upcoming = jax.tree.map(lambda each: jnp.roll(each, 1 if reverse else -1, 0), places)

    def body(state: tuple, current: tuple) -> tuple[tuple, Any]:
        store, output = step(state[0], state[1], current[1])
        return (store, read(store, current[0])), output

    state, outputs = lax.scan(
        body, (store, read(store, first)), (upcoming, inputs), reverse=reverse
    )
    return state[0], outputs
