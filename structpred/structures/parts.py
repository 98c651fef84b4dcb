"""A factor graph's arrays: their checks, and their translation for the graph algorithms."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structpred.inference import numerics
from structpred.inference.graph.factors import Factors, Group, per_example
from structpred.inference.graph.skeleton import Skeleton, flatten
from structpred.structures import checks


class Parts(NamedTuple):
    """F parts of an output, over k variables each.

    Attributes:
      variables: [..., F, k] variable numbers.
      scores: [..., F, L1..Lk], a table for each part, or [L1..Lk] for all of them. An axis may be
        longer than its variable has labels; what lies beyond is never read.
      mask: [..., F] booleans, true for the parts that count. A part with an absent variable
        does not count either.
    """

    variables: Any
    scores: Any
    mask: Any = None


class _Inspection(NamedTuple):
    """For each part, [..., F]."""

    counts: Any  # [..., F, k]: how many labels its variables have; 0 unless it counts
    is_out_of_range: Any
    repeats: Any
    is_too_small: Any


def _inspect(parts: Parts, cardinalities: Any) -> _Inspection:
    """On the host or on the device, wherever the arrays are."""
    variables, _, mask = parts
    xp: Any = jnp if checks.is_traced(variables, mask, cardinalities) else np
    *batch, count, arity = variables.shape
    places = [variables[..., place] for place in range(arity)]
    safe = [xp.clip(each, 0, cardinalities.shape[-1] - 1) for each in places]
    counts = [xp.take_along_axis(cardinalities, each, -1) for each in safe]
    nowhere = xp.zeros((*batch, count), bool)
    is_out_of_range = repeats = is_too_small = nowhere
    counted = ~nowhere if mask is None else mask
    for given, clipped in zip(places, safe, strict=True):
        is_out_of_range = is_out_of_range | (counted & (given != clipped))
    for each, size in zip(counts, parts.scores.shape[-arity:], strict=True):
        counted, is_too_small = (
            counted & (each > 0) & ~is_out_of_range,
            is_too_small | (each > size),
        )
    for one, other in itertools.combinations(places, 2):
        repeats = repeats | (counted & (one == other))
    counts = xp.stack([each * (counted & ~repeats) for each in counts], -1)
    return _Inspection(counts, is_out_of_range, repeats, is_too_small & counted)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GraphArrays:
    """Every array has all the batch axes, of size 1 where it is shared.

    A table shared by a group has F = 1. What is not a score stays on the host if it starts there.
    """

    cardinalities: Any  # [..., V]
    allowed: Any  # [..., V or 1, L]
    parts: tuple[Parts, ...]
    zero: Array  # [...]: gives the dtype, and is NaN if a traced argument was wrong
    is_centered: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def checked(cls, cardinalities: Any, groups: Sequence[Parts]) -> Self:
        """From a user's arguments."""
        if isinstance(groups, Parts) or not all(isinstance(each, Parts) for each in groups):
            raise TypeError("parts must be a list of sp.Parts")
        cardinalities = _as_numbers(cardinalities, "cardinalities")
        if not cardinalities.ndim or not cardinalities.shape[-1]:
            raise ValueError(f"cardinalities must be [..., V] with V > 0: {cardinalities.shape}")
        scores = [jnp.asarray(each.scores) for each in groups]
        zero = jnp.zeros((), jnp.result_type(jnp.float32, *scores))
        parts = [
            _checked(Parts(each.variables, table.astype(zero.dtype), each.mask), f"parts[{number}]")
            for number, (each, table) in enumerate(zip(groups, scores, strict=True))
        ]
        shapes = [cardinalities.shape[:-1]]
        for variables, table, mask in parts:
            shapes += [variables.shape[:-2], table.shape[: -1 - variables.shape[-1]]]
            shapes += [] if mask is None else [mask.shape[:-1]]
        try:
            rank = len(np.broadcast_shapes(*shapes))
        except ValueError:
            shown = ", ".join(map(str, dict.fromkeys(filter(None, shapes))))
            raise ValueError(f"the batch axes do not broadcast together: {shown}") from None
        labels = max((n for v, table, _ in parts for n in table.shape[-v.shape[-1] :]), default=1)
        if not checks.is_traced(cardinalities):
            if (cardinalities < 0).any():
                raise ValueError(f"cardinalities cannot be negative: {cardinalities.min()}")
            labels = max(labels, int(cardinalities.max(initial=0)))
        graph = cls(
            _lift(cardinalities, rank + 1),
            np.ones((*[1] * rank, 1, labels), bool),
            tuple(_lift_parts(each, rank) for each in parts),
            _lift(checks.poison_unless_boolean(zero, *(each.mask for each in groups)), rank),
        )
        graph._refuse_faults()
        return graph

    def _refuse_faults(self) -> None:
        for number, parts in enumerate(self.parts):
            if checks.is_traced(parts.variables, parts.mask):
                continue
            is_sized = not checks.is_traced(self.cardinalities)
            found = _inspect(parts, self.cardinalities if is_sized else self._anything())
            sizes = parts.scores.shape[self.rank + 1 :]
            complaints = (
                f"has a variable outside 0..{self.num_variables - 1}; mask it if it is padding",
                "has the same variable twice",
                f"has a variable with more labels than its table, of shape {sizes}, has room for",
            )
            for wrong, complaint in zip(found[1 : 3 + is_sized], complaints, strict=False):
                if wrong.any():
                    index = np.argwhere(wrong)[0].tolist()
                    scopes = np.broadcast_to(parts.variables, (*wrong.shape, len(sizes)))
                    raise ValueError(
                        f"parts[{number}]: the part at {index}, over variables "
                        f"{scopes[*index].tolist()}, {complaint}"
                    )

    def _anything(self) -> np.ndarray:
        """Cardinalities that bound any that are traced."""
        return np.full((*[1] * self.rank, self.num_variables), self.num_labels, np.int32)

    @property
    def rank(self) -> int:
        """The number of batch axes."""
        return self.zero.ndim

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """What the batch axes broadcast to."""
        return np.broadcast_shapes(*(leaf.shape[: self.rank] for leaf in jax.tree.leaves(self)))

    @property
    def num_variables(self) -> int:
        """V."""
        return self.cardinalities.shape[-1]

    @property
    def num_labels(self) -> int:
        """L."""
        return self.allowed.shape[-1]

    def replace(self, **changes: Any) -> Self:
        """A copy with other fields."""
        return dataclasses.replace(self, **changes)

    def with_scores(self, function: Callable[..., Array], *others: Sequence[Any]) -> Self:
        """Applies a function to each group's scores."""
        scores = map(function, (each.scores for each in self.parts), *others)
        pairs = zip(self.parts, scores, strict=True)
        return self.replace(parts=tuple(each._replace(scores=new) for each, new in pairs))

    def beside(self, values: Any, trailing: int = 1) -> tuple[Self, Any]:
        """This and an array with that many axes after its batch axes, at the same batch rank."""
        rank = max(self.rank, values.ndim - trailing)
        lifted = jax.tree.map(lambda leaf: leaf[(None,) * (rank - self.rank)], self)
        return lifted, _lift(values, rank + trailing)

    def labels(self, y: Any, also: int | None = None) -> Any:
        """Checks shape and, where the values are at hand, range. `also` is a legal special."""
        y, shape = checks.as_integers(y, "labels"), (*self.batch_shape, self.num_variables)
        aligned = zip(y.shape[::-1], shape[::-1], strict=False)
        if y.shape[-1:] != shape[-1:] or any(a != b and 1 not in (a, b) for a, b in aligned):
            raise ValueError(f"labels have shape {y.shape}, but the graph has variables {shape}")
        checks.refuse_labels(y, self.cardinalities, also)
        return (y if checks.is_traced(y) else np.asarray(y)).astype(np.int32)

    def safe_labels(self, y: Array) -> tuple[Array, Array]:
        """Labels that are safe to index with, and whether an example's were out of range."""
        safe = jnp.clip(y, 0, jnp.maximum(self.cardinalities - 1, 0))
        return safe, ((safe != y) & (self.cardinalities > 0)).any(-1)

    def holding(self, y: Any) -> tuple[Self, Array]:
        """`safe_labels`, and this with their batch axes, NaN if they were out of range."""
        graph, y = self.beside(self.labels(y))
        y, is_wrong = graph.safe_labels(y)
        return graph.replace(zero=checks.poison(graph.zero, is_wrong)), y

    @property
    def joining(self) -> list[Parts]:
        """The groups that have parts over two variables or more."""
        return [each for each in self.parts if each.variables.shape[-2] and _arity(each) > 1]

    def matches(self, other: "GraphArrays") -> bool:
        """Whether the two join the same variables in the same way, as far as can be seen here."""

        def shapes(graph: GraphArrays) -> list[Any]:
            tables = [each.scores.shape[graph.rank + 1 :] for each in graph.joining]
            counts = [each.variables.shape[-2] for each in graph.joining]
            return [graph.rank, graph.num_variables, graph.num_labels, tables, counts]

        def topology(graph: GraphArrays) -> list[Any]:
            counts = (_inspect(each, graph.cardinalities).counts for each in graph.joining)
            pairs = zip(graph.joining, counts, strict=True)
            return [graph.cardinalities, *((each.variables + 1) * (n > 0) for each, n in pairs)]

        if shapes(self) != shapes(other):
            return False
        pairs = zip(topology(self), topology(other), strict=True)
        return all(checks.is_traced(pair) or np.all(np.equal(*pair)) for pair in pairs)

    def must_have_cycle(self) -> bool:
        """Whether the parts are too many for a forest, whichever variables they join."""
        if checks.is_traced(self.cardinalities) or not np.all(self.cardinalities):
            return False
        unmasked = (each.variables.shape[-2:] for each in self.joining if each.mask is None)
        return sum(count * (arity - 1) for count, arity in unmasked) >= self.num_variables

    def skeleton(self) -> Skeleton | None:
        """None if the variables of some part are traced. Other traced arrays count as full."""
        joining = self.joining
        if checks.is_traced([each.variables for each in joining]):
            return None
        sizes = _on_host(self.cardinalities, self._anything())
        allowed = _on_host(self.allowed, np.ones((1, self.num_labels), bool))
        scopes = []
        for variables, scores, mask in joining:
            known = Parts(np.asarray(variables), scores, _on_host(mask, None))
            scopes.append(np.where(_inspect(known, sizes).counts > 0, known.variables, -1))
        is_held = (allowed & (np.arange(self.num_labels) < sizes[..., None])).sum(-1) <= 1
        batch = np.broadcast_shapes(is_held.shape[:-1], *(each.shape[:-2] for each in scopes))

        return Skeleton(
            () if math.prod(batch) == 1 else batch,
            flatten(np.maximum(sizes, 1), batch, 1),
            flatten(is_held, batch, 1),
            tuple(flatten(each, batch, 2) for each in scopes),
            tuple(each.scores.shape[self.rank + 1 :] for each in joining),
            self.num_labels,
        )

    def _group(self, parts: Parts) -> tuple[Group, Array, Array]:
        """The parts free of padding, the peak of each table, and whether an example is faulty."""
        counts, *faults = _inspect(parts, self.cardinalities)
        shared = tuple(axis for axis in range(self.rank + 1) if parts.scores.shape[axis] == 1)
        limits, axes = jnp.max(counts, shared, keepdims=True, initial=0), range(-_arity(parts), 0)
        is_real = jnp.array(True)
        for axis in axes:
            inside = jnp.arange(parts.scores.shape[axis]) < limits[..., axis, None]
            is_real &= jnp.expand_dims(inside, [other for other in axes if other != axis])
        peak = numerics.peak(jnp.where(is_real, parts.scores, -jnp.inf), tuple(axes))
        variables = jnp.clip(parts.variables, 0, self.num_variables - 1)
        group = Group(
            variables, jnp.where(is_real, parts.scores, 0), jnp.asarray(counts[..., 0] > 0)
        )
        return group, peak, jnp.any(faults[0] | faults[1] | faults[2], -1)

    def groups(self) -> tuple[Array, list[Group]]:
        """[..., V, L]: 0 for an allowed label, else `-inf`; and every group that has parts."""
        sizes = jnp.asarray(self.cardinalities)
        is_wrong = jnp.any((sizes < 0) | (sizes > self.num_labels), -1)
        groups = []
        for parts in self.parts:
            if parts.variables.shape[-2]:
                group, _, is_faulty = self._group(parts)
                groups.append(group)
                is_wrong |= is_faulty
        labels, sizes = jnp.arange(self.num_labels), sizes[..., None]
        allowed = jnp.where(sizes > 0, self.allowed & (labels < sizes), labels == 0)
        flag = checks.poison(self.zero, is_wrong)[..., None, None]
        return jnp.where(allowed, flag, flag - jnp.inf), groups

    def factors(self) -> Factors:
        """The whole batch, with the parts over one variable added up."""
        unary, groups = self.groups()
        for group in groups:
            if group.variables.shape[-1] == 1:
                unary = per_example(_add_unary, self.rank, unary, group)
        return Factors(unary, tuple(group for group in groups if group.variables.shape[-1] > 1))

    def centered(self) -> tuple[Self, Array]:
        """With each table's best score moved to 0, and what that takes from every output."""
        if self.is_centered:
            return self, self.zero
        found = [self._group(parts)[:2] for parts in self.parts]
        offset = self.zero
        for group, peak in found:
            offset += jnp.where(group.present, peak.reshape(peak.shape[: self.rank + 1]), 0).sum(-1)
        shifted = self.with_scores(jnp.subtract, [peak for _, peak in found])
        return shifted.replace(is_centered=True), offset


