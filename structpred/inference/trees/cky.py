"""Binary trees whose spans are scored one by one, and the outside pass of any CKY chart."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from structpred.inference import decisions
from structpred.inference.semirings import LOG, Semiring
from structpred.inference.trees import charts, descent

_SYSTEM = charts.System((charts.Rule(0, 0, (0,)),))


def _problem(spans: Array, lengths: Array) -> tuple[charts.Problem, Array]:
    problem = charts.Problem([charts.by_width(spans)], jnp.zeros_like(spans[:, 0, 0]), None)
    return problem, jnp.maximum(lengths - 1, 0)


def total(semiring: Semiring, spans: Array, lengths: Array) -> Array:
    """[B], from [B, T, T] scores that are `-inf` outside each sentence."""
    return jnp.where(lengths == 0, 0, charts.total(_SYSTEM, semiring, *_problem(spans, lengths)))


def derivation(
    semiring: Semiring, spans: Array, labels: Array, lengths: Array
) -> decisions.Derivation:
    """Splits, then labels from the [B, T, T, L] scores that `spans` sums. See `as_square`."""
    chart = charts.fill(_SYSTEM, semiring, *_problem(spans, lengths))
    size = spans.shape[1]

    def trace(lane: Array, bias: Array) -> tuple[Array, Array, Array]:
        expand = descent.by_rules(_SYSTEM, chart.inside[0][None], lane)
        top = descent.Node(0, 0, lengths[lane] - 1)
        nodes, splits, options = descent.descend(top, expand, bias[: size - 1])
        own = labels[lane, nodes.start, nodes.start + nodes.width]
        chosen, more = decisions.decide(own, bias[size - 1 :], nodes.width >= 0)
        output = as_square(nodes._replace(kind=chosen), size)
        return jnp.hstack([splits, chosen]), jnp.vstack([options, more]), output

    totals = jnp.where(lengths == 0, 0, chart.top[:, 0])
    return decisions.Derivation(totals, (3 * size - 2, max(size, labels.shape[-1])), trace)


def as_square(nodes: descent.Node, size: int) -> Array:
    """[T, T]: the kind of the node over each span, or -1."""
    cells = jnp.where(nodes.width >= 0, nodes.start * (size + 1) + nodes.width, size * size)
    square = jnp.full(size * size, -1, jnp.int32).at[cells].set(nodes.kind, mode="drop")
    return square.reshape(size, size)


def log_charts(spans: Array, lengths: Array) -> tuple[Array, Array]:
    """[B, T, T]: the inside and outside log sums."""
    problem, widths = _problem(spans, lengths)
    inside = charts.fill(_SYSTEM, LOG, problem, widths).inside[0]

    def join(parents: Array, siblings: Array, is_left: bool) -> Array:
        return LOG.sum(parents + siblings, 0)

    around = outside(inside, problem.scores[0], problem.root, widths, join)
    return charts.by_ends(inside), charts.by_ends(around)


def outside(
    inside: Array,
    scores: Array,
    root: Array,
    widths: Array,
    join: Callable[[Array, Array, bool], Array],
) -> Array:
    """The table of log sums over everything but a span's own subtree.

    `join` sums [K, spans, ...] parents and siblings for children that are on the left, or not.
    """
    size, spans, *rest = inside.shape
    lanes = spans // size
    reach, span = jnp.arange(size)[:, None], jnp.arange(spans)

    def read(table: Array, width: Array, place: Array) -> Array:
        exists = (width < size) & (place >= 0) & (place < spans)
        found = table.at[width, place].get(mode="clip")
        return jnp.where(exists.reshape(size, spans, *[1] * len(rest)), found, -jnp.inf)

    def step(above: Array, width: Array) -> tuple[Array, Array]:
        parent, earlier = width + 1 + reach, span - (1 + reach) * lanes
        later = span + (width + 1) * lanes
        as_left = join(read(above, parent, span), read(inside, reach, later), True)
        as_right = join(read(above, parent, earlier), read(inside, reach, earlier), False)
        is_whole = (widths == width).reshape(lanes, *[1] * len(rest))
        row = LOG.plus(as_left, as_right)
        row = row.at[:lanes].set(jnp.where(is_whole, root, row[:lanes]))
        return above.at[width].set(row + scores[width]), row

    return lax.scan(step, jnp.full_like(inside, -jnp.inf), jnp.arange(size), reverse=True)[1]
