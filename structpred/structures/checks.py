"""Special labels, and the checks of user input that every structure makes."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

UNKNOWN = -1
"""A label that was not observed."""

ABSENT = -2
"""The label of padding, and of every position of an output that does not exist."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """`jax.jit` that keeps the signature. Without it each eager query would compile anew."""
    return cast(_Function, jax.jit(function))


def is_traced(*values: Any) -> bool:
    """Whether any of the values is unavailable until the program runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_array(values: ArrayLike) -> Array | np.ndarray:
    """Leaves host data on the host, where it can be checked even while a function is traced."""
    if isinstance(values, jax.Array):
        return values
    return jnp.asarray(values) if is_traced(values) else np.asarray(values)


def as_integers(values: ArrayLike, name: str) -> Array | np.ndarray:
    """Refuses floats and booleans, which are more often a mix-up than labels or lengths."""
    array = as_array(values)
    if not jnp.issubdtype(array.dtype, jnp.integer) and array.size:
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    return array


def as_booleans(values: ArrayLike, name: str) -> Array:
    """Accepts 0 and 1 in any dtype, and refuses an additive mask, which would read backwards."""
    array = as_array(values)
    if array.dtype != bool and not is_traced(array) and not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only booleans, or 0 and 1")
    return jnp.asarray(array, bool)


def require_broadcast(name: str, shape: tuple[int, ...], target: tuple[int, ...]) -> None:
    """Raises unless an array of `shape` broadcasts to `target`."""
    trailing = zip(shape[::-1], target[::-1], strict=False)
    if len(shape) > len(target) or any(size not in (1, wanted) for size, wanted in trailing):
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to {target}")


def refuse_labels(labels: np.ndarray, wrong: np.ndarray, count: int) -> None:
    """Raises for the first label marked `wrong`."""
    if not wrong.any():
        return
    index = tuple(int(i) for i in np.argwhere(wrong)[0])
    label = np.broadcast_to(labels, wrong.shape)[index]
    if label == UNKNOWN:
        raise ValueError(
            f"the label at {list(index)} is UNKNOWN, which this query cannot sum over; "
            "use `given` or `losses.conditional_likelihood`"
        )
    raise ValueError(f"label {label} at {list(index)} is outside 0..{count - 1}")


def poison_unless_boolean(values: Array, *flags: Any) -> Array:
    """The check of `as_booleans`, for flags that are traced."""
    for array in (jnp.asarray(each) for each in flags if is_traced(each)):
        if array.dtype != bool:
            values = poison(values, jnp.any((array != 0) & (array != 1)))
    return values


def poison(values: Array, wrong: Array) -> Array:
    """Makes values, and their gradients, NaN: the only error that a traced program can give."""
    return values * jnp.where(wrong, jnp.nan, 1).astype(values.dtype)