def _add_unary(unary: Array, group: Group) -> Array:
    return group.add_to(unary, 0, group.tables)


def _arity(parts: Parts) -> int:
    return parts.variables.shape[-1]


def _on_host(values: Any, otherwise: Any) -> Any:
    return otherwise if values is None or checks.is_traced(values) else np.asarray(values)


def _as_numbers(values: Any, name: str) -> Any:
    array = checks.as_integers(values, name)
    if checks.is_traced(array):
        return array.astype(jnp.int32)
    # Clipped, since a number too large for the cast could wrap round to a valid one.
    return np.clip(array, None, 2**31 - 1).clip(-(2**31)).astype(np.int32)


def _lift(array: Any, ndim: int) -> Any:
    return array[(None,) * (ndim - array.ndim) + (...,)]


def _lift_parts(parts: Parts, rank: int) -> Parts:
    mask = None if parts.mask is None else _lift(parts.mask, rank + 1)
    scores = _lift(parts.scores, rank + 1 + _arity(parts))
    return Parts(_lift(parts.variables, rank + 2), scores, mask)


def _checked(parts: Parts, name: str) -> Parts:
    variables, scores, mask = parts
    variables = _as_numbers(variables, f"{name}.variables")
    if variables.ndim < 2 or not variables.shape[-1]:
        raise ValueError(
            f"{name}.variables must be [..., F, k] with k > 0, also for k = 1: {variables.shape}"
        )
    *_, count, arity = variables.shape
    scores = _lift(scores, arity + 1) if scores.ndim == arity else scores
    if (
        scores.ndim < arity
        or scores.shape[-arity - 1] not in (1, count)
        or 0 in scores.shape[-arity:]
    ):
        axes = ", ".join(f"L{place + 1}" for place in range(arity))
        raise ValueError(
            f"{name}.scores must be [..., {count}, {axes}] or [{axes}] for variables of shape "
            f"{variables.shape}, not {parts.scores.shape}"
        )
    if mask is not None:
        mask = _lift(checks.as_booleans(mask, f"{name}.mask"), 1)
        checks.require_broadcast(f"{name}.mask", mask.shape[-1:], (count,))
    return Parts(variables, scores, mask)
