"""Dynamic programs in which a span's item joins two narrower ones: CKY and Eisner's algorithm.

A table is [width, start * B + example, ...], where width 0 is one position. While it is filled, an
item is kept by start if it is a left child, and by end, with the widths reversed, if it is a right
one. Then all the splits of all spans of one width are two slices.

Nothing is stored per split. The way back reads the finished chart and hands posteriors down.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from structpred.inference import numerics
from structpred.inference.semirings import LOG, Semiring
from structpred.inference.trees.stages import STAGES, stages

Tables = dict[int, Array]


class Rule(NamedTuple):
    """Each of the results is its own score times the sum over the splits of left times right."""

    left: int
    right: int
    results: tuple[int, ...]


def join_pairs(
    semiring: Semiring, params: Any, width: Array, left: Array, right: Array
) -> tuple[Array, Any]:
    """The sums of [splits, spans] children, and what `spread_pairs` needs."""
    joint = left + right
    if semiring.maximize:
        return semiring.sum(joint, 0), None
    peak = numerics.peak(joint, 0)[0]
    total = jnp.exp(joint - peak).sum(0)
    return numerics.log(total) + peak, (peak, total)


def spread_pairs(
    params: Any, width: Array, left: Array, right: Array, saved: Any, posterior: Array
) -> tuple[Array, Array, Any]:
    """The posteriors of the left and right children, and the expected counts of `params`."""
    peak, total = saved
    shares = jnp.exp(left + right - peak) * (posterior / jnp.where(total == 0, 1, total))
    return shares, shares, None


class System(NamedTuple):
    """Items are numbered from 0, the goal.

    Attributes:
      rules: in the order they apply to one width.
      early: items that start at width 1, and that later rules use at the same width.
      stages: each is compiled apart, so a step that is slow to compile should have few.
    """

    rules: tuple[Rule, ...]
    early: tuple[int, ...] = ()
    stages: int = STAGES
    join: Callable[..., tuple[Array, Any]] = join_pairs
    spread: Callable[..., tuple[Array, Array, Any]] = spread_pairs


class Problem(NamedTuple):
    """A batch of B examples."""

    scores: list[Array]  # a table for each item, `-inf` outside the example
    root: Array  # [B, ...]: scores the goal
    params: Any  # for `join`; each array has the examples as its first axis


class Chart(NamedTuple):
    """A finished forward pass."""

    inside: list[Array]  # a table for each item
    top: Array  # [B, symbols]: the goal over each whole example, with its root score
    by_end: Tables
    saved: list[tuple[Tables, Any]]  # by stage: the tables by start, and what `join` kept


def by_width(square: Array, real: Any = True) -> Array:
    """[B, first, last, ...] as a table."""
    lanes, size, _, *rest = square.shape
    square = jnp.where(real & _upper(size, len(rest)), square, -jnp.inf)
    flat = _padded(jnp.moveaxis(square, 0, 2).reshape(size * size, lanes, *rest), size * (size + 1))
    skewed = flat.reshape(size, size + 1, lanes, *rest)[:, :size]
    return skewed.swapaxes(0, 1).reshape(size, size * lanes, *rest)


def by_ends(table: Array) -> Array:
    """The inverse of `by_width`."""
    size, spans, *rest = table.shape
    skewed = table.reshape(size, size, spans // size, *rest)
    first, last = jnp.indices((size, size))
    square = jnp.moveaxis(skewed[jnp.maximum(last - first, 0), first], 2, 0)
    return jnp.where(_upper(size, len(rest)), square, -jnp.inf)


def _upper(size: int, further_axes: int) -> Array:
    return ~jnp.tri(size, k=-1, dtype=bool).reshape(size, size, *[1] * further_axes)


def _padded(array: Array, size: int, axis: int = 0, fill: float = -jnp.inf) -> Array:
    padding = [(0, size - length if n == axis else 0) for n, length in enumerate(array.shape)]
    return jnp.pad(array, padding, constant_values=fill)


class _Stage(NamedTuple):
    """Widths that share one shape: [splits, spans]. The tables by start have just that shape."""

    first: int
    stop: int
    size: int
    lanes: int

    @property
    def spans(self) -> int:
        return (self.size - self.first + 1) * self.lanes

    def fit(self, table: Array, fill: float) -> Array:
        """A table by start, from another stage."""
        table = table[: self.stop - 1, : self.spans]
        return _padded(_padded(table, self.stop - 1, 0, fill), self.spans, 1, fill)

    def splits(self, width: Array) -> tuple[Array, Array]:
        """Where the right children of this width lie in a table by end."""
        return self.size - width, width * self.lanes

    def newest(self, width: Array, is_early: bool) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        """Where the widest row of an item that this width uses lies, by start and by end."""
        return (width - 1, 0), (self.size - width, (width - 1 + is_early) * self.lanes)

    def read(self, table: Array, corner: tuple[Any, Any], rows: int | None = None) -> Array:
        shape = rows or self.stop - 1, self.spans, *table.shape[2:]
        return lax.dynamic_slice(table, _index(table, corner), shape, allow_negative_indices=False)

    def added(self, table: Array, corner: tuple[Any, Any], values: Array) -> Array:
        return self.read(table, corner) + values


def _write(table: Array, corner: tuple[Any, Any], values: Array) -> Array:
    index = _index(table, corner)
    return lax.dynamic_update_slice(table, values, index, allow_negative_indices=False)


def _index(table: Array, corner: tuple[Any, Any]) -> list[Array]:
    return [jnp.asarray(each, jnp.int32) for each in (*corner, *[0] * (table.ndim - 2))]


def _stages(system: System, problem: Problem) -> list[_Stage]:
    size = len(problem.scores[0])
    return [_Stage(*each, size, len(problem.root)) for each in stages(1, size, system.stages)]


def _blank(system: System, problem: Problem, fill: float) -> tuple[Tables, Tables]:
    """By start and by end. The margin of the second stands for the splits that a width lacks."""
    like = problem.scores[0]
    room = len(like) + max(
        (stage.stop - stage.first for stage in _stages(system, problem)), default=0
    )
    by_end = jnp.full((room, room * len(problem.root), *like.shape[2:]), fill, like.dtype)
    by_start = {rule.left: like[:0] for rule in system.rules}
    return by_start, {rule.right: by_end for rule in system.rules}


def fill(system: System, semiring: Semiring, problem: Problem, widths: Array) -> Chart:
    """The forward pass. `widths` [B] are those of the whole examples."""
    scores, root, params = problem

    def step(stage: _Stage, state: tuple, inputs: tuple) -> tuple[tuple, tuple]:
        (by_start, by_end, rows), (width, own), saved = map(dict, state), inputs, []

        def store(item: int) -> None:
            corners = stage.newest(width, item in system.early)
            for tables, corner in zip((by_start, by_end), corners, strict=True):
                if item in tables:
                    tables[item] = _write(tables[item], corner, rows[item][None])

        # A row is written in the step after it is found: XLA copies a table that is read first.
        for item in rows:
            store(item)
        for rule in system.rules:
            right = stage.read(by_end[rule.right], stage.splits(width))
            sums, kept = system.join(semiring, params, width, by_start[rule.left], right)
            saved.append(kept)
            for item in rule.results:
                rows[item] = sums + own[item]
                if item in system.early:
                    store(item)
        late = {item: row for item, row in rows.items() if item not in system.early}
        return (by_start, by_end, late), ([rows[item] for item in sorted(rows)], saved)

    by_start, by_end = _blank(system, problem, -jnp.inf)
    rows = {item: table[0] for item, table in enumerate(scores) if item not in system.early}
    pieces, saved = [[table[:1] for table in scores]], []
    for stage in _stages(system, problem):
        by_start = {item: stage.fit(table, -jnp.inf) for item, table in by_start.items()}
        rows = {item: row[: stage.spans] for item, row in rows.items()}
        own = [table[stage.first : stage.stop, : stage.spans] for table in scores]
        (by_start, by_end, rows), (found, kept) = lax.scan(
            functools.partial(step, stage),
            (by_start, by_end, rows),
            (jnp.arange(stage.first, stage.stop), own),
        )
        pieces.append([_padded(table, scores[0].shape[1], 1) for table in found])
        saved.append((by_start, kept))
    inside = [jnp.concatenate(each) for each in zip(*pieces, strict=True)]
    top = inside[0][widths, jnp.arange(len(root))] + root
    return Chart(inside, top if top.ndim > 1 else top[:, None], by_end, saved)


def _posteriors(system: System, problem: Problem, widths: Array, chart: Chart) -> Problem:
    """The expected count of everything in the problem."""
    scores, root, params = problem
    goal = numerics.softmax(chart.top, 1).reshape(root.shape)
    seeds = jnp.zeros_like(scores[0]).at[widths, jnp.arange(len(root))].set(goal)

    def step(stage: _Stage, lefts: Tables, state: tuple, inputs: tuple) -> tuple[tuple, list]:
        (by_start, by_end, rows), counts, (width, seed, saved) = (
            map(dict, state[:3]),
            state[3],
            inputs,
        )
        rows[0] += seed

        def collect(item: int) -> Array:
            places = zip((by_start, by_end), stage.newest(width, item in system.early), strict=True)
            found = (stage.read(each[item], at, 1)[0] for each, at in places if item in each)
            return functools.reduce(jnp.add, found)

        for rule, kept in zip(system.rules[::-1], saved[::-1], strict=True):
            rows |= {item: collect(item) for item in rule.results if item in system.early}
            posterior = functools.reduce(jnp.add, (rows[item] for item in rule.results))
            corner = stage.splits(width)
            children = lefts[rule.left], stage.read(chart.by_end[rule.right], corner)
            to_left, to_right, used = system.spread(params, width, *children, kept, posterior)
            by_start[rule.left] += to_left
            # Added apart from the write, since a loop that updates in place is not vectorised.
            total = numerics.unfused(stage.added, by_end[rule.right], corner, to_right)
            by_end[rule.right] = _write(by_end[rule.right], corner, total)
            counts = jax.tree.map(jnp.add, counts, used)
        late = {item: collect(item) for item in rows if item not in system.early}
        return (by_start, by_end, late, counts), [rows[item] for item in sorted(rows)]

    by_start, by_end = _blank(system, problem, 0)
    nothing, spans = seeds[0, :0], seeds.shape[1]
    rows = {item: nothing for item in range(len(scores)) if item not in system.early}
    counts, pieces = jax.tree.map(jnp.zeros_like, params), []
    for stage, (lefts, saved) in zip(
        _stages(system, problem)[::-1], chart.saved[::-1], strict=True
    ):
        by_start = {item: stage.fit(table, 0) for item, table in by_start.items()}
        rows = {item: _padded(row, stage.spans, fill=0) for item, row in rows.items()}
        own = seeds[stage.first : stage.stop, : stage.spans]
        (by_start, by_end, rows, counts), found = lax.scan(
            functools.partial(step, stage, lefts),
            (by_start, by_end, rows, counts),
            (jnp.arange(stage.first, stage.stop), own, saved),
            reverse=True,
        )
        pieces.append([_padded(table, spans, 1, 0) for table in found])
    words = [_padded(rows.get(item, nothing), spans, fill=0)[None] for item in range(len(scores))]
    pieces.append([words[0] + seeds[0], *words[1:]])
    return Problem(
        [jnp.concatenate(each) for each in zip(*pieces[::-1], strict=True)], goal, counts
    )


def total(system: System, semiring: Semiring, problem: Problem, widths: Array) -> Array:
    """[B]: log Z, or the best score."""
    if semiring.maximize:
        return semiring.sum(fill(system, semiring, problem, widths).top)
    return _log_total(system, problem, widths)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_total(system: System, problem: Problem, widths: Array) -> Array:
    return LOG.sum(fill(system, LOG, problem, widths).top)


@_log_total.defjvp
def _log_total_jvp(system: System, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    problem, widths = primals
    chart = fill(system, LOG, problem, widths)
    terms = jax.tree.map(jnp.multiply, _posteriors(system, problem, widths, chart), tangents[0])
    size, lanes = len(problem.scores[0]), len(widths)
    tables = (x.reshape(size * size, lanes, *x.shape[2:]).sum(0) for x in terms.scores)
    each = (x.sum(range(1, x.ndim)) for x in (*tables, *jax.tree.leaves(terms[1:])))
    return LOG.sum(chart.top), functools.reduce(jnp.add, each)
